"""Any text or image classification set of TensorFlow Datasets, as `task='tfds:NAME'`."""

import contextlib
import difflib
import inspect
import io
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image
from pyarrow import parquet

from jaxrat.core.examples import Corpus, Example, fixed_sample, from_pixels
from jaxrat.data import downloads
from jaxrat.data.datasets.preparation import cut_texts, hold_out
from jaxrat.errors import JaxratError

MAX_SIDE = 64
MAX_EXAMPLES = 100_000  # Of each split, since a corpus is held in memory.
_NAME = re.compile(r"[a-zA-Z]\w*(/[\w+.-]+)?(:(\d+|\*)(\.(\d+|\*)){2})?")
_BUCKET = re.compile(r"""["']gs://|\bgcs_path\(""")
_DEV_NAMES = ("validation", "dev", "valid", "val")
_CATALOGUE = "https://www.tensorflow.org/datasets/catalog"
# tfds needs only these parts of TensorFlow to unpack an archive.
_LOCAL_FILES = SimpleNamespace(
    compat=SimpleNamespace(as_text=os.fsdecode),
    io=SimpleNamespace(gfile=SimpleNamespace(GFile=open)),
)

Kind = Literal["texts", "images"]


class _Features(NamedTuple):
    kind: Kind
    input: str
    label: str


def kind_of(name: str, data_dir: Path) -> Kind:
    """Returns whether the set holds texts or images, without downloading or preparing it."""
    with _isolate_tfds(name, data_dir / "tfds"):
        return _find_features(name, _builder(name, data_dir / "tfds")).kind


def load_tfds(name: str, data_dir: Path) -> Corpus:
    """Loads the set NAME[/CONFIG][:VERSION]. The first call downloads and prepares it."""
    with _isolate_tfds(name, data_dir / "tfds"):
        builder = _builder(name, data_dir / "tfds")
        columns = _find_features(name, builder)
        _prepare(name, builder)
        labels = tuple(builder.info.features[columns.label].names)
        if len(labels) < 2:
            raise JaxratError(f"tfds:{name} has fewer than two classes. Choose another set.")
        found, notes, sizes = {}, [], set()
        for split, source in _map_splits(name, list(builder.info.splits)).items():
            found[split], split_notes, split_sizes = _read(builder, source, columns)
            notes += split_notes
            sizes |= split_sizes
    splits, split_notes = _complete_splits(name, found)
    splits, last = cut_texts(splits) if columns.kind == "texts" else _resize_alike(splits, sizes)
    return Corpus(labels, splits, (*notes, *split_notes, *last))


@contextlib.contextmanager
def _isolate_tfds(name: str, folder: Path) -> Iterator[None]:
    """Keeps tfds off Google's buckets and off stdout, and turns its errors into one message."""
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    # Its client would ask a metadata server for credentials, and wait minutes where there is none.
    gcs_utils._is_gcs_disabled = True
    no_community = visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC])
    with no_community, contextlib.redirect_stdout(io.StringIO()):
        try:
            yield
        except JaxratError:
            raise
        except Exception as error:  # A builder is anyone's code, and may raise anything.
            raise JaxratError(_describe_error(error, name, folder)) from error


def _describe_error(error: Exception, name: str, folder: Path) -> str:
    if missing := re.search(r"No module named '(\w+)", f"{error} {error.__cause__}"):
        if missing[1] == "tensorflow":
            return f"tfds:{name} needs TensorFlow to be prepared. Run: pip install 'jaxrat[tfds]'"
        return f"tfds:{name} needs the module {missing[1]}. Install it, and try again."
    reason = " ".join(str(error).split())[:600].rstrip(".")
    return (
        f"Cannot load tfds:{name} ({type(error).__name__}: {reason}). If its files in {folder} are "
        "damaged, delete them to fetch them again."
    )


def _builder(name: str, folder: Path) -> Any:
    """Returns the set's builder. `tfds.builder` would answer a wrong name by listing a bucket."""
    from tensorflow_datasets.core import naming, read_only_builder, registered

    if not _NAME.fullmatch(name):
        raise JaxratError(
            f"tfds:{name} is not of the form tfds:NAME[/CONFIG][:VERSION], like tfds:glue/sst2."
        )
    with contextlib.suppress(registered.DatasetNotFoundError):
        return read_only_builder.builder_from_files(name, data_dir=folder)
    base, options = naming.parse_builder_name_kwargs(name)
    try:
        cls: Any = registered.imported_builder_cls(base.name)
    except registered.DatasetNotFoundError:
        close = difflib.get_close_matches(base.name, registered.list_imported_builders())
        hint = f"Did you mean {' or '.join(close)}?" if close else f"See {_CATALOGUE}."
        raise JaxratError(f"TensorFlow Datasets has no set called {base.name}. {hint}") from None
    if "config" in options and options["config"] not in cls.builder_configs:
        known = list(cls.builder_configs)
        raise JaxratError(
            f"tfds:{base.name} has no config {options['config']}. It has: "
            f"{', '.join(known[:12]) or 'none'}{', ...' if known[12:] else '.'}"
        )
    if _reads_a_bucket(cls):
        raise JaxratError(
            f"tfds:{name} is read from a Google Cloud Storage bucket, which jaxrat does not do. "
            f"Prepare it with: tfds build {name} --file_format=array_record --data_dir={folder}"
        )
    return cls(data_dir=folder, **options)


def _reads_a_bucket(cls: type) -> bool:
    """Returns whether the builder names a bucket in its source, which gets round tfds's switch."""
    for parent in cls.__mro__:
        if not parent.__module__.startswith("tensorflow_datasets.core"):
            # A class may have no source file.
            with contextlib.suppress(OSError, TypeError, KeyError):
                if _BUCKET.search(inspect.getsource(sys.modules[parent.__module__])):
                    return True
    return False


def _find_features(name: str, builder: Any) -> _Features:
    from tensorflow_datasets.core import features as kinds

    top = builder.info.features
    features = dict(top.items()) if isinstance(top, kinds.FeaturesDict) else {}
    inputs = [key for key, f in features.items() if isinstance(f, kinds.Text | kinds.Image)]
    labels = [key for key, f in features.items() if isinstance(f, kinds.ClassLabel)]
    keys = builder.info.supervised_keys
    if keys and keys[0] in inputs and keys[1] in labels:
        inputs, labels = [keys[0]], [keys[1]]
    if len(inputs) != 1 or len(labels) != 1:
        listed = ", ".join(f"{key} ({type(f).__name__})" for key, f in features.items())
        raise JaxratError(
            f"tfds:{name} does not pair one Text or Image with one ClassLabel. Its features are: "
            f"{listed or type(top).__name__}. Choose a classification set from {_CATALOGUE}."
        )
    feature = features[inputs[0]]
    if isinstance(feature, kinds.Text):
        return _Features("texts", inputs[0], labels[0])
    if feature.np_dtype != np.uint8:
        raise JaxratError(
            f"The images of tfds:{name} are {np.dtype(feature.np_dtype)}. Choose a uint8 set."
        )
    return _Features("images", inputs[0], labels[0])


def _prepare(name: str, builder: Any) -> None:
    """Prepares the set as Parquet. The usual format needs TensorFlow, and array_record Linux."""
    from tensorflow_datasets.core import download, file_adapters, utils
    from tensorflow_datasets.core.download import downloader, extractor

    open_url = downloader._open_url

    def open_with_timeout(url: str, **options: Any) -> Any:
        """Opens a URL with a time limit. tfds would retry for minutes, or wait for ever."""
        if url.startswith("http") and (problem := downloads.probe(url)):
            raise JaxratError(
                f"Cannot download {url}: {problem}. Prepare tfds:{name} on another machine, and "
                f"copy its folder to {builder.data_dir_root}."
            )
        return open_url(url, timeout=downloads.STALL_SECONDS, **options)

    if not builder.is_prepared():
        print(f"Preparing tfds:{name} in {builder.data_dir}", file=sys.stderr)
        config = download.DownloadConfig(try_download_gcs=False)
        with (
            utils.temporary_assignment(downloader, "_open_url", open_with_timeout),
            utils.temporary_assignment(extractor, "tf", _LOCAL_FILES),
            utils.temporary_assignment(file_adapters, "_batched", _batched),
        ):
            builder.download_and_prepare(download_config=config, file_format="parquet")
    if not builder.info.available_file_formats() & file_adapters.FileFormat.with_random_access():
        raise JaxratError(
            f"{builder.data_dir} is neither Parquet nor array_record. Move it away to have the set "
            "prepared again."
        )


def _batched(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Replaces the batching in tfds's Parquet writer, which skips most rows after one batch."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch


def _map_splits(name: str, offered: list[str]) -> dict[str, str]:
    """Maps our splits to the set's splits. A set with only one split is trained on it."""
    if len(offered) == 1:
        return {"train": offered[0]}
    if "train" not in offered:
        raise JaxratError(
            f"tfds:{name} has no train split, only: {', '.join(offered)}. Choose another set."
        )
    dev = next((split for split in _DEV_NAMES if split in offered), "")
    wanted = {"train": "train", "dev": dev, "test": "test"}
    return {split: source for split, source in wanted.items() if source in offered}


def _read(
    builder: Any, split: str, columns: _Features
) -> tuple[list[Example], list[str], set[tuple[int, int]]]:
    """Returns a split's usable examples, notes on the others, and its images' original sizes."""
    from tensorflow_datasets.core import decode

    features, total = builder.info.features, builder.info.splits[split].num_examples
    if not total:
        return [], [], set()
    # Without TensorFlow, tfds's decoder takes a palette's indices for brightness.
    raw = {k: decode.SkipDecoding() for k, f in features.items() if hasattr(f, "encoding_format")}
    chosen, examples, sizes = fixed_sample(range(total), MAX_EXAMPLES), [], set()
    for record in _records(builder, split, chosen):
        row = features.deserialize_example_np(record, decoders=raw)
        content, label = row[columns.input], int(row[columns.label])
        if label < 0:
            continue
        if columns.kind == "images":
            with Image.open(io.BytesIO(content)) as image:
                sizes.add(image.size)
                examples.append(_shrink_image(image, features[columns.input].shape, label))
        elif (text := content.decode(errors="replace")).strip():
            examples.append(Example(text, (), label))
    notes = []
    if len(chosen) < total:
        notes.append(f"Only a fixed sample of {len(chosen):,} of the {total:,} in {split} is read.")
    if 0 < len(examples) < len(chosen):
        lost = len(chosen) - len(examples)
        notes.append(f"Examples that are empty or unlabelled are left out: {lost:,} of {split}.")
    return examples, notes, sizes


def _records(builder: Any, split: str, chosen: list[int]) -> Iterator[bytes]:
    """Yields the records at the sorted indices `chosen`. tfds would load a Parquet split whole."""
    from tensorflow_datasets.core import decode, file_adapters

    if builder.info.file_format != file_adapters.FileFormat.PARQUET:
        raw = decode.DeserializeMethod.RAW_BYTES
        source = builder.as_data_source(split, deserialize_method=raw)
        yield from (source[place] for place in chosen)
        return
    wanted, places = set(chosen), itertools.count()
    for shard in builder.info.splits[split].filepaths:
        with parquet.ParquetFile(shard) as file:
            for group in range(file.num_row_groups):
                records = file.read_row_group(group).column(0).to_pylist()
                yield from (record for record in records if next(places) in wanted)
    if (found := next(places)) != builder.info.splits[split].num_examples:
        raise ValueError(f"its {split} split has lost rows, and holds only {found:,}")


def _complete_splits(
    name: str, found: dict[str, list[Example]]
) -> tuple[dict[str, list[Example]], list[str]]:
    train, dev, test = found["train"], found.get("dev"), found.get("test")
    notes = []
    if not test:
        stand_in = "its validation split" if dev else "a fixed tenth of its training data"
        notes.append(f"The set has no labelled test split, so test is {stand_in}.")
        train, test = (train, dev) if dev else hold_out(train)
        dev = None
    if not dev:
        train, dev = hold_out(train)
    if not train:
        raise JaxratError(
            f"tfds:{name} has too few labelled examples to train on. Choose another set."
        )
    return {"train": train, "dev": dev, "test": test}, notes


def _shrink_image(image: Any, shape: tuple[int | None, ...], label: int) -> Example:
    """Shrinks an image as it is read, since the originals might not fit in memory together."""
    width, height = image.size
    if None in shape[:2]:
        size = min(width, MAX_SIDE), min(height, MAX_SIDE)
    else:  # All images have one shape, so they can keep their proportions.
        scale = min(1, MAX_SIDE / max(width, height))
        size = max(1, round(width * scale)), max(1, round(height * scale))
    image = image.convert("L" if shape[-1] == 1 else "RGB").resize(size)
    return from_pixels(np.atleast_3d(np.asarray(image)), label)


def _resize_alike(
    splits: dict[str, list[Example]], original_sizes: set[tuple[int, int]]
) -> tuple[dict[str, list[Example]], tuple[str, ...]]:
    shapes = {e.pixels.shape for split in splits.values() for e in split if e.pixels is not None}
    height, width, channels = map(max, zip(*shapes, strict=True))
    if original_sizes == {(width, height)}:
        return splits, ()

    def stretch(example: Example) -> Example:
        assert example.pixels is not None
        if example.pixels.shape[:2] == (height, width):
            return example
        image = Image.fromarray(example.pixels[..., 0] if channels == 1 else example.pixels)
        return example._replace(pixels=np.atleast_3d(np.asarray(image.resize((width, height)))))

    splits = {name: list(map(stretch, split)) for name, split in splits.items()}
    return splits, (f"The images are resized to {height} pixels high and {width} wide.",)
