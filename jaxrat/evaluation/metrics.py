"""The metrics of `metrics.json`. A name always means one definition; rates are fractions."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxrat.core.examples import Example, fixed_sample, mask_of, spans_of
from jaxrat.data.batching import Encoded, encode
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.data.text.vocabulary import Vocabulary
from jaxrat.evaluation import agreement, classes, faithfulness, intervals
from jaxrat.evaluation.agreement import Masks, Scores, Spans, ratio
from jaxrat.evaluation.calibration import Calibration
from jaxrat.evaluation.inference import Prediction

# What choosing words without a model would score. A floor's key is NAME_FLOOR.
FLOORS = ("random", "first", "everything")


class Highlights(NamedTuple):
    """A choice of words in each text. `spans` are the masks' runs, unless they are given."""

    masks: Masks | None
    scores: Scores | None
    spans: Spans | None = None


def score(
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    spread: float,
    names: Sequence[str],
    calibration: Calibration,
) -> dict[str, float]:
    """All that needs no further pass of the model. `spread` is the range of a rating."""
    labels: Any = [example.label for example in examples]
    if isinstance(labels[0], tuple):
        errors = _squared_errors(labels, predictions) * spread**2
        metrics = {"mse": float(errors.mean()), **intervals.of_mse(errors)}
    else:
        predicted = [prediction.label for prediction in predictions]
        wanted, given = np.array(labels), np.array(predicted)
        log_p = calibration.log_probabilities(np.array([p.logits for p in predictions]))
        metrics = task_scores(labels, predicted) | classes.probability_scores(wanted, log_p)
        metrics |= intervals.of_accuracy(wanted, given) | classes.class_scores(wanted, given, names)
    if examples[0].boundary is not None or examples[0].pixels is not None:
        # Cells and pixels have no gold, and no order to make floors of.
        return metrics | {"selected": selected([p.mask for p in predictions])}
    return metrics | highlight_scores(examples, _highlights(predictions))


def progress_scores(
    data: Encoded, predictions: Sequence[Prediction], balanced: bool
) -> dict[str, float]:
    """The few that follow every epoch, and pick the checkpoint."""
    labels, predicted = data.labels.tolist(), [prediction.label for prediction in predictions]
    if data.labels.ndim == 2:
        scores = {"loss": mse(labels, predictions)}
        scores["mse"] = scores["loss"] * data.spread**2
    else:
        scores = {"loss": log_loss(labels, predictions), "accuracy": accuracy(labels, predicted)}
    scores["selected"] = selected([prediction.mask for prediction in predictions])
    if balanced:
        scores["balanced_accuracy"] = balanced_accuracy(labels, predicted)
    return scores


def task_scores(labels: Sequence[int], predicted: Sequence[int]) -> dict[str, float]:
    return {
        "accuracy": accuracy(labels, predicted),
        "balanced_accuracy": balanced_accuracy(labels, predicted),
        "macro_f1": macro_f1(labels, predicted),
    }


def highlight_scores(examples: Sequence[Example], found: Highlights) -> dict[str, float]:
    """The rate, and the agreement with any gold rationales, beside their floors."""
    annotated = [example.evidence is not None for example in examples]

    def marked(values: Sequence[Any]) -> list[Any]:
        return list(itertools.compress(values, annotated))

    evidence = [example.evidence for example in marked(examples)]
    gold = [mask_of(example.evidence, example.size) for example in marked(examples)]
    first = [np.equal(sentence_numbers(e.text, e.offsets), 0) for e in examples]

    metrics = {"selected": selected(found.masks)} if found.masks else {}
    for suffix, (masks, scores, spans) in _with_floors(found).items():
        own = {}
        if masks:
            shares = [opening[m].mean() for opening, m in zip(first, masks, strict=True) if m.any()]
            own["first_sentence_share"] = ratio(sum(shares), len(shares))
        if masks and gold:
            own |= agreement.token_agreement(gold, marked(masks))
            own |= agreement.span_agreement(evidence, marked(spans or list(map(spans_of, masks))))
        if scores and gold:
            own["auprc"] = agreement.auprc(gold, marked(scores))
        metrics |= {name + suffix: value for name, value in own.items()}
    return metrics


def faithfulness_scores(
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    predict: faithfulness.Predict,
    vocabulary: Vocabulary,
    limit: int,
) -> dict[str, float]:
    """On a fixed sample of at most `limit` texts, because it costs 19 more passes over each."""
    chosen = fixed_sample(range(len(examples)), limit)
    predictions = [predictions[i] for i in chosen]
    if all(prediction.mask.all() for prediction in predictions):  # Nothing was chosen.
        return {}
    data = encode([examples[i] for i in chosen], vocabulary)
    probabilities = faithfulness.probabilities_of(predictions)
    metrics: dict[str, float] = {}
    for suffix, (masks, scores, _) in _with_floors(_highlights(predictions)).items():
        erased = faithfulness.erase(predict, data, masks) if masks else None
        ranks = scores if suffix != "_everything" else None  # Equal scores rank nothing.
        by_rank = faithfulness.erase_by_rank(predict, data, ranks) if ranks else None
        own = faithfulness.faithfulness(probabilities, probabilities.argmax(-1), erased, by_rank)
        metrics |= {name + suffix: value for name, value in own.items()}
    return metrics


def accuracy(labels: Sequence[int], predicted: Sequence[int]) -> float:
    return float(np.mean(np.equal(labels, predicted)))


def balanced_accuracy(labels: Sequence[int], predicted: Sequence[int]) -> float:
    """The mean recall of the classes that occur."""
    right = np.equal(labels, predicted)
    return float(np.mean([right[np.equal(labels, label)].mean() for label in np.unique(labels)]))


def macro_f1(labels: Sequence[int], predicted: Sequence[int]) -> float:
    """The mean over the classes that occur or are predicted. scikit-learn is slow to import."""
    present = np.union1d(labels, predicted)
    gold, found = np.equal.outer(present, labels), np.equal.outer(present, predicted)
    return float(np.mean(2 * (gold & found).sum(1) / (gold.sum(1) + found.sum(1))))


def log_loss(labels: Sequence[int], predictions: Sequence[Prediction]) -> float:
    pairs = zip(labels, predictions, strict=True)
    return float(-np.mean([p.log_probabilities[y] for y, p in pairs]))


def mse(ratings: Sequence[Sequence[float]], predictions: Sequence[Prediction]) -> float:
    """The mean over texts and ratings."""
    return float(_squared_errors(ratings, predictions).mean())


def _squared_errors(
    ratings: Sequence[Sequence[float]], predictions: Sequence[Prediction]
) -> Float[np.ndarray, " texts"]:
    return np.mean(np.subtract(ratings, [p.ratings for p in predictions]) ** 2, -1)


def selected(masks: Masks) -> float:
    """The share of all words, or cells, that the masks keep."""
    kept = np.concatenate(masks)
    return ratio(kept.sum(), kept.size)


def _highlights(predictions: Sequence[Prediction]) -> Highlights:
    return Highlights([p.mask for p in predictions], [p.scores for p in predictions])


def _with_floors(found: Highlights) -> dict[str, Highlights]:
    """The highlights and their floors, by the suffix of their keys."""
    lengths = [len(values) for values in found.masks or found.scores or ()]
    rng = np.random.RandomState(0)

    def ranked_by(scores: Scores) -> Highlights:
        """As many words of each text as were found in it."""
        pairs = zip(scores, found.masks or (), strict=False)
        masks = [faithfulness.top_words(values, mask.sum()) for values, mask in pairs]
        return Highlights(masks, found.scores and scores)

    ones = [np.ones(length) for length in lengths]
    floors = (
        ranked_by([rng.rand(length) for length in lengths]),
        ranked_by([-np.arange(length, dtype=float) for length in lengths]),
        Highlights(found.masks and [row > 0 for row in ones], found.scores and ones),
    )
    return {"": found} | {f"_{name}": floor for name, floor in zip(FLOORS, floors, strict=True)}
