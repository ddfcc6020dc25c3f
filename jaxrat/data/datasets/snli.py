"""The Stanford Natural Language Inference corpus (Bowman et al., 2015)."""

from pathlib import Path
from typing import Any

from jaxrat.core.examples import SPLITS, Corpus, Example, from_pair
from jaxrat.data import text_files
from jaxrat.data.downloads import Download, fetch_members
from jaxrat.data.text.tokenizer import tokenize

ARCHIVE = Download(
    "https://nlp.stanford.edu/projects/snli/snli_1.0.zip",
    sha256="afb3d70a5af5d8de0d9d81e2637e0fb8c22d1235c2749d83125ca43dab0dbd3e",
)
_ROWS = {"train": 550_152, "dev": 10_000, "test": 10_000}
_LABELS = ("entailment", "neutral", "contradiction")
_NO_MAJORITY = "-"


def load_snli(data_dir: Path) -> Corpus:
    splits, notes, dropped = {}, [], []
    members = [f"snli_1.0/snli_1.0_{name}.jsonl" for name in SPLITS]
    for name, file in zip(SPLITS, fetch_members(ARCHIVE, data_dir / "snli", members), strict=True):
        rows = [row for _, row in text_files.read_records(file, file.lines(), _parse_pair)]
        splits[name] = [example for example in rows if example]
        dropped.append(f"{len(rows) - len(splits[name]):,} of {name}")
        if len(rows) != _ROWS[name]:
            notes.append(
                f"The {name} file has {len(rows):,} rows where SNLI's has {_ROWS[name]:,}, so "
                "results do not compare with published ones."
            )
    notes.append(f"Rows without a gold label are left out: {', '.join(dropped)}.")
    return Corpus(_LABELS, splits, tuple(notes))


def _parse_pair(record: Any) -> Example | None:
    """Returns a record's pair, or None if its annotators reached no majority."""
    label = text_files.field(record, "gold_label", str)
    if label not in (*_LABELS, _NO_MAJORITY):
        raise text_files.Malformed(
            f'"gold_label" is {text_files.json_excerpt(label)}, '
            f"not one of: {', '.join(_LABELS)} or -."
        )
    sides = []
    for field in ("sentence1", "sentence2"):
        text = text_files.field(record, field, str)
        sides.append(Example(text, tokenize(text)))
        if not sides[-1].offsets:
            raise text_files.Malformed(f'"{field}" is empty, but a pair needs both its sides.')
    return None if label == _NO_MAJORITY else from_pair(sides[0], sides[1], _LABELS.index(label))
