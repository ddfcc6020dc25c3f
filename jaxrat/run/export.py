"""Exports a run: its function, its vocabulary, and the facts that its runner needs."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from jaxrat.blackbox.probes import columns_of
from jaxrat.core.method import EMBEDDINGS, NGRAMS
from jaxrat.core.targets import Ratings
from jaxrat.core.types import Params
from jaxrat.data.new_inputs import MAX_WORDS, MAX_WORDS_A_SIDE
from jaxrat.data.tables.table import digest_of
from jaxrat.data.text.ngram_table import shared_words
from jaxrat.data.text.vocabulary import UNKNOWN, NgramVocabulary, Vocabulary
from jaxrat.errors import JaxratError
from jaxrat.export.digests import DigestVocabulary
from jaxrat.export.function import explain_for_any_shape
from jaxrat.export.package import write_package
from jaxrat.methods.posthoc.shared import is_pretrained
from jaxrat.pretrained.embeddings import COMMON_WORDS
from jaxrat.run.black_box_sources import names_its_classes
from jaxrat.run.load import LoadedRun


def export_run(run: LoadedRun, path: Path, all_words: bool = False) -> str | None:
    """Writes the package. If words are withheld, it returns a note on what that changes."""
    config, params = run.config.run, run.trained.params
    if not run.config.learns or run.vocabulary.image or run.task.prepare:
        why = "does not read plain texts" if run.config.learns else "learns nothing"
        raise JaxratError(f"{config.method} on {config.task} {why}, so it cannot be exported.")
    if path.is_file() or any(path.glob("*")):
        raise JaxratError(f"{path} is in the way. Remove it, or choose another `output`.")
    vocabulary, note = run.vocabulary, None
    if config.is_user_data and not all_words:
        if run.config.retired:
            raise JaxratError(
                f"The n-grams of {run.folder.path} can give away names and numbers from its rows. "
                "Train it again in a new `workdir`, or give `all_words` if none is private."
            )
        if not config.embeddings.startswith("hf:"):
            vocabulary, params, note = _with_digests(run)
    _write(path, run, vocabulary, params)
    return note


def _with_digests(run: LoadedRun) -> tuple[Vocabulary, Params, str | None]:
    """The run's vocabulary of whole words, which then lists none of them, and its weights."""
    params, saved, note = run.trained.params, run.vocabulary.to_json(), None
    words, buckets = saved["words"], saved["buckets"]
    if run.manifest.format_version < 3 and not all(kept := _shared_among(words, run)):
        # The other words' rows close up, since a gap would tell where a word had been.
        rows = np.flatnonzero([True] * (UNKNOWN + buckets) + kept)
        params = params | {EMBEDDINGS: params[EMBEDDINGS][rows]}
        note = (
            f"{kept.count(False):,} of {len(words):,} words may be private, and were left out, so "
            "some answers differ from the run's. A new run learns without them, and `all_words` "
            "keeps them."
        )
        words = list(itertools.compress(words, kept))
    digests = DigestVocabulary.of(words, buckets)
    inner = NgramVocabulary(digests, run.vocabulary.passage) if NGRAMS in params else digests
    return inner, params, note


def _shared_among(words: list[str], run: LoadedRun) -> list[bool]:
    """Which words a new run would have. Those of formats 1 and 2 had rare words too."""
    if not run.folder.splits.exists():
        raise JaxratError(
            f"Without {run.folder.splits}, private words cannot be told from others. Put it back, "
            "or give `all_words`."
        )
    shared = shared_words(example.tokens for example in run.corpus(None).splits["train"])
    public = 0 if run.config.run.embeddings == "random" else COMMON_WORDS
    return [place < public or word.lower() in shared for place, word in enumerate(words)]


def _write(path: Path, run: LoadedRun, vocabulary: Vocabulary, params: Params) -> None:
    manifest, trained, paired = run.manifest, run.trained, run.task.kind == "pairs"
    # A linear predictor lays out its passages in one way, whatever a text's length.
    window = None if vocabulary.passage else manifest.pretrained and manifest.pretrained.positions
    pieces = vocabulary.encode([]).shape[1]
    classes = len(manifest.labels) * run.config.posthoc
    function = explain_for_any_shape(trained.method, params, trained.extra, pieces, window, classes)
    facts = {
        "labels": manifest.labels,
        "kind": run.task.kind,
        "rated": isinstance(run.target, Ratings),
        "segmented": bool(manifest.config.in_effect().get("segment_words")),
        "scale": manifest.scale or (0, 1),
        "calibration": run.calibration._asdict(),
        "thresholds": run.target.thresholds(),
        "paired": paired,
        "text_columns": [name and digest_of(name) for name in run.columns[:2]],
        "ignored": run.ignored,
        "marking": run.marking,
        "most_words": MAX_WORDS_A_SIDE if paired else MAX_WORDS,
        "most_pieces": None,
        "window": window,
    }
    write_package(path, function, vocabulary, facts | (_of_black_box(run) if classes else {}))


def _of_black_box(run: LoadedRun) -> dict[str, Any]:
    """The order of its classes, and its commit if it is on the hub. A folder's path is private."""
    method, inputs = run.config.method, run.manifest.inputs
    on_hub = is_pretrained(method.black_box) and "black_box" not in inputs
    columns = columns_of(method.black_box_classes, run.manifest.labels)
    name = method.black_box if on_hub else None
    if name and (commit := run.manifest.commits.get(name.removeprefix("hf:"))):
        name = f"{name.partition('@')[0]}@{commit}"
    return {"columns": columns, "named": names_its_classes(run.manifest), "black_box": name}
