"""Estimators, pipelines and runs as models: the answer that is explained is their own."""

import json
import pickle
import random
import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, refused, run_command
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from test_classifier import saved_classifier
from test_explainer import FILLERS, additive

import jaxrat

RNG = random.Random(1)
NAMES = ["late", "pricey", "rude"]
MARKS = np.array([[RNG.random() < 0.4 for _ in NAMES] for _ in range(60)], int)
TEXTS = [" ".join([*RNG.sample(FILLERS, 3), *np.compress(row, NAMES)]) for row in MARKS]


@pytest.fixture
def thresholded():
    selection = pytest.importorskip("sklearn.model_selection")
    if not hasattr(selection, "FixedThresholdClassifier"):
        pytest.skip("It came in scikit-learn 1.5.")
    last = selection.FixedThresholdClassifier(LogisticRegression(C=0.02), threshold=0.38)
    return make_pipeline(CountVectorizer(), last).fit(TEXTS, MARKS[:, 0])


def test_an_estimators_own_threshold_decides_the_label_and_what_flips_it(thresholded):
    expected = thresholded.predict(TEXTS)
    assert (expected != thresholded.predict_proba(TEXTS).argmax(-1)).any()
    for model in (thresholded, thresholded.predict_proba):
        found = jaxrat.explainer(model, "search").explain(TEXTS)
        assert [e.label for e in found] == [e.target for e in found] == list(map(str, expected))
    flipped = [e for e in found if any(e.flip)]
    left = [" ".join(np.compress(~np.array(e.flip), e.tokens)) for e in flipped]
    assert flipped and (thresholded.predict(left) != [int(e.label) for e in flipped]).all()
    with refused("does not always predict its likeliest class.*jaxrat.explainer"):
        jaxrat.train(method="lime", black_box=thresholded, task=(TEXTS, MARKS[:, 0]), quiet=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "last",
    [
        MultiOutputClassifier(LogisticRegression()),
        ClassifierChain(LogisticRegression(), order=[2, 0, 1]),
        OneVsRestClassifier(LogisticRegression()),
        RandomForestClassifier(5, random_state=0),
        MLPClassifier(8, solver="lbfgs", random_state=0),
    ],
    ids=lambda last: type(last).__name__,
)
def test_an_estimator_of_several_labels_needs_no_options(last):
    pipeline = make_pipeline(CountVectorizer(), last).fit(TEXTS, MARKS)
    found = jaxrat.explainer(pipeline, "leave_one_out", labels=NAMES).explain(TEXTS)
    expected = pipeline.predict_proba(TEXTS)
    expected = np.stack(expected, 1)[..., 1] if isinstance(expected, list) else expected
    np.testing.assert_allclose([[*e.probabilities.values()] for e in found], expected)
    assert [e.label for e in found] == [[*np.compress(y, NAMES)] for y in pipeline.predict(TEXTS)]
    hits = [mask[e.tokens.index(k)] for e in found for k, mask in e.masks.items() if k in e.tokens]
    assert np.mean(hits) > 0.9


def test_an_output_of_several_classes_has_a_label_for_each():
    labels = np.where(MARKS[:, :2], ["late", "dear"], ["quick", "cheap"])
    last = MultiOutputClassifier(LogisticRegression())
    pipeline = make_pipeline(CountVectorizer(), last).fit(TEXTS, labels)
    [e] = jaxrat.explainer(pipeline).explain(["so late"])
    assert e.label == ["0=late", "1=cheap"]
    assert [*e.probabilities.values()] == np.hstack(pipeline.predict_proba([e.text]))[0].tolist()


def test_a_model_with_nan_weights_gets_no_label(tmp_path):
    import safetensors.numpy

    model, path = saved_classifier(tmp_path / "bert"), tmp_path / "bert/model.safetensors"
    tensors = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(tensors | {"classifier.bias": np.full(3, np.nan, "f")}, path)
    with refused("NaN"):
        jaxrat.explainer(model).explain(["a film"])
    with refused("NaN or an infinity for 'dull'"):
        jaxrat.explainer(lambda texts: [[1, np.nan if t == "dull" else 0] for t in texts]).explain(
            ["dull mess"]
        )


def test_what_a_function_prints_stays_out_of_the_results(monkeypatch, capsys):
    def chatty(texts):
        print("Scoring a batch")
        return additive(texts)

    monkeypatch.setitem(sys.modules, "mine", types.SimpleNamespace(chatty=chatty))
    Path("texts.txt").write_text("a dull mess\n")
    for command in ("explain", "evaluate"):
        run_command(command, "--model=mine:chatty", "--input=texts.txt")
        printed = capsys.readouterr()
        assert json.loads(printed.out) and "Scoring a batch" in printed.err


@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
def test_a_run_and_its_export_read_the_column_of_training(capsys):
    frame = pd.DataFrame({"text": "a long note that nobody trained on", "gist": TEXTS})
    frame.assign(label=MARKS[:, 0]).to_csv("rows.csv", index=False)
    small = {"linear": False, "embeddings": "random", "epochs": 1, "hidden_size": 4, "quiet": True}
    model = jaxrat.train(
        method="full", task="rows.csv", text_column="gist", workdir="run", audit=False, **small
    )
    model._run.export(Path("exported"))
    frame[:1].to_csv("new.csv", index=False)
    for given in ("--model=run", "--model=exported", "--workdir=exported"):
        run_command("explain", given, "--input=new.csv")
        assert json.loads(capsys.readouterr().out)["text"] == TEXTS[0]
    run_command("evaluate", "--model=run", "--input=new.csv", "--methods=leave_one_out")
    assert "the column 'gist'" in capsys.readouterr().err
    assert jaxrat.explainer(model).explain(frame[:1])[0].text == TEXTS[0]
    assert jaxrat.explainer(additive).explain(frame[["gist"]][:1])[0].text == TEXTS[0]


@pytest.fixture
def pipeline(tmp_path):
    transformers, _ = map(pytest.importorskip, ("transformers", "torch"))
    saved_classifier(tmp_path / "bert")
    (tmp_path / "bert/tokenizer_config.json").write_text('{"model_max_length": 14}')
    return transformers.pipeline("text-classification", model=str(tmp_path / "bert"))


def assert_answers_as(explainer, pipeline, texts=("the film .", "a filmsy film")):
    for e, row in zip(explainer.explain(texts), pipeline([*texts], top_k=None), strict=True):
        assert e.probabilities == pytest.approx({x["label"]: x["score"] for x in row}, abs=1e-5)


def test_a_pipeline_or_a_model_is_explained_with_the_weights_in_memory(pipeline):
    pipeline.model.classifier.bias.data[0] += 2
    for model in (pipeline, pipeline.model):
        pipeline.model.train()
        explainer = jaxrat.explainer(model)
        assert explainer.method == "gate_path" and pipeline.model.training
        pipeline.model.eval()
        assert_answers_as(explainer, pipeline)
    assert_answers_as(pickle.loads(pickle.dumps(explainer)), pipeline)
    with refused("no head that classifies texts: it is a BertModel"):
        jaxrat.explainer(pipeline.model.bert)
    pipeline.model.resize_token_embeddings(99, mean_resizing=False)
    with refused("is not this model's. Give transformers.pipeline"):
        jaxrat.explainer(pipeline.model)


def test_a_pipeline_that_differs_from_its_files_is_called_as_it_is(pipeline):
    pipeline.model.classifier.register_forward_hook(lambda module, given, logits: -logits)
    with pytest.warns(jaxrat.JaxratWarning, match="does not answer as its saved files do"):
        explainer = jaxrat.explainer(pipeline, "leave_one_out")
    assert_answers_as(explainer, pipeline)
    pipeline.tokenizer.model_max_length = 5
    with pytest.warns(jaxrat.JaxratWarning, match="reads only 3 of its words"):
        [e] = explainer.explain(["the film a . film"])
    assert (e.truncated, e.tokens) == (True, ["the", "film", "a"])


def test_a_pipelines_own_arguments_hold(pipeline):
    parts = {"model": pipeline.model, "tokenizer": pipeline.tokenizer}
    sigmoid = type(pipeline)(**parts, function_to_apply="sigmoid")
    assert_answers_as(jaxrat.explainer(sigmoid), sigmoid)
    short = type(pipeline)(**parts, truncation=True, max_length=4)
    with pytest.warns(jaxrat.JaxratWarning, match="made with the settings max_length|too long"):
        assert_answers_as(jaxrat.explainer(short), short)


def test_a_run_as_a_black_box_gets_words_cut_out_as_any_model_does():
    from jaxrat.blackbox.probes import RunBox
    from jaxrat.core.examples import from_tokens
    from jaxrat.run.folder import RunFolder, open_run

    box = RunBox(open_run(RunFolder(ROOT / "tests/fixtures/format-1/run")))
    whole, short = from_tokens(["the", "soup", "was", "bad"], 0), from_tokens(["the", "bad"], 0)
    hidden = box.on([whole])([np.array([[True, False, False, True]])])
    np.testing.assert_allclose(hidden, box.on([short])(), atol=1e-6)
