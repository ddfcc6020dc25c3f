"""What every command shares: flag parsing, one-line errors, Ctrl-C and a quiet terminal."""

import contextlib
import difflib
import functools
import gc
import inspect
import logging
import os
import signal
import sys
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import NoReturn, TextIO

from absl import flags

from jaxrat import compilations, files
from jaxrat.errors import JaxratError, JaxratWarning

FROM_JAX = "Warning from JAX: "
HELP_FLAGS = {"-h", "-help", "--help", "--helpfull", "--helpshort"}
_BACKENDS = "jax._src.xla_bridge"
_skips_shutdown = threading.Event()


def run(
    usage: str | None,
    define: Callable[[flags.FlagValues], None],
    main: Callable[[flags.FlagValues], None],
    interrupted: str = "Interrupted.",
) -> None:
    """Runs a command. It imports JAX in `define` or `main`, after the set-up here."""
    signal.signal(signal.SIGINT, lambda *_: _exit_now(interrupted, 130))
    _silence_libraries()
    compilations.enable_cache_in_environment()
    values = flags.FlagValues()
    values.set_gnu_getopt(True)
    try:
        gc.disable()  # Imports make many objects and little garbage.
        define(values)
        gc.freeze()
        gc.enable()
        if HELP_FLAGS & set(sys.argv[1:]):
            print(_help(usage, values))
        else:
            main(_parse(values))
        sys.stdout.flush()
    except JaxratError as error:
        _fail(str(error))
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os._exit(141)
    except OSError as error:  # Such as a full disk or a forbidden folder.
        _fail(f"{error}.")
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "out of memory" not in str(error).lower():
            raise
        _fail("Out of memory. Try a lower --batch_size or --hidden_size, in a new --workdir.")


def define_data_dir(values: flags.FlagValues) -> None:
    description = (
        "The folder that holds downloaded corpora. Default: $JAXRAT_DATA_DIR, else your cache."
    )
    flags.DEFINE_string("data_dir", None, description, flag_values=values)


def require(values: flags.FlagValues, name: str) -> str:
    if not values[name].value:
        raise JaxratError(f"--{name} is missing. {values[name].help}")
    return str(values[name].value)


def stop_cleanly_on_sigterm(message: str = "Stopped.") -> None:
    """Cleans up on SIGTERM. Training cannot, as a host that waits for another runs no handler."""
    signal.signal(signal.SIGTERM, lambda *_: _exit_now(message, 143))


def exit_at_once_on_failure() -> None:
    """Skips JAX's shutdown, which would wait for hosts that are gone or that wait for this one."""
    _skips_shutdown.set()


@contextlib.contextmanager
def results() -> Iterator[TextIO]:
    """Yields stdout for the results. Whatever the user's code prints meanwhile goes to stderr."""
    with contextlib.ExitStack() as stack:
        if (stdout := sys.stdout) is sys.__stdout__:  # C code and subprocesses bypass Python.
            stdout = stack.enter_context(os.fdopen(os.dup(1), "w", errors="backslashreplace"))
            os.dup2(2, 1)
            stack.callback(os.dup2, stdout.fileno(), 1)
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield stdout


def say(line: str) -> None:
    from jaxrat.report.text import inert

    print(inert(line), file=sys.stderr)


def note_once() -> Callable[[str], None]:
    """Returns a function that prints a note on stderr, unless it has printed that note before."""
    return functools.cache(functools.partial(_say, "Note"))


def _parse(values: flags.FlagValues) -> flags.FlagValues:
    try:
        _, *stray = values(sys.argv)
    except flags.UnrecognizedFlagError as error:
        close = difflib.get_close_matches(error.flagname, list(values), n=1)
        hint = f"Did you mean --{close[0]}?" if close else "See --help."
        raise JaxratError(f"There is no flag --{error.flagname}. {hint}") from error
    except flags.Error as error:
        raise JaxratError(f"{str(error).rstrip('.')}. See --help.") from error
    if stray:
        raise JaxratError(f"{stray[0]!r} is not a flag. Write --name=value, and quote any spaces.")
    return values


def _help(usage: str | None, values: flags.FlagValues) -> str:
    entries = [
        f"  --{'[no]' if values[name].boolean else ''}{name}\n"
        + textwrap.indent(textwrap.fill(values[name].help, 74), " " * 6)
        for name in values
    ]
    return "\n".join([inspect.cleandoc(usage or ""), "", *entries])


def _say(kind: str, message: object) -> None:
    if "`" in (text := str(message)):  # Only then is it worth waiting for the options to load.
        from jaxrat.config.settings import as_flags

        text = as_flags(text)
    say(f"{kind}: {text}")


def _fail(message: str) -> NoReturn:
    _say("Error", message)
    if _skips_shutdown.is_set():
        sys.stderr.flush()
        files.remove_unfinished()
        os._exit(1)
    sys.exit(1)


def _exit_now(message: str, status: int) -> NoReturn:
    # An exception could be swallowed by whichever import or callback is running. Every file is
    # written so that stopping dead is safe.
    clear_line_and_show_cursor = "\r\x1b[2K\x1b[?25h" if os.isatty(2) else ""
    os.write(2, f"{clear_line_and_show_cursor}{message}\n".encode())
    files.remove_unfinished()
    os._exit(status)


def _silence_libraries() -> None:
    """Silences every library, except for JAX's warnings about devices, such as a missing GPU."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("HF_HUB_VERBOSITY", "critical")  # It logs through a handler of its own.
    logging.root.addHandler(logging.NullHandler())
    logging.getLogger(_BACKENDS).addHandler(_Relay(logging.WARNING))
    if not sys.warnoptions:
        sys.unraisablehook = lambda _: None  # A failed TensorStore write raises once an array.
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", JaxratWarning)
        warnings.filterwarnings("default", category=UserWarning, module=_BACKENDS)
        warnings.showwarning = lambda message, *_, **__: _say("Warning", message)
    with contextlib.suppress(AttributeError):
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f" ({record.exc_info[1]})" if record.exc_info else ""
        say(FROM_JAX + " ".join(f"{record.getMessage()}{cause}".split()))
