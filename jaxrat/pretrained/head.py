"""A sequence classifier's own classes and last layers, from its Hugging Face files."""

from collections.abc import Mapping
from typing import Any

from jaxtyping import Array, Float

from jaxrat.core.method import Architecture
from jaxrat.errors import JaxratError
from jaxrat.pretrained.family import Unsupported, require
from jaxrat.pretrained.layers import dense, normalize
from jaxrat.pretrained.weights import FAMILIES, Saved

_LABEL_TYPES = {
    "single_label_classification": "class",
    "multi_label_classification": "multi",
    "regression": "number",
}


def require_classifier(model: str, config: Mapping[str, Any]) -> None:
    """Before the weights are downloaded. A tagger has a `classifier` among them too."""
    made_for = config.get("architectures") or ()
    if made_for and not any("SequenceClassification" in name for name in made_for):
        raise _no_head(model, f"it is a {made_for[0]}")


def labels_in(config: Mapping[str, Any], outputs: int) -> tuple[tuple[str, ...], str]:
    """The name of each logit, and the type of label, with the defaults of `transformers`."""
    given = config.get("id2label") or {}
    names = [str(given.get(str(place), f"LABEL_{place}")) for place in range(outputs)]
    distinct = (f"{n} ({place})" if names.count(n) > 1 else n for place, n in enumerate(names))
    label_type = _LABEL_TYPES.get(config.get("problem_type") or "", "class")
    return tuple(distinct), "number" if (outputs, label_type) == (1, "class") else label_type


def head_weights(
    model: str, config: Mapping[str, Any], saved: Saved, architecture: Architecture
) -> dict[str, Any]:
    head, size = FAMILIES[architecture.family].head, architecture.size
    if f"{head.output}.weight" not in saved.tensors:
        raise _no_head(model, f"its weights lack {head.output}")
    try:
        for name, value in head.needs.items():
            require(config, name, value, usual=value)
    except Unsupported as error:
        raise JaxratError(f"hf:{model} {error}. Wrap it in a function instead.") from None
    outputs = len(saved.tensors[f"{head.output}.weight"])
    layers = {"dense": (head.dense, (size, size)), "output": (head.output, (outputs, size))}
    return {
        ours: {
            "weight": saved.tensor(f"{theirs}.weight", shape),
            "bias": saved.tensor(f"{theirs}.bias", shape[:1]),
        }
        for ours, (theirs, shape) in (layers | {"norm": (head.norm, (size,))}).items()
        if theirs
    }


def logits_from(
    architecture: Architecture, weights: Any, pooled: Float[Array, "texts size"]
) -> Float[Array, "texts outputs"]:
    x = FAMILIES[architecture.family].head.activation(dense(weights["dense"], pooled))
    if "norm" in weights:
        x = normalize(weights["norm"], x, architecture.epsilon)
    return dense(weights["output"], x)


def _no_head(model: str, reason: str) -> JaxratError:
    return JaxratError(
        f"hf:{model} has no head that classifies texts: {reason}. Give a fine-tuned classifier, or "
        f"train one on this model with `encoder={f'hf:{model}'!r}`."
    )
