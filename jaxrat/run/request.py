"""Turns a command into a request: reads its inputs, finds its folder, and resolves its settings.

A folder that holds a run decides the settings. The command may leave out any of them, and is
refused only if it gives one with another value.
"""

import contextlib
import numbers
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxrat import files
from jaxrat.blackbox import option
from jaxrat.blackbox.predictor import WrappedModel
from jaxrat.config.presets import Facts, Values
from jaxrat.config.resolve import default_workdir, digest_of, flat_values, overrides_of, resolve
from jaxrat.config.settings import WORD_VECTOR_OPTIONS, Config, Manifest, all_options, check_method
from jaxrat.core.examples import Corpus
from jaxrat.core.method import Architecture
from jaxrat.core.options import check_value, fields_of, values_for
from jaxrat.data.tasks import DataConfig, find_kind, finish_corpus
from jaxrat.data.user_data import read_user_data, set_aside
from jaxrat.errors import JaxratError, warn
from jaxrat.methods import METHODS
from jaxrat.pretrained import hub
from jaxrat.pretrained.snapshots import held_commits, model_name_in
from jaxrat.pretrained.weights import read_architecture
from jaxrat.run.folder import RunFolder
from jaxrat.run.inputs import differing_options
from jaxrat.training import hosts

_READING_OPTIONS = fields_of(DataConfig).keys() - {"balance", "training_words"}
# These options decide the data, the vectors and the network, so a student has its teacher's.
_FROM_TEACHER = (
    *fields_of(DataConfig),
    *WORD_VECTOR_OPTIONS,
    *("encoder", "hidden_size", "kernel_size", "layer_norm", "similarity"),
)


class Request(NamedTuple):
    """A run that was asked for, with its settings resolved.

    Attributes:
        corpus: The examples, if they have been read. A built-in task is loaded later.
        typed: The options that the user gave.
        overrides: The values that replaced the options' defaults, by their source.
        function: The black box, if it is not a run.
    """

    config: Config
    folder: RunFolder
    data_dir: Path
    corpus: Corpus | None = None
    typed: Mapping[str, Any] = {}
    overrides: Mapping[str, Values] = {}
    function: WrappedModel | None = None
    audit: bool = False


def read_request(options: Values, workdir: Any, data_dir: Any, seeds: bool) -> Request:
    """Reads the inputs that the options name, and any run that is in the folder already."""
    data_dir = files.find_data_dir(data_dir)
    typed, in_memory = set_aside({**options, **option.settings_of(options)})
    if workdir:
        path = files.user_path(workdir)
        if not (seeds or typed.get("task") or saved_run(path, False)) and saved_run(path, True):
            raise JaxratError(f"{path} holds several seeds. To resume them, give `seeds` too.")
        saved, _ = _saved_settings(path, typed, seeds)
        facts, corpus = _gather_facts(typed, in_memory, data_dir, saved)
    else:
        facts, corpus = _gather_facts(typed, in_memory, data_dir)
        fingerprint = ""
        if corpus and in_memory:
            gold = corpus.gold_fingerprint() if typed.get("rationale_weight") else ""
            fingerprint = corpus.fingerprint() + gold
        values = flat_values(typed, facts)
        path = _default_folder(default_workdir(typed, facts, fingerprint), typed, values, seeds)
        saved, hub_moved = _saved_settings(path, typed, seeds)
        # The run may have read its rows in another way, or had them labelled by an older model.
        if saved and (hub_moved or any(saved[name] != values[name] for name in _READING_OPTIONS)):
            facts, corpus = _gather_facts(typed, in_memory, data_dir, saved)
    config, overrides = resolve(typed, facts, saved), overrides_of(typed, facts, saved)
    return Request(config, RunFolder(path), data_dir, corpus, typed, overrides)


def parse_seeds(seeds: Any) -> list[int]:
    """Returns the seeds, which are given as whole numbers or as one string with commas."""
    listed = seeds.split(",") if isinstance(seeds, str) else seeds
    listed = list(listed) if isinstance(listed, Iterable) else []
    whole = all(
        seed.strip().isdecimal() if isinstance(seed, str) else isinstance(seed, numbers.Integral)
        for seed in listed
    )
    if not (listed and whole) or len(set(map(int, listed))) < len(listed):
        raise JaxratError(
            f"`seeds` is {seeds!r}, but must be different whole numbers, as in 0,1,2."
        )
    return list(map(int, listed))


def encoder_sizes(options: Values) -> Architecture | None:
    """Returns the sizes of a pretrained `encoder`. Any fault is reported when the run sets up."""
    if (model := model_name_in(options.get("encoder"))) is not None:
        with contextlib.suppress(JaxratError):
            return read_architecture(model)
    return None


def teacher_folder(path: str) -> RunFolder:
    """Returns the folder that `teacher` names, which must hold a finished run of `attention`."""
    folder = RunFolder(files.user_path(path))
    advice = "Give a finished run of `method='attention'`, or leave out `teacher` to train one."
    if not folder.config.exists():
        raise JaxratError(f"`teacher` is {path}, but there is no run there. {advice}")
    if (method := folder.read_manifest().config.run.method) != "attention":
        raise JaxratError(f"`teacher` is {path}, which is a run of {method}. {advice}")
    if folder.read_metrics() is None:
        raise JaxratError(f"`teacher` is {path}, which has not finished. {advice}")
    return folder


def teacher_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the teacher's settings for the data and the network, if `given` names a teacher."""
    if "teacher" not in given:
        return {}
    taught = [name for name, recipe in METHODS.items() if hasattr(recipe.config, "teacher")]
    if given.get("method") not in taught:
        raise JaxratError(f"`teacher` only acts with `method={' or '.join(taught)!r}`.")
    path = check_value(all_options()["teacher"], given["teacher"])
    teacher = teacher_folder(path).read_manifest()
    theirs = teacher.config.in_effect()
    shared = {name: theirs[name] for name in _FROM_TEACHER if theirs.get(name) is not None}
    if names := differing_options({name: given[name] for name in given if name in shared}, teacher):
        raise JaxratError(
            f"`{names[0]}` is {given[names[0]]}, but the teacher in {path} has {shared[names[0]]}. "
            "Leave it out, or choose another `teacher`."
        )
    return shared


def saved_run(path: Path, seeds: bool) -> Manifest | None:
    """Returns the manifest in a folder, or in any of its seeds' folders, if one can be read."""
    for folder in sorted(path.glob("seed-*")) if seeds else [path]:
        with contextlib.suppress(JaxratError):  # Damage is reported when the folder is locked.
            return RunFolder(folder).read_manifest()
    return None


def differences(saved: Manifest, asked: Values) -> list[str]:
    """Returns the `asked` options that have other values in the saved run."""
    names = differing_options(asked, saved)
    # An unknown type of label is inferred, and the rows are compared later.
    return [name for name in names if name != "label_type" or asked[name] is not None]


def refuse_conflicts(path: Path, saved: Manifest, asked: Values) -> None:
    if names := differences(saved, asked):
        theirs = saved.config.flat()
        names.sort(key=lambda name: name not in saved.typed)
        changes = [f"`{name}` was {theirs[name]} and is now {asked[name]}" for name in names[:4]]
        raise JaxratError(
            f"{path} holds a run with a different config: {'; '.join(changes)}. "
            "Leave such options out to resume it, or choose another `workdir`."
        )


def check_retired_run(folder: RunFolder, typed: Values, corpus: Corpus | None) -> None:
    """Refuses a command on a run that can no longer train, unless it agrees and has finished."""
    saved = folder.read_manifest()
    if differing_options(typed, saved) or (corpus and corpus.fingerprint() != saved.corpus):
        problem = "with other settings or rows"
    elif folder.read_metrics() is None:
        problem = "which has not finished and cannot resume"
    else:
        return
    raise JaxratError(
        f"{folder.path} holds a run of jaxrat 0.2.0's linear recipe, {problem}. Choose another "
        "`workdir`, or delete this one."
    )


def _gather_facts(
    typed: Values, in_memory: Values, data_dir: Path, saved: Values | None = None
) -> tuple[Facts, Corpus | None]:
    """Returns the facts from which defaults follow, and the rows if they are a user's."""
    teacher = {} if saved else teacher_settings(typed)
    options = {**(saved or teacher), **typed}
    kind = find_kind(options, data_dir)
    found, corpus, statistics = read_user_data(options, in_memory, option.labeller_of(options))
    if corpus:
        corpus = finish_corpus(corpus, DataConfig(**values_for(DataConfig, options | found)))
    encoder = None if saved else encoder_sizes(options)
    return Facts(kind | found, statistics, teacher, encoder), corpus


def _default_folder(usual: Path, typed: Values, values: Values, seeds: bool) -> Path:
    """Returns the `usual` folder, or one named after the flags if another command has taken it."""
    usual = usual.with_name(f"{usual.name}-seeds") if seeds else usual
    flags = {name: values.get(name) for name in sorted(typed)}
    spare = usual.with_name(f"{usual.name}-{digest_of(flags)}")

    def conflicts_with(path: Path) -> set[str] | None:
        if saved := saved_run(path, seeds):
            given = {*typed, *saved.typed} - ({"seed"} if seeds else set())
            return given & set(differences(saved, values))
        return None

    if (conflicts := conflicts_with(usual)) is None:
        return spare if conflicts_with(spare) == set() else usual
    # Another file of the same name is refused there, since its user would mix the two runs up.
    return spare if conflicts and "task" not in conflicts else usual


def _saved_settings(path: Path, typed: Values, seeds: bool) -> tuple[Values | None, bool]:
    """Returns the settings to resume with, and whether a hub model has changed since."""
    saved = saved_run(path, seeds) if hosts.leads() else None
    resumable = saved if saved and not saved.config.retired else None
    settings, commits = resumable and resumable.config.flat(), saved.commits if saved else {}
    if jax.process_count() > 1:  # Only host 0 has the folder.
        settings, commits = hosts.broadcast_json([settings, commits])
    if resumable:
        # Columns can be compared only once the data has shown how it spells them.
        asked = {k: v for k, v in typed.items() if not k.endswith("_column")}
        asked |= {"method": check_method(typed["method"])} if "method" in typed else {}
        refuse_conflicts(path, resumable, asked)
    return settings, _keep_commits(commits, path)


def _keep_commits(commits: Mapping[str, str], path: Path) -> bool:
    """Holds each model of the run in `path` at its commit. Returns whether the hub has moved on."""
    moved = False
    for model, commit in commits.items():
        newest = None
        with contextlib.suppress(JaxratError):  # The run may need nothing more from the hub.
            newest = hub.commit_of(hub.pin_commit(model))
        if newest not in (None, commit):
            moved = True
            warn(
                f"hf:{model} has changed since the run in {path} began. The run keeps commit "
                f"{commit[:7]}. To use the newest commit, train in a new `workdir`."
            )
    held_commits().update(commits)
    return moved
