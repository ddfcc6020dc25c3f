"""Times jaxrat's train loop beside PyTorch's, on the same model, data and batch size.

    python -m benchmarks.speed [--cases=sst_hardkuma,...] [--device=cuda] [--rounds=6] [--steps=57]

The contenders take turns, so that a busy machine slows them alike. The last line is JSON.
"""

import importlib.util
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator

from absl import flags

from jaxrat import files
from jaxrat.errors import JaxratError
from launch import _command

# Trains for that many steps, batching included, and returns the number of real tokens.
Contender = Callable[[int], int]

# Each case's task, method, and width of word vectors. Its baseline is benchmarks/CASE.py.
CASES = {
    "sst_hardkuma": ("sst", "hardkuma", 300),
    "beer_a2r": ("beer", "a2r", 100),
    "beer_dependent": ("beer_rating", "hardkuma", 100),
    "sst_seat": ("sst2", "seat", 300),
}
PAPER_EPOCHS = 25  # HardKuma's.


def contenders_of(case: str, data_dir: str | None, device: str) -> tuple[dict[str, Contender], int]:
    """The contenders, and the tokens in an epoch."""
    import jax
    import torch

    from benchmarks import torch_training
    from jaxrat.batch import Batch
    from jaxrat.config import resolve
    from jaxrat.data.batching import TrainingBatches, encode
    from jaxrat.data.embeddings import load_embeddings
    from jaxrat.data.tasks import load_corpus
    from jaxrat.methods import METHODS
    from jaxrat.methods.base import Problem
    from jaxrat.training import loop, step

    task, name, width = CASES[case]
    baseline = importlib.import_module(f"benchmarks.{case}")
    run, config = resolve({"method": name, "task": task})
    folder = files.find_data_dir(data_dir)
    corpus = load_corpus(run, folder)
    # The frozen vectors' values do not bear on speed.
    embeddings = load_embeddings("random", corpus, folder, random_size=width, seed=0)
    vocabulary, table = embeddings
    data, classes = encode(corpus.splits["train"], vocabulary), len(corpus.labels)

    plan = TrainingBatches(data, config.batch_size, seed=0)
    stream = itertools.chain.from_iterable(map(plan.epoch, itertools.count()))
    problem = Problem(classes, width, len(plan), len(table), embeddings.deviation)
    method = METHODS[name].build(config, problem)
    first = next(plan.epoch(0))
    fixed, stage = step.constants(method, table), method.stages[-1]
    weights = step.initial_weights(method, 0, table, first)
    state, train_step = step.enter_stage(stage, 0, 0, *weights, fixed, first), step.make_step(stage)

    def ours(steps: int) -> int:
        nonlocal state
        tokens = []

        def counted() -> Iterator[Batch]:
            for batch in itertools.islice(stream, steps):
                tokens.append(int(batch.valid.sum()))
                yield batch

        for latest in loop.run_steps(train_step, state, fixed, counted()):
            state = jax.block_until_ready(latest)
        return sum(tokens)

    def theirs(by_length: bool) -> Contender:
        torch.manual_seed(0)
        model = baseline.Baseline(config, table, classes).to(device)
        training = torch_training.Training(model, config)
        batches = torch_training.batches(data, config.batch_size, by_length, device)
        return lambda steps: training.run(itertools.islice(batches, steps))

    contenders = {"jaxrat": ours, "torch_shuffled": theirs(False), "torch_sorted": theirs(True)}
    return contenders, int(data.lengths.sum())


def race(contenders: dict[str, Contender], rounds: int, steps: int) -> dict[str, float]:
    """Each contender's real tokens a second, after a warm-up that takes the compilation."""
    for contender in contenders.values():
        contender(5)
    tokens, seconds = dict.fromkeys(contenders, 0), dict.fromkeys(contenders, 0.0)
    for number in range(1, rounds + 1):
        speeds = []
        for name, contender in contenders.items():
            start = time.perf_counter()
            count = contender(steps)
            elapsed = time.perf_counter() - start
            tokens[name] += count
            seconds[name] += elapsed
            speeds.append(f"{name} {count / elapsed:,.0f}")
        print(f"round {number}, tokens/s: {', '.join(speeds)}", file=sys.stderr)
    return {name: tokens[name] / seconds[name] for name in contenders}


def define(values: flags.FlagValues) -> None:
    cases = f"Any of {', '.join(CASES)}, with commas. Default: all."
    flags.DEFINE_list("cases", list(CASES), cases, flag_values=values)
    where = "Where both libraries run: cpu or cuda. Default: cpu."
    flags.DEFINE_enum("device", "cpu", ["cpu", "cuda"], where, flag_values=values)
    turns = "Turns for each contender. Default: 6."
    flags.DEFINE_integer("rounds", 6, turns, lower_bound=1, flag_values=values)
    steps = "Steps in a turn. Default: 57, so that six turns are an epoch of SST."
    flags.DEFINE_integer("steps", 57, steps, lower_bound=1, flag_values=values)
    _command.define_data_dir(values)


def main(values: flags.FlagValues) -> None:
    if importlib.util.find_spec("torch") is None:
        raise JaxratError('The baseline needs PyTorch. In the clone: pip install ".[benchmark]"')
    if unknown := [case for case in values.cases if case not in CASES]:
        raise JaxratError(f"--cases has {unknown[0]!r}, but may have: {', '.join(CASES)}.")
    os.environ["JAX_PLATFORMS"] = values.device
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs its share of a GPU.
    if values.device == "cuda":
        _prepare_gpu()
    print(json.dumps({case: _measure(case, values) for case in values.cases}))


def _prepare_gpu() -> None:
    import torch

    if not torch.cuda.is_available() or importlib.util.find_spec("jax_plugins") is None:
        raise JaxratError("--device=cuda needs a GPU, and the CUDA builds of JAX and PyTorch.")
    torch.set_float32_matmul_precision("high")  # TensorFloat-32, which is JAX's default.


def _measure(case: str, values: flags.FlagValues) -> dict[str, object]:
    print(case, file=sys.stderr)
    contenders, epoch_tokens = contenders_of(case, values.data_dir, values.device)
    speeds = race(contenders, values.rounds, values.steps)
    result: dict[str, object] = {
        "ratio": round(speeds["jaxrat"] / speeds["torch_shuffled"], 2),
        "ratio_sorted": round(speeds["jaxrat"] / speeds["torch_sorted"], 2),
        "tokens_per_second": {name: round(speed) for name, speed in speeds.items()},
    }
    if case == "sst_hardkuma":
        seconds = PAPER_EPOCHS * epoch_tokens / speeds["torch_shuffled"]
        result["torch_25_epochs_seconds"] = round(seconds)
    return result


if __name__ == "__main__":
    _command.run(__doc__, define, main)
