"""Two ways to keep a mask from smuggling the label.

Bai, Liang, Zhang, Li, Bai and Wang, "Why Attentions May Not Be Interpretable?", KDD 2021: random
attention pretraining (section 4.1), and mask-neutral learning with instance weighting (4.2).
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxrat.core.batch import Batch
from jaxrat.core.method import Extra, Info, Params, Problem, Stage, Update
from jaxrat.core.options import BELOW_ONE, POSITIVE, one_of, option
from jaxrat.errors import JaxratError
from jaxrat.families.training import TrainingConfig, make_optimizer
from jaxrat.nets.network import as_network

Masks = Float[Array, "*samples texts units"]

_CRITIC = "mask_classifier"
_PLACES = 400  # From each end of a text.
_LEAST_PROBABILITY = 0.05  # Of two classes. It bounds a weight at 10.


@dataclasses.dataclass(frozen=True, kw_only=True)
class MitigatedConfig(TrainingConfig):
    mitigation: str = option(
        "none",
        "Against shortcuts: 'pretrain' the predictor on random masks and freeze it, or 'weight' "
        "each example by P(y) / P(y | mask).",
        one_of(["none", "pretrain", "weight"]),
    )
    random_epochs: int = option(
        3, "Epochs on random masks.", POSITIVE, needs=("mitigation", "pretrain")
    )
    mask_rate: float = option(
        1.0,
        "Factor on the learning rate of the classifier that sees only the mask.",
        POSITIVE,
        needs=("mitigation", "weight"),
    )

    def refuse_freezing(self, reason: str) -> None:
        if self.mitigation == "pretrain":
            raise JaxratError(
                f"`mitigation='pretrain'` freezes the predictor, but {reason}. "
                "Use `mitigation='weight'`, or another `method`."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class BorrowingConfig(MitigatedConfig):
    borrowing: float = option(
        0.0,
        "Share of training examples that are read through another example's mask.",
        BELOW_ONE,
        needs=("mitigation", "weight"),
    )

    def borrowed(self, key: PRNGKeyArray, batch: Batch, masks: Masks) -> Masks:
        """The weights need each mask to occur with each label (equation 3). This sees to it.

        A mask that is longer than its borrower wraps round.
        """
        if self.mitigation != "weight" or not self.borrowing:
            return masks
        (texts, units), (who, whose) = masks.shape, jax.random.split(key)
        lent = masks[jax.random.choice(whose, texts, (texts,), p=batch.real / batch.real.sum())]
        places = jnp.arange(units)[None] % jnp.maximum(batch.valid.sum(-1, keepdims=True), 1)
        lent = jnp.zeros_like(masks).at[jnp.arange(texts)[:, None], places].max(stop_gradient(lent))
        borrows = jax.random.bernoulli(who, self.borrowing, (texts, 1))
        return jnp.where(borrows & batch.valid, lent, masks)


class Weighing(NamedTuple):
    """A weight for each mask, and the mask classifier's loss on them, to add to the method's."""

    weights: Float[Array, "*samples texts"]
    loss: Float[Array, ""]
    info: Info


class Mitigation:
    """What a method needs for either. With `mitigation='none'`, each part changes nothing."""

    def __init__(self, config: MitigatedConfig, problem: Problem) -> None:
        self._config, self._problem = config, problem
        self._weighs = config.mitigation == "weight"
        pixels = problem.image and problem.image[0] * problem.image[1]
        self._classifier = as_network(_MaskClassifier(problem.logits, pixels))

    def init(self, key: PRNGKeyArray, batch: Batch) -> Params:
        if not self._weighs:
            return {}
        return {_CRITIC: self._classifier.init(key, batch.valid * 1.0, batch)}

    def weigh(self, params: Params, batch: Batch, masks: Masks) -> Weighing:
        """w = P(y) / P(y | m) of fact 1, scaled to a mean of 1.

        No gradient passes between the classifier and the other players. So one step on the sum of
        the losses is the paper's two in turn: theirs, then the classifier's on the same masks.
        """
        if not self._weighs:
            return Weighing(jnp.ones(masks.shape[:-1]), jnp.float32(0), {})
        if masks.ndim == 3:
            weights, *rest = jax.vmap(lambda mask: self.weigh(params, batch, mask))(masks)
            return Weighing(weights, *jax.tree.map(jnp.mean, rest))
        classes = self._problem.logits
        prior = jnp.array(self._problem.shares or (1 / classes,) * classes)
        logits = self._classifier.apply(params[_CRITIC], stop_gradient(masks), batch)
        logits += jnp.log(jnp.maximum(prior, 1e-9))[None]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
        least = 2 * _LEAST_PROBABILITY * prior[batch.labels]
        weights = prior[batch.labels] / jnp.maximum(jnp.exp(-losses), jnp.maximum(least, 1e-9))
        weights = stop_gradient(weights / batch.mean(weights))
        loss, right = batch.mean(losses), 1.0 * (logits.argmax(-1) == batch.labels)
        return Weighing(weights, loss, {"mask_loss": loss, "mask_accuracy": batch.mean(right)})

    def with_classifier(self, update: Update) -> Update:
        """For an update whose loss calls `weigh`."""
        if not self._weighs:
            return update
        theirs = update.learning_rate_factors
        return update._replace(
            players=(*update.players, _CRITIC),
            learning_rate_factors=lambda info: {**theirs(info), _CRITIC: self._config.mask_rate},
        )

    def stages(
        self,
        stages: tuple[Stage, ...],
        predicting: tuple[str, ...],
        random_loss: Callable[[Params, Batch, PRNGKeyArray], Float[Array, ""]],
    ) -> tuple[Stage, ...]:
        """With pretraining, the `predicting` players learn from `random_loss`, and then freeze."""
        if self._config.mitigation != "pretrain":
            return stages

        def loss(
            params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
        ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
            error = random_loss(params, batch, key)
            return error, (extra, {"loss": error})

        def frozen(stage: Stage) -> Stage:
            updates = (
                update._replace(players=tuple(p for p in update.players if p not in predicting))
                for update in stage.updates
            )
            return stage._replace(updates=tuple(update for update in updates if update.players))

        epochs = self._config.random_epochs
        optimizer = make_optimizer(dataclasses.replace(self._config, epochs=epochs), self._problem)
        first = Stage("random_masks", (Update(predicting, loss, optimizer),), epochs, last=True)
        return first, *map(frozen, stages)


def random_attention(
    key: PRNGKeyArray, valid: Bool[Array, "texts units"]
) -> Float[Array, "texts units"]:
    """From nearly even to nearly all on one unit, as trained attention may be."""
    return jax.nn.softmax(2 * jax.random.gumbel(key, valid.shape), where=valid)


class _MaskClassifier(nn.Module):
    """P(y | m) as a shift of the prior's logits. It sees where the mask is, and never the input."""

    classes: int
    pixels: int | None

    @nn.compact
    def __call__(self, mask: Float[Array, "texts units"], batch: Batch) -> Array:
        if not self.pixels:
            places = jnp.arange(_PLACES)[None]
            lengths = batch.valid.sum(-1, keepdims=True)
            both_ways = (
                jnp.take_along_axis(mask, index, 1, mode="clip") * (places < lengths)
                for index in (places, lengths - 1 - places)
            )
            mask = jnp.concatenate(list(both_ways), -1)
        hidden = nn.relu(nn.Dense(64, kernel_init=nn.initializers.normal(0.1))(mask))
        return nn.Dense(self.classes, kernel_init=nn.initializers.zeros)(hidden)
