"""Resolves what a user typed into every setting of a run, and into its folder's default name."""

import difflib
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from jaxrat.config.presets import Facts, Values, default_overrides, merge, prefers_linear
from jaxrat.config.settings import (
    Config,
    RunConfig,
    all_options,
    check_method,
    from_flat,
    has_linear_recipe,
    recipe_of,
)
from jaxrat.core.options import check_values, fields_of
from jaxrat.data.tasks import HAS_ASPECTS, is_user_data, task_of
from jaxrat.errors import JaxratError
from jaxrat.methods import RECIPES

NO_FACTS = Facts()


def resolve(typed: Values, facts: Facts = NO_FACTS, saved: Values | None = None) -> Config:
    """Returns every setting of a run, and refuses any typed option that would do nothing.

    Args:
        typed: The options that the user gave. None counts as not given.
        facts: What reading the data, and any teacher or encoder, has shown.
        saved: The settings of a run that is being resumed. They replace all defaults.

    >>> config = resolve({"task": "sst", "preset": "paper", "epochs": 3})
    >>> config.method.epochs, config.method.learning_rate
    (3, 0.0002)
    """
    config = from_flat(flat_values(typed, facts, saved))
    given = [name for name, value in typed.items() if value is not None]
    _refuse_unused(given, config)
    run, kind = config.run, config.run.dataset.kind
    if kind == "ratings" and typed.get("mitigation") == "weight":
        raise JaxratError(
            "`mitigation='weight'` needs classes. On ratings, give `mitigation='pretrain'`."
        )
    if kind == "labels" and not run.linear:
        unfit = next(name for name in ("linear", "encoder", "preset") if name in given)
        raise JaxratError(
            "Multi-label data needs the linear recipe, whose encoder is frozen. Leave out "
            f"`{unfit}`."
        )
    if run.linear and run.preset == "paper":
        raise JaxratError(
            "`linear` is in no paper, so it conflicts with `preset='paper'`. Leave out one of "
            "the two."
        )
    return config


def overrides_of(typed: Values, facts: Facts, saved: Values | None = None) -> dict[str, Values]:
    """Returns all that replaces the options' declared defaults, by source. Later ones win."""
    typed = {name: value for name, value in typed.items() if value is not None}
    given = {**facts.teacher, **typed, **facts.found}
    if "method" in given:
        given["method"] = check_method(given["method"])
    from_user = {"you": {name: given[name] for name in typed}}
    if saved:
        return {"the saved run": saved, **from_user}
    from_inputs = {"your data": facts.found, "the teacher": facts.teacher}
    return {**default_overrides(given, facts), **from_inputs, **from_user}


def flat_values(typed: Values, facts: Facts, saved: Values | None = None) -> dict[str, Any]:
    """Returns the value of each option that the run has, and drops any other option."""
    values = merge(overrides_of(typed, facts, saved))
    run = _with_defaults(RunConfig, values)
    recipe = recipe_of(run["method"], run["task"], task_of(run), run["linear"])
    return run | _with_defaults(recipe.config, values)


def _with_defaults(config: type[Any], values: Values) -> dict[str, Any]:
    defaults = {name: field.default for name, field in fields_of(config).items()}
    return check_values(config, defaults | dict(values))


def _refuse_unused(given: list[str], config: Config) -> None:
    known, settings, unused, run = all_options(), config.flat(), config.unused_options(), config.run
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean `{close[0]}`?" if close else ""
            raise JaxratError(f"There is no option `{name}`.{hint}")
        if name not in settings:
            other = recipe_of(run.method, run.task, run.dataset, not run.linear)
            if name in fields_of(other.config):
                raise JaxratError(
                    f"`{name}` only acts with `linear={not run.linear}`, which trains another "
                    "model. Give that too, or leave it out."
                )
            recipes = (each[run.method] for each in RECIPES.values() if run.method in each)
            on_another_task = any(name in fields_of(recipe.config) for recipe in recipes)
            where = f" on {run.task}" if on_another_task else ""
            raise JaxratError(
                f"`method={run.method!r}` does not use `{name}`{where}. Leave it out."
            )
        if name in unused:
            raise JaxratError(f"`{name}` only acts with {unused[name]}. Leave it out.")


def default_workdir(typed: Values, facts: Facts = NO_FACTS, fingerprint: str = "") -> Path:
    """Returns `runs/METHOD-TASK[-ASPECT]`, with a digest of any settings that are not the default.

    Only changes enter the digest, so that a new option renames no folder. Data in memory has no
    name, and is told apart by its `fingerprint`.

    >>> default_workdir({"task": "beer", "method": "rnp"}).as_posix()
    'runs/bernoulli-beer-appearance'
    """
    typed = {name: value for name, value in typed.items() if value is not None}
    values = flat_values(typed, facts)
    task, recipe = task_of(values), {}
    # Where one flag may switch the recipe, all changes are measured on the network, so that the
    # name follows from that flag and not from the many defaults that it brings.
    if has_linear_recipe(values["method"], task) and prefers_linear(values["task"], task):
        recipe = {"linear": False}
        of_phrases = {
            name: values.get(name)
            for name, value in typed.items()
            if name in ("selection_cost", "vote_weight") or (name, value) == ("unit", "phrase")
        }
        shared = {name: value for name, value in typed.items() if name not in of_phrases}
        values = flat_values(shared | recipe, facts) | of_phrases
        if typed.get("linear") or task.kind != "ratings":  # Released names on ratings lack it.
            fingerprint += str(typed.get("linear", ""))

    names = ["method", "task", "aspect"] if values["task"] in HAS_ASPECTS else ["method", "task"]
    named = {name: values[name] for name in names}
    given = {*typed, *facts.teacher} - {"kind"}
    inferred = {name: value for name, value in facts.found.items() if name not in given}
    usual = flat_values(named | recipe, Facts(inferred, facts.statistics))
    changes = sorted(values.items() - usual.items())
    changes += [("data", fingerprint)] if fingerprint else []
    if is_user_data(named["task"]):
        named["task"] = Path(named["task"]).name.partition(".")[0][:60]
    name = re.sub(r"[^\w-]", "_", "-".join(named.values()))
    return Path("runs", f"{name}-{digest_of(changes)}" if changes else name)


def digest_of(value: Any) -> str:
    """Returns the six hexadecimal digits that stand for a JSON value in a folder's name."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:6]
