"""Reads what sentence-transformers adds to a transformer: later modules, a prompt and a limit."""

import json
import math
import warnings
from typing import Any, NamedTuple

from jaxrat.pretrained.family import Config, Unsupported, forbid
from jaxrat.pretrained.hub import HubModel
from jaxrat.pretrained.snapshots import read_json

POOLINGS = ("mean", "cls", "max")  # `Transformer` can reproduce these poolings.
_MODEL_SETTINGS = "config_sentence_transformers.json"
_LIBRARY = "sentence_transformers."
_FORMER_KEYS = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}
# Dropout acts only in training. Normalize only sets the length of the vector that a new head reads.
_NOT_POOLING = ("Dropout", "Normalize")
# The settings of a Transformer module that are applied, or that leave the states of words alone.
_KNOWN = {"max_seq_length", "do_lower_case", "transformer_task", "unpad_inputs"}
_KNOWN |= {"modality_config", "module_output_name"}


class SentenceModule(NamedTuple):
    """An entry of modules.json. `kind` is a class of sentence-transformers, or a custom class."""

    kind: str
    folder: str


def later_modules(model: HubModel) -> list[SentenceModule] | None:
    """Returns the modules that follow the transformer, or None if there is no modules.json."""
    if not (path := model.find_optional("modules.json")):
        return None
    with model.blame("modules.json"):
        first, *later = (_parse_module(entry) for entry in json.loads(path.read_bytes()))
    if first.kind != "Transformer":
        raise Unsupported(f"starts with a {first.kind} module, where jaxrat needs a Transformer")
    if first.folder:
        raise Unsupported(
            f"keeps its transformer in the subfolder {first.folder}, which jaxrat reads only if it "
            f"is downloaded and named as hf:FOLDER/{first.folder}"
        )
    return later


def longest_text(model: HubModel) -> float:
    """Returns the most pieces that the model reads. Refuses settings that would change the text."""
    settings = model.read_settings(_MODEL_SETTINGS)
    with model.blame(_MODEL_SETTINGS):
        if (settings.get("prompts") or {}).get(settings.get("default_prompt_name")):
            forbid(settings, "default_prompt_name")
    name = "sentence_bert_config.json"
    if not model.find_optional(name):
        name = f"sentence_{model.config.get('model_type')}_config.json"
    settings = model.read_settings(name)
    forbid(settings, *sorted(settings.keys() - _KNOWN))
    if settings.get("do_lower_case") and not _lowers_case(model):
        raise Unsupported(f"has do_lower_case=True in {name}, but a tokenizer that keeps the case")
    key = "max_seq_length"
    if not settings.get(key):  # Later releases save the limit with the tokenizer.
        name, key = "tokenizer_config.json", "model_max_length"
        settings = model.read_settings(name)
    with model.blame(name):
        if not (longest := float(settings.get(key) or math.inf)) >= 3:
            raise ValueError(f"its {key} leaves no room for a word")
    return longest


def cross_encoder_settings(model: HubModel) -> tuple[Config, float]:
    """Returns the settings and the `longest_text` of a classifier saved as a cross-encoder."""
    settings = model.read_settings(_MODEL_SETTINGS)
    if settings.get("model_type") != "CrossEncoder":
        return {}, math.inf
    if later := later_modules(model):
        raise Unsupported(f"has a {later[0].kind} module, which jaxrat does not apply")
    return settings, longest_text(model)


def pooling_of(model: HubModel, modules: list[SentenceModule] | None) -> str:
    """Returns one of `POOLINGS`, or the steps that make a text's vector, like "cls and Dense"."""
    steps = []
    # A cache that an earlier release filled has the pooling's config, but no modules.json.
    for kind, folder in [SentenceModule("Pooling", "1_Pooling")] if modules is None else modules:
        if kind == "Pooling":
            with model.blame(name := f"{folder}/config.json"):
                path = model.find_optional(name) if modules is None else model.find(name)
                steps.append(" and ".join(_pooling_modes(read_json(path))))
        elif kind not in _NOT_POOLING:
            steps.append(kind)
    if modules and model.read_settings(_MODEL_SETTINGS).get("truncate_dim"):
        steps.append("truncate_dim")
    return " and ".join(steps) or "mean"


def _parse_module(entry: dict[str, Any]) -> SentenceModule:
    kind = entry["type"]
    return SentenceModule(
        kind.rpartition(".")[2] if kind.startswith(_LIBRARY) else kind, entry["path"]
    )


def _pooling_modes(settings: Config) -> list[str]:
    if modes := settings.get("pooling_mode"):
        return [modes] if isinstance(modes, str) else modes
    parts = (key.partition("pooling_mode_") for key, used in settings.items() if used)
    return [_FORMER_KEYS.get(mode, mode) for _, _, mode in parts if mode] or ["mean"]


def _lowers_case(model: HubModel) -> bool:
    with warnings.catch_warnings(action="ignore"):  # Reading the vocabulary warns of the same.
        normalizer = model.read_tokenizer()[0].normalizer
    return normalizer is not None and "A" not in normalizer.normalize_str("A")
