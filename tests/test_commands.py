"""The commands, as `jaxrat NAME` and as `python -m launch.NAME`."""

import configparser
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, TINY, as_flags, refused, run_command, start

import jaxrat
import launch.__main__ as jaxrat_command
from launch import _command
from launch._options import settable

pytestmark = pytest.mark.filterwarnings("ignore:.launch.* found in sys.modules")
TRAINING = (*as_flags(TINY), "--workdir=run")
# A plugin, so that what befalls a run comes at a known step.
STOPS_AFTER_AN_EPOCH = """
import os, signal, sys

def write(text, write=sys.stderr.write):
    written = write(text)
    if text.startswith("epoch"):
        sys.stderr.write = write
        os.kill(os.getpid(), signal.SIGSTOP)
    return written

sys.stderr.write = write
"""
INTERRUPTS_BEFORE_THE_RENAME = """
import signal, sys

def hook(event, arguments):
    if event == "os.rename" and arguments[1] == "o.csv":
        signal.raise_signal(signal.SIGINT)

sys.addaudithook(hook)
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """Starts what pip writes for the entry point, beside a PyTorch that must not be loaded."""
    folder, setup = tmp_path_factory.mktemp("bin"), configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    entry = setup["options.entry_points"]["console_scripts"]
    name, module, function = re.fullmatch(r"\s*(\w+) = (.+):(\w+)", entry).groups()
    (folder / name).write_text(f"from {module} import {function}\n{function}()\n")
    (folder / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    return lambda *arguments: subprocess.Popen(
        [sys.executable, folder / "jaxrat", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(folder)])},
    )


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `jaxrat` in this process, without its lasting set-up. Gives the status and output."""
    for lasting in (
        "_silence_libraries",
        "compilations.enable_cache_in_environment",
        "signal.signal",
        "gc.freeze",
    ):
        monkeypatch.setattr(f"{_command.__name__}.{lasting}", lambda *_: None)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jaxrat", *arguments])
        try:
            jaxrat_command.main()
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run


def test_hosts_take_the_texts_to_explain_in_turn(command, tiny_run):
    Path("texts.txt").write_text("one a\ntwo b\nthree c\n")
    explain = "explain", f"--workdir={tiny_run}", "--input=texts.txt"
    whole = command(*explain)[1].splitlines()
    assert command(*explain, "--hosts=2", "--host_index=0")[1].splitlines() == whole[::2]
    assert command(*explain, "--hosts=2", "--host_index=1")[1].splitlines() == [whole[1]]
    assert command(*explain, "--hosts=4", "--host_index=3", "--output=none.html")[0] == 0
    assert "need both" in command(*explain, "--hosts=2")[2]
    assert "from 0 to 1" in command(*explain, "--hosts=2", "--host_index=2")[2]


@pytest.mark.parametrize(
    "death", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGKILL]
)
def test_a_killed_run_resumes_to_the_same_metrics(script, tiny_run, death):
    Path("stops.py").write_text(STOPS_AFTER_AN_EPOCH)
    with script("train", *TRAINING, "--plugin=stops") as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]), process.stderr.read()
            with refused("Another process"):
                run_command("train", *TRAINING)
        finally:
            process.send_signal(death)
            process.send_signal(signal.SIGCONT)
        _, last_words = process.communicate()
    if death == signal.SIGINT:
        assert process.returncode == 130
        assert last_words.endswith("Run the same command to resume.\n")
        assert "Traceback" not in last_words

    resumed = script("train", *TRAINING)
    results, progress = resumed.communicate(timeout=300)
    assert resumed.returncode == 0
    assert re.search("Resuming from step [45] of 8", progress)  # Ctrl-C may finish a step.
    for name in ("metrics.json", "history.jsonl"):
        assert Path("run", name).read_text() == (tiny_run / name).read_text()

    # Results go to stdout, and only progress to stderr.
    assert re.search(r"^accuracy +\d\.\d{3} +\d\.\d{3} *$", results, re.MULTILINE)
    assert re.search(r"^(positive|negative) .*\[\w", results, re.MULTILINE)
    epoch = r"epoch +\d+  loss \S+  dev accuracy \S+  selected \S+"
    for line in progress.splitlines():
        assert re.fullmatch(rf"(Running|Training|Resuming|Warning:) .*|{epoch}", line)


@pytest.mark.slow
def test_a_moved_run_evaluates_the_same_on_another_device_count(run_copy):
    result = start("evaluate", f"--workdir={run_copy}", "--split=dev", JAX_NUM_CPU_DEVICES="4")
    scores, errors = result.communicate(timeout=300)
    assert json.loads(scores) == json.loads((run_copy / "metrics.json").read_text())["dev"]
    assert errors == ""


def test_explain_gives_a_line_for_each_line(command, tiny_run):
    Path("texts.txt").write_bytes("\ufeffLovely soup.\r\n\r\nCafé\u2028bar".encode())
    _, printed, _ = command("explain", f"--workdir={tiny_run}", "--input=texts.txt")
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [row["text"] for row in rows] == ["Lovely soup.", "", "Café\u2028bar"]
    assert set(rows[0]) == {
        *("text", "label", "probabilities", "tokens", "offsets", "scores", "mask"),
        *("spans", "evidence", "thresholds"),
    }


@pytest.mark.parametrize("arguments", [["explain"], ["export", "--tsak"]])
def test_both_spellings_fail_alike(script, arguments):
    one, other = script(*arguments), start(*arguments)
    assert one.communicate() == other.communicate()
    assert one.returncode == other.returncode == 1


@pytest.mark.parametrize(("given", "missing"), [([], "workdir"), (["--predictions=a"], "task")])
def test_evaluate_names_a_missing_flag_without_waiting_for_jax(script, given, missing):
    Path("no_jax.py").write_text("import sys; sys.modules['jax'] = None")
    _, errors = script("evaluate", "--plugin=no_jax.py", *given).communicate(timeout=300)
    assert errors.startswith(f"Error: --{missing} is missing.")


def test_jaxrat_lists_its_commands_and_its_version(command):
    status, listing, _ = command()
    assert command("--help") == (status, listing, "") and status == 0
    public = {path.stem for path in ROOT.glob("launch/[!_]*.py")}
    assert set(re.findall(r"^  (\w+) +[A-Z]", listing, re.MULTILINE)) == public
    assert command("--version") == (0, f"jaxrat {jaxrat.__version__}\n", "")
    assert "'trian' is not a command. Start with one of: train," in command("trian")[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--task=toy", "--epochs=many"], "--epochs=many"),
        (["train", "--tsak=toy"], "Did you mean --task"),
        (["train", "toy"], "'toy' is not a flag"),
        (
            ["train", *as_flags(TINY), "--encoder=gru", "--hidden_size=10000000", "--quiet"],
            "Out of memory",
        ),
        (["evaluate", "--workdir=~no-such-user/run"], "does not exist"),
        (["evaluate"], "--workdir is missing"),
        (["evaluate", "--workdir=no\x1bwhere"], "no\\x1bwhere does not exist"),
    ],
)
def test_a_mistake_gets_one_line_and_a_failing_exit(command, arguments, message):
    status, printed, errors = command(*arguments)
    assert (status, printed) == (1, "")
    [line] = errors.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either --text, or --input"),
        (["--premise=a"], "--premise with --hypothesis"),
        (["--premise=a", "--hypothesis=b"], "explains single texts"),
        ([f"--input={ROOT / 'jaxrat/py.typed'}"], "is empty"),
        (["--input=a.csv"], "does not exist"),
        (["--text=a", "--sheet=b"], "only acts with --input"),
        (["--text=a", "--output=a.pdf"], ".jsonl, .csv, .html"),
        (["--text=a", "--output=copy/report.html"], "would overwrite"),
        (["--text=a", "--output=copy/splits.jsonl"], "would overwrite"),
    ],
)
def test_explain_names_what_it_cannot_take(arguments, message, run_copy):
    with refused(message):
        run_command("explain", f"--workdir={run_copy}", *arguments)


def test_ctrl_c_leaves_nothing_under_the_name_of_the_output(script, tiny_run):
    Path("stops.py").write_text(INTERRUPTS_BEFORE_THE_RENAME)
    flags = f"--workdir={tiny_run}", "--text=soup", "--output=o.csv", "--plugin=stops.py"
    process = script("explain", *flags)
    output, errors = process.communicate(timeout=300)
    assert (output, errors[:12], process.returncode) == ("", "Interrupted.", 130)
    assert [path.name for path in Path().glob("*o.csv*")] == ["o.csv.unfinished"]


def test_help_lists_every_option(command):
    status, text, _ = command("train", "--help")
    assert status == 0 and "    jaxrat train --" in text
    assert set(re.findall(r"^  --(?:\[no\])?(\w+)$", text, re.MULTILINE)) > set(settable())


def test_the_wheel_holds_every_file_of_both_packages(tmp_path):
    source = tmp_path / "source"
    for package in ("jaxrat", "launch"):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pyc*"))
    expected = {path.relative_to(source).as_posix() for path in source.rglob("*.*")}
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = (source / "dist").iterdir()
    shutil.unpack_archive(wheel, "wheel", "zip")
    held = {path.relative_to("wheel").as_posix() for path in Path("wheel").glob("*/**/*.*")}
    assert {name for name in held if "dist-info" not in name} == expected
    [entry_points] = Path("wheel").glob("*.dist-info/entry_points.txt")
    assert "jaxrat = launch.__main__:main" in entry_points.read_text()


@pytest.mark.slow
def test_a_checkpoint_that_does_not_fit_is_one_line():
    resource = pytest.importorskip("resource")
    process = start("train", "--quiet", *as_flags(TINY | {"hidden_size": 64}))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    [line] = process.communicate(timeout=300)[1].splitlines()
    assert process.returncode == 1 and "Cannot write a checkpoint" in line
