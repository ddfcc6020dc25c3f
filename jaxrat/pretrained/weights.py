"""The sizes and weights of a pretrained BERT or DistilBERT, from its Hugging Face files."""

import json
import warnings
from typing import Any

import numpy as np

from jaxrat.core.method import Architecture
from jaxrat.data.io import hub
from jaxrat.errors import JaxratError
from jaxrat.pretrained import bert, distilbert
from jaxrat.pretrained.family import PARTS

_FAMILIES = {"bert": bert.FAMILY, "distilbert": distilbert.FAMILY}
_SPECIALS = ("cls_token", "sep_token", "mask_token")


def read_architecture(model: str) -> Architecture:
    return _read_config(model)[0]


def weight_shapes(architecture: Architecture) -> dict[str, Any]:
    """A layer's weights are stacked along a first axis, and are [outputs, inputs] as PyTorch's."""
    size, layers, _, inner, positions, _ = architecture
    kernels = dict.fromkeys(PARTS, (size, size)) | {
        "widen": (inner, size),
        "shrink": (size, inner),
    }
    shapes = {part: (size,) if part.endswith("norm") else kernels[part] for part in PARTS}
    return {
        "specials": (len(_SPECIALS), size),
        "positions": (positions, size),
        "norm": {"weight": (size,), "bias": (size,)},
        "layers": {p: {"weight": (layers, *s), "bias": (layers, s[0])} for p, s in shapes.items()},
    }


def read_weights(model: str) -> dict[str, Any]:
    """All but the table of word pieces, in the structure of `weight_shapes`."""
    architecture, kind = _read_config(model)
    family, shapes = _FAMILIES[kind], weight_shapes(architecture)
    path, saved = hub.read_tensors(model)
    tensors = {_modern(name.removeprefix(f"{kind}.")): value for name, value in saved.items()}

    def tensor(name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
        if name not in tensors or shape not in (None, tensors[name].shape):
            raise JaxratError(f"{path} has no {name} of the size that its config.json gives.")
        return tensors[name]

    def stacked(part: str, theirs: str, kind: str) -> np.ndarray:
        count, *shape = shapes["layers"][part][kind]
        names = (f"{family.layer}.{i}.{theirs}.{kind}" for i in range(count))
        return np.stack([tensor(name, tuple(shape)) for name in names])

    with warnings.catch_warnings(action="ignore"):  # Reading the table gives the same ones.
        vocabulary, tokens = hub.read_vocabulary(model)
    specials = [vocabulary.piece(tokens[key]) for key in _SPECIALS]
    if None in specials:
        names = ", ".join(tokens[key] for key in _SPECIALS)
        raise JaxratError(f"The tokenizer of hf:{model} lacks one of {names}.")
    positions = tensor("embeddings.position_embeddings.weight", shapes["positions"])
    if family.segments:  # Every piece is of the first segment.
        positions = positions + tensor(family.segments)[:1]
    return {
        "specials": tensor(hub.TABLE)[np.array(specials)],
        "positions": positions,
        "norm": {k: tensor(f"embeddings.LayerNorm.{k}", s) for k, s in shapes["norm"].items()},
        "layers": {
            part: {name: stacked(part, theirs, name) for name in ("weight", "bias")}
            for part, theirs in zip(PARTS, family.parts, strict=True)
        },
    }


def _modern(name: str) -> str:
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _read_config(model: str) -> tuple[Architecture, str]:
    path = hub.find(model, "config.json")
    try:
        config = json.loads(path.read_bytes())
        kind = config.get("model_type", "bert")
        if kind not in _FAMILIES:
            raise _unsupported(model, f"is a {kind} model")
        family = _FAMILIES[kind]
        for name, usual in {
            family.activation: "gelu",
            "position_embedding_type": "absolute",
        }.items():
            if config.get(name, usual) != usual:
                raise _unsupported(model, f"has the {name} {config[name]}")
        sizes = [int(config[name]) for name in (*family.sizes, "max_position_embeddings")]
        architecture = Architecture._make([*sizes, float(config.get("layer_norm_eps", 1e-12))])
        if min(sizes) < 1 or architecture.positions < 3 or architecture.size % architecture.heads:
            raise ValueError("its sizes do not fit together")
    except JaxratError:
        raise
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise JaxratError(f"{path} is damaged ({problem}). Fetch it again.") from error
    return architecture, kind


def _unsupported(model: str, fact: str) -> JaxratError:
    return JaxratError(
        f"hf:{model} {fact}, but `encoder` takes plain BERT and DistilBERT models, such as "
        "hf:sentence-transformers/all-MiniLM-L6-v2."
    )
