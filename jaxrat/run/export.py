"""Exports a run, without the words of a user's rows that may be private."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrat.core.examples import Example, fixed_sample, within_words
from jaxrat.core.method import EMBEDDINGS, NGRAMS
from jaxrat.core.precision import jit
from jaxrat.core.targets import Ratings
from jaxrat.core.types import Params
from jaxrat.data.batching import encode
from jaxrat.data.new_texts import MAX_WORDS, MAX_WORDS_A_SIDE
from jaxrat.data.text.ngram_table import MOST_WORDS
from jaxrat.data.text.vocabulary import NgramVocabulary, Vocabulary
from jaxrat.errors import JaxratError, warn
from jaxrat.evaluation.inference import infer, logits_of
from jaxrat.export.function import explain_for_any_shape
from jaxrat.export.package import write_package
from jaxrat.export.privacy import names_in, without_private_ngrams, without_private_words
from jaxrat.families.posthoc import is_pretrained
from jaxrat.run.black_box_sources import names_its_classes
from jaxrat.run.class_order import columns_of
from jaxrat.run.load import LoadedRun

_CHECKED_TEXTS = 2000


def export_run(run: LoadedRun, path: Path, all_words: bool = False) -> str | None:
    """Writes the package. If words are withheld, it returns a note on what that changes."""
    config, params = run.config.run, run.trained.params
    if not run.config.learns or run.vocabulary.image or run.task.prepare:
        why = "does not read plain texts" if run.config.learns else "learns nothing"
        raise JaxratError(f"{config.method} on {config.task} {why}, so it cannot be exported.")
    if path.is_file() or any(path.glob("*")):
        raise JaxratError(f"{path} is in the way. Remove it, or choose another `output`.")
    if all_words or not config.own:
        _write(path, run, run.vocabulary, params)
        return None

    splits = run.corpus(None).splits if run.folder.splits.exists() else {}
    vocabulary, lost = run.vocabulary, list[str]()
    if not config.embeddings.startswith("hf:"):
        vocabulary, params = _without_words(run, splits.get("train", ()), lost)
    if NGRAMS in params:
        if not splits:
            raise JaxratError(
                f"Without {run.folder.splits}, private n-grams cannot be told from others. Put it "
                "back, or give `all_words`."
            )
        vocabulary = run.vocabulary if vocabulary is run.vocabulary else NgramVocabulary(vocabulary)
        params = _without_ngrams(params, splits["train"], lost)
    _write(path, run, vocabulary, params)
    if not lost:
        return None
    note = f"{' and '.join(lost)} may be private, and were left out."
    if splits and not (isinstance(run.target, Ratings) or run.config.posthoc):
        dev = fixed_sample(splits["dev"], _CHECKED_TEXTS)
        explain = functools.partial(jit(run.trained.method.explain), params, run.trained.extra)
        both = run.predict(dev), infer(explain, encode(dev, vocabulary))
        before, after = (run.target.predicted(logits_of(each)) for each in both)
        changed = (before != after).reshape(len(dev), -1).any(-1).sum()
        note += f" That changes the label of {changed:,} of {len(dev):,} dev texts."
    return f"{note} `all_words` keeps them."


def _without_words(
    run: LoadedRun, train: Sequence[Example], lost: list[str]
) -> tuple[Vocabulary, Params]:
    """Adds to `lost` how many words were withheld, if any were."""
    params, names = run.trained.params, None
    if run.config.run.embeddings == "random":
        names = names_in(side for example in train for side in example.sides)
        if not train:
            warn(f"Without {run.folder.splits}, names cannot be told from other words, and stay.")
    vocabulary, table = without_private_words(run.vocabulary, params[EMBEDDINGS], names)
    if None in (digests := vocabulary.to_json()["digests"]):
        lost.append(f"{digests.count(None):,} of {len(digests):,} words")
    return vocabulary, params | {EMBEDDINGS: table}


def _without_ngrams(params: Params, train: Sequence[Example], lost: list[str]) -> Params:
    weights, train = params["predictor"]["weights"], within_words(train, MOST_WORDS)
    table, own = without_private_ngrams(jax.device_get(params[NGRAMS]), weights["ngrams"], train)
    if count := np.count_nonzero(table.values[1:] == 0):
        lost.append(f"{count:,} of {len(table.values) - 1:,} n-grams")
    predictor = params["predictor"] | {"weights": weights | {"ngrams": own}}
    return params | {NGRAMS: jax.device_put(table), "predictor": predictor}


def _write(path: Path, run: LoadedRun, vocabulary: Vocabulary, params: Params) -> None:
    manifest, trained, paired = run.manifest, run.trained, run.task.kind == "pairs"
    widest = manifest.pretrained.positions if manifest.pretrained else None
    pieces = vocabulary.encode([]).shape[1]
    classes = len(manifest.labels) * run.config.posthoc
    function = explain_for_any_shape(trained.method, params, trained.extra, pieces, widest, classes)
    facts = {
        "labels": manifest.labels,
        "kind": run.task.kind,
        "rated": isinstance(run.target, Ratings),
        "segmented": bool(manifest.config.in_effect().get("segment_words")),
        "scale": manifest.scale or (0, 1),
        "calibration": run.calibration._asdict(),
        "paired": paired,
        "marking": run.marking,
        "most_words": MAX_WORDS_A_SIDE if paired else MAX_WORDS,
        "most_pieces": widest,
    }
    write_package(path, function, vocabulary, facts | (_of_black_box(run) if classes else {}))


def _of_black_box(run: LoadedRun) -> dict[str, Any]:
    """The order of its classes, and its name if it is on the hub. A folder's path is private."""
    method, inputs = run.config.method, run.manifest.inputs
    on_hub = is_pretrained(method.black_box) and "black_box" not in inputs
    columns = columns_of(method.black_box_classes, run.manifest.labels)
    name = method.black_box if on_hub else None
    return {"columns": columns, "named": names_its_classes(run.manifest), "black_box": name}
