"""A learning rate that follows the dev loss, which is only known between epochs."""

from typing import Any

import jax
import optax
from optax.contrib import ReduceLROnPlateauState

# The schedule of HardKuma's authors. PyTorch's patience of 5 acts in the sixth bad epoch, and
# their floor of 1e-5 is a twentieth of their first rate.
_RULE = optax.contrib.reduce_on_plateau(
    factor=0.5, patience=6, rtol=1e-4, cooldown=5, min_scale=0.05
)


def halve_on_plateau() -> optax.GradientTransformation:
    """Returns a transformation that scales updates by a factor from `observe_dev_loss`."""

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        return optax.tree.scale(state.scale, updates), state

    return optax.GradientTransformation(_RULE.init, update)


def observe_dev_loss(optimizer_state: Any, loss: float) -> Any:
    """Reports an epoch's dev loss to each `halve_on_plateau` in an optimizer's state."""

    def is_plateau(node: Any) -> bool:
        return isinstance(node, ReduceLROnPlateauState)

    def observe(node: Any) -> Any:
        return _RULE.update({}, node, value=loss)[1] if is_plateau(node) else node

    return jax.tree.map(observe, optimizer_state, is_leaf=is_plateau)
