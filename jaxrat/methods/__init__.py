"""The registry of methods: one file and one line each."""

from jaxrat.methods import (
    a2r,
    ail,
    alignment,
    attention,
    attention_topk,
    bernoulli,
    cnn,
    cxplain,
    dr,
    fr,
    full,
    gradient,
    gumbel_topk,
    hardkuma,
    l2x,
    lime,
    mcd,
    robust,
    seat,
    shortcut,
    vibi,
)
from jaxrat.methods.base import Recipe

METHODS: dict[str, Recipe] = {
    "full": full.RECIPE,
    "hardkuma": hardkuma.RECIPE,
    "bernoulli": bernoulli.RECIPE,
    "gumbel_topk": gumbel_topk.RECIPE,
    "3player": bernoulli.THREE_PLAYER_RECIPE,
    "a2r": a2r.RECIPE,
    "fr": fr.RECIPE,
    "dr": dr.RECIPE,
    "mcd": mcd.RECIPE,
    "attention_topk": attention_topk.RECIPE,
    "attention": attention.RECIPE,
    "seat": seat.RECIPE,
    **robust.RECIPES,
}
PAIR_METHODS: dict[str, Recipe] = {
    "attention": alignment.SOFTMAX_RECIPE,
    "hardkuma": alignment.HARDKUMA_RECIPE,
}
POSTHOC_METHODS: dict[str, Recipe] = {
    "l2x": l2x.RECIPE,
    "vibi": vibi.RECIPE,
    "ail": ail.RECIPE,
    "cxplain": cxplain.RECIPE,
    "gradient": gradient.RECIPE,
    "lime": lime.RECIPE,
}
_IMAGE_METHODS = {"cnn": cnn.RECIPE, **POSTHOC_METHODS}
# By the task's name, or else by its kind.
FITTING: dict[str, dict[str, Recipe]] = {
    "texts": METHODS | _IMAGE_METHODS,
    "ratings": {name: recipe for name, recipe in METHODS.items() if recipe.regression},
    "pairs": PAIR_METHODS,
    "images": _IMAGE_METHODS,
    "imdb_shortcut": {"attention": shortcut.RECIPE},
}
ALIASES = {"rnp": "bernoulli"}
