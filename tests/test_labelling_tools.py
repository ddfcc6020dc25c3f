"""Exports as labelling tools write them, and the forms of gold rationales."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from conftest import refused

from jaxrat.data.tables.cells import Annotators, evidence_of
from jaxrat.data.tables.columns import Columns
from jaxrat.data.tables.corpus import read_corpus
from jaxrat.data.tables.streams import read_annotated
from jaxrat.data.tasks import UserDataConfig
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.data.text_files import Malformed

CUES = {"superb": "good", "broken": "bad"}
LEAD = "\U0001f4e6\U0001f4e6 the box was "
ROWS = [
    (f"{LEAD}{cue} on day {day} of it", label, cue)
    for day in range(20)
    for cue, label in CUES.items()
]
START = len(LEAD)
OTHER = {"good": "bad", "bad": "good"}


def save(name, records):
    if name.endswith(".csv"):
        with Path(name).open("w", newline="", encoding="utf-8") as file:
            (writer := csv.DictWriter(file, records[0])).writeheader()
            writer.writerows(records)
    elif name.endswith(".parquet"):
        pd.DataFrame(records).to_parquet(name)
    else:
        lines = map(json.dumps, records if name.endswith(".jsonl") else [records])
        Path(name).write_text("\n".join(lines))
    return name


def read(source, **options):
    """Returns each text's label and gold words, and the corpus's notes."""
    corpus, _ = read_corpus({"train": source}, UserDataConfig(**options))

    def label(example):
        if isinstance(example.label, int):
            return corpus.labels[example.label]
        return sorted(np.compress(example.label, corpus.labels))

    found = {
        e.text: (label(e), e.rationale and " ".join(np.compress(e.rationale, e.tokens)))
        for split in corpus.splits.values()
        for e in split
    }
    return found, " ".join(corpus.notes)


def studio_span(cue):
    return {"start": START + 2, "end": START + 8, "text": cue, "labels": ["why"]}


def studio_task(number, text, *annotations, cue=None):
    def annotation(choices):
        result = [{"from_name": "label", "type": "choices", "value": {"choices": choices}}]
        result += [{"from_name": "why", "type": "labels", "value": studio_span(cue)}] if cue else []
        return {"result": result, "was_cancelled": choices == ["skipped"]}

    data = {"review": text, "label": "imported", "shop": number % 3}
    return {"id": number, "annotations": list(map(annotation, annotations)), "data": data}


def responses(*values):
    return [{"value": value, "user_id": f"u{user}"} for user, value in enumerate(values)]


SPAN = {"start": START, "end": START + 6, "label": "why"}
OFFSETS = {"start_offset": START, "end_offset": START + 6, "label": "why", "id": 1}
EXPORTS = {
    "studio.json": lambda n, t, y, cue: studio_task(n, t, [y], ["skipped"], [y], cue=cue),
    "studio.csv": lambda n, t, y, cue: {
        **{"text": t, "id": n, "mood": y, "label": json.dumps([studio_span(cue)])},
        **{"annotator": n % 2, "annotation_id": n, "lead_time": n / 7},
    },
    "studio_min.json": lambda n, t, y, cue: {
        **{"text": t, "id": n, "mood": y, "label": [studio_span(cue)]},
        **{"annotator": n % 2, "annotation_id": n},
    },
    "argilla.json": lambda n, t, y, cue: {
        **{"id": n, "fields": {"text": t}, "metadata": {"shop": n % 3}, "status": "completed"},
        "suggestions": {"mood": {"value": OTHER[y]}},
        "responses": {"mood": responses(y, OTHER[y], y), "why": responses([SPAN])},
    },
    "argilla.parquet": lambda n, t, y, cue: {
        **{"id": n, "status": "pending", "text": t, "mood.suggestion": OTHER[y]},
        **{"mood.responses": [OTHER[y], y], "mood.responses.status": ["draft", "submitted"]},
        "why.responses": [[SPAN]],
    },
    "argilla.csv": lambda n, t, y, cue: {
        **{"text": t, "mood.responses": np.array([y, y]), "why.responses": [[SPAN]]},
    },
    "argilla_1.parquet": lambda n, t, y, cue: {
        **{"text": t, "mood": responses(y), "mood-suggestion": OTHER[y], "why": responses([SPAN])},
    },
    "prodigy.jsonl": lambda n, t, y, cue: {
        **{"text": t, "_task_hash": n, "options": [{"id": "good"}, {"id": "bad"}]},
        **{"accept": [y], "spans": [SPAN], "answer": "accept"},
    },
    "doccano.jsonl": lambda n, t, y, cue: {
        **{"id": n, "text": t, "label": [[START, START + 6, y]], "Comments": []},
    },
    "intents.jsonl": lambda n, t, y, cue: {"id": n, "text": t, "cats": [y], "entities": [OFFSETS]},
    "quoted.csv": lambda n, t, y, cue: {"text": t, "selected_text": cue, "sentiment": y},
    "letters.csv": lambda n, t, y, cue: {"spans": [*range(START, START + 6)], "text": t, "y": y},
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_labels_and_marks_with_no_flag(name):
    save(name, [EXPORTS[name](number, *row) for number, row in enumerate(ROWS)])
    assert read(name)[0] == {text: (label, cue) for text, label, cue in ROWS}
    assert read(name, rationale_column="none")[0] == {t: (y, None) for t, y, _ in ROWS}
    given = Columns()
    rows = list(read_annotated(Path(name), None, given, given, given.reading(print, None, None)))
    marked = [np.compress(row.annotated.rationale, row.annotated.tokens).tolist() for row in rows]
    assert [row.input for row in rows] == [text for text, *_ in ROWS]
    assert marked == [[cue] for *_, cue in ROWS]


def test_rows_that_nobody_labelled_or_agreed_on_are_left_out_and_counted():
    tasks = [studio_task(n, text, [label]) for n, (text, label, _) in enumerate(ROWS)]
    tasks += [studio_task(98, "a split vote", ["good"], ["bad"]), studio_task(99, "not seen yet")]
    found, notes = read(save("tasks.json", tasks))
    assert len(found) == len(ROWS)
    assert "1 row on which the annotators disagree" in notes and "1 row with no label" in notes


def test_annotators_who_each_have_a_row_vote():
    votes = [(n, t, v) for n, (t, y, _) in enumerate(ROWS) for v in (OTHER[y], y, y)]
    studio = [{"id": n, "text": t, "q": v, "annotator": 1, "annotation_id": 1} for n, t, v in votes]
    sessions = [
        {"text": t, "accept": [v], "answer": "accept", "_input_hash": n} for n, t, v in votes
    ]
    for name in (save("a.csv", studio), save("a.jsonl", sessions)):
        found, notes = read(name)
        assert found == {text: (label, None) for text, label, _ in ROWS}
        assert "80 rows whose answer counts in an earlier row" in notes
    asked = [
        {
            "text": t,
            "label": name,
            "answer": ["accept", "reject"][name == OTHER[y]],
            "_input_hash": t,
        }
        for t, y, _ in ROWS
        for name in ("good", "bad", "box")
    ]
    assert read(asked)[0][ROWS[0][0]][0] == ["box", "good"]


def test_a_key_that_first_comes_late_is_found():
    unseen = [{"text": f"text {n} of many", "source": "ab"[n % 2]} for n in range(1000)]
    marked = [{"text": t, "label": y, "spans": [SPAN], "answer": "accept"} for t, y, _ in ROWS]
    assert read(save("late.jsonl", unseen + marked))[0] == {t: (y, cue) for t, y, cue in ROWS}
    given = Columns()
    rows = read_annotated(Path("late.jsonl"), None, given, given, given.reading(print, None, None))
    assert sum(bool(row.annotated) for row in rows) == len(ROWS)


def test_a_sheet_that_only_resembles_an_export_is_read_as_it_is():
    names = ["C#", "C", "#N/A"]
    rows = [
        {"id": n, "text": t, "label": names[n % 3], "Comments": ""}
        for n, (t, *_) in enumerate(ROWS)
    ]
    assert {label for label, _ in read(save("a.csv", rows))[0].values()} == {"C#", "C"}
    rows = [{"open.responses": text, "label": label} for text, label, _ in ROWS]
    assert len(read(save("b.csv", rows))[0]) == len(ROWS)


def test_a_choice_with_a_comma_is_one_label():
    names = ["yes", "no", "yes, no doubt"]
    cells = [json.dumps({"choices": names[1:]}), *names]
    records = [{"text": text, "q": cells[n % 4]} for n, (text, *_) in enumerate(ROWS)]
    found, _ = read(save("choices.csv", records))
    assert [found[text][0] for text, *_ in ROWS[:4]] == [names[1:], *([name] for name in names)]
    tasks = [studio_task(n, text, [names[n % 3]]) for n, (text, *_) in enumerate(ROWS)]
    assert {label for label, _ in read(save("one.json", tasks))[0].values()} == set(names)


def test_prodigys_rejected_label_is_left_out_or_is_the_other_class():
    def tasks(label):
        answers = ["accept", "accept", "reject", "ignore"] * 10
        rows = zip(ROWS, answers, strict=True)
        return [{"text": t, "label": label or y, "answer": answer} for (t, y, _), answer in rows]

    found, notes = read(save("two.jsonl", tasks(None)))
    assert found == {t: (y, None) for n, (t, y, _) in enumerate(ROWS) if n % 4 < 2}
    assert "20 rows whose 'answer' is reject or ignore" in notes
    found, _ = read(save("one.jsonl", tasks("RUDE")))
    assert [found.get(t, [0])[0] for t, *_ in ROWS[:4]] == ["RUDE", "RUDE", "not RUDE", 0]


@pytest.mark.parametrize("name", ["all.jsonl", "all.csv", "bare.csv"])
def test_doccanos_double_label_is_two_and_its_empty_one_is_none(name):
    labels = [["good", "bad"], [], *([label] for _, label, _ in ROWS[2:])]
    cells = labels if name.endswith("l") else map("#".join, labels)
    more = {} if name == "bare.csv" else {"Comments": [] if name.endswith("l") else ""}
    records = [
        {"id": number, "text": t, "label": cell, **more}
        for number, ((t, *_), cell) in enumerate(zip(ROWS, cells, strict=True))
    ]
    found, _ = read(save(name, records))
    assert found[ROWS[0][0]][0] == ["bad", "good"] and ROWS[1][0] not in found


def test_a_hash_inside_every_name_leaves_them_classes():
    records = [{"text": text, "label": f"FOOD#{label}"} for text, label, _ in ROWS]
    assert read(save("aspects.csv", records))[0][ROWS[0][0]][0] == "FOOD#good"


def test_spacys_cats_are_classes_or_several_labels():
    def cats(label):
        return {name: float(name == label) for name in OTHER}

    expected = {text: (label, None) for text, label, _ in ROWS}
    assert read(save("a.jsonl", [{"text": t, "cats": cats(y)} for t, y, _ in ROWS]))[0] == expected
    assert read([(text, {"cats": cats(label)}) for text, label, _ in ROWS])[0] == expected
    records = [{"text": t, "cats": cats(n % 3 and y)} for n, (t, y, _) in enumerate(ROWS)]
    assert [read(records)[0][text][0] for text, *_ in ROWS[:2]] == [[], ["bad"]]


@pytest.mark.parametrize(
    "top",
    [
        "Export,March 2026\nKommentar,Urteil",
        "Export,March 2026\nBy,Shop A\nKommentar,Urteil",
        'ResponseId,Q2\nResponse ID,Overall\n"{""ImportId"":""_id""}","{""ImportId"":""QID2""}"',
        "ResponseId,Q2\nResponse ID,Overall",
    ],
)
def test_a_title_or_a_further_header_is_no_class(top):
    Path("a.csv").write_text("\n".join([top, *(f"{t},{y}" for t, y, _ in ROWS)]), encoding="utf-8")
    assert read("a.csv")[0] == {text: (label, None) for text, label, _ in ROWS}


def test_a_nested_field_can_be_named():
    records = [{"doc": {"body": {"en": t}}, "meta": {"y": y}} for t, y, _ in ROWS]
    with refused("nested field can be named too, as in 'doc.body'"):
        read(records)
    found, _ = read(records, text_column="doc.body.en", label_column="meta.y")
    assert found == {text: (label, None) for text, label, _ in ROWS}


def test_frames_by_split_keep_their_splits_and_a_list_of_class_labels_its_names():
    feature = {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["x", "y", "z"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": {"labels": feature}}})}

    def part(rows):
        columns = {"text": [t for t, *_ in rows], "labels": [[0, 2], [1]] * (len(rows) // 2)}
        return pa.table(columns, metadata=metadata)

    parts = {"train": part(ROWS[:30]), "validation": part(ROWS[30:34]), "test": part(ROWS[34:])}
    corpus, _ = read_corpus({"train": parts}, UserDataConfig())
    assert corpus.labels == ("x", "y", "z")
    assert list(map(len, corpus.splits.values())) == [30, 4, 6]
    with refused("a part 'extra'"):
        read(parts | {"extra": parts["test"]})


TEXT = "\U0001f600 bad, then\r\nnot so bad"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[2, 3, 4]", "bad"),
        ("[2, 5]", "bad"),
        ("NOT  so", "not so"),
        ('["then", "so"]', "then so"),
        ([[3, 6, "utf-16"]], "bad"),
        ([{"start": 13, "end": 19, "text": "not so"}], "not so"),
        ([{"start": 8, "end": 16, "text": "then\\nnot"}], "then not"),
        ("""[{'start': 2, 'end': 5, 'label': "isn't (fair)"}]""", "bad"),
        (Annotators([[[2, 5]], [[2, 11]], [[7, 11], [13, 16]]]), "bad then"),
    ],
)
def test_each_form_of_a_rationale_marks_its_words(cell, expected):
    offsets = tokenize(TEXT)
    found = [offsets[i] for span in evidence_of(cell, TEXT, offsets) for i in range(*span)]
    assert " ".join(TEXT[start:end] for start, end in found) == expected


@pytest.mark.parametrize(
    ("cell", "message"),
    [([{"start": 7, "end": 10, "text": "bad"}], "quotes 'bad'"), ("good", "nor words from")],
)
def test_words_that_are_not_at_their_place_are_refused(cell, message):
    with pytest.raises(Malformed, match=message):
        evidence_of(cell, TEXT, tokenize(TEXT))
