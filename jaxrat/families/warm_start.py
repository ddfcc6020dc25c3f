"""First epochs in which a selector learns as soft attention.

Attention reaches every unit with a gradient, where a closed gate gives its unit none.
"""

import dataclasses
from collections.abc import Callable

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.components.constraints import ConstrainedConfig, Constraints, expected_counts
from jaxrat.core.batch import Batch, Units
from jaxrat.core.method import Extra, Info, Params, PerUnit, Stage, Update, task_loss
from jaxrat.core.options import NOT_NEGATIVE, option
from jaxrat.families.selecting import Outputs, Players
from jaxrat.families.training import make_optimizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class WarmStartConfig(ConstrainedConfig):
    warm_start: int = option(
        0, "Epochs in which the selector first learns as soft attention, as in a2r.", NOT_NEGATIVE
    )


def warm_start(
    config: WarmStartConfig,
    players: Players,
    p_zero: Callable[[PRNGKeyArray, Outputs, Units], PerUnit],
) -> Stage:
    """`p_zero` is the gates' chance of being shut, as if they were independent."""
    # A ceiling on the switches would flatten the attention before it has found anything.
    config = dataclasses.replace(config, warmup=0.0, schedule="constant", transitions=0.0)
    constraints = Constraints(config, players.problem)

    def loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        selector_key, gate_key, predictor_key = jax.random.split(key, 3)
        units = players.units(batch)
        outputs = players.select(params, units, selector_key)[..., : players.outputs]
        # HardKuma's first output opens the gate, and its second closes it.
        wanted = outputs[..., 0] - outputs[..., 1:].sum(-1)
        head = params["predictor"]["head"]
        error = task_loss(players.attend(params, head, units, wanted, predictor_key), batch)
        # A softmax ignores the outputs' level, so the constraints are free to set it.
        counts = expected_counts(p_zero(gate_key, outputs, units), units)
        penalty, extra, info = constraints.penalty(extra, counts, batch, step)
        return error + penalty, (extra, {"loss": error, **info})

    optimizer = make_optimizer(config, players.problem)
    update = Update(("selector", *players.predicting), loss, optimizer)
    return Stage("warm_start", (update,), config.warm_start)
