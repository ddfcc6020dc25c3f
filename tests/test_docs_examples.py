"""Runs the docs' shell and Python examples for real, with tiny files in place of downloads."""

import json
import re
import socket
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, python_examples, run_command
from corpora import keyword_reviews, write_beer, write_imdb, write_snli, write_sst
from decoders import PASSAGES, QUESTION, saved_llama
from huggingface_hub import constants
from PIL import Image
from test_bert import saved_bert
from test_classifier import saved_classifier
from test_docs import WITH_COMMANDS, commands_in
from test_posthoc_corpora import IDX, PICTURES, put

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")]

ROWS = 40
# The papers' tables take hundreds of runs, so `test_docs.py` only plans them.
EXAMPLE_PAGES = [page for page in WITH_COMMANDS if page.stem != "reproduction"]
# The runs that a page's reader is assumed to have from another page.
EARLIER_RUNS = {
    "metrics": [["--method=hardkuma", "--task=sst", "--selection=0.3", "--workdir=runs/sst"]],
    "runs": [["--task=reviews.csv"], ["--method=hardkuma", "--task=sst"]],
}
# How many values of each of these flags are kept.
LIST_LENGTHS = {"train": {"seeds": 2}, "compare": {"seeds": 1, "rates": 1, "aspect": 1}}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with all that the examples read. The pages share it, and so reuse finished runs."""
    folder = tmp_path_factory.mktemp("project")
    for write in (write_sst, write_snli, write_imdb, write_beer):
        write(folder / "data", ROWS)
    put(folder / "data/mnist", IDX)
    Image.fromarray(PICTURES[3].astype("uint8")).save(folder / "three.png")

    rows = pd.DataFrame(keyword_reviews(ROWS))
    reviews = pd.DataFrame({"review": rows["text"], "stars": 1 + 4 * rows["label"]})
    reviews.loc[:9, "review"] += " Sent from the complaints desk."
    reviews.to_csv(folder / "reviews.csv", index=False)
    for name in ("new.csv", "texts.csv"):
        reviews[["review"]][:4].to_csv(folder / name, index=False)
    (folder / "reviews.txt").write_text("\n".join(reviews["review"]))
    (folder / "gaussian.py").write_text(python_examples("docs/architecture.md")[0])

    # `hf:NAME` reads a folder of that name, if there is one, and then does not ask the hub.
    for owner in ("sentence-transformers", "distilbert", "facebook"):
        (folder / owner).mkdir()
    saved_bert(folder / "sentence-transformers/all-MiniLM-L6-v2")
    saved_classifier(folder / "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    for name in ("my_folder", "MODEL"):
        saved_classifier(folder / name)
    nli = dict(enumerate(["contradiction", "neutral", "entailment"]))
    saved_classifier(folder / "facebook/bart-large-mnli", id2label=nli)
    saved_llama(folder / "HuggingFaceTB/SmolLM2-135M-Instruct")
    (folder / "report.txt").write_text(PASSAGES[1])
    (folder / "rag_log.jsonl").write_text(json.dumps({"context": PASSAGES, "question": QUESTION}))
    return folder


@pytest.fixture(autouse=True)
def _offline_in_project(project, monkeypatch, own_registry, _private_folders):
    def refuse_look_up(host, *_, **__):
        raise OSError(f"An example asked for {host}. Give it a local file instead.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse_look_up)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("JAXRAT_DATA_DIR", str(project / "data"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # A comparison trains in child processes.
    monkeypatch.syspath_prepend(project)
    monkeypatch.chdir(project)


def shrink(command, arguments):
    """Returns the flags for fewer runs. A run's default folder keeps the name that the docs use."""
    flags = []
    for argument in arguments:
        name, _, values = argument.removeprefix("--").partition("=")
        if length := LIST_LENGTHS.get(command, {}).get(name):
            argument = f"--{name}={','.join(values.split(',')[:length])}"
        flags.append(argument)
    if command == "compare":
        return ["--seeds=0", *flags, "--epochs=1"]
    return [*flags, "--max_examples=100"] if "--task=toy" in flags else flags


def run_shell_example(command, *arguments):
    if any(argument.startswith("--coordinator=") for argument in arguments):
        return  # It would wait for a second host. `test_devices.py` starts two.
    run_command(command, *shrink(command, arguments))
    for argument in arguments:
        if argument.startswith(("--output=", "--workdir=")):
            assert Path(argument.partition("=")[2]).exists()


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page):
    for arguments in EARLIER_RUNS.get(page.stem, []):
        run_command("train", *arguments)
    Path("highlights.html").unlink(missing_ok=True)  # Several pages write it.
    names = {}
    for block in re.finditer(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.S):
        if block[1] == "python":
            exec(block[2], names)
        for command in commands_in(block[0]):
            run_shell_example(*command)
    if page.stem == "index":
        assert names["e"].tokens[1] == "gorgeous"
        assert (names["out"].gates[0] > 0).tolist() == names["e"].mask
