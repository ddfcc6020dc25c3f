"""What a file's name says of its format."""

import os
from pathlib import Path

FORMATS = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet")
TO_CONVERT = (".xls", ".ods", ".numbers")
_ALSO = {".tab": ".tsv", ".ndjson": ".jsonl", ".xlsm": ".xlsx", ".pq": ".parquet"}


def format_of(path: str | os.PathLike) -> str | None:
    """One of `FORMATS` or `TO_CONVERT`, or None if the name says no table."""
    name = os.fspath(path).lower().removesuffix(".gz").removesuffix(".zip")
    suffix = Path(name).suffix
    return suffix if suffix in FORMATS + TO_CONVERT else _ALSO.get(suffix)
