"""Writes an export: the function, its vocabulary, and copies of the code that runs them."""

import hashlib
import importlib.metadata
import json
import re
from importlib import resources
from pathlib import Path
from typing import Any

import jax

import jaxrat
from jaxrat import files
from jaxrat.data.text.stops import STOPS
from jaxrat.data.text.vocabulary import Vocabulary

# These files import only each other, NumPy and the standard library, so an export splits a text
# with the code that training used.
_SOURCES = {
    "__init__.py": "export/runner.py",
    "digests.py": "export/digests.py",
    "token_pattern.py": "data/text/token_pattern.py",
    "sentences.py": "data/text/sentences.py",
    "ignoring.py": "data/text/ignoring.py",
    "phrases.py": "data/text/phrases.py",
    "reading.py": "data/text/reading.py",
    "ngrams.py": "data/text/ngrams.py",
    "unspaced.py": "data/text/unspaced.py",
    "spans.py": "export/spans.py",
    "vocabulary.py": "data/text/vocabulary.py",
}
_NO_BYTECODE = "This file keeps out Python's bytecode, which would hold this folder's path.\n"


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


def _standalone(source: str) -> str:
    code = resources.files("jaxrat").joinpath(source).read_text(encoding="utf-8")
    return re.sub(r"^from jaxrat\.(?:\w+\.)+", "from .", code, flags=re.MULTILINE)
