"""Compiles functions so that float32 means float32 on every device."""

import functools
from collections.abc import Callable
from typing import Any

import jax


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Returns `jax.jit(function)`, with float32 arrays multiplied in full float32.

    JAX would multiply them in bfloat16 on a TPU, and in TensorFloat-32 on a recent GPU. The setting
    holds only while the function is traced, which includes any gradient that it takes.
    """

    @functools.wraps(function)
    def traced(*arguments: Any, **named: Any) -> Any:
        with jax.default_matmul_precision("float32"):
            return function(*arguments, **named)

    return jax.jit(traced, **options)
