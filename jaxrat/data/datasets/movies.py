"""ERASER's movie reviews (Pang and Lee, 2004; Zaidan et al., 2007; DeYoung et al., 2020)."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrat.core.examples import Corpus, Example, from_sentences
from jaxrat.data import text_files
from jaxrat.data.downloads import Download, fetch
from jaxrat.data.text_files import incomplete_download, members
from jaxrat.errors import warn

ARCHIVE = Download(
    "http://www.eraserbenchmark.com/zipped/movies.tar.gz",
    sha256="66e18d4e6c9df9e9f5544572b0bfe92a39673f74ecbfc3859b46cedb2f5b2dee",
)
_LABELS = ("NEG", "POS")
_FILES = {"train": ("train.jsonl", 1600), "dev": ("val.jsonl", 200), "test": ("test.jsonl", 199)}


def load_movies(data_dir: Path) -> Corpus:
    """Loads whole documents, from the archive or from the folder that it unpacks to."""
    folder = data_dir / "movies"
    source = folder if (folder / "docs").is_dir() else fetch(ARCHIVE, folder)
    texts = {}
    for name, content in _contents(source):
        if name.startswith("docs/") or name.endswith(".jsonl"):
            texts[name] = content.decode("utf-8-sig", errors="replace")
    splits = {}
    for split, (name, size) in _FILES.items():
        if name not in texts:
            raise incomplete_download(source, name)
        lines = enumerate(texts[name].split("\n"), 1)
        found = text_files.read_records(
            f"{source} ({name})", lines, functools.partial(_parse_review, texts)
        )
        splits[split] = [example for _, example in found]
        if len(splits[split]) != size:
            warn(
                f"{source} ({name}) has {len(splits[split]):,} reviews where ERASER has {size:,}. "
                "Results will not compare with published ones."
            )
    return Corpus(_LABELS, splits)


def _contents(source: Path) -> Iterator[tuple[str, bytes]]:
    if source.is_file():
        return ((name.removeprefix("movies/"), data) for name, data in members(source))
    paths = [*source.glob("*.jsonl"), *source.glob("docs/*.txt")]
    return ((path.relative_to(source).as_posix(), path.read_bytes()) for path in paths)


def _parse_review(texts: dict[str, str], record: Any) -> Example:
    # The annotation's id is also the document's name, which a review without evidence lacks
    # elsewhere.
    name = text_files.field(record, "annotation_id", str)
    label = text_files.field(record, "classification", str)
    groups = text_files.field(record, "evidences", list)
    if f"docs/{name}" not in texts:
        raise text_files.Malformed(f"there is no document docs/{name}.")
    if label not in _LABELS:
        raise text_files.Malformed(
            f'"classification" is {text_files.json_excerpt(label)}, not NEG or POS.'
        )
    if not all(isinstance(group, list) for group in groups):
        raise text_files.Malformed('"evidences" must be a list of lists.')
    # Only spaces separate tokens, as in ERASER's reader.
    lines = (line.strip().split(" ") for line in texts[f"docs/{name}"].split("\n"))
    example = from_sentences([list(filter(None, line)) for line in lines], _LABELS.index(label))
    spans = {
        text_files.token_span(span, len(example.offsets)) for group in groups for span in group
    }
    return example._replace(evidence=tuple(sorted(spans)), name=name)
