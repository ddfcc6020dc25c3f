"""A model's weights and tokenizer, from a folder or the Hugging Face Hub, as NAME[@REVISION]."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from jaxtyping import Float
from tokenizers import Tokenizer

from jaxrat.core import files
from jaxrat.data.text.bert_tokenizer import read_json, read_tokenizer
from jaxrat.data.text.vocabulary import PieceVocabulary
from jaxrat.errors import JaxratError, warn

_TABLES = ("embeddings.word_embeddings.weight", "embeddings.tok_embeddings.weight")
_WEIGHTS = "model.safetensors"
_NEEDED = "config.json, model.safetensors, tokenizer_config.json, and tokenizer.json or vocab.txt"
SAVE_AGAIN = (
    "Load the model and its tokenizer with transformers, call save_pretrained(FOLDER) on both, and "
    "give hf:FOLDER."
)
_ANSWER_SECONDS = 6.0
_NOT_THERE = (401, 403, 404)


class _MissingError(JaxratError):
    """The model has no such file."""


class UnreachableError(JaxratError):
    """The cache does not say whether the model has the file, and the hub is out of reach."""


def pinned(model: str) -> str:
    """The name of one commit of the model, as NAME@COMMIT. A folder's name is unchanged."""
    return model


def commit_of(model: str) -> str | None:
    """The commit in a name from `pinned`. A folder has none."""
    return None


def read_vocabulary(model: str, window: int = 0) -> tuple[PieceVocabulary, dict[str, str]]:
    """`window` is the length of the transformer that reads its pieces, if one does."""
    tokenizer, specials, _ = tokenizer_of(model)
    return PieceVocabulary(tokenizer.to_str(), window > 0, window), specials


def tokenizer_of(model: str) -> tuple[Tokenizer, dict[str, str], dict[str, Any]]:
    """The model's tokenizer, its special tokens under keys like cls_token, and its settings."""
    unknown = []

    def if_there(name: str) -> Path | None:
        try:
            return find(model, name)
        except UnreachableError:
            unknown.append(name)
        except _MissingError:
            pass
        return None

    if not (path := if_there("tokenizer.json") or if_there("vocab.txt")):
        if not unknown and if_there("config.json"):
            raise JaxratError(f"hf:{model} has no tokenizer.json or vocab.txt. {SAVE_AGAIN}")
        path = find(model, "vocab.txt")
    found = read_tokenizer(path, if_there)
    if unknown:
        warn(
            f"The hub is out of reach, so hf:{model} is read without any {', '.join(unknown)}. If "
            "it has one, texts may be split wrongly. One run with a connection settles that."
        )
    return found


def read_tensors(
    model: str, wanted: Callable[[str], bool], dtype: type | None = np.float32
) -> tuple[Path, dict[str, np.ndarray]]:
    """The file of weights, or the index of their shards, and the weights with a `wanted` name."""
    try:
        shards = [source := find(model, _WEIGHTS)]
    except (_MissingError, UnreachableError) as error:
        if not (index := optional(model, f"{_WEIGHTS}.index.json")):
            if isinstance(error, _MissingError) and optional(model, "config.json"):
                raise JaxratError(
                    f"hf:{model} has no {_WEIGHTS}. Pickled weights, such as pytorch_model.bin, "
                    f"can run code, so jaxrat does not read them. {SAVE_AGAIN}"
                ) from error
            raise
        with files.reading(source := index):
            names = {file for name, file in read_json(index)["weight_map"].items() if wanted(name)}
            # An index may not name a file outside its model.
            names = {Path(name).name for name in names}
        shards = [find(model, name) for name in sorted(names)]
    found = {}
    for path in shards:
        try:
            with safetensors.safe_open(path, framework="numpy") as tensors:
                for name in filter(wanted, tensors.keys()):
                    found[name] = np.asarray(tensors.get_tensor(name), dtype)
        except safetensors.SafetensorError as error:
            raise JaxratError(f"{path} is damaged ({error}). Fetch it again.") from error
    return source, found


def read_table(model: str, rows: int) -> Float[np.ndarray, "rows size"]:
    """The vectors of that many word pieces, in the file's own precision."""
    path, tables = read_tensors(model, lambda name: name.endswith(_TABLES), dtype=None)
    if not tables:
        raise JaxratError(f"{path} has no {_TABLES[0]}. Choose a model of the BERT family.")
    table = next(iter(tables.values()))
    if len(table) < rows:
        raise JaxratError(f"The tokenizer of hf:{model} has more pieces than its table has rows.")
    return table[:rows]


def optional(model: str, name: str) -> Path | None:
    """The file, unless the model lacks it, or it is not cached and the hub is out of reach."""
    with contextlib.suppress(_MissingError, UnreachableError):
        return find(model, name)
    return None


def find(model: str, name: str) -> Path:
    folder = files.user_path(model)
    if not (model and folder.is_dir()):
        return _find_on_hub(model, name)
    if not (folder / name).is_file():
        raise _MissingError(f"{folder} holds no {name}. It needs the model's {_NEEDED}.")
    return folder / name


def _find_on_hub(model: str, name: str) -> Path:
    import huggingface_hub as hub

    repository, _, pinned = model.partition("@")
    revision = pinned or None
    try:
        url = hub.hf_hub_url(repository, name, revision=revision)
    except ValueError as error:
        raise JaxratError(f"hf:{model} is neither a folder nor a model's name.") from error

    def failure(problem: str) -> str:
        return (
            f"Cannot download {url}: {problem}. Check the model's name, or put its {_NEEDED} in a "
            "folder and pass hf:FOLDER."
        )

    cached = hub.try_to_load_from_cache(repository, name, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    if cached is not None:
        raise _MissingError(failure("the model has no such file"))
    try:  # The download itself would try again and again.
        hub.get_hf_file_metadata(url, timeout=_ANSWER_SECONDS)
    except hub.errors.HfHubHTTPError as error:
        if isinstance(error, hub.errors.EntryNotFoundError):
            with contextlib.suppress(Exception):  # Only a download caches that a file is absent.
                hub.hf_hub_download(repository, name, revision=revision)
        status = error.response.status_code
        kind = _MissingError if status in _NOT_THERE else JaxratError
        raise kind(failure(f"the server answered {status}")) from error
    except Exception as error:  # Its errors have no common base.
        problem = "HF_HUB_OFFLINE is set" if hub.is_offline_mode() else "no connection"
        raise UnreachableError(failure(problem)) from error
    print(f"Downloading {url}", file=sys.stderr)
    try:
        return Path(hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:
        raise JaxratError(failure(f"the download failed ({type(error).__name__})")) from error
