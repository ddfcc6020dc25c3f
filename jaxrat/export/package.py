"""The folder that `launch.export` writes."""

import hashlib
import json
import re
from collections.abc import Set
from importlib import resources
from pathlib import Path

import jax

import jaxrat
from jaxrat.core import files
from jaxrat.core.examples import fixed_sample
from jaxrat.data.batching import encode
from jaxrat.data.new_texts import MAX_WORDS, MAX_WORDS_A_SIDE
from jaxrat.data.text.stops import STOPS
from jaxrat.errors import JaxratError, warn
from jaxrat.export.function import explain_for_any_shape
from jaxrat.export.privacy import names_in, without_private_words
from jaxrat.run.checkpoint import Trained
from jaxrat.run.load import LoadedRun

# They import only each other, NumPy and the standard library, so the export splits a text with the
# code that training did.
_SOURCES = {
    "__init__.py": "export/runner.py",
    "digests.py": "export/digests.py",
    "token_pattern.py": "data/text/token_pattern.py",
    "sentences.py": "data/text/sentences.py",
    "vocabulary.py": "data/text/vocabulary.py",
}
_NO_BYTECODE = "This file keeps out Python's bytecode, which would hold this folder's path.\n"
_CHECKED_TEXTS = 2000


def export_run(run: LoadedRun, path: Path, all_words: bool = False) -> str | None:
    """Writes the package. If words are withheld, it returns a note on what that changes."""
    trained, config = run.trained, run.config.run
    _refuse(trained, path)
    if all_words or not config.own or config.embeddings.startswith("hf:"):
        write_package(trained, path)
        return None
    splits = run.corpus(None).splits if run.folder.splits.exists() else {}
    names: Set[str] = frozenset()
    if config.embeddings == "random":
        names = names_in(side for example in splits.get("train", ()) for side in example.sides)
        if not splits:
            warn(f"Without {run.folder.splits}, names cannot be told from other words, and stay.")
    shared = without_private_words(trained, names)
    write_package(shared, path)

    digests = shared.embeddings.vocabulary.to_json()["digests"]
    if None not in digests:
        return None
    note = f"{digests.count(None):,} of {len(digests):,} words may be private, and were left out."
    if splits and config.source.kind != "ratings":
        dev = fixed_sample(splits["dev"], _CHECKED_TEXTS)
        both = run.predict(dev), run.infer(encode(dev, shared.embeddings.vocabulary))
        changed = sum(one.label != other.label for one, other in zip(*both, strict=True))
        note += f" That changes the label of {changed:,} of {len(dev):,} dev texts."
    return f"{note} `all_words` keeps them."


def write_package(trained: Trained, path: Path) -> None:
    """The folder appears whole or not at all."""
    manifest, run = trained.manifest, trained.manifest.config.run
    widest = manifest.pretrained.positions if manifest.pretrained else None
    pieces = trained.embeddings.vocabulary.encode([]).shape[1]
    function = explain_for_any_shape(trained.method, trained.params, trained.extra, pieces, widest)
    vocabulary = trained.embeddings.vocabulary.to_json()
    data = {
        "explain.jax": bytes(function.serialize()),
        "vocabulary.json": json.dumps(vocabulary).encode(),
    }
    facts = {
        "labels": manifest.labels,
        "rated": run.source.kind == "ratings",
        "scale": manifest.scale or (0, 1),
        "calibration": trained.calibration._asdict(),
        "paired": run.source.kind == "pairs",
        "marking": "attended" if trained.attends else "seen",
        "most_words": MAX_WORDS_A_SIDE if run.source.kind == "pairs" else MAX_WORDS,
        "most_pieces": widest,
        "jaxrat": jaxrat.__version__,
        "jax": jax.__version__,
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in data.items()},
    }
    needs = [
        f"jax=={jax.__version__}",
        "flatbuffers",
        *["tokenizers"] * ("tokenizer" in vocabulary),
    ]
    texts = {
        "model.json": json.dumps(facts, indent=2),
        "requirements.txt": "\n".join([*needs, ""]),
        "stops.py": f"STOPS = frozenset({''.join(sorted(STOPS))!a})\n",
        "__pycache__": _NO_BYTECODE,
        **{name: _standalone(source) for name, source in _SOURCES.items()},
    }
    files.write_folder(path, data | {name: text.encode() for name, text in texts.items()})


def _refuse(trained: Trained, path: Path) -> None:
    config, run = trained.manifest.config, trained.manifest.config.run
    if config.posthoc or run.source.kind == "images" or run.source.prepare:
        why = "needs its black box" if config.posthoc else "does not read plain texts"
        raise JaxratError(f"{run.method} on {run.task} {why}, so it cannot be exported.")
    if path.is_file() or any(path.glob("*")):
        raise JaxratError(f"{path} is in the way. Remove it, or choose another `output`.")


def _standalone(source: str) -> str:
    code = resources.files("jaxrat").joinpath(source).read_text(encoding="utf-8")
    return re.sub(r"^from jaxrat\.(?:\w+\.)+", "from .", code, flags=re.MULTILINE)
