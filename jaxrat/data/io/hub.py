"""A model's weights and tokenizer, from a folder or the Hugging Face Hub, as NAME[@REVISION].

Each function reads one commit. For several calls to agree, give them a name from `pinned`, or make
them within `snapshots.one_commit_each`, which also holds the base model of an adapter.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from tokenizers import Tokenizer

from jaxrat import files
from jaxrat.data.io import lora, tensors
from jaxrat.data.io.snapshots import Folder, Snapshot, Source, commit_in, one_commit_each, source_of
from jaxrat.data.text.bert_tokenizer import VOCABULARIES, UnreadableError, read_json, read_tokenizer
from jaxrat.data.text.vocabulary import PieceVocabulary
from jaxrat.errors import JaxratError

SAVE_AGAIN = (
    "Load the model and its tokenizer with transformers, call save_pretrained(FOLDER) on both, and "
    "give hf:FOLDER."
)
_TABLES = ("embeddings.word_embeddings.weight", "embeddings.tok_embeddings.weight")
_CONFIG = "config.json"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
_ADAPTER_CONFIG, _ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


class _Model(NamedTuple):
    """`base` has the weights. It is the `source` itself, unless that holds only an adapter."""

    source: Source
    base: Source
    adapter: dict[str, Any] | None = None

    def holder(self, *names: str) -> Source:
        """An adapter's files come before those of its base."""
        return self.source if any(map(self.source.has, names)) else self.base


def pinned(model: str) -> str:
    """The name of one commit of the model, as NAME@COMMIT. A folder's name is unchanged."""
    source = source_of(model)
    return f"{source.repository}@{source.commit}" if isinstance(source, Snapshot) else model


def commit_of(model: str) -> str | None:
    """The commit in a name from `pinned`. A folder has none."""
    return None if files.user_path(model).is_dir() else commit_in(model)


def find(model: str, name: str) -> Path:
    return _open(model).holder(name).find(name)


def optional(model: str, name: str) -> Path | None:
    """The file, unless the model lacks it. Failing to fetch a file that it has is an error."""
    return _file(_open(model).holder(name), name)


@one_commit_each()
def read_config(model: str) -> dict[str, Any]:
    """The model's config.json, without what it says of a head that an adapter has replaced."""
    config, opened = read_json(find(model, _CONFIG)), _open(model)
    if opened.adapter and opened.adapter.get("task_type") == "SEQ_CLS":
        config.pop("architectures", None)
        heads = _read_adapter(model, opened.source).items()
        sizes = {len(bias) for name, bias in heads if "classifi" in name and name.endswith(".bias")}
        if sizes and len(config.get("id2label") or ()) not in sizes:
            config.pop("id2label", None)
    return config


def read_vocabulary(model: str, window: int = 0) -> tuple[PieceVocabulary, dict[str, str]]:
    """`window` is the length of the transformer that reads its pieces, if one does."""
    tokenizer, specials, _ = tokenizer_of(model)
    if tokenizer.encode_special_tokens:  # A saved vocabulary would lose that setting.
        raise JaxratError(
            f"The tokenizer of hf:{model} has split_special_tokens=True, which training does not "
            "apply. Give a folder whose tokenizer_config.json lacks that setting."
        )
    return PieceVocabulary(tokenizer.to_str(), window > 0, window), specials


def tokenizer_of(model: str) -> tuple[Tokenizer, dict[str, str], dict[str, Any]]:
    """The model's tokenizer, its special tokens under keys like cls_token, and its settings."""
    opened = _open(model)
    source, config = opened.holder(*VOCABULARIES), _file(opened.holder(_CONFIG), _CONFIG)
    try:
        found = read_tokenizer(lambda name: _file(source, name), read_json(config))
    except UnreadableError as error:
        raise JaxratError(f"The tokenizer of hf:{model} {error} {tensors.USE_A_PIPELINE}") from None
    if found is None:
        raise JaxratError(
            f"hf:{model} has no tokenizer.json or vocab.txt, and no vocab.json with merges.txt. "
            f"jaxrat cannot read a SentencePiece model without one. {SAVE_AGAIN}"
        )
    return found


def read_tensors(
    model: str, wanted: Callable[[str], bool], dtype: type | None = np.float32
) -> tuple[Path, dict[str, np.ndarray]]:
    """The file of weights, or the index of their shards, and the weights with a `wanted` name."""
    source, base, adapter = _open(model)
    weights = tensors.read_model(model, base, read_json(_file(base, _CONFIG)), wanted)
    if weights is None:
        lacking = "model.safetensors" if base is source else "model.safetensors in its base"
        on_hub = ", and the hub has no conversion to it" if isinstance(base, Snapshot) else ""
        raise _pickled(model, lacking + on_hub, lora.MERGE_IT if adapter else SAVE_AGAIN)
    path, found, names = weights
    if adapter:
        saved = _read_adapter(model, source)
        try:
            found = lora.merge(model, adapter, saved, found, names, wanted)
        except (AttributeError, TypeError, re.error) as error:
            config = source.find(_ADAPTER_CONFIG)
            raise JaxratError(f"{config} is damaged ({error}). Fetch it again.") from error
    return path, {name: np.asarray(found.pop(name), dtype) for name in list(found)}


def read_table(model: str, rows: int) -> Float[np.ndarray, "rows size"]:
    """The vectors of that many word pieces, in float16 if the file has that."""
    path, tables = read_tensors(model, lambda name: name.endswith(_TABLES), dtype=None)
    if not tables:
        raise JaxratError(f"{path} has no {_TABLES[0]}. Choose a model of the BERT family.")
    table = next(iter(tables.values()))
    if len(table) < rows:
        raise JaxratError(f"The tokenizer of hf:{model} has more pieces than its table has rows.")
    return table[:rows]


def _open(model: str) -> _Model:
    source = source_of(model)
    if not source.has(_ADAPTER_CONFIG):
        return _Model(source, source)
    adapter = read_json(source.find(_ADAPTER_CONFIG))
    lora.require_plain(model, adapter)
    name = adapter.get("base_model_name_or_path")
    # As in transformers, a folder's own weights are the base, but a repository has the named base.
    if any(map(source.has, _WEIGHTS)) if isinstance(source, Folder) else name == source.repository:
        return _Model(source, source, adapter)
    if not (name and isinstance(name, str)):
        raise JaxratError(f"The adapter of hf:{model} names no base model. {lora.MERGE_IT}")
    if adapter.get("revision") and not files.user_path(name).is_dir():
        name = f"{name}@{adapter['revision']}"
    try:
        base = source_of(name)
    except JaxratError as error:
        raise type(error)(f"hf:{model} is an adapter for {name}. {error}") from error
    if base.has(_ADAPTER_CONFIG):
        raise JaxratError(f"The base of hf:{model}, {name}, is an adapter too. {lora.MERGE_IT}")
    return _Model(source, base, adapter)


def _read_adapter(model: str, source: Source) -> dict[str, np.ndarray]:
    if not source.has(_ADAPTER_WEIGHTS):
        raise _pickled(model, _ADAPTER_WEIGHTS, lora.MERGE_IT)
    saved = tensors.read_file(model, source.find(_ADAPTER_WEIGHTS), lambda _: True).tensors
    return {name: np.asarray(tensor, np.float32) for name, tensor in saved.items()}


def _file(source: Source, name: str) -> Path | None:
    return source.find(name) if source.has(name) else None


def _pickled(model: str, lacking: str, advice: str) -> JaxratError:
    return JaxratError(
        f"hf:{model} has no {lacking}. Pickled weights, such as pytorch_model.bin, can run code, "
        f"so jaxrat does not read them. {advice}"
    )
