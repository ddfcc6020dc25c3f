"""Explanations with evidence, and summaries of them, written out with no model."""

import itertools

from jaxrat.data.text.tokenizer import tokenize
from jaxrat.evaluation.audit.verdict import Check, audit_of
from jaxrat.report.explanation import Explanation, MultiLabelExplanation
from jaxrat.report.summary import Summary


def explained(label, *phrases, classes=("bad", "good"), thresholds=None, masks=None, gap=" "):
    """A phrase is its text and its score, or None if it is not kept. Its last word has the score.

    `masks` gives each of several labels the numbers of its phrases.
    """
    text, offsets, evidence, numbers, spans = "", [], [], [], []
    for number, (words, score) in enumerate(phrases):
        text += gap if text else ""
        places = [(start + len(text), end + len(text)) for start, end in tokenize(words)]
        if score is not None:
            spans.append({"start": len(text), "end": places[-1][1], "text": words, "score": score})
        text, offsets = text + words, offsets + places
        evidence += [0.0] * (len(places) - 1) + [score or 0.0]
        numbers += [number] * len(places)
    mask = [phrases[number][1] is not None for number in numbers]
    probabilities = {} if isinstance(label, float) else dict(zip(classes, itertools.repeat(0.4)))
    fields = text, label, probabilities, [text[a:b] for a, b in offsets], offsets, mask, mask
    keywords = {"spans": spans, "evidence": evidence, "thresholds": thresholds or {}}
    if masks is None:
        return Explanation(*fields, **keywords)
    masks = {name: [number in kept for number in numbers] for name, kept in masks.items()}
    return MultiLabelExplanation(*fields, masks, **keywords)


def summary_of(cases, metric="accuracy", **dev):
    """The summary of a run on a user's file, whose best record has these figures on `dev`."""
    scores = dict.fromkeys([metric, f"{metric}_low", f"{metric}_high"], 0.5)
    scores["selected"] = dev["selected"]
    record = {"epoch": 1, "stage": "train", "train": {"loss": 1.0}, "dev": scores | dev}
    checks = [Check("majority", "It beats a guess."), Check("cue", "A footer decides.", "Cut it.")]
    return Summary(
        config={"method": "hardkuma", "task": "/home/ada/reviews.csv", "unit": "phrase"},
        sizes={"dev": len(cases)},
        notes=("Read /home/ada/reviews.csv.",),
        metrics={"dev": scores, "test": scores},
        history=[record],
        best=record,
        complaints=[],
        cases=cases,
        marking="evidence",
        audit=audit_of(checks, {}, 100) | {"seconds": 1},
    )
