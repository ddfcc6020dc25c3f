"""The sizes and weights of a pretrained encoder, from its Hugging Face files."""

import warnings
from typing import Any

import jax
import numpy as np

from jaxrat.core.method import Architecture
from jaxrat.data.io import hub
from jaxrat.data.io.snapshots import one_commit_each
from jaxrat.errors import JaxratError
from jaxrat.pretrained import sentence
from jaxrat.pretrained.architecture import FAMILIES, architecture_of, family_of, reading, refusing
from jaxrat.pretrained.family import Unsupported
from jaxrat.pretrained.saved import Saved, Shape, part_shapes

# Attention's memory grows with the square of a window.
_LONGEST_WINDOW = 1024
# With RoBERTa's spellings, which its files need not state.
_SPECIALS = {"cls_token": "<s>", "sep_token": "</s>", "mask_token": "<mask>"}
_ADVICE = "Give another `encoder`, such as hf:sentence-transformers/all-MiniLM-L6-v2."


@one_commit_each()
def read_architecture(model: str) -> Architecture:
    with refusing(model, _ADVICE):
        modules = sentence.later_modules(model)
        config = hub.read_config(model)
        with reading(model, "config.json"):
            if (family := family_of(config)).decoder:
                raise Unsupported(f"is a {config['model_type']} model, which needs its decoder too")
            architecture = architecture_of(config, family, _LONGEST_WINDOW)
        if modules is not None:
            longest = min(architecture.positions, sentence.longest_text(model, config))
            architecture = architecture._replace(positions=int(longest))
    return architecture._replace(pooling=sentence.pooling_of(model, modules))


def require_pooling(model: str, architecture: Architecture) -> None:
    """Refuses a model whose vector of a text cannot be copied, as `pooling='model'` would."""
    if architecture.pooling not in sentence.POOLINGS:
        raise JaxratError(
            f"hf:{model} makes a text's vector by {architecture.pooling}, which `pooling='model'` "
            "cannot copy. Give `pooling='mean'` to train on the states of its words."
        )


def learning_rate(architecture: Architecture) -> float:
    """For fine-tuning. A narrower model needs a higher rate than its family's usual one."""
    rate = FAMILIES[architecture.family].learning_rate * (768 / architecture.size) ** 1.6
    return float(f"{min(rate, 1e-3):.0e}")


def weight_shapes(architecture: Architecture) -> dict[str, Any]:
    """The weights of the layers are stacked along a first axis."""
    family = FAMILIES[architecture.family]
    size, table_size = architecture.size, architecture.table_size

    def affine(shape: Shape, *stacked: int) -> dict[str, Shape]:
        return {"weight": (*stacked, *shape), "bias": (*stacked, shape[0])}

    parts = part_shapes(family, architecture)
    return {
        "specials": (len(_SPECIALS), table_size),
        **({"positions": (architecture.positions, table_size)} if family.positions else {}),
        **{name: shape for name, (_, shape) in family.extras(architecture).items()},
        "norm": affine((table_size,)),
        **({"projection": affine((size, table_size))} if architecture.projected_size else {}),
        "layers": {part: affine(shape, architecture.layers) for part, shape in parts.items()},
        **({"last_weight": (size,), "last_bias": (size,)} if family.final_norm else {}),
    }


def split_weights(
    weights: dict[str, Any], tuned: int | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The frozen weights, and those that learn: the top `tuned` layers, or all if that is None."""
    if tuned is None:
        return {}, weights
    cut = len(weights["layers"]["query"]["bias"]) - tuned
    lower, upper = (
        jax.tree.map(lambda x, part=part: x[part], weights["layers"])
        for part in (np.s_[:cut], np.s_[cut:])
    )
    return weights | {"layers": lower}, {"layers": upper} if tuned else {}


@one_commit_each()
def read_weights(model: str, architecture: Architecture | None = None) -> dict[str, Any]:
    """All but the table of word pieces, in the structure of `weight_shapes`.

    A resumed run gives the `architecture` that it saved. Layers that share weights get a copy each.
    """
    architecture = architecture or read_architecture(model)
    family, config = FAMILIES[architecture.family], hub.read_config(model)
    saved = Saved(model, config, family, architecture)
    layers, outside = saved.layers(family, architecture), saved.outside_layers(family, architecture)
    with refusing(model, _ADVICE):
        saved.refuse_unread(tuple(f"{family.layer.format(number)}." for number in layers))
    in_order = (layers[number] for number in family.saved_layers(architecture))
    stacked = jax.tree.map(lambda *each: np.stack(each), *in_order)
    return {"specials": _specials(model), "layers": stacked, **outside}


def _specials(model: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # Reading the table gives the same ones.
        vocabulary, tokens = hub.read_vocabulary(model)
    numbers = []
    for key, other in _SPECIALS.items():
        known = [n for n in map(vocabulary.piece, (tokens[key], other)) if n is not None]
        if not known:
            raise JaxratError(f"The tokenizer of hf:{model} lacks {tokens[key]}.")
        numbers.append(known[0])
    return hub.read_table(model, vocabulary.rows - 1)[numbers].astype(np.float32)
