"""The weights and tokenizer of a BERT-family model, from the Hugging Face Hub or a folder."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import safetensors

from jaxrat.core import files
from jaxrat.data.text.bert_tokenizer import read_tokenizer
from jaxrat.data.text.vocabulary import PieceVocabulary
from jaxrat.errors import JaxratError, warn

TABLE = "embeddings.word_embeddings.weight"
_NEEDED = "config.json, model.safetensors, tokenizer_config.json, and tokenizer.json or vocab.txt"
_ANSWER_SECONDS = 6.0
_NOT_THERE = (401, 403, 404)


class _MissingError(JaxratError):
    """The model has no such file."""


class _UnreachableError(JaxratError):
    """The cache does not say whether the model has the file, and the hub is out of reach."""


def read_vocabulary(model: str, by_piece: bool = False) -> tuple[PieceVocabulary, dict[str, str]]:
    """The model's vocabulary, and its special tokens under keys like cls_token."""
    unknown = []

    def optional(name: str) -> Path | None:
        try:
            return find(model, name)
        except _UnreachableError:
            unknown.append(name)
        except _MissingError:
            pass
        return None

    path = optional("tokenizer.json") or find(model, "vocab.txt")
    tokenizer, specials = read_tokenizer(path, optional)
    if unknown:
        warn(
            f"The hub is out of reach, so hf:{model} is read without any {', '.join(unknown)}. If "
            "it has one, texts may be split wrongly. One run with a connection settles that."
        )
    return PieceVocabulary(tokenizer.to_str(), by_piece), specials


def read_tensors(model: str, ending: str = "") -> tuple[Path, dict[str, np.ndarray]]:
    """The file of weights, and those in it whose names have that ending."""
    path = find(model, "model.safetensors")
    try:
        with safetensors.safe_open(path, framework="numpy") as tensors:
            names = [name for name in tensors.keys() if name.endswith(ending)]  # noqa: SIM118
            return path, {name: tensors.get_tensor(name).astype(np.float32) for name in names}
    except safetensors.SafetensorError as error:
        raise JaxratError(f"{path} is damaged ({error}). Fetch it again.") from error


def find(model: str, name: str) -> Path:
    folder = files.user_path(model)
    if not (model and folder.is_dir()):
        return _find_on_hub(model, name)
    if not (folder / name).is_file():
        raise _MissingError(f"{folder} holds no {name}. It needs the model's {_NEEDED}.")
    return folder / name


def _find_on_hub(model: str, name: str) -> Path:
    import huggingface_hub as hub

    try:
        url = hub.hf_hub_url(model, name)
    except ValueError as error:
        raise JaxratError(f"hf:{model} is neither a folder nor a model's name.") from error

    def failure(problem: str) -> str:
        return (
            f"Cannot download {url}: {problem}. Check the model's name, or put its {_NEEDED} in a "
            "folder and pass hf:FOLDER."
        )

    if isinstance(cached := hub.try_to_load_from_cache(model, name), str):
        return Path(cached)
    if cached is not None:
        raise _MissingError(failure("the model has no such file"))
    try:  # The download itself would try again and again.
        hub.get_hf_file_metadata(url, timeout=_ANSWER_SECONDS)
    except hub.errors.HfHubHTTPError as error:
        if isinstance(error, hub.errors.EntryNotFoundError):
            with contextlib.suppress(Exception):  # Only a download caches that a file is absent.
                hub.hf_hub_download(model, name)
        status = error.response.status_code
        kind = _MissingError if status in _NOT_THERE else JaxratError
        raise kind(failure(f"the server answered {status}")) from error
    except Exception as error:  # Its errors have no common base.
        problem = "HF_HUB_OFFLINE is set" if hub.is_offline_mode() else "no connection"
        raise _UnreachableError(failure(problem)) from error
    print(f"Downloading {url}", file=sys.stderr)
    try:
        return Path(hub.hf_hub_download(model, name))
    except Exception as error:
        raise JaxratError(failure(f"the download failed ({type(error).__name__})")) from error
