"""What attention models share: an encoder, a softmax over its states, and a linear head.

It is the model of Jain and Wallace (2019), in the notation of SEAT (Hu et al., 2023). It reads
every word. Its highlights are the words that it attends to most.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat import samplers
from jaxrat.core.batch import Batch, units_of
from jaxrat.core.method import Attended, Method, Output, Problem, Stage
from jaxrat.core.options import POSITIVE, Condition, one_of, option, same_as
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Shift
from jaxrat.methods import classifier, presets
from jaxrat.methods.classifier import EncoderConfig
from jaxrat.methods.rationale.options import RationaleConfig
from jaxrat.methods.training import trained_players
from jaxrat.nets.network import as_network
from jaxrat.nets.players import SIMILARITIES, Scorer, Voter


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttentionConfig(EncoderConfig):
    selection: float = same_as(RationaleConfig, "selection")
    similarity: str = option("additive", "How attention scores a state.", one_of(SIMILARITIES))
    swaps: int = option(
        1,
        "How many words of a text are swapped for similar words, to measure stability.",
        POSITIVE,
        needs=[
            Condition(lambda s: s.dataset.target.has_classes, "a task that classifies single texts")
        ],
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PerturbedConfig(AttentionConfig):
    radius: float = option(
        1.0,
        "The size of the perturbation in training. It moves the attention in seat, the scores in "
        "attention_*, and the word vectors in word_*, in units of their standard deviation.",
        POSITIVE,
    )


class ScoredWords(NamedTuple):
    """Each word's score phi(h_t, Q) and vote theta . h_t, and the head's bias."""

    scores: PerUnit
    votes: Float[Array, "texts units classes"]
    bias: Float[Array, " classes"]
    batch: Batch

    def attention(self, shift: PerUnit | float = 0.0) -> PerUnit:
        """Returns the attention w(x), with `shift` added to the scores."""
        return jax.nn.softmax(self.scores + shift, where=self.batch.valid)

    def logits(self, attention: PerUnit) -> Float[Array, "texts classes"]:
        """Returns y(x, w) before its softmax. As the head is linear, w can weigh the votes."""
        return jnp.einsum("tu,tuc->tc", attention, self.votes) + self.bias[None]

    def attended(self) -> Attended:
        return Attended(self.logits(attention := self.attention()), attention)


class AttentionModel:
    """Two players: the `attention`, and the `predictor`, which is the encoder and the head."""

    def __init__(self, config: AttentionConfig, problem: Problem) -> None:
        self._encoding = classifier.make_encoding(config, problem)
        self._voter = as_network(Voter(self._encoding, problem.logits), config.precision)
        self._scorer = as_network(Scorer(config.similarity), config.precision)
        self._config, self._problem = config, problem
        self.players = trained_players(config, "attention", "predictor")

    def init(self, key: Key, batch: Batch) -> tuple[Params, Extra]:
        voter_key, scorer_key = jax.random.split(key)
        vectors = classifier.blank_vectors(self._encoding, self._problem, batch)
        predictor = self._voter.init(voter_key, vectors, batch)
        states, _ = jax.eval_shape(self._voter.apply, predictor, vectors, batch)
        attention = self._scorer.init(scorer_key, jnp.zeros(states.shape))
        return {"predictor": predictor, "attention": attention}, {}

    def read(
        self,
        params: Params,
        batch: Batch,
        key: Key | None = None,
        shift: Shift | None = None,
    ) -> ScoredWords:
        """Scores the words. `shift` is added to each word's vector, or to all of its pieces."""
        vectors = self._encoding.embed(params, batch, shift)
        states, votes = self._voter.apply(params["predictor"], vectors, batch, key)
        scores = self._scorer.apply(params["attention"], states)
        bias = params["predictor"]["head"]["bias"]
        return ScoredWords(batch.packing.unpack(scores), batch.packing.unpack(votes), bias, batch)

    def no_shift(self, batch: Batch) -> Shift:
        return jnp.zeros((*batch.valid.shape, self._problem.embedding_size))

    def predict(self, params: Params, batch: Batch, key: Key) -> Logits:
        return self.read(params, batch, key).attended().logits

    def method(self, *stages: Stage) -> Method:
        def attend(params: Params, batch: Batch, shift: Shift | None = None) -> Attended:
            return self.read(params, batch, shift=shift).attended()

        def explain(params: Params, extra: Extra, batch: Batch) -> Output:
            logits, attention = attend(params, batch)
            quota = units_of(batch, "word").quota(self._config.selection)
            return Output(logits, samplers.top_k_mask(attention, quota, batch.valid), attention)

        return Method(self.init, stages, explain, attend=attend)


SHORT = {
    "epochs": 5,
    "batch_size": 32,
    "learning_rate": 3e-3,
    "hidden_size": 64,
    "dropout": 0.3,
    "average_decay": 0.99,
}
# The paper's main text has no hyperparameters. These are from its authors' code.
PAPER = {
    "epochs": 20,
    "batch_size": 32,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "weight_decay": 1e-5,
    "average_decay": 0.0,
    "hidden_size": 128,
    "dropout": 0.0,
    "normalize_embeddings": False,
}
OVERRIDES: dict[str, dict[str, Any]] = {
    "default": SHORT,
    "default toy": presets.TOY | {"encoder": "conv", "epochs": 3},
    **{f"default {task}": presets.LONG for task in ("beer", "beer_rating", "movies")},
    "paper": PAPER,
}
