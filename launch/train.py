"""Trains a model, or resumes the run in --workdir.

    jaxrat train --method=hardkuma --task=sst [--selection=0.4] [--workdir=DIR]
    jaxrat train --task=reviews.csv [--text_column=review --label_column=stars]

Defaults depend on the data, --method and --preset. Those below are HardKuma's, if it has the flag.
--print_config shows the values that a command would use. A run that is resumed keeps its settings.
"""

import shlex

from absl import flags

import jaxrat
from jaxrat.errors import JaxratError
from launch import _command, _options, _plugins

_HOST_FLAGS = {
    "hosts": "How many hosts train together.",
    "host_index": "This host's number, from 0. Host 0 writes the results.",
    "coordinator_timeout": "How many seconds to wait for all hosts. Default: 120.",
}


def define(values: flags.FlagValues) -> None:
    _plugins.define(values)
    workdir = "The run folder. Default: a name under runs/ that follows from the flags."
    flags.DEFINE_string("workdir", None, workdir, flag_values=values)
    _command.define_data_dir(values)
    flags.DEFINE_boolean("quiet", False, "Print only warnings and errors.", flag_values=values)
    printing = "Print each setting and where its value comes from, and do not train."
    flags.DEFINE_boolean("print_config", False, printing, flag_values=values)
    audit = "Whether to end with a verdict on the highlights. Default: True."
    flags.DEFINE_boolean("audit", True, audit, flag_values=values)
    seeds = "Several seeds, as in 0,1,2. Each gets a run in --workdir, and their mean is printed."
    flags.DEFINE_string("seeds", None, seeds, flag_values=values)
    at_once = "Whether --seeds train in one vmap, or in turn. Default: in turn on a CPU."
    flags.DEFINE_boolean("seeds_at_once", None, at_once, flag_values=values)
    coordinator = "HOST:PORT at which host 0 listens, to train on several hosts."
    flags.DEFINE_string("coordinator", None, coordinator, flag_values=values)
    for name, description in _HOST_FLAGS.items():
        flags.DEFINE_integer(name, None, description, lower_bound=0, flag_values=values)
    _options.define(values)


def main(values: flags.FlagValues) -> None:
    options = values.flag_values_dict()
    del options["plugin"]
    if options.pop("print_config"):
        _print_config(values)
        return
    _connect(options.pop("coordinator"), *map(options.pop, _HOST_FLAGS))
    jaxrat.train(**options)


def _print_config(values: flags.FlagValues) -> None:
    from jaxrat.api import settings_of
    from jaxrat.report.text import inert

    given = _options.given(values)
    settings = settings_of(values.workdir, values.data_dir, bool(values.seeds), **given)
    for name, (value, origin) in settings.items():
        if value is not None and name != "kind":
            flag = f"--{name}={shlex.quote(str(value))}"
            if isinstance(value, bool):
                flag = f"--{name}" if value else f"--no{name}"
            print(inert(f"{flag:<34} # from {origin}"))


def _connect(
    address: str | None, count: int | None, index: int | None, seconds: int | None
) -> None:
    from jaxrat.training import hosts

    if address is None and (count, index, seconds) == (None, None, None):
        return
    if address is None or count is None or index is None:
        raise JaxratError("Several hosts need --coordinator, --hosts and --host_index, all three.")
    _command.exit_at_once_on_failure()
    hosts.connect(address, count, index, hosts.SECONDS_TO_MEET if seconds is None else seconds)


if __name__ == "__main__":
    _command.run(__doc__, define, main, "Interrupted. Run the same command to resume.")
