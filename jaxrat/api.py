"""`jaxrat.train` and `jaxrat.load`: the path from settings to a finished run folder."""

import dataclasses
import os
import statistics
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import jax

from jaxrat import compilations, files
from jaxrat.blackbox.option import function_of
from jaxrat.core.examples import SPLITS
from jaxrat.data.tasks import load_corpus
from jaxrat.errors import Diverged, JaxratError, warn
from jaxrat.evaluation.audit.verdict import audit_warnings
from jaxrat.methods.posthoc.shared import is_function, is_pretrained
from jaxrat.pretrained.snapshots import one_commit_each
from jaxrat.report import terminal
from jaxrat.report.summary import Summary
from jaxrat.run.folder import RunFolder
from jaxrat.run.load import load_run_or_export
from jaxrat.run.model import Model
from jaxrat.run.request import Request, check_retired_run, parse_seeds, read_request, saved_run
from jaxrat.run.train import Finished, train_and_finish, train_only
from jaxrat.training import frozen, hosts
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
            If it holds a run, that run's settings apply, and an option that conflicts is refused.
        data_dir: The folder of downloaded corpora. By default `$JAXRAT_DATA_DIR`, else the cache.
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
    seeds = None if seeds is None else parse_seeds(seeds)
    compilations.enable_cache()
    with hosts.together(), one_commit_each():
        request = read_request(options, workdir, data_dir, bool(seeds))
        settings = request.config.flat()
        hosts.require_same_settings({"seeds": seeds, "seeds_at_once": seeds_at_once, **settings})
        saved = saved_run(request.folder.path, bool(seeds))
        if saved and saved.config.retired:
            return _open_retired(request, seeds)
        function = None
        if is_function(name := settings.get("black_box")):
            # A model on the hub is loaded by name, but code that a folder names is never imported.
            given = name if is_pretrained(name) else options.get("black_box")
            function = function_of(given)
        request = request._replace(function=function, audit=audit)
        quiet = quiet or not hosts.leads()
        if seeds is None:
            return _train_one(request, quiet)
        return _train_seeds(request, seeds, seeds_at_once, quiet)


def load(
    workdir: str | os.PathLike, *, black_box: Callable[[Any], Any] | str | None = None
) -> Model:
    """Opens the best checkpoint of a run folder, or an export. It needs no other file or network.

    A folder cannot hold a function. If the run explains one, give it again as `black_box`.
    An explainer's export needs its black box too. A Hugging Face model is loaded by its name.
    """
    compilations.enable_cache()
    return Model(load_run_or_export(workdir, black_box))


@one_commit_each()
def train_in_memory(**options: Any) -> Model:
    """Trains a model of a user's texts without a folder. The rows of the test split train too."""
    compilations.enable_cache()
    with tempfile.TemporaryDirectory(prefix="jaxrat-") as folder, frozen.sharing_states():
        request = read_request(options, folder, None, seeds=False)
        if request.config.posthoc or not (corpus := request.corpus):
            method = request.config.run.method
            raise JaxratError(
                f"`method={method!r}` explains another model's answers, and is not a classifier. "
                "Choose another `method`, or use jaxrat.train."
            )
        train, dev, test = (corpus.splits[split] for split in SPLITS)
        splits = {"train": train + test, "dev": dev, "test": []}
        return train_only(request, corpus._replace(splits=splits))


@one_commit_each()
def settings_of(
    workdir: Folder, data_dir: Folder, seeds: bool, **options: Any
) -> dict[str, tuple[Any, str]]:
    """Returns each setting that `train` would use, and where it comes from. It writes nothing."""
    request = read_request(options, workdir, data_dir, seeds)
    settings = request.config.in_effect()
    sources = {name: source for source, values in request.overrides.items() for name in values}
    return {name: (value, sources.get(name, "the default")) for name, value in settings.items()}


def _open_retired(request: Request, seeds: list[int] | None) -> Model | list[Model]:
    parent = request.folder.path
    paths = [parent] if seeds is None else [parent / f"seed-{seed}" for seed in seeds]
    for path in paths:
        check_retired_run(RunFolder(path), request.typed, request.corpus)
    return load(parent) if seeds is None else list(map(load, paths))


def _train_one(request: Request, quiet: bool) -> Model:
    [result] = train_and_finish([request], quiet, Devices(jax.devices()))
    assert not isinstance(result, Diverged)  # A single run raises when it diverges.
    model, summary = result
    if not quiet:
        terminal.print_summary(summary, request.folder.report)
    _warn_of(summary, verdict_shown=not quiet)
    return model


def _train_seeds(
    common: Request, seeds: list[int], at_once: bool | None, quiet: bool
) -> list[Model]:
    config, parent = common.config, common.folder.path
    if common.folder.config.exists():
        raise JaxratError(f"{parent} holds a single run. Choose another `workdir` for `seeds`.")
    common = common._replace(corpus=common.corpus or load_corpus(config.run, common.data_dir))
    requests = [
        common._replace(
            config=config._replace(run=dataclasses.replace(config.run, seed=seed)),
            folder=RunFolder(parent / f"seed-{seed}"),
        )
        for seed in seeds
    ]
    devices = Devices(jax.devices())
    if at_once is None:
        at_once = jax.default_backend() != "cpu"
    groups = [requests] if at_once else [[request] for request in requests]
    results: list[Finished | Diverged] = []
    for group in groups:
        try:
            results += train_and_finish(group, quiet, devices)
        except Diverged as error:
            results += [error] * len(group)
    by_seed = dict(zip(seeds, results, strict=True))
    done = {seed: each for seed, each in by_seed.items() if not isinstance(each, Diverged)}
    failed = [seed for seed in seeds if seed not in done]
    if done:
        _report_seeds({seed: summary for seed, (_, summary) in done.items()}, failed, parent, quiet)
    if failed:
        others = f" {len(done)} of the {len(seeds)} seeds finished, in {parent}." if done else ""
        raise Diverged(f"{by_seed[failed[0]]}{others}")
    return [model for model, _ in done.values()]


def _report_seeds(
    summaries: dict[int, Summary], failed: list[int], parent: Path, quiet: bool
) -> None:
    scores = _spread([summary.metrics for summary in summaries.values()])
    if hosts.leads():
        diverged = {"diverged": failed} if failed else {}
        files.write_json(parent / "seeds.json", {"seeds": list(summaries), **diverged, **scores})
    if not quiet:
        terminal.print_spread(scores, summaries, parent)
    for seed, summary in summaries.items():
        _warn_of(summary, verdict_shown=False, prefix=f"Seed {seed}: ")


def _spread(
    metrics: Sequence[Mapping[str, Mapping[str, float]]],
) -> dict[str, dict[str, dict[str, float | None]]]:
    """Returns the mean and the sample deviation of each metric that every run has."""

    def over_runs(split: str, name: str) -> dict[str, float | None]:
        values = [run[split][name] for run in metrics]
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return {"mean": statistics.fmean(values), "deviation": deviation}

    return {
        split: {
            name: over_runs(split, name) for name in names if all(name in m[split] for m in metrics)
        }
        for split, names in metrics[0].items()
    }


def _warn_of(summary: Summary, verdict_shown: bool, prefix: str = "") -> None:
    findings = audit_warnings(summary.audit) if summary.audit and not verdict_shown else []
    for problem in findings + summary.complaints if hosts.leads() else ():
        warn(prefix + problem)
