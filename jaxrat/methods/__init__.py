"""The registry of methods: one file and one line each."""

from jaxrat.methods import full, hardkuma
from jaxrat.methods.base import Recipe

METHODS: dict[str, Recipe] = {
    "full": full.RECIPE,
    "hardkuma": hardkuma.RECIPE,
}
