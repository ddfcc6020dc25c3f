"""Tests the reading of a user's data, in the forms in which it is really saved."""

import collections
import csv
import gzip
import io
import itertools
import json
import os
import random
import re
import threading
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pyarrow.parquet
import pytest
from conftest import refused

from jaxrat import JaxratError
from jaxrat.data.new_inputs import text_examples
from jaxrat.data.tables.columns import Columns
from jaxrat.data.tables.corpus import read_corpus
from jaxrat.data.tables.splitting import identity
from jaxrat.data.tables.streams import read_inputs
from jaxrat.data.tasks import UserDataConfig
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.data.user_data import read_user_data
from jaxrat.run.folder import read_splits, write_splits

ODD = [
    "NA",
    "null",
    'She said "très bon"; fine, then',
    "Two\nlines of café",
    '"Quoted" at first',
    "1",
]
TEXTS = ODD + [f"dish number {i} was quite {('bad', 'good')[i % 2]}" for i in range(54)]
ROWS = [(text, ("bad", "good")[i % 2]) for i, text in enumerate(TEXTS)]
HEADER = ("review", "verdict")


def delimited(rows=ROWS, header=HEADER, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n"} | dialect).writerows(
        [header, *rows][not header :]
    )
    return stream.getvalue()


def saved(content, name="in.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def workbook(name="in.xlsx", **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


def zipped(member, content):
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.writestr(member, content)
    return "in.zip"


def read(train, *, dev=None, test=None, columns=None, **options):
    sources = {"train": train, "dev": dev, "test": test}
    sources = {name: source for name, source in sources.items() if source is not None}
    named = {f"{role}_column": name for role, name in (columns or {}).items()}
    return read_corpus(sources, UserDataConfig(**named, **options))[0]


def notes(corpus):
    return "\n".join(corpus.notes)


def everything(corpus):
    return [example for split in corpus.splits.values() for example in split]


def parquet(frame):
    frame.to_parquet("in.parquet")
    return "in.parquet"


CLEAN = delimited()
FRAME = pandas.DataFrame(ROWS, columns=HEADER)
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SPELLED = [(t, {3: f" {y.upper()}", 8: f"{y.title()} "}.get(i, y)) for i, (t, y) in enumerate(ROWS)]
SAME = {
    "bom": lambda: saved(CLEAN.encode("utf-8-sig")),
    "utf-16": lambda: saved(delimited(delimiter="\t").encode("utf-16"), "in.txt"),
    "windows-1252": lambda: saved(CLEAN.encode("cp1252")),
    "crlf": lambda: saved(delimited(lineterminator="\r\n")),
    "cr": lambda: saved(delimited(lineterminator="\r", quoting=csv.QUOTE_ALL)),
    "totals": lambda: saved(CLEAN + "Total,60\n"),
    "errors": lambda: saved(CLEAN + "so so,#N/A\n"),
    "uneven keys": lambda: [*RECORDS[:-1], {k.title(): v for k, v in RECORDS[-1].items()}],
    "semicolons": lambda: saved(delimited(delimiter=";")),
    "declared": lambda: saved("sep=|\n" + delimited(delimiter="|")),
    "all quoted": lambda: saved(delimited(quoting=csv.QUOTE_ALL)),
    "tsv": lambda: saved(delimited(delimiter="\t"), "in.tsv"),
    "title": lambda: saved("Reviews, as of May\n\n" + CLEAN),
    "padded title": lambda: saved("Our reviews;\n;\n" + delimited(delimiter=";")),
    "empty rows": lambda: saved(CLEAN.replace("\ndish number 7", "\n\n,\ndish number 7") + ",\n\n"),
    "empty columns": lambda: saved(delimited([(*row, "", "") for row in ROWS], (*HEADER, "", ""))),
    "no header": lambda: saved(delimited(header=())),
    "header again": lambda: saved(delimited([*ROWS[:9], HEADER, *ROWS[9:]])),
    "spellings": lambda: saved(delimited(SPELLED)),
    "pandas index": lambda: saved(FRAME.to_csv()),
    "gzip": lambda: saved(gzip.compress(CLEAN.encode()), "in.csv.gz"),
    "jsonl": lambda: saved("\n\n".join(map(json.dumps, RECORDS)), "in.jsonl"),
    "xlsx": lambda: workbook(reviews=[["Our reviews"], [], HEADER, *ROWS[:5], [], *ROWS[5:]]),
    "parquet": lambda: parquet(FRAME),
    "json": lambda: saved(json.dumps(RECORDS, indent=1), "in.json"),
    "json in a line": lambda: saved(json.dumps(RECORDS), "in.jsonl"),
    "json wrapped": lambda: saved(json.dumps({"version": 1, "data": RECORDS}), "in.json"),
    "json by id": lambda: saved(json.dumps(dict(enumerate(RECORDS))), "in.json"),
    "json by column": lambda: saved(FRAME.to_json(), "in.json"),
    "json split": lambda: saved(FRAME.to_json(orient="split"), "in.json"),
    "jsonl as json": lambda: saved(FRAME.to_json(orient="records", lines=True), "in.json"),
    "jsonl as txt": lambda: saved(FRAME.to_json(orient="records", lines=True), "in.txt"),
    "csv as txt": lambda: saved(CLEAN, "in.txt"),
    "txt, no header": lambda: saved(delimited(header=()), "in.txt"),
    "zip": lambda: zipped("in.csv", CLEAN),
    "zipped json": lambda: zipped("in.json", json.dumps(RECORDS)),
    "backslashes": lambda: saved(
        delimited(quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\")
    ),
    "tabs, backslashes": lambda: saved(
        delimited(delimiter="\t", quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\")
    ),
    "title of two cells": lambda: saved("Mai,Export\n\n" + delimited(header=("Was", "Urteil"))),
    "hidden sheet": lambda: workbook(hidden=[["a", 1]], reviews=[HEADER, *ROWS]),
    "lists of one label": lambda: [{"text": text, "labels": [label]} for text, label in ROWS],
    "frame": lambda: FRAME,
    "two lists": lambda: (TEXTS, np.array([label for _, label in ROWS])),
    "columns": lambda: FRAME.to_dict("list"),
    "records": lambda: RECORDS,
    "rows": lambda: ROWS,
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_clean_files_corpus(form):
    clean, found = read(saved(CLEAN, "clean.csv")), read(SAME[form]())
    assert sorted((e.text, clean.labels[e.label]) for e in everything(clean)) == sorted(ROWS)
    assert (found.labels, found.splits) == (clean.labels, clean.splits)


def test_a_tsv_without_quoting_keeps_its_quotes():
    rows = [('"Open', "bad"), ('shut"', "good"), *ROWS[6:]]
    corpus = read(saved("".join(f"{t}\t{y}\n" for t, y in [HEADER, *rows]), "in.tsv"))
    assert sorted(e.text for e in everything(corpus)) == sorted(text for text, _ in rows)


def test_columns_are_named_loosely_or_inferred_and_printed():
    rows = [(i, "2024-05-01", *row, "xy"[i % 2]) for i, row in enumerate(ROWS)]
    file = saved(delimited(rows, ("ID", "when", "What they said", "Mood", "shop")))
    with refused(r"the label.*any of 'Mood', 'shop'.*--label_column"):
        read(file)
    found = read(file, columns={"label": " mood"})
    assert "Columns: text 'What they said', label 'Mood'." in found.notes
    assert read(file, columns={"text": "whattheysaid", "label": "5"}).labels == ("x", "y")
    with refused(r"no column 'txt'.*'ID', 'when', 'What they said'"):
        read(file, columns={"text": "txt"})


def test_rows_that_are_left_out_are_counted_with_their_lines():
    corpus = read(saved(delimited([(" ", "bad"), ("a", ""), ("b", " "), ("", ""), *ROWS])))
    assert "left out 1 row with no text (line 2)" in notes(corpus)
    assert "left out 2 rows with no label (lines 3, 4)" in notes(corpus)
    assert "left out 1 row with nothing in it (line 5)" in notes(corpus)
    gaps = pandas.DataFrame({"text": [None, "a", *TEXTS], "label": [0, np.nan, *[0, 1] * 30]})
    assert (len(everything(read(gaps))), read(gaps).labels) == (60, ("0", "1"))


def with_labels(*labels, **dialect):
    rows = [(text, labels[i % len(labels)]) for i, text in enumerate(TEXTS)]
    return saved(delimited(rows, ("text", "label"), **dialect))


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (["1.5", "-2", "3e2"], [-2, 1.5, 300]),
        (["1,5", "−2", "1.234,5"], [-2, 1.5, 1234.5]),
        (["1,234.5", "2,000", ".5", "NA"], [0.5, 1234.5, 2000]),
        (["0,125", "1,250"], [0.125, 1.25]),
    ],
)
def test_numbers_are_read_with_either_decimal_sign(labels, values):
    corpus = read(with_labels(*labels, delimiter=";"))
    found = {corpus.scale.low + corpus.scale.spread * e.label[0] for e in everything(corpus)}
    assert sorted(found) == pytest.approx(values)


def test_a_few_whole_numbers_are_classes_in_their_order_and_na_may_be_a_class():
    assert read(with_labels("10", "2", "2.0", " 1", "1E+01")).labels == ("1", "2", "10")
    assert read(with_labels("10", "2"), label_type="number").scale == (2, 10)
    assert read(with_labels("NA", "EU")).labels == ("EU", "NA")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: with_labels("ok", "OK"), "only one class"),
        (lambda: with_labels(*map(str, range(30))), "classes or amounts.*--label_type"),
        (lambda: with_labels(*(f"x{i}" for i in range(60))), "60 classes"),
        (lambda: with_labels("1,234", "5"), "line 2: '1,234' could have a decimal comma"),
        (lambda: with_labels("1.5", "2,5"), "line 3: '2,5' has a decimal comma"),
        (lambda: with_labels("two", *["1.5"] * 29), "line 2: the label 'two' is not a number"),
        (lambda: saved(delimited(ROWS[:5])), "too few rows: 5"),
        (lambda: saved(delimited(ROWS[:5] * 9)), "too few rows: 5"),
        (lambda: saved(delimited([])), "too few rows: 0"),
        (lambda: saved("\n \n"), "is empty"),
        (lambda: "absent.csv", "does not exist"),
        (lambda: saved(b"\x89PNG\r\n\x1a\n\0\0\0"), "binary data"),
        (lambda: saved(Path(workbook(a=ROWS)).read_bytes()), "binary file"),
        (lambda: saved(CLEAN, "in.xlsx"), "not a whole xlsx file"),
        (lambda: saved(CLEAN, "in.parquet"), "not a whole Parquet file"),
        (lambda: saved(CLEAN, "in.xls"), "Save it as .xlsx"),
        (lambda: workbook(a=ROWS, b=ROWS), "several sheets.*'a', 'b'"),
        (lambda: saved(CLEAN + "one, two,good\n"), "line 63: it has 3 cells"),
        (lambda: saved(CLEAN + '"open,good\nshut,bad\n'), "line 63: a cell that starts with a"),
        (lambda: saved((CLEAN * 400).encode() + b"\xe9,bad"), "line 24801: this is not utf-8"),
        (lambda: saved(delimited([("a " * 70_000, "bad"), *ROWS])), "line 2: .* 65,536 words"),
        (lambda: saved('{"text": "a"}\n[1]', "in.jsonl"), "line 2: expected one JSON object"),
        (lambda: saved(json.dumps(RECORDS, indent=0)[:40], "in.json"), "line 6: this is not one"),
        (lambda: saved("[1, 2]", "in.json"), "holds no rows"),
        (lambda: with_labels("950", "1.200"), "line 3: '1.200' could have a decimal point"),
        (lambda: [{"text": "a", "label": {"x": 1}}], "row 0: 'label' holds a list or an object"),
        (lambda: (TEXTS, ["a"]), "differ in length"),
        (lambda: TEXTS, "The task has texts, but no column of labels"),
        (lambda: {"label": ["bad", "good"] * 30}, "'label' is taken for the texts"),
        (lambda: [1, 2], "must be a path, a data frame"),
    ],
)
def test_what_cannot_be_read_is_named(make, message):
    with refused(message):
        read(make())


def test_limits_on_size_are_checked_before_and_while_reading(monkeypatch):
    monkeypatch.setattr("jaxrat.data.tables.corpus.MAX_BYTES", 1000)
    for file in (saved(b"\0" * 1001), SAME["gzip"]()):
        with refused("over the limit"):
            read(file)
    monkeypatch.setattr("jaxrat.data.text_files.LONGEST_LINE", 10)
    with refused("line 1: it is over 10 characters"):
        read(saved("a" * 11))


def test_another_encoding_and_a_sheet_can_be_named():
    file = saved(delimited([("очень вкусно", "good"), *ROWS[6:]]).encode("cp855"))
    assert "очень вкусно" in [e.text for e in everything(read(file, encoding="cp855"))]
    assert len(everything(read(workbook(a=ROWS[:30], b=[HEADER, *ROWS]), sheet="B"))) == 60


@pytest.mark.parametrize("seed", range(4))
def test_splits_are_stratified_seeded_and_share_no_text(seed):
    rng = random.Random(seed)
    rows = [(f"text {i}", "a" if i % 10 else "b") for i in range(1000)]
    rows += [(text.upper() + " ", label) for text, label in rng.choices(rows, k=200)]
    corpus = read(rows, split_seed=seed)
    assert "Duplicates: 200 rows" in notes(corpus)
    homes = {name: set(map(identity, split)) for name, split in corpus.splits.items()}
    assert sum(map(len, homes.values())) == 1000
    totals = collections.Counter(example.label for example in everything(corpus))
    for name in ("dev", "test"):
        counts = collections.Counter(example.label for example in corpus.splits[name])
        assert counts == {label: round(total / 10) for label, total in totals.items()}
    again = read(rng.sample(rows, len(rows)), split_seed=seed)
    assert set(map(identity, again.splits["test"])) == homes["test"]
    assert set(map(identity, read(rows, split_seed=9).splits["test"])) != homes["test"]


def test_given_splits_are_kept_and_their_texts_leave_train():
    corpus = read(ROWS[:50], test=ROWS[46:])
    assert [e.text for e in corpus.splits["test"]] == TEXTS[46:]
    assert sorted(e.text for n in ("train", "dev") for e in corpus.splits[n]) == sorted(TEXTS[:46])
    assert "Left out of train: 4 rows" in notes(corpus)
    with refused("dev data, row 0: the class 'meh' is in no training row"):
        read(ROWS, dev=[("so so", "meh")])


def test_a_stray_class_stays_in_train_and_is_pointed_out():
    assert "not scored: 'goood'" in notes(read([*ROWS, ("nice", "goood")]))


@pytest.mark.parametrize(
    "spans",
    ["[[2, 5], [7, 8]]", "2-5; 7-8", "[(2, 8)]", [{"start": 3, "end": 11}], np.array([[2, 9]])],
)
def test_character_spans_become_tokens(spans):
    rows = [{"text": "😀 good film!", "label": "good", "rationale": spans}]
    corpus = read(rows + [{"text": text, "label": label} for text, label in ROWS])
    [marked] = [example for example in everything(corpus) if example.evidence is not None]
    assert marked.rationale == (False, True, True, False)


@pytest.mark.parametrize(
    "spans", ["[[0, 99]]", "[[3, 1]]", "[[0.5, 2]]", "[2, 2]", "[[0, Infinity]]"]
)
def test_bad_spans_are_named(spans):
    with refused(r"row 0: the (span|rationale)"):
        read([{"text": "good", "label": 1, "why": spans}], columns={"rationale": "why"})


def test_pairs_are_found_by_their_names():
    corpus = read([{"sentence1": t, "sentence2": "So.", "label": y} for t, y in ROWS])
    assert {example.sides for example in everything(corpus)} == {(text, "So.") for text in TEXTS}


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Cafe\u0301 naïve", ["Cafe\u0301", "naïve"]),
        ("这部iPhone很好。", ["这", "部", "iPhone", "很", "好", "。"]),
        ("すごいカメラ", list("すごいカメラ")),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा"]),
        ("좋은 영화", ["좋은", "영화"]),
        ("ok👍🏽👨‍👩‍👧🇫🇷🇩🇪1️⃣", ["ok", "👍🏽", "👨‍👩‍👧", "🇫🇷", "🇩🇪", "1️⃣"]),
    ],
)
def test_offsets_hold_in_every_script(text, tokens):
    assert [text[start:end] for start, end in tokenize(text)] == tokens


def to_explain(name, paired=False, trained=None, **given):
    given, trained = Columns(**given), Columns(trained)
    reading = given.reading(print, None, None, *trained)
    return [row.input for row in read_inputs(Path(name), paired, given, trained, reading)]


@pytest.mark.parametrize("form", SAME)
def test_every_row_that_training_reads_is_explained_in_order(form):
    more = ("totals", "errors", "empty rows", "header again", "xlsx")
    if isinstance(file := SAME[form](), str):
        found = to_explain(file, trained="review")
        assert ([text for text in found if text in TEXTS] if form in more else found) == TEXTS


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('text\ngood, very\n\n"a, b"\n\n', ["good, very", "", "a, b"]),
        (",review\n0,Fine\n  \n1,Bad\n", ["Fine", "Bad"]),
        ('text\nfine\n""\n', ["fine", ""]),
        ("id,text\n1,\n\n,\n3,NA\n,\n", ["", "", "NA"]),
        ("A truly fine meal.\nNot so good, sadly\n", ["A truly fine meal.", "Not so good, sadly"]),
    ],
)
def test_empty_texts_keep_their_place(content, texts):
    assert to_explain(saved(content)) == texts


def test_a_first_row_that_may_be_a_text_is_not_guessed_at():
    file = saved("our notes\ngood soup\n")
    with pytest.raises(
        JaxratError, match="line 1: cannot tell whether 'our notes' is a header or data"
    ):
        to_explain(file)
    assert to_explain(file, text="1") == ["our notes", "good soup"]
    assert (
        to_explain(file, text="Our Notes") == to_explain(file, trained="our notes") == ["good soup"]
    )


@pytest.mark.parametrize(
    "content", ["Great\nThe food was bad.\n", "a1,Great film\na2,So very bad\n"]
)
def test_no_row_is_taken_for_a_header_without_a_reason(content):
    with refused("cannot tell whether"):
        to_explain(saved(content))
    assert len(to_explain(saved(content), text="1")) == 2


def test_records_are_never_dropped_and_a_column_of_no_texts_is_not_explained():
    assert to_explain(saved('{"text": "a"}\n{"Text": "b"}\n{}', "in.jsonl")) == ["a", "b", ""]
    with refused("the name that training used, and no column that looks like"):
        to_explain(saved("id,sentiment\n1,good\n"), trained="review")


def test_a_file_that_is_sorted_by_label_does_not_hide_its_label():
    rows = [(f"it was dish {i}", "xy"[i // 1500], 2000 + i % 5) for i in range(3000)]
    with refused("any of 'fresh', 'year'"):
        read(saved(delimited(rows, ("text", "fresh", "year"))))


def test_a_class_with_a_columns_name_is_no_header():
    rows = [("comment" if i == 12 else label, text) for i, (text, label) in enumerate(ROWS[6:])]
    assert len(everything(read(saved(delimited(rows, ("Type", "Words")))))) == len(rows)


def test_spans_count_a_line_break_as_the_file_has_it():
    rows = [("a\r\n\r\nb c", "good", "5-6"), *((*row, "NA") for row in ROWS)]
    corpus = read(saved(delimited(rows, ("text", "label", "spans"))))
    assert [e.rationale for e in everything(corpus) if e.evidence] == [(False, True, False)]


def test_rows_that_a_stray_sign_may_have_shaped_are_pointed_out():
    found = notes(read(saved(CLEAN + "cut in\ntwo,bad\n")))
    assert "1 row with fewer cells than the header (line 63)" in found
    assert "1 row with a cell of several lines (line 5)" in found


def test_a_spreadsheets_quotes_and_last_empty_lines_are_not_part_of_a_pair():
    file = saved('"He said ""hi"""\t"Hi," he said\r\n\r\n\t\r\n', "in.txt")
    assert to_explain(file, paired=True) == [('He said "hi"', '"Hi," he said')]
    assert to_explain(saved("hypothesis,premise\na,b\n"), paired=True) == [("b", "a")]


@pytest.mark.parametrize(
    ("labels", "label_type"),
    [
        (("007", "07", "7", "010"), None),
        (("1.1", "1.10", "1.2"), "class"),
        (("1", "2", "None"), "class"),
        (("1000", "1e3"), None),
        (("bad", "bad."), "class"),
        (("C", "C#", "C++"), None),
        (("A", "A+", "A-"), None),
        (("1", "1,5", "2", "2,5", "5"), "class"),
        (("Lyon, France", "Paris, France", "Rome"), None),
        (("card", "card payment", "payment"), None),
    ],
)
def test_labels_are_kept_as_typed(labels, label_type):
    assert read(with_labels(*labels), label_type=label_type).labels == labels


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1.1", "1.10"], "line 3: '1.10' and '1.1' could be two classes, or one number"),
        (["good", "bad", "bad", "Bad."], "line 5: is 'Bad.' the same class as 'bad'"),
        (["not spam", "not spam", "not_spam"], "is 'not_spam' the same class as 'not spam'"),
    ],
)
def test_labels_that_look_alike_are_queried(labels, message):
    with refused(message):
        read(with_labels(*labels))


@pytest.mark.parametrize("label_type", [None, "multi"])
@pytest.mark.parametrize(
    "labels",
    [
        ["1", "2", "1,2"],
        ["3", "7,8,9", "8", "9", "7"],
        ["price", "taste", "Taste; price"],
        ["a|b", "b|c", "c|a"],
        ["['a']", "['b']", "['a', 'b']"],
        ["a", "b", "c", "a b", "b c", "a c"],
        [["a"], ["a", "b"]],
        ["1", "2", "3", "1,2", "2,3", "3,3"],
        ["0", "1", "2", "1,0"],
        ["1", "2", "3", "1 2"],
        ["[1]", "[2]", "[1 7]"],
    ],
)
def test_several_labels_in_a_cell_are_each_a_label(labels, label_type):
    rows = [{"text": text, "label": labels[i % len(labels)]} for i, text in enumerate(TEXTS)]
    if label_type is None and all(re.fullmatch(r"\d(,\d)?", str(cell)) for cell in labels):
        with refused("could be several labels.*--label_type=multi.*--label_type=number"):
            read(rows)
        return
    corpus, cells = read(rows, label_type=label_type), {row["text"]: row["label"] for row in rows}
    for example in everything(corpus):
        found = {name.lower() for name in itertools.compress(corpus.labels, example.label)}
        assert found == set(re.findall(r"\w+", str(cells[example.text]).lower()))


TAGS = [["late", "price"][: i % 3] if i % 4 else ["price"] for i in range(len(TEXTS))]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (lambda tags: {"tags": tags}, {}),
        (lambda tags: {"tags": str(tags)}, {}),
        (lambda tags: {"tags": "; ".join(tags) or "[]"}, {}),
        (lambda tags: {"tags": "、".join(tags) or "None"}, {}),
        (lambda tags: {"tags": str(tuple(tags))}, {}),
        (lambda tags: {"tags": str(set(tags))}, {}),
        (lambda tags: {name: int(name in tags) for name in ("late", "price", "never")}, {}),
        (lambda tags: {name: name in tags for name in ("late", "price", "never")}, {}),
        (lambda tags: {name: "NY"[name in tags] for name in ("late", "price", "never")}, {}),
        (lambda tags: {n: "x" * (n in tags) for n in ("late", "price")}, {"label_type": "multi"}),
        (
            lambda tags: {"label": 1, **{name: 1.0 * (name in tags) for name in ("late", "price")}},
            {"label_column": "Late, price"},
        ),
    ],
)
def test_every_form_of_several_labels_gives_the_same_rows(cells, options):
    corpus = read(
        [{"text": t} | cells(tags) for t, tags in zip(TEXTS, TAGS, strict=True)], **options
    )
    assert corpus.labels == ("late", "price")
    found = {e.text: list(itertools.compress(corpus.labels, e.label)) for e in everything(corpus)}
    assert found == dict(zip(TEXTS, TAGS, strict=True))


def test_decimal_commas_are_no_labels_and_two_columns_of_0_and_1_are_queried():
    assert read(with_labels("3,4", "4", "2,7", "3,3", "2", "3", "4,2")).scale == (2, 4.2)
    with refused("--label_column=toxic,is_train if each of those is a label"):
        read([{"text": t, "toxic": i % 2, "is_train": i % 3 // 2} for i, t in enumerate(TEXTS)])


@pytest.mark.parametrize(
    "written", [list, lambda bits: list(map(bool, bits)), lambda bits: str(np.array(bits, float))]
)
def test_a_list_of_0_and_1_has_a_place_for_each_label(written):
    corpus = read(
        [{"text": t, "label": written([i % 2, 1, i % 3 // 2])} for i, t in enumerate(TEXTS)]
    )
    found = {example.text: example.label for example in everything(corpus)}
    assert [found[text] for text in TEXTS[:3]] == [(0, 1, 0), (1, 1, 0), (0, 1, 1)]


def test_a_stray_value_among_0_and_1_is_named():
    rows = [{"text": t, "a": i % 2, "b": 7 if i == 9 else i % 3 // 2} for i, t in enumerate(TEXTS)]
    with refused("row 9: 'b' holds '7', and not 0 or 1"):
        read(rows, label_column="a,b")
    rows = [row | {"c": ("0E+00", "1.00")[i % 2]} for i, row in enumerate(rows)]
    with refused("row 9: 'b' holds '7', and not 0 or 1"):
        read(rows)
    found = {e.text: e.label for e in everything(read(rows[:9] + rows[10:]))}
    assert [found[text] for text in TEXTS[:3]] == [(0, 0, 0), (1, 0, 1), (0, 1, 0)]


@pytest.mark.parametrize("written", [list, ", ".join])
def test_lookalikes_among_several_labels_are_queried(written):
    tags = [["joy"], ["joy", "fear"], ["fear"]] * len(TEXTS)
    tags[7] = ["fear", "joy."]
    rows = [{"text": text, "label": written(own)} for text, own in zip(TEXTS, tags, strict=False)]
    with refused("row 7: is 'joy.' the same class as 'joy'.*--label_type=multi"):
        read(rows)
    assert read(rows, label_type="multi").labels == ("fear", "joy", "joy.")


def test_chinese_and_japanese_are_split_into_words_and_keep_their_marks(tmp_path):
    text = "味道不错，ラーメンを食べました"
    rows = [{"text": f"{text} {i}", "label": i % 2, "rationale": "[[0, 1]]"} for i in range(30)]
    corpus = read(rows).named()
    example = corpus.splits["train"][0]
    assert example.tokens[:-1] == ["味道", "不错", "，", "ラーメンを", "食べました"]
    assert example.evidence == ((0, 1),)
    assert read(rows, segment_words=False).splits["train"][0].tokens[:2] == ["味", "道"]
    write_splits(corpus, tmp_path / "splits.jsonl")
    again = read_splits(tmp_path / "splits.jsonl", corpus.labels, corpus.fingerprint())
    assert again.splits == corpus.splits


@pytest.mark.parametrize(
    ("labels", "label_type"),
    [
        (["1", "2", "1,3", "2,4"], "number"),
        (["clean", "toxic", "toxic,insult", "toxic,obscene"], "class"),
        (["Yes", "No", "Yes, definitely"], "class"),
    ],
)
def test_what_may_be_several_labels_is_queried(labels, label_type):
    with refused(f"several labels.*--label_type={label_type}"):
        read(with_labels(*labels))
    corpus = read(with_labels(*labels), label_type=label_type)
    assert len({example.label for example in everything(corpus)}) == len(labels)


def test_folders_of_splits_are_known_by_their_last_word_and_share_an_encoding():
    texts = [f"{'很好吃' if i else '快'}，送餐{'很' * i}快"[: 1 + 99 * i] for i in range(40)]
    for i, text in enumerate(texts):
        folder = Path("news", ("news-train", "news-test")[i >= 30], "ab"[i % 2])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{i:02}.txt").write_text(text, "gb18030")
    Path("news/docs").mkdir()
    Path("news/docs/about.txt").write_text("Some news.")
    corpus = read("news")
    assert (corpus.labels, sorted(texts_of(corpus, "test"))) == (("a", "b"), sorted(texts[30:]))
    assert sorted(e.text for e in everything(corpus)) == sorted(texts)


def test_a_split_column_that_cannot_be_used_is_pointed_out():
    assert "'split' is not used" in notes(read(with_splits(1, 2, 3)))
    assert "not used" not in notes(read(with_splits(1, 2, 3), columns={"split": "none"}))


def test_halves_with_a_decimal_comma_are_not_several_labels():
    assert read(with_labels("1", "1,5", "2", "2,5", "5")).scale == (1, 5)


@pytest.mark.parametrize("in_file", [True, False])
def test_class_labels_have_their_names_in_their_order(in_file):
    features = {"label": {"names": ["worse", "better", "unused"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"text": TEXTS, "label": [0, 1, -1] * 20}, metadata=metadata)
    pyarrow.parquet.write_table(table, "in.parquet")
    corpus = read("in.parquet" if in_file else table)
    assert corpus.labels == ("worse", "better")
    expected = {text: i % 3 for i, text in enumerate(TEXTS) if i % 3 < 2}
    assert {e.text: e.label for e in everything(corpus)} == expected


def with_splits(train, dev, test, name="split"):
    marks = [train] * 40 + [dev] * 10 + [test] * 10
    return saved(delimited([(*r, m) for r, m in zip(ROWS, marks, strict=True)], (*HEADER, name)))


def texts_of(corpus, split):
    return [example.text for example in corpus.splits[split]]


@pytest.mark.parametrize(
    "marks",
    [
        ("train", "dev", "test"),
        ("Training", "VAL", " Test ", "Set"),
        ("", "validation", "testing", "data_split"),
    ],
)
def test_a_split_column_is_used(marks):
    corpus = read(with_splits(*marks))
    assert [texts_of(corpus, split) for split in corpus.splits] == [
        TEXTS[:40],
        TEXTS[40:50],
        TEXTS[50:],
    ]


def test_a_split_that_the_column_lacks_comes_from_train_and_a_file_replaces_one():
    corpus = read(with_splits("train", "train", "test"))
    assert texts_of(corpus, "test") == TEXTS[50:]
    assert sorted(texts_of(corpus, "train") + texts_of(corpus, "dev")) == sorted(TEXTS[:50])
    corpus = read(
        with_splits("train", "valid", "test"), test=[{"review": "new", "verdict": "good"}]
    )
    assert [texts_of(corpus, split) for split in corpus.splits] == [
        TEXTS[:40],
        TEXTS[40:50],
        ["new"],
    ]
    assert "left out 10 rows of test, for `test_file`" in notes(corpus)
    with refused(r"line 43: the split 'tset' .* --split_column=none"):
        read(with_splits("train", "tset", "test"))
    with refused(r"no row .* that 'split' assigns to train"):
        read(with_splits("dev", "dev", "test"))


@pytest.mark.parametrize(
    ("marks", "named"),
    [(("train", "dev", "test"), "none"), (("test",) * 3, None), ((0, 1, 2), None)],
)
def test_a_column_that_is_ignored_or_parts_nothing_leaves_the_split_as_it_was(marks, named):
    assert read(with_splits(*marks), columns={"split": named}).splits == read(ROWS).splits


@pytest.mark.parametrize(
    "make", [lambda: with_labels("1", "2", "NA"), lambda: with_splits("train", "dev", "test")]
)
def test_the_settings_that_were_found_read_the_same_corpus_again(make):
    settled, corpus, _ = read_user_data({"task": make()}, {})
    assert read_user_data(settled, {})[1].splits == corpus.splits


@pytest.mark.parametrize("split", [False, True])
def test_a_folder_per_class(split):
    for i, (text, label) in enumerate(ROWS):
        folder = Path("mail", ("train", "test")[i >= 50] * split, label)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{i:02}.txt").write_text(text + "\n", ("utf-8", "utf-16")[i % 3 == 0])
        (folder / ".DS_Store").write_bytes(b"\0")
    Path("mail/README").write_text("Some mail.")
    _, corpus, _ = read_user_data({"task": "mail"}, {})
    assert sorted((e.text, corpus.labels[e.label]) for e in everything(corpus)) == sorted(ROWS)
    assert (sorted(texts_of(corpus, "test")) == sorted(TEXTS[50:])) == split
    assert "1 file in no class's folder (README)" in notes(corpus)
    assert sorted(to_explain("mail")) == sorted(TEXTS)
    assert to_explain(folder)[-1] == TEXTS[-1]
    with refused("needs a folder for each class"):
        read(folder)


@pytest.mark.parametrize("line", ["__label__{1} {0}", "__label__{1}\t{0}", "{0} __label__{1}"])
def test_fasttext_lines(line):
    rows = [(f"Well, {text}", label) for text, label in ROWS[6:]]
    file = saved("".join(line.format(*row) + "\n" for row in rows), "in.train")
    assert read(file).splits == read(rows).splits
    assert (read(file).labels, to_explain(file)) == (("bad", "good"), [text for text, _ in rows])
    lines = "".join(f"__label__a {'__label__b ' * (i % 2)}soup {i}\n" for i in range(40))
    assert {e.label for e in everything(read(saved(lines, "in.txt")))} == {(1, 0), (1, 1)}


@pytest.mark.parametrize(
    ("written", "text"), [(r'"C:\new \"a\", \\"', 'C:\\new "a", \\'), (r'"a \""b\"', 'a \\"b\\')]
)
def test_a_backslash_escapes_only_where_the_file_needs_it(written, text):
    assert to_explain(saved(f"text,label\n{written},good\n")) == [text]


def test_stray_quotes_in_an_unquoted_tsv_join_no_rows_beside_a_backslash():
    texts = [r'"it starts \"here\" and', "the plot is thin", 'it ends here"']
    file = saved("text\tlabel\n" + "".join(f"{text}\tgood\n" for text in texts), "in.tsv")
    assert to_explain(file) == texts


TOKENS = ["isn't", "U.S.", "", "good!"]


@pytest.mark.parametrize(
    ("tokens", "mask"),
    [
        (TOKENS, [0, 1, 0, 1]),
        (np.array(TOKENS), np.array([0.0, 1.0, 0.0, 1.0])),
        (TOKENS, ["0", "1", "0", "1"]),
        (TOKENS, [False, True, False, True]),
        (TOKENS, [[0, 1, 0, 1], [1, 1, 0, 0], [0, 0, 0, 1]]),
        (str(TOKENS), "[0, 1, 0, 1]"),
        ("isn't U.S.  good!", "0 1 1"),
    ],
)
def test_token_lists_keep_their_tokens_and_masks_are_gold(tokens, mask):
    as_given = str if isinstance(tokens, str) else list
    rows = [(tokens, 0, mask), *((as_given([text]), i % 2, None) for i, text in enumerate(TEXTS))]
    corpus = read(pandas.DataFrame(rows, columns=["text", "label", "rationale"]))
    [marked] = [example for example in everything(corpus) if example.evidence]
    assert (marked.tokens, marked.rationale) == (["isn't", "U.S.", "good!"], (False, True, True))
    write_splits(corpus, Path("splits.jsonl"))
    again = read_splits(Path("splits.jsonl"), corpus.labels, corpus.fingerprint())
    assert again.splits == corpus.splits


def test_token_lists_are_explained_as_they_are_and_their_masks_must_fit():
    texts = [*to_explain(saved(json.dumps({"tokens": TOKENS}), "in.jsonl")), TOKENS]
    assert [e.tokens for e in text_examples(texts)] == [["isn't", "U.S.", "good!"]] * 2
    for mask, message in (
        ([0, 1], "2 values, but the text has 4"),
        ([[0, 2]], "a 0 or 1 for each"),
    ):
        with refused(f"row 0: .*{message}"):
            read([{"text": TOKENS, "label": 1, "rationale": mask}])


def test_a_spreadsheets_errors_and_unsaved_formulas_are_no_texts():
    file = workbook(a=[HEADER, ("#NAME?", "bad"), *ROWS])
    assert (read(file).splits, to_explain(file)) == (read(ROWS).splits, ["", *TEXTS])
    file = workbook(a=[(*HEADER, "id"), *((*row, "=1+1") for row in ROWS)])
    assert read(file).splits == read(ROWS).splits
    file = workbook(a=[HEADER, *ROWS, ("=A2", "bad")])
    for reader in (read, to_explain):
        with refused("row 62: 'review' holds a formula whose value"):
            reader(file)


@pytest.mark.parametrize("name", ["in.csv", "in.txt"])
def test_a_text_that_is_a_columns_name_hides_no_row_above_it(name):
    texts = ["The soup was cold and the bread was stale.", "I loved it.", "text", "So dull."]
    assert to_explain(saved("\n".join(texts), name), trained="text") == texts


@pytest.mark.parametrize(
    "texts",
    [["Good, really"] * 12, ["It cost 1,000", "Not 2,000"], ["a\tb"], ["[deleted]", "{sic}"]],
)
def test_plain_lines_stay_whole(texts):
    assert to_explain(saved("\n".join(texts), "in.txt")) == texts


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="It needs a named pipe.")
def test_a_pipe_is_read_like_a_file():
    os.mkfifo("pipe")
    threading.Thread(target=saved, args=(CLEAN, "pipe"), daemon=True).start()
    assert to_explain("pipe") == TEXTS
