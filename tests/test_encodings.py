"""Tests the encodings of the files that are read, and of those written for spreadsheets."""

import csv
import gzip
import io
import json
import zipfile
from pathlib import Path

import pytest
from conftest import refused, write_file

from jaxrat import JaxratWarning
from jaxrat.data.tables.sources import open_file
from jaxrat.data.tables.table import ReadOptions
from jaxrat.data.text_files import TextFile
from jaxrat.pretrained.embeddings import read_vectors
from jaxrat.report.explanation import Explanation

RUSSIAN = "Очень вкусный суп, но официант был грубый и мы долго ждали счёт"
POLISH = "Świetna zupa, ale kelner był niemiły i długo czekaliśmy na gorącą herbatę"
JAPANESE = "スープはとても美味しかったですが、店員の態度が悪くて残念でした"
GERMAN = "Die Suppe war schön heiß, aber für die Größe ist das Menü zu teuer"


def texts_in(name):
    notes = []
    rows = list(open_file(Path(name), ReadOptions({"text": 2}, notes.append)).rows)
    return [row.text(0) for row in rows], " ".join(notes)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *((encoding, RUSSIAN) for encoding in ("cp1251", "koi8-r", "cp866", "utf-16-le")),
        *((encoding, POLISH) for encoding in ("iso8859-2", "cp1250", "utf-32")),
        *((encoding, JAPANESE) for encoding in ("shift_jis", "euc-jp")),
        *(("cp1252", text) for text in (GERMAN, "full of clichés", "it cost 500£", "well…")),
        ("mac-roman", GERMAN),
        ("gbk", "汤很好喝，但是服务员的态度很差，我们等了很长时间"),
        ("big5", "湯很好喝，但是服務員的態度很差，我們等了很長時間"),
        ("euc-kr", "국물은 정말 맛있었지만 직원이 불친절하고 오래 기다렸습니다"),
        ("cp1254", "Çorba çok güzeldi ama garson kabaydı ve hesabı beklemiştik, değil mi"),
        ("cp1252", "It’s a “fine” café"),
        ("utf-8", '<meta charset="iso-8859-1"> très bon'),
    ],
)
def test_the_encoding_is_found(encoding, text):
    Path("in.tsv").write_bytes(("text\tlabel\n" + f"{text}\tgood\n" * 3).encode(encoding))
    assert texts_in("in.tsv")[0] == [text] * 3


@pytest.mark.parametrize("name", ["in.tsv", "in.tsv.gz", "in.tsv.zip"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_letters_that_come_late_in_a_packed_file_count(name, encoding):
    content = ("text\tlabel\n" + f"{'plain ' * 999}\ta\n" * 50 + f"{RUSSIAN}\tb\n").encode(encoding)
    Path(name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    if name.endswith("zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("in.tsv", content)
    texts, notes = texts_in(name)
    assert texts[-1] == RUSSIAN
    assert ("read as cp1251: 'Очень вкусный суп,'" in notes) == (encoding == "cp1251")


@pytest.mark.parametrize("text", [RUSSIAN, JAPANESE, GERMAN])
def test_one_bad_byte_does_not_make_garbage_of_a_utf_8_file(text):
    rows = f"{text}\tgood\n".encode() * 3
    Path("in.tsv").write_bytes(b"text\tlabel\n" + rows + b"caf\xe9\tbad\n" + rows)
    with refused("partly UTF-8"):
        texts_in("in.tsv")


def test_a_cut_word_costs_a_vector_file_only_that_word():
    Path("v.vec").write_bytes("суп".encode()[:-1].join([b"2 2\n", " 1 2\ncafé 3 4\n".encode()]))
    with pytest.warns(JaxratWarning, match="not UTF-8: 1, first at line 2"):
        vectors = read_vectors(TextFile(Path("v.vec")), (), leading=9)
    assert {word: list(vector) for word, vector in vectors.items()} == {"café": [3, 4]}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("text", ["a;=1+1", 'a, b;"@x', "a\t+1", "é, b\n-2+3", "a; =1", "=1;=2"])
def test_no_cell_is_a_formula_whatever_the_list_separator(text, delimiter):
    fields = text, text, {text: 1.0}, [text], [(0, len(text))], [1.0], [True]
    write_file([Explanation(*fields)], Path("out.csv"))
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbftext,")
    written = Path("out.csv").read_text("utf-8-sig")
    cells = [cell for row in csv.reader(io.StringIO(written), delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    assert json.loads(next(csv.DictReader(io.StringIO(written)))["tokens"]) == [text]
