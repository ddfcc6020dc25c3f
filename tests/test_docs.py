"""The docs' site, links and flags, and quick checks of the examples.

Most examples meet a stand-in for training here. `test_docs_examples.py` runs them for real.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, python_examples, run_command
from mkdocs.commands.build import build
from mkdocs.config import load_config

import jaxrat
from experiments import api_page, flags_page
from jaxrat.compare import plan
from jaxrat.config.presets import Facts
from jaxrat.config.resolve import default_workdir, resolve
from jaxrat.data.tasks import TASKS
from jaxrat.data.user_data import read_user_data, set_aside

PAGES = [
    ROOT / "README.md",
    ROOT / "BUILD.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
OF_OTHER_PROGRAMS = {"help", "wheel", "table", "only", "rounds", "steps", "cases", "device"}
OF_OTHER_PROGRAMS |= {"sentences", "reviews", "rows", "questions"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    """Checks the links as a repository's host renders them, with its rule for naming anchors."""
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    known = {flag for command in flags_page.COMMANDS for flag in flags_page.flags_of(command)}
    known |= OF_OTHER_PROGRAMS | {f"no{name}" for name in known}
    assert set(re.findall(r"[ `]--([a-z][a-z_]*\b)(?!-)", text)) <= known


@pytest.mark.parametrize("generator", [flags_page, api_page], ids=lambda module: module.PAGE.name)
def test_a_generated_page_is_current(generator):
    assert generator.PAGE.read_text("utf-8") == generator.page(), f"python -m {generator.__name__}"


def test_the_site_builds_with_no_broken_link(tmp_path):
    """The build is strict: a broken link or anchor, or a page outside the menu, aborts it."""
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path / "site")))
    assert {p.stem for p in PAGES[3:]} <= {p.stem for p in tmp_path.glob("site/*.html")}


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[3:] if f"(docs/{page.name})" not in readme] == []


@pytest.fixture
def stand_ins(tiny_run, monkeypatch, own_registry):
    """Replaces training with a copy of a tiny run, but still checks the options."""

    def train(workdir=None, data_dir=None, quiet=0, audit=0, seeds=0, seeds_at_once=0, **options):
        if options.get("teacher"):
            assert Path(options["teacher"]).exists()
            options |= {"teacher": None, "task": "toy"}
        typed, in_memory = set_aside(options)
        found, _, statistics = read_user_data(typed, in_memory)
        resolve(typed, facts := Facts(found, statistics))
        usual = default_workdir(typed, facts)
        return jaxrat.load(shutil.copytree(tiny_run, workdir or usual, dirs_exist_ok=True))

    monkeypatch.setattr(jaxrat, "train", train)
    monkeypatch.setattr(plan, "load_corpus", lambda *_: TASKS["toy"].load(Path()))
    monkeypatch.setattr(plan, "split_of", lambda corpus, _: corpus.splits["test"])
    monkeypatch.syspath_prepend(Path.cwd())
    rows = "".join(f"visit {i} was a very fine one,{1 + i % 2}\n" for i in range(40))
    for name in ("reviews.csv", "new.csv", "reviews.txt"):
        Path(name).write_text(f"review,stars\n{rows}")
    Path("gaussian.py").write_text(python_examples("docs/architecture.md")[0])
    shutil.copytree(tiny_run, "runs/hardkuma-reviews")


class Parsed(Exception):
    """The command has accepted its flags, and would now start work that the test cannot afford."""


def stop(*_, **__):
    raise Parsed


def commands_in(markdown):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", markdown, re.S))
    lines = re.findall(r"^(?:jaxrat |python -m launch\.)(.*)", blocks.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


WITH_COMMANDS = [
    ROOT / "README.md",
    *(ROOT / f"docs/{name}.md" for name in ("index", "your-data", "methods", "black-boxes")),
    *(ROOT / f"docs/{name}.md" for name in ("phrases", "your-model", "language-models")),
    *(ROOT / f"docs/{name}.md" for name in ("metrics", "compare", "runs", "reproduction")),
    ROOT / "docs/architecture.md",
]


def test_every_command_has_a_test():
    assert {page for page in PAGES if commands_in(page.read_text("utf-8"))} == set(WITH_COMMANDS)


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.name)
def test_the_commands_accept_their_flags(page, stand_ins, monkeypatch):
    """A run is opened only for the quickstart and the export. Other such commands are parsed."""
    monkeypatch.setattr("launch.compare._train", stop)
    monkeypatch.setattr("jaxrat.training.hosts.connect", stop)
    commands = commands_in(page.read_text("utf-8"))
    assert commands
    for name, *arguments in commands:
        with monkeypatch.context() as patch:
            if name in ("evaluate", "explain") and page.stem != "index":
                patch.setattr(f"launch.{name}.main", stop)
            try:
                run_command(name, *arguments)
            except Parsed:
                continue
        outputs = [a.removeprefix("--output=") for a in arguments if a.startswith("--output=")]
        assert all(Path(output).exists() for output in outputs)


def run_examples(page):
    exec("\n".join(python_examples(page)), names := {})
    return names


def test_every_python_example_has_a_test():
    here = {"index", "your-data", "your-model", "black-boxes"}
    # Other files of tests run the examples of these pages.
    elsewhere = {"architecture", "runs", "steps", "README", "language-models"}
    assert {page.stem for page in PAGES if python_examples(page)} == here | elsewhere


def test_the_quickstarts_examples_run_on_a_stand_in(stand_ins):
    names = run_examples("docs/index.md")
    assert names["e"].tokens[1] == "gorgeous"
    assert (names["out"].gates[0] > 0).tolist() == names["e"].mask


def test_the_data_frame_example_runs_on_a_stand_in(stand_ins):
    exec(python_examples("docs/your-data.md")[0], names := {})
    assert names["model"].workdir.name.startswith("hardkuma-data")


def test_the_controller_example_runs():
    [example] = [code for code in python_examples("docs/steps.md") if "controller" in code]
    exec(example, names := {})
    assert float(names["rate"]) == pytest.approx(0.3, abs=0.01)


def test_the_black_box_example_runs():
    e = run_examples("docs/black-boxes.md")["e"]
    assert (e.label, e.tokens[e.mask.index(True)]) == ("positive", "tasty")


def test_the_explainer_example_runs():
    tasty, _, _, burnt, _ = run_examples("docs/your-model.md")["e"].scores
    assert tasty > 0 > burnt
