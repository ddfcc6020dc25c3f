"""`jaxrat.steps`, as a user meets it who brings a model and a loop."""

import functools
import subprocess
import sys

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import scipy.stats
from conftest import ROOT, python_examples
from texts import ROWS, packed, random_table, random_texts

from jaxrat import JaxratError, losses, steps
from jaxrat.config.resolve import resolve
from jaxrat.core.batch import units_of
from jaxrat.core.kernel import first_state, train_step
from jaxrat.core.method import Problem
from jaxrat.methods.attention.shared import AttentionModel
from jaxrat.methods.mitigation import Mitigation
from jaxrat.methods.posthoc.shared import ExplainerAndApproximator
from jaxrat.methods.rationale.players import Players
from jaxrat.steps._rationales import next_threshold
from jaxrat.training.step import weight_shapes

KEY, ADAM, WORDS = jax.random.key(0), optax.adam(2e-2), 120
SELECTORS = ["hardkuma", "bernoulli", "gumbel_topk", "a2r"]


def planted(*shape, seed=0):
    """Returns texts of 10 to 20 words, with one keyword: 1 to 3 for class 0, and 4 to 6 for 1."""
    rng = np.random.default_rng(seed)
    lengths, labels = rng.integers(10, 21, (*shape, 1)), rng.integers(0, 2, shape)
    valid, gold = np.arange(20) < lengths, np.arange(20) == rng.integers(0, lengths)
    keywords = 1 + 3 * labels[..., None] + rng.integers(0, 3, valid.shape)
    return np.where(gold, keywords, rng.integers(7, WORDS, valid.shape)) * valid, valid, labels


TRAIN, TEST, SMALL = planted(150, 32), planted(400, seed=1), planted(8)
GOLD = TEST[1] & (TEST[0] < 7)


def select(table, ids, valid, key):
    return table[ids]


def predict(table, ids, gates, key):
    return (gates[..., None] * table[ids]).sum(1)


def tables(name, seed=0):
    rng = np.random.default_rng(seed)
    sizes = {"selector": 1 + (name == "hardkuma"), "predictor": 2}
    sizes |= {"soft_predictor": 2} if name == "a2r" else {}
    return {p: rng.normal(0, 0.1, (WORDS, n)).astype(np.float32) for p, n in sizes.items()}


def fit(trainer, state, batches=TRAIN):
    return jax.lax.scan(lambda state, batch: trainer.step(state, *batch), state, batches)


@pytest.mark.parametrize("name", SELECTORS)
def test_by_default_it_finds_the_keywords_and_keeps_the_share(name):
    """It trains under jit, a scan over the batches, and a vmap over seeds and traced rates."""

    @jax.jit
    @jax.vmap
    def run(key, rate):
        trainer = getattr(steps, name)(select, predict, ADAM, selection=rate)
        state, info = fit(trainer, trainer.init(tables(name), key))
        return trainer.explain(state, *TEST[:2]), info

    rates = np.float32([0.1, 0.1, 0.25, 0.6, 1.0])
    (logits, gates, scores), info = jax.device_get(run(jax.random.split(KEY, 5), rates))
    kept = gates > 0
    np.testing.assert_allclose(kept.sum((1, 2)) / TEST[1].sum(), rates, atol=0.03)
    assert kept[:, GOLD].mean(1).min() > 0.97 and kept.any(-1).all() and kept[-1, TEST[1]].all()
    assert (logits.argmax(-1) == TEST[2][None]).mean(1).min() > 0.97
    assert not gates[:, ~TEST[1]].any() and not scores[:, ~TEST[1]].any()
    expected = info.get("selection", rates[:, None])
    np.testing.assert_allclose((info["selected"] - expected).mean(1), 0, atol=0.03)
    assert (info["loss"][0] != info["loss"][1]).any()


def test_linen_with_dropout_and_batch_norm_keeps_a_scheduled_share_all_along():
    class Selector(nn.Module):
        @nn.compact
        def __call__(self, ids, key):
            x = nn.Dropout(0.3, deterministic=key is None)(nn.Embed(WORDS, 8)(ids), rng=key)
            return nn.Dense(2)(nn.BatchNorm(key is None, momentum=0.8)(x + jnp.roll(x, 1, 1) / 4))

    def selector(params, ids, valid, key, stats):
        return Selector().apply({"params": params, **stats}, ids, key, mutable=["batch_stats"])

    schedule = optax.linear_schedule(0.6, 0.2, 100)
    trainer = steps.hardkuma(selector, predict, ADAM, selection=schedule)

    @jax.jit
    def run():
        variables = Selector().init(KEY, SMALL[0], None)
        params = tables("hardkuma") | {"selector": variables.pop("params")}

        def thirty_steps(state, batches):
            state, _ = fit(trainer, state, batches)
            return state, trainer.explain(state, *TEST[:2]).gates > 0

        parts = tuple(x.reshape(5, 30, *x.shape[1:]) for x in TRAIN)
        return jax.lax.scan(thirty_steps, trainer.init(params, KEY, {"selector": variables}), parts)

    state, kept = jax.device_get(run())
    shares = kept.sum((1, 2)) / TEST[1].sum()
    np.testing.assert_allclose(shares, [0.48, 0.36, 0.24, 0.2, 0.2], atol=0.03)
    assert kept[-1, GOLD].mean() > 0.97
    vectors = state.params["selector"]["Embed_0"]["embedding"][TRAIN[0][-10:]]
    stats = state.extra["model_state"]["selector"]["batch_stats"]["BatchNorm_0"]
    np.testing.assert_allclose(stats["mean"], 1.25 * vectors.mean((0, 1, 2)), atol=0.04)


def import_nnx():
    """It reaches into JAX, so for a while after a new JAX it may not import."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def test_nnx_finds_the_sensor_that_a_number_is_read_from():
    """The inputs are a dict of floats, and the task is regression."""
    nnx, rng = import_nnx(), np.random.default_rng(0)
    readings = rng.normal(size=(200, 32, 8)).astype(np.float32)
    flagged = np.arange(8) == rng.integers(0, 8, (200, 32, 1))
    inputs = {"reading": readings, "flag": flagged + rng.normal(0, 0.1, flagged.shape)}
    batches = inputs, np.ones_like(flagged), (readings * flagged).sum(-1)
    selector, selector_params = nnx.split(nnx.Linear(1, 1, rngs=nnx.Rngs(0)))
    predictor, predictor_params = nnx.split(nnx.Linear(1, 1, rngs=nnx.Rngs(1)))
    trainer = steps.gumbel_topk(
        lambda p, x, valid, key: nnx.merge(selector, p)(x["flag"][..., None]),
        lambda p, x, z, key: nnx.merge(predictor, p)((z * x["reading"]).sum(1, keepdims=True)),
        optax.adam(5e-2),
        selection=1 / 8,
        task_loss=lambda logits, labels: (logits[:, 0] - labels) ** 2,
    )
    state = trainer.init({"selector": selector_params, "predictor": predictor_params}, KEY)
    state, _ = jax.jit(functools.partial(fit, trainer))(state, batches)
    first = jax.tree.map(lambda x: x[0], batches)
    output = jax.jit(trainer.explain)(state, *first[:2])
    np.testing.assert_array_equal(output.gates, flagged[0])
    np.testing.assert_allclose(output.logits[:, 0], first[2], atol=0.2)


def test_seat_steadies_the_prediction_and_moves_only_the_selector():
    params, decaying = tables("seat"), optax.adamw(2e-2)
    params["selector"][1:7] += 1.5
    params["predictor"][1:4, 0] += 3
    params["predictor"][4:7, 1] += 3

    @jax.jit
    @jax.vmap
    def run(weight):
        trainer = steps.seat(
            select, predict, decaying, top_k=1, radius=0.2, stability_weight=weight
        )
        state, info = fit(trainer, trainer.init(params, KEY))
        return state, info, trainer.explain(state, *TEST[:2])

    state, info, output = jax.device_get(run(np.float32([0, 5])))
    without, steadied = info["stability"][:, -20:].mean(1)
    assert steadied < 0.9 * without
    assert (output.gates[1] == GOLD).all()
    np.testing.assert_allclose(output.scores.sum(-1), 1, 1e-5)
    for player, value in params.items():
        np.testing.assert_array_equal(state.extra["teacher"][player][1], value)
        assert np.array_equal(state.params[player][1], value) == (player == "predictor")


@pytest.mark.parametrize("pretrain_steps", [None, 60])
def test_l2x_finds_the_word_that_a_black_box_answers_by(pretrain_steps):
    trainer = steps.l2x(select, predict, ADAM, k=2, pretrain_steps=pretrain_steps, random_masks=4)
    answers = 0.1 + 0.8 * np.eye(2, dtype=np.float32)[TRAIN[2]]

    def step(state, batch):
        state, _ = trainer.step(state, *batch)
        return state, state.params

    # Its padding comes first.
    batches = TRAIN[0][..., ::-1], TRAIN[1][..., ::-1], answers
    first = trainer.init(tables("l2x"), KEY)
    state, history = jax.jit(lambda state: jax.lax.scan(step, state, batches))(first)
    gates = np.asarray(jax.jit(trainer.explain)(state, *TEST[:2]).gates)
    assert gates[GOLD].mean() > 0.97 and (gates.sum(-1) == 2).all()
    moved = {player: np.diff(each, axis=0).any((1, 2)) for player, each in history.items()}
    early = np.arange(1, 150) < (pretrain_steps or 0)
    np.testing.assert_array_equal(moved["selector"], ~early)
    np.testing.assert_array_equal(moved["predictor"], early if pretrain_steps else True)


def test_a_step_minimises_the_public_loss_and_more_terms_and_ignores_empty_rows(tmp_path):
    seen = {}

    def lagrangian(c):
        seen["shapes"] = c.gates.shape, c.scores.shape, c.logits.shape, set(c.params)
        a, b = jnp.moveaxis(jax.nn.softplus(c.params["selector"][c.inputs]), -1, 0)
        errors = losses.cross_entropy(c.logits, c.labels)
        return losses.hardkuma_loss(errors, a, b, c.valid, 0.3, 2.0, 0.1, 2.0)

    terms = {"lagrangian": lagrangian, "shrink": lambda c: c.params["predictor"][0].sum()}
    options = {"selection": 0.3, "transitions": 0.1, "damping": 0.0, "terms": terms}
    trainer = steps.hardkuma(select, predict, optax.sgd(1.0), **options)
    state = trainer.init(tables("hardkuma"), jax.random.PRNGKey(0))
    multipliers = state.extra["multipliers"]
    multipliers |= {name: m._replace(value=jnp.float32(2)) for name, m in multipliers.items()}
    ids, valid, labels = SMALL
    valid, step = valid & (np.arange(8) < 6)[:, None], jax.jit(trainer.step)
    after, info = step(state, ids, valid, labels)
    assert seen["shapes"] == ((8, 20), (8, 20), (8, 2), {"selector", "predictor"})
    assert info["objective"] == pytest.approx(
        float(2 * info["lagrangian"] + info["shrink"]), rel=1e-5
    )
    np.testing.assert_allclose(after.params["predictor"][0], state.params["predictor"][0] - 1)
    other = np.where(valid, ids, 5), valid, np.where(valid.any(-1), labels, 1 - labels)
    chex.assert_trees_all_equal(step(state, *other), (after, info))

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", after)
        checkpointer.wait_until_finished()
        chex.assert_trees_all_equal(checkpointer.restore(tmp_path / "state", state), after)


@pytest.mark.parametrize("name", [*SELECTORS, "seat", "l2x"])
def test_optaxs_wrappers_fit_and_a_step_keeps_the_states_types_in_float64(name):
    labels = {player: player for player in tables(name)}
    apart = optax.partition(dict.fromkeys(labels, optax.adamw(0.1)), labels)
    plateau = optax.chain(apart, optax.contrib.reduce_on_plateau())
    optimizer = optax.MultiSteps(apart, 2) if name in ("a2r", "seat") else plateau
    options = {"k": 2} if name == "l2x" else {"selection": 0.2}
    trainer = getattr(steps, name)(select, predict, optimizer, **options)
    with jax.enable_x64():
        state = jax.eval_shape(trainer.init, jax.tree.map(np.float64, tables(name)), KEY)
        after, _ = jax.eval_shape(trainer.step, state, *SMALL)
    chex.assert_trees_all_equal_shapes_and_dtypes(after._replace(opt=()), state._replace(opt=()))


def test_the_threshold_moves_by_the_ranks_that_scipy_gives():
    rng, moved = np.random.RandomState(0), jax.jit(next_threshold)
    for levels in [4, 1000] * 25:  # With many ties, and with few.
        scores, valid = rng.randint(levels, size=(2, 3, 7)) / levels, rng.rand(3, 7) < 0.8
        threshold, shares, step = rng.uniform(-0.2, 1.2), rng.rand(2), rng.randint(30)
        before, after = np.sort(np.where(valid, scores, 3).reshape(2, -1))
        old, new = (scipy.stats.rankdata(each) - 0.5 for each in (before, after))
        wanted = (1 - shares) * valid.sum()
        error = (np.interp(threshold, before, old) - wanted[0]) * (1 - max(0.05, 1 / (step + 1)))
        expected = min(np.interp(wanted[1] + error, new, after), 1.5)
        assert moved(threshold, scores, shares, valid, step) == pytest.approx(expected, abs=1e-4)


def test_a_ceiling_on_transitions_is_felt_and_one_of_0_is_none():
    @jax.jit
    @jax.vmap
    def objective(ceiling):
        trainer = steps.bernoulli(select, predict, ADAM, selection=0.5, transitions=ceiling)
        return trainer.step(trainer.init(tables("bernoulli"), KEY), *SMALL)[1]

    info = jax.device_get(objective(np.float32([0, 0.9, 0.1])))
    none, loose, tight = info["objective"]
    assert none == loose
    assert tight - none == pytest.approx(5 * (info["transitions"][0] - 0.1) ** 2 / 2, rel=1e-4)


def test_a_state_shares_no_array_and_is_what_explain_takes():
    trainer, shared = steps.a2r(select, predict, ADAM, selection=0.2), jnp.ones((WORDS, 2))
    state = trainer.init(tables("a2r") | {"predictor": shared, "soft_predictor": shared}, KEY)
    places = [leaf.unsafe_buffer_pointer() for leaf in (shared, *jax.tree.leaves(state))]
    assert len(set(places)) == len(places)
    with pytest.raises(JaxratError, match="`state` is a dict"):
        trainer.explain(state.params, *SMALL[:2])


def test_it_imports_little_and_a_sharded_batch_gives_the_same_step():
    code = """
import sys, jax, numpy as np, optax
jax.config.update("jax_num_cpu_devices", 4)
from jaxrat import losses, metrics, steps
heavy = {"flax", "distrax", "orbax", "sklearn", "matplotlib", "tensorflow_datasets", "tokenizers"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
rng = np.random.default_rng(0)
batch = rng.normal(size=(8, 6, 3)).astype("f"), rng.random((8, 6)) < 0.8, rng.integers(0, 2, 8)
trainer = steps.hardkuma(
    lambda w, x, valid, key: x @ w, lambda w, x, z, key: (z[..., None] * x).sum(1) @ w,
    optax.sgd(0.1), selection=0.3,
)
weights = dict(zip(["selector", "predictor"], rng.normal(size=(2, 3, 2)).astype("f")))
@jax.jit
def run(batch):
    state, info = trainer.step(trainer.init(weights, jax.random.key(0)), *batch)
    return trainer.explain(state, *batch[:2]), state, info
alone = run(batch)
for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    mesh = jax.make_mesh((4,), ("batch",), (kind,))
    sharded = run(jax.device_put(batch, jax.NamedSharding(mesh, jax.P("batch"))))
    assert sharded[0].gates.addressable_shards[0].data.shape == (2, 6)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), sharded, alone)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("hardkuma", {"selection": 20}, r"`selection` is 20, but must be a fraction"),
        ("a2r", {"selection": 0.0}, r"`selection` is 0.0"),
        ("bernoulli", {"selection": np.array([0.1, 0.2])}, r"`selection` is \[0.1 0.2\]"),
        ("gumbel_topk", {"selection": optax.linear_schedule(1, 20, 9)}, r"`selection\(2\*\*30"),
        ("seat", {"selection": float("nan")}, "`selection` is nan"),
        ("hardkuma", {"transitions": -1}, "`transitions` is -1"),
        ("bernoulli", {"samples": 0}, "`samples` is 0"),
        ("hardkuma", {"params": tables("bernoulli")}, r"`selector` .* \(8, 20, 1\).* units, 2\]"),
        ("a2r", {"params": tables("bernoulli")}, "lacks the player 'soft_predictor'"),
        ("bernoulli", {"params": tables("a2r")}, "'soft_predictor', which is no player"),
        ("seat", {"params": (1, 2)}, "`params` is a tuple"),
        ("seat", {"predictor": lambda p, x, z, key: p[x]}, r"`predictor` .* \(8, 20, 2\)"),
        ("a2r", {"soft_predictor": lambda p, x, z, key: z[0]}, "`soft_predictor` returned"),
        ("bernoulli", {"predictor": lambda p, x, z, key: z[:, :1]}, "one logit"),
        ("seat", {"predictor": lambda p, x, z, k: z[:, :1], "task_loss": max}, "logits 0 and x"),
        ("a2r", {"soft_predictor": lambda p, x, z, k: z[:, :1], "task_loss": max}, "one logit"),
        ("hardkuma", {"selector": lambda p, x, v, key: (p[x], {})}, "as `model_state`"),
        ("hardkuma", {"task_loss": lambda x, y: x.mean()}, r"`task_loss` .* \(\), .* \(8,\)"),
        ("hardkuma", {"labels": SMALL[2][:, None]}, r"`labels` are int32 of the shape \(8, 1\)"),
        ("hardkuma", {"labels": 1.0 * SMALL[2]}, "`labels` are float32"),
        ("a2r", {"labels": SMALL[2][:4]}, r"`labels` has the shape \(4,\)"),
        ("a2r", {"inputs": {"ids": SMALL[0].T}}, r"`inputs\['ids'\]` has the shape \(20, 8\)"),
        ("seat", {"valid": SMALL[1][0]}, r"`valid` has the shape \(20,\)"),
        ("gumbel_topk", {"terms": {"wide": lambda c: c.gates}}, r"`terms\['wide'\]` returned"),
        ("gumbel_topk", {"terms": {"loss": lambda c: 0.0}}, "reports already"),
        ("hardkuma", {"terms": [len]}, "dict of functions"),
        ("hardkuma", {"optimizer": optax.adam}, "`optimizer`"),
        ("l2x", {"k": 0.5}, "`k` is 0.5"),
        ("l2x", {"mitigation": "weight"}, "`mask_classifier`"),
        ("l2x", {"mitigation": "none", "pretrain_steps": 9}, "only acts with"),
    ],
)
def test_a_mistake_is_named_at_trace_time(name, changes, message):
    given = {"selector": select, "predictor": predict, "optimizer": ADAM, "params": tables(name)}
    given |= dict(zip(["inputs", "valid", "labels"], SMALL, strict=True))
    given |= ({"k": 2} if name == "l2x" else {"selection": 0.2}) | changes
    params, *batch = map(given.pop, ["params", "inputs", "valid", "labels"])

    def run(batch):
        trainer = getattr(steps, name)(**given)
        return trainer.step(trainer.init(params, KEY), *batch)

    with pytest.raises(JaxratError, match=message):
        jax.eval_shape(run, batch)


DATA = random_texts([9, 4, 12, 1])._replace(labels=np.array([0, 1, 1, 0]))
BATCH = packed(DATA._replace(answers=np.eye(2, dtype="f")[DATA.labels]), [[0, 1], [2, 3]], steps=13)
FIXED, PROBLEM = {"embeddings": jnp.array(random_table(3))}, Problem(2, 3, 10, ROWS)


def as_functions(name, config, params):
    """Returns the command's networks as a user's functions, and its players' names in `steps`."""
    if name == "seat":
        model = AttentionModel(config, PROBLEM)

        def read(**players):
            return model.read(FIXED | params | players, BATCH)

        return {"selector": "attention", "predictor": "predictor"}, {
            "selector": lambda p, *_: read(attention=p).scores[..., None],
            "predictor": lambda p, _, w, key: read(predictor=p).logits(w),
        }
    names, units = {"selector": "selector", "predictor": "predictor"}, units_of(BATCH, "word")
    more = {}
    if name == "l2x":
        players, weigher = (
            ExplainerAndApproximator(config, PROBLEM, True),
            Mitigation(config, PROBLEM),
        )
        names = {"selector": "explainer", "predictor": "approximator"}
        names["mask_classifier"] = "mask_classifier"
        more["mask_classifier"] = lambda p, z, *_: weigher._classifier.apply(p, z, BATCH)
    else:
        players = Players(config, PROBLEM, 1 + (name == "hardkuma"))
    if name == "a2r":  # Its encoder is the hard predictor's, which a user's functions cannot share.
        names["soft_predictor"] = "soft_head"
        more["soft_predictor"] = lambda p, _, z, key: players.attend(
            FIXED | params, p, units, z, key
        )
    return names, more | {
        "selector": lambda p, _, v, key: players.select(FIXED | {names["selector"]: p}, units, key),
        "predictor": lambda p, _, z, k: players.predict(
            FIXED | {names["predictor"]: p}, BATCH, z, k
        ),
    }


@pytest.mark.parametrize(
    ("name", "both", "command_only"),
    [
        ("hardkuma", {"selection": 0.3, "transitions": 0.1}, {"warmup": 0.0}),
        ("bernoulli", {"selection": 0.3, "samples": 2}, {}),
        ("gumbel_topk", {"selection": 0.3, "temperature": 0.7}, {}),
        ("a2r", {"selection": 0.3, "js_weight": 2.0}, {}),
        (
            "seat",
            {"top_k": 2, "radius": 0.2, "norm": "l2", "topk_weight": 3.0, "pgd_steps": 2},
            {"preset": "paper"},
        ),
        ("l2x", {"k": 2, "mitigation": "weight"}, {"train_embeddings": False}),
    ],
)
def test_one_step_is_the_step_of_the_command(name, both, command_only):
    small = {"task": "sst", "hidden_size": 3} | ({} if name == "l2x" else {"encoder": "conv"})
    run, config = resolve({"method": name} | small | both | command_only)
    method, rng, sgd = run.recipe.build(config, PROBLEM), np.random.default_rng(0), optax.sgd(1.0)
    shapes = weight_shapes(method, FIXED["embeddings"], BATCH)
    params, teacher = (
        jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype("f"), shapes[0]) for _ in "ab"
    )
    names, functions = as_functions(name, config, params)
    trainer = getattr(steps, name)(optimizer=sgd, **functions, **both)
    [update] = method.stages[-1].updates
    stage = method.stages[-1]._replace(updates=(update._replace(optimizer=sgd),))

    @jax.jit
    def step_both():
        old = params | {"attention": teacher.get("attention")}
        state = trainer.init({ours: old[theirs] for ours, theirs in names.items()}, KEY)
        state = state._replace(params={ours: params[theirs] for ours, theirs in names.items()})
        command = first_state(stage, params, state.extra | {"teacher": old}, state.key)
        user = trainer.step(state, BATCH.ids, BATCH.valid, BATCH.labels)
        return user, train_step(stage, command, FIXED, BATCH)

    (user, info), (command, reported) = jax.device_get(step_both())
    chex.assert_trees_all_close({name: info[name] for name in reported}, reported, atol=1e-5)
    for ours, theirs in names.items():
        found, expected = user.params[ours], command.params[theirs]
        if (name, ours) == ("a2r", "predictor"):
            found, expected = found["head"], expected["head"]
        chex.assert_trees_all_close(found, expected, atol=1e-5)
    assert not np.allclose(
        *(jax.tree.leaves(p)[-1] for p in (user.params["selector"], params[names["selector"]]))
    )


def test_the_readmes_example_is_short_and_finds_its_keyword():
    code = python_examples("README.md")[0]
    assert "steps.hardkuma" in code and len(code.splitlines()) < 25
    np.random.seed(0)
    exec(code, scope := {})
    kept, ids = np.asarray(scope["out"].gates) > 0, scope["ids"]
    assert kept[ids < 2].mean() > 0.97 and kept.mean() == pytest.approx(0.2, abs=0.03)


def test_the_pages_examples_do_what_they_say():
    *linen, with_nnx = python_examples("docs/steps.md")
    exec("\n".join(linen), scope := {})
    kept, ids = np.asarray(scope["out"].gates) > 0, scope["ids"].reshape(-1, 20)
    np.testing.assert_allclose(kept.mean((1, 2)), [0.1, 0.3], atol=0.03)
    assert kept[:, ids < 2].all()
    computed = steps.Computed({}, ids, ids < 99, None, None, ids, None, 0)
    assert (scope["terms"]["opening"](computed) == ids[:, 0] / 2).all()
    import_nnx()
    exec(with_nnx, scope)
    before, after = scope["statistics"], scope["state"].extra["model_state"]["selector"]
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, before, after)))
