"""Merges a LoRA adapter (Hu et al., 2021), as `peft` saves it, into its base model's weights."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrat.errors import JaxratError
from jaxrat.pretrained.tensors import modern_name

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
# peft disregards `fan_in_fan_out` for linear layers, and the encoders have no other kind.
_WITHOUT_EFFECT = (
    *("task_type", "auto_mapping", "peft_version", "inference_mode", "lora_dropout"),
    *("fan_in_fan_out", "megatron_core", "qalora_group_size", "eva_config"),
)
# The other ways to initialise an adapter, such as PiSSA, also change the base's weights.
_ALLOWED = {
    "peft_type": ("LORA",),
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),
}
_DOWN = re.compile(r"(.+)\.(lora_A\.weight|lora_embedding_A)")


def require_plain(model: str, settings: Mapping[str, Any]) -> None:
    """Refuses an adapter_config.json whose adapter does more than add low-rank products."""
    for name, value in ({"peft_type": None} | dict(settings)).items():
        known = name in (*_APPLIED, *_IN_THE_TENSORS, *_WITHOUT_EFFECT)
        if not (value in _ALLOWED[name] if name in _ALLOWED else known or not value):
            raise JaxratError(
                f"The adapter of hf:{model} has {name}={value!r}, and jaxrat merges only plain "
                f"LoRA. {MERGE_IT}"
            )


def merge(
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
            # A table has a row for each input, and a linear layer has one for each output.
            weight = merged[name].T if (is_table := "embedding" in match[2]) else merged[name]
            factors = tensors[match[0]], tensors[up]
            rank = factors[0].shape[:1]
            if [f.shape for f in factors] != [rank + weight.shape[1:], weight.shape[:1] + rank]:
                raise misfit_error(match[0])
            weight = weight + _low_rank_update(settings, module, *factors)
            merged[name] = np.ascontiguousarray(weight.T) if is_table else weight
    if unused:
        raise misfit_error(min(unused))
    return {name: value for name, value in merged.items() if wanted(name)}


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
