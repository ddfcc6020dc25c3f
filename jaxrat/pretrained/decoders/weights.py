"""Reads a decoder's sizes and weights. Each setting is applied or refused."""

import re
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrat.errors import JaxratError
from jaxrat.pretrained import rotary
from jaxrat.pretrained.architecture import refuse_custom_layers
from jaxrat.pretrained.decoders import gemma, gpt2, llama, qwen
from jaxrat.pretrained.decoders.family import DecoderFamily
from jaxrat.pretrained.family import Config, Unsupported, choice, require
from jaxrat.pretrained.hub import HubModel

FAMILIES = {  # By `model_type`.
    "gemma3": gemma.FAMILY,
    "gemma3_text": gemma.FAMILY,
    "gpt2": gpt2.FAMILY,
    "llama": llama.LLAMA,
    "ministral": llama.MISTRAL,
    "mistral": llama.MISTRAL,
    "qwen2": qwen.QWEN2,
    "qwen3": qwen.QWEN3,
}
# These name the layers, or the models, that pass a token on by other means than softmax attention.
_UNGATED = re.compile(r"mamba|rwkv|recurrent|linear_attention|jamba|zamba|bamba|xlstm|^conv$|lfm2")
# Old checkpoints hold their rotary frequencies, and Gemma's may hold a reader of images.
_UNUSED = re.compile(r"\.inv_freq$|vision_tower\.|multi_modal_projector\.")
# A small model's weights become float32 at once, since widening them in every product can double
# the time of a short row. A larger model's would take too much memory.
_MOST_WIDENED = 200_000_000


class DecoderSizes(NamedTuple):
    """What a decoder's computation depends on, apart from its weights."""

    family: str
    size: int
    layers: int
    heads: int
    key_heads: int  # Under grouped queries, several heads share their keys and values.
    head_size: int
    inner_size: int
    positions: int
    epsilon: float
    activation: str
    table_scale: float


def is_decoder(config: Config) -> bool:
    """Whether the model reads from left to right, even if jaxrat lacks its family."""
    made_for = " ".join(config.get("architectures") or ())
    return config.get("model_type") in FAMILIES or bool(re.search("CausalLM|LMHead", made_for))


def has_score_head(model: HubModel) -> bool:
    """Whether a decoder classifies texts with a head, in place of predicting the next token."""
    made_for = " ".join(model.config.get("architectures") or ())
    return "SequenceClassification" in made_for or model.adapter.get("task_type") == "SEQ_CLS"


def settings_of(config: Config) -> Config:
    """Returns the config with its family's defaults, under Llama's names."""
    kind = config.get("model_type")
    for name in map(str, (*(config.get("layer_types") or ()), kind)):
        if _UNGATED.search(name):
            raise Unsupported(f"has {name} layers, which carry words past any gate on attention")
    if kind not in FAMILIES:
        raise Unsupported(f"is a {kind} decoder, and jaxrat reads only: {', '.join(FAMILIES)}")
    refuse_custom_layers(config)
    require(config, "is_causal", True, usual=True)
    found = dict(FAMILIES[kind].rename({**FAMILIES[kind].defaults, **config}))
    heads = found["num_attention_heads"]
    found["head_dim"] = found.get("head_dim") or found["hidden_size"] // heads
    found["num_key_value_heads"] = found.get("num_key_value_heads") or heads
    return found


def sizes_of(settings: Config) -> DecoderSizes:
    names = "hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"
    names += "head_dim", "intermediate_size", "max_position_embeddings"  # type: ignore[assignment]
    sizes = DecoderSizes._make(
        [
            kind := settings["model_type"],
            *(int(settings[name]) for name in names),
            float(settings["rms_norm_eps"]),
            choice(settings, "hidden_act", ""),
            FAMILIES[kind].table_scale(settings),
        ]
    )
    if min(sizes[1:8]) < 1 or sizes.heads % sizes.key_heads:
        raise ValueError("its sizes do not fit together")
    return sizes


def attention_of(settings: Config, sizes: DecoderSizes) -> list[dict[str, Any]]:
    """Returns each layer's window, factor on the scores, and any rotary frequencies.

    They are arrays beside the layer's weights, so that one compiled layer serves all.
    """
    family, found = FAMILIES[sizes.family], []
    each = family.windows(settings), family.score_scales(settings), family.rotary(settings)
    for window, scale, rope in zip(*each, strict=True):
        layer: dict[str, Any] = {"window": np.int32(window or sizes.positions)}
        if not family.positions:
            frequencies, factor = rotary.frequencies_of(rope, sizes.head_size, sizes.positions)
            layer["frequencies"], scale = np.float32(frequencies), scale * factor
        found.append(layer | {"scale": np.float32(scale)})
    return found


def read_weights(model: HubModel, settings: Config, sizes: DecoderSizes) -> dict[str, Any]:
    """Returns the weights on the default device, in their saved precision unless they are few."""
    family = FAMILIES[sizes.family]
    with model.blame():
        attention = attention_of(settings, sizes)
    path, tensors = model.read_as_saved(lambda name: not _UNUSED.search(name))
    table = f"{family.table}.weight"
    prefix = next((name.removesuffix(table) for name in tensors if name.endswith(table)), "")
    plain = (re.sub(r".*\.(?=lm_head\.)", "", name.removeprefix(prefix)) for name in tensors)
    with model.blame():
        tensors = family.rewrite_tensors(dict(zip(plain, tensors.values(), strict=True)))

    dtype = np.float32 if sum(each.size for each in tensors.values()) <= _MOST_WIDENED else None

    def take(name: str, *shape: int) -> dict[str, Any]:
        """Moves a weight and any bias to the device. A size of -1 stands for any."""
        found = {
            k: tensors.pop(key) for k in ("weight", "bias") if (key := f"{name}.{k}") in tensors
        }
        saved = found["weight"].shape if "weight" in found else ()
        fits = len(saved) == len(shape) and saved[1:] == shape[1:] and shape[0] in (-1, saved[0])
        if not fits or ("bias" in found and found["bias"].shape != saved[:1]):
            raise JaxratError(f"{path} has no {name} of the size that its config.json gives.")
        return jax.device_put({k: np.asarray(v, dtype) for k, v in found.items()})

    shapes = _part_shapes(family, sizes)
    weights: dict[str, Any] = {"table": take(family.table, -1, sizes.size)["weight"]}
    weights["layers"] = [
        jax.device_put(layer)
        | {
            part: take(f"{family.layer.format(number)}.{name}", *shapes.get(part, (sizes.size,)))
            for part, name in family.parts.items()
        }
        for number, layer in enumerate(attention)
    ]
    weights["norm"] = take(family.final_norm, sizes.size)
    if family.positions:
        weights["positions"] = take(family.positions, sizes.positions, sizes.size)["weight"]
    if has_score_head(model):
        tensors.pop("lm_head.weight", None)  # An adapter's base may have one.
        weights["head"] = take("score", -1, sizes.size)
    elif "lm_head.weight" in tensors or not settings["tie_word_embeddings"]:
        weights["head"] = take("lm_head", len(weights["table"]), sizes.size)
    else:
        weights["head"] = {"weight": weights["table"]}
    if tensors:
        raise Unsupported(f"has weights that jaxrat would not apply, such as {min(tensors)}")
    return weights


def _part_shapes(family: DecoderFamily, sizes: DecoderSizes) -> dict[str, tuple[int, ...]]:
    """Returns the shapes of a layer's weights, but for the norms of whole states."""
    queries, keys = sizes.heads * sizes.head_size, sizes.key_heads * sizes.head_size
    return {
        "query": (queries, sizes.size),
        **dict.fromkeys(("key", "value"), (keys, sizes.size)),
        **dict.fromkeys(("query_norm", "key_norm"), (sizes.head_size,)),
        "merge": (sizes.size, queries),
        "widen": (sizes.inner_size * (1 + family.gated), sizes.size),
        "shrink": (sizes.size, sizes.inner_size),
    }
