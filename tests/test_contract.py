"""What every registered method promises."""

import functools
import warnings

import chex
import jax
import numpy as np
import pytest
from conftest import TINY
from texts import ROWS, packed, random_table, random_texts

import jaxrat
from jaxrat.config import resolve
from jaxrat.data.batching import TrainingBatches
from jaxrat.methods import METHODS
from jaxrat.methods.base import EMBEDDINGS, Problem
from jaxrat.training import loop
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.step import constants, enter_stage, initial_weights, make_step

pytestmark = pytest.mark.parametrize("name", METHODS)

DATA = random_texts([9, 4, 12, 1, 7, 3])
BATCH = packed(DATA, [[0, 1], [2, 3], [4, 5]], steps=16)
TABLE = random_table(4)


def quick(name):
    """A convolution compiles soonest. Two methods try a recurrent encoder each."""
    return {"encoder": {"hardkuma": "lstm", "fr": "gru"}.get(name, "conv"), "pooling": "max"}


def build(name, **options):
    config = resolve({"method": name, "task": "sst", "hidden_size": 4} | quick(name) | options)
    method = METHODS[name].build(config.method, Problem(2, 4, steps_per_epoch=3))
    return method, *initial_weights(method, 0, TABLE, BATCH), constants(method, TABLE)


def first_state(stage, params, extra, fixed):
    return enter_stage(stage, 0, 0, params, extra, fixed, BATCH)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_it_traces_once_for_a_shape(name, preset):
    method, params, extra, fixed = build(name, preset=preset)
    batches = TrainingBatches(DATA, 2, seed=0)
    for stage in method.stages:
        state = first_state(stage, params, extra, fixed)
        updates = tuple(u._replace(loss=chex.assert_max_traces(u.loss, 1)) for u in stage.updates)
        chex.clear_trace_counter()
        step = make_step(stage._replace(updates=updates))
        for batch in [*batches.epoch(0), *batches.epoch(1)]:
            state = step(state, fixed, batch)
        assert state.step == 6


def test_exactly_the_listed_players_move(name):
    method, params, extra, fixed = build(name, train_embeddings=True, weight_decay=0.0)
    for stage in method.stages:
        for update in stage.updates:
            # With the table unlisted, its gradient is there, and must be ignored.
            without_table = tuple(player for player in update.players if player != EMBEDDINGS)
            for players in {update.players, without_table}:
                alone = stage._replace(updates=(update._replace(players=players),))
                state = first_state(alone, params, extra, fixed)
                before = jax.tree.map(np.array, state.params)
                after = make_step(alone)(state, fixed, BATCH).params
                same = jax.tree.map(np.array_equal, before, after)
                assert {player for player in same if not jax.tree.all(same[player])} == set(players)


def test_padding_and_neighbours_change_nothing(name):
    method, params, extra, fixed = build(name, **{"full": {}}.get(name, {"switch_cost": 0.01}))
    explain = jax.jit(lambda batch: method.explain(params | fixed, extra, batch))
    alone = explain(packed(DATA, [[0]], steps=16))
    for batch in (BATCH, packed(DATA, [[3, 2, 0, 1], [4]], steps=256, spare=3)):
        together = explain(batch)
        np.testing.assert_allclose(together.logits[0], alone.logits[0], atol=1e-5)
        np.testing.assert_allclose(together.scores[0, :16], alone.scores[0], atol=1e-5)
        np.testing.assert_array_equal(together.gates[0, :16] > 0, alone.gates[0] > 0)
        assert not together.gates[~batch.valid].any()


def test_padding_changes_no_loss_and_no_penalty(name):
    method, params, extra, fixed = build(name, dropout=0.0)
    # Noise depends on the padded shape, so whole losses can only be compared within one.
    repacked = packed(DATA, [[5, 4, 0], [1, 2], [3]], steps=19)
    littered = packed(DATA, [[0, 1], [2, 3], [4, 5]], steps=19)
    littered = littered._replace(ids=np.where(littered.valid[..., None], littered.ids, 7))
    wide = packed(DATA, [[5, 4, 3, 2, 1, 0]], steps=256, spare=3)
    for update in (update for stage in method.stages for update in stage.updates):
        loss = functools.partial(jax.jit(update.loss), params | fixed, extra)
        one, other, widest = (loss(b, jax.random.key(0), 99) for b in (repacked, littered, wide))
        chex.assert_trees_all_close(one, other, atol=1e-5)
        rates = {"selection"} | ({"transitions"} if name != "gumbel_topk" else set())
        for rate in rates & one[1][1].keys():
            assert widest[1][1][rate] == pytest.approx(one[1][1][rate], abs=1e-5)


def test_an_unselected_word_cannot_reach_the_prediction(name):
    method, params, extra, fixed = build(name)
    predict = jax.jit(lambda batch, gates: method.predict(params | fixed, batch, gates))
    output = jax.jit(method.explain)(params | fixed, extra, BATCH)
    np.testing.assert_allclose(predict(BATCH, output.gates), output.logits, atol=1e-6)

    kept = BATCH.valid & (np.random.default_rng(0).random(BATCH.valid.shape) < 0.5)

    def replacing(where):
        ids = np.where(where[..., None], BATCH.ids % (ROWS - 1) + 1, BATCH.ids)
        return predict(BATCH._replace(ids=ids), kept.astype(np.float32))

    original = replacing(np.zeros_like(kept))
    np.testing.assert_array_equal(replacing(BATCH.valid & ~kept), original)
    assert not np.allclose(replacing(kept), original)


def test_the_step_lowers_for_accelerators(name):
    method, params, extra, fixed = build(name)
    for stage in method.stages:
        export = jax.export.export(make_step(stage), platforms=["tpu", "cuda"])
        lowered = export(first_state(stage, params, extra, fixed), fixed, BATCH)
        assert "callback" not in lowered.mlir_module()


@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
def test_resuming_in_the_middle_of_an_epoch_is_bit_identical(name, tmp_path, monkeypatch):
    options = TINY | quick(name) | {"method": name, "faithfulness_examples": 0}
    options |= {"average_decay": 0.9, "quiet": True}
    jaxrat.train(workdir="alone", **options)

    save = Checkpoints.save

    def save_and_die(self, state, *arguments, **keywords):
        save(self, state, *arguments, **keywords)
        if state.step == 6:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "STEPS_PER_LOOK", 1)
        patch.setattr(loop, "SECONDS_PER_SAVE", 0)
        patch.setattr(Checkpoints, "save", save_and_die)
        jaxrat.train(workdir="resumed", **options)
    assert Checkpoints(tmp_path / "resumed/checkpoints").latest.step == 6
    jaxrat.train(workdir="resumed", **options)

    # The index holds a checksum of every saved array.
    for file in ("checkpoints/index.json", "history.jsonl", "metrics.json"):
        assert (tmp_path / "resumed" / file).read_text() == (tmp_path / "alone" / file).read_text()


def test_by_default_it_learns_toy_and_finds_the_planted_rationale(name):
    with warnings.catch_warnings(action="error", category=jaxrat.JaxratWarning):
        model = jaxrat.train(method=name, task="toy", quiet=True, faithfulness_examples=0)
    scores = model.metrics["test"]
    assert scores["accuracy"] > 0.95
    if "selection" in model.config:
        assert scores["selected"] == pytest.approx(model.config["selection"], abs=0.02)
    if name != "full":
        assert scores["token_f1_micro"] >= 0.8
