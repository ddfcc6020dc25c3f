"""Adversarial infidelity learning (Liang et al., KDD 2020).

It is L2X with the black box's answer in the query, and a second approximator, the player `rival`,
that reads the units left out. The explainer tries to make that one wrong.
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
        """Returns CE(y, A_s) + w CE(y, A_u). If `flipped`, the target of A_u is 1 - y."""
        logits, y = players.explainer.logits(params, batch), players.targets(batch)
        if config.gradient_prior:
            assert batch.answers is not None and batch.importance is not None
            # The sign is the authors'. The prior's log-softmax would only shift the logits.
            confidence = batch.answers.max(-1, keepdims=True)
            prior = -confidence * (1 - confidence) * batch.importance
            epoch = step // problem.steps_per_epoch  # Counting from 0 beats 1 on dev.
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
    approximators_loss, explainer_loss = (
        as_loss(functools.partial(objective, flipped)) for flipped in (False, True)
    )
    updates = (
        Update(("approximator", "rival"), approximators_loss, optimizer),
        Update(trained_players(config, "explainer"), explainer_loss, optimizer),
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
        "texts": {"gradient_prior": False},  # The authors' code has none, and dev agrees.
        "texts paper": _PAPER | {"batch_size": 32, "epochs": 20},
        "images paper": _PAPER | {"approximator_size": 128},
    },
    regression=False,
)
