import re

import pytest
from conftest import ROOT

from jaxrat.config import all_options

PAGES = [ROOT / "README.md", ROOT / "BUILD.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)", text):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]
    others = {
        "workdir",
        "data_dir",
        "rounds",
        "steps",
        "text",
        "input",
        "output",
        "split",
        "help",
        "wheel",
    }
    others |= {"predictions", "table", "cases", "device", "premise", "hypothesis", "against"}
    others |= {"noaudit", "quiet", "seeds", "seeds_at_once", "noseeds_at_once", "rows"}
    others |= {"coordinator", "coordinator_timeout", "hosts", "host_index"}
    known = others | set(all_options()) | {f"no{name}" for name in all_options()}
    assert set(re.findall(r"[ `]--([a-z]\w+)", text)) <= known


def run_example(page):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)
    exec(code, names := {})
    return names


def test_the_samplers_example_runs():
    assert float(run_example("samplers.md")["rate"]) == pytest.approx(0.3, abs=0.01)


def test_the_attack_example_runs():
    assert run_example("seat.md")["overlap"].tolist() == [0, 1]


def test_the_black_box_example_runs():
    e = run_example("black-boxes.md")["e"]
    assert (e.label, e.tokens[e.mask.index(True)]) == ("positive", "tasty")


def test_the_attention_example_runs():
    assert run_example("pairs.md")["attended"].shape == (2, 5, 16)
