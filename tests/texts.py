"""Made-up encoded texts, and batches of them in a chosen shape, and a check on any step."""

import functools
import re

import jax
import numpy as np

from jaxrat.core.kernel import first_state, train_step
from jaxrat.core.precision import jit
from jaxrat.data.batching import Encoded, Shape, assemble
from jaxrat.training.step import constants, weight_shapes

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


def random_weights(method, table, batch):
    """Drawn by NumPy, which spares compiling the method's initialisers, and its first `extra`."""
    rng, shapes = np.random.default_rng(0), {}

    def first_extra():
        params, extra = method.init(jax.random.key(0), batch)
        shapes.update(jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), params))
        return extra

    extra = jax.device_get(jax.jit(first_extra)())
    params = jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape).astype(x.dtype), shapes)
    return params | ({} if constants(method, table) else {"embeddings": table}), extra


def assert_multiplies_in_float32(module):
    """At the default precision, a TPU would round both sides of a product to bfloat16."""
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", module)
    assert products
    assert not [product for product in products if product.count("HIGHEST") != 2]


def traced_steps(method, table, batch, stages):
    """Each stage's step, which changes no type in its state, so never needs a second trace."""
    fixed, weights = constants(method, table), weight_shapes(method, table, batch)
    for stage in stages:
        state = jax.eval_shape(functools.partial(first_state, stage), *weights, np.zeros(2, "I"))
        traced = jit(functools.partial(train_step, stage)).trace(state, fixed, batch)
        types = [
            [(x.shape, x.dtype, x.weak_type) for x in jax.tree.leaves(each)]
            for each in (state, traced.out_info[0])
        ]
        assert types[0] == types[1]
        assert all(x.dtype == np.float32 and not x.shape for x in traced.out_info[1].values())
        yield traced


def assert_lowers_for_accelerators(method, table, batch):
    """With no call to the host."""
    for traced in traced_steps(method, table, batch, method.stages):
        module = traced.lower(lowering_platforms=("tpu", "cuda")).as_text()
        assert "callback" not in module
        assert_multiplies_in_float32(module)
