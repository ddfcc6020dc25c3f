import numpy as np
import pytest
from conftest import refused

from experiments import api_page, results_pages
from experiments.landscape import landscapes, partners
from jaxrat.compare.experiment import EXPERIMENTS
from jaxrat.report import tables


def test_hard_selection_is_concave_and_attention_convex_between_the_same_ends():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 3000)
    first = rng.normal(size=(3000, 3)) + labels[:, None]
    hard, soft = landscapes(first, partners(first, labels, 0.97), labels)
    assert (np.diff(hard, 2) < 1e-9).all()
    assert (np.diff(soft, 2)[3:-3] > 0).all()
    assert [hard[0], hard[-1]] == pytest.approx([soft[0], soft[-1]], abs=1e-6)
    assert min(soft) < hard[-1] < hard[0]


def test_a_pages_table_keeps_its_rows_and_columns_and_gets_the_new_figures():
    rows = [["rnp", "1", "2", "3"], ["a2r --js_weight=0", "4", "5", "6"]], [["Paper", "7", "", ""]]
    first = tables.TextTable("First", ["Method", "F1", "Δ F1", "Kept"], list(rows))
    output = tables.markdown([first, first._replace(groups=[[["Paper", *"999"]]])], ["A note."])
    head = "| Method | F1 | Kept |\n|---|--:|--:|\n"
    old = f"{head}| a2r --js_weight=0 | 0 | 0 |\n| Paper | 0 | |\n"
    new = f"{head}| a2r --js_weight=0 | 4 | 6 |\n| Paper | 7 | |\n"
    assert results_pages.renewed(old, output) == new
    other = tables.markdown([tables.TextTable("", ["Method", "F1"], [[["dr", "8"]]])], [])
    assert results_pages.renewed(f"{old}| dr | 0 | 0 |\n", output, other) == f"{new}| dr | 8 | |\n"
    with refused("no row or column 'fr'"):
        results_pages.renewed(f"{head}| fr | 0 | 0 |\n", output)


def test_every_table_of_results_can_be_renewed():
    text = (results_pages.DOCS / "reproduction.md").read_text("utf-8")
    blocks = list(results_pages.BLOCK.finditer(text))
    assert len(blocks) == text.count("\n|---|--:") > 0
    for block in blocks:
        experiments = [EXPERIMENTS[name] for name in results_pages.commands(block).values()]
        titles = {row.split("|")[1].strip() for row in block["table"].splitlines()[2:]}
        rows = {
            title.partition(" at ")[0] for title in titles if not title.startswith("Baseline: ")
        }
        assert rows <= {row for each in experiments for row in (*each.methods, *each.published)}


def test_a_docstring_becomes_markdown():
    def scale(x: float, *, by=2, of=api_page.page) -> float:
        """Gives a * b if `a * b` <n.

            y = 2 x

        Args:
            x: One that
                wraps.
            by: Another.

        >>> scale(1)
        2
        """

    assert api_page.signature("scale", scale) == "scale(x: float, *, by=2, of=page) -> float"
    assert list(api_page.markdown(scale.__doc__)) == [
        r"Gives a \* b if `a * b` &lt;n.",
        "```text\ny = 2 x\n```",
        *("Args:", "- `x`: One that wraps.\n- `by`: Another."),
        "```pycon\n>>> scale(1)\n2\n```",
    ]
