"""jaxrat as a scikit-learn classifier of texts."""

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from jaxrat.api import train_in_memory
from jaxrat.config.settings import all_options
from jaxrat.data.tasks import DataConfig
from jaxrat.errors import JaxratError
from jaxrat.report.explanation import Explanation

__all__ = ["RationaleClassifier"]

# `fit` gets the data, so the options that describe files and built-in tasks do not apply.
_DATA_OPTIONS = {
    "ignore",
    "segment_words",
    "split_seed",
    "balance",
    "training_words",
    "max_examples",
}
_KEYWORDS = [
    name
    for name in all_options()
    if (name in _DATA_OPTIONS or name not in DataConfig.__dataclass_fields__)
    and not name.startswith("black_box")
]


class RationaleClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of texts that shows which words it decided on.

    Its keywords are the options of `jaxrat.train`, and None means an option's default. `X` is a
    list of texts, or a table with one column of them. `y` has a class for each text, or a row of
    0 and 1 if a text may have several labels. A tenth of the texts choose the checkpoint and the
    share of words to keep, and the others train. No folder is left, and no audit is run.

    `balance` is off unless it is given, so that `predict` gives the likeliest class.

    Attributes:
        classes_: The classes, with their type in `y`, in the order of `predict_proba`'s columns.
    """

    def __init__(self, **options: Any) -> None:
        if unknown := options.keys() - _KEYWORDS:
            raise TypeError(f"RationaleClassifier has no keyword {min(unknown)!r}.")
        for name in _KEYWORDS:
            setattr(self, name, options.get(name))

    # scikit-learn finds an estimator's parameters in this signature.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD),
            *(
                inspect.Parameter(k, inspect.Parameter.KEYWORD_ONLY, default=None)
                for k in _KEYWORDS
            ),
        ]
    )

    def fit(self, X: Iterable[str], y: Any) -> "RationaleClassifier":
        """Trains a new model. Texts that the frozen encoder read for an earlier fit are reused."""
        texts = _texts_in(X)
        if y is None:
            raise JaxratError(
                "RationaleClassifier requires y to be passed, but the target y is None."
            )
        check_consistent_length(texts, y := y.toarray() if hasattr(y, "toarray") else y)
        check_classification_targets(y)
        options = {name: value for name, value in self.get_params().items() if value is not None}
        # The model learns each class by its place, since it would take "a" and "A" for one class.
        if several := type_of_target(y) == "multilabel-indicator":
            classes = np.arange(np.shape(y)[1])
            labels = [np.flatnonzero(row).tolist() for row in np.asarray(y)]
        else:
            classes, places = np.unique(column_or_1d(y, warn=True), return_inverse=True)
            labels, options = places.tolist(), {"balance": False} | options
        if len(classes) < 2:
            raise JaxratError("y has only one class, and training needs two.")
        options["label_type"] = "multi" if several else "class"
        self._model = train_in_memory(task={"text": texts, "label": labels}, **options)
        self.classes_, self._several = classes, several
        return self

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Returns each text's class, or its row of 0 and 1."""
        labels: list[Any] = [each.label for each in self.explain(X)]
        if self._several:
            rows = [np.isin(self.classes_, given) for given in labels]
            return np.array(rows, int).reshape(-1, len(self.classes_))
        return np.array(labels, self.classes_.dtype)

    def predict_proba(self, X: Iterable[str]) -> Float[np.ndarray, "texts classes"]:
        """Returns each text's calibrated probabilities."""
        rows = [list(each.probabilities.values()) for each in self.explain(X)]
        return np.array(rows).reshape(-1, len(self.classes_))

    def explain(self, X: Iterable[str]) -> list[Explanation]:
        """Explains each text as `Model.explain` does, with the labels of `classes_`."""
        check_is_fitted(self)
        classes = {str(place): label for place, label in enumerate(self.classes_.tolist())}

        def relabel(found: Any) -> Explanation:
            given = found.label
            fields = {"label": [classes[k] for k in given] if self._several else classes[given]}
            for name in {"thresholds", "masks"} & vars(found).keys():
                fields[name] = {classes[k]: value for k, value in getattr(found, name).items()}
            # A class that no training text has is never given.
            probabilities = {label: found.probabilities.get(k, 0.0) for k, label in classes.items()}
            result: Explanation = dataclasses.replace(found, probabilities=probabilities, **fields)
            return result

        return list(map(relabel, self._model.explain(_texts_in(X))))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_label = True
        return tags


def _texts_in(X: Any) -> list[str]:
    table = np.asarray(X if hasattr(X, "__len__") else list(X), object)
    if table.ndim == 0 or table.shape[1:] not in ((), (1,)):
        raise JaxratError(
            f"X has the shape {table.shape}, but must be a list of texts or one column of them."
        )
    for place, text in enumerate(texts := table.ravel().tolist()):
        if not isinstance(text, str):
            raise JaxratError(
                f"X[{place}] is a {type(text).__name__}, not a string. For a missing text, pass ''."
            )
    return list(map(str, texts))
