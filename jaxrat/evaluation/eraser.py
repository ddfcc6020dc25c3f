"""Writes and scores files of predictions in ERASER's format (DeYoung et al., 2020)."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrat.core.examples import Example, labels_of, mask_of, spans_of
from jaxrat.core.parts import scores_of
from jaxrat.core.targets import target_of
from jaxrat.core.targets.calibration import UNCALIBRATED, Calibration
from jaxrat.data import text_files
from jaxrat.data.batching import Encoded
from jaxrat.data.text_files import Malformed, TextFile, field, json_excerpt
from jaxrat.errors import JaxratError
from jaxrat.evaluation import faithfulness
from jaxrat.evaluation.faithfulness import AOPC_METRICS, MASK_METRICS, Erased, mean_falls
from jaxrat.evaluation.highlights import Highlights, highlight_measures
from jaxrat.evaluation.inference import Prediction
from jaxrat.metrics import AOPC_SHARES

HARD, SOFT = "hard_rationale_predictions", "soft_rationale_predictions"
LABEL, PROBABILITIES, BY_RANK = "classification", "classification_scores", "thresholded_scores"
ERASED = "comprehensiveness_classification_scores", "sufficiency_classification_scores"

Fields = dict[str, Any]


def rationale_records(
    examples: Sequence[Example], predictions: Sequence[Prediction]
) -> Iterator[Fields]:
    """Yields each example's record, with its hard and soft rationales."""
    for example, prediction in zip(examples, predictions, strict=True):
        spans = _span_records(prediction.mask)
        yield {
            "annotation_id": example.name,
            "rationales": [{"docid": example.name, HARD: spans, SOFT: prediction.scores.tolist()}],
        }


def label_record(masks: Mapping[str, Sequence[bool]]) -> Fields:
    """Returns each label's spans in a text of several labels. ERASER has no field for them."""
    return {"labels": {name: _span_records(mask) for name, mask in masks.items()}}


def _span_records(mask: Sequence[bool] | np.ndarray) -> list[Fields]:
    return [{"start_token": a, "end_token": b} for a, b in spans_of(mask)]


def class_records(
    predictions: Sequence[Prediction],
    labels: Sequence[str],
    data: Encoded,
    predict: faithfulness.Predict,
    calibration: Calibration = UNCALIBRATED,
) -> Iterator[Fields]:
    """Yields the fields that a classifier adds to each record: its label and probabilities."""
    predictions, predict = faithfulness.subtract_thresholds(predictions, predict, calibration)
    probabilities = faithfulness.probabilities_of(predictions)
    erased = faithfulness.erase(predict, data, [p.mask for p in predictions])
    by_rank = faithfulness.erase_by_rank(predict, data, [p.scores for p in predictions])

    def by_class_name(keys: Sequence[str], rows: Iterable[np.ndarray]) -> Fields:
        by_class = (dict(zip(labels, row.tolist(), strict=True)) for row in rows)
        return dict(zip(keys, by_class, strict=True))

    for i, prediction in enumerate(predictions):
        yield {
            LABEL: labels[prediction.label],
            **by_class_name(
                [PROBABILITIES, *ERASED], [probabilities[i], *(x[0, i] for x in erased)]
            ),
            BY_RANK: [
                {"threshold": share, **by_class_name(ERASED, (x[rank, i] for x in by_rank))}
                for rank, share in enumerate(AOPC_SHARES)
            ],
        }


def score_file(
    file: TextFile, examples: Sequence[Example], labels: Sequence[str]
) -> dict[str, float]:
    """Returns every metric that the file has the fields for."""
    rows = _read_rows(file, examples, labels)
    found = {key: [row[key] for row in rows] for key in rows[0]}
    scores: dict[str, float] = {}
    if LABEL in found:
        gold, predicted = labels_of(examples), np.array(found[LABEL])
        if not (target := target_of(gold)).has_classes:
            raise JaxratError(f'{file} has a "{LABEL}", but this task has ratings, not classes.')
        scores |= scores_of(target.label_parts(gold, predicted))
    pairs = zip(found.get(HARD, ()), examples, strict=False)
    masks = [mask_of(spans, len(example.offsets)) for spans, example in pairs]
    highlights = Highlights(masks, found.get(SOFT), found.get(HARD))
    scores |= scores_of(highlight_measures(examples, highlights))
    if LABEL in found:
        whole = np.array(found[PROBABILITIES])
        erased = Erased(*(np.array([found.get(key, whole)]) for key in ERASED))
        scores |= mean_falls(MASK_METRICS, whole, erased, predicted)
        if BY_RANK in found:
            by_rank = Erased(*np.swapaxes(found[BY_RANK], 0, 2))
            scores |= mean_falls(AOPC_METRICS, whole, by_rank, predicted)
        for key in set(ERASED) - found.keys():  # A file may have only one of the two metrics.
            del scores[key.partition("_")[0]]
    if not scores:
        raise JaxratError(f'{file} has nothing to score: no "{LABEL}", "{HARD}" or "{SOFT}".')
    return scores


def _read_rows(file: TextFile, examples: Sequence[Example], labels: Sequence[str]) -> list[Fields]:
    """Returns the parsed line of each example, in order. All lines must have the same fields."""
    lengths = {example.name: len(example.offsets) for example in examples}
    rows: dict[str, Fields] = {}
    parse = functools.partial(_parse_row, lengths, labels)
    for number, (name, row) in text_files.read_records(file, file.lines(), parse):
        if name in rows:
            raise file.error(number, f"{json_excerpt(name)} has a prediction already.")
        if unmatched := sorted(row.keys() ^ next(iter(rows.values()), row).keys()):
            raise file.error(number, f'"{unmatched[0]}" must be on every line or on none.')
        rows[name] = row
    if missing := [name for name in lengths if name not in rows]:
        raise JaxratError(
            f"{file} has no prediction for {len(missing):,} of the split's {len(lengths):,} "
            f"examples, such as {missing[0]}. It must have one line for each."
        )
    return [rows[example.name] for example in examples]


def _parse_row(
    lengths: Mapping[str, int], labels: Sequence[str], record: Any
) -> tuple[str, Fields]:
    name = field(record, "annotation_id", str)
    if name not in lengths:
        raise Malformed(
            f"{json_excerpt(name)} is not in this split. Check `task`, `split` and any `aspect`."
        )
    row = _parse_rationale(field(record, "rationales", list), name, lengths[name])
    given = {key for key in (LABEL, PROBABILITIES, *ERASED, BY_RANK) if record.get(key) is not None}
    if given:
        if (label := field(record, LABEL, str)) not in labels:
            raise Malformed(f'"{LABEL}" is {json_excerpt(label)}, not one of: {", ".join(labels)}.')
        row[LABEL] = labels.index(label)
        for key in [PROBABILITIES, *(key for key in ERASED if given & {key, BY_RANK})]:
            row[key] = _parse_probabilities(record, key, labels)
    if BY_RANK in given:
        row[BY_RANK] = _parse_by_rank(field(record, BY_RANK, list), labels)
    return name, row


def _parse_rationale(documents: list[Any], name: str, length: int) -> Fields:
    if len(documents) != 1 or field(documents[0], "docid", str) != name:
        raise Malformed(
            f'"rationales" must hold one object, whose "docid" is {json_excerpt(name)}.'
        )
    document, row = documents[0], dict[str, Any]()
    if document.get(HARD) is not None:
        row[HARD] = sorted(
            text_files.token_span(span, length) for span in field(document, HARD, list)
        )
        if empty := [span for span in row[HARD] if span[0] == span[1]]:
            raise Malformed(f"the span {list(empty[0])} is empty.")
        for one, other in itertools.pairwise(row[HARD]):
            if other[0] < one[1]:
                raise Malformed(f"the spans {list(one)} and {list(other)} overlap.")
    if document.get(SOFT) is not None:
        row[SOFT] = np.array(text_files.numbers(field(document, SOFT, list), SOFT))
        if len(row[SOFT]) != length:
            raise Malformed(f'"{SOFT}" has {len(row[SOFT])} scores for {length} tokens.')
    return row


def _parse_by_rank(cases: list[Any], labels: Sequence[str]) -> list[list[list[float]]]:
    found = {}
    for case in cases:
        erased = [_parse_probabilities(case, key, labels) for key in ERASED]
        [share] = text_files.numbers([case.get("threshold")], "threshold")
        if round(share, 6) in found:
            raise Malformed(f'"{BY_RANK}" has the threshold {share} twice.')
        found[round(share, 6)] = erased
    if missing := [share for share in AOPC_SHARES if share not in found]:
        raise Malformed(f'"{BY_RANK}" lacks the threshold {missing[0]}.')
    return [found[share] for share in AOPC_SHARES]


def _parse_probabilities(record: Any, key: str, labels: Sequence[str]) -> list[float]:
    given = field(record, key, dict)
    if given.keys() != set(labels):
        raise Malformed(f'"{key}" must have exactly the keys {", ".join(labels)}.')
    values = text_files.numbers((given[label] for label in labels), key)
    if not all(0 <= value <= 1 + 1e-6 for value in values):
        raise Malformed(f'"{key}" must hold probabilities, from 0 to 1.')
    return values
