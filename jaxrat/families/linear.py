"""A linear predictor, over a text's n-grams and its mean word vector. This is ours.

    logits = bias + U tf_idf(kept words) + V mean(their vectors) + W encoder(kept words)

The last term is a frozen transformer's summary, if there is one. A word whose gate is 0 is cut out
before any term is computed.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxrat.components.dropout import dropout
from jaxrat.components.ngrams import tf_idf
from jaxrat.components.objective import Terms, as_loss
from jaxrat.core.batch import Batch
from jaxrat.core.method import (
    EMBEDDINGS,
    NGRAMS,
    Method,
    Output,
    Problem,
    Stage,
    Update,
    VotedOutput,
    task_losses,
)
from jaxrat.core.ngrams import A_WORD
from jaxrat.core.options import option
from jaxrat.core.targets import SeveralLabels
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Step
from jaxrat.errors import JaxratError
from jaxrat.families.classifier import ClassifierConfig
from jaxrat.nets.embedding import embed
from jaxrat.nets.network import as_network
from jaxrat.nets.pooling import States, weighted_mean
from jaxrat.pretrained.transformer import Read

# The ends of the path, in units of scikit-learn's 1 / C.
_PENALTIES = (5.0, 0.02)
# The length of each summary, beside the n-grams' of 1.
_LENGTHS = {"vectors": 0.6, "encoder": 0.8}
_FEW_ROWS = 100  # With so few, the summaries count twice: most n-grams have not been seen.
# Inputs so short need weights far larger than a network's. This is for batches of 128.
_FASTER = 6
_PIECES_OF_A_VECTOR = 4

Reads = dict[str, Read]  # By the keys of `_LENGTHS`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinearConfig(ClassifierConfig):
    linear: bool = option(
        False,
        "Whether the predictor is linear, over n-grams, word vectors and a frozen `encoder`. This "
        "is ours, and the default on your own texts.",
        before=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.linear and (self.train_embeddings or (self.pretrained() and self.tuned() != 0)):
            raise JaxratError(
                "`linear` learns no encoder and no vectors, so it needs `finetune='none'` and "
                "`train_embeddings=False`."
            )

    def reads_ngrams(self) -> bool:
        return self.linear

    def unused_options(self) -> dict[str, str]:
        names = ["pooling", "masking", "hidden_size", "kernel_size", "layer_norm"]
        names += ["schedule", "clip_norm", "average_decay"] + ["encoder"] * (not self.pretrained())
        return super().unused_options() | dict.fromkeys(names * self.linear, "`linear=False`")


class Votes(NamedTuple):
    """The logits, and what each word adds to them by its n-grams and by its states."""

    logits: Logits
    of_ngrams: Float[Array, "texts units classes"]
    of_states: Float[Array, "texts units classes"]


class LinearPredictor:
    """Two players: the `predictor`, and the `scaling` of its summaries, which is fitted once."""

    def __init__(self, config: LinearConfig, problem: Problem) -> None:
        self._config, self._problem, self._encoding = config, problem, config.encoding(problem)
        self._encoder = as_network(self._encoding._replace(cuts=True).network(), config.precision)

    def init(self) -> Params:
        size, logits = self._problem.embedding_size, self._problem.logits
        names = list(_LENGTHS)[: 2 if self._problem.pretrained else 1]
        rows = {"ngrams": self._problem.ngrams} | dict.fromkeys(names, size)
        weights = {name: jnp.zeros((count, logits)) for name, count in rows.items()}
        return {
            "predictor": {"weights": weights, "bias": jnp.zeros(logits)},
            "scaling": {
                name: {"centre": jnp.zeros(size), "factor": jnp.ones(())} for name in names
            },
        }

    def fitted(self, params: Params, batch: Batch) -> Params:
        """The scaling under which this batch's summaries have a mean of 0, and their set length."""
        real, scaling = batch.valid.any(-1, keepdims=True), {}
        count = jnp.maximum(real.sum(), 2)
        trust = 1 + _FEW_ROWS / (self._problem.steps_per_epoch * self._config.batch_size)
        for name, (_, texts) in self.read(params, batch).items():
            centre = jnp.sum(texts * _inverse_length(texts), 0, where=real) / count
            variance = jnp.maximum(1 - centre @ centre, 1e-2) * count / (count - 1)
            factor = trust * _LENGTHS[name] / jnp.sqrt(variance)
            scaling[name] = {"centre": centre, "factor": factor}
        if not isinstance(self._problem.target, SeveralLabels):
            return {"scaling": scaling}
        # Most labels are rare, which a bias that started at 0 would take epochs to learn.
        share = (batch.labels.sum(0, where=real) + 0.5) / (count + 1)
        bias = {"bias": jnp.log(share / (1 - share))}
        return {"scaling": scaling, "predictor": params["predictor"] | bias}

    def read(self, params: Params, batch: Batch, gates: PerUnit | None = None) -> Reads:
        batch = batch._replace(ids=batch.ids[..., :-A_WORD])
        opening = batch._replace(ids=batch.ids[..., :_PIECES_OF_A_VECTOR])
        reads = {"vectors": averaged(embed(params[EMBEDDINGS], opening), batch, gates)}
        if self._problem.pretrained:
            source = self._encoding.embed(params, batch)
            reads["encoder"] = self._encoder.apply({}, source, batch, gates)
        return reads

    def votes(
        self,
        params: Params,
        batch: Batch,
        gates: PerUnit | None,
        reads: Reads,
        key: Key | None = None,
    ) -> Votes:
        weights, packing = params["predictor"]["weights"], batch.packing
        z = batch.valid * (1.0 if gates is None else gates)
        rows, values = tf_idf(params[NGRAMS], batch, z)
        of_ngrams = packing.unpack(jnp.sum(weights["ngrams"][rows] * values[..., None], 2))
        logits, of_states = params["predictor"]["bias"][None] + of_ngrams.sum(1), 0 * of_ngrams
        shares = z / jnp.maximum(z.sum(-1, keepdims=True), 1)
        for number, (name, (words, texts)) in enumerate(reads.items()):
            scaling, shrinking = params["scaling"][name], _inverse_length(texts)
            centre, own = scaling["centre"][None], scaling["factor"] * weights[name]
            summary = (z > 0).any(-1, keepdims=True) * (texts * shrinking - centre)
            own_key = None if key is None else jax.random.fold_in(key, number)
            logits += dropout(own_key, summary, self._config.dropout) @ own
            each = packing.unpack(words @ own) * shrinking[..., None] - (centre @ own)[None]
            of_states += shares[..., None] * each
        return Votes(logits, of_ngrams, of_states)

    def predict(
        self, params: Params, batch: Batch, gates: PerUnit | None, key: Key | None = None
    ) -> Logits:
        return self.votes(params, batch, gates, self.read(params, batch, gates), key).logits

    def output(self, params: Params, batch: Batch, gates: PerUnit | None, scores: PerUnit) -> Any:
        """With several labels a text, it has the votes, from which each gets its own highlight."""
        logits, *parts = self.votes(params, batch, gates, self.read(params, batch, gates))
        output = Output(logits, scores if gates is None else gates, scores)
        if isinstance(self._problem.target, SeveralLabels):
            return VotedOutput(*output, parts[0] + parts[1])
        return output

    def method(self, init: Any, stages: tuple[Stage, ...], explain: Any) -> Method:
        return Method(init, stages, explain, self.predict, cuts=True, fitted=self.fitted)

    def stage(self, name: str, epochs: int) -> Stage:
        """Logistic regression on whole texts, along a path of ever weaker L2 penalties.

        Each epoch has one penalty, and ends near its optimum. The lowest dev loss picks among them.
        """
        config, steps = self._config, self._problem.steps_per_epoch
        path = np.geomspace(*_PENALTIES, 2 * epochs + 1)[1::2] / (steps * config.batch_size)

        def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
            losses = task_losses(self.predict(params, batch, None, key), batch)
            squares = optax.tree.norm(params["predictor"]["weights"], squared=True)
            weight = jnp.asarray(path)[step // steps] + config.weight_decay
            return Terms(losses, {"loss": losses}, penalty=weight * squares / 2)

        first = _FASTER * config.learning_rate * (config.batch_size / 128) ** (1 / 3)
        falling = optax.cosine_decay_schedule(first, steps)
        optimizer = optax.adam(lambda step: falling(step % steps))
        update = Update(("predictor",), as_loss(objective), optimizer)
        return Stage(name, (update,), epochs, by_loss=True, offset=_offset)


def _offset(params: Params, offsets: Float[Array, " classes"]) -> Params:
    own = params["predictor"]
    return params | {"predictor": own | {"bias": own["bias"] + offsets}}


def averaged(words: States, batch: Batch, gates: PerUnit | None) -> Read:
    words = words.astype(jnp.float32)
    return Read(words, weighted_mean(words, batch, batch.valid * (1.0 if gates is None else gates)))


def _inverse_length(vectors: Float[Array, "texts size"]) -> Float[Array, "texts 1"]:
    return jax.lax.rsqrt(jnp.sum(vectors**2, -1, keepdims=True) + 1e-12)
