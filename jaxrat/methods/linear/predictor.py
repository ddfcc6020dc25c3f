"""A linear predictor, over a text's n-grams and its words' states. This is ours.

    logits = bias + U tf_idf(kept words) + V mean(their vectors) + W mean(their encoder states)

Each of the three inputs is scaled to a set length, so the logits are a sum of the kept words'
votes, over scales that depend on the kept words alone. The frozen encoder, if there is one, reads
each passage by itself, and no n-gram crosses from one passage to the next.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxrat.core.batch import Batch
from jaxrat.core.groups import Groups, groups_of, texts_of
from jaxrat.core.method import EMBEDDINGS, FROZEN, NGRAMS, Problem, Stage, Update, task_losses
from jaxrat.core.options import Condition, Conflict, Needs, option, rules
from jaxrat.core.targets import Ratings
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Step
from jaxrat.data.text.ngrams import BUCKETS, NGRAMS_PER_WORD, NgramTable, pair_bucket
from jaxrat.methods.classifier import TUNABLE_LAYERS, pretrained_model, tuned_layers
from jaxrat.methods.training import TrainingConfig
from jaxrat.nets.layers import embed
from jaxrat.objectives.objective import Terms, as_loss
from jaxrat.pretrained.dropout import dropout
from jaxrat.pretrained.transformer import EncoderStates, SharedWeights, word_states

# The strongest and the weakest L2 penalty to try, in units of scikit-learn's 1 / C.
_PENALTIES = (5.0, 0.02)
# The length of each summary, where the n-grams have a length of 1.
_LENGTHS = {"vectors": 0.6, "encoder": 0.8}
_FEW_ROWS = 100  # With so few rows, most n-grams are unseen, so the summaries count twice.
# Inputs so short need large weights. This factor on the learning rate is for batches of 128.
_RATE_FACTOR = 6
_PIECES_OF_A_VECTOR = 4
_SQUARED_ERROR_SCALE = 20.0  # A cross-entropy is about that many times a squared error.
_PHRASE_WINDOW = 128

Kept = Bool[Array, "texts units"]
Predict = Callable[[Params, Extra, Batch, Key], Logits]
States = dict[str, Float[Array, "steps rows size"]]  # The keys are as in `_LENGTHS`.
PooledStates = dict[str, EncoderStates]  # The words' states, and as `texts` each group's mean.

# This floor keeps a few words that say little from being scaled up to a firm answer.
_LEAST_SQUARED_NORM = 1.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinearConfig(TrainingConfig):
    encoder: str | None = option(None, "The frozen hf:MODEL that reads each passage, if any does.")
    finetune: str = option(
        "none",
        "No layer of the `encoder` can learn.",
        TUNABLE_LAYERS,
        needs=[Condition(pretrained_model, "an `encoder`")],
    )

    RULES = rules(
        Needs(
            Condition(pretrained_model, "`encoder='hf:MODEL'` and `finetune='none'`"), ["precision"]
        ),
        Conflict(
            lambda c: c.encoder and pretrained_model(c) is None,
            "`encoder={config.encoder!r}` needs `linear=False`.",
        ),
        Conflict(
            lambda c: tuned_layers(c) != 0,
            "`finetune={config.finetune!r}` needs `encoder='hf:MODEL'`, without `linear`, whose "
            "encoder is frozen.",
        ),
        Conflict(lambda c: c.train_embeddings, "`train_embeddings` needs `linear=False`."),
    )


def window_for(passage: str, positions: int) -> int:
    """Returns the most pieces that the encoder reads at once. Phrases are quicker in short rows."""
    return positions if passage == "text" else min(positions, _PHRASE_WINDOW)


class Votes(NamedTuple):
    """Each group's vote, and each word's part of that by its n-grams and by its states."""

    groups: Float[Array, "groups logits"]
    of_ngrams: Float[Array, "steps rows logits"]
    of_states: Float[Array, "steps rows logits"]


class LinearPredictor:
    """Two players: the `predictor`, and the `scaling` of its summaries, which is fitted once."""

    def __init__(self, config: TrainingConfig, problem: Problem, passage: str = "text") -> None:
        """`passage` is what the encoder reads at a time: a phrase, a sentence or the text."""
        self._config, self._problem, self._passage = config, problem, passage
        self.loss_scale = _SQUARED_ERROR_SCALE if isinstance(problem.target, Ratings) else 1.0
        self.summaries = {"vectors": problem.embedding_size}  # The size of each summary.
        if problem.pretrained:
            self.summaries["encoder"] = problem.pretrained.size

    def init(self) -> Params:
        sizes, logits = self.summaries.items(), self._problem.logits
        shapes = {"ngrams": self._problem.ngrams} | {name: (size, logits) for name, size in sizes}
        weights = {name: jnp.zeros(shape) for name, shape in shapes.items()}
        scaling = {
            name: {"centre": jnp.zeros(size), "factor": jnp.ones(())} for name, size in sizes
        }
        return {
            "predictor": {"weights": weights, "bias": jnp.zeros(logits)},
            "scaling": scaling,
        }

    def fitted(self, params: Params, batch: Batch) -> Params:
        """Fits the initial feature scaling to a batch, and the bias for multi-label or ratings."""
        fitted = {"scaling": self.scaling_for(params, batch, texts_of(batch))}
        if self._problem.target.has_classes:
            return fitted
        # Most labels are rare, which a bias that started at 0 would take epochs to learn.
        mean = (batch.labels.sum(0, where=batch.real[:, None]) + 0.5) / (batch.real.sum() + 1)
        return fitted | {"predictor": params["predictor"] | {"bias": jnp.log(mean / (1 - mean))}}

    def scaling_for(self, params: Params, batch: Batch, groups: Groups) -> Params:
        """Returns the scaling that gives the groups' summaries a mean of 0 and a set length."""
        real, scaling = groups.total(groups.cells >= 0)[:, None] > 0, {}
        count = jnp.maximum(real.sum(), 2)
        trust = 1 + _FEW_ROWS / (self._problem.steps_per_epoch * self._config.batch_size)
        for name, read in pool_states(
            self.states(params, batch), batch, groups, batch.valid
        ).items():
            centre = jnp.sum(unit_length(read.texts), 0, where=real) / count
            variance = jnp.maximum(1 - centre @ centre, 1e-2) * count / (count - 1)
            factor = trust * _LENGTHS[name] / jnp.sqrt(variance)
            scaling[name] = {"centre": centre, "factor": factor}
        return scaling

    def passages(self, batch: Batch) -> Groups:
        # Under an encoder, the batch has room for each passage's two special tokens.
        cells_a_passage = 3 if self._problem.pretrained else 1
        return groups_of(batch, batch.sentences, batch.packing.sources.size // cells_a_passage + 1)

    def states(self, params: Params, batch: Batch, kept: Kept | None = None) -> States:
        """Returns the words' vectors and encoder states.

        The encoder reads only the `kept` words.
        """
        opening = batch._replace(ids=batch.ids[..., :-NGRAMS_PER_WORD][..., :_PIECES_OF_A_VECTOR])
        states = {"vectors": embed(params[EMBEDDINGS], opening).astype(jnp.float32)}
        if self._problem.pretrained:
            states["encoder"] = self.encoded(params, batch, kept)
        return states

    def encoded(
        self, params: Params, batch: Batch, kept: Kept | None = None
    ) -> Float[Array, "steps rows size"]:
        """Returns the encoder's states.

        Training caches whole passages' states in `batch.frozen`.
        """
        if batch.frozen is not None and kept is None:
            places = (jnp.cumsum(batch.valid) - 1).reshape(batch.valid.shape)
            return batch.frozen[batch.packing.pack(places)].astype(jnp.float32)
        sizes, passage = self._problem.pretrained, self._passage
        assert sizes
        weights = jax.tree.map(lambda x: x.astype(self._config.precision), params[FROZEN])
        source = SharedWeights(params[EMBEDDINGS], weights)
        pieces = batch.ids[..., :-NGRAMS_PER_WORD]
        kept, window = batch.valid if kept is None else kept, window_for(passage, sizes.positions)
        passages = self.passages(batch)
        return word_states(sizes, source, batch._replace(ids=pieces), passages, kept, window)

    def votes(
        self,
        params: Params,
        batch: Batch,
        groups: Groups,
        kept: Kept,
        pooled: PooledStates,
        key: Key | None = None,
    ) -> Votes:
        """Returns what each group's kept words would add to the bias, if they were a text."""
        weights, table = params["predictor"]["weights"], params[NGRAMS]
        ngrams = tf_idf(table, batch, groups, kept)
        of_ngrams = ngram_votes(table, weights["ngrams"], *ngrams, self._problem.logits)
        votes, of_states = groups.total(of_ngrams), jnp.zeros_like(of_ngrams)
        for number, (name, read) in enumerate(pooled.items()):
            scaling = params["scaling"][name]
            noise = None if key is None else jax.random.fold_in(key, number)
            summaries = dropout(noise, standardise(scaling, read.texts), self._config.dropout)
            votes += summaries @ weights[name]
            scaled = scaling["factor"] * weights[name]
            each = (read.words @ scaled) * _inverse_length(read.texts)[groups.cells]
            of_states += each - (scaling["centre"] @ scaled)[None, None]
        voting = groups.total(batch.packing.pack(kept))[:, None] > 0
        return Votes(voting * votes, of_ngrams, _shares(batch, groups, kept) * of_states)

    def answer(
        self, params: Params, batch: Batch, kept: Kept, states: States, key: Key | None = None
    ) -> tuple[Logits, Float[Array, "texts units logits"]]:
        """Returns the logits, and what each word adds to them."""
        texts = texts_of(batch)
        votes = self.votes(params, batch, texts, kept, pool_states(states, batch, texts, kept), key)
        of_words = batch.packing.unpack(votes.of_ngrams + votes.of_states)
        return params["predictor"]["bias"][None] + votes.groups, of_words

    def predict(self, params: Params, batch: Batch, gates: PerUnit | None) -> Logits:
        kept = batch.valid if gates is None else batch.valid & (gates > 0)
        states = self.states(params, batch, None if gates is None else kept)
        return self.answer(params, batch, kept, states)[0]

    def stage(
        self, name: str, epochs: int, player: str = "predictor", predict: Predict | None = None
    ) -> Stage:
        """Returns a stage that fits the predictor along an L2 path, by default on every word.

        Each epoch has one penalty, and ends near its optimum. The lowest dev loss picks among them.
        """
        config, steps = self._config, self._problem.steps_per_epoch
        path = np.geomspace(*_PENALTIES, 2 * epochs + 1)[1::2] / (steps * config.batch_size)

        def on_every_word(params: Params, extra: Extra, batch: Batch, key: Key) -> Logits:
            return self.answer(params, batch, batch.valid, self.states(params, batch), key)[0]

        def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
            losses = task_losses((predict or on_every_word)(params, extra, batch, key), batch)
            squares = optax.tree.norm(params[player]["weights"], squared=True)
            weight = jnp.asarray(path)[step // steps] + config.weight_decay
            return Terms(self.loss_scale * losses, {"loss": losses}, penalty=weight * squares / 2)

        first = _RATE_FACTOR * config.learning_rate * (config.batch_size / 128) ** (1 / 3)
        falling, norm = optax.cosine_decay_schedule(first, steps), config.clip_norm
        optimizer = optax.chain(
            optax.clip_by_global_norm(norm) if norm else optax.identity(),
            optax.adam(lambda step: falling(step % steps)),
        )
        update = Update((player,), as_loss(objective), optimizer)
        return Stage(name, (update,), epochs, by_loss=True)


def pool_states(states: States, batch: Batch, groups: Groups, kept: Kept) -> PooledStates:
    shares = _shares(batch, groups, kept)
    return {
        name: EncoderStates(words, groups.total(shares * words)) for name, words in states.items()
    }


def standardise(scaling: Params, summaries: Float[Array, "n size"]) -> Float[Array, "n size"]:
    return scaling["factor"] * (unit_length(summaries) - scaling["centre"][None])


def unit_length(vectors: Float[Array, "*n size"]) -> Float[Array, "*n size"]:
    return vectors * _inverse_length(vectors)


def _shares(batch: Batch, groups: Groups, kept: Kept) -> Float[Array, "steps rows 1"]:
    """Returns each word's weight in the mean over its group's kept words."""
    packed = batch.packing.pack(kept)
    return (packed / jnp.maximum(groups.total(packed), 1)[groups.cells])[..., None]


def _inverse_length(vectors: Float[Array, "*n size"]) -> Float[Array, "*n 1"]:
    return jax.lax.rsqrt(jnp.sum(vectors**2, -1, keepdims=True) + 1e-12)


def tf_idf(
    table: NgramTable, batch: Batch, groups: Groups, kept: Bool[Array, "texts units"]
) -> tuple[Int[Array, "steps rows ngrams"], Float[Array, "steps rows ngrams"]]:
    """Returns the TF-IDF of the kept words' n-grams, as if the other words had been cut out.

    It gives each n-gram's row of weights, and its value. A group's squared values sum to 1.

    A word's first n-gram is the pair that it makes with the kept word before it in its passage.
    """
    pack, hashes = batch.packing.pack, (-batch.ids[..., -NGRAMS_PER_WORD:]).astype(jnp.uint32)
    previous = jnp.pad(_last_kept_place(kept), [(0, 0), (1, 0)], constant_values=-1)[:, :-1]
    neighbours = jnp.take_along_axis(batch.sentences, previous, axis=1) == batch.sentences
    paired = pack(neighbours & (previous >= 0))[..., None]
    before, ngrams = pack(jnp.take_along_axis(hashes[..., 0], previous, axis=1)), pack(hashes)
    word = ngrams[..., :1]
    buckets = jnp.concatenate([pair_bucket(before[..., None], word), ngrams % BUCKETS], -1)
    counted = jnp.concatenate([paired & (word > 0), ngrams > 0], -1) & pack(kept)[..., None]
    rows = jnp.asarray(table.rows)[buckets]
    values = counted * jnp.asarray(table.values)[rows]
    squares = jnp.maximum(groups.total(jnp.sum(values**2, -1)), _LEAST_SQUARED_NORM)
    return rows, values * jax.lax.rsqrt(squares)[groups.cells][..., None]


def ngram_votes(
    table: NgramTable,
    weights: Float[Array, "ngram_rows slots"],
    rows: Int[Array, "steps rows ngrams"],
    values: Float[Array, "steps rows ngrams"],
    logits: int,
) -> Float[Array, "steps rows logits"]:
    """Returns what each word's n-grams add to each logit."""
    terms = weights[rows] * values[..., None]
    if table.classes is None:
        return terms.sum(2)
    step, row = (jax.lax.broadcasted_iota(jnp.int32, terms.shape, axis) for axis in (0, 1))
    votes = jnp.zeros((*rows.shape[:2], logits))
    return votes.at[step, row, jnp.asarray(table.classes)[rows]].add(terms)


def _last_kept_place(kept: Bool[Array, "texts units"]) -> Int[Array, "texts units"]:
    """Returns the place of the last kept word up to each word, or -1."""
    places = jax.lax.broadcasted_iota(jnp.int32, kept.shape, 1)
    return jax.lax.cummax(jnp.where(kept, places, -1), axis=1)
