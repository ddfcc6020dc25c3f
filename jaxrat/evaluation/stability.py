"""How far an attention model's weights and prediction move when its input does.

Every method gets the same noise, attacks and swaps: they depend on the texts and the vectors alone.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from scipy.special import entr, rel_entr

from jaxrat.adversarial import pgd
from jaxrat.core.batch import Batch
from jaxrat.core.examples import Example, fixed_sample
from jaxrat.core.method import Attended, Extra, Method, Output, Params, Problem, Shift
from jaxrat.core.precision import jit
from jaxrat.data.batching import Encoded, encode, inference_batches
from jaxrat.data.text.embeddings import Embeddings
from jaxrat.data.text.swaps import swapped
from jaxrat.evaluation import faithfulness
from jaxrat.evaluation.agreement import Masks, Scores
from jaxrat.evaluation.inference import Prediction, infer

NOISE = 0.1  # Of the table's deviation.
TOP_K = 7
ATTACK_STEPS = 5
SENSITIVITY_SHARES = (0.1, 0.2, 0.5)
# The search for the least radius that flips a class, in lengths of a word vector.
SMALLEST, LARGEST, HALVINGS, SEARCH_STEPS = 2.0**-6, 2.0**3, 6, 2

Attend = Callable[[Params, Batch, Shift], Attended]
Predictions = Sequence[Prediction]


def differences(one: Predictions, other: Predictions, suffix: str = "") -> dict[str, float]:
    """The means over texts of the attentions' JSD, in nats, and of the predictions' TVD."""
    p, q = faithfulness.probabilities_of(one), faithfulness.probabilities_of(other)
    divergences = [jsd(a.scores, b.scores) for a, b in zip(one, other, strict=True)]
    return {
        f"attention_jsd{suffix}": float(np.mean(divergences)),
        f"prediction_tvd{suffix}": float(np.abs(p - q).sum(-1).mean() / 2),
    }


def jsd(p: Float[np.ndarray, " units"], q: Float[np.ndarray, " units"]) -> float:
    p, q = p.astype(float), q.astype(float)  # Single precision would drown a small divergence.
    return float(np.sum(rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)) / 2)


def overlap(one: Predictions, other: Predictions) -> float:
    """`adversarial.top_k_overlap`, averaged over the texts that have words."""
    shares = [
        faithfulness.top_words(b.scores, TOP_K)[faithfulness.top_words(a.scores, TOP_K)].mean()
        for a, b in zip(one, other, strict=True)
        if len(a.scores)
    ]
    return float(np.mean(shares or 1))


def entropy(predictions: Predictions) -> float:
    """As a share of that of even attention, over the texts of two words or more."""
    rows = [p.scores for p in predictions if len(p.scores) > 1]
    return float(np.mean([entr(row).sum() / np.log(len(row)) for row in rows] or 1))


def as_output(attended: Attended) -> Output:
    return Output(attended.logits, attended.attention, attended.attention)


def compared(one: Predictions, other: Predictions) -> dict[str, float]:
    """Two models on the same texts."""
    return differences(one, other, "_against") | {"topk_overlap_against": overlap(one, other)}


class Stability:
    """Measures a method that has `attend`."""

    def __init__(
        self, method: Method, params: Params, extra: Extra, problem: Problem, embeddings: Embeddings
    ) -> None:
        assert method.attend
        self._embeddings, self._size = embeddings, problem.embedding_size
        self._deviation, attend = problem.deviation, method.attend
        noisy = jit(functools.partial(_noisy, method.attend, problem))
        attacked = jit(
            functools.partial(_attacked, method.attend, self._size), static_argnames="on_attention"
        )
        self._noisy, self._attack = (functools.partial(f, params) for f in (noisy, attacked))
        self._teach = None
        if "teacher" in extra:
            read = jit(lambda params, batch: as_output(attend(params, batch, None)))
            self._teach = functools.partial(read, params | extra["teacher"])

    def scores(
        self,
        examples: Sequence[Example],
        clean: Predictions,
        predict: faithfulness.Predict,
        swaps: int,
        limit: int,
    ) -> dict[str, float]:
        """Attacks cost many passes, so they are made on a fixed sample of `limit` texts."""
        vocabulary = self._embeddings.vocabulary
        data = encode(examples, vocabulary)
        reworded = predict(encode(swapped(examples, self._embeddings, swaps), vocabulary))
        found = {"attention_entropy": entropy(clean)}
        if self._teach:
            found["topk_overlap"] = overlap(clean, infer(self._teach, data))
        found |= differences(clean, self.under_noise(data)) | differences(clean, reworded, "_swap")
        if not limit:
            return found
        data, clean = encode(fixed_sample(examples, limit), vocabulary), fixed_sample(clean, limit)
        rng = np.random.RandomState(0)
        ranks = {"": [p.scores for p in clean], "_random": [rng.rand(n) for n in data.lengths]}
        found |= self.under_attack(data, clean)
        return found | {
            f"sensitivity{k}": self.sensitivity(data, clean, v) for k, v in ranks.items()
        }

    def under_noise(self, data: Encoded) -> list[Prediction]:
        keys = _keys()
        return infer(lambda batch: self._noisy(batch, next(keys)), data)

    def under_attack(self, data: Encoded, clean: Predictions) -> dict[str, float]:
        """Each metric has its own attack, whose length is the noise's."""
        radii = NOISE * self._deviation * np.sqrt(np.maximum(data.lengths, 1) * self._size)
        words = [np.ones(length, bool) for length in data.lengths]
        on_prediction, on_attention = (
            differences(clean, self._attacking(data, words, radii, target, ATTACK_STEPS), "_pgd")
            for target in (False, True)
        )
        return on_prediction | {"attention_jsd_pgd": on_attention["attention_jsd_pgd"]}

    def sensitivity(self, data: Encoded, clean: Predictions, scores: Scores) -> float:
        """The least shift of the best-scored words that flips the class (Yin et al., 2022)."""
        labels, found = [prediction.label for prediction in clean], []
        for share in SENSITIVITY_SHARES:
            words = faithfulness.top_shares(scores, share)
            low, high = (np.full(len(labels), bound) for bound in (SMALLEST, LARGEST))
            for _ in range(HALVINGS):
                middle = np.sqrt(low * high)
                radii = middle * self._deviation * np.sqrt(self._size)
                attacked = self._attacking(data, words, radii, False, SEARCH_STEPS)
                flips = np.not_equal([prediction.label for prediction in attacked], labels)
                low, high = np.where(flips, low, middle), np.where(flips, middle, high)
            found.append(high)
        return float(np.mean(found))

    def _attacking(
        self, data: Encoded, words: Masks, radii: np.ndarray, on_attention: bool, steps: int
    ) -> list[Prediction]:
        keys, members = _keys(), (texts for texts, _ in inference_batches(data))

        def attack(batch: Batch) -> Output:
            free, limits = np.zeros(batch.valid.shape, bool), np.ones(len(batch.real), np.float32)
            for row, text in enumerate(next(members)):
                free[row, : len(words[text])], limits[row] = words[text], radii[text]
            return self._attack(batch, next(keys), free, limits, steps, on_attention=on_attention)

        return infer(attack, data)


def _keys() -> Iterator[PRNGKeyArray]:
    return map(functools.partial(jax.random.key, impl="threefry2x32"), itertools.count())


def _noisy(
    attend: Attend, problem: Problem, params: Params, batch: Batch, key: PRNGKeyArray
) -> Output:
    noise = jax.random.normal(key, (*batch.packing.sources.shape, problem.embedding_size))
    return as_output(attend(params, batch, batch.packing.unpack(NOISE * problem.deviation * noise)))


def _attacked(
    attend: Attend,
    size: int,
    params: Params,
    batch: Batch,
    key: PRNGKeyArray,
    free: Bool[Array, "texts units"],
    radii: Float[Array, " texts"],
    steps: int,
    on_attention: bool,
) -> Output:
    still = jnp.zeros((*free.shape, size))
    logits, p = attend(params, batch, still)
    predicted = jax.nn.one_hot(logits.argmax(-1), logits.shape[-1], dtype=bool)

    def harm(shift: Shift) -> Float[Array, " texts"]:
        logits, q = attend(params, batch, shift)
        if on_attention:
            mixture = (p + q) / 2
            return jnp.sum(sum(x * jnp.log((x + 1e-12) / (mixture + 1e-12)) for x in (p, q)), -1)
        # The predicted class's log odds, whose slope does not fade with the model's confidence.
        return jax.nn.logsumexp(logits, -1, where=~predicted) - logits.sum(-1, where=predicted)

    # A divergence has no slope at 0, so only its attack needs a random start.
    shift = pgd(
        key if on_attention else None, harm, still, radii, steps=steps, mask=free[..., None]
    )
    return as_output(attend(params, batch, shift))
