"""Minimum conditional dependence (Liu et al., NeurIPS 2023).

The predictor learns from rationales and from whole texts. The selector's loss has no label in it:
it learns to make the predictor say from the rationale what it says from the whole.
"""

import dataclasses

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.components.divergences import DIVERGENCES
from jaxrat.core.batch import Batch
from jaxrat.core.method import Extra, Info, Method, Params, Problem, Recipe, task_loss, task_losses
from jaxrat.core.options import one_of, option
from jaxrat.families import cooperative


@dataclasses.dataclass(frozen=True, kw_only=True)
class MCDConfig(cooperative.GatedConfig):
    divergence: str = option(
        "kl",
        "Between mcd's predictions from the whole and from the rationale.",
        one_of(DIVERGENCES),
    )
    penalty_step: bool = option(
        False, "Whether mcd's selector also steps on the penalties alone, as the predictor learns."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_freezing("mcd's predictor must learn from whole texts")

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.competes() and not self.penalises_switches():
            unused["penalty_step"] = "a penalty, such as `transitions`"
        return unused


def mcd(config: MCDConfig, problem: Problem) -> Method:
    game = cooperative.Game(config, problem, config.make_gate())
    players = game.players

    def predictor_loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        selector_key, gate_key, predictor_key = jax.random.split(key, 3)
        z, penalty, _, _ = game.draw(params, extra, batch, (selector_key, gate_key), step)
        part = players.predict(params, batch, jax.lax.stop_gradient(z), predictor_key)
        whole = players.predict(params, batch, None, predictor_key)
        weights, mask_loss, info = players.mitigation.weigh(params, batch, z)
        error = batch.mean(weights * task_losses(part, batch))
        info = {"loss": error, "full_loss": task_loss(whole, batch), **info}
        total = error + info["full_loss"] + mask_loss
        return total + penalty if config.penalty_step else total, (extra, info)

    def selector_loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        selector_key, gate_key = jax.random.split(key)
        z, penalty, extra, info = game.draw(params, extra, batch, (selector_key, gate_key), step)
        whole = players.predict(params, batch, None)
        weights, mask_loss, _ = players.mitigation.weigh(params, batch, z)
        part = players.predict(params, batch, z)
        gap = batch.mean(weights * DIVERGENCES[config.divergence](whole, part))
        return gap + penalty + mask_loss, (extra, {"divergence": gap, **info})

    first = (*players.predicting, *["selector"] * config.penalty_step)
    return game.method(
        players.update(first, predictor_loss), players.update(("selector",), selector_loss)
    )


_PAPER = {
    "learning_rate": 1e-4,
    "batch_size": 128,
    "epochs": 150,
    "penalty_step": True,
    "sparsity_weight": 6.0,
    "continuity_weight": 6.0,
}
RECIPE = Recipe(
    MCDConfig,
    mcd,
    {
        **cooperative.LAYERS,
        "paper": cooperative.LIU | _PAPER,
    },
    regression=False,  # Its divergence is between distributions over classes.
)
