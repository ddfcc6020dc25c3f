"""Names for the arrays and pytrees that methods pass around."""

from collections.abc import Callable
from typing import Any

from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

Params = dict[str, Any]  # A pytree for each player, by name.
Extra = dict[str, Any]  # State that has no gradient, such as multipliers and thresholds.
Info = dict[str, Float[Array, ""]]  # Scalars that are logged each step, and averaged per epoch.
Key = PRNGKeyArray
Step = Int[Array, ""]
Loss = Callable[[Params, Extra, Any, Key, Step], tuple[Float[Array, ""], tuple[Extra, Info]]]

Valid = Bool[Array, "texts units"]  # False on padding.
PerUnit = Float[Array, "texts units"]
Logits = Float[Array, "texts classes"]
Shift = Float[Array, "texts units size"]  # A perturbation of the word vectors.
