"""Measures how far an attention model's weights and prediction move when its input does.

Every method gets the same noise, attacks and swaps: they depend only on the texts and vectors.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import entr

from jaxrat import metrics
from jaxrat.adversarial import pgd
from jaxrat.core.batch import Batch
from jaxrat.core.examples import Example
from jaxrat.core.method import Attended, Method, Output, Problem
from jaxrat.core.parts import Measures, Parts, parts, scores_of
from jaxrat.core.precision import jit
from jaxrat.core.targets.calibration import Calibration
from jaxrat.core.types import Extra, Params, Shift
from jaxrat.data.batching import Encoded, encode
from jaxrat.evaluation import faithfulness
from jaxrat.evaluation.inference import Masks, Prediction, Scores, batched, infer, logits_of
from jaxrat.pretrained.embeddings import Embeddings
from jaxrat.pretrained.neighbours import swap_words

NOISE = 0.1  # This is a share of the word vectors' standard deviation.
TOP_K = 7
ATTACK_STEPS = 5
SENSITIVITY_SHARES = (0.1, 0.2, 0.5)
# A bisection finds the least radius that flips a class. Radii are in lengths of a word vector.
SMALLEST, LARGEST, HALVINGS, SEARCH_STEPS = 2.0**-6, 2.0**3, 6, 2

_JSD, _TVD = "attention_jsd", "prediction_tvd"
NAMES = ("attention_entropy", "topk_overlap", _JSD, _TVD, f"{_JSD}_swap", f"{_TVD}_swap")
ATTACK_METRICS = (f"{_JSD}_pgd", f"{_TVD}_pgd", "sensitivity", "sensitivity_random")

Attend = Callable[[Params, Batch, Shift], Attended]
Predictions = Sequence[Prediction]


def _distances(one: Predictions, other: Predictions) -> tuple[Parts, Parts]:
    """Returns each text's JSD between the attentions, in nats, and TVD between the predictions."""
    divergences = batched(metrics.jensen_shannon, _weights(one), _weights(other))
    p, q = faithfulness.probabilities_of(one), faithfulness.probabilities_of(other)
    return parts(divergences), parts(metrics.total_variation(p, q))


def differences(one: Predictions, other: Predictions, suffix: str = "") -> dict[str, float]:
    """Returns the mean JSD between the attentions, and the mean TVD between the predictions."""
    return scores_of(dict(zip((_JSD, _TVD), _distances(one, other), strict=True)), suffix)


def overlap(one: Predictions, other: Predictions) -> float:
    """Returns the top-k overlap, averaged over the texts that have words."""
    top_k_overlap = functools.partial(metrics.top_k_overlap, k=TOP_K)
    shares = batched(top_k_overlap, _weights(one), _weights(other))
    return float(np.mean([x for x, p in zip(shares, one, strict=True) if len(p.scores)] or 1))


def _weights(predictions: Predictions) -> Scores:
    return [prediction.scores for prediction in predictions]


def entropy(predictions: Predictions) -> float:
    """Returns the mean entropy of attention as a share of its maximum, skipping one-word texts."""
    rows = [p.scores for p in predictions if len(p.scores) > 1]
    return float(np.mean([entr(row).sum() / np.log(len(row)) for row in rows] or 1))


def as_output(attended: Attended) -> Output:
    return Output(attended.logits, attended.attention, attended.attention)


def compare_models(one: Predictions, other: Predictions) -> dict[str, float]:
    """Returns how far two models' attentions and predictions differ on the same texts."""
    return differences(one, other, "_against") | {"topk_overlap_against": overlap(one, other)}


class Stability:
    """Measures the stability of a method that has `attend`."""

    def __init__(
        self, method: Method, params: Params, extra: Extra, problem: Problem, embeddings: Embeddings
    ) -> None:
        assert method.attend
        self._embeddings, self._size = embeddings, problem.embedding_size
        self._deviation, attend = problem.deviation, method.attend
        self._noisy = functools.partial(
            jit(functools.partial(_attend_under_noise, attend, problem)), params
        )
        self._target = problem.target
        attack = functools.partial(
            _attend_under_attack, attend, self._size, self._target.calibration
        )
        self._attack_batch = functools.partial(jit(attack, static_argnames="on_attention"), params)
        self._teacher = None
        if "teacher" in extra:
            read = jit(lambda params, batch: as_output(attend(params, batch, None)))
            self._teacher = functools.partial(read, params | extra["teacher"])

    def measures(
        self,
        examples: Sequence[Example],
        clean: Predictions,
        predict: faithfulness.Predict,
        swaps: int,
    ) -> Measures:
        """Returns the metrics in `NAMES`. Only a student has a top-k overlap, with its teacher."""
        vocabulary = self._embeddings.vocabulary
        data = encode(examples, vocabulary)
        reworded = predict(encode(swap_words(examples, self._embeddings, swaps), vocabulary))
        shared = overlap(clean, infer(self._teacher, data)) if self._teacher else None
        distances = *_distances(clean, self.under_noise(data)), *_distances(clean, reworded)
        found = zip(NAMES, (entropy(clean), shared, *distances), strict=True)
        return {name: measure for name, measure in found if measure is not None}

    def attack_scores(self, data: Encoded, clean: Predictions) -> dict[str, float]:
        """Returns the `ATTACK_METRICS`. Each distance gets an attack with the norm of the noise."""
        radii = NOISE * self._deviation * np.sqrt(np.maximum(data.lengths, 1) * self._size)
        words = [np.ones(length, bool) for length in data.lengths]
        (divergence, _), (_, distance) = (
            _distances(
                clean, self._infer_under_attack(data, words, radii, on_attention, ATTACK_STEPS)
            )
            for on_attention in (True, False)
        )
        rng = np.random.RandomState(0)
        ranks = _weights(clean), [rng.rand(length) for length in data.lengths]
        shifts = (self.sensitivity(data, clean, scores) for scores in ranks)
        return scores_of(dict(zip(ATTACK_METRICS, (divergence, distance, *shifts), strict=True)))

    def under_noise(self, data: Encoded) -> list[Prediction]:
        keys = _keys()
        return infer(lambda batch: self._noisy(batch, next(keys)), data)

    def sensitivity(self, data: Encoded, clean: Predictions, scores: Scores) -> float:
        """Returns the least shift of the best words that flips the class (Yin et al., 2022)."""
        labels, found = self._target.predicted(logits_of(clean)), []
        for share in SENSITIVITY_SHARES:
            words = faithfulness.top_shares(scores, share)
            low, high = (np.full(len(labels), bound) for bound in (SMALLEST, LARGEST))
            for _ in range(HALVINGS):
                middle = np.sqrt(low * high)
                radii = middle * self._deviation * np.sqrt(self._size)
                attacked = self._infer_under_attack(data, words, radii, False, SEARCH_STEPS)
                flips = self._target.predicted(logits_of(attacked)) != labels
                low, high = np.where(flips, low, middle), np.where(flips, middle, high)
            found.append(high)
        return float(np.mean(found))

    def _infer_under_attack(
        self, data: Encoded, words: Masks, radii: np.ndarray, on_attention: bool, steps: int
    ) -> list[Prediction]:
        limits, keys = np.concatenate(words) * np.repeat(radii, data.lengths), _keys()
        attack = functools.partial(self._attack_batch, steps=steps, on_attention=on_attention)
        return infer(lambda batch: attack(batch, next(keys)), data._replace(importance=limits))


def _keys() -> Iterator[PRNGKeyArray]:
    return map(functools.partial(jax.random.key, impl="threefry2x32"), itertools.count())


def _attend_under_noise(
    attend: Attend, problem: Problem, params: Params, batch: Batch, key: PRNGKeyArray
) -> Output:
    noise = jax.random.normal(key, (*batch.packing.sources.shape, problem.embedding_size))
    return as_output(attend(params, batch, batch.packing.unpack(NOISE * problem.deviation * noise)))


def _attend_under_attack(
    attend: Attend,
    size: int,
    calibration: Calibration,
    params: Params,
    batch: Batch,
    key: PRNGKeyArray,
    steps: int,
    on_attention: bool,
) -> Output:
    """Attends under a PGD attack. A word's `importance` is the radius, or 0 if it may not move."""
    assert batch.importance is not None
    free = batch.importance > 0
    radii = jnp.where(free.any(-1), batch.importance.max(-1), 1)  # `pgd` needs radii above 0.
    still = jnp.zeros((*free.shape, size))
    logits, p = attend(params, batch, still)
    thresholds = jnp.broadcast_to(jnp.asarray(calibration.thresholds), logits.shape)
    predicted = jax.nn.one_hot((logits - thresholds).argmax(-1), logits.shape[-1], dtype=bool)

    def harm(shift: Shift) -> Float[Array, " texts"]:
        logits, q = attend(params, batch, shift)
        if on_attention:
            mixture = (p + q) / 2
            return jnp.sum(sum(x * jnp.log((x + 1e-12) / (mixture + 1e-12)) for x in (p, q)), -1)
        # The attack lowers the class's log-odds, whose slope does not fade with confidence.
        logits -= thresholds
        return jax.nn.logsumexp(logits, -1, where=~predicted) - logits.sum(-1, where=predicted)

    # A divergence has no slope at 0, so only its attack needs a random start.
    start = key if on_attention else None
    shift = pgd(start, harm, still, radii, steps=steps, mask=free[..., None])
    return as_output(attend(params, batch, shift))
