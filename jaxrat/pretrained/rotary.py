"""Rotary positions (Su et al., 2021), and the ways to stretch them over longer texts."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrat.pretrained.family import Config, Heads, choice, forbid

Frequencies = Float[np.ndarray, " pairs"]


def rotate(x: Heads, positions: Int[Array, " width"], frequencies: Float[Array, " pairs"]) -> Heads:
    """Turns each pair of features, one from each half of a head, by its angle at each position."""
    angles = positions[None, :, None] * frequencies[None, None]
    # Without the barrier, XLA computes each sine and cosine again for every head.
    cos, sin = jax.lax.optimization_barrier(jnp.stack([jnp.cos(angles), jnp.sin(angles)])).astype(
        x.dtype
    )
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def frequencies_of(rope: Config, head_size: int, longest: int) -> tuple[Frequencies, float]:
    """Returns a head's frequencies, and a factor on its attention scores.

    `rope` holds a config's `rope_parameters`, and the model reads `longest` tokens.
    """
    if rope.get("partial_rotary_factor") not in (None, 1):
        forbid(rope, "partial_rotary_factor")
    kind = choice(rope, "rope_type", rope.get("type", "default"), _SCALINGS)
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / head_size
    plain = 1 / (float(rope["rope_theta"]) ** exponents.astype(float)).astype(np.float32)
    return _SCALINGS[kind](plain, {"original_max_position_embeddings": longest, **rope})


def _blend(plain: Frequencies, rope: Config, slowed: Frequencies) -> Frequencies:
    """Divides each frequency by the `factor`, to the degree `slowed`, between 0 and 1."""
    slowed = slowed.clip(0, 1)
    return (1 - slowed) * plain + slowed * plain / rope["factor"]


def _llama3(plain: Frequencies, rope: Config) -> tuple[Frequencies, float]:
    """Slows the frequencies that made few turns over the length that the model first learnt."""
    turns = rope["original_max_position_embeddings"] * plain / (2 * math.pi)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    return _blend(plain, rope, (high - turns) / (high - low)), 1.0


def _yarn(plain: Frequencies, rope: Config) -> tuple[Frequencies, float]:
    """Applies YaRN (Peng et al., 2023), which also sharpens the attention."""
    forbid(rope, "mscale", "mscale_all_dim")

    def pair_that_makes(turns: float) -> float:
        wavelengths = rope["original_max_position_embeddings"] / (2 * math.pi * turns)
        return len(plain) * math.log(wavelengths, rope["rope_theta"])

    fast, slow = map(pair_that_makes, (rope.get("beta_fast") or 32, rope.get("beta_slow") or 1))
    if rope.get("truncate", True):
        fast, slow = math.floor(fast), math.ceil(slow)
    fast, slow = max(fast, 0), min(slow, 2 * len(plain) - 1)
    slowed = (np.arange(len(plain), dtype=np.float32) - fast) / (slow - fast or 0.001)
    amplitude = rope.get("attention_factor") or 1 + 0.1 * math.log(max(rope["factor"], 1))
    return _blend(plain, rope, slowed), amplitude**2


_SCALINGS: dict[str, Callable[[Frequencies, Config], tuple[Frequencies, float]]] = {
    "default": lambda plain, _: (plain, 1.0),
    # Dynamic scaling starts past the model's longest text, which jaxrat refuses.
    "dynamic": lambda plain, _: (plain, 1.0),
    "linear": lambda plain, rope: (plain / rope["factor"], 1.0),
    "llama3": _llama3,
    "yarn": _yarn,
}
