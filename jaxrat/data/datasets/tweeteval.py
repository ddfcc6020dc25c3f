"""TweetEval's emotion and hate tasks (Barbieri et al., 2020)."""

import itertools
from pathlib import Path

from jaxrat.core.examples import Corpus, Example
from jaxrat.data.datasets.preparation import size_notes
from jaxrat.data.downloads import Download, fetch
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.data.text_files import TextFile

URL = "https://raw.githubusercontent.com/cardiffnlp/tweeteval/main/datasets"
_SPLITS = {"train": "train", "dev": "val", "test": "test"}
# The SHA-256 checksum of each file.
CHECKS = {
    "emotion/train_text.txt": "2c62f67aeb3eac1aea0e5a9c3d0f4bc337992581f3f858061786a1fb4d79d95e",
    "emotion/train_labels.txt": "987e767d8679e18abdf7de37a6d2bcd0a40a296ddd704e8d515cf0e3033c8d9c",
    "emotion/val_text.txt": "e2e30c86b8cbb97944d6543aedc06eace3bb275cb2f381aba787b838b4f23ca5",
    "emotion/val_labels.txt": "313730630160b7e0a6b4235b800c76683f4aeeb72d094eb69646630cd5cfe338",
    "emotion/test_text.txt": "7e1070f5d3e3fcece5bc73680bff9981e90d8f7b2f1009bfe7a01d059d1c6091",
    "emotion/test_labels.txt": "245072348c711961785be6d395997f97cf7fcda3effeae7805664171dc75f913",
    "hate/train_text.txt": "6572bb3a42143128a5dfa99af8debeb0668e637c34b2d1e3140dac47316fe2c2",
    "hate/train_labels.txt": "4e8fde025a453a25c94632794254131dedeac4e57228ad64157c41571cc88f71",
    "hate/val_text.txt": "1ff78b1ed4c5ce43284b9eba32eb7d60c6d45d0d1b3b4d6df456ae01640764f1",
    "hate/val_labels.txt": "5092badf1a0e70036ea6264bcd0b78afc07d0f4a512fa6af34c2c4973600656b",
    "hate/test_text.txt": "bc4762876a8dd8baa55c3cd7b03108e3231a5d691e80b8b1ef97c5be31b9da9a",
    "hate/test_labels.txt": "c14adca6b3627616a835c5ccea8a1cceb0235cd79417257f093eb0e16a69c62f",
}


def load_emotion(data_dir: Path) -> Corpus:
    return _load(data_dir, "emotion", ("anger", "joy", "optimism", "sadness"), (3257, 374, 1421))


def load_hate(data_dir: Path) -> Corpus:
    return _load(data_dir, "hate", ("not-hate", "hate"), (9000, 1000, 2970))


def _load(data_dir: Path, task: str, labels: tuple[str, ...], sizes: tuple[int, ...]) -> Corpus:
    def file(split: str, kind: str) -> TextFile:
        name = f"{task}/{_SPLITS[split]}_{kind}.txt"
        download = Download(f"{URL}/{name}", CHECKS.get(name))
        return TextFile(fetch(download, data_dir / "tweeteval" / task))

    splits = {s: _read(file(s, "text"), file(s, "labels"), len(labels)) for s in _SPLITS}
    return Corpus(labels, splits, size_notes(map(len, splits.values()), sizes, "texts"))


def _read(texts: TextFile, labels: TextFile, classes: int) -> list[Example]:
    """Pairs each line of the texts with that line of the labels. Some tweets are empty."""
    examples, known = [], [str(label) for label in range(classes)]
    lines = ([line.strip() for _, line in file.lines()] for file in (texts, labels))
    for number, (text, label) in enumerate(itertools.zip_longest(*lines), 1):
        if not text and not label:
            continue
        if text is None or label is None:
            short, other = (texts, labels) if text is None else (labels, texts)
            raise short.error(number, f"the file has ended, but {other} goes on. Fetch it again.")
        if label not in known:
            raise labels.error(number, f"{label[:20]!r} is not a label from 0 to {classes - 1}.")
        examples.append(Example(text, tokenize(text), int(label)))
    return examples
