"""The package's layers, and the names that releases must keep."""

import ast
import dataclasses
import importlib
import inspect
import re

from conftest import ROOT

from experiments.flags_page import COMMANDS, flags_of
from jaxrat.compare.named import EXPERIMENTS
from jaxrat.data.tasks import TASKS
from jaxrat.methods import method_names

PUBLIC = (
    "",
    ".samplers",
    ".regularizers",
    ".distributions",
    ".attention",
    ".adversarial",
    ".extend",
)


OF_FLAX = {"name", "parent", "scope"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def part(dotted):
    first, *rest = dotted.split(".")
    return rest[0] if first == "jaxrat" and rest else first


def test_imports_point_down_the_table_in_build_md():
    table = (ROOT / "BUILD.md").read_text("utf-8").partition("## Structure")[2].split("\n\n")[1]
    depths = {
        name: depth
        for depth, row in enumerate(table.splitlines())
        for name in re.findall(r"(\w+)(?:/|\.py)`", row.split("|")[1])
    }
    upward = []
    for path in [*ROOT.glob("jaxrat/**/*.py"), *ROOT.glob("launch/*.py")]:
        own = part(".".join(path.relative_to(ROOT).with_suffix("").parts))
        if own != "__init__":
            above = (name for name in imports_of(path) if depths.get(part(name), 99) < depths[own])
            upward += [f"{path.name} imports {name}" for name in above]
    assert not upward


def test_the_trainer_and_the_metrics_name_no_method():
    for path in [*ROOT.glob("jaxrat/training/*.py"), *ROOT.glob("jaxrat/evaluation/**/*.py")]:
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        assert not {n.value for n in nodes if isinstance(n, ast.Constant)} & set(method_names())
        methods = {name for name in imports_of(path) if name.startswith("jaxrat.methods")}
        assert all(name.split(".")[2] in ("base", "plateau") for name in methods)


def parameters(name, function):
    """With its place, if it can be given by place."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        by_place = f" at {place}" * (each.kind == each.POSITIONAL_OR_KEYWORD)
        yield f"{name}: {each.name}{by_place}"


def public_surface():
    for module in (importlib.import_module(f"jaxrat{name}") for name in PUBLIC):
        for name in module.__all__:
            thing, name = getattr(module, name), f"{module.__name__}.{name}"
            yield name
            if inspect.isfunction(thing):
                yield from parameters(name, thing)
            elif module.__name__ != "jaxrat.extend":  # Its page's examples stand for its classes.
                fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
                members = {*vars(thing), *(field.name for field in fields)} - OF_FLAX
                for member in sorted(m for m in members if m == "__call__" or m[0] != "_"):
                    yield f"{name}.{member}"
                    if inspect.isfunction(vars(thing).get(member)):
                        yield from parameters(f"{name}.{member}", vars(thing)[member])
                if module.__name__ == "jaxrat.distributions":
                    yield from parameters(name, thing)
    yield from (f"jaxrat.Model.{n}" for n in ("workdir", "labels", "config", "metrics", "audit"))
    train = set(flags_of("train"))
    for command in COMMANDS:
        own = set(flags_of(command)) - (train if command == "compare" else set())
        yield from (f"launch.{command} --{flag}" for flag in sorted(own))
    for flag, names in {"method": method_names(), "task": TASKS, "experiment": EXPERIMENTS}.items():
        yield from (f"--{flag}={name}" for name in names)


def test_the_public_surface_is_the_listed_one():
    """Add a line to the list to make a name public. Never take out one that was released."""
    listed = (ROOT / "tests/fixtures/public.txt").read_text().splitlines()
    assert set(public_surface()) == set(listed)
