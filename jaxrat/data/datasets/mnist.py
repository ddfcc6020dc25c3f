"""Two classes each of MNIST (LeCun et al., 1998) and Fashion-MNIST (Xiao et al., 2017)."""

import math
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from jaxrat.core.examples import Corpus, Example, from_pixels
from jaxrat.data.datasets.preparation import size_notes, split_off_dev
from jaxrat.data.downloads import Download, fetch, find_local
from jaxrat.data.text_files import TextFile, damaged_download, incomplete_download
from jaxrat.errors import JaxratError

_KINDS = ("images-idx3", "labels-idx1")
_FILES = [f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k") for kind in _KINDS]
_SIDE = 28
_UNSIGNED_BYTES = 8  # The idx format's code for the type.


def _downloads(url: str, *checksums: str) -> tuple[Download, ...]:
    return tuple(Download(url + name, sha) for name, sha in zip(_FILES, checksums, strict=True))


MNIST = _downloads(
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
)
FASHION_MNIST = _downloads(
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
)


def load_mnist(data_dir: Path) -> Corpus:
    return _load(data_dir / "mnist", MNIST, {3: "3", 8: "8"}, (11_982, 1_984))


def load_fashion_mnist(data_dir: Path) -> Corpus:
    classes = {2: "pullover", 6: "shirt"}
    return _load(data_dir / "fashion_mnist", FASHION_MNIST, classes, (12_000, 2_000))


def _load(
    folder: Path, files: Sequence[Download], classes: Mapping[int, str], published: Sequence[int]
) -> Corpus:
    paths = [find_local(folder, Path(file.url).stem) or fetch(file, folder) for file in files]
    train, test = (_examples(paths[i], paths[i + 1], list(classes)) for i in (0, 2))
    notes = size_notes((len(train), len(test)), published, "images of these two classes")
    return Corpus(tuple(classes.values()), split_off_dev(train, test), notes)


def _examples(image_file: Path, label_file: Path, classes: list[int]) -> list[Example]:
    images, labels = _read_idx(image_file, (_SIDE, _SIDE)), _read_idx(label_file, ())
    if len(images) != len(labels):
        raise JaxratError(
            f"{image_file} has {len(images):,} images, but {label_file} has {len(labels):,} "
            "labels. Delete both to fetch them again."
        )
    if missing := [value for value in classes if value not in labels]:
        raise incomplete_download(label_file, f"label {missing[0]}")
    wanted = np.isin(labels, classes)
    pairs = zip(images[wanted, ..., None], labels[wanted].tolist(), strict=True)
    return [from_pixels(pixels, classes.index(label)) for pixels, label in pairs]


def _read_idx(path: Path, shape: tuple[int, ...]) -> UInt8[np.ndarray, "items *shape"]:
    """Reads an idx file: two zero bytes, a type, a rank, each axis's length, and the values."""
    content = TextFile(path).content()
    rank = 1 + len(shape)
    header = struct.Struct(f">4x{rank}I")
    if len(content) < header.size or content[:4] != bytes([0, 0, _UNSIGNED_BYTES, rank]):
        kind = "images" if shape else "labels"
        raise damaged_download(path, f"it does not start as an idx file of {kind} does")
    lengths = header.unpack_from(content)
    if lengths[1:] != shape:
        raise damaged_download(path, f"its images have the shape {lengths[1:]}, not {shape}")
    values, promised = np.frombuffer(content, np.uint8, offset=header.size), math.prod(lengths)
    if values.size != promised:
        raise damaged_download(
            path, f"it has {values.size:,} values where its header says {promised:,}"
        )
    return values.reshape(lengths)
