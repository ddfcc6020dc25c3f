"""Runs a Hugging Face sequence classifier: its tokenizer, its layers and its head."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrat.core.dispatch import EveryDevice
from jaxrat.core.groups import segment_sums
from jaxrat.core.method import Architecture
from jaxrat.core.precision import jit
from jaxrat.errors import JaxratError
from jaxrat.pretrained import hub, sentence
from jaxrat.pretrained.architecture import FAMILIES, architecture_of, family_of, report_unsupported
from jaxrat.pretrained.encoding import (
    NARROW,
    TEXTS_A_ROW,
    PackedTexts,
    PieceReader,
    Pieces,
    pack_rows,
)
from jaxrat.pretrained.family import (
    ACTIVATIONS,
    Config,
    Family,
    Head,
    States,
    Unsupported,
    choice,
    dense,
    require,
)
from jaxrat.pretrained.hub import HubModel
from jaxrat.pretrained.layers import PieceRow, Stack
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

GATES, BLENDS = 0, 1  # The two rows of `Pieces.gates_and_blends`.
LONGEST = 2048  # This many pieces are read. Attention's gradient needs memory quadratic in them.
_ADVICE = (
    "Load it as a transformers pipeline or wrap it in a function, and give that to "
    "jaxrat.explainer, or name it as `model='MODULE:NAME'`."
)


class _Blueprint(NamedTuple):
    """Everything that a classifier's computation depends on, apart from its weights.

    The piece with the id `uncounted` takes no position in a text, as RoBERTa's padding does.
    """

    encoder: Architecture
    decoder: Architecture | None
    head: Head
    table_scale: float
    uncounted: int | None


class Classifier:
    """A pretrained classifier. `label_type` is "class", "multi" or "number", as its config says."""

    def __init__(self, name: str) -> None:
        model = HubModel(hub.pin_commit(name))
        self.commit, config = hub.commit_of(model.name), model.config
        with report_unsupported(model.name, _ADVICE):
            with model.blame():
                self._blueprint = _blueprint_of(config)
                require_classifier(model.name, config)
            sentence_settings, longest = sentence.cross_encoder_settings(model)
            self.reader = PieceReader(model, int(min(self._blueprint.encoder.positions, longest)))
            weights = _read_weights(model, self._blueprint, self.reader)
            outputs = len(weights["head"]["output"]["bias"])
            with model.blame():
                self.labels = labels_in(config, outputs)
                self.label_type = label_type_in(config, sentence_settings, outputs)
        self._devices = EveryDevice(weights)

    def logits(self, texts: Sequence[Pieces]) -> Float[np.ndarray, "texts outputs"]:
        found = np.zeros((len(texts), len(self.labels)))
        for places, logits in self._devices.map(_logits, pack_rows(texts), self._blueprint):
            found[places] = logits[: len(places)]
        return found

    def slopes(
        self, texts: Sequence[Pieces], targets: Sequence[int], variable: int, log_odds: bool
    ) -> list[Float[np.ndarray, " pieces"]]:
        """Returns the gradient of each text's target logit in its pieces' gates or blends.

        `variable` is `GATES` or `BLENDS`. With `log_odds`, the logit's margin over the other
        classes is differentiated instead. The gradient in a gate that is exactly 0 is NaN.
        """
        wanted = np.array(targets, np.int32)
        rows = ((at, (row, np.resize(wanted[at], TEXTS_A_ROW))) for at, row in pack_rows(texts))
        found: dict[int, np.ndarray] = {}
        for places, slopes in self._devices.map(_slopes, rows, self._blueprint, variable, log_odds):
            ends = np.cumsum([len(texts[place].ids) for place in places])
            found |= dict(zip(places, np.split(slopes, ends), strict=False))
        return [found[place] for place in range(len(texts))]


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


@np.errstate(invalid="ignore")  # The caller refuses NaN with a clearer message.
def outputs_of(
    logits: Float[np.ndarray, "texts outputs"], label_type: str
) -> Float[np.ndarray, "texts outputs"]:
    """Returns the softmax for classes, the sigmoids for several labels, or the bare numbers."""
    if label_type == "number":
        return logits
    if label_type == "multi":
        return np.exp(-np.logaddexp(0, -logits))
    return np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True))


def margin_weights(
    logits: Float[np.ndarray, " outputs"], target: int, log_odds: bool
) -> Float[np.ndarray, " outputs"]:
    """Returns the gradient in the logits of the target's logit, or of its `log_odds`."""
    chosen = np.arange(len(logits)) == target
    return chosen - (outputs_of(np.where(chosen, -np.inf, logits), "class") if log_odds else 0.0)


def _no_head_error(model: str, reason: str) -> JaxratError:
    return JaxratError(
        f"hf:{model} has no head that classifies texts: {reason}. Give a fine-tuned classifier, or "
        f"train one on this model with `encoder={f'hf:{model}'!r}`."
    )


def _blueprint_of(config: Config) -> _Blueprint:
    family = family_of(config)
    return _Blueprint(
        encoder=architecture_of(config, family, LONGEST),
        decoder=family.decoder and architecture_of(config, family.decoder, LONGEST),
        head=family.head(config),
        table_scale=family.table_scale(config),
        uncounted=family.first_position(config) - 1 if family.skips_padding else None,
    )


def _read_weights(model: HubModel, blueprint: _Blueprint, reader: PieceReader) -> dict[str, Any]:
    family, sizes = FAMILIES[blueprint.encoder.family], blueprint.encoder
    config, saved = model.config, SavedTensors(model, family, sizes)

    def stack(family: Family, sizes: Architecture) -> dict[str, Any]:
        return saved.outside_layers(family, sizes) | {"layers": saved.layers(family, sizes)}

    weights: dict[str, Any] = {"encoder": stack(family, sizes)}
    weights["head"] = head_weights(model.name, blueprint.head, saved, sizes.size)
    weights["table"] = table = saved.table(family, sizes, reader.rows)
    segments = saved.tensors.get(family.segments or "")
    weights["segments"] = None if segments is None else segments - segments[0]
    if blueprint.uncounted is not None:  # Its row goes last, where a position of -1 finds it.
        row = saved.positions(family, sizes, blueprint.uncounted)[:1]
        weights["encoder"]["positions"] = np.vstack([weights["encoder"]["positions"], row])
    with model.blame():
        padding = config.get("pad_token_id") if reader.padding is None else reader.padding
        weights["padding"] = np.float32(table[padding or 0])
        if family.decoder and blueprint.decoder:
            # The head reads the last end-of-text token, so every text must end with one.
            require(config, "eos_token_id", int(reader.encode([""]).ids[-1]), usual=2)
            weights["start"] = np.float32(table[config.get("decoder_start_token_id", 2)])
            weights["decoder"] = stack(family.decoder, blueprint.decoder)
    saved.refuse_unread()
    return weights


@functools.partial(jit, static_argnums=2)
def _logits(
    weights: Any, packed: PackedTexts, blueprint: _Blueprint
) -> Float[Array, "texts outputs"]:
    family, head = FAMILIES[blueprint.encoder.family], blueprint.head
    (gates, blends), padding = packed.gates_and_blends, weights["padding"][None]
    vectors = padding + blends[:, None] * (weights["table"][packed.ids] - padding)
    x = vectors = blueprint.table_scale * vectors
    if (segments := weights["segments"]) is not None:
        x += segments[jnp.minimum(packed.segments, len(segments) - 1)]
    row = PieceRow(packed.positions, packed.texts, gates)
    stack = Stack(family, blueprint.encoder, weights["encoder"], None)
    x = stack.begin(x, _counted_positions(packed, blueprint.uncounted))
    if family.decoder and blueprint.decoder:
        encoded = _run_unrolled(stack, x, row, np.s_[:]), row
        stack = Stack(family.decoder, blueprint.decoder, weights["decoder"], None, encoded=encoded)
        x, row = _shift_right(vectors, row, blueprint.table_scale * weights["start"])
        x = stack.begin(x, row.positions)
    cells: dict[str, Any] = {"first": packed.firsts, "last": packed.lasts, "mean": np.s_[:]}
    x = _run_unrolled(stack, x, row, cells[head.pooling])
    if head.pooling == "mean":
        shares = gates[:, None]
        totals, counts = (segment_sums(y, row.texts, TEXTS_A_ROW) for y in (shares * x, shares))
        x = totals / jnp.where(counts > 0, counts, 1)
    x = ACTIVATIONS[head.activation](dense(weights["head"]["dense"], x))
    if head.norm:
        x = family.norm(weights["head"]["norm"], x, blueprint.encoder.epsilon)
    return dense(weights["head"]["output"], x)


def _counted_positions(packed: PackedTexts, uncounted: int | None) -> Int[Array, " width"]:
    """Returns each piece's position in its text. An `uncounted` piece is skipped, and gets -1."""
    if uncounted is None:
        return packed.positions
    skipped = packed.ids == uncounted
    before = jnp.cumsum(skipped) - skipped
    in_text = before - before[packed.firsts[packed.texts]]
    return jnp.where(skipped, -1, jnp.maximum(packed.positions - in_text, 0))


def _run_unrolled(
    stack: Stack, x: States, row: PieceRow, wanted: Int[Array, " cells"] | slice
) -> States:
    """Returns the `wanted` cells' last states. A scan would double the gradient's time."""
    for number, saved in enumerate(stack.family.saved_layers(stack.architecture)):
        last = number == stack.architecture.layers - 1
        layer = functools.partial(stack.layer, wanted=wanted if last else np.s_[:])
        layer_weights = stack.weights["layers"][saved]
        x = (jax.checkpoint(layer) if len(x) > NARROW else layer)(
            x, row, layer_weights, jnp.int32(number)
        )
    return stack.end(x)


@functools.partial(jit, static_argnums=(2, 3, 4))
def _slopes(
    weights: Any,
    row: tuple[PackedTexts, Int[Array, " texts"]],
    blueprint: _Blueprint,
    variable: int,
    log_odds: bool,
) -> Float[Array, " width"]:
    packed, targets = row

    def total(values: Float[Array, " width"]) -> Float[Array, ""]:
        controls = list(packed.gates_and_blends)
        controls[variable] = values
        logits = _logits(weights, packed._replace(gates_and_blends=controls), blueprint)
        chosen = jax.nn.one_hot(targets, logits.shape[-1], dtype=bool)
        margins = logits.sum(-1, where=chosen)
        if log_odds:
            margins -= jax.nn.logsumexp(logits, -1, where=~chosen)
        return margins.sum(where=jnp.arange(TEXTS_A_ROW) <= packed.texts.max())

    return jax.grad(total)(packed.gates_and_blends[variable])


def _shift_right(x: States, row: PieceRow, start: Float[Array, " size"]) -> tuple[States, PieceRow]:
    """Returns a decoder's input: each text moved one cell to the right, after the `start` vector.

    The head reads the last cell, which then holds the text's last piece. A gate on attention cannot
    hide a piece from the cell that holds it. So as that piece's gate closes, the cell gets the
    piece before it, as it would if the text were cut short.
    """
    assert row.gates is not None
    first, last = row.positions == 0, jnp.roll(row.positions == 0, -1)
    x = jnp.where(first[:, None], start[None], jnp.roll(x, 1, axis=0))
    gates = jnp.where(first, 1, jnp.roll(row.gates, 1))

    def latest_open(before: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        vector, gate = cell
        return (blend := gate * vector + (1 - gate) * before), blend

    _, latest = jax.lax.scan(latest_open, x[0], (x, gates))
    return jnp.where(last[:, None], latest, x), row._replace(gates=gates)
