"""How n-grams are numbered. The host and the device both follow it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # An export has a copy of this file, and only JAX.
    import numpy as np
    from jaxtyping import Float, Int

BUCKETS = 2**21
# A word's last ids are its n-grams' hashes, the whole word's first. They are negated, so that
# nothing takes them for pieces.
A_WORD = 32


class NgramTable(NamedTuple):
    """The n-grams that have weights. Row 0 is for all others, and its value is 0.

    A row has a weight for every class, unless `classes` says which few it has weights for.
    """

    rows: Int[np.ndarray, " buckets"]
    values: Float[np.ndarray, " rows"]
    classes: Int[np.ndarray, "rows slots"] | None = None


def pair_bucket(first: Any, second: Any) -> Any:
    """That of two words in a row, from their hashes as uint32."""
    return (first * 40_503 + (first >> 11) + second) % BUCKETS
