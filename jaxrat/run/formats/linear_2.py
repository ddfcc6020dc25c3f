"""The `linear` recipe of run format 2, whose selector was told the whole text's answer.

Its runs open and explain as they did. They cannot train.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.config.settings import RunConfig
from jaxrat.core.batch import Batch, units_of
from jaxrat.core.groups import texts_of
from jaxrat.core.method import Method, Output, Problem, Recipe, Stage, VotedOutput
from jaxrat.core.targets import SeveralLabels
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit
from jaxrat.data.text.ngrams import NGRAMS_PER_WORD
from jaxrat.methods.classifier import ClassifierConfig, make_encoding
from jaxrat.methods.linear.predictor import (
    Kept,
    LinearPredictor,
    PooledStates,
    Votes,
    pool_states,
    unit_length,
)
from jaxrat.methods.rationale.options import DependentConfig
from jaxrat.methods.rationale.players import rate_control
from jaxrat.nets.network import as_network
from jaxrat.nets.players import Selector
from jaxrat.objectives import decoding
from jaxrat.objectives.hardkuma import hardkuma_gate
from jaxrat.pretrained.transformer import EncoderStates

_HINTS, _DEVIATION = 6, 0.4


class RetiredRunConfig(RunConfig):
    """The settings of a linear run in format 2, which uses the recipes in this file."""

    RETIRED = True

    @property
    def recipe(self) -> Recipe:
        if self.method == "full":
            return Recipe(ClassifierConfig, _full_method)
        return Recipe(DependentConfig, _guided_method)


class _Predictor(LinearPredictor):
    """The linear predictor of format 2, whose encoder got a word's pieces as if it stood alone."""

    def __init__(self, config: ClassifierConfig | DependentConfig, problem: Problem) -> None:
        super().__init__(config, problem)
        self._encoding = make_encoding(config, problem)._replace(cuts=True)
        self._encoder = as_network(self._encoding.network(), config.precision)

    def encoded(self, params: Params, batch: Batch, kept: Kept | None = None) -> Array:
        return self._read(params, batch, kept).words

    def _read(self, params: Params, batch: Batch, kept: Kept | None) -> EncoderStates:
        batch = batch._replace(ids=batch.ids[..., :-NGRAMS_PER_WORD])
        gates = None if kept is None else 1.0 * kept
        return self._encoder.apply({}, self._encoding.embed(params, batch), batch, gates)

    def _vote(self, params: Params, batch: Batch, kept: Kept) -> tuple[Logits, Votes, PooledStates]:
        texts = texts_of(batch)
        pooled = pool_states(self.states(params, batch), batch, texts, kept)
        if "encoder" in pooled:
            pooled["encoder"] = self._read(params, batch, kept)
        unbroken = batch._replace(sentences=0 * batch.sentences)  # Bigrams crossed sentences.
        votes = self.votes(params, unbroken, texts, kept, pooled)
        return params["predictor"]["bias"][None] + votes.groups, votes, pooled

    def predict(self, params: Params, batch: Batch, gates: PerUnit | None) -> Logits:
        return self._vote(params, batch, batch.valid & (gates is None or gates > 0))[0]

    def output(self, params: Params, batch: Batch, kept: Kept, scores: PerUnit) -> Any:
        logits, votes, _ = self._vote(params, batch, kept)
        if not isinstance(self._problem.target, SeveralLabels):
            return Output(logits, 1.0 * kept, scores)
        of_words = batch.packing.unpack(votes.of_ngrams + votes.of_states)
        return VotedOutput(logits, 1.0 * kept, scores, of_words)

    def hints(self, params: Params, batch: Batch) -> Float[Array, "steps rows features"]:
        """Returns each word's state, and how far the word speaks for the whole text's answer."""
        logits, votes, pooled = self._vote(params, batch, batch.valid)
        of_ngrams, of_states = map(batch.packing.unpack, votes[1:])
        if isinstance(self._problem.target, SeveralLabels):
            leaning = jax.nn.softmax(jax.nn.log_sigmoid(logits))
        else:
            answer = jax.nn.one_hot(logits.argmax(-1), logits.shape[-1])
            leaning = answer - jax.nn.softmax(logits, where=answer == 0)
        both = of_ngrams + of_states
        hints = [jnp.sum(part * leaning[:, None], -1) for part in (both, of_ngrams, of_states)]
        hints.append(jnp.sqrt(jnp.mean(both**2, -1)))
        lengths = jnp.maximum(batch.valid.sum(-1, keepdims=True), 1)
        usual = jnp.sqrt(jnp.sum(hints[0] ** 2, -1, keepdims=True) / lengths + 1e-6)
        margin = jnp.tanh(jnp.sum(leaning * logits, -1, keepdims=True) / 4)
        hints = [*(hint / usual for hint in hints), margin, jnp.log(lengths / 16)]
        states = pooled.get("encoder", pooled["vectors"]).words
        states = _DEVIATION * states.shape[-1] ** 0.5 * unit_length(states)
        packed = batch.packing.pack(jnp.stack(jnp.broadcast_arrays(*hints), -1))
        return jnp.concatenate([states, packed], -1)


def _full_method(config: ClassifierConfig, problem: Problem) -> Method:
    predictor = _Predictor(config, problem)

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        return predictor.output(params, batch, batch.valid, 1.0 * batch.valid)

    stages = (Stage("train", (), config.epochs),)
    return Method(lambda key, batch: (predictor.init(), {}), stages, explain, predictor.predict)


def _guided_method(config: DependentConfig, problem: Problem) -> Method:
    predictor, gate = _Predictor(config, problem), hardkuma_gate()
    encoding = make_encoding(config, problem)._replace(encoder=config.selector_encoder or "conv")
    encoding = encoding._replace(layer_norm=config.selector_norm)
    selector = as_network(Selector(encoding, gate.outputs), config.precision)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        blank = jnp.zeros((*batch.packing.sources.shape, problem.embedding_size + _HINTS))
        params = {"selector": selector.init(key, blank, units_of(batch, "word"))}
        extra = {**rate_control(config, problem).init(), "threshold": jnp.float32(0.5)}
        return params | predictor.init(), extra

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        units, seen = units_of(batch, "word"), predictor.hints(params, batch)
        start = (batch.packing.unpack(seen[..., -_HINTS, None]) - 1) * jnp.array([[[1.0, -1.0]]])
        outputs = start + selector.apply(params["selector"], seen, units, None)
        scores = batch.valid * gate.judge(outputs, units).scores
        if config.switch_cost:
            scores = decoding.fuse_scores(scores, batch.valid, batch.sentences, config.switch_cost)
        if config.relative:
            scores = decoding.relative_scores(scores, batch.valid)
        kept = scores > extra["threshold"]
        kept = decoding.keep_at_least_one(kept, scores, batch.valid) if config.keep_one else kept
        return predictor.output(params, batch, batch.valid & kept, scores)

    stages = (
        Stage("pretrain", (), config.pretrain),
        Stage("train", (), config.epochs, average_decay=config.average_decay),
    )
    return Method(init, stages, explain, predictor.predict)
