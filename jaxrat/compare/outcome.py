"""The results that a comparison needs of a finished run, and the folder that caches them."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

import jaxrat
from jaxrat import files
from jaxrat.core.examples import fixed_sample, labels_of
from jaxrat.core.parts import Parts, scores_of
from jaxrat.data.tasks import split_of
from jaxrat.evaluation.audit.accuracy import constant_answer
from jaxrat.evaluation.inference import logits_of
from jaxrat.report.explanation import EXPLANATIONS, Case
from jaxrat.run.folder import RunFolder
from jaxrat.run.load import LoadedRun
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.choice import missed_targets

_CASES = 8
_KINDS = {kind.__name__: kind for kind in EXPLANATIONS.values()}


class Outcome(NamedTuple):
    """A finished run's results on one split.

    Attributes:
        scores: The metrics, including the baseline `NAME_constant`.
        names: A different name for each example.
        masks: The masks of all the examples, end to end.
        cases: Explanations from dev, so that reading them gives away nothing of the test split.
    """

    scores: dict[str, float]
    parts: dict[str, Parts]
    names: np.ndarray
    sizes: Int[np.ndarray, " examples"]
    masks: Bool[np.ndarray, " units"]
    predicted: Int[np.ndarray, " examples"]
    cases: list[Case]
    marking: str
    data_notes: list[str]
    complaints: list[str]


class Clock(NamedTuple):
    """The time that a cell has taken to train and be scored, over all its attempts."""

    seconds: float
    hardware: str


def outcome_of(run: LoadedRun, split: str, data_dir: Path) -> Outcome:
    corpus, saved = run.corpus(data_dir), run.folder.read_metrics() or {}
    examples = run.scored_sample(split_of(corpus, split))
    predictions = run.predict(examples)
    scores = saved.get(split) or run.score(corpus, examples, predictions)
    shown = fixed_sample(corpus.splits["dev"], _CASES)
    labels, measures = labels_of(examples), run.measure(corpus, examples, predictions, limit=0)
    scores = scores_of(measures) | scores  # An older run may lack a newer metric.
    answer = constant_answer(corpus.splits["train"], labels, run.target)
    constant = run.target.label_parts(labels, np.broadcast_to(answer, labels.shape))
    best = Checkpoints(run.folder.checkpoints).best_record
    faults = missed_targets(run.trained.method.stages[-1], best, {split: scores}) if best else []
    names = [example.name for example in examples]
    if len(set(names)) < len(names):
        names = [f"{name}-{place}" for place, name in enumerate(names)]
    return Outcome(
        scores=scores | scores_of(constant, "_constant"),
        parts={k: v.astype(np.float32) for k, v in measures.items() if isinstance(v, np.ndarray)},
        names=np.array(names),
        sizes=np.array([len(prediction.mask) for prediction in predictions]),
        masks=np.concatenate([prediction.mask for prediction in predictions]),
        predicted=run.target.as_classes(labels, run.target.predicted(logits_of(predictions)))[2],
        cases=list(map(run.case, shown, run.predict(shown))),
        marking=run.marking,
        data_notes=list(corpus.notes),
        complaints=[fault.finding for fault in faults],
    )


class Sidecar:
    """The folder `RUN.cell`. It holds a log, a clock, and outcomes that can be made again."""

    def __init__(self, run: Path) -> None:
        self.run, self.path = RunFolder(run), run.with_name(f"{run.name}.cell")
        self.log, self._clock = self.path / "log.txt", self.path / "clock.json"

    def read_log(self) -> list[str]:
        try:
            return self.log.read_text("utf-8", "replace").strip().splitlines()
        except OSError:
            return []

    def write_clock(self, clock: Clock) -> None:
        files.write_json(self._clock, clock._asdict())

    def read_clock(self) -> Clock | None:
        """Returns the clock, or None if no comparison has timed this run from its start."""
        try:
            saved = json.loads(self._clock.read_bytes())
            return Clock(float(saved["seconds"]), str(saved["hardware"]))
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def write_outcome(self, split: str, outcome: Outcome) -> None:
        fields = outcome._asdict()
        arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        rest = {name: value for name, value in fields.items() if name not in (*arrays, "parts")}
        rest["cases"] = [[type(e).__name__, vars(e), *others] for e, *others in outcome.cases]
        saved: dict[str, Any] = {f"parts.{name}": each for name, each in outcome.parts.items()}
        saved |= arrays | {"rest": json.dumps(rest), "source": self._source()}
        with files.replacing(self.path / f"{split}.npz") as partial, partial.open("wb") as file:
            np.savez_compressed(file, **saved)

    def read_outcome(self, split: str) -> Outcome | None:
        """Returns the saved outcome, or None if it is missing, damaged or out of date."""
        try:
            with (self.path / f"{split}.npz").open("rb") as file:
                saved: dict[str, Any] = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            if saved.pop("source").item() != self._source():
                return None
            rest = json.loads(saved.pop("rest").item())
            rest["cases"] = [Case(_KINDS[kind](**e), *others) for kind, e, *others in rest["cases"]]
            names = [name for name in saved if name.startswith("parts.")]
            parts = {name.removeprefix("parts."): saved.pop(name) for name in names}
            return Outcome(parts=parts, **saved, **rest)
        except Exception:  # It is only a cache.
            return None

    def _source(self) -> str:
        content = self.run.config.read_bytes() + self.run.metrics.read_bytes()
        return hashlib.sha256(content + jaxrat.__version__.encode()).hexdigest()
