"""Yelp Review Polarity (Zhang, Zhao and LeCun, 2015)."""

import csv
import heapq
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxrat.core.examples import Corpus, Example
from jaxrat.data import text_files
from jaxrat.data.datasets.preparation import cut_texts, size_notes, split_off_dev
from jaxrat.data.downloads import Download, fetch_members
from jaxrat.data.text_files import TextFile
from jaxrat.errors import JaxratError

ARCHIVE = Download(
    "https://s3.amazonaws.com/fast-ai-nlp/yelp_review_polarity_csv.tgz",
    sha256="528f22e286cad085948acbc3bea7e58188416546b0e364d0ae4ca0ce666abe35",
)
MAX_TRAINING_REVIEWS = 100_000
_LABELS = {"1": 0, "2": 1}
_FILES = ("train.csv", "test.csv")
_FORM = 'Each row must be "1" or "2", a comma and the quoted review, with no header.'
# The reviews still have the escapes of the JSON that they came from.
_ESCAPE = re.compile(r'\\[nrt"\\]|(?:\\u[0-9a-fA-F]{4})+')
_ESCAPED = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\"": '"', r"\\": "\\"}

_Review = tuple[int, str]  # The label, and the review as it is written in the file.


def load_yelp(data_dir: Path) -> Corpus:
    train_file, test_file = fetch_members(ARCHIVE, data_dir / "yelp_review_polarity_csv", _FILES)
    (sample, count), test_rows = _sample(_read_reviews(train_file)), list(_read_reviews(test_file))
    train, test = (
        [Example(_ESCAPE.sub(_unescape, text), (), label) for label, text in rows]
        for rows in (sample, test_rows)
    )
    notes = size_notes((count, len(test)), (560_000, 38_000), "reviews")
    if len(train) < count:
        notes += (f"Train and dev are a fixed sample of {len(train):,} of the {count:,} reviews.",)
    splits, cuts = cut_texts(split_off_dev(train, test))
    return Corpus(("negative", "positive"), splits, (*notes, *cuts))


def _sample(rows: Iterator[_Review]) -> tuple[list[_Review], int]:
    """Returns a fixed sample in order, and the number of rows. Other rows are not kept."""
    rng, places = np.random.RandomState(0), itertools.count()
    kept = heapq.nlargest(MAX_TRAINING_REVIEWS, ((rng.rand(), next(places), row) for row in rows))
    return [row for _, _, row in sorted(kept, key=lambda entry: entry[1])], next(places)


def _read_reviews(file: TextFile) -> Iterator[_Review]:
    reader = csv.reader((line for _, line in file.lines(keep_ends=True)), strict=True)
    # `line` is where the row starts, since an unclosed quote shows only later.
    line, empty = 1, True
    try:
        for fields in reader:
            if any(map(str.strip, fields)):
                yield _parse_review(fields)
                empty = False
            line = reader.line_num + 1
    except csv.Error as error:
        raise file.error(line, f"the row is cut short or is not CSV ({error}). {_FORM}") from error
    except text_files.Malformed as error:
        raise file.error(line, f"{error} {_FORM}") from error
    if empty:
        raise JaxratError(f"{file} holds no reviews. Fetch it again.")


def _parse_review(fields: list[str]) -> _Review:
    if len(fields) != 2:
        raise text_files.Malformed(
            f"expected 2 fields, but found {text_files.json_excerpt(fields)}."
        )
    label, text = fields
    if label.strip() not in _LABELS:
        raise text_files.Malformed(f"the class is {text_files.json_excerpt(label)}.")
    if not text.strip():
        raise text_files.Malformed("the review is empty.")
    return _LABELS[label.strip()], text


def _unescape(match: re.Match[str]) -> str:
    """Decodes an escape. A lone surrogate is replaced, since no report could hold it."""
    code = match[0].replace(r"\u", "")
    return _ESCAPED.get(match[0]) or bytes.fromhex(code).decode("utf-16-be", errors="replace")
