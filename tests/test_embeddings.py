import gzip
import json
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from conftest import refused

from jaxrat.core.examples import Corpus, from_tokens
from jaxrat.data.text.vocabulary import UNKNOWN, vocabulary_from_json
from jaxrat.pretrained import embeddings

GLOVE = "the 0.1 0.2 0.3\nFilm 1 2 3\nfilm 4 5 6\n. . . 7 8 9\ncafé -1e-2 0 1\nn't 1 1 1\n"
EXAMPLE = from_tokens(["The", "Film", "café", "the"], 0)
CORPUS = Corpus(("a", "b"), {"train": [EXAMPLE], "dev": [], "test": []})


def load(source, data_dir):
    return embeddings.load_embeddings(str(source), CORPUS, data_dir, random_size=5, seed=0)


def vectors_of(words, loaded):
    return loaded.table[loaded.vocabulary.encode(words)[:, 0]]


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)


FORMS = {
    "glove.txt": lambda path: path.write_bytes(GLOVE.encode()),
    "fasttext.vec": lambda path: path.write_bytes(f"6 3\n{GLOVE}".replace("\n", " \n").encode()),
    "windows.txt": lambda path: path.write_bytes(GLOVE.replace("\n", "\r\n").encode("utf-8-sig")),
    "tabs.txt": lambda path: path.write_bytes(GLOVE.replace(" ", "\t").encode("utf-16")),
    "glove.txt.gz": lambda path: path.write_bytes(gzip.compress(GLOVE.encode())),
    "glove.zip": lambda path: write_zip(path, {"v.txt": GLOVE, "__MACOSX/._v.txt": "x"}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_file_gives_the_same_vectors(tmp_path, name):
    FORMS[name](tmp_path / name)
    found = vectors_of(["The", "Film", "FILM", ". . .", "cafe\u0301", "n’t"], load(name, tmp_path))
    expected = [[0.1, 0.2, 0.3], [1, 2, 3], [4, 5, 6], [7, 8, 9], [-0.01, 0, 1], [1, 1, 1]]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_long_file_keeps_its_commonest_words_and_the_corpus_words(tmp_path, monkeypatch):
    monkeypatch.setattr(embeddings, "COMMON_WORDS", 4)
    FORMS["glove.txt"](tmp_path / "glove.txt")
    rows = load("glove.txt", tmp_path).vocabulary.encode([". . .", "café", "n't"])
    assert (rows[:, 0] == UNKNOWN).tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"the 1 2 3\nfilm 1 2", "line 2: expected a word and 3 numbers, but found 2"),
        (b"the 1 2 3\nfilm 1 2 3 4\n", "line 2: expected a word and 3 numbers, but found 4"),
        (b"3 2\nthe 1 2\nfilm 1 2\n", "line 3: the file ends after 2 vectors"),
        (b"the 1 2\nfilm 1 x\n", "line 2: could not convert"),
        (b"the 0,1 0,2\n", "line 1: could not convert"),
        (b"the 1 2\nfilm 1 nan\n", "line 2: the vector of 'film' holds NaN"),
        (b"the,1,2\n", "line 1: expected a word and then its numbers"),
        (b"1 2\nthe \x00\x00\x80\x3f", "line 2: this is binary"),
        (b"", "line 1: the file holds no vectors"),
        (gzip.compress(GLOVE.encode(), mtime=0)[:-20], r"line \d: the file is cut short"),
        (b"PK\x03\x04 and no more", "line 1: the file is cut short"),
        (b"other 1 2\n", "none of the task's words"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, content, message):
    (tmp_path / "vectors.txt").write_bytes(content)
    with refused(rf"vectors\.txt.*{message}"):
        load("vectors.txt", tmp_path)


def test_a_missing_file_and_an_archive_of_several(tmp_path):
    with refused(r"glove\.840B, glove\.6B, en_core_web_lg, hf:MODEL or random"):
        load("glove", tmp_path)
    write_zip(tmp_path / "two.zip", {"a.txt": GLOVE, "b.txt": GLOVE})
    with refused(r"holds 2 files \(a\.txt, b\.txt\)"):
        load("two.zip", tmp_path)


def test_random_vectors_cover_the_repeated_training_words(tmp_path):
    vocabulary, table, _ = load("random", tmp_path)
    assert vocabulary.encode(["THE", "the", "film"])[:, 0].tolist() == [2, 2, UNKNOWN]
    assert table.shape == (3, 5)


PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "film", "##s", "soup", "."]


@pytest.fixture
def bert(tmp_path):
    folder = tmp_path / "bert"
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(PIECES) + "\n")
    table = np.random.default_rng(0).normal(1, 0.02, (len(PIECES), 4)).astype(np.float32)
    tensors = {"bert.embeddings.word_embeddings.weight": table}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder, table


def test_a_models_input_table_is_read_by_pieces(bert, tmp_path):
    folder, original = bert
    vocabulary, table, _ = load(f"hf:{folder}", tmp_path)
    restored = vocabulary_from_json(json.loads(json.dumps(vocabulary.to_json())))
    for each in (vocabulary, restored):
        assert each.encode(["Films", "the", "?"])[:, :3].tolist() == [
            [7, 8, 0],
            [6, 0, 0],
            [2, 0, 0],
        ]
        assert each.encode([]).shape == (0, each.pieces)
    np.testing.assert_array_equal(table[1:], original)


def test_normalizing_undoes_a_shift_and_a_scale(tmp_path):
    plain = load("random", tmp_path)
    table = plain.normalize().table
    moved = plain._replace(table=0.01 * plain.table + 0.02)
    np.testing.assert_allclose(moved.normalize().table, table, atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(table, axis=1), [0, *[0.4 * 5**0.5] * 2], rtol=1e-5)


def test_a_damaged_or_foreign_model_is_refused(bert, tmp_path):
    folder, table = bert
    weights = folder / "model.safetensors"
    safetensors.numpy.save_file({"wte.weight": table}, weights)
    with refused("BERT family"):
        load(f"hf:{folder}", tmp_path)
    weights.write_bytes(weights.read_bytes()[:-9])
    with refused(r"model\.safetensors is damaged"):
        load(f"hf:{folder}", tmp_path)
    with refused("neither a folder nor a model's name"):
        load("hf:", tmp_path)


@pytest.mark.filterwarnings("ignore:.*is read from the cache")
def test_a_hub_model_is_downloaded_once(bert, server, dead_url, hub_at, push, tmp_path):
    push("some/bert", bert[0])
    hub_at(dead_url)
    with refused("Cannot get hf:some/bert: no connection"):
        load("hf:some/bert", tmp_path)
    for url in (server.url, dead_url):
        hub_at(url)
        np.testing.assert_array_equal(load("hf:some/bert", tmp_path).table[1:], bert[1])


def test_a_file_that_may_end_inside_a_number_gets_a_warning(tmp_path):
    (tmp_path / "vectors.txt").write_text(GLOVE + "last 0.11 0.22 -0")
    with pytest.warns(UserWarning, match="line 7: no line break"):
        load("vectors.txt", tmp_path)
