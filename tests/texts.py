"""Made-up encoded texts, and batches of them in a chosen shape, and a check on any step."""

import re

import jax
import numpy as np

from jaxrat.data.batching import Encoded, Shape, assemble
from jaxrat.training.step import constants, enter_stage, make_step, weight_shapes

ROWS = 30
SENTENCE = 3  # Words in a sentence.


def random_texts(lengths, seed=0):
    rng, lengths = np.random.default_rng(seed), np.array(lengths)
    ids = rng.integers(1, ROWS, (lengths.sum(), 1), np.int32)
    labels = rng.integers(0, 2, len(lengths), np.int32)
    sentences = np.concatenate([np.arange(length) // SENTENCE for length in lengths])
    return Encoded(ids, sentences, np.cumsum(lengths) - lengths, lengths, labels)


def packed(data, rows, steps, spare=0):
    """A batch whose rows hold the listed texts end to end, then `spare` empty texts."""
    slots = [
        (text, number, data.lengths[row[:place]].sum())
        for number, row in enumerate(rows)
        for place, text in enumerate(row)
    ]
    columns = np.array(sorted(slots) + [(-1, 0, 0)] * spare).T
    return assemble(data, *columns, Shape(len(slots) + spare, steps, len(rows)))


def random_table(size, seed=0):
    table = np.random.default_rng(seed).normal(size=(ROWS, size)).astype(np.float32)
    table[0] = 0
    return table


def assert_multiplies_in_float32(exported):
    """At the default precision, a TPU would round both sides of a product to bfloat16."""
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", exported.mlir_module())
    assert products
    assert not [product for product in products if product.count("HIGHEST") != 2]


def assert_lowers_for_accelerators(method, table, batch):
    """With no call to the host, and no change in the state's types that would need a new trace."""
    fixed = constants(method, table)
    for stage in method.stages:

        def first_state(weights, stage=stage):
            return enter_stage(stage, 0, 0, *weights, fixed, batch)

        state = jax.eval_shape(first_state, weight_shapes(method, table, batch))
        export = jax.export.export(make_step(stage), platforms=["tpu", "cuda"])
        lowered = export(state, fixed, batch)
        assert "callback" not in lowered.mlir_module()
        assert_multiplies_in_float32(lowered)
        before, after = (
            [(x.shape, x.dtype, x.weak_type) for x in leaves]
            for leaves in (jax.tree.leaves(state), lowered.out_avals)
        )
        assert before == after
