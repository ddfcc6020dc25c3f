"""Runs a method's stages from the latest checkpoint to the end."""

import contextlib
import functools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxrat.core.batch import Batch
from jaxrat.core.kernel import State
from jaxrat.core.method import Method, Stage
from jaxrat.core.plateau import observe_dev_loss
from jaxrat.core.precision import jit
from jaxrat.core.targets import Target, target_of
from jaxrat.core.targets.calibration import UNCALIBRATED, Calibration
from jaxrat.core.types import Extra, Params
from jaxrat.data.batching import Encoded, TrainingBatches
from jaxrat.errors import Diverged, JaxratError
from jaxrat.evaluation.inference import Prediction, logits_of
from jaxrat.training import hosts
from jaxrat.training.checkpoints import Checkpoints, Record
from jaxrat.training.choice import improves
from jaxrat.training.devices import Devices
from jaxrat.training.lockstep import Lockstep
from jaxrat.training.step import constants, enter_stage, initial_weights, weight_shapes
from jaxrat.training.validation import Rescore, Validator

SECONDS_PER_SAVE = 60.0


class Observer(Protocol):
    """Receives a run's progress. Steps count from the start of the run."""

    def on_steps(self, step: int, means: dict[str, float]) -> None:
        return

    def on_epoch(self, record: Record) -> None:
        return


class Unobserved(Observer):
    """An observer that does nothing."""


def fit(runs: Sequence[tuple["RunTrainer", Observer]]) -> None:
    """Trains runs that differ only in their seed, in lockstep. Any that lag catch up first.

    A run that diverges keeps that as its `failure`, and the others go on, if there are any.
    """
    lead = runs[0][0]

    @functools.lru_cache(1)
    def lockstep(index: int, *team: RunTrainer) -> Lockstep:
        return Lockstep(lead.method.stages[index], [each.fixed for each in team], lead.devices)

    for trainer, _ in runs:
        trainer.precompute()
    with deferred_interrupt() as interrupted:
        while not interrupted.is_set():
            if failure := all(trainer.failure for trainer, _ in runs) and lead.failure:
                raise failure
            going = [run for run in runs if not run[0].failure]
            behind = min(trainer.saved_steps for trainer, _ in going)
            if behind == lead.total_steps:
                return
            team = [run for run in going if run[0].saved_steps == behind]
            index = lead.stage_at(behind)
            _run_epoch(index, lockstep(index, *(trainer for trainer, _ in team)), team, interrupted)


def _run_epoch(
    index: int,
    lockstep: Lockstep,
    team: Sequence[tuple["RunTrainer", Observer]],
    interrupted: threading.Event,
) -> None:
    """Finishes the current epoch of some runs, unless it is interrupted, and saves their states."""
    starts, batches = zip(*(trainer.resume(index) for trainer, _ in team), strict=True)
    saved_at = time.monotonic()
    for states in lockstep.run(starts, batches):
        stopping = interrupted.is_set()
        due = stopping or time.monotonic() - saved_at > SECONDS_PER_SAVE
        for (trainer, observer), state in zip(team, states, strict=True):
            try:
                if not trainer.failure:
                    trainer.report(index, state, observer, save=due)
            except Diverged as error:
                trainer.failure = error
        if stopping or all(trainer.failure for trainer, _ in team):
            return
        if due:
            saved_at = time.monotonic()


def restore_best(
    method: Method,
    table: Float[np.ndarray, "vocabulary size"],
    batch: Batch,
    checkpoints: Checkpoints,
) -> tuple[Params, Extra]:
    """Returns the weights that predict in the best checkpoint, without the constants."""
    params, extra = weight_shapes(method, table, batch)
    while True:
        best = checkpoints.best
        assert best is not None
        field = "average" if method.stages[best.stage].average_decay else "params"
        try:
            saved = checkpoints.restore(best, {field: params, "extra": extra})
            return saved[field], saved["extra"]
        except JaxratError:
            checkpoints.reload()  # A run that is still training may have replaced its best.
            if checkpoints.best == best:
                raise


class RunTrainer:
    """One run's position, and its work between steps: reporting, validating and saving.

    Args:
        inherit: Puts weights that were trained elsewhere into the first, random ones.
        rescore: Replaces the logits in dev's predictions, if another model scores the masks.
        fits_probabilities: Whether each best checkpoint gets a calibration.
        fixed: The constants beside the table of word vectors.
        precomputed: Adds to texts the states that a frozen encoder gives them.
    """

    def __init__(
        self,
        method: Method,
        table: Float[np.ndarray, "vocabulary size"],
        batches: TrainingBatches,
        dev: Encoded,
        seed: int,
        checkpoints: Checkpoints,
        devices: Devices | None = None,
        inherit: Callable[[Params], Params] = lambda params: params,
        rescore: Rescore = lambda predictions: predictions,
        target: Target | None = None,
        fits_probabilities: bool = True,
        fixed: Params | None = None,
        precomputed: Callable[[Params, Encoded, type], Encoded] | None = None,
    ) -> None:
        self.method, self.fixed = method, constants(method, table, fixed or {})
        self._precomputed = precomputed
        self.devices, self._target = devices or Devices(), target or target_of(dev.labels)
        self._dev, self._fits_probabilities = dev, fits_probabilities
        self._table, self._seed, self._inherit = table, seed, inherit
        self._batches, self._checkpoints = batches, checkpoints
        self._validator = Validator(method, dev, self._target, rescore)
        self._first_steps = np.cumsum(
            [0, *(stage.epochs * len(batches) for stage in method.stages)]
        )
        self.total_steps = int(self._first_steps[-1])
        self.failure: Diverged | None = None
        self._latest: State | None = None  # This saves reading the checkpoint after each epoch.

    @property
    def saved_steps(self) -> int:
        latest = self._checkpoints.latest
        return self._run_step(latest.stage, latest.step) if latest else 0

    def precompute(self) -> None:
        """Caches the frozen encoder's states. The training split uses float16, to save memory."""
        if self._precomputed and self.saved_steps < self.total_steps:
            self._batches.data = self._precomputed(self.fixed, self._batches.data, np.float16)
            self._validator.dev = self._precomputed(self.fixed, self._dev, np.float32)

    def stage_at(self, step: int) -> int:
        return int(np.searchsorted(self._first_steps, step, side="right")) - 1

    def resume(self, index: int) -> tuple[State, Iterator[Batch]]:
        """Returns the state to go on from, and the remaining batches of its epoch."""
        state, self._latest = self._latest, None
        if state is None or self.saved_steps == self._run_step(index, 0):
            state = self._enter(index)
        return state, self._batches.epoch(*divmod(self.saved_steps, len(self._batches)))

    def report(self, index: int, state: State, observer: Observer, save: bool) -> None:
        """Reports a state. If it ends an epoch, it is also scored on dev and saved."""
        step, sums = jax.device_get((state.step, state.sums))
        epoch, done = divmod(int(step) - 1, len(self._batches))
        means = {name: float(total) / (done + 1) for name, total in sums.items()}
        self._require_finite(means, "training loss", index, state)
        observer.on_steps(self._run_step(index, int(step)), means)
        if done + 1 == len(self._batches):
            self._latest = self._close_epoch(index, epoch, state, means, observer)
        elif save:
            self._save(index, state, record=None, best=None)

    def predict_with_best(self, data: Encoded) -> list[Prediction]:
        """Returns the predictions of the best checkpoint for any texts."""
        batch = next(self._batches.epoch(0))
        params, extra = restore_best(self.method, self._table, batch, self._checkpoints)
        return self._validator.explain(self.fixed | params, extra, data)

    def _enter(self, index: int) -> State:
        """Returns the saved state if the stage is under way, or else the stage's first state."""
        batch, latest = next(self._batches.epoch(0)), self._checkpoints.latest
        stage = self.method.stages[index]

        def first_state(weights: tuple[Params, Extra], fixed: Params) -> State:
            return enter_stage(stage, index, self._seed, *weights, fixed, batch)

        if latest is None:
            params, extra = initial_weights(self.method, self._seed, self._table, batch)
            if self.method.prepare:
                extra = self.method.prepare(extra, self._table, self._batches.data.pieces())
            params = self._inherit(params)
            if self.method.fitted:
                params |= jit(self.method.fitted)(self.fixed | params, batch)
            weights = params, extra
            if self.devices.hosts > 1:  # Other hardware may round differently.
                weights = hosts.broadcast(weights)
        elif latest.stage < index:
            weights = restore_best(self.method, self._table, batch, self._checkpoints)
        else:
            blank = weight_shapes(self.method, self._table, batch)
            return self._checkpoints.restore(latest, jax.eval_shape(first_state, blank, self.fixed))
        return first_state(weights, self.fixed)

    def _close_epoch(
        self, index: int, epoch: int, state: State, means: dict[str, float], observer: Observer
    ) -> State:
        stage = self.method.stages[index]
        extra, dev, predictions = self._validator.validate(
            stage, self.fixed | state.weights, state.extra, final=epoch + 1 == stage.epochs
        )
        if self.devices.hosts > 1:
            extra, dev = hosts.broadcast(extra), hosts.broadcast_json(dev)
        self._require_finite(dev, "dev loss", index, state)
        record = {
            "stage": stage.name,
            "epoch": epoch + 1,
            "step": self._run_step(index, int(state.step)),
            "train": means,
            "dev": dev,
        }
        state = state._replace(
            extra=jax.device_put(extra),
            opt=observe_dev_loss(state.opt, dev["loss"]),
            sums=jax.tree.map(jnp.zeros_like, state.sums),
        )
        improved = improves(stage, record, self._checkpoints.best_record)
        best = self._calibration(stage, state, predictions) if improved else None
        self._save(index, state, record, best)
        observer.on_epoch(record)
        return state

    def _calibration(self, stage: Stage, state: State, dev: list[Prediction]) -> Calibration:
        if not self._fits_probabilities:
            return UNCALIBRATED
        # Dev was scored under the pretraining gates, but users get the selector's gates. A stage
        # `by_loss` fits a linear predictor, whose selector has yet to learn.
        if stage.pretraining_gates and not stage.by_loss:
            dev = self._validator.explain(
                self.fixed | state.weights, state.extra, self._validator.dev
            )
        labels = self._dev.labels, self._batches.data.labels
        return self._target.fit_calibration(logits_of(dev), *labels)

    def _save(
        self, index: int, state: State, record: Record | None, best: Calibration | None
    ) -> None:
        # The last step's loss was taken before its update, so it vouches for nothing after.
        largest = [np.abs(np.asarray(leaf)).max() for leaf in jax.tree.leaves(state.params)]
        self._require_finite({"weight": np.max(largest)}, "largest weight", index, state)
        self._checkpoints.save(state, index, record, best)

    def _require_finite(
        self, values: dict[str, float], what: str, index: int, state: State
    ) -> None:
        if not all(map(math.isfinite, values.values())):
            kept = "There was no checkpoint yet"
            if self._checkpoints.latest:
                kept = f"The last good checkpoint, of step {self.saved_steps}, is kept"
            raise Diverged(
                f"The {what} became non-finite by step {self._run_step(index, int(state.step))}, "
                f"so training stopped, at seed {self._seed}. {kept}. "
                "Try a lower `learning_rate` in a new `workdir`."
            )

    def _run_step(self, stage: int, step: int) -> int:
        return int(self._first_steps[stage]) + step


@contextlib.contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Makes Ctrl-C wait for the end of the block, so that the state can be saved.

    It yields an event that Ctrl-C sets. A second Ctrl-C acts at once.
    """
    asked = threading.Event()
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield asked
        return

    def note(*_: object) -> None:
        asked.set()
        signal.signal(signal.SIGINT, previous)

    signal.signal(signal.SIGINT, note)
    try:
        yield asked
    finally:
        signal.signal(signal.SIGINT, previous)
    if asked.is_set():
        previous(signal.SIGINT, None)
        raise KeyboardInterrupt
