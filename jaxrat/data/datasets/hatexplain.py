"""HateXplain (Mathew et al., 2021): posts, and the words that made people call them toxic."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxrat import files
from jaxrat.core.examples import Corpus, Example, from_tokens, spans_of
from jaxrat.data.datasets.preparation import size_notes
from jaxrat.data.downloads import Download, fetch, find_local
from jaxrat.data.text_files import TextFile

URL = "https://raw.githubusercontent.com/hate-alert/HateXplain/master/Data"
LABELS = ("normal", "offensive", "hatespeech")
_SPLITS = {"train": "train", "dev": "val", "test": "test"}


def load_hatexplain(data_dir: Path) -> Corpus:
    """Loads HateXplain. A `train.jsonl.gz` in the folder, with a mask a post, replaces train."""
    folder = data_dir / "hatexplain"

    def read(name: str) -> tuple[Path, Any]:
        path = find_local(folder, f"{name}.gz") or fetch(Download(f"{URL}/{name}"), folder)
        with files.reading(path):
            return path, json.loads("".join(line for _, line in TextFile(path).lines()))

    (path, posts), (_, divisions), splits = read("dataset.json"), read("post_id_divisions.json"), {}
    if replacement := find_local(folder, "train.jsonl.gz"):
        with files.reading(replacement):
            rows = [json.loads(line) for _, line in TextFile(replacement).lines() if line.strip()]
            splits["train"] = [
                _example(r["post_tokens"], r["label"], [r["rationale"]]) for r in rows
            ]
    with files.reading(path):
        for split in (split for split in _SPLITS if split not in splits):
            splits[split] = [_parse_post(posts[name]) for name in divisions[_SPLITS[split]]]
    notes = size_notes(map(len, splits.values()), (15_383, 1922, 1924), "posts")
    return Corpus(LABELS, splits, notes)


def _parse_post(post: dict[str, Any]) -> Example:
    label = statistics.mode(each["label"] for each in post["annotators"])
    return _example(post["post_tokens"], label, post["rationales"])._replace(name=post["post_id"])


def _example(tokens: Sequence[str], label: str, masks: Sequence[Sequence[int] | None]) -> Example:
    """Returns a post's example. A word is gold if any annotator chose it."""
    gold = {place for mask in masks for place, bit in enumerate(mask or ()) if bit}
    evidence = spans_of([place in gold for place in range(len(tokens))])
    return from_tokens(tokens, LABELS.index(label))._replace(evidence=evidence or None)
