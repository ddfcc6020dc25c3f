"""The registry of methods: one file and one line each."""

from jaxrat.methods import (
    a2r,
    alignment,
    attention,
    attention_topk,
    bernoulli,
    dr,
    fr,
    full,
    gumbel_topk,
    hardkuma,
    mcd,
    robust,
    seat,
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
ALIASES = {"rnp": "bernoulli"}
