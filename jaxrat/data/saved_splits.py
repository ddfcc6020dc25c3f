"""Saves a user's rows in the run folder, so that the run can be evaluated wherever it is moved."""

import json
from pathlib import Path
from typing import Any

from jaxrat import files
from jaxrat.core.examples import SPLITS, Corpus, Example, from_pair
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.errors import JaxratError


def write_splits(corpus: Corpus, path: Path) -> None:
    with files.writing(path) as stream:
        for split, examples in corpus.splits.items():
            for example in examples:
                record = {
                    "split": split,
                    "name": example.name,
                    "text": example.sides,
                    "label": example.label,
                    "evidence": example.evidence,
                }
                if (
                    _may_have_given_tokens(example)
                    and _example_from_record(record).offsets != example.offsets
                ):
                    record |= {"offsets": example.offsets, "boundary": example.boundary}
                stream.write(json.dumps(record) + "\n")


def read_splits(path: Path, labels: tuple[str, ...], fingerprint: str) -> Corpus:
    if not path.exists():
        raise JaxratError(f"{path} has been removed, so the run has no rows to be evaluated on.")
    corpus = Corpus(labels, {split: [] for split in SPLITS})
    with files.reading(path), path.open(encoding="utf-8") as stream:
        for record in map(json.loads, stream):
            corpus.splits[record["split"]].append(_example_from_record(record))
        if corpus.fingerprint() != fingerprint:
            raise ValueError("its checksum is wrong")
    return corpus


def _may_have_given_tokens(example: Example) -> bool:
    """Returns whether the example's tokens may differ from those that `tokenize` would find.

    They may if the user gave them, which leaves a space between each two, or if the letters of a
    script without spaces were joined into words.
    """
    if not example.text.isascii():
        return True
    last = example.offsets[-2:]
    return len(last) < 2 or last[0][1] != last[1][0] or example.boundary is not None


def _example_from_record(record: dict[str, Any]) -> Example:
    first, *second = (Example(text, tokenize(text)) for text in record["text"])
    label, evidence = record["label"], record["evidence"]
    example = from_pair(first, second[0]) if second else first
    if "offsets" in record:
        offsets = tuple(map(tuple, record["offsets"]))
        example = example._replace(offsets=offsets, boundary=record["boundary"])
    return example._replace(
        name=record["name"],
        label=tuple(label) if isinstance(label, list) else label,
        evidence=None if evidence is None else tuple(map(tuple, evidence)),
    )
