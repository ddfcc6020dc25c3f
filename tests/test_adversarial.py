import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrat.adversarial import pgd, top_k_overlap, top_k_surrogate

KEY = jax.random.key(0)
SLOPES = np.float32(np.random.default_rng(0).normal(size=(3, 4, 2)))
MASK = (np.arange(4) < np.array([[4], [2], [0]]))[..., None]


@pytest.mark.parametrize("scale", [1.0, 1e-30])
def test_on_a_plane_each_example_reaches_the_edge_of_its_own_ball(scale):
    radii, free = np.float32([0.5, 2, 1]), SLOPES * MASK

    def attack(key, norm, steps):
        def objective(x):
            return scale * (SLOPES * x).sum((1, 2))

        return pgd(key, objective, SLOPES, radii, norm=norm, steps=steps, mask=MASK)

    lengths = np.maximum(np.linalg.norm(free, axis=(1, 2)), 1e-9)
    best = (radii / lengths)[:, None, None] * free
    np.testing.assert_allclose(attack(None, "l2", 1), best, atol=1e-6)
    corner = radii[:, None, None] * np.sign(free)
    np.testing.assert_allclose(attack(KEY, "linf", 10), corner, atol=1e-6)


def test_it_finds_the_first_eigenvector_from_a_point_without_slope():
    curvature = jnp.array([[1.0, 5.0, 2.0]])
    delta = pgd(KEY, lambda x: (curvature * x**2).sum(-1), jnp.zeros((1, 3)), 2, step_size=9)
    np.testing.assert_allclose(abs(delta), [[0, 2, 0]], atol=0.02)


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_the_start_is_uniform_in_the_ball(norm):
    x, mask = jnp.zeros((8000, 3)), np.array([True, True, False])
    start = pgd(KEY, lambda x: x.sum(-1), x, 2, norm=norm, steps=0, step_size=1, mask=mask)
    lengths = np.linalg.norm(start, ord=2 if norm == "l2" else np.inf, axis=1)
    assert lengths.max() <= 2
    assert np.mean(lengths < 1) == pytest.approx(1 / 4, abs=0.02)


def test_an_outer_gradient_treats_the_attack_as_a_constant_even_with_traced_steps():
    def worst(w, steps):
        x = jnp.ones((1, 2))
        return (w * (x + pgd(None, lambda x: (w * x).sum(-1), x, 5, steps=steps))).sum()

    found = jax.jit(jax.grad(worst))(jnp.array([[3.0, 4.0]]), 3)
    np.testing.assert_allclose(found, [[4, 5]], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"), [({"radius": 0}, "above 0"), ({"radius": 1, "norm": "l1"}, "l2")]
)
def test_a_bad_ball_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pgd(KEY, jnp.sum, jnp.ones((1, 2)), **options)


def test_overlap_and_surrogate_match_their_definitions_on_sets():
    a, b = np.random.default_rng(0).dirichlet(np.ones(6), (2, 30))
    lengths, ks = np.array(list(itertools.product(range(1, 7), range(1, 6)))).T
    valid = np.arange(6) < lengths[:, None]
    found = [np.asarray(jax.jit(f)(a, b, ks, valid)) for f in (top_k_overlap, top_k_surrogate)]
    for i, (n, k) in enumerate(zip(lengths, np.minimum(ks, lengths), strict=True)):
        of_a, of_b = (np.argsort(-w[i, :n])[:k] for w in (a, b))
        gaps = abs(a[i] - b[i])
        expected = len({*of_a} & {*of_b}) / k, (gaps[of_a].sum() + gaps[of_b].sum()) / (2 * k)
        assert (found[0][i], found[1][i]) == pytest.approx(expected, abs=1e-6)
    assert not jax.jit(jax.grad(top_k_surrogate))(a[0], a[0], 2).any()
