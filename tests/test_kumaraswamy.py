"""Kumaraswamy and HardKuma, against textbook formulas in high precision."""

import itertools
import json

import chex
import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from conftest import shared
from scipy import integrate, stats

from jaxrat import samplers

pytestmark = pytest.mark.usefixtures("optimised")

KEY = jax.random.key(0)
EXTREMES = [1e-6, 1e-3, 0.2, 1.0, 7.0, 100.0, 2.0**30]


def ours(a, b, u):
    p0, p1, pc = samplers.hardkuma_masses(a, b)
    return {
        "quantile": samplers.kumaraswamy_quantile(u, a, b),
        "cdf": samplers.kumaraswamy_cdf(u, a, b),
        "log_prob": samplers.kumaraswamy_log_prob(u, a, b),
        "mean": samplers.kumaraswamy_mean(a, b),
        "p0": p0,
        "p1": p1,
        "pc": pc,
        "log_p1": samplers.hardkuma_log_prob(1.0, a, b),
        "deterministic": samplers.hardkuma_deterministic(a, b),
    }


def textbook(a, b, u):
    def survival(x):
        return (1 - x**a) ** b

    above_0, p1 = survival(mp.mpf(1) / 12), survival(mp.mpf(11) / 12)
    p0, pc, mean = 1 - above_0, above_0 - p1, b * mp.beta(1 + 1 / a, b)
    return {
        "quantile": (1 - (1 - u) ** (1 / b)) ** (1 / a),
        "cdf": 1 - survival(u),
        "log_prob": mp.log(a * b * u ** (a - 1) * (1 - u**a) ** (b - 1)),
        "mean": mean,
        "p0": p0,
        "p1": p1,
        "pc": pc,
        "log_p1": mp.log(p1),
        "deterministic": mean if pc > max(p0, p1) else mp.mpf(p0 <= p1),
    }


def test_values_match_the_reference_table():
    rows = [json.loads(line) for line in shared("expected/hardkuma.jsonl").read_text().splitlines()]
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    found = jax.jit(ours)(*(columns.pop(name).astype(np.float32) for name in "abu"))
    for name, expected in columns.items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-5, atol=1e-37, err_msg=name)


def test_values_match_high_precision_on_random_shapes():
    rng = np.random.default_rng(0)
    a, b = (10 ** rng.uniform(-3, 2, (2, 300))).astype(np.float32)
    u = rng.uniform(size=300).astype(np.float32)
    with mp.workdps(150):
        expected = [textbook(*(mp.mpf(float(x)) for x in row)) for row in zip(a, b, u, strict=True)]
    for name, values in jax.jit(ours)(a, b, u).items():
        wanted = [float(row[name]) for row in expected]
        floor = 1e-5 if name == "log_prob" else 1e-36
        np.testing.assert_allclose(values, wanted, rtol=1e-4, atol=floor, err_msg=name)


jacobian = jax.jit(jax.jacobian(lambda p: ours(*p)))


@pytest.mark.parametrize("point", [(0.3, 0.7, 0.2), (2.0, 0.5, 0.9), (4.0, 30.0, 0.5), (1, 1, 0.5)])
def test_gradients_match_high_precision(point):
    found = jacobian(jnp.array(point, float))
    with mp.workdps(40):
        for name, gradient in found.items():
            expected = [
                float(mp.diff(lambda *p, name=name: textbook(*p)[name], point, order))
                for order in np.eye(3, dtype=int).tolist()
            ]
            np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-6, err_msg=name)


def test_precision_where_the_textbook_formulas_lose_it():
    assert samplers.kumaraswamy_quantile(0.5, 30.0, 2.0**30) == pytest.approx(0.4939286, rel=1e-6)
    assert samplers.kumaraswamy_mean(30.0, 2.0**30) == pytest.approx(0.4909130, rel=1e-5)
    assert samplers.hardkuma_log_prob(1.0, 0.0708, 3.5888) == pytest.approx(-18.27665, rel=1e-6)


def test_values_and_gradients_are_finite_at_every_extreme():
    ends = [0.0, 1e-30, 1e-7, 0.5, 1 - 2.0**-24, 1.0]
    points = jnp.array(list(itertools.product(EXTREMES, EXTREMES, ends)))

    def everything(p):
        return ours(*p) | {"hard": samplers.hardkuma_log_prob(p[2], p[0], p[1])}

    chex.assert_tree_all_finite(jax.jit(jax.vmap(everything))(points))
    gradients = jax.jit(jax.vmap(jax.jacrev(everything)))(points)
    # Near 0 a true slope in x can be beyond float32; those in the shapes never are.
    representable = points[:, 2] != 1e-30
    chex.assert_tree_all_finite(jax.tree.map(lambda g: (g[:, :2], g[representable]), gradients))


def test_a_million_draws_that_crowd_the_boundary_stay_finite():
    u = jax.random.uniform(KEY, (1_000_000,)).at[0].set(0.0)

    def log_densities(a, b, u, key):
        x = samplers.kumaraswamy_quantile(u, a, b)
        z = samplers.hardkuma_sample(key, jnp.full(u.shape, a), b)
        total = samplers.kumaraswamy_log_prob(x, a, b) + samplers.hardkuma_log_prob(z, a, b)
        return total.mean(), x

    with_gradient = jax.jit(jax.value_and_grad(log_densities, (0, 1), has_aux=True))
    (value, x), gradient = with_gradient(0.2, 0.2, u, KEY)
    assert (x == 1).any()
    chex.assert_tree_all_finite((value, gradient))


def test_draws_follow_the_law():
    z = np.asarray(samplers.hardkuma_sample(KEY, jnp.full(200_000, 0.5), 0.5))
    assert np.mean(z == 0) == pytest.approx(0.15660, abs=0.003)
    assert np.mean(z == 1) == pytest.approx(0.20633, abs=0.003)
    # If K is Kumaraswamy(a, b), then K^a is Beta(1, b).
    between = stats.beta(1, 0.5).cdf(((z[(z > 0) & (z < 1)] + 0.1) / 1.2) ** 0.5)
    assert stats.kstest(between, stats.uniform(0.15660, 0.63707).cdf).pvalue > 0.01


def test_hardkuma_sums_to_one_and_has_nothing_outside():
    grid = np.linspace(1e-6, 1 - 1e-6, 2001)
    points = np.append(grid, [0, 1, -0.05, 1.05])
    densities = np.exp(jax.jit(samplers.hardkuma_log_prob)(points, 0.4, 1.7))
    between, ends = integrate.simpson(densities[:-4], x=grid), densities[-4:]
    assert between + ends[:2].sum() == pytest.approx(1, abs=1e-4)
    assert ends[2:].tolist() == [0, 0]
    assert samplers.kumaraswamy_log_prob(-0.5, 2.0, 2.0) == -np.inf


def test_the_test_time_rule_takes_the_likeliest_part_even_below_a_half():
    assert samplers.hardkuma_masses(0.2, 0.4)[2] < 0.5
    assert samplers.hardkuma_deterministic(0.2, 0.4) == pytest.approx(0.44210, abs=1e-5)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_gives_the_same_law(dtype):
    half = [jnp.array(x, dtype) for x in ([0.01, 0.2, 100], [100, 0.2, 0.01], [0.1, 0.5, 0.999])]
    single = [x.astype(jnp.float32) for x in half]
    chex.assert_trees_all_equal(ours(*half), ours(*single))
    chex.assert_trees_all_equal(
        samplers.hardkuma_sample(KEY, *half[:2]), samplers.hardkuma_sample(KEY, *single[:2])
    )


def test_double_precision_is_kept():
    with jax.enable_x64(), mp.workdps(40):
        expected = textbook(mp.mpf(0.3), mp.mpf(2.5), mp.mpf(0.4))
        for name, value in ours(0.3, 2.5, 0.4).items():
            assert float(value) == pytest.approx(float(expected[name]), rel=1e-9), name


def test_shapes_broadcast_and_each_entry_has_its_own_noise():
    z = jax.jit(samplers.hardkuma_sample)(KEY, jnp.full((4, 1), 9.0), jnp.full(5, 200.0))
    assert z.shape == (4, 5)
    assert len(np.unique(z)) == 20
