"""The folder that `launch.export` writes."""

import json
import re
from importlib import resources
from pathlib import Path

import jaxrat
from jaxrat import files
from jaxrat.data.new_texts import MAX_WORDS, MAX_WORDS_A_SIDE
from jaxrat.data.stops import STOPS
from jaxrat.errors import JaxratError
from jaxrat.export.function import explain_for_any_shape
from jaxrat.trained import Trained

# They import only each other, NumPy and the standard library, so the export splits a text with the
# code that training did.
_SOURCES = {
    "__init__.py": "export/runner.py",
    "wordpiece.py": "export/wordpiece.py",
    "token_pattern.py": "data/token_pattern.py",
    "sentences.py": "data/sentences.py",
    "vocabulary.py": "data/vocabulary.py",
}


def write_package(trained: Trained, path: Path) -> None:
    """The folder appears whole or not at all."""
    manifest, run = trained.manifest, trained.manifest.config.run
    if manifest.config.posthoc or run.source.pictured or run.source.prepare:
        why = "needs its black box" if manifest.config.posthoc else "does not read plain texts"
        raise JaxratError(f"{run.method} on {run.task} {why}, so it cannot be exported.")
    if path.is_file() or any(path.glob("*")):
        raise JaxratError(f"{path} is in the way. Remove it, or choose another --output.")
    widest = manifest.pretrained.positions if manifest.pretrained else None
    pieces = trained.embeddings.vocabulary.encode([]).shape[1]
    function = explain_for_any_shape(trained.method, trained.params, trained.extra, pieces, widest)
    facts = {
        "labels": manifest.labels,
        "rated": run.source.rated,
        "scale": manifest.scale or (0, 1),
        "paired": run.source.paired,
        "most_words": MAX_WORDS_A_SIDE if run.source.paired else MAX_WORDS,
        "most_pieces": widest,
        "jaxrat": jaxrat.__version__,
    }
    contents = {
        "explain.jax": bytes(function.serialize()),
        "model.json": json.dumps(facts, indent=2).encode(),
        "vocabulary.json": json.dumps(trained.embeddings.vocabulary.to_json()).encode(),
        "stops.py": f"STOPS = frozenset({''.join(sorted(STOPS))!a})\n".encode(),
        **{name: _standalone(source).encode() for name, source in _SOURCES.items()},
    }
    with files.writing_folder(path) as folder:
        for name, content in contents.items():
            (folder / name).write_bytes(content)


def _standalone(source: str) -> str:
    code = resources.files("jaxrat").joinpath(source).read_text(encoding="utf-8")
    return re.sub(r"^from jaxrat\.\w+\.", "from .", code, flags=re.MULTILINE)
