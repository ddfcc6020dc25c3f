"""TweetEval and Rotten Tomatoes."""

import io
import tarfile

import pytest
from conftest import corpus_of, refused, shared

from jaxrat.data.datasets import rotten_tomatoes, tweeteval
from jaxrat.data.downloads import Download


@pytest.mark.parametrize(
    ("task", "classes", "sizes"),
    [
        ("emotion", 4, [3257, 374, 1421]),
        ("hate", 2, [9000, 1000, 2970]),
        ("rotten_tomatoes", 2, [8530, 1066, 1066]),
    ],
)
def test_the_real_corpora_have_the_published_counts(task, classes, sizes):
    corpus = corpus_of(task, shared("data"))
    assert [len(split) for split in corpus.splits.values()] == sizes
    assert {example.label for example in corpus.splits["dev"]} == set(range(classes))
    assert not corpus.notes


def write_tweets(data_dir, texts, labels):
    (folder := data_dir / "tweeteval/hate").mkdir(parents=True)
    for split in ("train", "val", "test"):
        (folder / f"{split}_text.txt").write_text(texts)
        (folder / f"{split}_labels.txt").write_text(labels)
    return folder


def test_a_missing_file_of_tweets_is_downloaded(server, tmp_path, monkeypatch):
    (write_tweets(tmp_path, "a\n\n", "0\n1\n\n") / "val_text.txt").unlink()
    server.files["/hate/val_text.txt"] = b"@user fine \n\n"
    monkeypatch.setattr(tweeteval, "URL", server.url)
    monkeypatch.setattr(tweeteval, "CHECKS", {})
    corpus = corpus_of("hate", tmp_path)
    assert [(e.tokens, e.label) for e in corpus.splits["dev"]] == [
        (["@", "user", "fine"], 0),
        ([], 1),
    ]
    assert "2 texts where the corpus has 9,000" in corpus.notes[0]


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ("a\nb\n", "0\n", "train_labels.txt, line 2: the file has ended"),
        ("a\n", "0\n1\n", "train_text.txt, line 2: the file has ended"),
        ("a\nb\n", "0\n2\n", "train_labels.txt, line 2: '2' is not a label from 0 to 1"),
    ],
)
def test_a_bad_line_of_tweets_is_named(tmp_path, texts, labels, message):
    write_tweets(tmp_path, texts, labels)
    with refused(message):
        corpus_of("hate", tmp_path)


def test_rotten_tomatoes_is_read_from_its_archive_in_either_encoding(server, tmp_path, monkeypatch):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for name, encoding in {"neg": "cp1252", "pos": "utf-8-sig"}.items():
            content = "".join(f"café… {i} \r\n" for i in range(10)).encode(encoding)
            member = tarfile.TarInfo(f"rt-polaritydata/rt-polarity.{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    server.files["/rt.tar.gz"] = archive.getvalue()
    monkeypatch.setattr(rotten_tomatoes, "ARCHIVE", Download(server.url + "/rt.tar.gz"))
    dev = corpus_of("rotten_tomatoes", tmp_path).splits["dev"]
    assert [(e.text, e.label) for e in dev] == [("café… 8", 0), ("café… 8", 1)]
