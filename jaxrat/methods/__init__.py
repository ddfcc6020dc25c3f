"""The registry of methods: one file and one line each."""

import importlib
from typing import Any

from jaxrat.core.method import Recipe


def _recipe_in(file: str, name: str = "RECIPE") -> Any:
    return getattr(importlib.import_module(f"{__name__}.{file}"), name)


METHODS: dict[str, Recipe] = {
    "full": _recipe_in("full"),
    "hardkuma": _recipe_in("rationale.hardkuma"),
    "bernoulli": _recipe_in("rationale.bernoulli"),
    "gumbel_topk": _recipe_in("rationale.gumbel_topk"),
    "3player": _recipe_in("rationale.bernoulli", "THREE_PLAYER_RECIPE"),
    "a2r": _recipe_in("rationale.a2r"),
    "fr": _recipe_in("rationale.fr"),
    "dr": _recipe_in("rationale.dr"),
    "mcd": _recipe_in("rationale.mcd"),
    "attention_topk": _recipe_in("rationale.attention_topk"),
    "attention": _recipe_in("attention.vanilla"),
    "seat": _recipe_in("attention.seat"),
    **_recipe_in("attention.robust", "RECIPES"),
}
PAIR_METHODS: dict[str, Recipe] = {
    "attention": _recipe_in("attention.alignment", "SOFTMAX_RECIPE"),
    "hardkuma": _recipe_in("attention.alignment", "HARDKUMA_RECIPE"),
}
POSTHOC_METHODS: dict[str, Recipe] = {
    "l2x": _recipe_in("posthoc.l2x"),
    "vibi": _recipe_in("posthoc.vibi"),
    "ail": _recipe_in("posthoc.ail"),
    "cxplain": _recipe_in("posthoc.cxplain"),
    "gradient": _recipe_in("posthoc.gradient"),
    "lime": _recipe_in("posthoc.lime"),
}
# Under `linear`, these replace the networks of the same names.
LINEAR_METHODS: dict[str, Recipe] = {
    "hardkuma": _recipe_in("linear.phrases"),
    "full": _recipe_in("linear.whole_text"),
}
_IMAGE_METHODS = {"cnn": _recipe_in("posthoc.cnn"), **POSTHOC_METHODS}
# By the task's name or its kind, or for `linear`. `jaxrat.extend.register` adds a user's methods.
RECIPES: dict[str, dict[str, Recipe]] = {
    "texts": METHODS | _IMAGE_METHODS,
    "ratings": {name: recipe for name, recipe in METHODS.items() if recipe.regression},
    "labels": {name: METHODS[name] for name in LINEAR_METHODS},
    "pairs": PAIR_METHODS,
    "images": _IMAGE_METHODS,
    "linear": LINEAR_METHODS,
    "imdb_shortcut": {"attention": _recipe_in("attention.shortcut")},
}
ALIASES = {"rnp": "bernoulli"}


def method_names() -> list[str]:
    return [*dict.fromkeys(name for recipes in RECIPES.values() for name in recipes), *ALIASES]
