"""Wraps a Hugging Face classifier as a `WrappedModel`, from files or from a `transformers` object.

jaxrat never imports `transformers` unless the user hands it one of that library's objects.
"""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxrat.blackbox.functions import Function
from jaxrat.blackbox.predictor import Outputs, WrappedModel
from jaxrat.blackbox.units import Sides, SplitText
from jaxrat.errors import JaxratError, warn
from jaxrat.pretrained import classifier, hub
from jaxrat.pretrained.classifier import Classifier, outputs_of
from jaxrat.pretrained.decoders.classifiers import HeadClassifier, PromptClassifier
from jaxrat.pretrained.decoders.weights import has_score_head, is_decoder
from jaxrat.pretrained.hub import HubModel
from jaxrat.pretrained.zero_shot import ZeroShot

_CHARACTERS_A_PIECE = 100  # WordPiece gives up on a longer word.
_PROBES: list[Sides] = [
    ("Not bad at all, though it isn't the caf\u00e9's best.",),
    ("WHAT a waste of $20!\n@you \u4f60\u597d \U0001f600",),
    ("Who wrote it?", "Nobody knows."),
]
_HALF_PRECISION_ERROR = (
    0.01  # A model in half precision differs from its float32 copy by less than this.
)
_BY_NAME = "Give hf:MODEL, or hf:FOLDER after save_pretrained(FOLDER) on it and its tokenizer."
_PAIR = ("text", "text_pair")
_ACTIVATIONS = {"class": "softmax", "multi": "sigmoid", "number": "none"}


class Pretrained(WrappedModel):
    """A classifier that runs in JAX, and so has gradients. `source` is a folder or a Hub name.

    With a `prompt`, a language model or an NLI model chooses among the `labels`.
    """

    def __init__(
        self,
        name: str,
        source: str,
        label_type: str | None,
        prompt: str | None = None,
        labels: Sequence[str] = (),
    ) -> None:
        self.name, self.network = name, _open_network(source, label_type, prompt, labels)
        self.labels = self.classes = self.network.labels
        self.label_type, self.commit = label_type or self.network.label_type, self.network.commit
        if (self.label_type, len(self.labels)) == ("class", 1):
            raise JaxratError(
                f"{name} has one output, so it has no classes to choose between. To explain the "
                "sigmoid of that output as a probability, give `label_type='multi'`."
            )
        source = f"{source.partition('@')[0]}@{self.commit}" if self.commit else source
        self.loader: tuple[Any, ...] = Pretrained, (name, source, label_type, prompt, labels)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the call that loads the model again, and not the weights."""
        return *self.loader, {"labels": self.labels}

    def reading(self, words: SplitText) -> tuple[SplitText, Sides]:
        reader = self.network.reader
        most = _CHARACTERS_A_PIECE * reader.longest
        parts = tuple(side[-most:] if reader.keeps_ends else side[:most] for side in words.sides)
        pieces = reader.encode(parts)
        if not pieces.truncated and parts == words.sides:
            return words, parts
        return _covered_words(words, parts, pieces.sides, pieces.spans, reader.keeps_ends), parts

    def _outputs(self, batch: list[Sides]) -> Outputs:
        logits = self.network.logits(list(map(self.network.reader.encode, batch)))
        return outputs_of(logits, self.label_type)


def is_language_model(model: HubModel) -> bool:
    """Whether the model predicts the next token."""
    return is_decoder(model.config) and not has_score_head(model)


def _open_network(
    source: str, label_type: str | None, prompt: str | None, labels: Sequence[str]
) -> Any:
    model = HubModel(hub.pin_commit(source))
    if not is_decoder(model.config):
        if prompt is None:
            return Classifier(model.name)
        return ZeroShot(model.name, prompt, labels, several=label_type == "multi")
    if has_score_head(model):
        return HeadClassifier(model, prompt)
    if prompt is None:
        raise JaxratError(
            f"hf:{source} is a language model, so it classifies texts only with `labels` and a "
            "`prompt` such as 'Is this spam? {text}'. Both are options of jaxrat.explainer."
        )
    if label_type not in (None, "class"):
        raise JaxratError("A language model chooses one of the `labels`. Leave out `label_type`.")
    return PromptClassifier(model, prompt, labels)


class Pipeline(Function):
    """A text-classification pipeline of `transformers`, which is called as it is."""

    def __init__(self, pipeline: Any, label_type: str | None) -> None:
        config = pipeline.model.config
        names = {str(place): name for place, name in config.id2label.items()}
        labels = classifier.labels_in({"id2label": names}, config.num_labels)
        # A pipeline gives the sigmoid of a lone logit, unless the model is a regression.
        usual = classifier.PROBLEM_TYPES.get(config.problem_type, "class")
        usual = "multi" if (usual, len(labels)) == ("class", 1) else usual
        # transformers has no public way to read the arguments that a pipeline was made with.
        activation = pipeline._postprocess_params.get("function_to_apply")
        usual = next(
            (k for k, name in _ACTIVATIONS.items() if activation and activation.value == name),
            usual,
        )
        super().__init__("The pipeline", self._scores, label_type or usual)
        self.labels = self.classes = labels
        self.commit = getattr(config, "_commit_hash", None)
        self._pipeline = pipeline
        self._encoding = {"truncation": True, **pipeline._preprocess_params}

    def reading(self, words: SplitText) -> tuple[SplitText, Sides]:
        tokenizer = self._pipeline.tokenizer
        if not tokenizer.is_fast:  # Only a fast tokenizer gives its pieces' offsets.
            return words, words.sides
        [found] = tokenizer(*_encodable(words.sides), **self._encoding).encodings
        if not found.overflowing:
            return words, words.sides
        sides = np.array([-1 if side is None else side for side in found.sequence_ids])
        keeps_ends = tokenizer.truncation_side == "left"
        return _covered_words(
            words, words.sides, sides, np.array(found.offsets), keeps_ends
        ), words.sides

    def _scores(self, texts: list[Any]) -> list[list[float]]:
        sides = (_encodable((text,) if isinstance(text, str) else text) for text in texts)
        inputs = [dict(zip(_PAIR, each, strict=False)) for each in sides]
        activation = _ACTIVATIONS[self.label_type]
        with _without_dropout(self._pipeline.model):
            found = self._pipeline(
                inputs, top_k=None, function_to_apply=activation, **self._encoding
            )
        by_name = ({each["label"]: each["score"] for each in row} for row in found)
        return [[row[name] for name in self.classes] for row in by_name]


def is_of_transformers(model: Any) -> bool:
    return any(kind.__module__.startswith("transformers.") for kind in type(model).__mro__)


def from_transformers(model: Any, label_type: str | None) -> WrappedModel:
    """Returns a JAX copy of a pipeline or a model if the two answer alike, or else the original.

    The copy is of the weights in memory, which may have been trained since they were loaded.
    """
    pipeline = model if hasattr(model, "task") else _pipeline_of(model)
    if pipeline.task in ("text-generation", "zero-shot-classification"):
        raise JaxratError(
            f"The model of a {pipeline.task} pipeline is read from its files. {_BY_NAME}"
        )
    if not hasattr(pipeline, "function_to_apply") or pipeline.tokenizer is None:
        raise JaxratError(
            f"This is a {type(pipeline).__name__}, and jaxrat explains a text-classification "
            "pipeline with a tokenizer. Wrap any other in a function from texts to probabilities."
        )
    if pipeline is not model:  # A bare model's lone logit is a number, as it is under hf:.
        label_type = label_type or classifier.label_type_in(
            model.config.to_dict(), {}, model.config.num_labels
        )
    original = Pipeline(pipeline, label_type)
    try:
        copy = _copy_in_jax(pipeline, original)
    except JaxratError as error:
        reason = str(error).partition(". ")[0]
        warn(f"The pipeline is called as a plain function, which rules out gate_path: {reason}.")
        return original
    copy.labels = copy.classes = original.labels  # An adapter does not save the label names.
    copy.commit, copy.loader = original.commit, (from_transformers, (pipeline, label_type))
    return copy


def _copy_in_jax(pipeline: Any, original: Pipeline) -> Pretrained:
    if settings := pipeline._preprocess_params.keys() - {"truncation", "padding"}:
        raise JaxratError(f"it was made with the settings {', '.join(sorted(settings))}")
    with tempfile.TemporaryDirectory() as folder:
        pipeline.model.save_pretrained(folder)
        pipeline.tokenizer.save_pretrained(folder)
        try:
            copy = Pretrained(original.name, folder, original.label_type)
        except JaxratError as error:
            raise JaxratError(str(error).replace(f"hf:{folder}", "its model")) from error
    ours, theirs = copy.outputs(_PROBES), original.outputs(_PROBES)
    tolerance = 1e-3 if pipeline.model.dtype.itemsize >= 4 else _HALF_PRECISION_ERROR
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, tolerance, tolerance):
        raise JaxratError("it does not answer as its saved files do")
    return copy


def _pipeline_of(model: Any) -> Any:
    """Makes a pipeline for a model, with the tokenizer from where the model was loaded."""
    import transformers

    advice = "Give transformers.pipeline('text-classification', model=model, tokenizer=tokenizer)."
    if getattr(model, "can_generate", bool)():
        raise JaxratError(f"A language model is read from its files. {_BY_NAME}")
    if not hasattr(model, "config"):
        raise JaxratError(f"A {type(model).__name__} is not a classifier. {advice}")
    classifier.require_classifier(model.name_or_path, _class_of(model))
    source = {"revision": getattr(model.config, "_commit_hash", None)}
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path, **source)
        saved = transformers.AutoConfig.from_pretrained(model.name_or_path, **source)
    except Exception as error:  # The errors of transformers have no common base class.
        raise JaxratError(f"This model's tokenizer cannot be found. {advice}") from error
    has_words = len(tokenizer) > len(tokenizer.all_special_ids)
    if saved.vocab_size != model.config.vocab_size or not has_words:
        raise JaxratError(f"The tokenizer of {model.name_or_path} is not this model's. {advice}")
    with _without_dropout(model):
        return transformers.pipeline(
            "text-classification", model=model, tokenizer=tokenizer, device=model.device
        )


@contextlib.contextmanager
def _without_dropout(model: Any) -> Iterator[Any]:
    """Turns dropout off, and afterwards leaves each module as it was."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        yield model.eval()
    finally:
        for module, training in modes:
            module.training = training


def _class_of(model: Any) -> dict[str, Any]:
    return {"architectures": [type(model).__name__], "model_type": model.config.model_type}


def _encodable(sides: Sequence[str]) -> list[str]:
    """Replaces lone surrogates, which a tokenizer refuses, by "?", so that no offset moves."""
    return [side.encode(errors="replace").decode() for side in sides]


def _covered_words(
    words: SplitText,
    parts: Sides,
    sides: Int[np.ndarray, " pieces"],
    spans: Int[np.ndarray, "pieces 2"],
    keeps_ends: bool,
) -> SplitText:
    """Drops the words that the tokenizer truncated, and so has no pieces for.

    `parts` holds the text that was tokenized for each side: the start, or the end if `keeps_ends`.
    """
    covered = [spans[sides == number] for number in range(len(parts))]
    if not keeps_ends:
        return words.cut_after([each.max(initial=0) for each in covered])
    each = zip(words.sides, parts, covered, strict=True)
    return words.cut_before(
        [len(side) - len(part) + at.min(initial=len(part)) for side, part, at in each]
    )
