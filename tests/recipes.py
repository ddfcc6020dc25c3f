"""Lists the registry's recipes as test parameters, so that no new recipe escapes the contract."""

from typing import NamedTuple

import pytest

from jaxrat.methods import RECIPES


class Entry(NamedTuple):
    """A place in the registry. The `group` is a kind of task, one task, or "linear"."""

    group: str
    name: str

    def __str__(self):
        return f"{self.group}-{self.name}"

    @property
    def recipe(self):
        return RECIPES[self.group][self.name]

    @property
    def explains_black_box(self):
        return self.has_option("black_box")

    def has_option(self, name):
        return name in self.recipe.config.__dataclass_fields__


ENTRIES = [Entry(group, name) for group, recipes in RECIPES.items() for name in recipes]
# The methods of the four papers, and the default recipe on a user's file.
MAIN_ENTRIES = {
    *(Entry("texts", name) for name in ("hardkuma", "a2r", "l2x", "seat")),
    Entry("linear", "hardkuma"),
}


def each_recipe(quick=MAIN_ENTRIES.__contains__):
    """Returns a parameter for each recipe, in its first group. Any that is not `quick` is slow."""
    first_entries = {}
    for entry in ENTRIES:
        first_entries.setdefault(id(entry.recipe), entry)
    return [
        pytest.param(entry, id=str(entry), marks=() if quick(entry) else pytest.mark.slow)
        for entry in first_entries.values()
    ]
