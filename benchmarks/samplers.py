"""A million draws and their gradient, from jaxrat's samplers and from torch.distributions.

python -m benchmarks.samplers
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from absl import flags

from benchmarks import timing
from launch import _command

_SHAPE, _K, _TEMPERATURE = (4000, 250), 25, 0.5


def main(values: flags.FlagValues) -> None:
    timing.require_torch()

    import jax
    import torch
    from torch import distributions

    from jaxrat import samplers

    def rectified(x: torch.Tensor) -> torch.Tensor:
        return (1.2 * x - 0.1).clamp(0, 1)

    def top_k(logits: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        chosen = distributions.Gumbel(logits, 1.0).sample().topk(_K).indices
        return logits * torch.zeros_like(logits).scatter(-1, chosen, 1)

    pairs: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
        "hardkuma_sample": (
            samplers.hardkuma_sample,
            lambda a, b: rectified(distributions.Kumaraswamy(a, b).rsample()),
        ),
        "hard_concrete_sample": (
            lambda key, logits, _: samplers.hard_concrete_sample(key, logits, _TEMPERATURE),
            lambda logits, _: rectified(
                distributions.RelaxedBernoulli(torch.tensor(_TEMPERATURE), logits=logits).rsample()
            ),
        ),
        "gumbel_top_k": (
            lambda key, logits, _: logits * samplers.gumbel_top_k(key, logits, _K),
            top_k,
        ),
    }
    distributions.Distribution.set_default_validate_args(False)
    arrays = np.random.default_rng(0).uniform(0.2, 3, (2, *_SHAPE)).astype(np.float32)
    inputs, tensors = (
        list(map(jax.numpy.asarray, arrays)),
        [torch.tensor(x, requires_grad=True) for x in arrays],
    )

    def ours(gradient: Callable[..., Any], times: int) -> int:
        for seed in range(times):
            jax.block_until_ready(gradient(jax.random.key(seed), *inputs))
        return times * arrays[0].size

    def theirs(draw: Callable[..., Any], times: int) -> int:
        for _ in range(times):
            torch.autograd.grad(draw(*tensors).sum(), tensors, allow_unused=True)
        return times * arrays[0].size

    print("| Million draws a second | jaxrat | PyTorch | Ratio |\n|---|---|---|---|")
    for name, (draw, twin) in pairs.items():
        gradient = jax.jit(jax.value_and_grad(lambda *x, draw=draw: draw(*x).sum(), (1, 2)))
        both = {
            "jaxrat": functools.partial(ours, gradient),
            "torch": functools.partial(theirs, twin),
        }
        first, second = timing.race(both, rounds=3, steps=8).values()
        print(f"| `{name}` | {first / 1e6:.0f} | {second / 1e6:.0f} | {first / second:.1f} |")


if __name__ == "__main__":
    _command.run(__doc__, lambda values: None, main)
