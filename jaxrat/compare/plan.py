"""Turns an experiment into cells: one training run each, with its settings and its folder."""

import contextlib
import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrat import files
from jaxrat.compare import fairness
from jaxrat.compare.experiment import Experiment, condition_of, options_of
from jaxrat.config.presets import with_encoder_settings
from jaxrat.config.resolve import default_workdir, layered, resolve
from jaxrat.config.settings import Config, RunConfig
from jaxrat.data.own import Profile, read_own
from jaxrat.data.tasks import DataConfig, finished, load_corpus, split_of, with_kind
from jaxrat.data.text.embeddings import file_fingerprint
from jaxrat.errors import JaxratError
from jaxrat.evaluation import highlights
from jaxrat.evaluation.evaluators import metric_names
from jaxrat.methods import LINEAR_METHODS
from jaxrat.methods.posthoc.shared import is_function
from jaxrat.run.black_box_sources import labeller_of
from jaxrat.run.folder import RunFolder
from jaxrat.run.resume import differences
from jaxrat.run.teacher import with_teachers_settings
from jaxrat.training.checkpoints import Checkpoints

Options = dict[str, Any]
BASELINES = ("constant", *highlights.BASELINES)
_OF_DATA = DataConfig.__dataclass_fields__


class Cell(NamedTuple):
    """One training run of a comparison. `options` are keywords of `jaxrat.train`."""

    seed: int
    options: Options
    folder: Path

    @property
    def explains_function(self) -> bool:
        """Whether its black box is a function. It is then scored afresh, to check that."""
        return is_function(self.options.get("black_box"))


class Row(NamedTuple):
    """A method on a task, at any rate. If it cannot run there, it has a `misfit` and no cells."""

    task: str
    method: str
    rate: float | None = None
    cells: Sequence[Cell] = ()
    settings: Mapping[str, Any] = {}
    balanced: bool = False
    misfit: str = ""
    metrics: Sequence[str] = ()  # All that its runs can have, apart from some baselines.

    @property
    def title(self) -> str:
        return self.method if self.rate is None else f"{self.method} at {100 * self.rate:g}%"

    @property
    def name(self) -> str:
        return f"{self.title} on {self.task}"


def plan(experiment: Experiment, runs: Path, data_dir: Path, asked: Sequence[str]) -> list[Row]:
    """A row for each task, method and rate. Each option in `asked` must act on some row."""
    for method in experiment.methods:
        RunConfig(task="toy", method=options_of(method)["method"])
    tasks = (_Task(*task, experiment, runs, data_dir) for task in _conditioned(experiment))
    rows = [row for task in tasks for row in task.rows()]
    if not any(row.cells for row in rows):
        raise JaxratError(rows[0].misfit)
    acting = {name for row in rows for name in row.settings}
    if unused := [name for name in asked if name not in acting]:
        if misfits := [row for row in rows if row.misfit]:  # It may have been meant for these.
            raise JaxratError(f"{misfits[0].name} cannot run: {misfits[0].misfit}")
        raise JaxratError(f"--{unused[0]} acts on none of these methods and tasks. Leave it out.")
    if experiment.rates and all(row.rate is None for row in rows):
        raise JaxratError(
            "--rates sets --selection, which none of these methods takes from it. To vary an "
            'explainer\'s budget, give --methods="l2x --k=5,l2x --k=10".'
        )
    return rows


def require_metrics(asked: Sequence[str], rows: Sequence[Row]) -> None:
    known = dict.fromkeys(name for row in rows for name in row.metrics)
    for name in asked:
        if name not in known and _without_baseline(name) not in known:
            kinds = (re.sub(r"(?s)\[.*", "[CLASS]", _without_baseline(each)) for each in known)
            listed = ", ".join(dict.fromkeys(kinds))
            raise JaxratError(f"--metrics has {name}, but these runs can have only: {listed}.")


def _without_baseline(metric: str) -> str:
    name, _, ending = metric.rpartition("_")
    return name if ending in BASELINES else metric


def _conditioned(experiment: Experiment) -> Iterator[tuple[str, Options]]:
    for title, naming in _tasks(experiment):
        if not experiment.conditions:
            yield title, naming
        yield from ((f"{title}/{c}", naming | condition_of(c)) for c in experiment.conditions)


def _tasks(experiment: Experiment) -> Iterator[tuple[str, Options]]:
    names = [Path(task).name for task in experiment.tasks]
    for task, name in zip(experiment.tasks, names, strict=True):
        title = name if names.count(name) == 1 and DataConfig(task=task).own else task
        if "aspect" in DataConfig(task=task).unused_options():
            yield title, {"task": task}
            continue
        for aspect in experiment.aspects or [DataConfig.aspect]:
            yield f"{title} {aspect}", {"task": task, "aspect": aspect}


class _Task:
    def __init__(
        self, title: str, naming: Options, experiment: Experiment, runs: Path, data_dir: Path
    ) -> None:
        self._title, self._experiment = title, experiment
        self._runs, self._data_dir = runs, data_dir
        self._naming = with_kind(naming, data_dir)
        # Two files of one name have one default folder.
        stems = [Path(task).name.partition(".")[0] for task in (naming["task"], *experiment.tasks)]
        self._has_namesake = stems[1:].count(stems[0]) > 1
        self._known: dict[str, tuple[Options, Profile, str]] = {}
        # Data that cannot be read should stop the command now, and not fail each cell in turn.
        self._data(self._common())

    def rows(self) -> Iterator[Row]:
        fair = {} if self._experiment.own_recipes else self._fair_changes()
        for method in self._experiment.methods:
            try:
                yield from list(self._rows_of(method, fair.get(method, {})))
            except JaxratError as error:
                yield Row(self._title, method, misfit=str(error))

    def _rows_of(self, method: str, fair: Options) -> Iterator[Row]:
        own, rates = options_of(method), self._experiment.rates
        options = self._acting(own, fair)
        wanted = bool(rates) or "selection" in self._experiment.options
        if wanted and self._config(options).flat().get("budget") == "one":
            options = self._acting(own, fair | {"budget": "corpus"})  # One sentence meets no rate.
        has_rate = "selection" in self._config(options).in_effect() and "selection" not in own
        for rate in rates if rates and has_rate else [None]:
            at_rate = options if rate is None else options | {"selection": rate}
            cells = [self._cell(at_rate | {"seed": seed}) for seed in self._experiment.seeds]
            config = self._config(at_rate)
            row = Row(self._title, method, rate, cells, config.in_effect(), config.run.balanced)
            yield row._replace(metrics=metric_names(config, *self._scored))

    def _fair_changes(self) -> dict[str, Options]:
        recipes = {}
        for method in self._experiment.methods:
            if "preset" not in (own := options_of(method)):  # Which is a recipe of its own.
                with contextlib.suppress(JaxratError):  # Its row says why.
                    recipes[method] = self._config(self._acting(own, {})).in_effect()
        # The linear recipe already gives each method the same predictor.
        recipes = {m: settings for m, settings in recipes.items() if not settings.get("linear")}
        # A method's own flags set it apart on purpose, so they decide nothing for the others.
        usual = [s for m, s in recipes.items() if not set(options_of(m)) & set(fairness.ENCODER)]
        encoder = fairness.shared_encoder(usual)
        paced = [s for m, s in recipes.items() if "epochs" not in options_of(m)]
        epochs = max(map(fairness.total_epochs, paced), default=0)
        changes = {m: fairness.changes_for(s, encoder, epochs) for m, s in recipes.items()}
        for method, own in changes.items():
            if "encoder" in options_of(method) or not self._fits(options_of(method), own):
                own.pop("selector_encoder", None)
        return changes

    def _fits(self, own: Options, changes: Options) -> bool:
        try:
            self._acting(own, changes)
        except JaxratError:
            return False
        return True

    def _common(self) -> Options:
        """The task, and the options for all methods but those that this task has no use for."""
        options = {**self._experiment.options, **self._naming}
        data = DataConfig(**{k: v for k, v in options.items() if k in _OF_DATA})
        methods = {options_of(method)["method"] for method in self._experiment.methods}
        # Only some methods have the linear recipe, which would not be like for like.
        if data.source.linear and not (
            self._experiment.own_recipes or methods <= {*LINEAR_METHODS}
        ):
            options = {"linear": False} | options
        unused = data.unused_options()
        return {name: value for name, value in options.items() if name not in unused}

    def _acting(self, own: Options, fair: Options) -> Options:
        """A method's own flags, and whichever others act beside them."""
        offered = fair | self._common()
        if str((offered | own).get("encoder")).startswith("hf:"):  # It brings its own vectors.
            offered.pop("embeddings", None)
            offered.pop("principal_components", None)
        settled, profile, _ = self._data(offered | own)
        acting = layered(offered | own | settled, profile).in_effect()
        return {name: value for name, value in offered.items() if name in acting} | own

    def _config(self, options: Options) -> Config:
        options = with_teachers_settings(options)
        settled, profile, _ = self._data(options)
        return resolve(options | settled, with_encoder_settings(profile, options))

    def _data(self, options: Options) -> tuple[Options, Profile, str]:
        """The columns that were found, the profile, and the corpus's fingerprint."""
        wanted = {k: v for k, v in options.items() if k in _OF_DATA}
        labeller = labeller_of(options)
        key = json.dumps([wanted, labeller and options["black_box"]], sort_keys=True)
        if key not in self._known:
            vectors = {k: v for k, v in options.items() if k in ("embeddings", "encoder")}
            given, corpus, profile = read_own(wanted | vectors, {}, labeller)
            settled = {name: value for name, value in given.items() if name not in vectors}
            data = DataConfig(**settled)
            corpus = finished(corpus, data) if corpus else load_corpus(data, self._data_dir)
            # The examples that are scored, and their classes, are the same for all.
            self._scored = split_of(corpus, self._experiment.split), corpus.labels
            self._known[key] = settled, profile, corpus.fingerprint()
            self._marks = corpus.marks_fingerprint()
        return self._known[key]

    def _cell(self, options: Options) -> Cell:
        """A cell, in the folder that `jaxrat train` would choose unless another run is there."""
        config = self._config(options)
        settled, profile, corpus = self._data(with_teachers_settings(options))
        profile = with_encoder_settings(profile, options)
        folder = self._runs / default_workdir(config, profile, given=options | settled).name
        identity = config.flat(), corpus, file_fingerprint(config.run.embeddings, self._data_dir)
        others = _other_runs(options) + [self._marks] * bool(options.get("rationale_weight"))
        digest = hashlib.sha256(json.dumps([*identity, *others]).encode()).hexdigest()[:6]
        apart = folder.with_name(f"{folder.name}-{digest}")
        taken = self._has_namesake or _holds_another(RunFolder(folder), config, *identity[1:])
        if others or taken or apart.exists():
            folder = apart
        return Cell(config.run.seed, options, folder)


def _other_runs(options: Options) -> list[str]:
    """The fingerprints of any teacher and black box, whose folders may be trained anew."""
    paths = [options[name] for name in ("teacher", "black_box") if name in options]
    folders = [RunFolder(files.user_path(path)) for path in paths if not is_function(path)]
    bests = [Checkpoints(folder.checkpoints).best for folder in folders if folder.is_set_up()]
    return list(map(repr, bests))


def _holds_another(folder: RunFolder, config: Config, corpus: str, vector_file: str | None) -> bool:
    try:
        saved = folder.read_manifest()
    except JaxratError:  # If it is damaged, and not just absent, the cell fails and says so.
        return False
    same_vectors = vector_file in (None, saved.vector_file)
    return bool(differences(saved, config)) or saved.corpus != corpus or not same_vectors


def cells_in(rows: Sequence[Row]) -> list[tuple[Row, Cell]]:
    """Each run once, and seed by seed, so that a whole table exists as early as it can."""
    by_seed = itertools.zip_longest(*([(row, cell) for cell in row.cells] for row in rows))
    pairs = [pair for each in by_seed for pair in each if pair]
    return list({pair[1].folder: pair for pair in pairs}.values())
