"""The registry of methods: one file and one line each."""

import importlib
from typing import Any

from jaxrat.core.method import Recipe


def _from(file: str, name: str = "RECIPE") -> Any:
    return getattr(importlib.import_module(f"{__name__}.{file}"), name)


METHODS: dict[str, Recipe] = {
    "full": _from("classifiers.full"),
    "hardkuma": _from("rationale.hardkuma"),
    "bernoulli": _from("rationale.bernoulli"),
    "gumbel_topk": _from("rationale.gumbel_topk"),
    "3player": _from("rationale.bernoulli", "THREE_PLAYER_RECIPE"),
    "a2r": _from("rationale.a2r"),
    "fr": _from("rationale.fr"),
    "dr": _from("rationale.dr"),
    "mcd": _from("rationale.mcd"),
    "attention_topk": _from("rationale.attention_topk"),
    "attention": _from("attention.vanilla"),
    "seat": _from("attention.seat"),
    **_from("attention.robust", "RECIPES"),
}
PAIR_METHODS: dict[str, Recipe] = {
    "attention": _from("attention.alignment", "SOFTMAX_RECIPE"),
    "hardkuma": _from("attention.alignment", "HARDKUMA_RECIPE"),
}
POSTHOC_METHODS: dict[str, Recipe] = {
    "l2x": _from("posthoc.l2x"),
    "vibi": _from("posthoc.vibi"),
    "ail": _from("posthoc.ail"),
    "cxplain": _from("posthoc.cxplain"),
    "gradient": _from("posthoc.gradient"),
    "lime": _from("posthoc.lime"),
}
# Under `linear`, these replace the networks of the same names.
LINEAR_METHODS: dict[str, Recipe] = {
    "hardkuma": _from("linear.phrases"),
    "full": _from("linear.whole_text"),
}
_IMAGE_METHODS = {"cnn": _from("classifiers.cnn"), **POSTHOC_METHODS}
# By the task's name or its kind, or for `linear`. `jaxrat.extend.register` adds a user's methods.
RECIPES: dict[str, dict[str, Recipe]] = {
    "texts": METHODS | _IMAGE_METHODS,
    "ratings": {name: recipe for name, recipe in METHODS.items() if recipe.regression},
    "labels": {name: METHODS[name] for name in LINEAR_METHODS},
    "pairs": PAIR_METHODS,
    "images": _IMAGE_METHODS,
    "linear": LINEAR_METHODS,
    "imdb_shortcut": {"attention": _from("attention.shortcut")},
}
ALIASES = {"rnp": "bernoulli"}


def method_names() -> list[str]:
    return [*dict.fromkeys(name for recipes in RECIPES.values() for name in recipes), *ALIASES]
