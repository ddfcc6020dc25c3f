"""The trainer, on a made-up method whose every number can be worked out by hand."""

import functools
import os
import signal

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from conftest import refused
from texts import ROWS, random_table, random_texts, random_weights

from jaxrat import JaxratError
from jaxrat.config.resolve import resolve
from jaxrat.core.method import Method, Output, Problem, Stage, Update
from jaxrat.core.plateau import halve_on_plateau, observe_dev_loss
from jaxrat.core.targets import Classes
from jaxrat.core.targets.calibration import Calibration
from jaxrat.data.batching import TrainingBatches
from jaxrat.methods.training import make_optimizer
from jaxrat.training import lockstep, loop
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.choice import improves, missed_targets
from jaxrat.training.devices import Devices
from jaxrat.training.loop import RunTrainer, restore_best
from jaxrat.training.step import constants, enter_stage, make_step

DATA = random_texts([3] * 4)._replace(labels=np.ones(4, np.int32))
BATCHES, TABLE = TrainingBatches(DATA, 2, seed=0), random_table(2)
SHARPER = Calibration(scale=2.0)


def climb(player, slope=lambda params, step: 1.0):
    """An update that adds `slope` to a player at every step."""

    def loss(params, extra, batch, key, step):
        value = -params[player] * jax.lax.stop_gradient(slope(params, step))
        return value, ({"calls": extra["calls"] + 1}, {f"{player}_noise": jax.random.normal(key)})

    return Update((player,), loss, optax.sgd(1.0))


def method_of(*stages):
    """Its dev loss is lowest where x is 4."""

    def init(key, batch):
        return {"x": jnp.float32(0), "y": jnp.float32(0)}, {"calls": jnp.int32(0)}

    def explain(params, extra, batch):
        logits = jnp.zeros((len(batch.real), 2)).at[:, 0].set(jnp.abs(params["x"] - 4) + 1)
        return Output(logits, batch.valid * 1.0, batch.valid * 1.0)

    return Method(init, stages, explain, predict=None)


def fit(method, folder, observer=None):
    if not folder.exists():
        Checkpoints.create(folder)
    checkpoints = Checkpoints(folder)
    loop.fit(
        [(RunTrainer(method, TABLE, BATCHES, DATA, 0, checkpoints), observer or loop.Unobserved())]
    )
    return checkpoints


def best_weights(method, checkpoints):
    params, extra = restore_best(method, TABLE, next(BATCHES.epoch(0)), checkpoints)
    return {name: value.item() for name, value in (params | extra).items()}


STAGED = method_of(
    Stage("first", (climb("x"),), epochs=3),
    Stage(
        "second",
        (climb("x"), climb("y", lambda params, step: params["x"])),
        epochs=2,
        enter=lambda params, extra, key: (params | {"x": params["x"] * 10}, extra),
    ),
)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """The checkpoints of `STAGED`, trained without a break."""
    return fit(STAGED, tmp_path_factory.mktemp("alone") / "run")


def test_a_stage_starts_from_the_best_of_the_last_and_has_its_own_best(alone):
    # The first stage is best at x = 4, after four calls. Then each y sees that step's new x.
    assert best_weights(STAGED, alone) == {"x": 42, "y": 41 + 42, "calls": 4 + 4}
    assert [record["step"] for record in alone.history] == [2, 4, 6, 8, 10]
    assert alone.best_record is alone.history[3]
    kept = {path.name for path in alone._folder.iterdir()}
    assert kept == {"index.json", "stage1-step2", "stage1-step4"}


@pytest.fixture
def fitted(monkeypatch):
    """The first logit of each calibration that is fitted."""
    logits = []
    monkeypatch.setattr(
        Classes, "fit_calibration", lambda _, x, *y: logits.append(x[0, 0]) or SHARPER
    )
    return logits


def test_probabilities_are_calibrated_for_each_stages_best_epochs(tmp_path, fitted):
    assert fit(STAGED, tmp_path / "run").calibration == SHARPER
    assert fitted == [abs(x - 4) + 1 for x in (2, 4, 42)]


def test_pretraining_is_calibrated_on_what_explain_gives(tmp_path, fitted):
    early = Stage("early", (climb("x"),), epochs=1, pretraining_gates=lambda batch: batch.valid)
    method = method_of(early)._replace(predict=lambda _, batch, __: jnp.ones((len(batch.real), 2)))
    assert fit(method, tmp_path / "run").history[0]["dev"]["loss"] == pytest.approx(np.log(2))
    assert fitted == [abs(2 - 4) + 1]


def test_noise_is_fresh_for_each_stage_step_and_update(alone):
    history = alone.history
    noise = [v for record in history for name, v in record["train"].items() if "noise" in name]
    assert len(set(noise)) == len(noise) == 7


@pytest.mark.parametrize("step", [2, 6, 8])
def test_ctrl_c_in_any_stage_resumes_to_the_same_end(tmp_path, step, alone):
    class Impatient(loop.Unobserved):
        def on_steps(self, now, means):
            if now == step:
                os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        fit(STAGED, tmp_path / "resumed", Impatient())
    assert Checkpoints(tmp_path / "resumed").history[-1]["step"] == step
    resumed = fit(STAGED, tmp_path / "resumed")
    assert vars(resumed) | {"_folder": None} == vars(alone) | {"_folder": None}


def test_death_between_a_checkpoint_and_its_index_loses_only_that_checkpoint(
    tmp_path, monkeypatch, alone
):
    from jaxrat import files

    write_json = files.write_json

    def die_at_third(path, index):
        if len(index["history"]) == 3:
            (path.parent / "stage0-step6.orbax-checkpoint-tmp").mkdir()
            raise SystemExit
        write_json(path, index)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(files, "write_json", die_at_third)
        fit(STAGED, tmp_path / "resumed")
    assert fit(STAGED, tmp_path / "resumed").latest == alone.latest


def nan_loss(params, step):
    return jnp.where(step == 4, jnp.nan, 1.0)


def nan_update():
    """The loss stays finite: only the last update of the third epoch is not."""
    rate = optax.sgd(lambda step: jnp.where(step == 5, jnp.nan, 1.0))
    return climb("y")._replace(optimizer=rate)


@pytest.mark.parametrize("updates", [(climb("x", nan_loss),), (climb("x"), nan_update())])
def test_a_non_finite_run_stops_and_keeps_the_last_good_checkpoint(tmp_path, updates):
    method = method_of(Stage("only", updates, epochs=5))
    with refused(r"non-finite by step 6.*of step 4, is kept"):
        fit(method, tmp_path / "run")
    assert best_weights(method, Checkpoints(tmp_path / "run"))["x"] == 4


def test_the_moving_average_is_what_is_kept(tmp_path):
    method = method_of(Stage("only", (climb("x"),), epochs=1, average_decay=0.05))
    kept = best_weights(method, fit(method, tmp_path / "run"))
    assert kept["x"] == pytest.approx(0.05 * 1 + 0.95 * 2)


def record(accuracy, selected=0.3, gap=0.0, loss=1.0):
    dev = {"accuracy": accuracy, "selected": selected, "loss": loss}
    dev = {name: value for name, value in dev.items() if value is not None}
    return {"stage": "s", "dev": dev, "train": {"selection": 0.3 + gap, "selection_gap": gap}}


AT_RATE = Stage("s", (), 1, selection=0.3)


@pytest.mark.parametrize(
    "better, worse",
    [
        (record(1.0, gap=0.4), record(0.5)),
        (record(None, gap=-0.2, loss=0.1), record(None, loss=0.2)),
        (record(0.7, 0.315), record(0.6)),
        (record(0.6), record(0.9, 0.33)),
        (record(0.9, 0.351), record(0.6, 0.35)),
        (record(0.5, 0.4), record(0.9, 0.8)),
        (record(0.5, 0.8), record(0.9, 0.0)),
        (record(1.0, loss=0.2), record(1.0, gap=0.4, loss=0.1)),
        (record(1.0, loss=0.1), record(1.0, loss=0.2)),
    ],
)
def test_the_best_epoch_has_the_best_dev_score_of_those_that_meet_the_rate(better, worse):
    assert improves(AT_RATE, better, worse) and not improves(AT_RATE, worse, better)


def test_the_rate_in_training_is_no_fault_if_the_masks_meet_it():
    warming = record(0.9, gap=0.4)
    assert missed_targets(AT_RATE, warming, {"dev": {"selected": 0.3}}) == []
    [fault] = missed_targets(AT_RATE, warming, {"dev": {"selected": 0.7}})
    assert "keep 70.0% of dev" in fault.finding


def test_a_failed_checkpoint_is_one_line_and_loses_nothing(tmp_path, monkeypatch):
    def full_disk(path, arrays):
        path.with_suffix(".tmp").mkdir()
        raise ValueError("RESOURCE_EXHAUSTED: [OS error 28: No space left on device]\n" * 50)

    fit(method_of(Stage("only", (climb("x"),), epochs=1)), tmp_path / "run")
    longer = method_of(Stage("only", (climb("x"),), epochs=2))
    with monkeypatch.context() as patch, pytest.raises(JaxratError) as caught:
        patch.setattr("jaxrat.training.checkpoints._write", full_disk)
        fit(longer, tmp_path / "run")
    assert ": No space left on device. The last one is kept" in str(caught.value)
    assert sorted(os.listdir(tmp_path / "run")) == ["index.json", "stage0-step2"]  # noqa: PTH208
    assert best_weights(longer, fit(longer, tmp_path / "run"))["x"] == 4


@pytest.mark.parametrize("name", ["Thesis [2026]", "50% of #1? *"])
def test_checkpoints_are_kept_under_any_name(tmp_path, name, caplog):
    method = method_of(Stage("only", (climb("x"),), epochs=1))
    assert best_weights(method, fit(method, tmp_path / name))["x"] == 2
    assert not caplog.records


def test_the_plateau_schedule_halves_when_pytorchs_would():
    # ReduceLROnPlateau(factor=0.5, patience=5, cooldown=5) on a flat loss acts in epochs 7 and 18.
    schedule = halve_on_plateau()
    state, scales = schedule.init(jnp.zeros(())), []
    for _ in range(18):
        state = observe_dev_loss(state, 1.0)
        scales.append(float(schedule.update(jnp.ones(()), state)[0]))
    assert scales == [1.0] * 6 + [0.5] * 11 + [0.25]


def test_weight_decay_is_coupled_as_in_pytorch():
    config = resolve({"task": "sst", "weight_decay": 0.01, "learning_rate": 0.1}).method
    optimizer, weight = make_optimizer(config, Problem(2, 2, 10)), jnp.float32(3)
    change, _ = optimizer.update(jnp.float32(0), optimizer.init(weight), weight)
    assert change == pytest.approx(-0.1, rel=1e-4)  # Adam rescales it. AdamW would give -0.003.


def test_a_reader_follows_a_run_that_replaces_its_best(tmp_path):
    reader = fit(method_of(Stage("only", (climb("x"),), epochs=1)), tmp_path / "run")
    longer = method_of(Stage("only", (climb("x"),), epochs=2))
    fit(longer, tmp_path / "run")
    assert best_weights(longer, reader)["x"] == 4


@pytest.mark.parametrize(("room", "height"), [(2**25, 3), (1, 1)])
def test_several_steps_a_dispatch_are_the_same_steps_one_by_one(room, height, monkeypatch):
    """Batches that are too large to stack go alone, and the host looks no more often."""
    monkeypatch.setattr(lockstep, "STEPS_PER_REPORT", 3)
    monkeypatch.setattr(lockstep, "_BYTES_PER_DISPATCH", room)
    run, config = resolve({"task": "sst", "method": "full", "encoder": "conv", "hidden_size": 4})
    method, table = run.recipe.build(config, Problem(2, 4, 7, ROWS)), random_table(4)
    batches = list(TrainingBatches(random_texts([3, 5] * 7), 2, seed=0).epoch(0))
    stage, fixed = method.stages[0], constants(method, table)
    weights = random_weights(method, table, batches[0])
    first = jax.device_get(enter_stage(stage, 0, 0, *weights, fixed, batches[0]))
    steps = lockstep.Lockstep(stage, [fixed], Devices())
    states = [jax.tree.map(np.array, state) for [state] in steps.run([first], [batches])]
    assert (steps._height, [state.step for state in states]) == (height, [3, 6, 7])
    one = make_step(stage)
    expected = functools.reduce(lambda state, batch: one(state, fixed, batch), batches, first)
    chex.assert_trees_all_close(states[-1], expected, atol=1e-6)


def test_a_step_that_convolves_is_not_put_in_a_loop():
    def loss(params, extra, batch, key, step):
        return jnp.convolve(batch.valid[0], params["a"]).sum(), (extra, {})

    stage, batches = Stage("train", (Update(("a",), loss, optax.sgd(1.0)),), 1), BATCHES.epoch(0)
    first = enter_stage(stage, 0, 0, {"a": jnp.zeros(2)}, {}, {}, next(BATCHES.epoch(0)))
    steps = lockstep.Lockstep(stage, [{}], Devices())
    [[state]] = steps.run([first], [batches])
    assert (steps._height, state.params["a"].tolist()) == (1, [-6, -6])


@pytest.mark.filterwarnings("ignore:Some donated buffers")
def test_a_step_may_change_the_shape_of_its_extra_state():
    def loss(params, extra, batch, key, step):
        return params["a"], ({"total": extra["total"] + jnp.arange(2.0)}, {})

    stage, batches = Stage("train", (Update(("a",), loss, optax.sgd(1.0)),), 1), BATCHES.epoch(0)
    weights = {"a": jnp.zeros(())}, {"total": jnp.zeros(())}
    first = enter_stage(stage, 0, 0, *weights, {}, next(BATCHES.epoch(0)))
    *_, [last] = lockstep.Lockstep(stage, [{}], Devices()).run([first], [batches])
    assert last.extra["total"].tolist() == [0, 2]
