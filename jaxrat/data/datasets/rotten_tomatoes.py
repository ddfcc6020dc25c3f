"""The sentence polarity corpus of Pang and Lee (2005): snippets from Rotten Tomatoes."""

from pathlib import Path

from jaxrat.core.examples import SPLITS, Corpus, Example
from jaxrat.data.datasets.preparation import size_notes
from jaxrat.data.downloads import Download, fetch_members
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.data.text_files import UNICODE, TextFile, encoding_of
from jaxrat.errors import JaxratError

ARCHIVE = Download(
    "https://storage.googleapis.com/seldon-datasets/sentence_polarity_v1/rt-polaritydata.tar.gz",
    sha256="a05befe52aafda71d458d188a1c54506a998b1308613ba76bbda2e5029409ce9",
)
_SIZES = (8530, 1066, 1066)
_FILES = {"negative": "rt-polarity.neg", "positive": "rt-polarity.pos"}


def load_rotten_tomatoes(data_dir: Path) -> Corpus:
    """Loads the corpus. It has no official split, so each file is split 80/10/10, in order."""
    splits: dict[str, list[Example]] = {name: [] for name in SPLITS}
    files = fetch_members(ARCHIVE, data_dir / "rt-polaritydata", list(_FILES.values()))
    for label, texts in enumerate(map(_read_snippets, files)):
        cuts = [0, round(0.8 * len(texts)), round(0.9 * len(texts)), len(texts)]
        for name, start, end in zip(SPLITS, cuts, cuts[1:], strict=False):
            splits[name] += [Example(text, tokenize(text), label) for text in texts[start:end]]
    return Corpus(tuple(_FILES), splits, size_notes(map(len, splits.values()), _SIZES, "texts"))


def _read_snippets(file: TextFile) -> list[str]:
    """Reads a file's lines. The files are in Windows-1252, unless someone has saved them again."""
    text = file.content().decode(encoding_of(file.sample(), (*UNICODE, "cp1252")), errors="replace")
    lines = [line.strip() for line in text.replace("\r", "\n").split("\n")]
    if "\0" in text or not any(lines):
        raise JaxratError(f"{file} is empty, or is not text. Fetch it again.")
    return list(filter(None, lines))
