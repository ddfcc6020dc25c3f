"""IMDB, Yelp, the two MNISTs and TensorFlow Datasets, and the tokenizer's short cuts."""

import csv
import gzip
import hashlib
import importlib.util
import io
import itertools
import random
import re
import shutil
import socket
import struct
import sys
import tarfile
import zipfile

import numpy as np
import pytest
from conftest import refused, shared
from PIL import Image
from pyarrow import parquet

import jaxrat
from jaxrat.core.examples import from_tokens
from jaxrat.data import downloads, text_files
from jaxrat.data.datasets import imdb, mnist, preparation, tfds_sets, yelp
from jaxrat.data.downloads import Download
from jaxrat.data.text import token_pattern
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.data.text.tokenizer import tokenize, tokenize_end

LONG = " ".join(f"w{i}" for i in range(450))


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def put(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def served(server, name, body):
    server.files[f"/{name}"] = body
    return Download(f"{server.url}/{name}", hashlib.sha256(body).hexdigest())


def sizes(corpus):
    return [len(split) for split in corpus.splits.values()]


def texts(corpus, *splits):
    return [example.text for split in splits for example in corpus.splits[split]]


DAMAGES = {
    "cut short": lambda body: body[: len(body) // 2],
    "wrong checksum": lambda body: body[:-8] + bytes(8),
    "a web page": lambda body: b"<html>Not found</html>",
    "other content": lambda body: gzip.compress(b"hello" * 200),
    "empty": lambda body: b"",
}
damages = pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)


def test_the_tokenizers_short_cuts_change_nothing():
    pattern = token_pattern.TOKEN.pattern.replace(token_pattern._PLAIN, "(?!)")
    rules = re.compile(pattern, token_pattern.TOKEN.flags)
    pieces = [*"ants'’.,   \n1-é\u0301\u200d\ufe0f!", "Mr", "u.s.", "incomprehensibilities"]
    rng = random.Random(0)
    for text in [LONG * 3, *("".join(rng.choices(pieces, k=i % 15)) for i in range(2000))]:
        spans = tuple(match.span() for match in rules.finditer(text))
        assert tokenize(text) == spans
        assert tokenize(text, 3) == spans[:3]
        end, offsets = tokenize_end(text, 3)
        assert text.endswith(end) and offsets == tokenize(end)
        assert [end[i:j] for i, j in offsets] == [text[i:j] for i, j in spans[-3:]]


def test_offsets_are_shared():
    assert tokenize("a film")[1] is tokenize("I wept")[1]


def test_a_sentence_ends_only_at_a_whole_stop_or_a_break():
    text = 'Mr. X paid 3.50 for it\nand "left now." Why not'
    assert sentence_numbers(text, tokenize(text)) == [0] * 6 + [1] * 6 + [2] * 2


def reviews():
    members = {
        f"aclImdb/{split}/{label}/{i}_7.txt": f"{label} {split} {i}<br />isn't it".encode()
        for split, label, i in itertools.product(("train", "test"), ("neg", "pos"), range(10))
    }
    others = ["train/unsup/0_0.txt", "train/urls_pos.txt", "train/pos/._0_7.txt", "README"]
    members |= {f"aclImdb/{name}": b"\xff" for name in others}
    return members | {"aclImdb/test/pos/0_7.txt": LONG.encode()}


def put_imdb(data_dir, body):
    put(data_dir / "imdb", {"aclImdb_v1.tar.gz": body})
    return data_dir


def test_imdb_is_downloaded_split_and_cut(server, tmp_path, monkeypatch):
    monkeypatch.setattr(imdb, "ARCHIVE", served(server, "aclImdb_v1.tar.gz", tarred(reviews())))
    corpus = imdb.load_imdb(tmp_path)
    assert [path.name for path in (tmp_path / "imdb").iterdir()] == ["aclImdb_v1.tar.gz"]
    assert (corpus.labels, sizes(corpus)) == (("negative", "positive"), [18, 2, 20])
    assert len(set(texts(corpus, "train", "dev"))) == 20
    assert all(e.label == e.text.startswith("pos") for e in corpus.splits["train"])
    short, long = corpus.splits["test"][:2]
    assert (short.text, short.name) == ("neg test 0\nisn't it", "test-neg-0_7")
    assert long.tokens == long.text.split() == LONG.split()[50:]
    assert "20 reviews where the corpus has 25,000" in corpus.notes[0]
    assert corpus.notes[-1] == "1 of the 40 texts are cut to their last 400 tokens."

    backwards = put_imdb(tmp_path / "other", tarred(dict(reversed(reviews().items()))))
    assert imdb.load_imdb(backwards) == corpus


def test_the_shortcut_task_keeps_the_start_after_the_default_tokens(tmp_path):
    corpus = imdb.load_imdb_shortcut(put_imdb(tmp_path, tarred(reviews())))
    long = corpus.splits["test"][1]
    assert long.tokens == long.text.split() == [*"ABCD", *LONG.split()[:400]]
    assert "first 400" in corpus.notes[-1]
    marked = from_tokens(["so", "good"], 1)._replace(evidence=((1, 2),))
    assert imdb.with_default_tokens(marked).rationale == (False,) * 5 + (True,)


@damages
def test_a_damaged_imdb_archive(tmp_path, damage):
    with refused(r"aclImdb_v1.tar.gz is cut short.*Delete it"):
        imdb.load_imdb(put_imdb(tmp_path, damage(tarred(reviews()))))


@pytest.mark.parametrize("content", [b"", b"<br /> ", b"caf\xe9", b"a\0b"])
def test_an_imdb_review_that_is_not_text(tmp_path, content):
    body = tarred(reviews() | {"aclImdb/train/neg/3_7.txt": content})
    with refused(r"train/neg/3_7.txt\) is empty, or is not UTF-8"):
        imdb.load_imdb(put_imdb(tmp_path, body))


def test_an_imdb_archive_without_a_class(tmp_path):
    body = tarred({name: text for name, text in reviews().items() if "test/neg" not in name})
    with refused("no reviews in aclImdb/test/neg"):
        imdb.load_imdb(put_imdb(tmp_path, body))


def test_real_imdb_reviews(tmp_path):
    first = itertools.islice(text_files.members(shared("data/imdb/aclImdb_v1.tar.gz")), 200)
    members = {name: content for name, content in first if imdb._REVIEW.fullmatch(name)}
    corpus = imdb.load_imdb(put_imdb(tmp_path, tarred(reviews() | members)))
    examples = [example for split in corpus.splits.values() for example in split]
    assert len(examples) >= 200 and max(example.size for example in examples) == 400
    assert all(e.offsets == tokenize(e.text) and "<br" not in e.text for e in examples)


YELP = "yelp_review_polarity_csv"
ROWS = "".join(f'"{1 + i % 2}","Review {i}"\n' for i in range(40)).encode()


def yelp_archive(names=("train.csv", "test.csv")):
    return tarred({f"{YELP}/readme.txt": b"Yelp"} | {f"{YELP}/{name}": ROWS for name in names})


def yelp_with(data_dir, test):
    put(data_dir / YELP, {"train.csv.gz": gzip.compress(ROWS), "test.csv": test})
    return yelp.load_yelp(data_dir)


def test_yelp_is_downloaded_and_reads_as_its_files_do(server, tmp_path, monkeypatch):
    monkeypatch.setattr(yelp, "ARCHIVE", served(server, f"{YELP}.tgz", yelp_archive()))
    corpus = yelp.load_yelp(tmp_path)
    assert [path.name for path in (tmp_path / YELP).iterdir()] == [f"{YELP}.tgz"]
    assert sizes(corpus) == [36, 4, 40]
    assert "40 reviews where the corpus has 560,000" in corpus.notes[0]
    assert corpus == yelp_with(tmp_path / "other", ROWS)


def test_yelps_escapes_and_its_cut(tmp_path):
    row = r'"2","Caf\u00e9, \""ok\""\nC:\\new \ud83d\ude00 \ud83d :\ "'
    first, second = yelp_with(tmp_path, f"\ufeff{row}\r\n\r\n1,{LONG}".encode()).splits["test"]
    assert (first.text, first.label) == ('Café, "ok"\nC:\\new 😀 \ufffd :\\', 1)
    assert (second.tokens, second.label) == (LONG.split()[50:], 0)


def test_only_a_fixed_sample_of_yelp_is_tokenized(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(yelp, "MAX_TRAINING_REVIEWS", 10)
    monkeypatch.setattr(
        preparation, "tokenize_end", lambda text, _: seen.append(text) or (text, ())
    )
    corpus = yelp_with(tmp_path, ROWS)
    assert (sizes(corpus), len(seen)) == ([9, 1, 40], 50)
    assert "a fixed sample of 10 of the 40 reviews" in corpus.notes[-1]
    numbers = [int(text.split()[1]) for text in texts(corpus, "train")]
    assert numbers == sorted(numbers) and numbers[0] < 10 and numbers[-1] > 20
    assert corpus == yelp.load_yelp(tmp_path)


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (b"label,text", 'the class is "label"'),
        (b'"5","Great"', 'the class is "5"'),
        (b"1,Good, but slow", "expected 2 fields"),
        (b'"1"," "', "the review is empty"),
        (b'"1","Cut sho\nrt', "the row is cut short"),
        (b'"1","caf\xe9"', "this is not UTF-8"),
    ],
)
def test_a_malformed_yelp_row(tmp_path, row, problem):
    with refused(f"test.csv, line 3: {problem}"):
        yelp_with(tmp_path, b'"1","Two\nlines"\n' + row)


@damages
def test_a_damaged_yelp_archive(tmp_path, damage):
    put(tmp_path / YELP, {f"{YELP}.tgz": damage(yelp_archive())})
    with refused(r"tgz \(train.csv\), line \d+: .*cut short or damaged"):
        yelp.load_yelp(tmp_path)


def test_a_yelp_split_that_is_empty_or_missing(tmp_path):
    with refused(r"test.csv holds no reviews"):
        yelp_with(tmp_path, b"\n")
    (tmp_path / YELP / "test.csv").unlink()
    with refused(r"test.csv is missing"):
        yelp.load_yelp(tmp_path)
    put(tmp_path / "other" / YELP, {f"{YELP}.tgz": yelp_archive(["train.csv"])})
    with refused(r"holds no test.csv"):
        yelp.load_yelp(tmp_path / "other")


def test_real_yelp_reviews(tmp_path):
    with gzip.open(shared(f"data/{YELP}/test.csv.gz")) as file:
        corpus = yelp_with(tmp_path, b"".join(itertools.islice(file, 500)))
    assert sizes(corpus)[2] == 500
    assert not any(re.search(r'\\[nu"]', text) for text in texts(corpus, "test"))


def idx(values):
    header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
    return header + values.astype(np.uint8).tobytes()


DIGITS = np.arange(50) % 10
PICTURES = DIGITS[:, None, None] + np.tri(28, dtype=int) * 100
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
IDX = {IMAGES: idx(PICTURES), LABELS: idx(DIGITS)}
IDX |= {name.replace("train", "t10k"): content for name, content in IDX.items()}


@pytest.mark.parametrize(
    ("task", "labels", "values"),
    [("mnist", ("3", "8"), (3, 8)), ("fashion_mnist", ("pullover", "shirt"), (2, 6))],
)
def test_the_idx_files_are_downloaded(server, tmp_path, monkeypatch, task, labels, values):
    files = [served(server, f"{name}.gz", gzip.compress(body)) for name, body in IDX.items()]
    monkeypatch.setattr(mnist, task.upper(), files)
    put(tmp_path / task, {LABELS: IDX[LABELS]})
    corpus = getattr(mnist, f"load_{task}")(tmp_path)
    assert set(server.requests) == {f"/{name}.gz" for name in IDX if name != LABELS}
    assert (corpus.labels, sizes(corpus), len(corpus.notes)) == (labels, [9, 1, 10], 2)
    for example in corpus.splits["train"]:
        expected = PICTURES[values[example.label], ..., None].astype(np.uint8)
        np.testing.assert_array_equal(example.pixels, expected, strict=True)


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        *((IMAGES, damage(gzip.compress(IDX[IMAGES])), "damaged") for damage in DAMAGES.values()),
        (IMAGES, IDX[IMAGES][:-1], "39,199 values where its header says 39,200"),
        (IMAGES, IDX[LABELS], "an idx file of images"),
        (IMAGES, idx(PICTURES[:, :14]), r"the shape \(14, 28\)"),
        (LABELS, idx(DIGITS[1:]), "has 49 labels"),
        (LABELS, idx(DIGITS % 5), "holds no label 8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_idx_file(tmp_path, name, content, problem):
    put(tmp_path / "mnist", IDX | {name: content})
    with refused(f"{name}:? .*{problem}.*(Delete|Fetch it again)"):
        mnist.load_mnist(tmp_path)


@pytest.mark.parametrize(
    ("task", "expected"),
    [("mnist", [10_783, 1_199, 1_984]), ("fashion_mnist", [10_800, 1_200, 2_000])],
)
def test_the_real_images(task, expected):
    for name in IDX:
        shared(f"data/{task}/{name}.gz")
    corpus = getattr(mnist, f"load_{task}")(shared("data"))
    assert (sizes(corpus), corpus.notes) == (expected, ())


@pytest.fixture
def tfds(monkeypatch):
    """Removes Google's clients and name look-ups, so that a mistake cannot reach any host."""
    for module in ("gcsfs", "google.auth", "google.cloud.storage_control_v2"):
        monkeypatch.setitem(sys.modules, module, None)
    look_up, strays = socket.getaddrinfo, []

    def loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            strays.append(host)
            raise OSError("not the loopback")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    import tensorflow_datasets
    from etils.epath import gpath

    backend = gpath._GPath._backend

    def local_only(path):
        if path._uri_scheme:
            strays.append(path)
            raise OSError("not a local path")
        return backend.__get__(path)

    monkeypatch.setattr(gpath._GPath, "_backend", property(local_only))
    yield tensorflow_datasets
    assert not strays


_numbers = itertools.count()


def define(tfds, splits, features=None, keys=None, configs=()):
    """Registers a builder, and gives its name. `splits` may be a function of the downloader."""
    features = features or {"x": tfds.features.Text()}

    class Builder(tfds.core.GeneratorBasedBuilder):
        name = f"tiny{next(_numbers)}"
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=config) for config in configs)

        def _info(self):
            label = {"y": tfds.features.ClassLabel(names=["no", "yes"])}
            both = tfds.features.FeaturesDict(features | label)
            return tfds.core.DatasetInfo(builder=self, features=both, supervised_keys=keys)

        def _split_generators(self, manager):
            made = splits(manager) if callable(splits) else splits
            return {split: self._generate_examples(rows) for split, rows in made.items()}

        def _generate_examples(self, rows):
            yield from enumerate(rows)

    return Builder.name


def rows(word, count, label=None):
    return [{"x": f"{word} {i}", "y": label or i % 2} for i in range(count)]


def picture(height, width, mode):
    buffer = io.BytesIO()
    Image.new("RGB", (width, height), (204, 204, 204)).convert(mode).save(buffer, "png")
    return buffer.getvalue()


def test_a_tfds_set_is_downloaded_once(tfds, server, tmp_path, capsys):
    server.files["/rows.csv"] = ROWS

    def splits(manager):
        rows = manager.download(f"{server.url}/rows.csv").read_text().splitlines()
        found = [{"x": x, "id": "", "y": int(y) - 1} for y, x in csv.reader(rows)]
        return {"train": found[:30], "validation": found[30:34], "test": found[34:]}

    features = {"id": tfds.features.Text(), "x": tfds.features.Text()}
    name = define(tfds, splits, features, ("x", "y"), ["one", "two"]) + "/two:1.0.0"
    assert tfds_sets.kind_of(name, tmp_path) == "texts"
    assert not server.requests and not (tmp_path / "tfds").exists()
    corpus = tfds_sets.load_tfds(name, tmp_path)
    assert (corpus.labels, sizes(corpus), corpus.notes) == (("no", "yes"), [30, 4, 6], ())
    assert all(e.label == int(e.tokens[1]) % 2 for e in corpus.splits["train"])
    assert not capsys.readouterr().out
    server.files.clear()
    shutil.rmtree(tmp_path / "tfds" / "downloads")
    assert tfds_sets.load_tfds(name, tmp_path) == corpus

    [shard] = tmp_path.rglob("*-train.parquet*")
    parquet.write_table(parquet.read_table(shard)[:20], shard)
    with refused("lost rows, and holds only 20"):
        tfds_sets.load_tfds(name, tmp_path)
    shard.write_bytes(b"damaged")
    with refused(r"Cannot load tfds:.*delete them"):
        tfds_sets.load_tfds(name, tmp_path)


def test_glue_sst2_is_prepared_by_its_own_builder(tfds, server, tmp_path, monkeypatch):
    """tfds has array_record only on Linux, and the tests' tools bring no TensorFlow."""
    for module in ("array_record", "array_record.python"):
        monkeypatch.setitem(sys.modules, module, None)
    labelled = "sentence\tlabel\n" + "".join(f"café {i} \t{i % 2}\n" for i in range(250))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        packed.writestr("SST-2/train.tsv", labelled)
        packed.writestr("SST-2/dev.tsv", "sentence\tlabel\nfine\t1\n")
        packed.writestr("SST-2/test.tsv", "index\tsentence\n0\tunlabelled\n")
    url = served(server, "SST-2.zip", archive.getvalue()).url
    monkeypatch.setattr(tfds.builder_cls("glue").builder_configs["sst2"], "data_url", url)

    corpus = tfds_sets.load_tfds("glue/sst2", tmp_path)
    assert (corpus.labels, sizes(corpus)) == (("negative", "positive"), [225, 25, 1])
    found = {(*e.tokens, e.label) for e in corpus.splits["train"] + corpus.splits["dev"]}
    assert found == {("café", str(i), i % 2) for i in range(250)}


def test_the_last_of_the_sets_that_tfds_imports_is_registered(tfds):
    """tfds stops importing its builders, in silence, at the first that lacks a module."""
    assert {"glue", "wmt19_translate", "wit"} <= set(tfds.core.registered.list_imported_builders())


@pytest.mark.skipif(sys.platform != "linux", reason="tfds has array_record only on Linux")
def test_a_set_that_was_prepared_as_array_record_gives_the_same_corpus(tfds, tmp_path, monkeypatch):
    monkeypatch.setattr(tfds_sets, "MAX_EXAMPLES", 150)
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    name = define(tfds, {"train": rows("train", 250)})
    tfds.builder_cls(name)(data_dir=tmp_path / "old/tfds").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        file_format="array_record",
    )
    assert tfds_sets.load_tfds(name, tmp_path / "old") == tfds_sets.load_tfds(name, tmp_path)


@pytest.mark.parametrize(
    ("others", "expected", "note"),
    [
        ({"test": rows("test", 3) + rows("test", 2, -1)}, [18, 2, 3], "left out: 2 of test"),
        ({"dev": rows("dev", 5), "test": rows("test", 3, -1)}, [18, 2, 5], "its validation split"),
        ({}, [16, 2, 2], "test is a fixed tenth"),
    ],
)
def test_missing_tfds_splits_are_made(tfds, tmp_path, others, expected, note):
    corpus = tfds_sets.load_tfds(define(tfds, {"train": rows("train", 20)} | others), tmp_path)
    assert sizes(corpus) == expected and note in corpus.notes[0]
    assert len(set(texts(corpus, "train", "dev", "test"))) == sum(expected)


def test_a_large_tfds_split_is_sampled(tfds, tmp_path, monkeypatch):
    monkeypatch.setattr(tfds_sets, "MAX_EXAMPLES", 10)
    corpus = tfds_sets.load_tfds(define(tfds, {"full": rows("full", 20)}), tmp_path)
    assert sizes(corpus) == [8, 1, 1] and "10 of the 20 in full" in corpus.notes[0]


@pytest.mark.parametrize(
    ("declared", "pictures", "shape", "resized"),
    [
        ((8, 6, 1), [(8, 6, "L")], (8, 6, 1), False),
        ((128, 96, 3), [(128, 96, "RGB")], (64, 48, 3), True),
        ((None, None, 1), [(8, 6, "L"), (5, 9, "L")], (8, 9, 1), True),
        ((None, None, 3), [(200, 90, "P"), (5, 9, "L"), (9, 9, "RGBA")], (64, 64, 3), True),
    ],
)
def test_tfds_images_get_one_size(tfds, tmp_path, declared, pictures, shape, resized):
    found = [{"x": picture(*arguments), "y": y} for arguments in pictures for y in (0, 1)]
    name = define(tfds, {"train": found, "test": found}, {"x": tfds.features.Image(shape=declared)})
    assert tfds_sets.kind_of(name, tmp_path) == "images"
    corpus = tfds_sets.load_tfds(name, tmp_path)
    assert any("resized" in note for note in corpus.notes) == resized
    for example in itertools.chain(*corpus.splits.values()):
        np.testing.assert_array_equal(example.pixels, np.full(shape, 204, np.uint8), strict=True)


@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
@pytest.mark.slow
def test_a_tfds_set_of_colour_images_is_explained(tfds):
    pictures = [{"x": picture(4, 3, "RGB"), "y": i % 2} for i in range(20)]
    name = define(tfds, {"train": pictures}, {"x": tfds.features.Image(shape=(4, 3, 3))})
    jaxrat.train(task=f"tfds:{name}", k=2, epochs=1, hidden_size=2, workdir="run", quiet=True)
    [found] = jaxrat.load("run").explain([np.zeros((4, 3, 3))])
    assert (np.shape(found.mask), np.sum(found.mask)) == ((4, 3), 2)
    assert np.shape(found.image) == (4, 3, 3)


def test_tfds_sets_that_cannot_be_used(tfds, tmp_path, dead_url):
    text = tfds.features.Text()
    refusals = {
        define(tfds, {}, {"a": text, "b": text}): r"a \(Text\), b \(Text\), y \(ClassLabel\)",
        define(tfds, {}, {"x": tfds.features.Image(dtype=np.uint16)}): "are uint16",
        define(tfds, {}, configs=["one"]) + "/two": "no config two. It has: one",
        define(tfds, {"a": rows("a", 2), "b": rows("b", 2)}): "no train split, only: a, b",
        define(tfds, {"train": rows("train", 3, -1)}): "too few labelled examples",
        define(tfds, lambda m: m.download(f"{dead_url}/a")): "^Cannot download .* no connection",
        define(tfds, {}) + ":9.0.0": "9.0.0",
        "imdb_revews": "no set called imdb_revews. Did you mean imdb_reviews",
        "huggingface:imdb": "not of the form",
        "": "not of the form",
    }
    for name, problem in refusals.items():
        with refused(problem) as caught:
            tfds_sets.load_tfds(name, tmp_path)
        assert len(str(caught.value)) < 500 and "\n" not in str(caught.value)


@pytest.mark.skipif(bool(importlib.util.find_spec("tensorflow")), reason="TensorFlow is installed")
def test_a_tfds_set_that_needs_tensorflow(tfds, tmp_path, capsys):
    arrays = {"train": [{"x": np.zeros((2, 2, 3), np.uint8), "y": 0}]}
    with refused(r"needs TensorFlow.*jaxrat\[tfds\]"):
        tfds_sets.load_tfds(define(tfds, arrays, {"x": tfds.features.Image()}), tmp_path)
    assert not capsys.readouterr().out


def test_a_tfds_download_that_stalls(tfds, server, tmp_path, monkeypatch):
    def stall(handler):
        handler.send_response(200)
        handler.send_header("Content-Length", "100")
        handler.end_headers()
        server.closing.wait()

    server.files["/slow"] = stall
    monkeypatch.setattr(downloads, "STALL_SECONDS", 0.1)
    with refused("timed out"):
        tfds_sets.load_tfds(define(tfds, lambda m: m.download(f"{server.url}/slow")), tmp_path)


def test_a_builder_that_names_a_bucket_is_never_made(tfds, tmp_path, monkeypatch):
    # The address is in two parts, or this file's own builders would be refused too.
    (tmp_path / "bucketed.py").write_text(
        "import tensorflow_datasets as tfds\n"
        "UNUSED = 'gs" + "://'\n"
        "class Bucketed(tfds.core.GeneratorBasedBuilder):\n"
        "    _info = _split_generators = _generate_examples = None\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("bucketed")
    with refused("Google Cloud Storage bucket"):
        tfds_sets.kind_of("bucketed", tmp_path)


@pytest.mark.parametrize(("name", "kind"), [("mnist", "images"), ("imdb_reviews", "texts")])
def test_the_kind_of_a_catalogued_set(tfds, tmp_path, name, kind):
    assert tfds_sets.kind_of(name, tmp_path) == kind
