"""Numbers n-grams, in the same way on the host and on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # An export copies this file, and may lack jaxtyping.
    import numpy as np
    from jaxtyping import Float, Int

BUCKETS = 2**21
# A word's last ids are this many hashes of its n-grams, the whole word's first. They are negated,
# so that they are never taken for word pieces.
NGRAMS_PER_WORD = 32


class NgramTable(NamedTuple):
    """The n-grams that have weights. Row 0 is for all others, and its value is 0.

    A row has a weight for every class, unless `classes` says which few it has weights for.
    """

    rows: Int[np.ndarray, " buckets"]
    values: Float[np.ndarray, " rows"]
    classes: Int[np.ndarray, "rows slots"] | None = None


def pair_bucket(first: Any, second: Any) -> Any:
    """Returns the bucket of two consecutive words, from their hashes as uint32."""
    return (first * 40_503 + (first >> 11) + second) % BUCKETS
