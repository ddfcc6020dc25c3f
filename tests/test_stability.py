"""The stability metrics, on a model whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from jaxrat.adversarial import top_k_overlap
from jaxrat.core.examples import from_tokens
from jaxrat.core.method import Attended, Method, Problem
from jaxrat.core.parts import scores_of
from jaxrat.data.batching import encode
from jaxrat.data.text.vocabulary import WordVocabulary
from jaxrat.evaluation import stability
from jaxrat.evaluation.inference import Prediction, infer
from jaxrat.pretrained.embeddings import Embeddings
from jaxrat.pretrained.neighbours import swap_words

WORDS = ["film", "Film", "movie", "good", "great", "!"]
TABLE = np.float32([[0, 0], [0, 0], [1, 0], [1, 0], [1, 0.2], [0, 1], [0.1, 1], [1, 0.01]])
EMBEDDINGS = Embeddings(WordVocabulary(WORDS), TABLE)


def attend(params, batch, shift):
    """The log odds are 1 plus the sum of the first coordinates' shifts. The second are scores."""
    odds = 1 + (shift[..., 0] * batch.valid).sum(-1)
    attention = jax.nn.softmax(shift[..., 1], where=batch.valid)
    return Attended(jnp.stack([0 * odds, odds], -1), attention)


def test_each_metric_matches_its_closed_form():
    examples = [from_tokens(["good"] * 10, 0)] * 600

    def predict(data):
        still = jax.jit(lambda b: attend({}, b, jnp.zeros((*b.valid.shape, 2))))
        return infer(lambda batch: stability.as_output(still(batch)), data)

    method, problem = Method(None, (), None, attend=attend), Problem(2, 2, 1, deviation=0.5)
    measure = stability.Stability(method, {}, {}, problem, EMBEDDINGS)
    clean = predict(encode(examples, EMBEDDINGS.vocabulary))
    found = scores_of(measure.measures(examples, clean, predict, 1))
    found |= measure.attack_scores(encode(examples[:9], EMBEDDINGS.vocabulary), clean[:9])

    sigma, p = 0.05, 1 / (1 + np.exp(-1))
    assert found["attention_entropy"] == pytest.approx(1)
    # To second order, the JSD is an eighth of the scores' variance under the attention.
    assert found["attention_jsd"] == pytest.approx(0.9 * sigma**2 / 8, rel=0.06)
    mean_change = sigma * np.sqrt(10) * np.sqrt(2 / np.pi)
    assert found["prediction_tvd"] == pytest.approx(p * (1 - p) * mean_change, rel=0.08)
    radius = sigma * np.sqrt(20)
    worst = p - 1 / (1 + np.exp(radius * np.sqrt(10) - 1))
    assert found["prediction_tvd_pgd"] == pytest.approx(worst, rel=0.1)
    assert found["attention_jsd_pgd"] == pytest.approx(radius**2 / 10 / 8, rel=0.1)
    flipping = np.mean([1 / np.sqrt(k) for k in (1, 2, 5)]) / (0.5 * np.sqrt(2))
    assert flipping <= found["sensitivity"] <= 1.25 * flipping


def test_divergence_and_overlap_agree_with_other_code():
    rows = np.random.default_rng(0).dirichlet(np.ones(12), (2, 20))
    one, other = ([Prediction(np.zeros(2), row, row) for row in side] for side in rows)
    found = stability.compare_models(one, other)
    assert found["attention_jsd_against"] == pytest.approx(
        np.mean(jensenshannon(*rows, axis=1) ** 2)
    )
    assert found["topk_overlap_against"] == pytest.approx(jax.jit(top_k_overlap)(*rows, 7).mean())


def test_a_swap_takes_the_nearest_other_word_and_leaves_signs_and_unknown_words():
    examples = [from_tokens(text.split(), 0) for text in ("FILM ! good zzz", "?", "")]
    assert [e.text for e in swap_words(examples, EMBEDDINGS, 5)] == ["movie ! great zzz", "?", ""]
    [one] = swap_words(examples[:1], EMBEDDINGS, 1)
    assert one.text in ("movie ! good zzz", "FILM ! great zzz")
