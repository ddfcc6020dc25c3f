"""The models that are timed, each as jaxrat and as PyTorch train it."""

import importlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# Trains for that many steps, batching included, and returns the number of real tokens.
Contender = Callable[[int], int]

# Each case's task, method, and width of word vectors. Its baseline is benchmarks/CASE.py.
CASES = {
    "sst_hardkuma": ("sst", "hardkuma", 300),
    "beer_a2r": ("beer", "a2r", 100),
    "beer_dependent": ("beer_rating", "hardkuma", 100),
    "sst_seat": ("sst2", "seat", 300),
}
# The paper's RCNN and dependent gates, at the size of the default preset.
DEPENDENT = {"dependent": True, "encoder": "rcnn", "selector_encoder": "rcnn", "layer_norm": True}
DEPENDENT |= {"hierarchical": False, "epochs": 2}


class Case(NamedTuple):
    """`data` is an `Encoded`."""

    name: str
    config: Any
    data: Any
    table: np.ndarray
    classes: int


def load_case(name: str, data_dir: Path) -> Case:
    from jaxrat.config.resolve import resolve
    from jaxrat.data.batching import encode
    from jaxrat.data.tasks import load_corpus
    from jaxrat.data.text.embeddings import load_embeddings

    task, method, width = CASES[name]
    own = DEPENDENT if name == "beer_dependent" else {}
    run, config = resolve({"method": method, "task": task} | own)
    corpus = load_corpus(run, data_dir)
    # The frozen vectors' values do not bear on speed.
    vocabulary, table, _ = load_embeddings("random", corpus, data_dir, random_size=width, seed=0)
    return Case(name, config, encode(corpus.splits["train"], vocabulary), table, len(corpus.labels))


class Ours:
    """jaxrat's own train loop, on one device."""

    def __init__(self, case: Case, seeds: int = 1) -> None:
        from jaxrat.core.method import Problem
        from jaxrat.data.batching import TrainingBatches
        from jaxrat.methods import METHODS
        from jaxrat.training import step
        from jaxrat.training.devices import Devices
        from jaxrat.training.lockstep import Lockstep

        (rows, width), numbers = case.table.shape, range(seeds)
        plans = [TrainingBatches(case.data, case.config.batch_size, seed) for seed in numbers]
        problem = Problem(case.classes, width, len(plans[0]), rows, float(case.table.std()))
        self.method = method = METHODS[CASES[case.name][1]].build(case.config, problem)
        self._streams = [
            itertools.chain.from_iterable(map(p.epoch, itertools.count())) for p in plans
        ]
        self._first, self._stage = next(plans[0].epoch(0)), method.stages[-1]
        self.fixed = step.constants(method, case.table)
        weights = step.initial_weights(method, 0, case.table, self._first)
        self.states = [
            step.enter_stage(self._stage, 0, seed, *weights, self.fixed, self._first)
            for seed in numbers
        ]
        self._lockstep = Lockstep(self._stage, [self.fixed] * seeds, Devices())

    def __call__(self, steps: int) -> int:
        import jax

        tokens = []

        def counted(stream: Iterator[Any]) -> Iterator[Any]:
            for batch in itertools.islice(stream, steps):
                tokens.append(int(batch.valid.sum()))
                yield batch

        for latest in self._lockstep.run(self.states, list(map(counted, self._streams))):
            self.states = jax.block_until_ready(latest)
        return sum(tokens)

    def flops_a_token(self) -> float:
        """Those of the matrix products, as if no padding were computed."""
        import jax

        from jaxrat.training.step import make_step

        traced = jax.make_jaxpr(make_step(self._stage))(self.states[0], self.fixed, self._first)
        return product_flops(traced.jaxpr) / self._first.packing.sources.size


def product_flops(jaxpr: Any) -> float:
    from jax.extend.core import jaxprs_in_params

    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            depth = np.prod([equation.invars[0].aval.shape[axis] for axis in summed])
            total += 2.0 * depth * equation.outvars[0].aval.size
        inner = sum(map(product_flops, jaxprs_in_params(equation.params)))
        total += inner * (equation.params["length"] if equation.primitive.name == "scan" else 1)
    return total


def theirs(case: Case, by_length: bool, device: str) -> Contender:
    import torch

    from benchmarks import torch_training

    torch.manual_seed(0)
    baseline = importlib.import_module(f"benchmarks.{case.name}").Baseline
    model = baseline(case.config, case.table, case.classes).to(device)
    training = torch_training.Training(model, case.config)
    batches = torch_training.batches(case.data, case.config.batch_size, by_length, device)
    return lambda steps: training.run(itertools.islice(batches, steps))
