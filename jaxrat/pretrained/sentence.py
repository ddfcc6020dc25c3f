"""What sentence-transformers puts around a transformer: its later modules, a prompt and a limit."""

import json
import math
import warnings
from typing import Any, NamedTuple

from jaxrat.data.io import hub
from jaxrat.data.text.bert_tokenizer import read_json
from jaxrat.pretrained.architecture import reading
from jaxrat.pretrained.family import Config, Unsupported, forbid

POOLINGS = ("mean", "cls", "max")  # Those that `Transformer` can copy.
_MODEL_SETTINGS = "config_sentence_transformers.json"
_LIBRARY = "sentence_transformers."
_FORMER_KEYS = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}
# Dropout acts only in training. Normalize only sets the length of the vector that a new head reads.
_NOT_POOLING = ("Dropout", "Normalize")
# The settings of a Transformer module that are applied, or that leave the states of words alone.
_KNOWN = {"max_seq_length", "do_lower_case", "transformer_task", "unpad_inputs"}
_KNOWN |= {"modality_config", "module_output_name"}


class Module(NamedTuple):
    """`kind` is a class of sentence-transformers, or else the full name of a custom one."""

    kind: str
    folder: str


def later_modules(model: str) -> list[Module] | None:
    """The modules that follow the transformer, or None if the model has no modules.json."""
    if not (path := hub.optional(model, "modules.json")):
        return None
    with reading(model, "modules.json"):
        first, *later = (_module(entry) for entry in json.loads(path.read_bytes()))
    if first.kind != "Transformer":
        raise Unsupported(f"starts with a {first.kind} module, where jaxrat needs a Transformer")
    if first.folder:
        raise Unsupported(
            f"keeps its transformer in the subfolder {first.folder}, which jaxrat reads only if it "
            f"is downloaded and named as hf:FOLDER/{first.folder}"
        )
    return later


def longest_text(model: str, config: Config) -> float:
    """The most pieces that the model is given. It refuses settings that would change the text."""
    settings = read_json(hub.optional(model, _MODEL_SETTINGS))
    with reading(model, _MODEL_SETTINGS):
        if (settings.get("prompts") or {}).get(settings.get("default_prompt_name")):
            forbid(settings, "default_prompt_name")
    name = "sentence_bert_config.json"
    if not hub.optional(model, name):
        name = f"sentence_{config.get('model_type')}_config.json"
    settings = read_json(hub.optional(model, name))
    forbid(settings, *sorted(settings.keys() - _KNOWN))
    if settings.get("do_lower_case") and not _lowers_case(model):
        raise Unsupported(f"has do_lower_case=True in {name}, but a tokenizer that keeps the case")
    key = "max_seq_length"
    if not settings.get(key):  # Later releases save the limit with the tokenizer.
        name, key = "tokenizer_config.json", "model_max_length"
        settings = read_json(hub.optional(model, name))
    with reading(model, name):
        if not (longest := float(settings.get(key) or math.inf)) >= 3:
            raise ValueError(f"its {key} leaves no room for a word")
    return longest


def cross_encoder_settings(model: str, config: Config) -> tuple[Config, float]:
    """The settings of a classifier that was saved as a cross-encoder, and its `longest_text`."""
    settings = read_json(hub.optional(model, _MODEL_SETTINGS))
    if settings.get("model_type") != "CrossEncoder":
        return {}, math.inf
    if later := later_modules(model):
        raise Unsupported(f"has a {later[0].kind} module, which jaxrat does not apply")
    return settings, longest_text(model, config)


def pooling_of(model: str, modules: list[Module] | None) -> str:
    """One of `POOLINGS`, or else all that makes the vector of a text, such as "cls and Dense"."""
    steps = []
    # A cache that an earlier release filled has the pooling's config, but no modules.json.
    for kind, folder in [Module("Pooling", "1_Pooling")] if modules is None else modules:
        if kind == "Pooling":
            with reading(model, name := f"{folder}/config.json"):
                find = hub.optional if modules is None else hub.find
                steps.append(" and ".join(_modes(read_json(find(model, name)))))
        elif kind not in _NOT_POOLING:
            steps.append(kind)
    if modules and read_json(hub.optional(model, _MODEL_SETTINGS)).get("truncate_dim"):
        steps.append("truncate_dim")
    return " and ".join(steps) or "mean"


def _module(entry: dict[str, Any]) -> Module:
    kind = entry["type"]
    return Module(kind.rpartition(".")[2] if kind.startswith(_LIBRARY) else kind, entry["path"])


def _modes(settings: Config) -> list[str]:
    if modes := settings.get("pooling_mode"):
        return [modes] if isinstance(modes, str) else modes
    parts = (key.partition("pooling_mode_") for key, used in settings.items() if used)
    return [_FORMER_KEYS.get(mode, mode) for _, _, mode in parts if mode] or ["mean"]


def _lowers_case(model: str) -> bool:
    with warnings.catch_warnings(action="ignore"):  # Reading the vocabulary gives the same ones.
        normalizer = hub.tokenizer_of(model)[0].normalizer
    return normalizer is not None and "A" not in normalizer.normalize_str("A")
