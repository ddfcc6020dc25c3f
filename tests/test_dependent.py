"""The RCNN and the dependent gates, against their equations taken one word at a time."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from texts import packed, random_table, random_texts, random_weights

from benchmarks.cases import DEPENDENT
from jaxrat import samplers
from jaxrat.config.resolve import resolve
from jaxrat.core.batch import units_of
from jaxrat.core.method import Problem
from jaxrat.methods.rationale.players import Players
from jaxrat.nets.encoders import Bidirectional

KEY = jax.random.key(0)
TABLE = random_table(5)
DATA = random_texts([4, 2, 5])._replace(labels=np.float32([[0.2], [0.9], [0.6]]))
BATCH = packed(DATA, [[0, 1], [2]], steps=7)
SMALL = {"task": "beer_rating", "hidden_size": 3, "memory_size": 2, "dropout": 0.0}


def add_noise(tree):
    """Adds noise, so that no weight is left at 0, where it could hide a mistake."""
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: x + rng.normal(0, 0.5, x.shape).astype(x.dtype), tree)


def build(**options):
    defaults = {} if "preset" in options else DEPENDENT
    run, config = resolve(SMALL | defaults | options)
    method = run.recipe.build(config, Problem(1, 5, steps_per_epoch=10))
    params, extra = random_weights(method, TABLE, BATCH)
    return config, method, params | {"embeddings": jnp.array(TABLE)}, extra


def rcnn_step(state, x, w, u, decay_bias, bias):
    """Takes one step of the equations in appendix B.1.1 of Bastings et al. (2019)."""
    h, c1, c2 = state
    decay = jax.nn.sigmoid(x @ w[:, 0] + h @ u + decay_bias)
    c1, c2 = decay * c1 + (1 - decay) * (x @ w[:, 1]), decay * c2 + (1 - decay) * (c1 + x @ w[:, 2])
    return jnp.tanh(c2 + bias), c1, c2


def test_the_rcnn_is_its_equations_and_skips_dropped_words_in_values_and_gradients():
    net, packing = Bidirectional("rcnn", 3), BATCH.packing
    vectors = jax.random.normal(KEY, (*BATCH.valid.shape, 4))
    gates = np.tile(np.float32([0, 0.5, 0, 1, 0.2, 0, 0]), (3, 1))
    params = add_noise(net.init(KEY, packing.pack(vectors), packing)["params"])

    def ours(params, vectors, gates):
        states = net.apply({"params": params}, packing.pack(vectors), packing, packing.pack(gates))
        return packing.unpack(states)[BATCH.valid]

    def by_hand(params, vectors, z):
        def read(p, text, order):
            state, states = (jnp.zeros(3),) * 3, {}
            for t in order:
                if gates[text, t]:
                    weights = p["input"], p["recurrent"][:, 0], p["bias"], p["candidate_bias"]
                    state = rcnn_step(state, z[text, t] * vectors[text, t], *weights)
                states[t] = state[0]
            return jnp.stack([states[t] for t in sorted(states)])

        rows = [
            [read(params["forward"], i, range(n)), read(params["backward"], i, range(n)[::-1])]
            for i, n in enumerate(DATA.lengths)
        ]
        return jnp.block(rows)

    def with_gradients(function):
        states, pull_back = jax.vjp(function, params, vectors, gates)
        return states, pull_back(jax.random.normal(KEY, states.shape))

    found, expected = (jax.jit(with_gradients, static_argnums=0)(f) for f in (ours, by_hand))
    chex.assert_trees_all_close(found, expected, atol=1e-5)


def test_at_test_time_each_gate_is_decided_after_those_before_it():
    config, method, params, extra = build(preset="paper")
    players = Players(config, Problem(1, 5, 10), outputs=2, memory_size=config.memory_size)
    features = jax.jit(lambda: players.select(params, units_of(BATCH, "word")))()
    memory, gates = (
        params["selector"]["memory"],
        jax.jit(method.explain)(params, extra, BATCH).gates,
    )
    weights = np.eye(6).reshape(6, 3, 2), memory["recurrent"], memory["decay_bias"], memory["bias"]

    @jax.jit
    def equation_16(state, features):
        z = samplers.hardkuma_deterministic(
            *jax.nn.softplus(features[:2] + state[0] @ memory["recall"])
        )
        return rcnn_step(state, features[2:] + z * memory["gate"][0], *weights), z

    for text, length in enumerate(DATA.lengths):
        state = (np.zeros(2, np.float32),) * 3
        for t in range(length):
            state, z = equation_16(state, features[text, t])
            assert gates[text, t] == pytest.approx(float(z), abs=1e-5)
    assert len(np.unique(gates)) > 3


def test_dependent_bernoulli_has_the_exact_gradient_of_its_error_and_its_rate(optimised):
    """Lei's cost, without switches, summed over all 16 masks of one text."""
    weight, draws = 1.0, 40_000
    options = {"method": "bernoulli", "preset": "paper", "encoder": "conv", "pooling": "max"}
    options |= {"sparsity_weight": weight, "continuity_weight": 0.0, "samples": draws}
    config, method, params, extra = build(**options)
    params["selector"]["memory"]["recall"] *= 6
    params["selector"]["memory"]["gate"] *= 5
    batch, players = (
        packed(DATA, [[0]], steps=4),
        Players(config, Problem(1, 5, 10), outputs=1, memory_size=config.memory_size),
    )
    masks = np.float32(list(itertools.product([0, 1], repeat=4)))

    def exact(selector):
        features = players.select(params | {"selector": selector}, units_of(batch, "word"))
        forced = jnp.tile(features, (16, 1, 1)), lambda _, given: given, masks
        logits = players._memory.apply(selector["memory"], *forced)[1][..., 0]
        law = jax.nn.sigmoid(jnp.where(masks, logits, -logits)).prod(-1)
        ratings = jax.vmap(lambda mask: method.predict(params, batch, mask[None]))(masks)
        return law @ ((jax.nn.sigmoid(ratings.ravel()) - 0.2) ** 2 + weight * masks.sum(-1))

    def estimate(selector):
        [update] = method.stages[-1].updates
        return update.loss(params | {"selector": selector}, extra, batch, KEY, 0)[0]

    found, expected = (jax.jit(jax.grad(f))(params["selector"]) for f in (estimate, exact))
    assert np.abs(expected["memory"]["gate"]).max() > 0.02
    chex.assert_trees_all_close(found, expected, atol=0.01)


def test_dependent_gates_ignore_padding_and_give_each_constraint_its_multiplier():
    config, method, params, extra = build(selection=0.5, transitions=0.01)
    repacked = packed(DATA, [[1, 2], [0]], steps=7)
    repacked = repacked._replace(ids=np.where(repacked.valid[..., None], repacked.ids, 7))
    loss = jax.jit(method.stages[-1].updates[0].loss)
    one, other = (loss(params, extra, batch, KEY, 0) for batch in (BATCH, repacked))
    chex.assert_trees_all_close(one, other, atol=1e-6)
    _, (moved, info) = one
    for name, target in {"selection": 0.5, "transitions": 0.01}.items():
        step = config.multiplier_rate * (info[name] - target)
        assert moved["multipliers"][name].value == pytest.approx(float(step), rel=1e-3)


def test_the_benchmarks_pytorch_model_is_the_same_model():
    torch = pytest.importorskip("torch", reason="needs the benchmark extra")
    from benchmarks.beer_dependent import Baseline
    from benchmarks.torch_training import padded

    config, method, params, extra = build(selection=0.5)
    selector, memory = params["selector"], params["selector"]["memory"]
    weights = {
        "embed.weight": TABLE,
        "recall.weight": memory["recall"].T,
        "gate": memory["gate"][0],
    }

    def add_rcnn(name, *parts):
        keys = ("input.weight", "recurrent.weight", "recurrent.bias", "bias")
        for key, part in zip(keys, parts, strict=True):
            weights[f"{name}.{key}"] = part.reshape(len(part), -1).T if part.ndim > 1 else part

    weights_of_cell = memory["recurrent"], memory["decay_bias"], memory["bias"]
    add_rcnn("memory", selector["to_memory"]["kernel"], *weights_of_cell)
    for player in ("selector", "predictor"):
        head, norm = params[player]["head"], params[player]["norm"]
        weights |= {f"{player}_head.weight": head["kernel"].T, f"{player}_head.bias": head["bias"]}
        weights |= {f"{player}.norm.weight": norm["scale"], f"{player}.norm.bias": norm["bias"]}
        for theirs, ours in {"ahead": "forward", "back": "backward"}.items():
            p = params[player]["encoder"][ours]
            add_rcnn(
                f"{player}.{theirs}", p["input"], p["recurrent"], p["bias"], p["candidate_bias"]
            )
    twin = Baseline(config, TABLE, 1)
    twin.load_state_dict({name: torch.tensor(np.array(value)) for name, value in weights.items()})

    total, _ = jax.jit(method.stages[-1].updates[0].loss)(params, extra, BATCH, KEY, 0)
    noise = np.array(jax.random.uniform(jax.random.split(KEY, 3)[1], BATCH.valid.shape))
    loss = twin(padded(DATA, np.arange(3)), torch.tensor(noise[:, :5]))
    assert loss.item() == pytest.approx(float(total), rel=1e-4)
