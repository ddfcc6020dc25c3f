"""Results keep their rows, and finished work outlasts whatever stops a command."""

import csv
import json
import signal
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from conftest import refused, run_command, start

import jaxrat
from jaxrat.report import outputs

BOX = """
import os, pathlib, random, time

asked = []

def f(texts):
    asked.extend(texts)
    if pathlib.Path("broken").exists() and any("day 30" in text for text in texts):
        if pathlib.Path("broken").read_text() == "slow":
            os.write(1, b"noise")
            pathlib.Path("waiting").touch()
            time.sleep(60)
        raise RuntimeError("no answer")
    high = float(pathlib.Path("weights").read_text())
    return [[high, 1 - high] if "good day 7" in text else by_word(text) for text in texts]

def by_word(text):
    noise = random.gauss(0, 0.005) if pathlib.Path("noisy").exists() else 0
    return [0.9 + noise, 0.1 - noise] if "good" in text else [0.2, 0.8]
"""
FLAGS = "--model=box:f", "--method=leave_one_out", "--input=in.csv"
LINES = ["id,text,label,=note", *(f"{n:05},good day {n},x,-{n}" for n in range(40))]


@pytest.fixture(autouse=True)
def box(monkeypatch, tmp_path):
    Path("box.py").write_text(BOX)
    Path("weights").write_text("0.9")
    Path("in.csv").write_text("\n".join(LINES))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "box", raising=False)
    yield __import__("box")
    del sys.modules["box"]


def explained(*flags, output="out.csv"):
    run_command("explain", *FLAGS, f"--output={output}", *flags)
    with Path(output).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_output_carries_the_other_columns_as_typed(capsys):
    row = explained("--labels==1+1,b")[17]
    assert (row["id"], row["input_label"], row["'=note"]) == ("00017", "x", "-17")
    assert (row["label"], row["confidence"], row["rationale"]) == ("'=1+1", "0.9", "good")
    run_command("explain", *FLAGS)
    record = json.loads(capsys.readouterr().out.splitlines()[17])
    assert (record["id"], record["input_label"], record["label"]) == ("00017", "x", "0")
    run_command("explain", *FLAGS, "--output=out.html")
    assert "<i>id</i> 00017" in Path("out.html").read_text()


def test_a_folder_gives_its_files_names():
    Path("notes").mkdir()
    Path("notes/007.txt").write_text("good day")
    assert explained("--input=notes")[0]["file"] == "007.txt"


def test_an_outputs_name_is_text_and_replaces_no_column():
    [row, *_] = explained("--label_type=number", "--labels=text,=1+1")
    assert (row["text"], row["output_text"]) == ("good day 0", "0.9") and "'=1+1" in row


def test_an_empty_share_has_the_header_of_the_others():
    for host in (0, 45):
        explained("--hosts=50", f"--host_index={host}", output=f"{host}.csv")
    assert Path("45.csv").read_bytes() == Path("0.csv").read_bytes().splitlines(True)[0]


def test_a_frame_has_the_csvs_columns_with_pythons_values(box):
    given = pd.read_csv("in.csv", dtype=str).set_index("id")
    found = jaxrat.explainer(box.f, "leave_one_out").explain(given)
    frame = jaxrat.to_frame(found)
    assert list(map(outputs.not_a_formula, frame.columns)) == list(explained()[0])
    assert frame.loc["00017", ["id", "confidence", "=note"]].tolist() == ["00017", 0.9, "-17"]
    assert frame.tokens.iloc[0] == ["good", "day", "0"]
    with refused("takes the list"):
        jaxrat.to_frame(found[0])


def test_a_fault_in_the_file_is_found_before_the_model_is_asked(box):
    Path("in.csv").write_text("\n".join([*LINES, *LINES[1:] * 30, "1,a, stray,x,y"]))
    with refused("line 1242"):
        explained()
    assert not box.asked and not list(Path().glob("*out*"))


def stopped_at_row_30():
    Path("broken").touch()
    with refused(r"in.csv, line 32: .*no answer.* out.csv.unfinished"):
        explained()
    assert not Path("out.csv").exists()
    Path("broken").unlink()


def test_the_same_command_goes_on_from_the_row_that_failed(box):
    expected = explained(output="whole.csv")
    stopped_at_row_30()
    with Path("out.csv.unfinished").open("a") as journal:
        journal.write('{"text": "half a li')
    box.asked.clear()
    assert explained() == expected
    assert [text for text in box.asked if text.endswith(" 17")] == ["good day 17"]
    assert sorted(map(str, Path().glob("*out*"))) == ["out.csv"]


def test_a_model_that_answers_at_random_keeps_its_finished_rows(capsys):
    Path("noisy").touch()
    stopped_at_row_30()
    explained()
    assert "Going on after the 30 finished rows" in capsys.readouterr().err


@pytest.mark.parametrize("change", ["weights", "text", "id", "flag"])
def test_no_result_is_kept_for_another_model_or_text(change):
    stopped_at_row_30()
    new = {"text": "00005,bad day 5,x,-5", "id": "other,good day 5,x,-5"}.get(change, LINES[6])
    Path("in.csv").write_text("\n".join([*LINES[:6], new, *LINES[7:]]))
    Path("weights").write_text("0.7" if change == "weights" else "0.9")
    flags = ["--selection=1"] if change == "flag" else []
    assert explained(*flags) == explained(*flags, output="fresh.csv")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_finished_rows(stop, capsys):
    Path("broken").write_text("slow")
    process = start("explain", *FLAGS, "--output=out.csv")
    while not Path("waiting").exists() and process.poll() is None:
        time.sleep(0.05)
    with refused("Another command is writing"):
        explained()
    process.send_signal(stop)
    assert process.communicate(timeout=20)[0] == "" and process.returncode == 128 + stop
    assert sorted(map(str, Path().glob("*out*"))) == ["out.csv.unfinished"]
    Path("broken").unlink()
    assert [row["id"] for row in explained()] == [f"{n:05}" for n in range(40)]
    assert "Going on after the 28 finished rows" in capsys.readouterr().err
