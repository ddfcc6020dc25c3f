"""Explaining a black box from end to end: a function, a finished run, or the paper's CNN."""

import dataclasses
import json
import pickle
import shutil
import struct
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, assert_parts_add_up, box_of, corpus_of, refused, run_command
from PIL import Image
from scipy.special import softmax
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import jaxrat
from jaxrat.blackbox import probes
from jaxrat.blackbox.probes import RunBox
from jaxrat.config.resolve import resolve
from jaxrat.core.examples import from_pixels, from_tokens
from jaxrat.data.new_inputs import image_examples, read_images
from jaxrat.run.folder import RunFolder, open_run

pytestmark = pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
TOY = {"task": "toy", "quiet": True, "workdir": "run"}
SMALL = {"max_examples": 40, "epochs": 1, "hidden_size": 4}


@pytest.fixture(scope="module")
def pipeline():
    examples = corpus_of("toy", Path()).splits["train"]
    steps = make_pipeline(CountVectorizer(), LogisticRegression())
    return steps.fit([e.text for e in examples], [e.label for e in examples])


@pytest.mark.slow
def test_l2x_explains_a_scikit_learn_pipeline(pipeline, optimised, monkeypatch, capsys):
    ask = pipeline.predict_proba
    model = jaxrat.train(
        method="l2x", mitigation="pretrain", k=2, black_box=ask, **TOY | {"quiet": False}
    )
    assert capsys.readouterr().err.startswith("Asking the black box")
    scores, examples = model.metrics["test"], corpus_of("toy", Path()).splits["test"]
    assert scores["posthoc_accuracy"] > 0.95 > 0.8 > scores["posthoc_accuracy_random"]
    assert_parts_add_up(model, ["posthoc_accuracy"])

    found = model.explain([e.text for e in examples])
    kept = [" ".join(np.array(e.tokens)[e.mask]) for e in found]
    agree = pipeline.predict(kept) == pipeline.predict([e.text for e in examples])
    assert scores["posthoc_accuracy"] == pytest.approx(agree.mean())
    np.testing.assert_allclose([*found[0].probabilities.values()], ask([found[0].text])[0], 1e-5)

    with refused("Give it again"):
        jaxrat.load("run").explain(["Good."])
    monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(pipeline=pipeline))
    flags = "--workdir=run", "--black_box=mine:pipeline.predict_proba", f"--text={found[0].text}"
    run_command("explain", *flags)
    assert json.loads(capsys.readouterr().out)["mask"] == found[0].mask

    def less_sure(texts):
        return 0.1 + 0.8 * ask(texts)

    with refused("does not answer as"):
        jaxrat.train(method="l2x", mitigation="pretrain", k=2, black_box=less_sure, **TOY)
    with refused("does not answer as"):
        jaxrat.load("run", black_box=less_sure).evaluate()


def test_lime_needs_no_training_and_states_its_sample(pipeline):
    options = {"sample": 20, "perturbations": 100, "black_box": pipeline.predict_proba}
    model = jaxrat.train(method="lime", **options, **TOY)
    assert model.metrics["test"]["posthoc_accuracy"] == 1
    assert "at most 20 examples" in Path("run/report.html").read_text()
    found = model.explain(["", "Xylophone zebra", "Xylophone tasty zebra"])
    assert [e.mask for e in found] == [[], [False, False], [False, True, False]]


TEXTS = [f"parcel {n} came with a {('superb', 'broken')[n % 2]} lid" for n in range(60)]
LABELS = ["Praise", "complaint"] * 30  # scikit-learn sorts capitals first, and jaxrat does not.
LIME = {"method": "lime", "task": (TEXTS, LABELS), "sample": 4, "perturbations": 20, "quiet": True}


def test_the_class_order_is_the_black_boxs_own_or_the_users():
    box = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, LABELS)

    def nameless(texts):
        return box.predict_proba(texts)

    with refused(r"gets 0% .* --black_box_classes=Praise,complaint\."):
        jaxrat.train(black_box=nameless, **LIME)
    jaxrat.train(workdir="own", black_box=box.predict_proba, audit=False, **LIME)
    jaxrat.train(workdir="own", black_box=box, audit=False, **LIME)
    told = jaxrat.train(black_box=nameless, black_box_classes=box.classes_, audit=False, **LIME)
    for model in (jaxrat.load("own", black_box=nameless), told):
        [e] = model.explain(["a superb lid"])
        assert (e.label, model.metrics["test"]["accuracy"]) == ("Praise", 1)
        assert e.probabilities["Praise"] == pytest.approx(nameless([e.text])[0, 0])
    assert pickle.loads(pickle.dumps(told)).explain([e.text]) == [e]
    other = LogisticRegression().fit([[0], [1]], ["complaint", "praise"])
    with refused("in another order"):
        jaxrat.load("own", black_box=other)


@pytest.mark.parametrize(
    "theirs, ours, order",
    [
        (["10", "2", "3"], ["2", "3", "10"], "10,2,3"),
        ([2.0, 1.0], ["1", "2"], "2,1"),
        (["SPAM", "ham, cold"], ["ham, cold", "spam"], 'spam,"ham, cold"'),
        ([0, 1], ["negative", "positive"], None),
    ],
)
def test_an_estimators_classes_are_matched_by_name(theirs, ours, order):
    assert probes.declared_order(list(map(str, theirs)), ours) == order


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.95, 0.05], [0.2] * 5, [1 / 77] * 77])
def test_only_a_clearly_better_order_is_proposed(shares):
    """With 5% of one class, this model gives the other nearly every time."""
    rng, classes = np.random.default_rng(0), len(shares)
    swap = np.r_[1, 0, 2:classes]
    for _ in range(20):
        labels = rng.choice(classes, 1000, p=shares)
        noise = rng.normal(size=(1000, classes)) + np.log(shares)
        answers = softmax(noise + (1 if classes < 77 else 3) * np.eye(classes)[labels], -1)
        assert probes.better_order(labels, softmax(noise, -1)) is None
        assert probes.better_order(labels, answers) is None
        assert probes.better_order(labels, answers[:, swap]).tolist() == swap.tolist()
    assert probes.better_order(labels, np.eye(classes)[[1] * 1000]) is None


def test_l2x_has_a_mitigation_unless_the_paper_or_none_is_asked_for():
    asked = {}, {"preset": "paper"}, {"mitigation": "none"}
    found = [resolve({"method": "l2x", "task": "imdb", **own}).method.mitigation for own in asked]
    assert found == ["pretrain", "none", "none"]


def rows(*row):
    return lambda texts: [row] * len(texts)


@pytest.mark.parametrize(
    "black_box, message",
    [
        (rows(0.2, 0.3, 0.5), r"the shape \(40, 3\) where \(40, 2\)"),
        (lambda texts: [1] * len(texts), r"the shape \(40,\)"),
        (rows(np.nan, 1), "NaN"),
        (lambda texts: [[np.nan if len(text.split()) < 6 else 0, 1] for text in texts], "NaN"),
        (rows(2, -1), r"not the probabilities of classes, such as \[2, -1\]"),
        (rows(0.9, 0.9), "not the probabilities.*in this order: negative, positive"),
        (rows("yes", "no"), "not a table of numbers"),
        (lambda texts: 1 / 0, "failed on a list of texts.*ZeroDivisionError"),
        (LogisticRegression(), "NotFittedError"),
        ("no_such_module:f", "cannot be imported"),
        ("math:pi", "not a function"),
        ("nowhere", "there is no run there"),
    ],
)
def test_a_bad_black_box_is_refused_before_anything_is_written(black_box, message):
    with refused(message):
        jaxrat.train(method="l2x", black_box=black_box, **SMALL, **TOY)
    assert not Path("run/config.json").exists()


@pytest.mark.parametrize("own", [{"method": "gradient"}, {"method": "ail", "gradient_prior": True}])
def test_methods_that_need_gradients_refuse_a_function(own):
    with refused("plain function, which has no gradients"):
        jaxrat.train(black_box=rows(0.5, 0.5), **own, **TOY)


def test_a_function_gets_words_cut_out_and_pixels_at_their_mean():
    seen = []

    def function(inputs):
        seen.append(inputs)
        return [[1, 0]] * len(inputs)

    box = box_of(function, "ab", means=np.array([[0.25], [0.5]]))
    box.on([from_tokens(["not", "bad", "!"], 0)])([np.array([[0, 1, 1], [1, 0, 1]], bool)])
    box.on([from_pixels(np.array([[[255], [0]]], np.uint8))])([np.array([[True, False]])])
    assert seen[0] == ["bad !", "not !"] and seen[1].tolist() == [[[1, 0.5]]]


def test_a_finished_run_is_explained_from_the_explainers_own_copy(run_copy):
    text, options = "The soup was cold and bland", {"max_examples": 20, "k": 2}
    [own] = jaxrat.load(run_copy).explain([text])
    options |= {"method": "gradient", "black_box": run_copy, "audit": False, **TOY}
    first = jaxrat.train(**options)
    assert jaxrat.train(**options).metrics == first.metrics
    shutil.rmtree(run_copy)
    [found] = jaxrat.load("run").explain([text])
    assert found.probabilities == pytest.approx(own.probabilities) and sum(found.mask) == 2
    with refused("which is gradient on toy"):
        jaxrat.train(method="l2x", black_box="run", **TOY | {"workdir": "other"})

    shutil.copytree(ROOT / "tests/fixtures/format-1/run", run_copy)
    with refused("is not the one that run explains"):
        jaxrat.train(**options)


def log_odds(run, table, example):
    box = RunBox(dataclasses.replace(run, params=run.params | {"embeddings": table}))
    return abs(np.diff(np.log(box.on([example])()[0]))[0])


def test_a_words_saliency_is_the_slope_of_the_log_odds():
    options = {"embedding_size": 1, "faithfulness_examples": 0, "audit": False}
    jaxrat.train(method="cnn", **options, **SMALL, **TOY)
    run, example = open_run(RunFolder(Path("run"))), from_tokens(["the", "was", "and"], 0)
    table, step = np.asarray(run.params["embeddings"]), 1e-2
    row = run.embeddings.vocabulary.encode(["was"])[0, 0]
    nudge = step * table * (np.arange(len(table)) == row)[:, None]
    slope = (
        (log_odds(run, table + nudge, example) - log_odds(run, table - nudge, example)) / step / 2
    )
    (times_input,), (plain,) = (RunBox(run).saliency([example], flag) for flag in (True, False))
    assert times_input[1] == pytest.approx(abs(slope), rel=0.02) and abs(slope) > 1e-4
    assert plain[1] * abs(table[row, 0]) == pytest.approx(times_input[1], rel=1e-4)


@pytest.fixture
def digits(tmp_path):
    """MNIST's files, in which an 8 has a bright corner."""
    (folder := tmp_path / "data" / "mnist").mkdir(parents=True)
    labels = np.tile(np.uint8([3, 8]), 20)
    images = np.random.default_rng(0).integers(0, 50, (40, 28, 28), np.uint8)
    images[labels == 8, :5, :5] = 255
    for split in ("train", "t10k"):
        for name, values in {"images-idx3": images, "labels-idx1": labels}.items():
            header = struct.pack(f">2x2B{values.ndim}I", 8, values.ndim, *values.shape)
            (folder / f"{split}-{name}-ubyte").write_bytes(header + values.tobytes())
    return images


def test_images_are_explained_and_drawn_and_their_cnn_is_trained_once(digits, tmp_path, capsys):
    options = {"task": "mnist", "quiet": True}
    model = jaxrat.train(workdir="run", epochs=1, hidden_size=2, **options)
    [trained] = tmp_path.glob("cache/jaxrat/black_boxes/*/metrics.json")
    written = trained.stat().st_mtime_ns
    assert "data:image/png" in Path("run/report.html").read_text()
    found = model.explain(digits[:2])
    assert [e.label for e in found] == ["3", "8"] and np.sum(found[0].mask) == 25
    assert model.explain(digits[:2] / 255) == found and "data:image/png" in found[0]._repr_html_()

    Image.fromarray(digits[1]).save("eight.png")
    run_command("explain", "--workdir=run", "--input=eight.png")
    assert json.loads(capsys.readouterr().out)["mask"] == found[1].mask

    [salient] = jaxrat.train(method="gradient", times_input=True, **options).explain(digits[1:2])
    assert np.array(salient.mask)[:5, :5].mean() > 0.5
    assert trained.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    "images, message",
    [
        ("three.png", "list of arrays"),
        (np.zeros((2, 2)), r"pass \[image\]"),
        ([np.zeros((2, 3))], r"Image 1 has the shape \(2, 3\)"),
        ([np.zeros((2, 2)), [[1], [1, 2]]], "Image 2 has rows of different lengths"),
        (["text"], "is a str"),
        ([np.full((2, 2), 7.0)], "levels from 7 to 7"),
        ([np.full((2, 2), np.nan)], "levels from nan"),
    ],
)
def test_what_is_no_image_is_refused(images, message):
    with refused(message):
        image_examples(images, (2, 2, 1))


def test_a_picture_reads_the_same_however_it_was_saved():
    levels = np.uint8([[0, 60], [200, 255]])
    picture = Image.fromarray(levels)
    for mode in ("L", "RGB", "RGBA", "P"):
        picture.convert(mode).save(f"{mode}.png")
    Image.fromarray(levels.astype(np.uint16) * 257).save("deep.png")
    ink = Image.new("LA", (2, 2))  # Black, on a ground that is see-through.
    ink.putalpha(Image.fromarray(255 - levels))
    ink.save("ink.png")
    chalk = Image.new("LA", (2, 2), (255, 0))
    chalk.putalpha(picture)
    chalk.save("chalk.png")
    with refused(r"L\.png is 2 by 2 pixels\. Resize it to 4 by 3"):
        read_images(Path("L.png"), (3, 4, 1))
    (exif := Image.Exif())[0x0112] = 3  # Upside down.
    picture.rotate(180).save("turned.png", exif=exif)
    np.save("one.npy", levels)
    np.save("stack.npy", levels[None] / 255)
    for path in [*Path().glob("*.png"), *Path().glob("*.npy")]:
        [example] = image_examples(read_images(path, (2, 2, 1)), (2, 2, 1))
        assert example.pixels[..., 0].tolist() == levels.tolist(), path
        path.write_bytes(path.read_bytes()[:40])
        with refused("is damaged"):
            read_images(path, (2, 2, 1))


@pytest.mark.parametrize("shape", [(4, 4, 3), (4, 4, 1)])
def test_one_image_outside_a_list_gets_the_hint(shape):
    with refused(r"pass \[image\]"):
        image_examples(np.zeros(shape), shape)
