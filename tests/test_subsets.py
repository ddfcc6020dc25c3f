"""Top-k samplers and hard concrete."""

import itertools
import math
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify
from scipy.special import expit

from jaxrat import distributions, samplers
from jaxrat.samplers import top_k

KEY = jax.random.key(0)


def subset_probabilities(logits, k):
    """By enumeration of every order of drawing."""
    weights, found = np.exp(np.array(logits, np.float64)), {}
    for order in itertools.permutations(range(len(weights)), k):
        left = weights.sum() - np.cumsum([0, *weights[list(order[:-1])]])
        subset = tuple(float(i in order) for i in range(len(weights)))
        found[subset] = found.get(subset, 0) + np.prod(weights[list(order)] / left)
    return found


@pytest.fixture
def rows():
    """Scores with ties, a k for each row, and holes in the valid units."""
    rng = np.random.default_rng(0)
    scores = rng.integers(-2, 3, (300, 7)).astype(np.float32)
    scores[rng.random(scores.shape) < 0.1] = -np.inf
    return scores, rng.integers(0, 10, 300), rng.random((300, 7)) < rng.random((300, 1))


def test_top_k_matches_a_plain_sort(rows):
    masks = jax.jit(samplers.top_k_mask)(*rows)
    for mask, scores, k, valid in zip(np.asarray(masks), *rows, strict=True):
        ranked = sorted(np.flatnonzero(valid), key=lambda i, scores=scores: -scores[i])
        assert np.flatnonzero(mask).tolist() == sorted(ranked[:k])


def test_ties_and_short_rows():
    assert samplers.top_k_mask(jnp.zeros(6), 3).sum() == 3
    valid = jnp.array([True, True, False])
    assert samplers.top_k_mask(jnp.array([0, 0, 9]), 10, valid).tolist() == [1, 1, 0]


def test_relaxed_draws_are_bounded_sum_to_k_and_have_finite_gradients(rows):
    logits, k, valid = rows

    @jax.jit
    def draw(*inputs):
        z, pull_back = jax.vjp(lambda x, t: samplers.relaxed_top_k(KEY, x, k, t, valid), *inputs)
        return z, pull_back(jax.random.normal(KEY, z.shape))

    for temperature in (1e-3, 0.5, 50.0):
        z, slopes = jax.device_get(draw(np.where(valid, logits, np.nan), temperature))
        assert 0 <= z.min() <= z.max() <= 1
        assert not z[~valid].any()
        np.testing.assert_allclose(z.sum(-1), np.minimum(k, valid.sum(-1)), atol=1e-4)
        chex.assert_tree_all_finite(slopes)


def test_a_dominant_score_is_not_drawn_twice():
    z = jax.jit(samplers.relaxed_top_k)(KEY, np.tile([10.0, 0, 0, 0], (1000, 1)), 2, 1.0)
    assert z.max() <= 1


def test_a_cold_relaxed_draw_is_the_exact_one():
    logits = jax.random.normal(jax.random.key(1), (50, 9))
    exact = jax.jit(samplers.gumbel_top_k)(KEY, logits, 4)
    np.testing.assert_allclose(
        jax.jit(samplers.relaxed_top_k)(KEY, logits, 4, 1e-5), exact, atol=1e-3
    )


def test_the_relaxed_gradient_matches_finite_differences():
    with jax.enable_x64():
        draw = jax.jit(lambda x: samplers.relaxed_top_k(KEY, x[:5], 2, x[5]))
        x = jnp.array([0.3, -1.0, 2.0, 0.0, 0.5, 0.7])
        expected = np.stack([(draw(x + h) - draw(x - h)) / 2e-6 for h in 1e-6 * np.eye(6)], -1)
        np.testing.assert_allclose(jax.jacrev(draw)(x), expected, atol=1e-6)


def test_gumbel_frequencies_and_log_probabilities_match_enumeration():
    logits = jnp.array([1.0, 0.0, -1.5, 0.5, 2.0])
    law = distributions.GumbelTopK(logits, 3)
    draws = np.asarray(jax.jit(lambda: law.sample(seed=KEY, sample_shape=100_000))())
    subsets, expected = map(np.array, zip(*subset_probabilities(logits, 3).items(), strict=True))
    frequencies = [(draws == subset).all(-1).mean() for subset in subsets]
    np.testing.assert_allclose(frequencies, expected, atol=0.005)
    np.testing.assert_allclose(jax.jit(law.prob)(subsets), expected, rtol=1e-4)


def test_subset_log_probability_for_large_full_and_impossible_sets():
    half = (jnp.arange(400) < 200).astype(float)
    found = jax.jit(distributions.GumbelTopK(jnp.zeros(400), 200).log_prob)(half)
    assert found == pytest.approx(-math.log(math.comb(400, 200)), rel=1e-5)
    law = distributions.GumbelTopK(jnp.zeros(3), 5, jnp.array([True, True, False]))
    found = jax.jit(law.prob)(jnp.array([[1.0, 1, 0], [1, 0, 1], [1, 0, 0]]))
    np.testing.assert_allclose(found, [1, 0, 0], atol=1e-5)


def test_hard_concrete_has_the_masses_of_louizos_et_al():
    logit, temperature = 0.7, 2 / 3
    z = samplers.hard_concrete_sample(KEY, jnp.full(200_000, logit), temperature)
    shift = temperature * math.log(0.1 / 1.1)
    assert np.mean(z > 0) == pytest.approx(expit(logit - shift), abs=0.003)
    assert np.mean(z == 1) == pytest.approx(expit(logit + shift), abs=0.003)


def test_hard_concrete_gradients_are_finite_for_infinite_logits():
    logits = jnp.array([-jnp.inf, -100, 0, 100, jnp.inf])
    total = lambda x, t: samplers.hard_concrete_sample(KEY, x, t).sum()  # noqa: E731
    chex.assert_tree_all_finite(jax.grad(total, (0, 1))(logits, 0.01))


RELAXED = {
    "hard_concrete": lambda logits, t: samplers.hard_concrete_sample(KEY, logits, t),
    "relaxed_top_k": lambda logits, t: samplers.relaxed_top_k(KEY, logits, 2, t),
}


@pytest.mark.parametrize("draw", RELAXED.values(), ids=RELAXED)
@pytest.mark.parametrize("temperature", [0.0, -1.0, jnp.zeros(())])
def test_a_temperature_of_zero_or_less_is_an_error(draw, temperature):
    with pytest.raises(ValueError, match="temperature must be above 0"):
        draw(jnp.zeros(4), temperature)


def test_a_schedule_that_reaches_zero_gives_the_hard_draw():
    logits = jnp.array([0.3, -0.2, 0.0, 1.0, -jnp.inf, 2.0])
    hard = {
        "hard_concrete": logits + jax.random.logistic(KEY, logits.shape) > 0,
        "relaxed_top_k": samplers.gumbel_top_k(KEY, logits, 2),
    }
    for name, draw in RELAXED.items():
        slopes = jax.jit(jax.grad(lambda x, t, f=draw: f(x, t) @ jnp.arange(6.0), (0, 1)))
        for temperature in (1e-40, 0.0, -0.1):
            np.testing.assert_array_equal(jax.jit(draw)(logits, temperature), hard[name])
            chex.assert_tree_all_finite(slopes(logits, temperature))
        checked = checkify.checkify(jax.jit(draw))
        assert checked(logits, 0.0)[0].get() is None
        assert "temperature must be above 0" in checked(logits, -0.1)[0].get()


@pytest.mark.parametrize("draw", RELAXED.values(), ids=RELAXED)
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_draws_the_same(draw, dtype):
    logits = jnp.array([-3.0, 0.5, 1.0, 8.0])
    chex.assert_trees_all_equal(draw(logits.astype(dtype), 0.5), draw(logits, 0.5))


def test_importing_the_samplers_loads_nothing_heavy():
    code = "import sys, jaxrat.samplers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "jax" in loaded
    assert not {"flax", "optax", "distrax", "orbax", "rich", "jaxtyping"} & set(loaded)


def test_a_shift_of_all_logits_changes_no_draw_and_nan_ranks_last():
    zeros = jnp.zeros((20, 4))
    chex.assert_trees_all_equal(
        *(jax.jit(samplers.gumbel_top_k)(KEY, x, 1) for x in (zeros, zeros - 1e9))
    )
    assert samplers.top_k_mask(jnp.array([1, jnp.nan, 3]), 2).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "dtype", ["float32", "bfloat16", "float16", "int32", "int8", "uint8", "bool"]
)
def test_top_k_agrees_with_a_stable_sort_for_every_type(dtype):
    rng = np.random.default_rng(0)
    pool = (
        [-np.inf, -3, -1, -0.0, 0, 1, 2, 100, np.inf, np.nan]
        if "float" in dtype
        else [-9, 0, 1, 90]
    )
    scores = jnp.asarray(rng.choice(pool, (200, 9))).astype(dtype)
    k, valid = rng.integers(-1, 11, 200), rng.random((200, 9)) < 0.8
    plain = np.nan_to_num(np.asarray(scores).astype(float), nan=-1e9, neginf=-1e9, posinf=1e9)
    places = np.argsort(np.argsort(np.where(valid, -plain, np.inf), kind="stable"))
    expected = valid & (places < k[:, None])
    np.testing.assert_array_equal(jax.jit(samplers.top_k_mask)(scores, k, valid), expected)
    on_accelerators = jax.jit(
        lambda x: top_k._top_by_sorting(top_k._sortable_bits(x), k[:, None], valid)
    )
    np.testing.assert_array_equal(on_accelerators(scores), expected)
