"""Adversarial infidelity learning (Liang et al., KDD 2020).

L2X with the black box's answer in the query, and a rival that reads the units left out. The
explainer tries to make the rival wrong.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax

from jaxrat.core.batch import Batch
from jaxrat.core.examples import Example
from jaxrat.core.method import BlackBox, Importance, Method, Problem, Recipe, Update
from jaxrat.core.options import NOT_NEGATIVE, Conflict, option, rules
from jaxrat.core.types import Extra, Key, Params, Step
from jaxrat.methods.posthoc.shared import (
    L2X_OVERRIDES,
    ApproximatorConfig,
    ExplainerAndApproximator,
)
from jaxrat.methods.training import make_optimizer, train_stage, trained_players
from jaxrat.objectives.divergences import cross_entropy
from jaxrat.objectives.l2x import approximator_losses
from jaxrat.objectives.objective import Terms, as_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class AILConfig(ApproximatorConfig):
    rival_weight: float = option(
        1.0, "The weight of ail's loss on the dropped units.", NOT_NEGATIVE
    )
    gradient_prior: bool = option(
        True, "Whether ail's scores start from the black box's gradients, which fade by the epoch."
    )

    RULES = rules(
        Conflict(
            lambda c: c.gradient_prior and c.epochs < 2,
            "With `gradient_prior`, ail's explainer starts to learn in the second epoch. "
            "Give more `epochs`, or `gradient_prior=False`.",
        )
    )


def ail(config: AILConfig, problem: Problem) -> Method:
    players = ExplainerAndApproximator(config, problem, queries=True)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        keys = jax.random.split(key, 3)
        both = {"approximator": keys[1], "rival": keys[2]}
        params = {name: players.init_approximator(key, batch) for name, key in both.items()}
        return players.explainer.init(keys[0], batch) | params, {}

    def objective(
        flipped: bool, params: Params, extra: Extra, batch: Batch, key: Key, step: Step
    ) -> Terms:
        """CE(y, A_s) + w CE(y, A_u). The explainer's has 1 - y for the rival's target."""
        logits, y = players.explainer.logits(params, batch), players.targets(batch)
        if config.gradient_prior:
            assert batch.answers is not None and batch.importance is not None
            # The sign is the authors'. The prior's log-softmax would only shift the logits.
            sure = batch.answers.max(-1, keepdims=True)
            prior = -sure * (1 - sure) * batch.importance
            epoch = step // problem.steps_per_epoch  # From 0, which is better on dev than 1.
            logits = (epoch * logits + prior) / (epoch + 1)
        mask = players.relax(key, logits, batch.valid)
        error, _ = approximator_losses(players, params, batch, mask, key, config.softening)
        rest = players.predict(
            params | {"approximator": params["rival"]}, batch, batch.valid - mask
        )
        rival = cross_entropy(rest, (1 - y) / (problem.logits - 1) if flipped else y)
        parts = {} if flipped else {"loss": error, "rival_loss": rival}
        return Terms(error + config.rival_weight * rival, parts)

    def attribute(black_box: BlackBox, examples: Sequence[Example], seed: int) -> Importance:
        return black_box.saliency(examples, times_input=True)

    optimizer = make_optimizer(config, problem)
    theirs, own = (as_loss(functools.partial(objective, flipped)) for flipped in (False, True))
    updates = (
        Update(("approximator", "rival"), theirs, optimizer),
        Update(trained_players(config, "explainer"), own, optimizer),
    )
    stages = (train_stage(config, *updates),)
    prior = attribute if config.gradient_prior else None
    return Method(init, stages, players.explainer.explain, attribute=prior)


_PAPER = {"approximator": "cnn"}
RECIPE = Recipe(
    AILConfig,
    ail,
    L2X_OVERRIDES
    | {
        "images": {"rival_weight": 1e-3},
        "texts": {"gradient_prior": False},  # As in the authors' code, and far better on dev.
        "texts paper": _PAPER | {"batch_size": 32, "epochs": 20},
        "images paper": _PAPER | {"approximator_size": 128},
    },
    regression=False,
)
