"""The runs that are timed, each as jaxrat and as PyTorch train it."""

import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# Trains for that many steps, batching included, and returns the number of real tokens.
Contender = Callable[[int], int]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
STEPS = 60
# The paper's RCNN and dependent gates, at the size of the default preset.
DEPENDENT = {"dependent": True, "encoder": "rcnn", "selector_encoder": "rcnn", "layer_norm": True}
DEPENDENT |= {"hierarchical": False, "epochs": 2}
_PAPERS_LSTM = {"encoder": "lstm", "hidden_size": 150, "dropout": 0.5}
# Each case's options, and width of word vectors. Its baseline is benchmarks/CASE.py.
CASES: dict[str, tuple[dict[str, Any], int]] = {
    "sst_hardkuma": ({"task": "sst", "method": "hardkuma", **_PAPERS_LSTM}, 300),
    "beer_a2r": ({"task": "beer", "method": "a2r"}, 100),
    "beer_dependent": ({"task": "beer_rating", "method": "hardkuma", **DEPENDENT}, 100),
    "sst_seat": ({"task": "sst2", "method": "seat"}, 300),
    "finetune": ({"task": "sst2", "method": "full", "encoder": f"hf:{MINILM}"}, 0),
}


class Case(NamedTuple):
    """A run to time, with its config, its `Encoded` training split and its word vectors."""

    name: str
    config: Any
    data: Any
    table: np.ndarray
    classes: int
    pretrained: str | None = None  # The Hugging Face model that is fine-tuned, if any is.


def load_case(name: str, data_dir: Path) -> Case:
    from jaxrat.config.resolve import resolve
    from jaxrat.data.batching import encode
    from jaxrat.data.tasks import load_corpus
    from jaxrat.pretrained.embeddings import load_embeddings, model_embeddings
    from jaxrat.pretrained.weights import read_architecture

    options, width = CASES[name]
    run, config = settings = resolve(options)
    corpus = load_corpus(run, data_dir)
    if model := settings.pretrained:
        vocabulary, table, _ = model_embeddings(model, read_architecture(model).positions)
    else:  # The frozen vectors' values do not bear on speed.
        vocabulary, table, _ = load_embeddings("random", corpus, data_dir, width, seed=0)
    data = encode(corpus.splits["train"], vocabulary)
    return Case(name, config, data, table, len(corpus.labels), model)


def as_pieces(data: Any, model: str) -> Any:
    """Returns the same `Encoded` texts, with the ids that `transformers` takes."""
    from jaxrat.pretrained import hub

    vocabulary, special_tokens = hub.HubModel(model).read_vocabulary()
    first, last = (vocabulary.piece(special_tokens[name]) for name in ("cls_token", "sep_token"))
    words = np.split(data.pieces(), data.starts[1:])
    texts = [np.r_[first, each[each > 0] - 1, last] for each in words]
    lengths, ids = np.array(list(map(len, texts))), np.concatenate(texts)
    return type(data)(ids[:, None], 0 * ids, lengths.cumsum() - lengths, lengths, data.labels)


class Ours:
    """jaxrat's train loop, on one device."""

    def __init__(self, case: Case, seeds: int = 1) -> None:
        from jaxrat.core.method import Problem
        from jaxrat.data.batching import TrainingBatches
        from jaxrat.methods import METHODS
        from jaxrat.pretrained.transformer import with_pretrained
        from jaxrat.pretrained.weights import read_architecture, read_weights
        from jaxrat.training import step
        from jaxrat.training.devices import Devices
        from jaxrat.training.lockstep import Lockstep

        (rows, width), numbers = case.table.shape, range(seeds)
        plans = [TrainingBatches(case.data, case.config.batch_size, seed) for seed in numbers]
        problem = Problem(case.classes, width, len(plans[0]), rows, float(case.table.std()))
        if model := case.pretrained:
            problem = problem._replace(pretrained=read_architecture(model))
        self.method = method = METHODS[CASES[case.name][0]["method"]].build(case.config, problem)
        self._streams = [
            itertools.chain.from_iterable(map(p.epoch, itertools.count())) for p in plans
        ]
        self._first, self._stage = next(plans[0].epoch(0)), method.stages[-1]
        self.fixed = step.constants(method, case.table)
        params, extra = step.initial_weights(method, 0, case.table, self._first)
        weights = with_pretrained(params, read_weights(model)) if model else params, extra
        self.states = [
            step.enter_stage(self._stage, 0, seed, *weights, self.fixed, self._first)
            for seed in numbers
        ]
        self._by_piece = case.data.by_piece
        self._lockstep = Lockstep(self._stage, [self.fixed] * seeds, Devices())

    def __call__(self, steps: int) -> int:
        import jax

        tokens = []

        def counted(stream: Iterator[Any]) -> Iterator[Any]:
            for batch in itertools.islice(stream, steps):
                if self._by_piece:
                    tokens.append(int(np.count_nonzero(batch.ids) + 2 * batch.real.sum()))
                else:
                    tokens.append(int(batch.valid.sum()))
                yield batch

        for latest in self._lockstep.run(self.states, list(map(counted, self._streams))):
            self.states = jax.block_until_ready(latest)
        return sum(tokens)

    def traced(self) -> tuple[Any, int]:
        """Takes one step, and returns its number of tokens if there were no padding."""
        from jaxrat.training.step import make_step

        step: Any = make_step(self._stage)
        return step.trace(self.states[0], self.fixed, self._first), self._first.packing.sources.size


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


def _theirs(by_length: bool, case: Case, device: str) -> Contender:
    import torch

    from benchmarks import torch_training

    torch.manual_seed(0)
    baseline = importlib.import_module(f"benchmarks.{case.name}").Baseline
    model = baseline(case.config, case.table, case.classes).to(device)
    training = torch_training.Training(model, case.config)
    data = as_pieces(case.data, case.pretrained) if case.pretrained else case.data
    batches = torch_training.batches(data, case.config.batch_size, by_length, device)
    return lambda steps: training.run(itertools.islice(batches, steps))


RIVALS = {
    "torch_sorted": functools.partial(_theirs, True),
    "torch_shuffled": functools.partial(_theirs, False),
}
