"""`report.html`, as a reader uses it. Needs Chromium or Chrome on the PATH."""

import re
import shutil

import pytest
from conftest import write_file
from phrased import explained, summary_of
from playwright.sync_api import sync_playwright

from jaxrat.core.targets.classes import BY_CLASS
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.evaluation.audit.verdict import Check, audit_of
from jaxrat.report.explanation import AnswerExplanation, Case, Explanation
from jaxrat.report.html import render_report
from jaxrat.report.summary import Summary

GOOD, BAD = "<b>good</b>", 'b"ad'
HOSTILE = '"><img src=x onerror=alert(1)></script><script>alert(2)</script>'
FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


def case(text, kept, predicted, label):
    offsets = list(tokenize(text))
    tokens = [text[start:end] for start, end in offsets]
    mask, probabilities = [t in kept for t in tokens], {BAD: 0.5, GOOD: 0.5}
    return Case(Explanation(text, predicted, probabilities, tokens, offsets, mask, mask), label)


CASES = [
    *[case("The soup was Tasty", ["The", "Tasty"], GOOD, GOOD)] * 50,
    *[case("The bread was stale", ["The", "stale"], BAD, BAD)] * 30,
    *[case("It wasn't tasty", ["was"], GOOD, BAD)] * 3,
    case("汤很好吃", ["好"], GOOD, GOOD),
    case(HOSTILE, ["<", '"'], BAD, GOOD),
]


@pytest.fixture(scope="module")
def browser():
    found = list(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])))
    if not found:
        pytest.skip("needs Chromium or Chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found[0], args=FLAGS)


@pytest.fixture
def open_report(browser, tmp_path):
    page, events = browser.new_page(offline=True), []
    for event in ("request", "dialog", "pageerror"):
        page.on(event, lambda what: events.append(what))

    def opened(summary):
        (tmp_path / "report.html").write_text(render_report(summary), encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield opened
    page.close()
    assert len(events) == 1  # The request for the page itself.


@pytest.fixture
def page(open_report):
    checks = [Check("majority", "Fine."), Check("one_token", HOSTILE, "Try this.")]
    names = ["accuracy", "accuracy_low", "accuracy_high", "selected"]
    names += [f"{metric}[{HOSTILE}]" for metric in BY_CLASS]
    metrics = dict.fromkeys(["dev", "test"], dict.fromkeys(names, 0.5))
    config, audit = {"method": "a2r", "task": HOSTILE}, audit_of(checks, {}, 100)
    return open_report(
        Summary(config, {"dev": 85}, (HOSTILE,), metrics, [], None, [], CASES, "seen", audit)
    )


def shown(page):
    return page.locator("#cases .text:visible").all_inner_texts()


def test_the_filters_combine(page):
    assert (len(shown(page)), page.inner_text("output")) == (40, "85 of 85")
    page.click("#more")
    assert len(shown(page)) == 85
    page.select_option("[name=label]", label=BAD)
    assert len(shown(page)) == 33
    page.get_by_label("Mistakes only").check()
    assert shown(page) == ["It wasn't tasty"] * 3
    page.select_option("[name=label]", label="any")
    page.select_option("[name=predicted]", label=BAD)
    assert shown(page) == [HOSTILE]


def test_words_are_found_whole_in_any_case(page):
    for word, count in {"TASTY": 53, "tast": 0, "wasn't": 3, "bread was": 30, "好吃": 1}.items():
        page.fill("[name=word]", word)
        assert page.inner_text("output") == f"{count} of 85"


def test_each_class_lists_its_own_words_and_they_lead_to_their_texts(page):
    assert page.locator("#typical h3").all_inner_texts() == [f"{BAD} 31 texts", f"{GOOD} 54 texts"]
    assert page.locator("#typical button:first-child").all_inner_texts() == [
        "stale 30",
        "tasty 50",
    ]
    page.get_by_role("button", name="tasty").click()
    assert page.inner_text("output") == "50 of 85"


def test_the_commonest_confusion_comes_first_with_its_texts(page):
    assert page.inner_text("#confusions summary") == f"{BAD} was taken for {GOOD} 3 times"
    assert page.locator("#confusions .text").first.inner_text() == "It wasn't tasty"


def test_a_phone_shows_evidence_at_once_with_many_classes_and_no_path(open_report):
    names = [f"a_rather_long_name_of_the_class_number_{number}" for number in range(77)]
    phrases = ("my card is lost", 2.0), (HOSTILE, -1.0)
    cases = [Case(explained(name, *phrases, classes=names), name) for name in names]
    cases += [Case(cases[0].explanation, names[1])] * 4
    page = open_report(summary_of(cases, selected=1.0, cost=0.0))
    page.set_viewport_size({"width": 380, "height": 640})
    box = page.locator("#opening .against").first.bounding_box()
    assert box["y"] + box["height"] < 640
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    visible = page.inner_text("body")
    assert visible.startswith("reviews.csv\n")
    assert "Every phrase is needed" in visible
    assert "/home" not in visible
    assert page.locator(".profile:visible").count() == 5
    page.get_by_text("72 more classes").click()
    page.locator(".profile .for button").last.click()
    assert shown(page) == [f"my card is lost {HOSTILE}"]
    page.get_by_role("button", name="See more of these").click()
    assert page.inner_text("output") == "4 of 81"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_verdict_comes_first_and_all_is_legible(page, scheme):
    page.emulate_media(color_scheme=scheme)
    assert page.locator("h2").first.inner_text().startswith("Do not trust")
    assert page.locator("#audit li").first.inner_text().endswith(f"{HOSTILE} Try this.")

    def luminance(selector, style):
        colour = page.eval_on_selector(selector, f"e => getComputedStyle(e).{style}")
        red, green, blue = ((int(x) / 255) ** 2.2 for x in re.findall(r"\d+", colour)[:3])
        return 0.05 + 0.2126 * red + 0.7152 * green + 0.0722 * blue

    paper = luminance("#filters", "backgroundColor")
    assert (paper > 0.5) == (scheme == "light")
    for selector in ("body", "mark", ".wrong", ".failed b", ".ok b", "#typical button"):
        ink = luminance(selector, "color")
        assert max(ink / paper, paper / ink) > 4.5, selector


def test_choosing_a_sentence_of_an_answer_lights_only_its_sources(browser, tmp_path):
    spans = [{"start": at, "end": at + 7, "text": "It was.", "score": 1.0} for at in (0, 8)]
    citations = [
        {"start": at, "end": at + 2, "text": "A.", "sources": sources, "scores": [], "gain": 3.0}
        for at, sources in ((0, [1]), (3, [0]), (6, []))
    ]
    fields = "It was. It was.", HOSTILE, "A. A. A.", "", -1.0, spans, citations, False, None
    write_file([AnswerExplanation(*fields)], tmp_path / "sources.html")
    page = browser.new_page(offline=True)
    page.goto((tmp_path / "sources.html").as_uri())

    def lit():
        return [each.get_attribute("data-unit") for each in page.locator("mark:not(.unlit)").all()]

    first, second = page.get_by_role("button").all()
    first.click()
    assert lit() == ["1"]
    second.press("Enter")
    assert lit() == ["0"]
    second.click()
    assert lit() == ["0", "1"]
    assert page.locator(".unsourced").count() == 1
    assert page.locator(".asked").inner_text() == HOSTILE
    page.close()
