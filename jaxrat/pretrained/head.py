"""Reads a sequence classifier's labels and its head from its Hugging Face files."""

import re
from typing import Any

from jaxrat.errors import JaxratError
from jaxrat.pretrained.family import Config, Head, Unsupported, choice
from jaxrat.pretrained.weights import SavedTensors

PROBLEM_TYPES = {
    "single_label_classification": "class",
    "multi_label_classification": "multi",
    "regression": "number",
}
_FUNCTIONS = {"softmax": "class", "sigmoid": "multi", "none": "number"}
# A tagger and a multiple-choice model have the same weights as a classifier, under the same names.
_OTHER_TASKS = re.compile(
    "Token|Tagg|Span|NER|Ner(?![a-z])|MultipleChoice|QuestionAnswering|MaskedLM|PreTraining"
    "|NextSentence|ConditionalGeneration"
)


def require_classifier(model: str, config: Config) -> None:
    """Refuses a model whose class is named for another task, before its weights are downloaded."""
    bare = config.get("model_type", "bert").replace("-", "") + "model"
    for name in config.get("architectures") or ():
        if "SequenceClassification" not in name and (
            _OTHER_TASKS.search(name) or name.lower() == bare
        ):
            raise _no_head_error(model, f"it is a {name}")


def head_weights(model: str, head: Head, saved: SavedTensors, size: int) -> dict[str, Any]:
    for name in (head.output, head.dense):
        if f"{name}.weight" not in saved.tensors:
            raise _no_head_error(model, f"its weights lack {name}")
    outputs = len(saved.tensors[f"{head.output}.weight"])
    return {
        "dense": saved.affine(head.dense, (size, size)),
        **({"norm": saved.affine(head.norm, (size,))} if head.norm else {}),
        "output": saved.affine(head.output, (outputs, size)),
    }


def labels_in(config: Config, outputs: int) -> tuple[str, ...]:
    """Returns the name of each logit, with the defaults of `transformers`."""
    if (given := config.get("id2label") or {}) and len(given) != outputs:
        raise ValueError(f"its id2label has {len(given)} names for {outputs} outputs")
    names = [str(given.get(str(place), f"LABEL_{place}")) for place in range(outputs)]
    return tuple(f"{n} ({place})" if names.count(n) > 1 else n for place, n in enumerate(names))


def label_type_in(config: Config, sentence_settings: Config, outputs: int) -> str:
    """Returns what the logits mean. A lone logit is a number, unless it is given a sigmoid."""
    stated = config.get("problem_type") and choice(config, "problem_type", "", PROBLEM_TYPES)
    label_type = PROBLEM_TYPES.get(stated or "", "class")
    if function := config.get("function_to_apply"):
        asked = _FUNCTIONS.get(function.lower())
        if asked and outputs == 1 and not stated:
            label_type = asked
        elif asked != label_type:  # A pipeline would follow the problem_type instead.
            raise Unsupported(f"has function_to_apply={function!r}, but problem_type={stated!r}")
    activation = (
        sentence_settings.get("activation_fn")
        or (config.get("sentence_transformers") or {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    if activation:  # Under Identity a cross-encoder gives its logits, whatever they mean.
        types = {"Identity": label_type, "Sigmoid": "multi", "Softmax": "class"}
        name = re.sub(r"^torch\..*\.", "", activation)
        label_type = types[choice({"activation_fn": name}, "activation_fn", "", types)]
    return "number" if (outputs, label_type) == (1, "class") else label_type


def _no_head_error(model: str, reason: str) -> JaxratError:
    return JaxratError(
        f"hf:{model} has no head that classifies texts: {reason}. Give a fine-tuned classifier, or "
        f"train one on this model with `encoder={f'hf:{model}'!r}`."
    )
