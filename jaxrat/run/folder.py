"""The files of a run, apart from its checkpoints. `docs/runs.md` describes the format."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from flax.traverse_util import unflatten_dict

import jaxrat
from jaxrat import files
from jaxrat.config.settings import Manifest
from jaxrat.core.examples import SPLITS, Corpus, Example, Scale, from_pair, from_pixels
from jaxrat.core.method import NGRAMS, Architecture
from jaxrat.core.targets.calibration import UNCALIBRATED
from jaxrat.data.batching import encode, inference_batches
from jaxrat.data.text.ngrams import NgramTable
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.data.text.vocabulary import vocabulary_from_json
from jaxrat.errors import JaxratError
from jaxrat.evaluation.trained import Trained
from jaxrat.methods import method_names
from jaxrat.pretrained.embeddings import Embeddings
from jaxrat.run.formats import migration
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.devices import hardware
from jaxrat.training.loop import restore_best
from jaxrat.training.step import constants

FORMAT_VERSION = 3
_LOCK = ".lock"
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


# What config.json holds beside the options.
MANIFEST_KEYS = (*Manifest._fields[1:], "versions", "sha256")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.vocabulary = path / "vocabulary.json"
        self.vectors = path / "vectors.npz"
        self.checkpoints = path / "checkpoints"
        self.history = path / "history.jsonl"
        self.events = path / "tensorboard"
        self.splits = path / "splits.jsonl"
        self.audit = path / "audit.json"
        self.report = path / "report.html"
        self.metrics = path / "metrics.json"

    @property
    def black_box(self) -> "RunFolder":
        """The copy that a post-hoc run keeps of the run that it explains."""
        return RunFolder(self.path / "black_box")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the folder for one process. The system frees it if that process is killed."""
        self._refuse_foreign()
        if "\\" in str(self.path.resolve()).replace(os.sep, ""):  # Orbax would take it for a /.
            raise JaxratError(
                f"The path {self.path.resolve()} has a backslash. Choose another `workdir`."
            )
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        lock = filelock.FileLock(self.path / _LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise JaxratError(
                f"Another process is training in {self.path}. Wait for it, or choose another "
                "`workdir`."
            ) from error
        except OSError as error:
            raise JaxratError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            for leftover in self.path.glob(f".*{files.PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield
        finally:
            lock.release()
            if not self.config.exists():  # The run never began, so it leaves no trace.
                with contextlib.suppress(OSError):
                    (self.path / _LOCK).unlink(missing_ok=True)
                    for folder in created:
                        folder.rmdir()

    def _refuse_foreign(self) -> None:
        if self.config.exists():
            self.read_manifest()
        elif self.path.is_file() or any(self.path.glob("[!.]*")):
            raise JaxratError(
                f"{self.path} is not empty and has no config.json, so it is not a whole run. "
                "Choose a new or empty `workdir`."
            )

    def is_set_up(self) -> bool:
        """Whether the files that precede the first step are written. They are never rewritten."""
        return any(self.checkpoints.glob("[!.]*")) or self.history.exists() or self.metrics.exists()

    def write_manifest(self, manifest: Manifest) -> None:
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        facts = manifest._asdict()
        saved = {**facts.pop("config").flat(), **facts}
        saved["pretrained"] = manifest.pretrained and manifest.pretrained._asdict()
        saved["versions"] = {"jaxrat": jaxrat.__version__, **versions, "device": hardware()}
        files.write_json(self.config, files.add_checksum(saved))

    def is_export(self) -> bool:
        return not self.config.exists() and (self.path / "explain.jax").exists()

    def read_manifest(self) -> Manifest:
        if self.is_export():
            raise export_error(self.path)
        if not self.config.exists():
            problem = "has no config.json" if self.path.exists() else "does not exist"
            raise JaxratError(f"{self.path} {problem}. Give the `workdir` of a training run.")
        with files.reading(self.config):
            saved = json.loads(self.config.read_bytes())
            newer = saved["format_version"] > FORMAT_VERSION
        if newer:
            raise JaxratError(
                f"{self.path} is in run format {saved['format_version']}, which is newer than "
                f"this jaxrat's ({FORMAT_VERSION}). Upgrade jaxrat to open it."
            )
        with files.reading(self.config):
            method = files.verify_checksum(saved)["method"]
        if method not in method_names():  # A folder never gets to say what is imported.
            raise JaxratError(
                f"{self.path} is a run of {method}, which is not one of jaxrat's own methods. Give "
                "the `plugin` that registers it, or in Python import that first."
            )
        with files.reading(self.config):
            config, saved = migration.read_config(saved), {**migration.LATER_KEYS, **saved}
            saved["labels"] = tuple(saved["labels"])
            if sizes := saved["pretrained"]:
                settings = tuple(sizes.get("settings", ()))
                saved["pretrained"] = Architecture(**sizes | {"settings": settings})
            saved["scale"] = saved["scale"] and Scale(*saved["scale"])
            return Manifest(config, *(saved[name] for name in Manifest._fields[1:]))

    def write_embeddings(self, embeddings: Embeddings) -> None:
        text = json.dumps(embeddings.vocabulary.to_json())
        files.write_text(self.vocabulary, text)
        digest = hashlib.sha256(text.encode()).hexdigest()
        others: Any = {
            jax.tree_util.keystr(path, simple=True, separator="/"): leaf
            for path, leaf in jax.tree.leaves_with_path(dict(embeddings.constants))
        }
        with files.replacing(self.vectors) as partial, partial.open("wb") as file:
            np.savez(file, table=embeddings.table, vocabulary_sha256=digest, **others)

    def read_embeddings(self) -> Embeddings:
        with files.reading(self.vectors), self.vectors.open("rb") as file:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)  # It checks a CRC.
            table, expected = arrays["table"], arrays["vocabulary_sha256"].item()
            constants = unflatten_dict({k: arrays[k] for k in arrays if "/" in k}, sep="/")
            if NGRAMS in constants:
                constants[NGRAMS] = NgramTable(**constants[NGRAMS])
        with files.reading(self.vocabulary):
            text = self.vocabulary.read_bytes()
            if hashlib.sha256(text).hexdigest() != expected:
                raise ValueError("its checksum is wrong")
            return Embeddings(vocabulary_from_json(json.loads(text)), table, constants)

    def read_metrics(self) -> dict[str, dict[str, Any]] | None:
        """Returns the content of `metrics.json`, or None until the run has finished."""
        if not self.metrics.exists():
            return None
        with files.reading(self.metrics):
            saved = json.loads(self.metrics.read_bytes())
            return {split: dict(saved[split]) for split in ("dev", "test")}

    def read_audit(self) -> dict[str, Any] | None:
        if not self.audit.exists():
            return None
        with files.reading(self.audit):
            return files.verify_checksum(json.loads(self.audit.read_bytes()))

    @property
    def parts(self) -> list[Path]:
        """The paths of all the files and folders that a run may have."""
        return [*(part for part in vars(self).values() if part != self.path), self.black_box.path]


def export_error(path: Path) -> JaxratError:
    return JaxratError(
        f"{path} is an export, which can only explain. Give the folder of the run that it was "
        "exported from."
    )


def write_splits(corpus: Corpus, path: Path) -> None:
    """Saves a user's rows, so that the run can be evaluated wherever it is moved."""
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
                doubtful = _may_have_given_tokens(example)
                if doubtful and _example_from_record(record).offsets != example.offsets:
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


def open_run(folder: RunFolder) -> Trained:
    """Returns the run's method with the weights of its best checkpoint."""
    manifest = folder.read_manifest()
    checkpoints = Checkpoints(folder.checkpoints) if folder.is_set_up() else None
    if checkpoints is None or (checkpoints.best is None and manifest.config.learns):
        raise JaxratError(
            f"The run in {folder.path} has not finished an epoch. "
            "Run its training command again to go on with it."
        )
    embeddings = folder.read_embeddings()
    trained = Trained(manifest, embeddings, {}, {}, UNCALIBRATED)
    if trained.method.stages:
        image, method, table = trained.problem.image, trained.method, embeddings.table
        blank = from_pixels(np.zeros(image, np.uint8)) if image else Example("", ())
        _, batch = next(inference_batches(encode([blank], embeddings.vocabulary)))
        params, trained.extra = restore_best(method, table, batch, checkpoints)
        trained.params = constants(method, table, embeddings.constants) | params
        # The constants may be hundreds of MB, so the weights and the embeddings share one copy.
        shared = {name: trained.params[name] for name in embeddings.constants}
        trained.embeddings = embeddings._replace(constants=shared)
        trained.calibration = checkpoints.calibration
    return trained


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
