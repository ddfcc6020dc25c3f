"""What every registered method promises."""

import functools
import warnings

import chex
import jax
import numpy as np
import optax
import pytest
from texts import (
    ROWS,
    assert_lowers_for_accelerators,
    assert_multiplies_in_float32,
    packed,
    random_table,
    random_texts,
    random_weights,
)

import jaxrat
from jaxrat.config.resolve import resolve
from jaxrat.core.kernel import first_state, train_step
from jaxrat.core.method import Problem
from jaxrat.data.batching import TrainingBatches
from jaxrat.export.function import explain_for_any_shape
from jaxrat.methods import METHODS
from jaxrat.training import lockstep, loop, validation
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.step import enter_stage, make_steps

# These differ from `word_iat` and `attention_rp` in one function, which test_seat.py checks.
SIBLINGS = ("word_at", "attention_at", "attention_iat")
SLOW_BASELINES = (
    *("full", "bernoulli", "gumbel_topk", "3player", "fr", "dr", "mcd"),
    *("attention", "word_iat", "attention_rp", "attention_topk"),
)

DATA = random_texts([9, 4, 12, 1, 7, 3])
BATCH = packed(DATA, [[0, 1], [2, 3], [4, 5]], steps=16)
WIDE = packed(DATA, [[3, 2, 0, 1], [5, 4]], steps=256, spare=3)
TABLE, KEY = random_table(4), jax.random.key(0)
BATCHES = TrainingBatches(DATA, 3, seed=0)


@pytest.fixture(scope="module", params=[name for name in METHODS if name not in SIBLINGS])
def name(request):
    """As a fixture, it runs a method's tests in a row, so that they share what is compiled."""
    return request.param


def make(name, **options):
    config = resolve({"method": name, "hidden_size": 4, **options})
    return METHODS[name].build(config.method, Problem(2, 4, steps_per_epoch=3, rows=ROWS))


@functools.cache
def build(name):
    # A convolution compiles soonest. Two methods try a recurrent encoder each.
    encoder = {"hardkuma": "lstm", "fr": "gru"}.get(name, "conv")
    options = {"encoder": encoder, "epochs": 2, "weight_decay": 0.0, "train_embeddings": True}
    own = {"switch_cost": 0.01, "teacher_epochs": 2}
    options |= {key: value for key, value in own.items() if hasattr(METHODS[name].config, key)}
    return make(name, task="sst", dropout=0.0, **options)  # Dropout's noise follows the packing.


@functools.cache
def start(name):
    params, extra = random_weights(method := build(name), TABLE, BATCH)
    extra = method.prepare(extra, TABLE, DATA.ids) if method.prepare else extra
    return jax.device_put((params, extra))


@functools.cache
def entered(name, index):
    stage, batch = build(name).stages[index], next(BATCHES.epoch(0))
    return jax.device_get(enter_stage(stage, index, 0, *start(name), {}, batch))


@functools.cache
def explainer(name):
    return functools.partial(jax.jit(build(name).explain), *start(name))


steps_of = functools.cache(make_steps)


@pytest.mark.parametrize("preset", ["default", pytest.param("paper", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", METHODS)
def test_each_step_lowers_for_accelerators_and_never_needs_a_second_trace(name, preset):
    method = make(name, task="beer", preset=preset)
    if name in ("gumbel_topk", "dr", "mcd"):  # The warm start is the same code in every gate's.
        method = method._replace(stages=method.stages[-1:])
    assert_lowers_for_accelerators(method, TABLE, BATCH)


def test_exactly_the_listed_players_move_and_padding_changes_no_loss(name):
    """Noise depends on the padded shape, so the two batches differ only in their packing."""
    (_, steps, rows), data = BATCHES.shape, random_texts([4, 1, 3])
    one = packed(data, [[0, 1, 2]] + [[]] * (rows - 1), steps)
    other = packed(data, [[2, 0], [1]] + [[]] * (rows - 2), steps)
    other = other._replace(ids=np.where(other.valid[..., None], other.ids, 7))
    for index, stage in enumerate(build(name).stages):
        state = entered(name, index)
        stacks = jax.tree.map(lambda x: x[None], (one, other))
        after, again = (steps_of(stage)(state, {}, stack, 1) for stack in stacks)
        chex.assert_trees_all_close((after.sums, after.extra), (again.sums, again.extra), atol=1e-5)
        same = jax.tree.map(np.array_equal, state.params, after.params)
        listed = {player for update in stage.updates for player in update.players}
        assert {player for player in same if not jax.tree.all(same[player])} == listed


def test_an_update_moves_no_player_of_another():
    [stage] = build("mcd").stages
    first, second = stage.updates
    still = stage._replace(updates=(first, second._replace(optimizer=optax.set_to_zero())))
    state = first_state(still, *start("mcd"), np.zeros(2, "I"))
    after, _ = jax.jit(functools.partial(train_step, still))(state, {}, BATCH)
    same = jax.tree.map(np.array_equal, state.params, after.params)
    assert {player for player in same if not jax.tree.all(same[player])} == set(first.players)


@pytest.mark.parametrize("name", ["hardkuma", "bernoulli"])
def test_more_padding_changes_no_rate(name):
    @jax.jit
    def rates(batch):
        _, (_, info) = build(name).stages[-1].updates[0].loss(*start(name), batch, KEY, 99)
        return info["selection"], info["transitions"]

    np.testing.assert_allclose(rates(WIDE), rates(BATCH), atol=1e-5)


def test_its_export_gives_the_same_with_more_padding_and_no_neighbours(name):
    exported = explain_for_any_shape(build(name), *start(name), pieces=BATCH.ids.shape[-1])
    assert_multiplies_in_float32(exported.mlir_module())
    lengths = WIDE.valid.sum(-1, dtype=np.int32)
    wide = jax.device_get(jax.jit(exported.call)(WIDE.ids, WIDE.sentences, lengths))
    narrow = jax.device_get(explainer(name)(BATCH))
    np.testing.assert_allclose(wide["logits"][:6], narrow.logits, atol=1e-5)
    np.testing.assert_allclose(wide["scores"][:6, :16], narrow.scores, atol=1e-5)
    np.testing.assert_allclose(wide["gates"][:6, :16], narrow.gates, atol=1e-5)
    assert narrow.gates.any() and not wide["gates"][~WIDE.valid].any()


def test_an_unselected_word_cannot_reach_the_prediction(name):
    if build(name).attend:  # It reads every word, and so must not offer a masked prediction.
        assert build(name).predict is None
        return
    predict = functools.partial(jax.jit(build(name).predict), start(name)[0])
    output = explainer(name)(BATCH)
    np.testing.assert_allclose(predict(BATCH, output.gates), output.logits, atol=1e-6)

    kept = BATCH.valid & (np.random.default_rng(0).random(BATCH.valid.shape) < 0.5)

    def replacing(where):
        ids = np.where(where[..., None], BATCH.ids % (ROWS - 1) + 1, BATCH.ids)
        return predict(BATCH._replace(ids=ids), kept.astype(np.float32))

    original = replacing(np.zeros_like(kept))
    np.testing.assert_array_equal(replacing(BATCH.valid & ~kept), original)
    assert not np.allclose(replacing(kept), original)


def test_resuming_in_the_middle_of_an_epoch_is_bit_identical(name, tmp_path, monkeypatch):
    def entering(stage, index, seed, params, extra, fixed, batch):
        if index:
            return enter_stage(stage, index, seed, params, extra, fixed, batch)
        return entered(name, 0)

    monkeypatch.setattr(lockstep, "make_steps", steps_of)
    for compiled in ("_dev_pass", "_selector_pass", "make_gated_predictor"):
        monkeypatch.setattr(validation, compiled, functools.cache(getattr(validation, compiled)))
    monkeypatch.setattr(loop, "initial_weights", lambda *_: start(name))
    monkeypatch.setattr(loop, "enter_stage", entering)
    monkeypatch.setattr(lockstep, "STEPS_PER_REPORT", 1)
    monkeypatch.setattr(loop, "SECONDS_PER_SAVE", 0)

    class Observer:
        """Dies at the `last` step, before that is saved."""

        last = None

        def on_steps(self, step, means):
            if step == self.last:
                raise KeyboardInterrupt

        def on_epoch(self, record):
            pass

    def fit(folder, last=None):
        if not (tmp_path / folder).exists():
            Checkpoints.create(tmp_path / folder)
        observer, checkpoints = Observer(), Checkpoints(tmp_path / folder)
        observer.last = last
        loop.fit([(loop.Trainer(build(name), TABLE, BATCHES, DATA, 0, checkpoints), observer)])
        # The index holds the history, and a checksum of every saved array.
        return (tmp_path / folder / "index.json").read_text()

    with pytest.raises(KeyboardInterrupt):
        fit("resumed", last=4)
    assert Checkpoints(tmp_path / "resumed").latest.step == 3
    assert fit("resumed") == fit("alone")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if name in (*SLOW_BASELINES, "seat") else ())
        for name in METHODS
        if name not in SIBLINGS
    ],
)
def test_by_default_it_learns_toy_and_finds_the_planted_rationale(name, optimised):
    with warnings.catch_warnings(action="error", category=jaxrat.JaxratWarning):
        model = jaxrat.train(
            method=name, task="toy", quiet=True, audit=False, faithfulness_examples=0
        )
    scores = model.metrics["test"]
    assert scores["accuracy"] > 0.95
    if "selection" in model.config:
        assert scores["selected"] == pytest.approx(model.config["selection"], abs=0.02)
    if name != "full" and not build(name).attend:
        assert scores["token_f1_micro"] >= 0.8
