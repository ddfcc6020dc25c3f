"""The Stanford Sentiment Treebank (Socher et al., 2013): whole sentences, from the PTB trees."""

import re
from collections.abc import Iterator
from pathlib import Path

from jaxrat.core.examples import SPLITS, Corpus, Example, from_tokens
from jaxrat.data.io.downloads import Download, fetch_members
from jaxrat.data.io.lines import TextFile
from jaxrat.errors import warn

ARCHIVE = Download(
    "https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip",
    sha256="5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc",
)
_SIZES = {"train": 8544, "dev": 1101, "test": 2210}
LABELS = ("very negative", "negative", "neutral", "positive", "very positive")
_BRACKETS = {"-LRB-": "(", "-RRB-": ")"}
# A leaf with its label and word, the opening of a phrase, its closing, or anything else.
_PART = re.compile(r"\(([0-4])\s+([^()\s][^()]*)\)|(\([0-4](?=[\s(]))|(\))|\S")

Leaves = list[tuple[str, int]]  # Each word, with its own label.


def load_sst(data_dir: Path) -> Corpus:
    files = _find_files(data_dir / "sst")
    splits = {name: read_trees(files[name]) for name in SPLITS}
    genuine = any(len(splits[name]) == _SIZES[name] for name in SPLITS)
    for name, examples in splits.items():
        if genuine and len(examples) < _SIZES[name]:
            raise files[name].error(
                len(examples),
                f"the file ends here, but the treebank's has {_SIZES[name]:,} trees. "
                "Fetch it again. To train on fewer, use `max_examples`.",
            )
        if len(examples) != _SIZES[name]:
            warn(
                f"{files[name]} has {len(examples):,} trees where the treebank has "
                f"{_SIZES[name]:,}. Results will not compare with published ones."
            )
    return Corpus(LABELS, splits)


def load_sst2(data_dir: Path) -> Corpus:
    """The treebank without its neutral sentences, in two classes."""
    splits = {
        name: [e._replace(label=int(e.label in (3, 4))) for e in examples if e.label != 2]
        for name, examples in load_sst(data_dir).splits.items()
    }
    return Corpus(("negative", "positive"), splits)


def word_sentiments(data_dir: Path, split: str) -> list[list[str]]:
    """The label that the treebank gives each word of each sentence."""
    trees = _trees(_find_files(data_dir / "sst")[split])
    return [[LABELS[label] for _, label in leaves] for _, leaves in trees]


def read_trees(file: TextFile) -> list[Example]:
    examples = [
        from_tokens((_BRACKETS.get(word, word.replace("\\", "")) for word, _ in leaves), label)
        for label, leaves in _trees(file)
    ]
    if not examples:
        raise file.error(1, "the file holds no trees. Fetch it again.")
    return examples


def _trees(file: TextFile) -> Iterator[tuple[int, Leaves]]:
    for number, line in file.lines():
        if tree := line.strip():
            leaves = _leaves(tree)
            if leaves is None:
                raise file.error(
                    number,
                    "this is not a whole tree with labels from 0 to 4. "
                    "The file is cut short or damaged: fetch it again.",
                )
            yield int(tree[1]), leaves


def _leaves(tree: str) -> Leaves | None:
    """The words of one well-formed tree, or None."""
    words, depth = [], 0
    for part in _PART.finditer(tree):
        label, word, opening, closing = part.groups()
        if word:
            words.append((word.strip(), int(label)))
        elif opening or closing:
            depth += 1 if opening else -1
        else:
            return None
        if depth <= 0 and part.end() < len(tree):
            return None
    return words if words and depth == 0 else None


def _find_files(folder: Path) -> dict[str, TextFile]:
    files = fetch_members(ARCHIVE, folder, [f"trees/{name}.txt" for name in SPLITS])
    return dict(zip(SPLITS, files, strict=True))
