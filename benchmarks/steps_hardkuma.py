"""`jaxrat.steps.hardkuma` under a scan, on a small model. Every made-up text has the same length.

jaxrat's step also moves its test-time threshold, which the baseline is spared.
"""

import itertools
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cases import Contender

_BATCHES, _TEXTS, _WORDS, _ROWS, _SIZE = 50, 32, 32, 1000, 32
CONFIG = SimpleNamespace(selection=0.3, multiplier_rate=0.01, damping=5.0, learning_rate=1e-3)
STEPS = 10  # Each is one pass over the batches.


class Case(NamedTuple):
    ids: np.ndarray
    labels: np.ndarray
    table: np.ndarray
    params: dict[str, list[np.ndarray]]


def load_case(name: str, data_dir: Path) -> Case:
    rng = np.random.default_rng(0)
    ids = rng.integers(0, _ROWS, (_BATCHES, _TEXTS, _WORDS), np.int32)
    params = {
        player: [rng.normal(0, _SIZE**-0.5, (_SIZE, size)).astype("f") for size in (_SIZE, 2)]
        for player in ("selector", "predictor")
    }
    return Case(ids, ids[..., 0] % 2, rng.standard_normal((_ROWS, _SIZE), np.float32), params)


class Ours:
    def __init__(self, case: Case) -> None:
        import jax
        import jax.numpy as jnp
        import optax

        from jaxrat import steps
        from jaxrat.core.precision import jit

        table = jnp.asarray(case.table)

        def selector(own: Any, ids: Any, valid: Any, key: Any) -> Any:
            return jnp.tanh(table[ids] @ own[0]) @ own[1]

        def predictor(own: Any, ids: Any, gates: Any, key: Any) -> Any:
            return jnp.tanh(jnp.mean(gates[..., None] * table[ids], 1) @ own[0]) @ own[1]

        optimizer = optax.adam(CONFIG.learning_rate)
        trainer = steps.hardkuma(selector, predictor, optimizer, selection=CONFIG.selection)
        self.state = trainer.init(case.params, jax.random.key(0))
        self.batches = jax.device_put((case.ids, case.ids >= 0, case.labels))
        self.epoch = jit(lambda *x: jax.lax.scan(lambda s, b: trainer.step(s, *b), *x))

    def __call__(self, steps: int) -> int:
        for _ in range(steps):
            self.state, _ = self.epoch(self.state, self.batches)
        self.state.step.block_until_ready()
        return int(steps * self.batches[0].size)

    def traced(self) -> tuple[Any, int]:
        return self.epoch.trace(self.state, self.batches), self.batches[0].size


def baseline(case: Case) -> Any:
    import torch
    from torch import nn

    from benchmarks.sst_hardkuma import noise, p_nonzero, quantile, shapes
    from benchmarks.torch_training import Constraint

    class Baseline(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed = nn.Embedding.from_pretrained(torch.tensor(case.table))
            self.selector, self.predictor = (
                nn.ParameterList(map(torch.tensor, own)) for own in case.params.values()
            )
            self.selection = Constraint(CONFIG, CONFIG.selection)

        def forward(self, batch: Any, u: Any = None) -> Any:
            vectors = self.embed(batch.ids)
            a, b = shapes(torch.tanh(vectors @ self.selector[0]) @ self.selector[1])
            z = quantile(noise(batch) if u is None else u, a, b)
            hidden = torch.tanh((z[..., None] * vectors).mean(1) @ self.predictor[0])
            loss = nn.functional.cross_entropy(hidden @ self.predictor[1], batch.labels)
            return loss + self.selection(p_nonzero(a, b).mean())

    return Baseline()


def torch_batches(case: Case, device: str) -> list[Any]:
    import torch

    ids, labels = (torch.tensor(x, dtype=torch.long, device=device) for x in case[:2])
    lengths = torch.full([_TEXTS], _WORDS)
    return [
        SimpleNamespace(ids=x, labels=y, lengths=lengths) for x, y in zip(ids, labels, strict=True)
    ]


def _theirs(case: Case, device: str) -> Contender:
    from benchmarks.torch_training import Training

    config = SimpleNamespace(**vars(CONFIG), clip_norm=0.0, weight_decay=0.0)
    training, batches = Training(baseline(case).to(device), config), torch_batches(case, device)
    return lambda steps: training.run(itertools.chain(*[batches] * steps))


RIVALS = {"torch_sorted": _theirs}
