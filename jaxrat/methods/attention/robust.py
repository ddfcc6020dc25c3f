"""SEAT's five baselines: attention trained on each text as it is, and again under a perturbation.

`word_at`: Miyato et al. (2017). `word_iat`: Sato et al. (2018). `attention_rp`, `attention_at` and
`attention_iat`: Kitada and Iyatomi (2021). Each takes one step of length epsilon, in L2.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrat.adversarial import pgd
from jaxrat.core.batch import Batch
from jaxrat.core.method import EMBEDDINGS, Method, Problem, Recipe, task_losses
from jaxrat.core.options import POSITIVE, option
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit, Shift, Step
from jaxrat.methods.attention import shared as attention
from jaxrat.methods.attention.shared import AttentionModel, PerturbedConfig, ScoredWords
from jaxrat.methods.training import make_stage
from jaxrat.objectives.objective import Terms
from jaxrat.pretrained.neighbours import nearest


@dataclasses.dataclass(frozen=True, kw_only=True)
class RobustConfig(PerturbedConfig):
    adversarial_weight: float = option(1.0, "The weight on the loss under perturbation.", POSITIVE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NeighbourConfig(RobustConfig):
    neighbours: int = option(
        10, "The number of nearest words towards which word_iat moves a word.", POSITIVE
    )


class Attack(NamedTuple):
    """The inputs of an adversarial attack. `shifted_logits` runs on perturbed word vectors."""

    clean: ScoredWords
    shifted_logits: Callable[[Shift], Logits]
    table: Float[Array, "vocabulary size"]
    extra: Extra
    radius: float
    deviation: float
    key: Key

    def rescored_logits(self, shift: PerUnit) -> Logits:
        """Returns the logits when the attention's scores are shifted."""
        return self.clean.logits(self.clean.attention(shift))

    def worst_logits(self, logits: Callable[[Array], Logits], radius: float, *shape: int) -> Logits:
        """Returns the logits under the perturbation `radius` g / |g|, for the loss's gradient g.

        `shape` is the shape of one word's perturbation.
        """
        batch = self.clean.batch
        start = jnp.zeros((*batch.valid.shape, *shape))
        words = jnp.expand_dims(batch.valid, range(2, start.ndim))

        def error(r: Array) -> Float[Array, " texts"]:
            return task_losses(logits(r), batch)

        return logits(pgd(None, error, start, radius, steps=1, mask=words))


def word_at(attack: Attack) -> Logits:
    return attack.worst_logits(
        attack.shifted_logits, attack.radius * attack.deviation, attack.table.shape[1]
    )


def word_iat(attack: Attack) -> Logits:
    """Adds r_t = sum_k alpha_tk d_tk, for unit vectors d_tk from word t towards its neighbours."""
    words = attack.clean.batch.ids[..., 0]
    table, neighbours = jax.lax.stop_gradient(attack.table), attack.extra["neighbours"]
    d = table[neighbours[words]] - table[words][:, :, None]
    d *= jax.lax.rsqrt(jnp.sum(d**2, -1, keepdims=True) + 1e-12)

    def logits(alpha: Array) -> Logits:
        return attack.shifted_logits(jnp.einsum("tuk,tuks->tus", alpha, d))

    return attack.worst_logits(logits, attack.radius * attack.deviation, neighbours.shape[1])


def attention_rp(attack: Attack) -> Logits:
    noise = attack.clean.batch.valid * jax.random.normal(attack.key, attack.clean.scores.shape)
    length = jnp.linalg.norm(noise, axis=-1, keepdims=True)
    return attack.rescored_logits(attack.radius * noise / jnp.maximum(length, 1e-12))


def attention_at(attack: Attack) -> Logits:
    return attack.worst_logits(attack.rescored_logits, attack.radius)


def attention_iat(attack: Attack) -> Logits:
    """Adds r_t = sum_k alpha_tk d_tk, for the differences d_tk between scores t and k.

    The best alpha_t lies along d_t, so only |d_t| matters, and that has a closed form. A text's
    |d_t|^2 average 1. If each were 1, this would be `attention_at`.
    """
    scores, valid = jax.lax.stop_gradient(attack.clean.scores), attack.clean.batch.valid
    shares = valid / jnp.maximum(valid.sum(-1, keepdims=True), 1)
    squares = (scores - jnp.sum(shares * scores, -1, keepdims=True)) ** 2
    variance = jnp.sum(shares * squares, -1, keepdims=True)
    lengths = jnp.sqrt((squares + variance) / (2 * variance + 1e-12))
    return attack.worst_logits(lambda alpha: attack.rescored_logits(alpha * lengths), attack.radius)


def robust(perturb: Callable[[Attack], Logits], config: RobustConfig, problem: Problem) -> Method:
    model = AttentionModel(config, problem)

    def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        dropout_key, noise_key = jax.random.split(key)

        def shifted_logits(shift: Shift) -> Logits:
            return model.read(params, batch, dropout_key, shift).attended().logits

        clean, sizes = model.read(params, batch, dropout_key), (config.radius, problem.deviation)
        attack = Attack(clean, shifted_logits, params[EMBEDDINGS], extra, *sizes, noise_key)
        logits = clean.attended().logits, perturb(attack)
        losses, perturbed_losses = (task_losses(y, batch) for y in logits)
        parts = {"loss": losses, "perturbed_loss": perturbed_losses}
        return Terms(losses + config.adversarial_weight * perturbed_losses, parts)

    method = model.method(make_stage(config, problem, objective, model.players))
    return _add_neighbours(method, config, problem) if perturb is word_iat else method


def _add_neighbours(method: Method, config: Any, problem: Problem) -> Method:
    """Extends the method to find each training word's neighbours, once, in the first vectors."""

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        blank = jnp.zeros((problem.rows, config.neighbours), jnp.int32)
        return method.init(key, batch)[0], {"neighbours": blank}

    def prepare(extra: Extra, table: np.ndarray, ids: np.ndarray) -> Extra:
        rows = np.unique(ids[:, 0])
        found = np.zeros(extra["neighbours"].shape, np.int32)
        ranked = nearest(table[rows], table[rows], config.neighbours + 1)  # The first is itself.
        found[rows] = rows[ranked[:, 1:]]
        return {"neighbours": found}

    return method._replace(init=init, prepare=prepare)


def _recipe(perturb: Callable[[Attack], Logits], radius: float, **defaults: Any) -> Recipe:
    config = NeighbourConfig if perturb is word_iat else RobustConfig
    overrides = {"": {"radius": radius}}
    if perturb in (word_at, word_iat):  # At the full radius, a small BERT learns nothing.
        overrides["pretrained"] = {"radius": radius / 3}
    overrides |= attention.OVERRIDES | {"default": attention.SHORT | defaults}
    # Random vectors are far apart, so an attack of the usual radius would drown them.
    overrides["default toy"] = overrides["default toy"] | {"radius": min(radius, 1.0)}
    return Recipe(config, functools.partial(robust, perturb), overrides)


# A model learns slowly from attacked words, so it gets about the epochs of SEAT and its teacher.
RECIPES = {
    "word_at": _recipe(word_at, 3.0, epochs=10),
    "word_iat": _recipe(word_iat, 6.0, epochs=10),
    "attention_rp": _recipe(attention_rp, 1.0),
    "attention_at": _recipe(attention_at, 0.5),
    "attention_iat": _recipe(attention_iat, 0.5),
}
