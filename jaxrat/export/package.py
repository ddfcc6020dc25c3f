"""Writes an export: the function, its vocabulary, and copies of the code that runs them."""

import hashlib
import importlib.metadata
import itertools
import json
import re
from collections.abc import Collection
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrat
from jaxrat import files
from jaxrat.core.method import EMBEDDINGS, NGRAMS
from jaxrat.core.targets import Ratings, Target
from jaxrat.core.types import Params
from jaxrat.data.new_inputs import MAX_WORDS, MAX_WORDS_A_SIDE
from jaxrat.data.tables.table import digest_of
from jaxrat.data.text.stops import STOPS
from jaxrat.data.text.vocabulary import UNKNOWN, NgramVocabulary, Vocabulary
from jaxrat.evaluation.trained import Trained
from jaxrat.export.function import explain_for_any_shape
from jaxrat.export.runner import DigestVocabulary
from jaxrat.pretrained.embeddings import COMMON_WORDS

# These files import only each other, NumPy and the standard library, so an export splits a text
# with the code that training used.
_SOURCES = {
    "__init__.py": "export/runner.py",
    "token_pattern.py": "data/text/token_pattern.py",
    "sentences.py": "data/text/sentences.py",
    "ignoring.py": "data/text/ignoring.py",
    "phrases.py": "data/text/phrases.py",
    "reading.py": "data/text/reading.py",
    "ngrams.py": "data/text/ngrams.py",
    "spans.py": "export/spans.py",
    "vocabulary.py": "data/text/vocabulary.py",
}
_NO_BYTECODE = "This file keeps out Python's bytecode, which would hold this folder's path.\n"


def write_export(
    path: Path,
    trained: Trained,
    target: Target,
    black_box: dict[str, Any],
    shared: Collection[str] | None,
    all_words: bool,
) -> str | None:
    """Writes the model's export. Returns a note if it leaves out words that may be private.

    Args:
        black_box: What a post-hoc explainer's export records of its black box.
        shared: The words that are not private, for a run whose vocabulary may have others.
        all_words: Whether to list the vocabulary's words, instead of their digests.
    """
    manifest, input_kind = trained.manifest, trained.config.run.dataset.input_kind
    vocabulary, params, note = trained.vocabulary, trained.params, None
    if not all_words:
        vocabulary, params, note = _withhold_words(trained, shared)
    # A linear predictor lays out its passages in one way, whatever a text's length.
    window = None if vocabulary.passage else manifest.pretrained and manifest.pretrained.positions
    pieces = vocabulary.encode([]).shape[1]
    classes = len(manifest.labels) if black_box else 0
    function = explain_for_any_shape(trained.method, params, trained.extra, pieces, window, classes)
    facts = {
        "labels": manifest.labels,
        "kind": trained.config.run.dataset.kind,
        "rated": isinstance(target, Ratings),
        "segmented": bool(trained.config.in_effect().get("segment_words")),
        "scale": manifest.scale or (0, 1),
        "calibration": target.calibration._asdict(),
        "thresholds": target.thresholds(),
        "paired": input_kind.paired,
        "text_columns": [name and digest_of(name) for name in trained.columns[:2]],
        "ignored": trained.ignored,
        "marking": trained.marking,
        "most_words": MAX_WORDS_A_SIDE if input_kind.paired else MAX_WORDS,
        "most_pieces": None,
        "window": window,
    }
    write_package(path, function, vocabulary, facts | black_box)
    return note


def write_package(
    path: Path, function: jax.export.Exported, vocabulary: Vocabulary, facts: dict[str, Any]
) -> None:
    """Writes the export's folder atomically. `runner.py` reads the `facts` from model.json."""
    words = vocabulary.to_json()
    data = {
        "explain.jax": bytes(function.serialize()),
        "vocabulary.json": json.dumps(words).encode(),
    }
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in data.items()}
    facts = facts | {"jaxrat": jaxrat.__version__, "jax": jax.__version__, "sha256": checksums}
    needed = {"jax": True, "flatbuffers": True, "tokenizers": "tokenizer" in words}
    needed["icu4py"] = bool(facts.get("segmented"))
    # Another version may split a text differently, or lack what the code calls.
    pins = (f"{name}=={importlib.metadata.version(name)}\n" for name in needed if needed[name])
    texts = {
        "model.json": json.dumps(facts, indent=2),
        "requirements.txt": "".join(pins),
        "stops.py": f"STOPS = frozenset({''.join(sorted(STOPS))!a})\n",
        "__pycache__": _NO_BYTECODE,
        **{name: _standalone(source) for name, source in _SOURCES.items()},
    }
    files.write_folder(path, data | {name: text.encode() for name, text in texts.items()})


def _withhold_words(
    trained: Trained, shared: Collection[str] | None
) -> tuple[Vocabulary, Params, str | None]:
    """Returns a vocabulary of digests, the weights that go with it, and a note on lost words."""
    params, saved, note = trained.params, trained.vocabulary.to_json(), None
    words, buckets = saved["words"], saved["buckets"]
    public = 0 if trained.config.run.embeddings == "random" else COMMON_WORDS
    kept = [shared is None or i < public or word.lower() in shared for i, word in enumerate(words)]
    if not all(kept):
        # The other words' rows close up, since a gap would tell where a word had been.
        rows = np.flatnonzero([True] * (UNKNOWN + buckets) + kept)
        params = params | {EMBEDDINGS: params[EMBEDDINGS][rows]}
        note = (
            f"{kept.count(False):,} of {len(words):,} words may be private, and were left out, so "
            "some answers differ from the run's. A new run learns without them, and `all_words` "
            "keeps them."
        )
    digests = DigestVocabulary.of(list(itertools.compress(words, kept)), buckets)
    passage = trained.vocabulary.passage
    return NgramVocabulary(digests, passage) if NGRAMS in params else digests, params, note


def _standalone(source: str) -> str:
    code = resources.files("jaxrat").joinpath(source).read_text(encoding="utf-8")
    return re.sub(r"^from jaxrat\.(?:\w+\.)+", "from .", code, flags=re.MULTILINE)
