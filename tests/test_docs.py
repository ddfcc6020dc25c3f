"""The docs' links, flags and examples. `test_extend.py` has those that add a method."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from conftest import ROOT, python_examples, run_command

import jaxrat
from experiments import flags_page
from jaxrat.compare import plan
from jaxrat.config.settings import default_workdir, resolve
from jaxrat.data.own import read_own, set_aside
from jaxrat.data.tasks import TASKS
from jaxrat.run.teacher import with_teachers_settings

PAGES = [
    ROOT / "README.md",
    ROOT / "BUILD.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
OF_OTHER_PROGRAMS = {"help", "wheel", "table", "only", "rounds", "steps", "cases", "device", "rows"}
OF_THE_PLUGIN = {"sigma"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    known = {flag for command in flags_page.COMMANDS for flag in flags_page.flags_of(command)}
    known |= OF_OTHER_PROGRAMS | OF_THE_PLUGIN | {f"no{name}" for name in known}
    assert set(re.findall(r"[ `]--([a-z][a-z_]*\b)", text)) <= known


def test_the_page_of_flags_is_current():
    assert flags_page.PAGE.read_text("utf-8") == flags_page.page(), (
        "python -m experiments.flags_page"
    )


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[3:] if f"(docs/{page.name})" not in readme] == []


@pytest.fixture
def stand_ins(tiny_run, monkeypatch, own_registry):
    """Options are checked as they are in earnest, and a tiny run stands in for the training."""

    def train(workdir=None, data_dir=None, quiet=0, audit=0, seeds=0, seeds_at_once=0, **options):
        if options.get("teacher"):
            assert Path(options["teacher"]).exists()
            options |= {"teacher": None, "task": "toy"}
        options, _, profile = read_own(*set_aside(with_teachers_settings(options)))
        usual = default_workdir(resolve(options, profile), profile)
        return jaxrat.load(shutil.copytree(tiny_run, workdir or usual, dirs_exist_ok=True))

    monkeypatch.setattr(jaxrat, "train", train)
    monkeypatch.setattr(plan, "load_corpus", lambda *_: TASKS["toy"].load(Path()))
    monkeypatch.setattr(plan, "split_of", lambda corpus, _: corpus.splits["test"])
    monkeypatch.syspath_prepend(Path.cwd())
    rows = "".join(f"visit {i} was a very fine one,{1 + i % 2}\n" for i in range(40))
    for name in ("reviews.csv", "new.csv", "reviews.txt"):
        Path(name).write_text(f"review,stars\n{rows}")
    Path("gaussian.py").write_text(python_examples("docs/own-methods.md")[0])
    shutil.copytree(tiny_run, "runs/hardkuma-reviews")
    yield
    sys.modules.pop("reviews_model", None)


class Parsed(Exception):
    """The command has accepted its flags, and would now start work that the test cannot afford."""


def stop(*_, **__):
    raise Parsed


def commands_in(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S))
    lines = re.findall(r"^python -m launch\.(.*)", blocks.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if commands_in(p) and p.stem != "export"], ids=lambda page: page.name
)
def test_the_commands_run(page, stand_ins, monkeypatch):
    """The stand-in reads single texts of `toy`. Where that will not do, flags are only parsed."""
    monkeypatch.setattr("launch.compare._train", stop)
    monkeypatch.setattr("jaxrat.training.hosts.connect", stop)
    for name, *arguments in commands_in(page):
        with monkeypatch.context() as patch:
            if re.search(r"=DIR|--premise|--predictions|\.png|\.xlsx", " ".join(arguments)):
                patch.setattr(f"launch.{name}.main", stop)
            try:
                run_command(name, *arguments)
            except Parsed:
                continue
        outputs = [a.removeprefix("--output=") for a in arguments if a.startswith("--output=")]
        assert all(Path(output).exists() for output in outputs)


def run_examples(page):
    names = {}
    for code in python_examples(page):
        exec(code, names)
    return names


def test_every_python_example_has_a_test():
    tested = "README BUILD own-methods own-data export samplers seat black-boxes pairs"
    assert {page.stem for page in PAGES if python_examples(page)} == set(tested.split())


def test_the_readmes_examples_run(stand_ins):
    names = run_examples("README.md")
    assert (names["e"].tokens[1], names["gates"].shape) == ("gorgeous", (8,))


def test_the_data_frame_example_runs(stand_ins):
    assert run_examples("docs/own-data.md")["model"].workdir.name.startswith("hardkuma-data")


def test_the_export_example_runs(stand_ins):
    [(name, *arguments)] = commands_in(ROOT / "docs/export.md")
    run_command(name, *arguments)
    assert run_examples("docs/export.md")["result"]["tokens"] == ["Dull", "."]


def test_the_samplers_example_runs():
    assert float(run_examples("docs/samplers.md")["rate"]) == pytest.approx(0.3, abs=0.01)


def test_the_attack_example_runs():
    assert run_examples("docs/seat.md")["overlap"].tolist() == [0, 1]


def test_the_black_box_example_runs():
    e = run_examples("docs/black-boxes.md")["e"]
    assert (e.label, e.tokens[e.mask.index(True)]) == ("positive", "tasty")


def test_the_attention_example_runs():
    assert run_examples("docs/pairs.md")["attended"].shape == (2, 5, 16)
