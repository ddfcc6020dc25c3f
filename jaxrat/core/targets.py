"""What a task predicts: a class, or ratings."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

Logits = Float[Array, "texts classes"]


class Classes:
    def losses(self, logits: Logits, labels: Array) -> Float[Array, " texts"]:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)

    def is_correct(self, logits: Logits, labels: Array) -> Bool[Array, " texts"]:
        return logits.argmax(-1) == labels


class Ratings:
    def losses(self, logits: Logits, labels: Array) -> Float[Array, " texts"]:
        return jnp.mean((jax.nn.sigmoid(logits) - labels) ** 2, axis=-1)

    def is_correct(self, logits: Logits, labels: Array) -> Bool[Array, " texts"]:
        """Within a tenth of the range, which is half a star of beer's."""
        return self.losses(logits, labels) <= 0.1**2


def target_of(labels: Any) -> Classes | Ratings:
    """For a batch's labels."""
    return Ratings() if labels.ndim == 2 else Classes()
