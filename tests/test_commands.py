"""The commands, in processes of their own."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import pytest
from conftest import ROOT, TINY, as_flags, launch, refused, run_command, start

from launch._options import settable

LONGER = as_flags(TINY | {"epochs": 12})


@pytest.fixture(scope="module")
def left_alone(tmp_path_factory):
    """Beside a PyTorch that training must not load."""
    workdir, others = tmp_path_factory.mktemp("alone"), tmp_path_factory.mktemp("others")
    (others / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    path = os.pathsep.join([str(ROOT), str(others)])
    return workdir, launch("train", *LONGER, f"--workdir={workdir}", PYTHONPATH=path)


def test_results_go_to_stdout_and_only_progress_to_stderr(left_alone):
    _, result = left_alone
    assert result.returncode == 0
    assert re.search(r"^accuracy +\d\.\d{3} +\d\.\d{3} *$", result.stdout, re.MULTILINE)
    assert re.search(r"^(positive|negative) .*\[\w", result.stdout, re.MULTILINE)
    progress = (
        r"(Running|Training) .*|epoch +\d+  loss \S+  dev accuracy \S+  selected \S+|Warning: .*"
    )
    assert all(re.fullmatch(progress, line) for line in result.stderr.splitlines())


@pytest.mark.parametrize(
    "death", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGKILL]
)
def test_a_killed_run_resumes_to_the_same_metrics(left_alone, tmp_path, death):
    process = start("train", *LONGER, "--workdir=run")
    next(line for line in process.stderr if line.startswith("epoch  2"))
    process.send_signal(signal.SIGSTOP)
    with refused("Another process"):
        run_command("train", *LONGER, "--workdir=run")
    process.send_signal(death)
    process.send_signal(signal.SIGCONT)
    _, last_words = process.communicate()
    if death == signal.SIGINT:
        assert process.returncode == 130
        assert last_words.endswith("Run the same command to resume.\n")
        assert "Traceback" not in last_words

    resumed = launch("train", *LONGER, "--workdir=run")
    assert 8 <= int(re.search(r"Resuming from step (\d+) of 48", resumed.stderr)[1]) < 48
    for name in ("metrics.json", "history.jsonl"):
        assert (tmp_path / "run" / name).read_text() == (left_alone[0] / name).read_text()


@pytest.mark.slow
def test_a_moved_run_evaluates_the_same_on_another_device_count(left_alone, tmp_path):
    moved = shutil.copytree(left_alone[0], tmp_path / "moved")
    result = launch("evaluate", "--workdir=moved", "--split=dev", JAX_NUM_CPU_DEVICES="4")
    assert json.loads(result.stdout) == json.loads((moved / "metrics.json").read_text())["dev"]
    assert result.stderr == ""


def test_explain_gives_a_line_for_each_line(left_alone, tmp_path):
    (tmp_path / "texts.txt").write_bytes("\ufeffLovely soup.\r\n\r\nCafé\u2028bar".encode())
    result = launch("explain", f"--workdir={left_alone[0]}", "--input=texts.txt")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["text"] for row in rows] == ["Lovely soup.", "", "Café\u2028bar"]
    assert rows[0].keys() == {
        "text",
        "label",
        "probabilities",
        "tokens",
        "offsets",
        "scores",
        "mask",
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--task=toy", "--epochs=many"], "--epochs=many"),
        (["train", "--tsak=toy"], "Did you mean: task"),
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
def test_a_mistake_gets_one_line_and_a_failing_exit(arguments, message):
    result = launch(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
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


def test_ctrl_c_leaves_no_part_of_an_output(left_alone, tmp_path):
    (tmp_path / "texts.txt").write_text("Lovely soup.\n" * 100_000)
    process = start("explain", f"--workdir={left_alone[0]}", "--input=texts.txt", "--output=o.csv")
    assert any(list(tmp_path.glob(".o.csv*")) or time.sleep(0.1) for _ in range(600))
    process.send_signal(signal.SIGINT)
    assert process.communicate() == ("", "Interrupted.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["texts.txt"]


def test_help_lists_every_option():
    result = launch("train", "--help")
    assert result.returncode == 0
    assert set(re.findall(r"^  --(?:\[no\])?(\w+)$", result.stdout, re.MULTILINE)) > set(settable())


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
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name
    } == expected


@pytest.mark.slow
def test_a_checkpoint_that_does_not_fit_is_one_line():
    resource = pytest.importorskip("resource")
    process = start("train", "--quiet", *as_flags(TINY | {"hidden_size": 64}))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    [line] = process.communicate(timeout=300)[1].splitlines()
    assert process.returncode == 1 and "Cannot write a checkpoint" in line
