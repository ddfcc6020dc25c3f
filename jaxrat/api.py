"""`jaxrat.train` and `jaxrat.load`: the path from settings to a finished run folder."""

import contextlib
import dataclasses
import functools
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, overload

import jax

from jaxrat import compilations, files
from jaxrat.config.presets import origins, with_encoder_settings
from jaxrat.config.resolve import default_workdir, resolve
from jaxrat.config.settings import Config, from_flat
from jaxrat.core.examples import SPLITS, Corpus
from jaxrat.data.io.snapshots import one_commit_each
from jaxrat.data.own import Profile, read_own, set_aside
from jaxrat.data.tasks import finished, load_corpus, with_kind
from jaxrat.errors import Diverged, JaxratError, warn
from jaxrat.evaluation.audit.verdict import warnings_in
from jaxrat.methods.posthoc.shared import is_function
from jaxrat.report import terminal
from jaxrat.report.summary import Summary
from jaxrat.run import black_box_sources, frozen, resume, retired
from jaxrat.run.exported import ExportedModel, LoadedExport, load_run_or_export
from jaxrat.run.folder import Manifest, RunFolder
from jaxrat.run.model import Model
from jaxrat.run.resume import Options
from jaxrat.run.seeds import checked_seeds, spread
from jaxrat.run.start import Request
from jaxrat.run.teacher import with_teachers_settings
from jaxrat.run.train import Finished, run, train_only
from jaxrat.training import hosts
from jaxrat.training.devices import Devices

Folder = str | os.PathLike | None


@overload
def train(*, seeds: None = None, **options: Any) -> Model: ...


@overload
def train(*, seeds: Iterable[int], **options: Any) -> list[Model]: ...


def train(
    *,
    workdir: Folder = None,
    data_dir: Folder = None,
    quiet: bool = False,
    audit: bool = True,
    seeds: Iterable[int] | None = None,
    seeds_at_once: bool | None = None,
    **options: Any,
) -> Model | list[Model]:
    """Trains a model, or resumes the run in `workdir`, and returns its best checkpoint.

    Args:
        workdir: The run folder. By default, a name under `runs/` that follows from the options.
        data_dir: Where corpora are found or put. By default `$JAXRAT_DATA_DIR`, else the cache.
        quiet: Whether to leave out the progress bar and the printed results.
        audit: Whether to end with a verdict on the highlights.
        seeds: Trains each of these in `workdir/seed-N`, and returns a list of models.
        seeds_at_once: Whether they train in one `vmap`, or in turn. By default, in turn on a CPU.
        **options: The flags of `jaxrat train`, such as `task="sst", selection=0.3`.
            `task`, `dev_file` and `test_file` may also be a data frame, `(texts, labels)`, a dict
            of columns or a list of rows. `black_box` may also be a function, an estimator or a
            `Model`.

    Raises:
        JaxratError: The options, the data or the folder cannot be used, or training diverged.
            If one of the `seeds` diverges, the others finish first.
    """
    if seeds is not None and options.get("seed") is not None:
        raise JaxratError("Give either `seed` or `seeds`.")
    if seeds is None and seeds_at_once is not None:
        raise JaxratError("`seeds_at_once` only acts with `seeds`. Leave it out.")
    seeds = None if seeds is None else checked_seeds(seeds)
    compilations.keep()
    with hosts.together(), one_commit_each():
        request, (config, corpus, *_) = _requested(workdir, data_dir, bool(seeds), options)
        hosts.require_leaders({"seeds": seeds, "seeds_at_once": seeds_at_once, **config.flat()})
        saved = resume.saved_run(request.folder.path, bool(seeds))
        if saved and saved.config.retired:
            return _open_retired(request.folder.path, seeds, set_aside(options)[0], corpus)
        function = None
        if config.posthoc and is_function(config.method.black_box):
            function = black_box_sources.function_of(options.get("black_box"))
        request = request._replace(function=function, audit=audit)
        quiet = quiet or not hosts.leads()
        if seeds is None:
            return _train_one(request, corpus, quiet)
        return _train_seeds(request, seeds, seeds_at_once, corpus, quiet)


def load(
    workdir: str | os.PathLike, *, black_box: Callable[[Any], Any] | str | None = None
) -> Model:
    """Opens the best checkpoint of a run folder, or an export. It needs no other file or network.

    A folder cannot hold a function. If the run explains one, give it again as `black_box`.
    An explainer's export needs its black box too. One from the Hugging Face Hub is loaded by name.
    """
    compilations.keep()
    opened = load_run_or_export(workdir, black_box)
    return ExportedModel(opened) if isinstance(opened, LoadedExport) else Model(opened)


@one_commit_each()
def train_in_memory(**options: Any) -> Model:
    """A model of the user's own texts that has no folder. The rows of the test split train too."""
    compilations.keep()
    with tempfile.TemporaryDirectory(prefix="jaxrat-") as folder, frozen.remembering():
        request, (config, corpus, *_) = _requested(folder, None, False, options)
        if config.posthoc or not corpus:
            raise JaxratError(f"`method={config.run.method!r}` explains another model's answers.")
        train, dev, test = (corpus.splits[split] for split in SPLITS)
        splits = {"train": train + test, "dev": dev, "test": []}
        return train_only(request, corpus._replace(splits=splits))


@one_commit_each()
def settings_of(
    workdir: Folder, data_dir: Folder, seeds: bool, **options: Any
) -> dict[str, tuple[Any, str]]:
    """Each setting that `train` would use, and where its value comes from. It writes nothing."""
    request, (config, _, profile, given) = _requested(workdir, data_dir, seeds, options)
    found, untyped = {*profile.found, "kind"}, given.keys() - request.typed
    sources = origins(given, profile)
    sources |= {name: "your data" if name in found else "the teacher" for name in untyped}
    sources |= dict.fromkeys(request.kept, f"the run in {request.folder.path}")
    settings = config.in_effect().items()
    return {name: (value, sources.get(name, "the default")) for name, value in settings}


class _Settled(NamedTuple):
    """The settings, and any data of the user's own, from which some defaults follow."""

    config: Config
    corpus: Corpus | None
    profile: Profile
    options: Options


def _settled(options: Options, held: Options, data_dir: Path) -> _Settled:
    options = with_teachers_settings(with_kind(options, data_dir))
    options, corpus, profile = read_own(options, held, black_box_sources.labeller_of(options))
    profile = with_encoder_settings(profile, options)
    config = resolve(options, profile)
    return _Settled(config, corpus and finished(corpus, config.run), profile, options)


def _requested(
    workdir: Folder, data: Folder, seeds: bool, options: dict[str, Any]
) -> tuple[Request, _Settled]:
    """Finds the run's folder, and its settings, with the former defaults of any run there."""
    data_dir, path = files.find_data_dir(data), files.user_path(workdir) if workdir else None
    options, held = set_aside(options | black_box_sources.settings_of(options))  # Data in memory.
    typed = {name: value for name, value in options.items() if value is not None}
    today = _settled(typed, held, data_dir)

    @functools.lru_cache(1)  # It reads the user's data again.
    def keeping(**kept: Any) -> _Settled:
        with contextlib.suppress(JaxratError):  # Then it is another run, and is refused as one.
            then = _settled({**typed, **kept}, held, data_dir) if kept else today
            return then._replace(config=from_flat({**then.config.flat(), **kept}))  # With any None.
        return today

    def resumes(saved: Manifest) -> bool:
        if saved.config.retired:
            other_rows = held and today.corpus and today.corpus.fingerprint() != saved.corpus
            seed = {"seed": saved.config.run.seed} if seeds else {}
            return not other_rows and retired.has_same_command(saved, typed | seed)
        config, corpus, *_ = keeping(**resume.former_defaults(saved, typed, today.config))
        differing = set(resume.differences(saved, config)) - ({"seed"} if seeds else set())
        rows = held and corpus and corpus.fingerprint() + config.marks_of(corpus)
        return not differing and not (rows and rows != saved.corpus + saved.marks)

    if path is None:
        own = today.corpus if held else None
        nameless = own.fingerprint() + today.config.marks_of(own) if own else ""
        usual = default_workdir(today.config, today.profile, nameless, today.options)
        usual = usual.with_name(usual.name + "-seeds" * seeds)
        path = resume.find_workdir(usual, typed, today.config, seeds, resumes)
    saved = resume.saved_run(path, seeds)
    kept = resume.former_defaults(saved, typed, today.config)
    commits = saved.commits if saved else {}
    if jax.process_count() > 1:  # Only host 0 has the folder.
        kept, commits = hosts.leaders_json([kept, commits])
    if resume.keep_commits(commits, path):  # A newer black box may have labelled today's rows.
        today = _settled(typed, held, data_dir)
        keeping.cache_clear()
    settled = keeping(**kept)
    request = Request(settled.config, RunFolder(path), data_dir, typed=tuple(typed), kept=kept)
    return request, settled


def _open_retired(
    path: Path, seeds: list[int] | None, options: Options, corpus: Corpus | None
) -> Model | list[Model]:
    typed = {name: value for name, value in options.items() if value is not None}
    if seeds is None:
        retired.require_finished(RunFolder(path), typed, corpus)
        return load(path)
    for seed in seeds:
        retired.require_finished(RunFolder(path / f"seed-{seed}"), typed | {"seed": seed}, corpus)
    return [load(path / f"seed-{seed}") for seed in seeds]


def _train_one(request: Request, corpus: Corpus | None, quiet: bool) -> Model:
    [result] = run([request], corpus, quiet, Devices(jax.devices()))
    assert not isinstance(result, Diverged)  # That of a lone run is raised.
    model, summary = result
    if not quiet:
        terminal.print_summary(summary, request.folder.report)
    _warn_of(summary, verdict_shown=not quiet)
    return model


def _train_seeds(
    common: Request, seeds: list[int], at_once: bool | None, corpus: Corpus | None, quiet: bool
) -> list[Model]:
    config, parent = common.config, common.folder.path
    if common.folder.config.exists():
        raise JaxratError(f"{parent} holds a single run. Choose another `workdir` for `seeds`.")
    requests = [
        common._replace(
            config=config._replace(run=dataclasses.replace(config.run, seed=seed)),
            folder=RunFolder(parent / f"seed-{seed}"),
        )
        for seed in seeds
    ]
    corpus, devices = corpus or load_corpus(config.run, common.data_dir), Devices(jax.devices())
    if at_once is None:
        at_once = jax.default_backend() != "cpu"
    groups = [requests] if at_once else [[request] for request in requests]
    results: list[Finished | Diverged] = []
    for group in groups:
        try:
            results += run(group, corpus, quiet, devices)
        except Diverged as error:
            results += [error] * len(group)
    by_seed = dict(zip(seeds, results, strict=True))
    done = {seed: each for seed, each in by_seed.items() if not isinstance(each, Diverged)}
    failed = [seed for seed in seeds if seed not in done]
    if done:
        _report_seeds({seed: summary for seed, (_, summary) in done.items()}, failed, parent, quiet)
    if failed:
        others = f" {len(done)} of the {len(seeds)} seeds finished, in {parent}." * bool(done)
        raise Diverged(f"{by_seed[failed[0]]}{others}")
    return [model for model, _ in done.values()]


def _report_seeds(
    summaries: dict[int, Summary], failed: list[int], parent: Path, quiet: bool
) -> None:
    scores = spread([summary.metrics for summary in summaries.values()])
    if hosts.leads():
        diverged = {"diverged": failed} if failed else {}
        files.write_json(parent / "seeds.json", {"seeds": list(summaries), **diverged, **scores})
    if not quiet:
        terminal.print_spread(scores, summaries, parent)
    for seed, summary in summaries.items():
        _warn_of(summary, verdict_shown=False, prefix=f"Seed {seed}: ")


def _warn_of(summary: Summary, verdict_shown: bool, prefix: str = "") -> None:
    unsaid = warnings_in(summary.audit) if summary.audit and not verdict_shown else []
    for problem in unsaid + summary.complaints if hosts.leads() else ():
        warn(prefix + problem)
