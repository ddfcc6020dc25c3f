"""The sizes and weights of a pretrained transformer, from its Hugging Face files."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrat.core.method import Architecture
from jaxrat.data.io import hub
from jaxrat.data.text.bert_tokenizer import read_json
from jaxrat.errors import JaxratError
from jaxrat.pretrained import bert, deberta, distilbert, modernbert, mpnet, roberta
from jaxrat.pretrained.family import PARTS, Tensors, Unsupported, require

FAMILIES = {  # By `model_type`.
    "bert": bert.FAMILY,
    "distilbert": distilbert.FAMILY,
    "roberta": roberta.FAMILY,
    "xlm-roberta": roberta.FAMILY,
    "mpnet": mpnet.FAMILY,
    "deberta-v2": deberta.FAMILY,
    "modernbert": modernbert.FAMILY,
}
# Attention's memory grows with the square of a window.
_LONGEST_WINDOW = 1024
# With RoBERTa's spellings, which its files need not state.
_SPECIALS = {"cls_token": "<s>", "sep_token": "</s>", "mask_token": "<mask>"}
_POOLINGS = {"mean": "mean_tokens", "cls": "cls_token", "max": "max_tokens"}
_OTHER_ENCODER = "Give `encoder` one of those, such as hf:sentence-transformers/all-MiniLM-L6-v2."
_POSITIONS = "embeddings.position_embeddings.weight"


def read_architecture(
    model: str, window: int = _LONGEST_WINDOW, advice: str = _OTHER_ENCODER
) -> Architecture:
    """With at most `window` positions. `advice` ends the message about an unsupported model."""
    path = hub.find(model, "config.json")
    config = read_json(path)
    try:
        kind = config.get("model_type", "bert")
        made_for = " ".join(config.get("architectures") or ())
        if config.get("is_decoder") or "CausalLM" in made_for or "LMHead" in made_for:
            raise Unsupported("is a decoder, which reads from left to right")
        if kind not in FAMILIES:
            raise Unsupported(f"is a {kind} model")
        family = FAMILIES[kind]
        require(config, family.activation, "gelu", usual="gelu")
        if family.first_position is not None:
            require(config, "position_embedding_type", "absolute", usual="absolute")
        sizes = [int(config[name]) for name in family.sizes]
        longest = int(config["max_position_embeddings"]) - (family.first_position or 0)
        epsilon, settings = float(config.get(*family.epsilon)), family.settings(config)
        if min(sizes) < 1 or longest < 3 or sizes[0] % sizes[2]:
            raise ValueError("its sizes do not fit together")
    except Unsupported as error:
        raise JaxratError(
            f"hf:{model} {error}. jaxrat reads BERT, DistilBERT, RoBERTa, XLM-R, MPNet, "
            f"DeBERTa-v3 and ModernBERT. {advice}"
        ) from None
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise JaxratError(f"{path} is damaged ({problem}). Fetch it again.") from error
    window = min(longest, window)
    return Architecture._make([*sizes, window, epsilon, kind, _pooling(model), settings])


def learning_rate(architecture: Architecture) -> float:
    """For fine-tuning. A narrower model needs a higher rate than its family's usual one."""
    rate = FAMILIES[architecture.family].learning_rate * (768 / architecture.size) ** 1.6
    return float(f"{min(rate, 1e-3):.0e}")


def weight_shapes(architecture: Architecture) -> dict[str, Any]:
    """A layer's weights are stacked along a first axis, and are [outputs, inputs] as PyTorch's."""
    size, layers, _, inner, positions, *_ = architecture
    family = FAMILIES[architecture.family]
    kernels = {"widen": (inner * (1 + family.gated), size), "shrink": (size, inner)}
    shapes = {p: (size,) if p.endswith("norm") else kernels.get(p, (size, size)) for p in PARTS}
    return {
        "specials": (len(_SPECIALS), size),
        **({} if family.first_position is None else {"positions": (positions, size)}),
        **{name: shape for name, (_, shape) in family.extras(architecture).items()},
        "norm": {"weight": (size,), "bias": (size,)},
        "layers": {p: {"weight": (layers, *s), "bias": (layers, s[0])} for p, s in shapes.items()},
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


class Saved(NamedTuple):
    """A model's tensors, under its family's names. `path` is their file."""

    path: Path
    tensors: Tensors

    def tensor(self, name: str, shape: tuple[int, ...], rows: slice = np.s_[:]) -> np.ndarray:
        if name not in self.tensors or self.tensors[name][rows].shape != shape:
            raise JaxratError(f"{self.path} has no {name} of the size that its config.json gives.")
        return self.tensors[name][rows]


def read_saved(model: str, architecture: Architecture) -> Saved:
    """All but the table of word pieces."""
    family = FAMILIES[architecture.family]
    path, saved = hub.read_tensors(model, lambda name: not name.endswith(family.table))
    # A model that was saved with a head has a prefix, such as "bert.", on the encoder's weights.
    first_norm = next((name for name in saved if f"{family.norm}." in name), "")
    prefix = first_norm.partition(family.norm)[0]
    tensors = {_modern(name.removeprefix(prefix)): value for name, value in saved.items()}
    return Saved(path, family.regular(tensors, architecture))


def read_weights(model: str) -> dict[str, Any]:
    """All but the table of word pieces, in the structure of `weight_shapes`."""
    architecture = read_architecture(model)
    saved = read_saved(model, architecture)
    layers = jax.tree.map(lambda *each: np.stack(each), *layer_weights(saved, architecture))
    return {"specials": _specials(model), "layers": layers, **outer_weights(saved, architecture)}


def layer_weights(saved: Saved, architecture: Architecture) -> list[dict[str, Any]]:
    family, shapes = FAMILIES[architecture.family], weight_shapes(architecture)["layers"]
    return [
        {
            part: {
                kind: saved.tensor(f"{family.layer}.{number}.{theirs}.{kind}", shape[1:])
                for kind, shape in shapes[part].items()
            }
            for part, theirs in zip(PARTS, family.parts, strict=True)
        }
        for number in range(architecture.layers)
    ]


def outer_weights(saved: Saved, architecture: Architecture) -> dict[str, Any]:
    """Those outside the layers. The positions include the vector of the first segment."""
    family, shapes, tensor = (
        FAMILIES[architecture.family],
        weight_shapes(architecture),
        saved.tensor,
    )
    weights: dict[str, Any] = {
        **{ours: tensor(*theirs) for ours, theirs in family.extras(architecture).items()},
        "norm": {k: tensor(f"{family.norm}.{k}", shape) for k, shape in shapes["norm"].items()},
    }
    if (first := family.first_position) is not None:
        rows = np.s_[first : first + architecture.positions]
        weights["positions"] = tensor(_POSITIONS, shapes["positions"], rows)
    if family.segments:
        segment = tensor(family.segments, (1, architecture.size), np.s_[:1])
        weights["positions"] = weights["positions"] + segment
    return weights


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


def _modern(name: str) -> str:
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _pooling(model: str) -> str:
    """That of a sentence-transformers model, or else the mean."""
    saved = read_json(hub.optional(model, "1_Pooling/config.json"))
    named = (
        name
        for name, key in _POOLINGS.items()
        if saved.get(f"pooling_mode_{key}") or saved.get("pooling_mode") == name
    )
    return next(named, "mean")
