"""Each paper preset learns on real data, and meets its rate.

The objective, the controller and the test-time rule are the preset's. To take minutes instead of
hours, most networks are smaller, and the steps fewer and longer.
"""

import json

import pytest
from conftest import shared

import jaxrat

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")]

SMALL = {"hidden_size": 16, "batch_size": 32, "learning_rate": 4e-3, "epochs": 3}
VECTORS = {"embeddings": "en_core_web_lg", "principal_components": 50}
TEXTS = SMALL | VECTORS | {"faithfulness_examples": 0}
SST, BEER, MOVIES = (TEXTS | {"task": task} for task in ("sst2", "beer", "movies"))
# HardKuma's multiplier can only close gates, and a small network on long texts closes them all.
FULL_SIZE = {"embeddings": "en_core_web_lg", "batch_size": 32}
RATINGS = FULL_SIZE | {"task": "beer_rating", "principal_components": 200, "epochs": 3}
DIGITS = {"task": "mnist", "max_examples": 1500, "hidden_size": 4, "batch_size": 32, "epochs": 4}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("black_boxes")


@pytest.fixture
def train(optimised, cache, monkeypatch):
    """Gives a run's dev scores, the means of its last epoch, and its settings."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))

    def run(method, options):
        places = {"workdir": "run", "data_dir": shared("data/vectors").parent}
        model = jaxrat.train(
            method=method, preset="paper", quiet=True, audit=False, **places, **options
        )
        last = (model.workdir / "history.jsonl").read_text().splitlines()[-1]
        return model.metrics["dev"], json.loads(last)["train"], model._run.config.in_effect()

    return run


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((method, BEER) for method in ("fr", "dr", "mcd", "a2r", "rnp", "3player")),
        ("hardkuma", FULL_SIZE | {"task": "beer", "principal_components": 100, "epochs": 5}),
        ("hardkuma", SST | {"batch_size": 8, "learning_rate": 4e-4, "epochs": 6}),
        ("a2r", MOVIES | {"batch_size": 8, "epochs": 5}),
        ("rnp", MOVIES | {"batch_size": 8, "epochs": 5}),
        *((method, SST) for method in ("bernoulli", "attention_topk", "full", "attention")),
        ("seat", SST | {"teacher_epochs": 2, "epochs": 1}),
    ],
    ids=lambda value: value if isinstance(value, str) else value["task"],
)
def test_a_classifier(train, method, options):
    dev, last, settings = train(method, options)
    assert dev["balanced_accuracy"] > 0.58
    if "selection" in last:  # The other methods keep a fixed number of units.
        # In training too, since a threshold on dev can make up for gates that have closed.
        assert last["selection"] == pytest.approx(settings["selection"], rel=0.35)
        assert dev["selected"] == pytest.approx(settings["selection"], rel=0.5)


def test_hardkuma_on_ratings(train):
    dev, last, settings = train("hardkuma", RATINGS)
    ratings = [e.label[0] for e in jaxrat.load("run")._run.corpus(shared("data")).splits["dev"]]
    mean = sum(ratings) / len(ratings)
    assert dev["mse"] < 0.9 * sum((rating - mean) ** 2 for rating in ratings) / len(ratings)
    assert last["selection"] == pytest.approx(settings["selection"], rel=0.35)


def test_hardkuma_on_pairs(train):
    dev, last, settings = train(
        "hardkuma", {"task": "snli", "embeddings": "en_core_web_lg", "epochs": 6}
    )
    assert dev["accuracy"] > 0.45
    assert last["selection"] == pytest.approx(settings["selection"], rel=0.35)


@pytest.mark.parametrize("method", ["l2x", "vibi", "ail"])
def test_an_explainer(train, method):
    dev, _, _ = train(method, DIGITS | {"approximator_size": 16})
    assert dev["posthoc_accuracy"] > dev["posthoc_accuracy_random"] + 0.1
