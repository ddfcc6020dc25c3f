import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from texts import packed, random_table, random_texts

from jaxrat.core.batch import units_of
from jaxrat.nets.encoders import Bidirectional, Convolution, project
from jaxrat.nets.layers import POOLINGS, embed, pool_by_unit
from jaxrat.pretrained.dropout import dropout

KEY = jax.random.key(0)
DATA = random_texts([3, 1, 5, 2, 0])
BATCH = packed(DATA, [[0, 1, 3], [4, 2]], steps=7, spare=1)


def flax_lstm(weights):
    cell = {}
    for i, gate in enumerate("ifgo"):
        cell[f"i{gate}"] = {"kernel": weights["input"][:, i]}
        bias = weights["bias"].reshape(4, -1)[i]
        cell[f"h{gate}"] = {"kernel": weights["recurrent"][:, i], "bias": bias}
    return nn.LSTMCell(3), cell


def flax_gru(weights):
    cell = {}
    for i, gate in enumerate("rzn"):
        bias = weights["bias"].reshape(3, -1)[i]
        cell[f"i{gate}"] = {"kernel": weights["input"][:, i], "bias": bias}
        cell[f"h{gate}"] = {"kernel": weights["recurrent"][:, i]}
    cell["hn"]["bias"] = weights["candidate_bias"]
    return nn.GRUCell(3), cell


def in_flax(net, params, inputs):
    """Runs the same weights through Flax's built-in layers, on padded rows."""

    def run(weights, reverse):
        cell, weights = {"lstm": flax_lstm, "gru": flax_gru}[net.cell](weights)
        rnn = nn.RNN(cell, reverse=reverse, keep_order=True)
        return rnn.apply({"params": {"cell": weights}}, inputs, seq_lengths=BATCH.valid.sum(-1))

    valid = BATCH.valid[..., None]
    with jax.numpy_rank_promotion("allow"):
        if isinstance(net, Convolution):
            return nn.relu(nn.Conv(3, net.width).apply({"params": params}, inputs * valid)) * valid
        return (
            jnp.concatenate([run(params["forward"], False), run(params["backward"], True)], -1)
            * valid
        )


@pytest.mark.parametrize(
    "net",
    [Bidirectional("lstm", 3), Bidirectional("gru", 3), Convolution(3, 5), Convolution(3, 2)],
    ids=["lstm", "gru", "conv5", "conv2"],
)
def test_a_packed_encoder_matches_flax_in_values_and_every_gradient(net):
    packing = BATCH.packing
    rng = np.random.default_rng(0)
    vectors, gates = rng.normal(size=(6, 7, 4)).astype("f"), rng.random((6, 7), "f")
    shapes = jax.eval_shape(lambda: net.init(KEY, packing.pack(vectors), packing)["params"])
    params = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype("f"), shapes)

    def ours(params, vectors, gates):
        states = net.apply({"params": params}, packing.pack(vectors), packing, packing.pack(gates))
        return packing.unpack(states)

    def theirs(params, vectors, gates):
        return in_flax(net, params, vectors * gates[..., None])

    def with_gradients(function):
        states, pull_back = jax.vjp(function, params, vectors, gates)
        return states, pull_back(np.random.default_rng(1).normal(size=states.shape).astype("f"))

    found, expected = (jax.jit(with_gradients, static_argnums=0)(f) for f in (ours, theirs))
    chex.assert_trees_all_close(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", POOLINGS)
def test_pooling_matches_slicing_in_values_and_gradients(name):
    # Rounded, so that maxima tie.
    states = jax.random.uniform(KEY, (*BATCH.valid.shape, 4), minval=-1).round(0)
    weights = jax.random.normal(KEY, (4, 4))
    gates = np.tile(np.float32([1, 0, 0.5, 0, 1, 1, 1]), (6, 1))

    def sliced(states):
        rows = [states[i, :length] for i, length in enumerate(DATA.lengths[:4])]
        if name == "max":
            return jnp.stack([row.max(0) for row in rows])
        if name == "max_kept":
            return jnp.stack([row[gates[0, : len(row)] > 0].max(0) for row in rows])
        if name == "mean":
            return jnp.stack([jnp.average(row, 0, gates[0, : len(row)]) for row in rows])
        return jnp.stack([jnp.concatenate([row[-1, :2], row[0, 2:]]) for row in rows])

    def pooled(states):
        return POOLINGS[name](BATCH.packing.pack(states), BATCH, gates)

    @jax.jit
    def both():
        slopes = [
            jax.grad(lambda s, f=f: (f(s)[:4] * weights).sum())(states) for f in (pooled, sliced)
        ]
        return pooled(states), sliced(states), slopes

    found, expected, slopes = jax.device_get(both())
    np.testing.assert_allclose(found[:4], expected, atol=1e-6)
    assert not found[4:].any()
    np.testing.assert_allclose(*slopes, atol=1e-6)


def test_a_sentence_is_the_maximum_of_its_words():
    states = np.asarray(jax.random.normal(KEY, (*BATCH.valid.shape, 4)))
    units = units_of(BATCH, "sentence")
    pooled = pool_by_unit(BATCH.packing.pack(states), units)
    assert units.valid.sum(-1).tolist() == [1, 1, 2, 1, 0, 0]
    np.testing.assert_array_equal(pooled[2, :2], [states[2, :3].max(0), states[2, 3:5].max(0)])
    assert not pooled[~units.valid].any()
    numbers = np.tile(np.arange(1, 8), (6, 1))
    assert units.to_words(numbers)[2].tolist() == [1, 1, 1, 2, 2, 0, 0]


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_at_its_rate_independently_and_keeps_the_mean(rate):
    dropped = np.asarray(dropout(KEY, jnp.ones((999, 333)), rate)).ravel()
    assert np.mean(dropped == 0) == pytest.approx(rate, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert abs(np.corrcoef(dropped[1:], dropped[:-1])[0, 1]) < 0.01


def test_a_word_is_the_scaled_sum_of_its_pieces():
    table, data = random_table(4), random_texts([2])
    batch = packed(data._replace(ids=np.array([[3, 4, 0], [5, 0, 0]])), [[0]], steps=3)
    expected = [(table[3] + table[4]) / 2**0.5, table[5], np.zeros(4)]
    np.testing.assert_allclose(embed(jnp.array(table), batch)[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("types", [("float32", "bfloat16"), ("bfloat16", "float32")])
def test_a_projection_has_the_gradients_of_a_product_in_mixed_precision(types):
    x, weights = map(jax.random.normal, jax.random.split(KEY), [(2, 3, 4), (4, 5)], types)
    ours, theirs = (
        jax.grad(lambda *both, f=f: jnp.sin(f(*both)).sum(), (0, 1))(x, weights)
        for f in (project, jnp.matmul)
    )
    chex.assert_trees_all_equal_dtypes(ours, theirs)
    chex.assert_trees_all_close(*jax.tree.map(np.float32, (ours, theirs)), atol=2e-2)
