"""BeerAdvocate (McAuley et al., 2012), in the subsets that Lei et al. (2016) released."""

import ast
import functools
import math
import re
from pathlib import Path
from typing import Any

from jaxrat.data import records
from jaxrat.data.downloads import Download, fetch
from jaxrat.data.examples import (
    Corpus,
    Example,
    fixed_sample,
    from_sentences,
    from_tokens,
    mask_of,
    spans_of,
)
from jaxrat.data.lines import TextFile
from jaxrat.errors import JaxratError

UPSTREAM = "http://people.csail.mit.edu/taolei/beer/"
# In the order of the ratings, with the share of words that each one's gold spans cover.
ASPECTS = {"appearance": 0.18, "aroma": 0.16, "palate": 0.12, "taste": 0.28}
CHECKSUMS = {
    "annotations.json": (
        2_314_369,
        "bb7bc1746bd133ce96be4bd46c2d6eaf265ef4a93b9dee3daf363e7c378a13b0",
    ),
    "reviews.aspect0.heldout.txt.gz": (
        2_680_192,
        "c1cdef0b9e3b08eceb4dd57d87787b6523b3ddae39da9f9977a32f5c288393dd",
    ),
    "reviews.aspect1.heldout.txt.gz": (
        2_664_605,
        "d5dd1d719f80a7637316ebe41e75bb2993557f25e7ccbad5b772d5b6be4e23c4",
    ),
    "reviews.aspect2.heldout.txt.gz": (
        2_718_689,
        "8170d0c5b2804e9ed703e9541ff86319a92bb4e69c60e7c780b2e76f732f1c10",
    ),
    "reviews.aspect3.heldout.txt.gz": (
        2_604_580,
        "31affcba7488183fd420872a57d03ead532b167adf78c926772e5a22656ba312",
    ),
}
DEV_SIZE = 1000
TRAINING_WORDS = 256
# Recipes may be tuned against the gold spans of these first lines of the annotations.
TUNING_LINES = 200

Review = tuple[str, int]  # Its text and its label.


def load_beer(data_dir: Path, aspect: str, extra_data: bool) -> Corpus:
    folder, index = data_dir / "beer", list(ASPECTS).index(aspect)
    train_name, heldout_name = (_name(index, part) for part in ("train", "heldout"))
    notes = []
    # The train file is fetched first, so that a broken download cannot pass for a choice.
    if _present(folder, train_name) or not _present(folder, heldout_name):
        train = _read_reviews(_find(folder, train_name), index)
        dev = _read_reviews(_find(folder, heldout_name), index)
    else:
        train, dev = _split_heldout(_find(folder, heldout_name), index)
        notes.append(
            f"The data folder has no beer/{train_name}, so the held-out file is split: "
            f"{len(dev):,} fixed reviews are dev, and {len(train):,} are train. Published "
            "results used about eight times as many, and do not compare."
        )
    if extra_data:
        seen = {text for text, _ in train + dev}
        others = (_name(other, "heldout") for other in range(len(ASPECTS)) if other != index)
        found = {t: y for name in others for t, y in _read_reviews(_find(folder, name), index)}
        extra = [review for review in found.items() if review[0] not in seen]
        train += extra
        notes.append(
            f"Train also has {len(extra):,} reviews from the other aspects' held-out files."
        )
    notes.append(f"Training reads a review's first {TRAINING_WORDS} words. Dev and test are whole.")

    file = _find(folder, "annotations.json")
    parse = functools.partial(_annotated, index)
    test = [(n, e) for n, e in records.read_records(file, file.lines(), parse) if e.evidence]
    splits = {
        "train": [from_tokens(text.split()[:TRAINING_WORDS], label) for text, label in train],
        "dev": [from_tokens(text.split(), label) for text, label in dev],
        "test": [example for _, example in test],
        "test_head": [example for line, example in test if line <= TUNING_LINES],
        "test_tail": [example for line, example in test if line > TUNING_LINES],
    }
    return Corpus(("negative", "positive"), splits, tuple(notes))


def _name(aspect: int, part: str) -> str:
    return f"reviews.aspect{aspect}.{part}.txt.gz"


def _present(folder: Path, name: str) -> Path | None:
    return next((p for p in (folder / name, folder / name.removesuffix(".gz")) if p.exists()), None)


def _find(folder: Path, name: str) -> TextFile:
    download = Download(UPSTREAM + name, *CHECKSUMS.get(name, ()))
    return TextFile(_present(folder, name) or fetch(download, folder))


def _split_heldout(file: TextFile, aspect: int) -> tuple[list[Review], list[Review]]:
    reviews = _read_reviews(file, aspect)
    if len(reviews) <= DEV_SIZE:
        raise JaxratError(
            f"{file} has {len(reviews):,} usable reviews, and dev alone takes {DEV_SIZE:,}. "
            "Fetch it again, or put the train file beside it."
        )
    dev = fixed_sample(reviews, DEV_SIZE)
    taken = {text for text, _ in dev}
    return [review for review in reviews if review[0] not in taken], dev


def _read_reviews(file: TextFile, aspect: int) -> list[Review]:
    """The reviews whose rating is at most 0.4 or at least 0.6."""
    reviews = []
    for number, line in file.lines():
        if not line.strip():
            continue
        head, tab, text = line.partition("\t")
        ratings = [_rating(part) for part in head.split()]
        if not tab or len(ratings) != 5 or not all(0 <= rating <= 1 for rating in ratings):
            raise file.error(number, "expected five ratings from 0 to 1, a tab and the review.")
        if text.strip() and not 0.4 < ratings[aspect] < 0.6:
            reviews.append((text.strip(), int(ratings[aspect] >= 0.6)))
    return reviews


def _rating(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _annotated(aspect: int, record: Any) -> Example:
    tokens = records.field(record, "x", list)
    ratings = records.numbers(records.field(record, "y", list), "y")
    pairs = records.field(record, str(aspect), list)
    if len(ratings) != 5 or not all(0 <= rating <= 1 for rating in ratings):
        raise records.Malformed('"y" must hold five ratings from 0 to 1.')
    if not all(isinstance(token, str) and token for token in tokens):
        raise records.Malformed('"x" must hold words.')
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise records.Malformed(f'"{aspect}" must hold [start, end] pairs.')
    spans = [records.checked_span(start, end, len(tokens)) for start, end in pairs]
    example = from_sentences(_paragraphs(tokens, _source(record)), int(ratings[aspect] >= 0.6))
    # People marked sentences. Neighbouring ones are one span, as they are in a prediction.
    evidence = spans_of(mask_of(spans, len(tokens)))
    return example._replace(evidence=evidence, name=str(record.get("rid", "")))


def _source(record: dict[str, Any]) -> str:
    """The review as it was written, or nothing if the record does not have it."""
    try:
        return str(ast.literal_eval(record["raw"])["review/text"]).lower()
    except (KeyError, TypeError, ValueError, SyntaxError):
        return ""


def _paragraphs(tokens: list[str], source: str) -> list[list[str]]:
    """The tokens lost the stop at each paragraph's end. The source shows where those were."""
    paragraphs: list[list[str]] = [[]]
    position = 0
    for token in tokens:
        start = source.find(token, position, position + len(token) + 20)
        gap = source[position:start]
        if start >= 0 and (token.isalnum() or not re.search(r"\w", gap)):
            if re.search(r"[.!?\t]", gap):
                paragraphs.append([])
            position = start + len(token)
        paragraphs[-1].append(token)
    return paragraphs
