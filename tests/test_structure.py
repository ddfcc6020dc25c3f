"""The package's layers, and the names that releases must keep."""

import ast
import dataclasses
import graphlib
import importlib
import inspect
import re
import subprocess
import sys

from conftest import ROOT

from experiments.flags_page import COMMANDS, flags_of
from jaxrat.compare.experiment import EXPERIMENTS
from jaxrat.data.tasks import TASKS
from jaxrat.methods import method_names

PUBLIC = (
    *("", ".steps", ".losses", ".metrics", ".samplers", ".regularizers", ".distributions"),
    *(".attention", ".adversarial", ".extend", ".sklearn"),
)
# A part may import those in later lines.
LAYERS = """
    launch
    compare extend sklearn attention distributions
    api
    run
    blackbox
    export
    report training
    evaluation
    config
    methods steps losses
    nets
    pretrained
    data metrics
    objectives
    core regularizers adversarial compilations
    samplers files
    errors
"""
# Flax's own, and those of a State that only the commands' trainer uses.
INTERNAL = {"name", "parent", "scope", "average", "sums"}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in [*ROOT.glob("jaxrat/**/*.py"), *ROOT.glob("launch/*.py")]
}


def imports_of(module):
    """Our own modules that it imports anywhere."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from {name if name in MODULES else node.module for name in names} - {"jaxrat"}
        elif isinstance(node, ast.Import):
            yield from {alias.name for alias in node.names} & MODULES.keys() - {"jaxrat"}


def part(module):
    return module.removeprefix("jaxrat.").split(".")[0]


def test_imports_point_one_way_and_form_no_cycle():
    depths = {name: i for i, line in enumerate(LAYERS.splitlines()) for name in line.split()}
    graph = {module: set(imports_of(module)) for module in MODULES if module != "jaxrat"}
    graphlib.TopologicalSorter(graph).prepare()
    pairs = {(part(module), part(other)) for module in graph for other in graph[module]}
    assert ("methods", "objectives") in pairs
    assert not {(a, b) for a, b in pairs if a != b and depths[b] <= depths[a]}
    assert {b for a, b in pairs if a == "data"} <= {"data", "core", "files", "errors"}
    assert not {b for a, b in pairs if a == "steps"} & {"methods", "nets", "pretrained", "data"}


def test_only_public_modules_lie_at_the_top():
    loose = {f".{path.stem}" for path in ROOT.glob("jaxrat/*.py")}
    assert loose - set(PUBLIC) == {".__init__", ".api", ".compilations", ".errors", ".files"}


def test_only_the_front_ends_spell_flags():
    front_ends = ("launch", "compare", "report", "config")
    found = [
        (module, node.value)
        for module, tree in MODULES.items()
        for node in ast.walk(tree)
        if part(module) not in front_ends and isinstance(node, ast.Constant)
        if re.search(r"(?<![\w-])--[a-z]", str(node.value))
    ]
    assert [module for module, _ in found] == ["jaxrat.data.datasets.tfds_sets"]  # tfds's own.


def test_the_trainer_and_the_metrics_name_no_method():
    for module in (name for name in MODULES if part(name) in ("training", "evaluation", "core")):
        nodes = ast.walk(MODULES[module])
        assert not {n.value for n in nodes if isinstance(n, ast.Constant)} & set(method_names())
        assert "methods" not in map(part, imports_of(module))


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
                members = {*vars(thing), *(field.name for field in fields)} - INTERNAL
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


LIGHT = """
import importlib.metadata, re, sys

def with_needs(name):
    needs = (need for need in importlib.metadata.requires(name) or () if "extra ==" not in need)
    yield name.lower().replace("_", "-")
    for need in needs:
        if ";" not in need:
            yield from with_needs(re.match(r"[\\w.-]+", need)[0])

installed = {"jaxrat", *(each for name in sys.argv[1:] for each in with_needs(name))}
for module, homes in importlib.metadata.packages_distributions().items():
    if not installed & {home.lower().replace("_", "-") for home in homes}:
        sys.modules.setdefault(module, None)
from jaxrat import adversarial, losses, metrics, regularizers, samplers, steps
assert sys.modules["flax"] is None
"""


def test_the_train_steps_need_only_the_packages_of_the_small_install():
    [packages] = re.findall(r"pip install (jax [\w ]+)", (ROOT / "BUILD.md").read_text("utf-8"))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    [example] = [block for block in blocks if "steps.hardkuma" in block]
    subprocess.run([sys.executable, "-c", LIGHT + example, *packages.split()], check=True)
