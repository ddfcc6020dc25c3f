"""What every registered method promises."""

import functools
import warnings

import chex
import jax
import numpy as np
import pytest
from texts import (
    ROWS,
    assert_lowers_for_accelerators,
    assert_multiplies_in_float32,
    packed,
    random_table,
    random_texts,
)

import jaxrat
from jaxrat.config.settings import resolve
from jaxrat.core.method import Problem
from jaxrat.data.batching import TrainingBatches
from jaxrat.export.function import explain_for_any_shape
from jaxrat.methods import METHODS
from jaxrat.training import assessing, lockstep, loop
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.step import enter_stage, initial_weights, make_step

# These differ from `word_iat` and `attention_rp` in one function, which test_seat.py checks.
SIBLINGS = ("word_at", "attention_at", "attention_iat")
SLOW_BASELINES = (
    *("full", "bernoulli", "gumbel_topk", "3player", "fr", "dr", "mcd"),
    *("attention", "word_iat", "attention_rp", "attention_topk"),
)

DATA = random_texts([9, 4, 12, 1, 7, 3])
BATCH = packed(DATA, [[0, 1], [2, 3], [4, 5]], steps=16)
WIDE = packed(DATA, [[3, 2, 0, 1], [5, 4]], steps=256, spare=3)
TABLE = random_table(4)
BATCHES = TrainingBatches(DATA, 3, seed=0)


@pytest.fixture(scope="module", params=[name for name in METHODS if name not in SIBLINGS])
def name(request):
    """As a fixture, it runs a method's tests in a row, so that they share what is compiled."""
    return request.param


def make(name, **options):
    config = resolve({"method": name, "hidden_size": 4, **options})
    return METHODS[name].build(config.method, Problem(2, 4, steps_per_epoch=3, rows=ROWS))


@functools.cache
def build(name, dropout=0.5):
    # A convolution compiles soonest. Two methods try a recurrent encoder each.
    encoder = {"hardkuma": "lstm", "fr": "gru"}.get(name, "conv")
    options = {"encoder": encoder, "epochs": 2, "weight_decay": 0.0, "train_embeddings": True}
    own = {"switch_cost": 0.01, "teacher_epochs": 2}
    options |= {key: value for key, value in own.items() if hasattr(METHODS[name].config, key)}
    return make(name, task="sst", dropout=dropout, **options)


@functools.cache
def start(name):
    params, extra = initial_weights(method := build(name), 0, TABLE, BATCH)
    return params, method.prepare(extra, TABLE, DATA.ids) if method.prepare else extra


@functools.cache
def explainer(name):
    return functools.partial(jax.jit(build(name).explain), *start(name))


step_of = functools.cache(make_step)


@pytest.mark.parametrize("preset", ["default", pytest.param("paper", marks=pytest.mark.slow)])
@pytest.mark.parametrize("method", METHODS)
def test_each_step_lowers_for_accelerators_and_never_needs_a_second_trace(method, preset):
    assert_lowers_for_accelerators(make(method, task="beer", preset=preset), TABLE, BATCH)


def test_exactly_the_listed_players_move(name):
    batch = next(BATCHES.epoch(0))
    for index, stage in enumerate(build(name).stages):
        for update in stage.updates:
            alone = stage._replace(updates=(update,))
            state = enter_stage(alone, index, 0, *start(name), {}, batch)
            after = step_of(alone)(state, {}, batch).params
            same = jax.tree.map(np.array_equal, start(name)[0], after)
            assert {p for p in same if not jax.tree.all(same[p])} == set(update.players)


def test_padding_and_neighbours_change_nothing(name):
    narrow, wide = jax.device_get([explainer(name)(batch) for batch in (BATCH, WIDE)])
    np.testing.assert_allclose(wide.logits[:6], narrow.logits, atol=1e-5)
    np.testing.assert_allclose(wide.scores[:6, :16], narrow.scores, atol=1e-5)
    np.testing.assert_array_equal(wide.gates[:6, :16] > 0, narrow.gates > 0)
    assert not wide.gates[~WIDE.valid].any()


def test_it_can_be_exported_for_any_shape(name):
    exported = explain_for_any_shape(build(name), *start(name), pieces=BATCH.ids.shape[-1])
    assert_multiplies_in_float32(exported)


def test_padding_changes_no_loss_and_no_penalty(name):
    # Noise depends on the padded shape, so whole losses can only be compared within one.
    repacked = packed(DATA, [[5, 2], [1, 0, 3], [4]], steps=16)
    repacked = repacked._replace(ids=np.where(repacked.valid[..., None], repacked.ids, 7))
    for update in (update for stage in build(name, 0.0).stages for update in stage.updates):
        loss = functools.partial(jax.jit(update.loss), *start(name))
        one, other = (loss(batch, jax.random.key(0), 99) for batch in (BATCH, repacked))
        chex.assert_trees_all_close(one, other, atol=1e-5)
        info = one[1][1]
        if "selection_gap" in info:
            wide = loss(WIDE, jax.random.key(0), 99)[1][1]
            for rate in ("selection", "transitions"):
                np.testing.assert_allclose(wide[rate], info[rate], atol=1e-5)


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
    monkeypatch.setattr(lockstep, "make_step", step_of)
    for compiled in ("_dev_pass", "_selector_pass", "under_gates"):
        monkeypatch.setattr(assessing, compiled, functools.cache(getattr(assessing, compiled)))
    monkeypatch.setattr(loop, "initial_weights", lambda *_: start(name))
    monkeypatch.setattr(lockstep, "STEPS_PER_LOOK", 1)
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
