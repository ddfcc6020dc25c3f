"""Runs a method's stages from the latest checkpoint to the end."""

import functools
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import jax
import numpy as np
from jaxtyping import Float

from jaxrat.batch import Batch
from jaxrat.data.batching import Encoded, TrainingBatches
from jaxrat.errors import JaxratError
from jaxrat.evaluation import metrics
from jaxrat.evaluation.inference import Prediction, infer
from jaxrat.methods.base import Extra, Method, Output, Params, Stage
from jaxrat.methods.plateau import observe_dev_loss
from jaxrat.training.checkpoints import Checkpoints, Record
from jaxrat.training.choice import best_record
from jaxrat.training.interrupts import deferred_interrupt
from jaxrat.training.step import (
    State,
    constants,
    enter_stage,
    initial_weights,
    make_step,
    weight_shapes,
)

# The host looks at the state this seldom, so that it can run ahead of an accelerator.
STEPS_PER_LOOK = 20
SECONDS_PER_SAVE = 60.0


class Observer(Protocol):
    """Steps count from the start of the run."""

    def on_steps(self, step: int, means: dict[str, float]) -> None: ...

    def on_epoch(self, record: Record) -> None: ...


class Unobserved:
    def on_steps(self, step: int, means: dict[str, float]) -> None:
        pass

    def on_epoch(self, record: Record) -> None:
        pass


def run_steps(
    step: Callable[[State, Params, Batch], State],
    state: State,
    fixed: Params,
    batches: Iterable[Batch],
) -> Iterator[State]:
    """Steps through the batches, and yields the state now and then, and at the end."""
    batches = iter(batches)
    for first in batches:
        for batch in itertools.chain([first], itertools.islice(batches, STEPS_PER_LOOK - 1)):
            state = step(state, fixed, batch)
        yield state


def restore_best(
    method: Method, table: Float[np.ndarray, "rows size"], batch: Batch, checkpoints: Checkpoints
) -> tuple[Params, Extra]:
    """The weights that predict in the best checkpoint, without the constants."""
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


def _dev_pass(method: Method, stage: Stage) -> Callable[[Params, Extra, Batch], Output]:
    def rehearse(params: Params, extra: Extra, batch: Batch) -> Output:
        assert stage.rehearsal and method.predict
        gates = stage.rehearsal(batch)
        return Output(method.predict(params, batch, gates), gates, gates)

    return jax.jit(rehearse if stage.rehearsal else method.explain)


class Trainer:
    def __init__(
        self,
        method: Method,
        table: Float[np.ndarray, "rows size"],
        batches: TrainingBatches,
        dev: Encoded,
        seed: int,
        checkpoints: Checkpoints,
        inherit: Callable[[Params], Params] = lambda params: params,
        judge: Callable[[list[Prediction]], list[Prediction]] = lambda predictions: predictions,
    ) -> None:
        """`inherit` puts weights that were trained elsewhere into the first, random ones.

        `judge` replaces the classes in dev's predictions, if another model is to score the masks.
        """
        self._inherit, self._judge = inherit, judge
        self._method, self._table, self._seed = method, table, seed
        self._batches, self._dev, self._checkpoints = batches, dev, checkpoints
        self._fixed = constants(method, table)
        self._explain = {stage.name: _dev_pass(method, stage) for stage in method.stages}
        self._stage_steps = [stage.epochs * len(batches) for stage in method.stages]
        self.total_steps, self.last_stage = sum(self._stage_steps), method.stages[-1]

    @property
    def saved_steps(self) -> int:
        latest = self._checkpoints.latest
        return self._overall(latest.stage, latest.step) if latest else 0

    def fit(self, observer: Observer) -> None:
        for index, steps in enumerate(self._stage_steps):
            if self.saved_steps >= self._overall(index, steps):
                continue
            state = self._enter(index)
            step = make_step(self._method.stages[index])
            with deferred_interrupt() as interrupted:
                while int(state.step) < steps and not interrupted.is_set():
                    state = self._run_epoch(index, step, state, observer, interrupted)

    def best_on_dev(self) -> list[Prediction]:
        batch = next(self._batches.epoch(0))
        params, extra = restore_best(self._method, self._table, batch, self._checkpoints)
        explain = self._explain[self.last_stage.name]
        return infer(functools.partial(explain, self._fixed | params, extra), self._dev)

    def _enter(self, index: int) -> State:
        """The saved state if the stage is under way, or else its first."""
        batch, latest = next(self._batches.epoch(0)), self._checkpoints.latest
        stage = self._method.stages[index]

        def first_state(weights: tuple[Params, Extra], fixed: Params) -> State:
            return enter_stage(stage, index, self._seed, *weights, fixed, batch)

        if latest is None:
            params, extra = initial_weights(self._method, self._seed, self._table, batch)
            if self._method.study:
                extra = self._method.study(extra, self._table, self._batches.data.ids)
            weights = self._inherit(params), extra
        elif latest.stage < index:
            weights = restore_best(self._method, self._table, batch, self._checkpoints)
        else:
            blank = weight_shapes(self._method, self._table, batch)
            template = jax.eval_shape(first_state, blank, self._fixed)
            return self._checkpoints.restore(latest, template)
        return first_state(weights, self._fixed)

    def _run_epoch(
        self,
        index: int,
        step: Callable[[State, Params, Batch], State],
        start: State,
        observer: Observer,
        interrupted: threading.Event,
    ) -> State:
        """Finishes the epoch that `start` is in, unless interrupted, and saves where it got to."""
        size = len(self._batches)
        epoch, skip = divmod(int(start.step), size)
        batches = self._batches.epoch(self._overall(index, 0) // size + epoch, skip)
        saved_at = time.monotonic()
        for state in run_steps(step, start, self._fixed, batches):
            done = int(state.step) - epoch * size
            means = {name: float(total) / done for name, total in state.sums.items()}
            self._require_finite(means, "training loss", index, state)
            observer.on_steps(self._overall(index, int(state.step)), means)
            due = interrupted.is_set() or time.monotonic() - saved_at > SECONDS_PER_SAVE
            if due and done < size:
                self._save(index, state)
                saved_at = time.monotonic()
                if interrupted.is_set():
                    return state
        return self._close_epoch(index, epoch, state, means, observer)

    def _close_epoch(
        self, index: int, epoch: int, state: State, means: dict[str, float], observer: Observer
    ) -> State:
        stage = self._method.stages[index]
        extra, dev = self._assess(stage, self._fixed | state.weights, state.extra)
        self._require_finite(dev, "dev loss", index, state)
        record = {
            "stage": stage.name,
            "epoch": epoch + 1,
            "step": self._overall(index, int(state.step)),
            "train": means,
            "dev": dev,
        }
        state = state._replace(
            extra=jax.device_put(extra),
            opt=observe_dev_loss(state.opt, dev["loss"]),
            sums=jax.tree.map(jax.numpy.zeros_like, state.sums),
        )
        best = best_record(stage, [*self._checkpoints.history, record]) is record
        self._save(index, state, record, best=best)
        observer.on_epoch(record)
        return state

    def _assess(self, stage: Stage, params: Params, extra: Extra) -> tuple[Extra, dict[str, float]]:
        """Calibrates on dev, if the method does, and scores there."""
        explain = functools.partial(self._explain[stage.name], params)
        predictions = infer(functools.partial(explain, extra), self._dev)
        if self._method.calibrate and not stage.rehearsal:
            extra = self._method.calibrate(extra, np.concatenate([p.scores for p in predictions]))
            predictions = infer(functools.partial(explain, extra), self._dev)
        predictions = self._judge(predictions)
        return extra, metrics.progress_scores(self._dev, predictions, self._batches.balanced)

    def _save(
        self, index: int, state: State, record: Record | None = None, *, best: bool = False
    ) -> None:
        # The last step's loss was taken before its update, so it vouches for nothing after.
        largest = [np.abs(np.asarray(leaf)).max() for leaf in jax.tree.leaves(state.params)]
        self._require_finite({"weight": np.max(largest)}, "largest weight", index, state)
        self._checkpoints.save(state, index, record, best=best)

    def _require_finite(
        self, values: dict[str, float], what: str, index: int, state: State
    ) -> None:
        if not all(map(math.isfinite, values.values())):
            kept = "There was no checkpoint yet"
            if self._checkpoints.latest:
                kept = f"The last good checkpoint, of step {self.saved_steps}, is kept"
            raise JaxratError(
                f"The {what} became non-finite by step {self._overall(index, int(state.step))}, "
                f"so training stopped. {kept}. Try a lower --learning_rate in a new --workdir."
            )

    def _overall(self, stage: int, step: int) -> int:
        return sum(self._stage_steps[:stage]) + step
