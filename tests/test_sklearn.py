"""`RationaleClassifier` among scikit-learn's tools."""

import random
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from conftest import refused
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from test_bert import saved_bert

import jaxrat
from jaxrat.sklearn import RationaleClassifier
from jaxrat.training import frozen

RNG, FILL = (
    random.Random(0),
    [
        "the",
        "box",
        "came",
        "on",
        "monday",
        "with",
        "a",
        "blue",
        "lid",
        "and",
        "cord",
        "in",
        "paper",
    ],
)
X = [f"{' '.join(RNG.sample(FILL, 4))} {cue}" for cue in ["superb", "broken"] * 40]
SMALL = {"method": "full", "embeddings": "random", "embedding_size": 4, "epochs": 6}


@pytest.mark.parametrize(
    "check",
    [
        *("estimator_cloneable", "estimator_repr", "no_attributes_set_in_init", "set_params"),
        *("get_params_invariance", "parameters_default_constructible", "mixin_order"),
        *("do_not_raise_errors_in_init_or_set_params", "valid_tag_types", "estimator_tags_renamed"),
    ],
)
def test_the_estimator_checks_that_need_no_numbers_pass(check):
    if not hasattr(estimator_checks, f"check_{check}"):
        pytest.skip("This scikit-learn lacks the check.")
    getattr(estimator_checks, f"check_{check}")("RationaleClassifier", RationaleClassifier())


def test_a_search_over_a_pipeline_keeps_the_labels_type_and_leaves_no_folder(tmp_path):
    frame, y = pd.DataFrame({"id": range(80), "note": X}), np.array([10, 2] * 40)
    steps = make_column_transformer(("passthrough", ["note"])), RationaleClassifier(**SMALL)
    grid = {"rationaleclassifier__ignore": [None, "superb,broken"]}
    search = GridSearchCV(make_pipeline(*steps), grid, cv=2, scoring="roc_auc").fit(frame, y)
    plain, blind = search.cv_results_["mean_test_score"]
    assert plain == 1 and blind < 0.8
    assert not set(map(str, Path().iterdir())) - {"cache"}
    joblib.dump(search.best_estimator_[-1], "saved")
    model = joblib.load("saved")
    assert model.classes_.tolist() == [2, 10] and model.predict(X).dtype == y.dtype
    assert (model.predict(X) == y).all()
    assert (model.classes_[model.predict_proba(X).argmax(-1)] == y).all()
    [e] = model.explain(X[:1])
    assert e.label == 10 and "<b>10</b>" in e._repr_html_()
    assert jaxrat.to_frame([e]).confidence[0] == e.probabilities[10]
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


def test_several_labels_are_rows_of_zeros_and_ones():
    y = np.array([["superb" in text, 0, "box" in text] for text in X], int)
    model = RationaleClassifier(**SMALL).fit(X, y)
    predicted = model.predict(X)
    assert (predicted == y)[:, 0].mean() > 0.95 and not predicted[:, 1].any()
    assert model.predict_proba(X).shape == y.shape
    assert "superb" in model.explain(X[:1])[0]._repr_html_()


def test_a_later_fit_reuses_the_encoders_work_and_learns_the_same(tmp_path, monkeypatch):
    encoder, y, read = saved_bert(tmp_path / "bert")[0], ["a", "A"] * 40, []
    select = frozen.Encoded.select
    monkeypatch.setattr(
        frozen.Encoded, "select", lambda d, at: read.append(at.sum()) or select(d, at)
    )
    model = RationaleClassifier(method="full", encoder=f"hf:{encoder}", finetune="none", epochs=1)
    first = model.fit(X, y).predict_proba(X)
    assert read and model.classes_.tolist() == ["A", "a"]
    read.clear()
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), first)
    assert not read


def test_what_is_not_a_column_of_texts_or_classes_is_refused():
    for texts, message in [("one text", "list of texts"), ([*X[1:], None], r"X\[79\] is a None")]:
        with refused(message):
            RationaleClassifier().fit(texts, [0, 1] * 40)
    with pytest.raises(ValueError, match="continuous"):
        RationaleClassifier().fit(X, np.linspace(0, 1, 80))
    with pytest.raises(TypeError, match="no keyword 'workdir'"):
        RationaleClassifier(workdir="run")
