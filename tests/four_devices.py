"""Run by test_devices.py, because the number of devices is fixed when JAX starts."""

import sys

import chex
import jax
import numpy as np
from texts import ROWS, random_table, random_texts

from jaxrat.config.resolve import resolve
from jaxrat.core.method import Problem
from jaxrat.data.batching import TrainingBatches
from jaxrat.data.input_kinds import PAIRS
from jaxrat.training.devices import Devices
from jaxrat.training.lockstep import Lockstep
from jaxrat.training.step import constants, enter_stage, initial_weights, make_step

CASES = {
    "hardkuma": {"task": "sst", "warmup": 0.0},
    "bernoulli": {"task": "beer", "selector_encoder": "conv"},
    "seat": {"task": "sst2", "encoder": "conv"},
    "l2x": {"task": "yelp", "k": 2, "mitigation": "weight"},
    "pairs": {"task": "snli"},
}
# Batches of 7, 6 and 6, which four devices share neither by texts nor by rows.
DATA = random_texts([9, 4, 12, 5, 7, 4, 11, 8, 6, 10, 12, 4, 5, 9, 7, 6, 8, 10, 11])
DATA = DATA._replace(answers=np.eye(2, dtype="f")[DATA.labels])
TABLE = random_table(4)


def epoch(method, data, devices):
    stage, batches = method.stages[-1], TrainingBatches(data, 7, 0, devices=devices.count)
    first, fixed = next(batches.epoch(0)), constants(method, TABLE)
    state = enter_stage(stage, 0, 0, *initial_weights(method, 0, TABLE, first), fixed, first)
    *_, [after] = Lockstep(stage, [fixed], devices).run([state], [batches.epoch(0)])
    return jax.device_get(after), sum(batch.real.sum() for batch in batches.epoch(0))


def flops(devices):
    """Those that each device does, in a step large enough for them to matter."""
    run, config = resolve({"task": "beer", "method": "a2r"})
    method, table = run.recipe.build(config, Problem(2, 100, 3, ROWS)), random_table(100)
    batch = next(TrainingBatches(random_texts([40] * 32), 32, 0, devices=4).epoch(0))
    fixed, stage = constants(method, table), method.stages[-1]
    state = enter_stage(stage, 0, 0, *initial_weights(method, 0, table, batch), fixed, batch)
    lowered = make_step(stage).lower(*devices.replicate((state, fixed)), devices.shard(batch))
    return lowered.compile().cost_analysis()["flops"]


def assert_same_steps(name, one, four):
    data, options = DATA, {"method": name, **CASES[name]}
    if name == "pairs":
        data = DATA._replace(sentences=np.minimum(DATA.sentences, 1), kind=PAIRS)
        options = CASES[name]
    run, config = resolve({"hidden_size": 4, **options})
    method = run.recipe.build(config, Problem(2, 4, 3, ROWS, shares=(0.5, 0.5)))
    (alone, texts), (shared, same_texts) = epoch(method, data, one), epoch(method, data, four)
    assert texts == same_texts == 19
    # Adam turns a gradient of mere rounding into a step, so its moments stand for the weights.
    for field in ("extra", "sums", "opt"):
        chex.assert_trees_all_close(
            getattr(alone, field), getattr(shared, field), rtol=2e-3, atol=2e-5
        )


if __name__ == "__main__":
    one, four = Devices(), Devices(jax.devices())
    assert four.count == 4
    assert flops(four) < 0.3 * flops(one)
    for name in CASES:
        print(name, file=sys.stderr)
        assert_same_steps(name, one, four)
