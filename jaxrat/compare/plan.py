"""Turns an experiment into cells: one training run each, with its settings and its folder."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrat import files
from jaxrat.blackbox.option import labeller_of
from jaxrat.compare import fairness
from jaxrat.compare.experiment import Experiment, condition_of, options_of
from jaxrat.config.presets import Facts, prefers_linear
from jaxrat.config.resolve import default_workdir, digest_of, flat_values, resolve
from jaxrat.config.settings import Config, check_method, from_flat
from jaxrat.core.options import accepts, unused_options, values_for
from jaxrat.data.tasks import (
    HAS_ASPECTS,
    DataConfig,
    find_kind,
    finish_corpus,
    load_corpus,
    split_of,
)
from jaxrat.data.user_data import read_user_data
from jaxrat.errors import JaxratError
from jaxrat.evaluation import highlights
from jaxrat.evaluation.evaluators import metric_names
from jaxrat.methods import LINEAR_METHODS
from jaxrat.methods.posthoc.shared import is_function
from jaxrat.pretrained.embeddings import file_fingerprint
from jaxrat.pretrained.snapshots import model_name_in
from jaxrat.run.folder import RunFolder
from jaxrat.run.request import differences, encoder_sizes, teacher_settings
from jaxrat.training.checkpoints import Checkpoints

Options = dict[str, Any]
BASELINES = ("constant", *highlights.BASELINES)


class Cell(NamedTuple):
    """One training run of a comparison. `options` are keywords of `jaxrat.train`."""

    seed: int
    options: Options
    folder: Path

    @property
    def explains_function(self) -> bool:
        """Whether the black box is a function. Such a cell is scored afresh, to check it."""
        return is_function(self.options.get("black_box"))


class PlannedRow(NamedTuple):
    """A method on a task, at one rate. If it cannot run, `misfit` says why, and it has no cells."""

    task: str
    method: str
    rate: float | None = None
    cells: Sequence[Cell] = ()
    settings: Mapping[str, Any] = {}
    balanced: bool = False
    misfit: str = ""
    metrics: Sequence[str] = ()  # The metrics that its runs can have, except some baselines.

    @property
    def title(self) -> str:
        return self.method if self.rate is None else f"{self.method} at {100 * self.rate:g}%"

    @property
    def name(self) -> str:
        return f"{self.title} on {self.task}"


def plan(
    experiment: Experiment, runs: Path, data_dir: Path, asked: Sequence[str]
) -> list[PlannedRow]:
    """Returns a row for each task, method and rate. Each option in `asked` must act on some row."""
    for method in experiment.methods:
        check_method(options_of(method)["method"])
    tasks = (_Task(*task, experiment, runs, data_dir) for task in _tasks_by_condition(experiment))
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
            "--rates varies --selection, but each of these methods ignores or fixes that option. "
            'To vary an explainer\'s budget, give --methods="l2x --k=5,l2x --k=10".'
        )
    return rows


def require_metrics(asked: Sequence[str], rows: Sequence[PlannedRow]) -> None:
    known = dict.fromkeys(name for row in rows for name in row.metrics)
    for name in asked:
        if name not in known and _without_baseline(name) not in known:
            kinds = (re.sub(r"(?s)\[.*", "[CLASS]", _without_baseline(each)) for each in known)
            listed = ", ".join(dict.fromkeys(kinds))
            raise JaxratError(f"--metrics has {name}, but these runs can have only: {listed}.")


def _without_baseline(metric: str) -> str:
    name, _, ending = metric.rpartition("_")
    return name if ending in BASELINES else metric


def _tasks_by_condition(experiment: Experiment) -> Iterator[tuple[str, Options]]:
    for title, naming in _tasks(experiment):
        if not experiment.conditions:
            yield title, naming
        yield from ((f"{title}/{c}", naming | condition_of(c)) for c in experiment.conditions)


def _tasks(experiment: Experiment) -> Iterator[tuple[str, Options]]:
    names = [Path(task).name for task in experiment.tasks]
    for task, name in zip(experiment.tasks, names, strict=True):
        title = name if names.count(name) == 1 and DataConfig(task=task).is_user_data else task
        if task not in HAS_ASPECTS:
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
        self._naming = naming | find_kind(naming, data_dir)
        # Two files of one name have one default folder.
        stems = [Path(task).name.partition(".")[0] for task in (naming["task"], *experiment.tasks)]
        self._has_namesake = stems[1:].count(stems[0]) > 1
        self._known: dict[str, tuple[Facts, str]] = {}
        # Data that cannot be read should stop the command now, and not fail each cell in turn.
        self._read(self._common_options())

    def rows(self) -> Iterator[PlannedRow]:
        fair = {} if self._experiment.own_recipes else self._fair_changes()
        for method in self._experiment.methods:
            try:
                yield from list(self._rows_of(method, fair.get(method, {})))
            except JaxratError as error:
                yield PlannedRow(self._title, method, misfit=str(error))

    def _rows_of(self, method: str, fair: Options) -> Iterator[PlannedRow]:
        flags, rates = options_of(method), self._experiment.rates
        fair = self._with_usable_selector(flags, fair)
        options = self._active_options(flags, fair)
        wanted = bool(rates) or "selection" in self._experiment.options
        if wanted and self._config(options).flat().get("budget") == "one":
            # One sentence a text can meet no rate.
            options = self._active_options(flags, fair | {"budget": "corpus"})
        has_rate = "selection" in self._config(options).in_effect() and "selection" not in flags
        for rate in rates if rates and has_rate else [None]:
            at_rate = options if rate is None else options | {"selection": rate}
            cells = [self._cell(at_rate | {"seed": seed}) for seed in self._experiment.seeds]
            config = self._config(at_rate)
            settings, metrics = config.in_effect(), metric_names(config, *self._scored)
            row = PlannedRow(self._title, method, rate, cells, settings, config.run.balanced)
            yield row._replace(metrics=metrics)

    def _fair_changes(self) -> dict[str, Options]:
        recipes = {}
        for method in self._experiment.methods:
            if "preset" not in (flags := options_of(method)):  # A paper's preset is left as it is.
                with contextlib.suppress(JaxratError):  # The method's row will give the reason.
                    recipes[method] = self._config(self._active_options(flags, {})).in_effect()
        # The linear recipe already gives each method the same predictor.
        recipes = {m: settings for m, settings in recipes.items() if not settings.get("linear")}
        # A method's flags set it apart on purpose, so they decide nothing for the others.
        usual = [s for m, s in recipes.items() if not set(options_of(m)) & set(fairness.ENCODER)]
        encoder = fairness.shared_encoder(usual)
        paced = [s for m, s in recipes.items() if "epochs" not in options_of(m)]
        epochs = max(map(fairness.total_epochs, paced), default=0)
        return {m: fairness.changes_for(s, encoder, epochs) for m, s in recipes.items()}

    def _with_usable_selector(self, flags: Options, fair: Options) -> Options:
        """Returns the `fair` options, without `selector_encoder` if the method cannot take it."""
        name = "selector_encoder"
        others = {key: value for key, value in fair.items() if key != name}
        if name not in fair or "encoder" in flags:
            return others
        config = self._offered_config(others | self._common_options(), flags).method
        return fair if hasattr(config, name) and accepts(config, name, fair[name]) else others

    def _common_options(self) -> Options:
        """Returns the task, and the options for all methods that have an effect on it."""
        options = {**self._experiment.options, **self._naming}
        data = DataConfig(**values_for(DataConfig, options))
        methods = {options_of(method)["method"] for method in self._experiment.methods}
        # Only some methods have the linear recipe, which would not be like for like.
        all_linear = self._experiment.own_recipes or methods <= {*LINEAR_METHODS}
        if prefers_linear(data.task, data.dataset) and not all_linear:
            options = {"linear": False} | options
        unused = unused_options(data)
        return {name: value for name, value in options.items() if name not in unused}

    def _active_options(self, flags: Options, fair: Options) -> Options:
        """Returns a method's flags, and whichever of the shared options act beside them."""
        offered = _without_vectors(fair | self._common_options(), flags)
        acting = self._offered_config(offered, flags).in_effect()
        return {name: value for name, value in offered.items() if name in acting} | flags

    def _offered_config(self, offered: Options, flags: Options) -> Config:
        """Returns the settings, even if some of the `offered` options do nothing."""
        options = _without_vectors(offered, flags) | flags
        return from_flat(flat_values(options, self._read(options)[0]))

    def _config(self, options: Options) -> Config:
        return resolve(options, self._facts(options)[0])

    def _facts(self, options: Options) -> tuple[Facts, str]:
        """Returns the facts about the data, any teacher and any encoder, and the fingerprint."""
        teacher = teacher_settings(options)
        facts, fingerprint = self._read(teacher | options)
        encoder = encoder_sizes(teacher | options)
        return facts._replace(teacher=teacher, encoder=encoder), fingerprint

    def _read(self, options: Options) -> tuple[Facts, str]:
        """Returns the facts about the data, and its fingerprint. The rows are read only once."""
        wanted, labeller = values_for(DataConfig, options), labeller_of(options)
        key = json.dumps([wanted, labeller and options["black_box"]], sort_keys=True)
        if key not in self._known:
            found, corpus, statistics = read_user_data(options, {}, labeller)
            data = DataConfig(**wanted | found)
            corpus = finish_corpus(corpus, data) if corpus else load_corpus(data, self._data_dir)
            # The examples that are scored, and their classes, are the same for all.
            self._scored = split_of(corpus, self._experiment.split), corpus.labels
            kind = {"kind": data.kind} if data.kind else {}
            self._known[key] = Facts(kind | found, statistics), corpus.fingerprint()
            self._gold = corpus.gold_fingerprint()
        return self._known[key]

    def _cell(self, options: Options) -> Cell:
        """Returns a cell, in the folder that `jaxrat train` would choose unless that is taken."""
        facts, corpus = self._facts(options)
        config, folder = resolve(options, facts), self._runs / default_workdir(options, facts).name
        identity = config.flat(), corpus, file_fingerprint(config.run.embeddings, self._data_dir)
        others = _other_runs(options) + ([self._gold] if config.trains_on_gold else [])
        apart = folder.with_name(f"{folder.name}-{digest_of([*identity, *others])}")
        taken = self._has_namesake or _holds_another(RunFolder(folder), config, *identity[1:])
        if others or taken or apart.exists():
            folder = apart
        return Cell(config.run.seed, options, folder)


def _without_vectors(offered: Options, flags: Options) -> Options:
    """Drops the shared word vectors if the encoder is pretrained, and so brings vectors."""
    if model_name_in((offered | flags).get("encoder")) is None:
        return offered
    return {k: v for k, v in offered.items() if k not in ("embeddings", "principal_components")}


def _other_runs(options: Options) -> list[str]:
    """Returns the fingerprints of any teacher and black box, which may have been trained anew."""
    paths = [options[name] for name in ("teacher", "black_box") if name in options]
    folders = [RunFolder(files.user_path(path)) for path in paths if not is_function(path)]
    bests = [Checkpoints(folder.checkpoints).best for folder in folders if folder.is_set_up()]
    # Released folder names hold a digest of this spelling.
    return [repr(best).replace("Entry", "Mark") for best in bests]


def _holds_another(folder: RunFolder, config: Config, corpus: str, vector_file: str | None) -> bool:
    try:
        saved = folder.read_manifest()
    except JaxratError:  # If it is damaged, and not just absent, the cell fails and says so.
        return False
    same_vectors = vector_file in (None, saved.vector_file)
    return bool(differences(saved, config.flat())) or saved.corpus != corpus or not same_vectors


def cells_in(rows: Sequence[PlannedRow]) -> list[tuple[PlannedRow, Cell]]:
    """Lists each run once, seed by seed, so that a whole table exists as early as possible."""
    by_seed = itertools.zip_longest(*([(row, cell) for cell in row.cells] for row in rows))
    pairs = [pair for each in by_seed for pair in each if pair]
    return list({pair[1].folder: pair for pair in pairs}.values())
