"""Writes docs/api.md from the signatures and docstrings of the public modules.

python -m experiments.api_page
"""

import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

from launch import _command

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = (
    *("jaxrat", "jaxrat.steps", "jaxrat.losses", "jaxrat.metrics", "jaxrat.samplers"),
    *("jaxrat.regularizers", "jaxrat.distributions", "jaxrat.attention", "jaxrat.adversarial"),
    *("jaxrat.extend", "jaxrat.sklearn"),
)
_INTRODUCTION = """\
# API reference

`python -m experiments.api_page` writes this page from the code. Of the classes in `jaxrat.extend`,
only [the listed members](architecture.md#add-a-whole-method) are public."""
_OF_FLAX = ("parent", "name")
_WITHOUT_SIGNATURE = (
    *(
        "Span",
        "Citation",
        "Explainer",
        "JaxratError",
        "JaxratWarning",
        "Model",
    ),  # Users do not call these.
    "RationaleClassifier",  # Its keywords are on the page of flags.
)


def page() -> str:
    parts = [_INTRODUCTION]
    for module in map(importlib.import_module, MODULES):
        parts += [f"## {module.__name__}", *markdown(module.__doc__)]
        for name in module.__all__:
            parts += [f"### {name}", *_entry(name, getattr(module, name))]
    return "\n\n".join(parts) + "\n"


def _entry(name: str, thing: Any) -> Iterator[str]:
    if name not in _WITHOUT_SIGNATURE:
        yield f"```text\n{signature(name, thing)}\n```"
    # Dataclasses and named tuples make up a docstring if they have none.
    if not (thing.__doc__ or "").startswith(f"{name}("):
        yield from markdown(thing.__doc__)
    members = {
        member: value
        for member, value in (vars(thing).items() if inspect.isclass(thing) else ())
        if member == "__call__" or not member.startswith("_")
        if isinstance(value, property) or inspect.isfunction(value)
    }
    if plain := [f"`{member}`" for member, value in members.items() if not value.__doc__]:
        yield f"Members: {', '.join(plain)}."
    for member, value in members.items():
        if value.__doc__:
            yield f"#### {name}.{member}"
            if inspect.isfunction(value):
                yield f"```text\n{signature(member, value)}\n```"
            yield from markdown(value.__doc__)


def signature(name: str, thing: Any) -> str:
    """The call with its defaults. A function's also has its annotations, as the source has them."""
    hidden = ("self", *(_OF_FLAX if hasattr(thing, "init_with_output") else ()))
    found, written = inspect.signature(thing), _annotations(thing)
    shown = [
        each.replace(annotation=written.get(each.name, each.empty), default=_named(each.default))
        for each in found.parameters.values()
        if each.name not in hidden
    ]
    returns = written.get("return", found.empty)
    call = f"{name}{found.replace(parameters=shown, return_annotation=returns)}"
    # A line may break only before a parameter's name, or before the result.
    starts = "|".join(["->", *(rf"\*{{0,2}}{name}\b" for name in found.parameters)])
    glued = re.sub(rf" (?!{starts})|(?<![,)]) ", "\0", call)
    lines = textwrap.wrap(
        glued, 80, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(lines).replace("\0", " ")


class _Source(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__


def _named(default: Any) -> Any:
    is_code = inspect.isclass(default) or inspect.isroutine(default)
    return (
        _Source(default.__name__) if is_code and default is not inspect.Parameter.empty else default
    )


def _annotations(thing: Any) -> dict[str, _Source]:
    if inspect.isclass(thing):
        return {}
    [node] = ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(thing)))).body
    assert isinstance(node, ast.FunctionDef)
    nodes = {each.arg: each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    return {k: _Source(ast.unparse(v)) for k, v in (nodes | {"return": node.returns}).items() if v}


def markdown(docstring: str | None) -> Iterator[str]:
    """The paragraphs of a docstring in Google's style."""
    for paragraph in filter(None, inspect.cleandoc(docstring or "").split("\n\n")):
        title, _, rest = paragraph.partition("\n")
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif paragraph.startswith("    "):
            yield f"```text\n{textwrap.dedent(paragraph)}\n```"
        elif re.fullmatch(r"[A-Z]\w+:", title) and rest.startswith("    "):
            items = re.split(r"\n(?=\S)", textwrap.dedent(rest))
            named = (re.sub(r"^([\w*]+):", r"`\1`:", " ".join(item.split())) for item in items)
            yield from (title, "\n".join(f"- {_escaped(item)}" for item in named))
        else:
            yield _escaped(paragraph)


def _escaped(text: str) -> str:
    """Keeps Markdown from reading signs outside backticks as emphasis or as tags."""
    return re.sub(r"`[^`]*`|[*<]", lambda m: {"*": r"\*", "<": "&lt;"}.get(m[0], m[0]), text)


def main(values: flags.FlagValues) -> None:
    PAGE.write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    _command.run(__doc__, lambda values: None, main)
