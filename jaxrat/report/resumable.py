"""Explains a file's rows so that no finished work is lost, whatever stops the command."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import pickle
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np

import jaxrat
from jaxrat import files
from jaxrat.data.new_inputs import chunks
from jaxrat.data.tables.streams import InputRow
from jaxrat.data.tables.table import Note, format_count
from jaxrat.errors import JaxratError
from jaxrat.report.explanation import AnyExplanation, attach_row, fields_of

Explain = Callable[[Sequence[Any]], Sequence[AnyExplanation]]

_SECONDS_PER_CHUNK = 5.0  # An interruption loses at most one chunk's work.
_TOLERANCE = 1e-3  # Batching changes a model's answers by less than this.


class Spool:
    """A file's rows, read once into a temporary file so that any fault shows before the work."""

    def __init__(self, rows: Iterable[InputRow]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._columns, self._starts = dict[str, None](), [0]
        for chunk in chunks(rows, size=lambda row: row.size):
            self._columns |= {name: None for row in chunk for name in row.others}
            pickle.dump(chunk, self._file)
            self._starts.append(self._file.tell())

    def __iter__(self) -> Iterator[InputRow]:
        """Yields the rows, each with all the columns that any row has."""
        for start in self._starts[:-1]:
            self._file.seek(start)
            for row in pickle.load(self._file):
                yield row._replace(others=self._columns | row.others)

    def __del__(self) -> None:
        self._file.close()


@dataclasses.dataclass
class Job:
    """Explains rows in chunks, and can resume. The first chunk has `at_once` inputs.

    `model` identifies the model and all its settings. A user's function may load weights from
    anywhere, so only its `outputs` show whether it has changed.
    """

    explain: Explain
    model: Any
    at_once: int
    note: Note
    outputs: Callable[[Sequence[Any]], Any] | None = None

    def results(self, rows: Iterable[InputRow]) -> Iterator[AnyExplanation]:
        for chunk in self._explain_chunks(rows):
            yield from (attach_row(found, row.others) for row, found in chunk)

    @contextlib.contextmanager
    def saved_results(
        self, rows: Callable[[], Iterator[InputRow]], output: Path
    ) -> Iterator[Iterator[AnyExplanation]]:
        """Explains all the `rows` into a journal beside `output`, and then reads them back.

        The journal is deleted only if the block finishes. Otherwise a later call resumes from it.
        """
        path = output.with_name(f"{output.name}.unfinished")
        with _open_locked(path, output) as journal:
            try:
                done = self._truncate_journal(journal, rows(), path)
                for chunk in self._explain_chunks(itertools.islice(rows(), done, None)):
                    journal.writelines(itertools.starmap(self._line, chunk))
                    journal.flush()
                    done += len(chunk)
            except JaxratError as error:
                if not journal.tell():
                    path.unlink()
                    raise
                raise JaxratError(
                    f"{error} The finished rows are in {path}, and the same command goes on from "
                    "there."
                ) from error
            journal.seek(0)
            each = zip(journal, rows(), strict=True)
            yield (
                attach_row(_restore_explanation(json.loads(line)), row.others) for line, row in each
            )
        path.unlink()

    def _explain_chunks(
        self, rows: Iterable[InputRow]
    ) -> Iterator[list[tuple[InputRow, AnyExplanation]]]:
        """Explains the rows in chunks, which grow if the model is quick and shrink if not."""
        rows, count = iter(rows), self.at_once
        while chunk := next(chunks(rows, count, size=lambda row: row.size), None):
            start = time.monotonic()
            failures: list[JaxratError] = []
            yield from self._explain_by_halves(chunk, failures)
            if failures:
                self.note(f"Some rows needed a second try. The first error was: {failures[0]}")
            seconds = time.monotonic() - start
            if seconds < _SECONDS_PER_CHUNK / 2:
                count = min(2 * count, max(1024, self.at_once))
            elif seconds > 4 * _SECONDS_PER_CHUNK:
                count = max(count // 2, 1)

    def _explain_by_halves(
        self, rows: list[InputRow], failures: list[JaxratError]
    ) -> Iterator[list[tuple[InputRow, AnyExplanation]]]:
        """Explains the rows up to the first that fails by itself, which the error names."""
        try:
            found = self.explain([row.input for row in rows])
        except JaxratError as error:
            if len(rows) == 1:
                place = f"{rows[0].place}: " if rows[0].place else ""
                raise JaxratError(f"{place}{error}") from error
            failures.append(error)
            for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
                yield from self._explain_by_halves(half, failures)
        else:
            yield list(zip(rows, found, strict=True))

    def _line(self, row: InputRow, found: AnyExplanation) -> bytes:
        identity = {"_kind": type(found).__name__, "_digest": self._digest(row)}
        return json.dumps(fields_of(found) | identity).encode() + b"\n"

    def _digest(self, row: InputRow) -> str:
        given = row.input.tolist() if isinstance(row.input, np.ndarray) else row.input
        identity = [jaxrat.__version__, self.model, given, getattr(given, "given", None)]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]

    def _truncate_journal(self, journal: BinaryIO, rows: Iterator[InputRow], path: Path) -> int:
        """Cuts the journal to the rows that match this input and model, and returns their count."""
        journal.seek(0)
        each = zip(journal, rows, strict=False)
        same = itertools.takewhile(lambda pair: self._line_matches(*pair), each)
        count = end = 0
        for chunk in chunks(same, size=lambda pair: pair[1].size):
            if self.outputs and not _answers_alike(self.outputs, chunk):
                count = end = 0
                break
            count, end = count + len(chunk), end + sum(len(line) for line, _ in chunk)
        size = journal.seek(0, 2)
        if count:
            self.note(f"Going on after the {format_count(count, 'finished row')} in {path}.")
        elif size:
            self.note(f"{path} is from another input or model, so the work starts again.")
        journal.seek(journal.truncate(end))
        return count

    def _line_matches(self, line: bytes, row: InputRow) -> bool:
        return line.endswith(f'"_digest": "{self._digest(row)}"}}\n'.encode())


def model_outputs(found: AnyExplanation) -> list[float]:
    """Returns the model's probabilities, or the numbers that it gave."""
    given: Any = found.probabilities or found.label
    return list(given.values()) if isinstance(given, dict) else [given]


def _answers_alike(
    outputs: Callable[[Sequence[Any]], Any], finished: Sequence[tuple[bytes, InputRow]]
) -> bool:
    """Whether the model gives the saved answers, allowing for a model that answers at random."""
    saved_outputs = np.array(
        [model_outputs(_restore_explanation(json.loads(line))) for line, _ in finished]
    )
    inputs = [row.input for _, row in finished]
    if (current := np.asarray(outputs(inputs))).shape != saved_outputs.shape:
        return False
    if np.allclose(saved_outputs, current, _TOLERANCE, _TOLERANCE):
        return True
    return bool(
        np.abs(saved_outputs - current).max() <= 3 * np.abs(outputs(inputs) - current).max()
    )


def _restore_explanation(saved: dict[str, Any]) -> AnyExplanation:
    kind: type[AnyExplanation] = getattr(jaxrat, saved.pop("_kind"))
    del saved["_digest"]
    return kind(**saved)


@contextlib.contextmanager
def _open_locked(path: Path, output: Path) -> Iterator[BinaryIO]:
    lock = path.with_name(f".{path.name}.lock")
    try:
        with path.open("a+b") as journal, filelock.FileLock(lock, timeout=0), files.removing(lock):
            yield journal
    except filelock.Timeout:
        raise JaxratError(f"Another command is writing {output}. Wait for it to end.") from None
    except OSError as error:
        raise JaxratError(f"Cannot write {output}: {error.strerror}.") from error
