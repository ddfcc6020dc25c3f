"""One record of a Hugging Face model: its config, its tokenizer, its weights and any adapter.

A LoRA adapter (Hu et al., 2021), as `peft` saves it, is merged into its base model's weights.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from tokenizers import Tokenizer

from jaxrat import files
from jaxrat.data.text.vocabulary import PieceVocabulary
from jaxrat.errors import JaxratError
from jaxrat.pretrained import tensors
from jaxrat.pretrained.hub_tokenizer import VOCABULARIES, UnreadableError, read_tokenizer
from jaxrat.pretrained.snapshots import (
    LocalModel,
    ModelFiles,
    Snapshot,
    commit_in,
    files_of,
    read_json,
)
from jaxrat.pretrained.tensors import modern_name

SAVE_AGAIN = (
    "Load the model and its tokenizer with transformers, call save_pretrained(FOLDER) on both, and "
    "give hf:FOLDER."
)
_TABLES = ("embeddings.word_embeddings.weight", "embeddings.tok_embeddings.weight")
_CONFIG = "config.json"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
_ADAPTER_CONFIG, _ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

Tensors = dict[str, np.ndarray]

MERGE_IT = (
    "Merge the adapter with peft's merge_and_unload(), call save_pretrained(FOLDER) on the result "
    "and on its tokenizer, and give hf:FOLDER."
)
_APPLIED = ("base_model_name_or_path", "revision", "lora_alpha", "alpha_pattern", "use_rslora")
# These settings need no handling, since the saved tensors show what they chose.
_IN_THE_TENSORS = (
    *("r", "rank_pattern", "target_modules", "exclude_modules", "layers_to_transform"),
    *("layers_pattern", "modules_to_save", "bias"),
)
# peft sets `fan_in_fan_out` from the kind of layer, whatever was saved.
_WITHOUT_EFFECT = (
    *("task_type", "auto_mapping", "peft_version", "inference_mode", "lora_dropout"),
    *("fan_in_fan_out", "megatron_core", "qalora_group_size", "eva_config"),
)
# The other ways to initialise an adapter, such as PiSSA, also change the base's weights.
_ALLOWED = {
    "peft_type": ("LORA",),
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),
}
_GPT2_LAYERS = (".c_attn", ".c_proj", ".c_fc")
_DOWN = re.compile(r"(.+)\.(lora_A\.weight|lora_embedding_A)")


class HubModel:
    """A model in a folder, or one commit of NAME[@REVISION] on the Hugging Face Hub.

    The commit is resolved once, and files are fetched on demand. If the model is a LoRA `adapter`,
    its files come before those of its base model, and its weights are merged into the base's.
    """

    def __init__(self, name: str) -> None:
        self.name, self.adapter = name, dict[str, Any]()
        self._source = self._base = files_of(name)
        if self._source.has(_ADAPTER_CONFIG):
            self.adapter = read_json(self._source.find(_ADAPTER_CONFIG))
            require_plain_adapter(name, self.adapter)
            self._base = self._open_base()

    def find(self, name: str) -> Path:
        return self._holder_of(name).find(name)

    def find_optional(self, name: str) -> Path | None:
        """Returns the file, or None if the model lacks it. A failed download is still an error."""
        return _find_optional(self._holder_of(name), name)

    def read_settings(self, name: str) -> dict[str, Any]:
        """Returns the content of a JSON file, which is empty if the model lacks the file."""
        return read_json(self.find_optional(name))

    @contextlib.contextmanager
    def blame(self, name: str = _CONFIG) -> Iterator[None]:
        """Reports a missing or mistyped setting in the block as damage to the named file."""
        try:
            yield
        except JaxratError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            path = self.find(name)
            raise JaxratError(f"{path} is damaged ({problem}). Fetch it again.") from error

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """The model's config.json, without the entries about a head that an adapter replaces."""
        config = read_json(self.find(_CONFIG))
        if self.adapter.get("task_type") == "SEQ_CLS":
            config.pop("architectures", None)
            saved = self._read_adapter()
            biases = (name for name in saved if "classifi" in name and name.endswith(".bias"))
            heads = (*biases, *(name for name in saved if name.endswith("score.weight")))
            sizes = {len(saved[name]) for name in heads}
            if sizes and len(config.get("id2label") or ()) not in sizes:
                config.pop("id2label", None)
        return config

    def read_tokenizer(self) -> tuple[Tokenizer, dict[str, str], dict[str, Any]]:
        """Returns the tokenizer, its special tokens under keys like cls_token, and its settings."""
        find = functools.partial(_find_optional, self._holder_of(*VOCABULARIES))
        try:
            found = read_tokenizer(find, self.read_settings(_CONFIG))
        except UnreadableError as error:
            problem = f"The tokenizer of hf:{self.name} {error}"
            raise JaxratError(f"{problem} {tensors.USE_A_PIPELINE}") from None
        if found is None:
            raise JaxratError(
                f"hf:{self.name} has no tokenizer.json or vocab.txt, and no vocab.json with "
                f"merges.txt. jaxrat cannot read a SentencePiece model without one. {SAVE_AGAIN}"
            )
        return found

    def read_vocabulary(self, window: int = 0) -> tuple[PieceVocabulary, dict[str, str]]:
        """Returns the vocabulary, for a transformer with that `window`, and the special tokens."""
        tokenizer, specials, _ = self.read_tokenizer()
        if tokenizer.encode_special_tokens:  # A saved vocabulary would lose that setting.
            raise JaxratError(
                f"The tokenizer of hf:{self.name} has split_special_tokens=True, which training "
                "does not apply. Give a folder whose tokenizer_config.json lacks that setting."
            )
        return PieceVocabulary(tokenizer.to_str(), window > 0, window), specials

    def read_tensors(
        self, wanted: Callable[[str], bool], dtype: type | None = np.float32
    ) -> tuple[Path, dict[str, np.ndarray]]:
        """Returns the path of the weights file or its index, and the `wanted` tensors by name."""
        path, found = self.read_as_saved(wanted)
        names = list(found)
        widened = (tensors.widen_bfloat16(found.pop(name)) for name in names)
        return path, {name: np.asarray(x, dtype) for name, x in zip(names, widened, strict=True)}

    def read_as_saved(self, wanted: Callable[[str], bool]) -> tuple[Path, dict[str, np.ndarray]]:
        """Returns the same as `read_tensors`, but widens only weights that an adapter changes."""
        config = read_json(_find_optional(self._base, _CONFIG))
        weights = tensors.read_model(self.name, self._base, config, wanted)
        if weights is None:
            lacking = "model.safetensors" + ("" if self._base is self._source else " in its base")
            if isinstance(self._base, Snapshot):
                lacking += ", and the hub has no conversion to it"
            raise self._pickle_error(lacking, MERGE_IT if self.adapter else SAVE_AGAIN)
        path, found, names = weights
        if self.adapter:
            saved = self._read_adapter()
            try:
                found = merge_adapter(self.name, self.adapter, saved, found, names, wanted)
            except (AttributeError, TypeError, re.error) as error:
                path = self._source.find(_ADAPTER_CONFIG)
                raise JaxratError(f"{path} is damaged ({error}). Fetch it again.") from error
        return path, found

    def read_table(self, rows: int) -> Float[np.ndarray, "rows size"]:
        """Returns the embeddings of the first `rows` word pieces, in the file's precision."""
        path, tables = self.read_tensors(lambda name: name.endswith(_TABLES), dtype=None)
        if not tables:
            raise JaxratError(f"{path} has no {_TABLES[0]}. Choose a model of the BERT family.")
        return self.first_rows(next(iter(tables.values())), rows)

    def first_rows(
        self, table: Float[np.ndarray, "all size"], rows: int
    ) -> Float[np.ndarray, "rows size"]:
        """Returns the `rows` that the tokenizer needs. Refuses an embedding table with fewer."""
        if len(table) < rows:
            raise JaxratError(
                f"The tokenizer of hf:{self.name} has more pieces than its table has rows. Give "
                "the model with the tokenizer that it was trained with."
            )
        return table[:rows]

    def _holder_of(self, *names: str) -> ModelFiles:
        return self._source if any(map(self._source.has, names)) else self._base

    def _open_base(self) -> ModelFiles:
        """Returns the files of an adapter's base model."""
        source, name = self._source, self.adapter.get("base_model_name_or_path")
        # As in transformers, weights in the adapter's folder come before the base that it names.
        if isinstance(source, LocalModel):
            if any(map(source.has, _WEIGHTS)):
                return source
        elif name == source.repository:
            return source
        if not (name and isinstance(name, str)):
            raise JaxratError(f"The adapter of hf:{self.name} names no base model. {MERGE_IT}")
        if self.adapter.get("revision") and not files.user_path(name).is_dir():
            name = f"{name}@{self.adapter['revision']}"
        try:
            base = files_of(name)
        except JaxratError as error:
            raise type(error)(f"hf:{self.name} is an adapter for {name}. {error}") from error
        if base.has(_ADAPTER_CONFIG):
            problem = f"The base of hf:{self.name}, {name}, is an adapter too."
            raise JaxratError(f"{problem} {MERGE_IT}")
        return base

    def _read_adapter(self) -> dict[str, np.ndarray]:
        if not self._source.has(_ADAPTER_WEIGHTS):
            raise self._pickle_error(_ADAPTER_WEIGHTS, MERGE_IT)
        saved = tensors.read_file(self.name, self._source.find(_ADAPTER_WEIGHTS), lambda _: True)
        return {name: np.asarray(tensor, np.float32) for name, tensor in saved.tensors.items()}

    def _pickle_error(self, lacking: str, advice: str) -> JaxratError:
        return JaxratError(
            f"hf:{self.name} has no {lacking}. Pickled weights, such as pytorch_model.bin, can run "
            f"code, so jaxrat does not read them. {advice}"
        )


def pin_commit(model: str) -> str:
    """Returns the model's name as NAME@COMMIT. A folder's name is unchanged."""
    source = files_of(model)
    return f"{source.repository}@{source.commit}" if isinstance(source, Snapshot) else model


def commit_of(model: str) -> str | None:
    """Returns the commit in a name from `pin_commit`, or None for a folder."""
    return None if files.user_path(model).is_dir() else commit_in(model)


def require_plain_adapter(model: str, settings: Mapping[str, Any]) -> None:
    """Refuses an adapter_config.json whose adapter does more than add low-rank products."""
    for name, value in ({"peft_type": None} | dict(settings)).items():
        known = name in (*_APPLIED, *_IN_THE_TENSORS, *_WITHOUT_EFFECT)
        if not (value in _ALLOWED[name] if name in _ALLOWED else known or not value):
            raise JaxratError(
                f"The adapter of hf:{model} has {name}={value!r}, and jaxrat merges only plain "
                f"LoRA. {MERGE_IT}"
            )


def merge_adapter(
    model: str,
    settings: Mapping[str, Any],
    adapter: Tensors,
    base: Tensors,
    base_names: Collection[str],
    wanted: Callable[[str], bool],
) -> Tensors:
    """Returns the adapted model's `wanted` weights. `base` holds the base model's wanted ones.

    An adapter holds pairs of low-rank factors, and whole tensors such as a head, which replace the
    base model's tensors. `base_names` are all the names in the base model.
    """
    in_base = {_plain_name(name): name for name in base_names}
    unprefixed = {name.partition(".")[2]: saved for name, saved in in_base.items()}

    def base_name(name: str) -> str | None:
        """Finds a name in the base, though either may lack a prefix such as `bert.`."""
        return in_base.get(name) or unprefixed.get(name) or in_base.get(name.partition(".")[2])

    def misfit_error(name: str) -> JaxratError:
        return JaxratError(
            f"The adapter of hf:{model} has {name}, which fits no weight. {MERGE_IT}"
        )

    tensors = {name.removeprefix("base_model.model."): value for name, value in adapter.items()}
    whole = {_plain_name(name): value for name, value in tensors.items() if ".lora_" not in name}
    merged = base | {base_name(name) or name: value for name, value in whole.items()}
    unused = {name for name in tensors if ".lora_" in name}
    for match in filter(None, map(_DOWN.fullmatch, tensors)):
        module, up = match[1], f"{match[1]}.{match[2].replace('_A', '_B')}"
        if not (up in tensors and (name := base_name(f"{module}.weight"))):
            raise misfit_error(match[0])
        unused -= {match[0], up}
        if wanted(name):
            # A linear layer has a row for each output. Tables and GPT-2's layers are transposed.
            transposed = "embedding" in match[2] or module.endswith(_GPT2_LAYERS)
            weight = merged[name].T if transposed else merged[name]
            factors = tensors[match[0]], tensors[up]
            rank = factors[0].shape[:1]
            if [f.shape for f in factors] != [rank + weight.shape[1:], weight.shape[:1] + rank]:
                raise misfit_error(match[0])
            weight = weight + _low_rank_update(settings, module, *factors)
            merged[name] = np.ascontiguousarray(weight.T) if transposed else weight
    if unused:
        raise misfit_error(min(unused))
    return {name: value for name, value in merged.items() if wanted(name)}


def _find_optional(source: ModelFiles, name: str) -> Path | None:
    return source.find(name) if source.has(name) else None


def _low_rank_update(
    settings: Mapping[str, Any],
    module: str,
    down: Float[np.ndarray, "rank inputs"],
    up: Float[np.ndarray, "outputs rank"],
) -> Float[np.ndarray, "outputs inputs"]:
    """Returns the update BA times alpha / rank, or alpha / sqrt(rank) in rank-stabilised LoRA."""
    patterns = (settings.get("alpha_pattern") or {}).items()
    alphas = (alpha for ending, alpha in patterns if re.search(rf"(^|\.)({ending})$", module))
    alpha, rank = next(alphas, settings.get("lora_alpha", 8)), len(down)
    return alpha / (rank**0.5 if settings.get("use_rslora") else rank) * (up @ down)


def _plain_name(name: str) -> str:
    """Returns a weight's name without peft's wrapper."""
    return modern_name(name.replace(".base_layer.", "."))
