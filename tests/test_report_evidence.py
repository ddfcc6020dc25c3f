"""Phrases for and against, and thresholds, in every output. No model is trained here."""

import csv
import io
import json
import re
from pathlib import Path

import pytest
from phrased import explained, summary_of
from rich.console import Console

from jaxrat.report import html, outputs, samples, terminal
from jaxrat.report.explanation import Case
from jaxrat.report.html import render_report

MIXED = explained("good", ("we went", None), ("soup was tasty", 2.0), ("but cold", -1.0))
THRESHOLDS = {"bad": 0.7, "good": 0.3}
BOTH = explained(
    ["bad", "good"],
    *[("so late", 1.0), ("so rude", 1.0), ("but tasty", 2.0), ("oh well", -0.5)],
    masks={"bad": [0, 1], "good": [2]},
    thresholds={"bad": 0.004, "good": 0.3},
)


def printed(explanation, abridge=False, **options):
    console = Console(file=io.StringIO(), width=500, **options)
    terminal.print_case(console, Case(explanation), abridge=abridge)
    return console.file.getvalue()


def csv_row(explanation):
    outputs.write_csv([explanation], stream := io.StringIO())
    return next(csv.DictReader(io.StringIO(stream.getvalue()[1:])))


def pages(explanation):
    outputs.write_html([explanation], stream := io.StringIO(), "evidence")
    report = render_report(summary_of([Case(explanation, explanation.label)], selected=0.5))
    return explanation._repr_html_(), stream.getvalue(), report


def test_every_page_draws_a_phrase_as_one_highlight_with_its_side_score_and_key_word():
    for page in pages(MIXED):
        marks = re.findall(r'<mark class="phrase (\w+)"[^>]*title="(.*?)">(.*?)</mark>', page)
        assert marks[:2] == [
            ("for", "+2.00", 'soup was <b style="--strength: 1.00">tasty</b>'),
            ("against", "-1.00", 'but <b style="--strength: 0.50">cold</b>'),
        ]
        assert "speaks for the label" in page
        assert "threshold" not in page


def test_the_terminal_shows_both_sides_with_colour_and_without():
    assert printed(MIXED) == "good 0.40: we went [+soup was tasty] [-but cold]\n"
    coloured = printed(MIXED, force_terminal=True, color_system="256", no_color=False)
    runs = dict(re.findall(r"48;5;(\d+)m([a-z ]+)", coloured))
    assert (runs["214"], runs["75"]) == ("tasty", "cold")
    touching = explained("good", ("好吃", 1.0), ("很快", 1.0), ("嗯", 0.0), gap="")
    assert printed(touching).endswith(": [+好吃][+很快][嗯]\n")


def test_abridging_drops_only_words_that_are_far_from_a_phrase():
    long = explained("good", (" ".join("abcdefghijklmnopqrst"), None), ("fine " * 19 + "soup", 1.0))
    expected = f": a b c d e f [\u2026] o p q r s t [+{long.spans[0].text}]\n"
    assert printed(long, abridge=True).endswith(expected)


def test_the_csv_parts_the_sides_and_adds_its_new_columns_last():
    row = csv_row(MIXED)
    assert (row["rationale"], row["against"]) == ("soup was tasty", "but cold")
    row = csv_row(BOTH)
    assert list(row) == [
        *("text", "label", "rationale", "probabilities", "tokens", "offsets", "scores", "mask"),
        *("masks", "against", "probability", "threshold", "confidence"),
        *("spans", "evidence", "thresholds"),
    ]
    assert row["rationale"] == "bad: so late ... so rude | good: but tasty"
    assert (row["against"], row["threshold"]) == ("oh well", "0.004 | 0.3")


def test_a_phrase_stays_text_in_every_output():
    hostile = "=1;+2 <script>\x1b[2J"
    explanation = explained("good", (hostile, 1.0), (hostile, -1.0))
    assert not [page for page in pages(explanation) if "\x1b" in page or "2 <script" in page]
    assert printed(explanation).count("<script>\\x1b[2J]") == 2
    row = csv_row(explanation)
    assert row["rationale"] == row["against"] == "'=1;'+2 <script>\\x1b[2J"
    assert ";" not in row["spans"]
    assert json.loads(row["spans"])[0]["text"] == hostile


@pytest.mark.parametrize(
    ("explanation", "expected"),
    [
        (explained("good", ("ok", 1.0), thresholds=THRESHOLDS), "0.40 (threshold 0.30)"),
        (BOTH, "0.40 (threshold 0.004)"),
        (
            explained(["good"], ("ok", 1.0), masks={"good": [0]}, thresholds=THRESHOLDS),
            "0.40 (threshold 0.30)",
        ),
        (
            explained([], ("ok", 0.0), masks={}, thresholds={"bad": 0.7, "good": 0.5}),
            "nearest is good 0.40 (threshold 0.50)",
        ),
    ],
)
def test_a_threshold_is_shown_beside_its_probability(explanation, expected):
    assert expected in printed(explanation)
    for page in pages(explanation):
        assert expected in page
        assert "its threshold." in page


def test_a_rating_is_raised_or_lowered():
    rated = explained(0.8, ("soup was tasty", 0.2), ("but cold", -0.1))
    page = render_report(summary_of([Case(rated, 0.1)], "mse", selected=0.4, cost=0.002))
    for words in ("raises the rating", "Lower the rating", "Largest errors", "MSE by 0.0020"):
        assert words in page


def sides_of(texts):
    return {
        profile.name: [[(p.before + p.word + p.after, p.times) for p in s] for s in profile.sides]
        for profile in html.typical_phrases(texts)
    }


def test_typical_phrases_are_grouped_by_key_word_and_come_from_texts_given_the_class():
    texts = [MIXED, MIXED, explained("good", ("so Tasty", 9.0), ("a table", 0.01))]
    texts.append(explained("bad", ("very rude", 3.0), ("if cheap", -1.0)))
    assert sides_of(texts) == {
        "bad": [[("very rude", 1)], [("if cheap", 1)]],
        "good": [[("soup was tasty", 3)], [("but cold", 2)]],
    }


def test_a_phrase_against_several_labels_together_is_held_against_none_of_them():
    assert sides_of([BOTH]) == {
        "bad": [[("so late", 1), ("so rude", 1)], []],
        "good": [[("but tasty", 1)], []],
    }


def test_the_opening_has_both_sides_each_class_and_a_mistake():
    plain, bad = explained("good", ("tasty", 1.0)), explained("bad", ("rude", 1.0))
    rare = [Case(MIXED, "good"), Case(bad, "bad"), Case(bad, "good")]
    chosen = samples.opening_cases([Case(plain, "good") for _ in range(50)] + rare)
    assert [chosen[0], chosen[1], chosen[3]] == rare
    assert samples.opening_cases(rare[2:]) == rare[2:]


def test_with_several_labels_a_confusion_is_one_label_given_in_place_of_another():
    [found] = samples.confusions([Case(BOTH, ["good", "odd"]), Case(BOTH, ["good"])])
    assert found[:3] == ("odd", "bad", 1)


@pytest.mark.parametrize(
    ("dev", "expected"),
    [
        ({"selected": 1.0, "cost": 0.0}, "Every phrase is needed"),
        ({"selected": 1.0}, "Every phrase is kept"),
        ({"selected": 0.998, "cost": 0.012}, "keep 99% of the words, which costs 1.2 points"),
    ],
)
def test_the_terminal_ends_on_the_score_the_examples_and_the_verdict(dev, expected, capsys):
    terminal.print_summary(summary_of([Case(MIXED, "good")], **dev), Path("report.html"))
    said = capsys.readouterr().out
    order = ["It beats a guess", "Test accuracy", expected, "[-but cold]", "A footer", "Verdict"]
    assert sorted(order, key=said.index) == order


@pytest.mark.parametrize(
    ("task", "title"),
    [
        ("C:\\Users\\ada\\a.csv", "a.csv"),
        ("/home/ada/texts/", "texts"),
        ("sst", "hardkuma on sst"),
        ("tfds:glue/sst2", "hardkuma on tfds:glue/sst2"),
    ],
)
def test_the_title_is_never_a_path(task, title):
    summary = summary_of([], selected=1.0)
    assert summary._replace(config=summary.config | {"task": task}).title == title
