import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from texts import packed, random_table, random_texts

from jaxrat.nets.dropout import dropout
from jaxrat.nets.embedding import embed
from jaxrat.nets.players import POOLINGS
from jaxrat.nets.recurrent import BiLSTM

KEY = jax.random.key(0)
DATA = random_texts([3, 1, 5, 2, 0])
BATCH = packed(DATA, [[0, 1, 3], [4, 2]], steps=7, spare=1)


def flax_bilstm(params, inputs):
    """The same weights in Flax's own LSTM, on padded rows."""

    def run(weights, reverse):
        cell = {}
        for i, gate in enumerate("ifgo"):
            cell[f"i{gate}"] = {"kernel": weights["input"][:, i]}
            bias = weights["bias"].reshape(4, -1)[i]
            cell[f"h{gate}"] = {"kernel": weights["recurrent"][:, i], "bias": bias}
        rnn = nn.RNN(nn.LSTMCell(3), reverse=reverse, keep_order=True)
        with jax.numpy_rank_promotion("allow"):
            return rnn.apply({"params": {"cell": cell}}, inputs, seq_lengths=BATCH.valid.sum(-1))

    states = [run(params["forward"], False), run(params["backward"], True)]
    return jnp.concatenate(states, -1) * BATCH.valid[..., None]


def test_packed_bilstm_matches_flax_in_values_and_every_gradient():
    net, packing = BiLSTM(3), BATCH.packing
    vectors = jax.random.normal(KEY, (*BATCH.valid.shape, 4))
    gates = jax.random.uniform(KEY, BATCH.valid.shape)
    params = net.init(KEY, packing.pack(vectors), packing)["params"]
    params = jax.tree.map(lambda x: x + 0.3 * jax.random.normal(KEY, x.shape), params)

    def ours(params, vectors, gates):
        states = net.apply({"params": params}, packing.pack(vectors), packing, packing.pack(gates))
        return packing.unpack(states)

    def theirs(params, vectors, gates):
        return flax_bilstm(params, vectors * gates[..., None])

    def with_gradients(function):
        states, pull_back = jax.vjp(function, params, vectors, gates)
        return states, pull_back(jax.random.normal(KEY, states.shape))

    found, expected = (jax.jit(with_gradients, static_argnums=0)(f) for f in (ours, theirs))
    chex.assert_trees_all_close(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", POOLINGS)
def test_pooling_matches_slicing_in_values_and_gradients(name):
    # Rounded, so that maxima tie.
    states = jax.random.uniform(KEY, (*BATCH.valid.shape, 4), minval=-1).round(0)
    weights = jax.random.normal(KEY, (4, 4))

    def sliced(states):
        rows = [states[i, :length] for i, length in enumerate(DATA.lengths[:4])]
        if name == "max":
            return jnp.stack([row.max(0) for row in rows])
        return jnp.stack([jnp.concatenate([row[-1, :2], row[0, 2:]]) for row in rows])

    def pooled(states):
        return POOLINGS[name](BATCH.packing.pack(states), BATCH.packing)

    np.testing.assert_allclose(pooled(states)[:4], sliced(states))
    assert not pooled(states)[4:].any()
    np.testing.assert_allclose(
        jax.grad(lambda s: (pooled(s)[:4] * weights).sum())(states),
        jax.grad(lambda s: (sliced(s) * weights).sum())(states),
        atol=1e-6,
    )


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
