"""The Large Movie Review Dataset (Maas et al., 2011), from IMDB."""

import re
from pathlib import Path

from jaxrat.core.examples import Corpus, Example
from jaxrat.data.datasets.preparation import cut_texts, prepend_tokens, size_notes, split_off_dev
from jaxrat.data.downloads import Download, fetch
from jaxrat.data.text_files import incomplete_download, members
from jaxrat.errors import JaxratError

ARCHIVE = Download(
    "http://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
    sha256="c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe",
)
DEFAULT_TOKENS = ("A", "B", "C", "D")
_LABELS = {"neg": "negative", "pos": "positive"}
_REVIEW = re.compile(r"(?:.*/)?(train|test)/(neg|pos)/(\d+_\d+)\.txt")


def load_imdb(data_dir: Path) -> Corpus:
    """Loads the end of each review, where the verdict tends to be."""
    return _load(data_dir, keep_first=False)


def load_imdb_shortcut(data_dir: Path) -> Corpus:
    """Loads the start of each review after the default tokens, to which attention is limited."""
    corpus = _load(data_dir, keep_first=True)
    splits = {name: list(map(with_default_tokens, split)) for name, split in corpus.splits.items()}
    return corpus._replace(splits=splits)


def with_default_tokens(example: Example) -> Example:
    """Puts tokens in front that are the same in every text, and so say nothing of its label."""
    return prepend_tokens(example, *DEFAULT_TOKENS)


def _load(data_dir: Path, *, keep_first: bool) -> Corpus:
    archive = fetch(ARCHIVE, data_dir / "imdb")
    found: dict[str, dict[tuple[str, str], Example]] = {"train": {}, "test": {}}
    for path, content in members(archive):
        if match := _REVIEW.fullmatch(path):
            split, label, stem = match.groups()
            text, name = _decode_review(content, archive, path), f"{split}-{label}-{stem}"
            found[split][stem, label] = Example(text, (), int(label == "pos"), name=name)
    for split, reviews in found.items():
        if missing := sorted(_LABELS.keys() - {label for _, label in reviews}):
            raise incomplete_download(archive, f"reviews in aclImdb/{split}/{missing[0]}")
    train, test = ([reviews[key] for key in sorted(reviews)] for reviews in found.values())
    splits, notes = cut_texts(split_off_dev(train, test), keep_first=keep_first)
    sizes = size_notes((len(train), len(test)), (25_000, 25_000), "reviews")
    return Corpus(tuple(_LABELS.values()), splits, (*sizes, *notes))


def _decode_review(content: bytes, archive: Path, name: str) -> str:
    try:
        text = content.decode().removeprefix("\ufeff").replace("<br />", "\n")
    except UnicodeError:
        text = ""
    if "\0" in text or not text.strip():
        raise JaxratError(
            f"{archive} ({name}) is empty, or is not UTF-8 text. "
            "Delete the archive to fetch it again."
        )
    return text
