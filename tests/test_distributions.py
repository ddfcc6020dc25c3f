import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from jaxrat import distributions as laws

KEY = jax.random.key(0)
ROWS = jnp.linspace(0.5, 2, 6).reshape(2, 3)
LAWS = {
    "Kumaraswamy": (lambda x: laws.Kumaraswamy(x, 2.0), (2, 3), ()),
    "HardKuma": (lambda x: laws.HardKuma(x, jnp.ones(3)), (2, 3), ()),
    "HardConcrete": (lambda x: laws.HardConcrete(x, 0.5), (2, 3), ()),
    "GumbelTopK": (lambda x: laws.GumbelTopK(x, jnp.array([1, 2])), (2,), (3,)),
    "RelaxedTopK": (lambda x: laws.RelaxedTopK(x, 2, 0.5), (2,), (3,)),
}


@pytest.mark.parametrize("name", laws.__all__)
def test_a_law_has_its_shapes_and_passes_through_jit(name):
    make, batch_shape, event_shape = LAWS[name]
    law = make(ROWS)
    assert (law.batch_shape, law.event_shape) == (batch_shape, event_shape)

    @jax.jit
    def draw(law, x):
        draws = law.sample(seed=KEY, sample_shape=(5, 4))
        built_here = make(x).sample(seed=KEY, sample_shape=(5, 4))
        if name == "RelaxedTopK":
            return draws, built_here, None
        gradient = jax.grad(lambda x: make(x).log_prob(draws).sum())(x)
        return draws, built_here, (law.log_prob(draws), gradient)

    draws, built_here, density = jax.device_get(draw(law, ROWS))
    assert draws.shape == (5, 4, 2, 3)
    np.testing.assert_allclose(draws, built_here, atol=1e-5)
    if name != "RelaxedTopK":
        log_prob, gradient = density
        assert log_prob.shape == (5, 4, *batch_shape)
        assert np.isfinite(gradient).all() and gradient.any()


def test_kumaraswamy_with_a_of_one_is_a_beta():
    law, beta, x = laws.Kumaraswamy(1.0, 3.5), stats.beta(1, 3.5), np.linspace(0.05, 0.95, 7)
    np.testing.assert_allclose(law.log_prob(x), beta.logpdf(x), atol=1e-5)
    np.testing.assert_allclose(law.cdf(x), beta.cdf(x), atol=1e-6)
    np.testing.assert_allclose([law.mean(), law.median()], [beta.mean(), beta.median()], rtol=1e-5)
    assert stats.kstest(law.sample(seed=KEY, sample_shape=5000), beta.cdf).pvalue > 0.01


@pytest.mark.parametrize("law", [laws.HardKuma(0.6, 0.8), laws.HardConcrete(-0.4, 0.6)])
def test_a_rectified_law_agrees_with_its_own_draws(law):
    points, grid = np.array([-0.05, 0, 0.3, 0.9, 1]), np.linspace(0.1, 0.4, 101)

    @jax.jit
    def ask():
        densities = law.prob(np.append(grid, [0, 1]))
        return law.sample(seed=KEY, sample_shape=200_000), law.masses(), law.cdf(points), densities

    z, masses, cdf, densities = jax.device_get(ask())
    shares = [np.mean(z == 0), np.mean(z == 1), np.mean((z > 0) & (z < 1))]
    np.testing.assert_allclose(masses, shares, atol=0.004)
    np.testing.assert_allclose(densities[-2:], shares[:2], atol=0.004)
    np.testing.assert_allclose(cdf, [np.mean(z <= x) for x in points], atol=0.004)
    inside = integrate.simpson(densities[:-2], x=grid)
    assert inside == pytest.approx(np.mean((z > 0.1) & (z < 0.4)), abs=0.004)


def test_far_tails_do_not_round_to_nothing():
    found = [
        laws.Kumaraswamy(100.0, 1.0).log_cdf(0.1),
        laws.HardKuma(0.0708, 3.5888).log_survival_function(0.999999),
        laws.HardConcrete(-200.0, 1.0).log_survival_function(0.5),
    ]
    np.testing.assert_allclose(found, [100 * np.log(0.1), -18.27665, -200], rtol=1e-5)
    assert laws.Kumaraswamy(2.0, 2.0).cdf(jnp.array([-1.0, 0, 1, 2])).tolist() == [0, 0, 1, 1]
