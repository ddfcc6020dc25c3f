"""The distributions behind `jaxrat.samplers`, as `distrax.Distribution` classes.

Nothing else in jaxrat imports this module, because distrax is slow to load.

>>> gate = HardKuma(a=1.0, b=1.0)
>>> gate.sample(seed=0, sample_shape=3).shape
(3,)
>>> round(float(gate.prob(0.0)), 4)
0.0833
"""

import abc

import distrax
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxrat import samplers
from jaxrat.samplers._arguments import (
    broadcast_floats,
    broadcast_rows,
    checked_temperature,
    finite_logits,
)
from jaxrat.samplers._log_space import log_cdf_from_log_hazard
from jaxrat.samplers.kumaraswamy import log_hazard
from jaxrat.samplers.stretch import rectified_log_prob, unstretch

__all__ = ["GumbelTopK", "HardConcrete", "HardKuma", "Kumaraswamy", "RelaxedTopK"]

Values = Float[Array, "..."]


class _OnUnitInterval(distrax.Distribution):
    """A distribution on [0, 1] that computes each tail directly, so neither is lost in 1 - p."""

    @abc.abstractmethod
    def _log_tails(self, value: Values) -> tuple[Values, Values]:
        """log P(X <= value) and log P(X > value), for a value in [0, 1)."""

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    def log_cdf(self, value: Values) -> Values:
        return self._tail(value, 0, below=-jnp.inf, above=0.0)

    def log_survival_function(self, value: Values) -> Values:
        return self._tail(value, 1, below=0.0, above=-jnp.inf)

    def survival_function(self, value: Values) -> Values:
        return jnp.exp(self.log_survival_function(value))

    def _tail(self, value: Values, side: int, below: float, above: float) -> Values:
        [x] = broadcast_floats(value)
        interior = jnp.where((x < 0) | (x >= 1), 0.5, x)
        x, inside = broadcast_floats(x, self._log_tails(interior)[side])
        return jnp.select([x < 0, x >= 1], [below, above], inside)


class _TwoShapes(_OnUnitInterval):
    def __init__(self, a: Float[ArrayLike, "..."], b: Float[ArrayLike, "..."]) -> None:
        self.a, self.b = broadcast_floats(a, b)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.a.shape

    def _log_tails(self, value: Values) -> tuple[Values, Values]:
        x, a, b = broadcast_floats(value, self.a, self.b)
        hazard = jnp.where(x > 0, log_hazard(jnp.where(x > 0, x, 0.5), a, b), -jnp.inf)
        return log_cdf_from_log_hazard(hazard), -jnp.exp(hazard)


class Kumaraswamy(_TwoShapes):
    """The distribution on (0, 1) with CDF 1 - (1 - x^a)^b."""

    def _sample_n(self, key: PRNGKeyArray, n: int) -> Values:
        return self.quantile(jax.random.uniform(key, (n, *self.batch_shape), self.a.dtype))

    def log_prob(self, value: Values) -> Values:
        return samplers.kumaraswamy_log_prob(value, self.a, self.b)

    def quantile(self, u: Float[ArrayLike, "..."]) -> Values:
        return samplers.kumaraswamy_quantile(u, self.a, self.b)

    def mean(self) -> Values:
        return samplers.kumaraswamy_mean(self.a, self.b)

    def median(self) -> Values:
        return self.quantile(0.5)


class HardKuma(_TwoShapes):
    """A Kumaraswamy, stretched and rectified. `log_prob` is a log mass at 0 and at 1."""

    def _sample_n(self, key: PRNGKeyArray, n: int) -> Values:
        return samplers.hardkuma_sample(key, _repeat(self.a, n), self.b)

    def log_prob(self, value: Values) -> Values:
        return samplers.hardkuma_log_prob(value, self.a, self.b)

    def _log_tails(self, value: Values) -> tuple[Values, Values]:
        return super()._log_tails(unstretch(value))

    def masses(self) -> tuple[Values, Values, Values]:
        """P(z = 0), P(z = 1) and P(0 < z < 1)."""
        return samplers.hardkuma_masses(self.a, self.b)

    def deterministic(self) -> Values:
        """The paper's test-time gate."""
        return samplers.hardkuma_deterministic(self.a, self.b)


class HardConcrete(_OnUnitInterval):
    """A binary concrete, stretched and rectified. `log_prob` is a log mass at 0 and at 1."""

    def __init__(
        self, logits: Float[ArrayLike, "..."], temperature: Float[ArrayLike, "..."]
    ) -> None:
        self.logits, self.temperature = broadcast_floats(logits, checked_temperature(temperature))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.logits.shape

    def _sample_n(self, key: PRNGKeyArray, n: int) -> Values:
        return samplers.hard_concrete_sample(key, _repeat(self.logits, n), self.temperature)

    def log_prob(self, value: Values) -> Values:
        z, temperature = broadcast_floats(value, self.temperature)
        x, noise = unstretch(z.clip(0, 1)), self._noise_at(z)
        log_p0, log_p1 = jax.nn.log_sigmoid(noise), jax.nn.log_sigmoid(-noise)
        log_density = log_p0 + log_p1 + jnp.log(temperature / (x * (1 - x)))
        return rectified_log_prob(z, log_p0, log_p1, log_density)

    def masses(self) -> tuple[Values, Values, Values]:
        """P(z = 0), P(z = 1) and P(0 < z < 1)."""
        low, high = self._noise_at(0.0), self._noise_at(1.0)
        between = jax.nn.sigmoid(high) * jax.nn.sigmoid(-low) * -jnp.expm1(low - high)
        return jax.nn.sigmoid(low), jax.nn.sigmoid(-high), between

    def _log_tails(self, value: Values) -> tuple[Values, Values]:
        noise = self._noise_at(value)
        return jax.nn.log_sigmoid(noise), jax.nn.log_sigmoid(-noise)

    def _noise_at(self, value: ArrayLike) -> Values:
        """The logistic noise that the stretch would take to this value."""
        z, logits, temperature = broadcast_floats(value, self.logits, self.temperature)
        x = unstretch(z.clip(0, 1))
        return temperature * jax.scipy.special.logit(x) - finite_logits(logits)


class _Subsets(distrax.Distribution):
    def __init__(
        self,
        logits: Float[ArrayLike, "... units"],
        k: Int[ArrayLike, "..."],
        valid: Bool[ArrayLike, "... units"] | None = None,
    ) -> None:
        self.logits, k, self.valid = broadcast_rows(broadcast_floats(logits)[0], k, valid)
        self.k = k[..., 0]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.logits.shape[-1:]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.logits.shape[:-1]


class GumbelTopK(_Subsets):
    """A k-hot vector: k draws from softmax(logits) without replacement, in no order."""

    def _sample_n(self, key: PRNGKeyArray, n: int) -> Float[Array, "n ... units"]:
        return samplers.gumbel_top_k(key, _repeat(self.logits, n), self.k, self.valid)

    def log_prob(self, value: Float[Array, "... units"]) -> Values:
        """The chance that every chosen unit's Gumbel score beats the best of the others.

        That is a sum over k! orders, but also an integral over the others' best score, which is
        Gumbel too. The integrand is smooth, so a fixed grid is enough for k up to about 500.
        """
        value, logits, valid = jnp.broadcast_arrays(value, finite_logits(self.logits), self.valid)
        chosen, others = value == 1, valid & (value != 1)
        others_logit = jax.nn.logsumexp(jnp.where(others, logits, -1e30), axis=-1, keepdims=True)
        grid, spacing = jnp.linspace(-8, 24, 641, retstep=True)

        def log_integrand(t: Float[Array, ""]) -> Values:
            beats = log_cdf_from_log_hazard(jnp.minimum(logits - others_logit, 100.0) - t)
            return jnp.sum(beats, axis=-1, where=chosen) - t - jnp.exp(-t)

        log_prob = jax.nn.logsumexp(jax.lax.map(log_integrand, grid), axis=0) + jnp.log(spacing)
        count, wanted = jnp.broadcast_arrays(chosen.sum(-1), self.k.clip(0, self.valid.sum(-1)))
        possible = (count == wanted) & jnp.all((value == 0) | (chosen & valid), axis=-1)
        return jnp.where(possible, log_prob, -jnp.inf)

    def mode(self) -> Float[Array, "... units"]:
        return samplers.top_k_mask(self.logits, self.k, self.valid)


class RelaxedTopK(_Subsets):
    """The differentiable relaxation of `GumbelTopK`. It can be sampled, but has no `log_prob`."""

    def __init__(
        self,
        logits: Float[ArrayLike, "... units"],
        k: Int[ArrayLike, "..."],
        temperature: Float[ArrayLike, "..."],
        valid: Bool[ArrayLike, "... units"] | None = None,
    ) -> None:
        self.temperature = checked_temperature(temperature)
        super().__init__(broadcast_floats(logits, self.temperature[..., None])[0], k, valid)

    def _sample_n(self, key: PRNGKeyArray, n: int) -> Float[Array, "n ... units"]:
        logits = _repeat(self.logits, n)
        return samplers.relaxed_top_k(key, logits, self.k, self.temperature, self.valid)

    def log_prob(self, value: Float[Array, "... units"]) -> Values:
        raise NotImplementedError("RelaxedTopK has no closed-form density. GumbelTopK has one.")


def _repeat(parameter: Values, n: int) -> Float[Array, "n ..."]:
    return jnp.broadcast_to(parameter, (n, *parameter.shape))
