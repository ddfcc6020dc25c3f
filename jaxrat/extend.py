"""All that is needed to add a method from outside. `docs/architecture.md` has two examples."""

import dataclasses
import re
from typing import Any

from jaxrat.config.presets import check_presets
from jaxrat.config.settings import RunConfig
from jaxrat.core import options
from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Output, Problem, Recipe, Stage, Update, task_loss
from jaxrat.core.options import KINDS, option_type
from jaxrat.errors import JaxratError
from jaxrat.methods import RECIPES, method_names
from jaxrat.methods.classifier import word_vectors
from jaxrat.methods.rationale.options import GateConfig
from jaxrat.methods.rationale.players import gated
from jaxrat.methods.training import TrainingConfig, make_optimizer, trained_players
from jaxrat.objectives.gates import Gate, Verdict
from jaxrat.run.folder import MANIFEST_KEYS

__all__ = [
    "Batch",
    "Gate",
    "GateConfig",
    "Method",
    "Output",
    "Problem",
    "Recipe",
    "Stage",
    "TrainingConfig",
    "Update",
    "Verdict",
    "gated",
    "make_optimizer",
    "option",
    "register",
    "task_loss",
    "trained_players",
    "word_vectors",
]

_BUILT_IN_METHODS = frozenset(method_names())
_TAKEN = frozenset(
    [
        *("workdir", "data_dir", "quiet", "audit", "seeds", "seeds_at_once", "plugin"),
        "print_config",
        # A run that has one of these is taken for a student or an explainer.
        *("teacher", "sample", "black_box"),
        *RunConfig.__dataclass_fields__,
        *MANIFEST_KEYS,
    ]
)


def option(default: Any, description: str) -> Any:
    """Returns a dataclass field that becomes a flag, and a keyword of `jaxrat.train`."""
    return options.option(default, description)


def register(name: str, recipe: Recipe) -> None:
    """Makes `name` a method for single texts, in this process.

    Its config's options become keywords of `jaxrat.train`, and flags under `plugin`. A second
    call with the same name replaces the first, so that a notebook's cell can run again.

    Raises:
        JaxratError: The name or an option cannot be used.
    """
    if not (isinstance(name, str) and re.fullmatch(r"[a-z0-9_]+", name)):
        raise JaxratError(f"A method's name is lower-case letters, digits and _, not {name!r}.")
    if name in _BUILT_IN_METHODS:
        raise JaxratError(f"jaxrat has a method {name} of its own. Choose another name.")
    config = getattr(recipe, "config", None)
    if not (isinstance(config, type) and issubclass(config, TrainingConfig)):
        raise JaxratError(
            f"{name} must be a Recipe, whose config is a subclass of TrainingConfig or GateConfig."
        )
    _check_options(name, config)
    check_presets(name, recipe)
    RECIPES["texts"][name] = recipe
    RECIPES["ratings"].pop(name, None)
    if recipe.regression:
        RECIPES["ratings"][name] = recipe


def _check_options(method: str, config: type[TrainingConfig]) -> None:
    if "__dataclass_fields__" not in vars(config):
        raise JaxratError(
            f"{config.__name__} needs @dataclasses.dataclass(frozen=True, kw_only=True)."
        )
    others = [r.config for each in RECIPES.values() for name, r in each.items() if name != method]
    namesakes = {field.name: field for other in others for field in dataclasses.fields(other)}
    for field in dataclasses.fields(config):
        where = f"The option {field.name} of {method}"
        if "help" not in field.metadata or option_type(field) not in KINDS:
            raise JaxratError(
                f"{where} must be a bool, int, float or str that is set to "
                "option(default, description), in a file without "
                "`from __future__ import annotations`."
            )
        namesake = namesakes.get(field.name, field)
        if field.name in _TAKEN or option_type(namesake) is not option_type(field):
            raise JaxratError(f"{where} has a name that means something else already. Rename it.")
