"""Adversarial infidelity learning (Liang et al., KDD 2020).

L2X with the black box's answer in the query, and a rival that reads the units left out. The
explainer tries to make the rival wrong.
"""

import dataclasses
from collections.abc import Sequence

import jax
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.core.batch import Batch
from jaxrat.core.examples import Example
from jaxrat.core.method import (
    BlackBox,
    Extra,
    Importance,
    Info,
    Loss,
    Method,
    Params,
    Problem,
    Recipe,
    Stage,
    Update,
)
from jaxrat.core.options import NOT_NEGATIVE, option
from jaxrat.errors import JaxratError
from jaxrat.families.posthoc import Explainer
from jaxrat.families.training import make_optimizer, trained_players
from jaxrat.methods.posthoc import l2x


@dataclasses.dataclass(frozen=True, kw_only=True)
class AILConfig(l2x.ApproximatingConfig):
    rival_weight: float = option(1.0, "Weight of the loss of ail's rival.", NOT_NEGATIVE)
    gradient_prior: bool = option(
        True, "Whether ail's scores start from the black box's gradients, which fade by the epoch."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gradient_prior and self.epochs < 2:
            raise JaxratError(
                "With `gradient_prior`, ail's explainer starts to learn in the second epoch. "
                "Give more `epochs`, or `gradient_prior=False`."
            )

    def needs_gradients(self) -> str | None:
        if self.gradient_prior:
            return "starts from them. Give a finished run, or `gradient_prior=False`"
        return None


def ail(config: AILConfig, problem: Problem) -> Method:
    explainer = Explainer(config, problem, query_prediction=True)
    approximator = l2x.Approximator(config, problem)

    def init(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
        keys = jax.random.split(key, 3)
        both = {"approximator": keys[1], "rival": keys[2]}
        params = {name: approximator.init(key, batch) for name, key in both.items()}
        return explainer.init(keys[0], batch) | params, {}

    def make_loss(flipped: bool) -> Loss:
        """CE(y, A_s) + w CE(y, A_u). The explainer's has 1 - y for the rival's target."""

        def loss(
            params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
        ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
            assert batch.answers is not None
            logits, y = explainer.logits(params, batch), config.targets(batch)
            if config.gradient_prior:
                assert batch.importance is not None
                # The sign is the authors'. The prior's log-softmax would only shift the logits.
                sure = batch.answers.max(-1, keepdims=True)
                prior = -sure * (1 - sure) * batch.importance
                epoch = step // problem.steps_per_epoch  # From 0, which is better on dev than 1.
                logits = (epoch * logits + prior) / (epoch + 1)
            mask = config.relaxed(key, logits, batch)
            rest = approximator.logits(params, "rival", batch, batch.valid - mask)
            target = (1 - y) / (problem.logits - 1) if flipped else y
            error = batch.mean(approximator.errors(params, batch, mask))
            rival = batch.mean(optax.softmax_cross_entropy(rest, target))
            info = {} if flipped else {"loss": error, "rival_loss": rival}
            return error + config.rival_weight * rival, (extra, info)

        return loss

    def attribute(black_box: BlackBox, examples: Sequence[Example], seed: int) -> Importance:
        return black_box.saliency(examples, times_input=True)

    optimizer = make_optimizer(config, problem)
    updates = (
        Update(("approximator", "rival"), make_loss(flipped=False), optimizer),
        Update(trained_players(config, "explainer"), make_loss(flipped=True), optimizer),
    )
    stages = (Stage("train", updates, config.epochs, average_decay=config.average_decay),)
    return Method(
        init, stages, explainer.explain, attribute=attribute if config.gradient_prior else None
    )


_PAPER = {"approximator": "cnn"}
RECIPE = Recipe(
    AILConfig,
    ail,
    l2x.LAYERS
    | {
        "images": {"rival_weight": 1e-3},
        "texts": {"gradient_prior": False},  # As in the authors' code, and far better on dev.
        "texts paper": _PAPER | {"batch_size": 32, "epochs": 20},
        "images paper": _PAPER | {"approximator_size": 128},
    },
    regression=False,
)
