"""The Stanford Sentiment Treebank (Socher et al., 2013): whole sentences, from the PTB trees."""

import re
from pathlib import Path

from jaxrat.core.examples import SPLITS, Corpus, Example, from_tokens
from jaxrat.data.downloads import Download, fetch_members
from jaxrat.data.text_files import TextFile
from jaxrat.errors import warn

ARCHIVE = Download(
    "https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip",
    sha256="5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc",
)
_SIZES = {"train": 8544, "dev": 1101, "test": 2210}
LABELS = ("very negative", "negative", "neutral", "positive", "very positive")
_BRACKETS = {"-LRB-": "(", "-RRB-": ")"}
# Matches a leaf with its word, a phrase's opening, its closing, or any other character.
_PART = re.compile(r"\([0-4]\s+([^()\s][^()]*)\)|(\([0-4](?=[\s(]))|(\))|\S")


def load_sst(data_dir: Path) -> Corpus:
    paths = [f"trees/{name}.txt" for name in SPLITS]
    files = dict(zip(SPLITS, fetch_members(ARCHIVE, data_dir / "sst", paths), strict=True))
    splits = {name: _read_trees(file) for name, file in files.items()}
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
    """Loads the treebank in two classes, without its neutral sentences."""
    splits = {
        name: [e._replace(label=int(e.label in (3, 4))) for e in examples if e.label != 2]
        for name, examples in load_sst(data_dir).splits.items()
    }
    return Corpus(("negative", "positive"), splits)


def _read_trees(file: TextFile) -> list[Example]:
    examples = []
    for number, line in file.lines():
        if tree := line.strip():
            if not (words := _words(tree)):
                raise file.error(
                    number,
                    "this is not a whole tree with labels from 0 to 4. "
                    "The file is cut short or damaged: fetch it again.",
                )
            tokens = (_BRACKETS.get(word, word.replace("\\", "")) for word in words)
            examples.append(from_tokens(tokens, int(tree[1])))
    if not examples:
        raise file.error(1, "the file holds no trees. Fetch it again.")
    return examples


def _words(tree: str) -> list[str] | None:
    """Returns the words of a tree, or None if it is not well formed."""
    words, depth = [], 0
    for part in _PART.finditer(tree):
        word, opening, closing = part.groups()
        if word:
            words.append(word.strip())
        elif opening or closing:
            depth += 1 if opening else -1
        else:
            return None
        if depth <= 0 and part.end() < len(tree):
            return None
    return words if depth == 0 else None
