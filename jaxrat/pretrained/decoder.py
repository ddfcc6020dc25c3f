"""What a classifier's decoder reads: the encoder's text again, one place to the right."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.pretrained.blocks import States
from jaxrat.pretrained.layers import Row


def shifted_right(x: States, row: Row, start: Float[Array, " size"]) -> tuple[States, Row]:
    """Each text's vectors and gates move one cell on, and the vector of the `start` comes first.

    The head reads the last cell, which then holds the text's last piece. No gate on attention can
    hide a piece from its own cell. So as that piece's gate closes, the cell gets the piece before
    it, as it would if the text were cut short.
    """
    assert row.gates is not None
    first, last = row.positions == 0, jnp.roll(row.positions == 0, -1)
    x = jnp.where(first[:, None], start[None], jnp.roll(x, 1, axis=0))
    gates = jnp.where(first, 1, jnp.roll(row.gates, 1))

    def latest_open(before: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        vector, gate = cell
        return (blend := gate * vector + (1 - gate) * before), blend

    _, latest = jax.lax.scan(latest_open, x[0], (x, gates))
    return jnp.where(last[:, None], latest, x), row._replace(gates=gates)
