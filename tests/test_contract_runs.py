"""What every registered recipe promises, checked on real runs of `jaxrat.train`."""

import json
import re
import signal
import warnings
from pathlib import Path

import numpy as np
import pytest
from corpora import keyword_reviews, write_imdb, write_snli
from recipes import Entry, each_recipe
from test_bert import saved_bert
from test_contract import build

import jaxrat

pytestmark = pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")

# A group of the registry with recipes that no other group has needs a task here.
OTHER_TASKS = {"pairs": ("snli", write_snli), "imdb_shortcut": ("imdb_shortcut", write_imdb)}


def task_options(entry, rows):
    """Writes that many rows of data for the recipe, and returns the options that train on them."""
    options = {"method": entry.name, "audit": False}
    if entry.group == "texts":
        options |= {"task": "toy"}
    elif entry.group == "linear":
        Path("reviews.jsonl").write_text("\n".join(map(json.dumps, keyword_reviews(rows))))
        options |= {"task": "reviews.jsonl", "finetune": "none"}
        options |= {"encoder": f"hf:{saved_bert(Path('bert').resolve())[0]}"}
    else:
        task, write_corpus = OTHER_TASKS[entry.group]
        write_corpus(Path("data"), rows)
        options |= {"task": task, "embeddings": "random", "embedding_size": 16}
    if entry.group in ("texts", "linear") and not entry.explains_black_box:
        options["faithfulness_examples"] = 0
    return options


def tiny_options(entry):
    """Returns the options of a run whose last stage has two epochs, of over 20 steps each."""
    sizes = {"epochs": 2, "batch_size": 2, "teacher_epochs": 1}
    if entry != Entry("linear", "full"):
        sizes["hidden_size"] = 4
    if entry.group == "texts":
        sizes |= {"encoder": "conv", "warm_start": 0}
    if entry.group == "linear":
        sizes["pretrain"] = 1
    sizes = {name: value for name, value in sizes.items() if entry.has_option(name)}
    if entry.explains_black_box:
        sizes["black_box"] = sentiment
    return task_options(entry, rows=64) | sizes | {"max_examples": 48}


def sentiment(texts):
    """A black box that counts a few of the toy task's words."""
    votes = [len(re.findall("fresh|tasty|tender|delicious|crisp", text)) for text in texts]
    positive = 1 / (1 + np.exp(1 - 2 * np.array(votes)))
    return np.stack([1 - positive, positive], -1)


def read_history(workdir):
    file = Path(workdir, "history.jsonl")
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def interrupt_after(epochs, workdir, patch):
    """Sends a real SIGINT once the run has recorded that many epochs, and has begun the next.

    A timer would be a race, so the signal is sent when the run next stacks its batches.
    """

    def stack(*arguments, **options):
        if len(read_history(workdir)) == epochs:
            patch.undo()
            signal.raise_signal(signal.SIGINT)
        return numpy_stack(*arguments, **options)

    numpy_stack = np.stack
    patch.setattr(np, "stack", stack)


# The other main recipes first train a second model, or read with a transformer, which CI cannot
# afford twice over.
QUICK_ENTRIES = {Entry("texts", "hardkuma"), Entry("texts", "a2r")}


@pytest.mark.parametrize("entry", each_recipe(quick=QUICK_ENTRIES.__contains__))
def test_resuming_in_the_middle_of_an_epoch_is_bit_identical(entry, capsys):
    if not entry.has_option("epochs"):
        pytest.skip("It learns nothing, so it has no training to resume.")
    options = tiny_options(entry)
    jaxrat.train(workdir="unbroken", **options)
    *earlier, last = read_history("unbroken")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(len(earlier), "resumed", patch)
        jaxrat.train(workdir="resumed", **options)
    jaxrat.train(workdir="resumed", **options)

    [step] = re.findall(r"Resuming from step (\d+)", capsys.readouterr().err)
    assert earlier[-1]["step"] < int(step) < last["step"]
    # The index holds a checksum of every saved array.
    for name in ("checkpoints/index.json", "history.jsonl", "metrics.json"):
        assert Path("resumed", name).read_text() == Path("unbroken", name).read_text()


@pytest.mark.parametrize("entry", each_recipe(quick=QUICK_ENTRIES.__contains__))
def test_by_default_it_learns_and_finds_the_planted_rationale(entry, optimised):
    options = task_options(entry, rows=600)
    with warnings.catch_warnings(action="error", category=jaxrat.JaxratWarning):
        model = jaxrat.train(quiet=True, **options)
    scores = model.metrics["test"]
    assert scores["accuracy"] > 0.95
    if entry.explains_black_box:  # It keeps k words, and need only agree with its black box.
        assert scores["posthoc_accuracy"] > 0.95
        assert scores["token_f1_micro"] > 2 * scores["token_f1_micro_random"]
    elif model.config.get("selection_cost"):  # Dev chooses the share: under two phrases of three.
        assert scores["token_recall_micro"] > 0.95 and scores["selected"] < 2 / 3
    elif "selection" in model.config:
        assert scores["selected"] == pytest.approx(model.config["selection"], abs=0.02)
    if entry.group == "texts" and entry.name != "full" and build(entry).predict:
        assert scores["token_f1_micro"] >= 0.8
