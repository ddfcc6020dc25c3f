"""From what a user asked for to every setting of a run, and to the name of its folder."""

import dataclasses
import difflib
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrat.config.presets import layers_of, merged
from jaxrat.config.settings import Config, all_options, fields_of, from_flat
from jaxrat.data.own import Profile
from jaxrat.errors import JaxratError
from jaxrat.methods import FITTING


def resolve(options: Mapping[str, Any], profile: Profile | None = None) -> Config:
    """Every setting of a run. An option that would do nothing is refused.

    A user's own data has a `profile` in place of a task's defaults.
    """
    given = {name: value for name, value in options.items() if value is not None}
    config = layered(given, profile or Profile())
    _refuse_ignored(given, config)
    if config.run.source.kind == "ratings" and given.get("mitigation") == "weight":
        raise JaxratError("`mitigation='weight'` needs classes. On ratings, use pretrain.")
    if config.run.source.kind == "labels" and not config.run.linear:
        unfit = next(name for name in ("linear", "encoder", "preset") if name in given)
        raise JaxratError(
            "Several labels a text need the linear recipe, whose encoder is frozen. Leave out "
            f"`{unfit}`."
        )
    if config.run.linear and config.run.preset == "paper":
        raise JaxratError("`linear` is in no paper. Leave out `preset`, or `linear`.")
    return config


def layered(options: Mapping[str, Any], profile: Profile) -> Config:
    """The settings, even if some of the `options` do nothing."""
    return from_flat(merged(layers_of(options, profile)))


def default_workdir(
    config: Config,
    profile: Profile | None = None,
    data: str = "",
    given: Mapping[str, Any] | None = None,
) -> Path:
    """`runs/METHOD-TASK[-ASPECT]`, with a digest of any settings that are not the default.

    `data` tells apart those that have no name. `given` are the options that led to `config`.
    """
    in_effect, run, recipe = config.in_effect(), config.run, {}
    apart: dict[str, Any] = {}
    # Where a flag may choose the recipe, the name follows from the flag and not from all it brings.
    if given is not None and "linear" in in_effect and run.source.linear:
        recipe = {"linear": False}
        apart = {name: in_effect[name] for name in given if _only_for_phrases(name, given[name])}
        shared = {name: value for name, value in given.items() if name not in apart}
        config = layered(shared | recipe, profile or Profile())
        # On ratings, `linear=False` keeps the name that it had while it was their default.
        if given.get("linear") or run.source.kind != "ratings":
            data += str(given.get("linear", ""))
    named = {key: value for key, value in in_effect.items() if key in ("task", "aspect")}
    named, found = {"method": run.method, **named}, profile.found if profile else {}
    usual = layered({**named, "kind": run.kind, **found, **recipe}, profile or Profile()).flat()
    if run.own:
        named["task"] = Path(run.task).name.partition(".")[0][:60]
    name = re.sub(r"[^\w-]", "_", "-".join(named.values()))
    # Only the changes count, so that an option added later renames no folder.
    if changes := sorted((config.flat() | apart).items() - usual.items()) + [("data", data)] * bool(
        data
    ):
        name += "-" + hashlib.sha256(json.dumps(changes).encode()).hexdigest()[:6]
    return Path("runs", name)


def _only_for_phrases(name: str, value: Any) -> bool:
    return name in ("selection_cost", "vote_weight") or (name, value) == ("unit", "phrase")


def _refuse_ignored(given: Mapping[str, Any], config: Config) -> None:
    known, used, unused = all_options(), config.flat(), config.unused_options()
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean `{close[0]}`?" if close else ""
            raise JaxratError(f"There is no option `{name}`.{hint}")
        if name not in used:
            method, task, linear = config.run.method, config.run.task, config.run.linear
            if config.run.has_linear_recipe:
                other = dataclasses.replace(config.run, linear=not linear).recipe
                if name in fields_of(other.config):
                    raise JaxratError(
                        f"`{name}` only acts with `linear={not linear}`, which trains another "
                        "model. Give that too, or leave it out."
                    )
            where = f" on {task}" if name in _options_of(method) else ""
            raise JaxratError(f"`method={method!r}` does not use `{name}`{where}. Leave it out.")
        if name in unused:
            raise JaxratError(f"`{name}` only acts with {unused[name]}. Leave it out.")


def _options_of(method: str) -> set[str]:
    """On any task."""
    recipes = (each[method] for each in FITTING.values() if method in each)
    return {name for recipe in recipes for name in fields_of(recipe.config)}
