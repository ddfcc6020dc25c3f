"""BeerAdvocate (McAuley et al., 2012), in the subsets that Lei et al. (2016) released."""

import ast
import functools
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from jaxrat.core.examples import (
    Corpus,
    Example,
    Label,
    Span,
    fixed_sample,
    from_sentences,
    from_tokens,
    mask_of,
    spans_of,
)
from jaxrat.data import text_files
from jaxrat.data.downloads import Download, fetch, find_local
from jaxrat.data.text_files import TextFile
from jaxrat.errors import JaxratError, warn

UPSTREAM = "http://people.csail.mit.edu/taolei/beer/"
# The aspects in the order of the ratings, with the share of words in each one's gold spans.
ASPECTS = {"appearance": 0.18, "aroma": 0.16, "palate": 0.12, "taste": 0.28}
RATINGS = (*ASPECTS, "overall")
ALL = "all"
# The selection rates of Bastings et al. (2019), table 2, which lacks taste and all aspects.
RATING_RATES = {"appearance": 0.13, "aroma": 0.07, "palate": 0.07, "taste": 0.13, ALL: 0.3}
_HELDOUT_SUMS = (
    "c1cdef0b9e3b08eceb4dd57d87787b6523b3ddae39da9f9977a32f5c288393dd",
    "d5dd1d719f80a7637316ebe41e75bb2993557f25e7ccbad5b772d5b6be4e23c4",
    "8170d0c5b2804e9ed703e9541ff86319a92bb4e69c60e7c780b2e76f732f1c10",
    "31affcba7488183fd420872a57d03ead532b167adf78c926772e5a22656ba312",
)
CHECKSUMS = {f"reviews.aspect{i}.heldout.txt.gz": sha for i, sha in enumerate(_HELDOUT_SUMS)}
CHECKSUMS["annotations.json"] = "bb7bc1746bd133ce96be4bd46c2d6eaf265ef4a93b9dee3daf363e7c378a13b0"
DEV_SIZE = 1000
TRAINING_WORDS = 256
# Recipes may be tuned against the gold spans of these first lines of the annotations.
TUNING_LINES = 200

FiveRatings = tuple[float, ...]
Review = tuple[str, Label]
# Maps a review's five ratings to its label, or to None to leave the review out.
RatingLabeller = Callable[[FiveRatings], Label | None]


def load_beer(data_dir: Path, aspect: str, extra_data: bool) -> Corpus:
    """Loads ratings of at most 0.4 against those of at least 0.6. Test has the middle ones too."""
    index = RATINGS.index(aspect)

    def polarity(ratings: FiveRatings) -> int:
        return int(ratings[index] >= 0.6)

    def clear_polarity(ratings: FiveRatings) -> int | None:
        return None if 0.4 < ratings[index] < 0.6 else polarity(ratings)

    return _load(
        data_dir / "beer", ("negative", "positive"), index, clear_polarity, polarity, extra_data
    )


def load_beer_rating(data_dir: Path, aspect: str, extra_data: bool) -> Corpus:
    if aspect == ALL:
        return _load(data_dir / "beer", RATINGS, None, tuple, tuple, extra_data=False)
    index = RATINGS.index(aspect)

    def rating(ratings: FiveRatings) -> FiveRatings:
        return (ratings[index],)

    return _load(data_dir / "beer", (aspect,), index, rating, rating, extra_data)


def _load(
    folder: Path,
    labels: tuple[str, ...],
    aspect: int | None,
    labeller: RatingLabeller,
    test_labeller: Callable[[FiveRatings], Label],
    extra_data: bool,
) -> Corpus:
    """Loads one aspect, or all of them if `aspect` is None.

    For one aspect, only `test_paper` keeps the reviews that have no gold span.
    """
    train, dev, notes = _train_and_dev(folder, aspect, labeller)
    if extra_data:
        seen = {text for text, _ in train + dev}
        others = [other for other in range(len(ASPECTS)) if other != aspect]
        extra = [
            review for review in _pool_reviews(folder, others, labeller) if review[0] not in seen
        ]
        train += extra
        notes += [f"Train also has {len(extra):,} reviews from the other aspects' held-out files."]
    file = _find_or_fetch(folder, "annotations.json")
    parse = functools.partial(_parse_annotation, aspect, test_labeller)
    annotated = text_files.read_records(file, file.lines(), parse)
    every = dict(annotated)
    test = {line: example for line, example in every.items() if aspect is None or example.evidence}
    splits = {
        "train": [from_tokens(text.split()[:TRAINING_WORDS], label) for text, label in train],
        "dev": [from_tokens(text.split(), label) for text, label in dev],
        "test": list(test.values()),
        "test_head": [example for line, example in test.items() if line <= TUNING_LINES],
        "test_tail": [example for line, example in test.items() if line > TUNING_LINES],
        "test_paper": [
            _drop_sentence_ends(each) for line, each in every.items() if line > TUNING_LINES
        ],
    }
    cut = f"Training reads a review's first {TRAINING_WORDS} words. Dev and test are whole."
    return Corpus(labels, splits, (*notes, cut))


def _drop_sentence_ends(example: Example) -> Example:
    """Drops the sentence ends that `_split_paragraphs` restores, which the papers lacked."""
    return example._replace(text=" ".join(example.tokens))


def _train_and_dev(
    folder: Path, aspect: int | None, labeller: RatingLabeller
) -> tuple[list[Review], list[Review], list[str]]:
    """Returns the published train and dev, or else splits of the held-out files, with a note."""
    names = [_file_name(aspect, "train"), _file_name(aspect, "heldout")]
    aspects = range(len(ASPECTS)) if aspect is None else [aspect]
    has_heldout = all(_find_local(folder, _file_name(each, "heldout")) for each in aspects)
    # The train file is fetched first, so that a broken download cannot pass for a choice.
    if _find_local(folder, names[0]) or not has_heldout:
        train, dev = (_read_reviews(_find_or_fetch(folder, name), labeller) for name in names)
        return train, dev, []
    if aspect is None:
        train, dev = _split_off_dev(_pool_reviews(folder, aspects, labeller), folder)
        instead, times = "the aspects' held-out files are pooled", "six"
    else:
        heldout = _find_or_fetch(folder, names[1])
        train, dev = _split_off_dev(_read_reviews(heldout, labeller), heldout)
        instead, times = "the held-out file is split", "eight"
    note = (
        f"The data folder has no beer/{names[0]}, so {instead}: {len(dev):,} fixed reviews are "
        f"dev, and {len(train):,} are train. Published results used about {times} times as many, "
        "and do not compare."
    )
    return train, dev, [note]


def _pool_reviews(folder: Path, aspects: Iterable[int], labeller: RatingLabeller) -> list[Review]:
    """Returns the distinct reviews in these aspects' held-out files."""
    files = (_find_or_fetch(folder, _file_name(aspect, "heldout")) for aspect in aspects)
    return list({text: y for file in files for text, y in _read_reviews(file, labeller)}.items())


def _file_name(aspect: int | None, part: str) -> str:
    return f"reviews.{'260k' if aspect is None else f'aspect{aspect}'}.{part}.txt.gz"


def _find_local(folder: Path, name: str) -> Path | None:
    return find_local(folder, name, name.removesuffix(".gz"))


def _find_or_fetch(folder: Path, name: str) -> TextFile:
    download = Download(UPSTREAM + name, CHECKSUMS.get(name))
    return TextFile(_find_local(folder, name) or fetch(download, folder))


def _split_off_dev(reviews: list[Review], source: object) -> tuple[list[Review], list[Review]]:
    if len(reviews) <= DEV_SIZE:
        raise JaxratError(
            f"{source} has {len(reviews):,} usable reviews, and dev alone takes {DEV_SIZE:,}. "
            "Fetch it again, or put the train file beside it."
        )
    dev = fixed_sample(reviews, DEV_SIZE)
    taken = {text for text, _ in dev}
    return [review for review in reviews if review[0] not in taken], dev


def _read_reviews(file: TextFile, labeller: RatingLabeller) -> list[Review]:
    reviews, empty = [], []
    for number, line in file.lines():
        if not line.strip():
            continue
        head, tab, text = line.partition("\t")
        if not tab:
            raise file.error(number, "there is no tab between the ratings and the review.")
        if len(parts := head.split()) != len(RATINGS):
            raise file.error(number, f"expected five ratings before the tab, not {len(parts)}.")
        ratings = tuple(map(_parse_rating, parts))
        for name, part, rating in zip(RATINGS, parts, ratings, strict=True):
            if not 0 <= rating <= 1:
                problem = f"the {name} rating is {part[:20]!r}, but must be a number from 0 to 1."
                raise file.error(number, problem)
        if not text.strip():
            empty.append(number)
        elif (label := labeller(ratings)) is not None:
            reviews.append((text.strip(), label))
    if empty:
        warn(f"{file}: reviews with no text are left out: {len(empty):,}, from line {empty[0]:,}.")
    return reviews


def _parse_rating(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _parse_annotation(
    aspect: int | None, labeller: Callable[[FiveRatings], Label], record: Any
) -> Example:
    tokens = text_files.field(record, "x", list)
    ratings = tuple(text_files.numbers(text_files.field(record, "y", list), "y"))
    if len(ratings) != len(RATINGS) or not all(0 <= rating <= 1 for rating in ratings):
        raise text_files.Malformed('"y" must hold five ratings from 0 to 1.')
    if not all(isinstance(token, str) and token for token in tokens):
        raise text_files.Malformed('"x" must hold words.')
    example = from_sentences(_split_paragraphs(tokens, _raw_text(record)), labeller(ratings))
    evidence = None if aspect is None else _evidence(record, aspect, len(tokens))
    return example._replace(evidence=evidence, name=str(record.get("rid", "")))


def _evidence(record: Any, aspect: int, length: int) -> tuple[Span, ...]:
    pairs = text_files.field(record, str(aspect), list)
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise text_files.Malformed(f'"{aspect}" must hold [start, end] pairs.')
    spans = [text_files.checked_span(start, end, length) for start, end in pairs]
    # The annotators chose whole sentences. Adjacent ones become one span, as in a prediction.
    return spans_of(mask_of(spans, length))


def _raw_text(record: dict[str, Any]) -> str:
    """Returns the review as it was written, in lower case, or "" if the record lacks it."""
    try:
        return str(ast.literal_eval(record["raw"])["review/text"]).lower()
    except (KeyError, TypeError, ValueError, SyntaxError):
        return ""


def _split_paragraphs(tokens: list[str], source: str) -> list[list[str]]:
    """Splits the tokens at the paragraph ends in the source, whose stops the release dropped."""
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
