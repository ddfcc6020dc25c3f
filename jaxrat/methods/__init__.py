"""The registry of methods: one file and one line each."""

import importlib
from typing import Any

from jaxrat.methods.base import Recipe


def _from(file: str, name: str = "RECIPE") -> Any:
    return getattr(importlib.import_module(f"{__name__}.{file}"), name)


METHODS: dict[str, Recipe] = {
    "full": _from("full"),
    "hardkuma": _from("hardkuma"),
    "bernoulli": _from("bernoulli"),
    "gumbel_topk": _from("gumbel_topk"),
    "3player": _from("bernoulli", "THREE_PLAYER_RECIPE"),
    "a2r": _from("a2r"),
    "fr": _from("fr"),
    "dr": _from("dr"),
    "mcd": _from("mcd"),
    "attention_topk": _from("attention_topk"),
    "attention": _from("attention"),
    "seat": _from("seat"),
    **_from("robust", "RECIPES"),
}
PAIR_METHODS: dict[str, Recipe] = {
    "attention": _from("alignment", "SOFTMAX_RECIPE"),
    "hardkuma": _from("alignment", "HARDKUMA_RECIPE"),
}
POSTHOC_METHODS: dict[str, Recipe] = {
    "l2x": _from("l2x"),
    "vibi": _from("vibi"),
    "ail": _from("ail"),
    "cxplain": _from("cxplain"),
    "gradient": _from("gradient"),
    "lime": _from("lime"),
}
_IMAGE_METHODS = {"cnn": _from("cnn"), **POSTHOC_METHODS}
# By the task's name, or else by its kind. `jaxrat.extend.register` adds a user's methods.
FITTING: dict[str, dict[str, Recipe]] = {
    "texts": METHODS | _IMAGE_METHODS,
    "ratings": {name: recipe for name, recipe in METHODS.items() if recipe.regression},
    "pairs": PAIR_METHODS,
    "images": _IMAGE_METHODS,
    "imdb_shortcut": {"attention": _from("shortcut")},
}
ALIASES = {"rnp": "bernoulli"}


def method_names() -> list[str]:
    return [*dict.fromkeys(name for recipes in FITTING.values() for name in recipes), *ALIASES]
