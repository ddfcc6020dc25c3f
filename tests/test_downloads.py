"""Tests the downloading of corpora and vectors, against a loopback server."""

import gzip
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import zipfile

import msgpack
import numpy as np
import pytest
from conftest import ROOT, corpus_of, refused, run_command

from jaxrat.core.examples import Corpus, from_tokens
from jaxrat.data import downloads
from jaxrat.data.datasets import sst
from jaxrat.data.downloads import Download, fetch
from jaxrat.pretrained import embeddings


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
def test_the_treebank_is_downloaded_checked_and_then_found(server, tmp_path, monkeypatch, capsys):
    trees = {f"trees/{name}.txt": f"(3 (2 {name}))\n" for name in ("train", "dev", "test")}
    body = zipped(trees | {"README": " " * 300_000})
    server.files["/trees.zip"] = body
    archive = Download(f"{server.url}/trees.zip", hashlib.sha256(body).hexdigest())
    monkeypatch.setattr(sst, "ARCHIVE", archive)

    assert corpus_of("sst", tmp_path).splits["dev"][0].text == "dev"
    assert [path.name for path in (tmp_path / "sst").iterdir()] == ["trees.zip"]
    assert capsys.readouterr().err == f"Downloading {archive.url} (0.3 MB)\n"
    server.requests.clear()
    corpus_of("sst", tmp_path)
    assert not server.requests


@pytest.mark.parametrize("name", ["glove.6B", "glove.840B"])
def test_glove_is_downloaded_and_its_300d_member_read(server, tmp_path, monkeypatch, name):
    server.files["/glove.zip"] = zipped(
        {f"{name}.50d.txt": "the 1\n", f"{name}.300d.txt": "the 1 2 3\n"}
    )
    source = Download(f"{server.url}/glove.zip"), embeddings.NAMED[name][1]
    monkeypatch.setitem(embeddings.NAMED, name, source)
    with pytest.warns(UserWarning, match="vectors for only"):
        found = embeddings.load_embeddings(name, corpus_of("toy", tmp_path, 5), tmp_path, 0, 0)
    assert found.table[-1].tolist() == [1, 2, 3]


def spacy_archive(**parts):
    buffer, vocab = io.BytesIO(), "model-1.0/model/model-1.0/vocab"
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in parts.items():
            member = tarfile.TarInfo(f"{vocab}/{name.replace('_', '.')}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def test_en_core_web_lg_is_downloaded_unless_its_text_file_is_there(server, tmp_path, monkeypatch):
    def vectors_of(*words):
        corpus = Corpus(("a", "b"), {"train": [from_tokens(words, 0)]})
        vocabulary, table, _ = embeddings.load_embeddings("en_core_web_lg", corpus, tmp_path, 0, 0)
        return {word: table[row].tolist() for word, row in vocabulary.whole_words().items()}

    # The keys are those of the real model. 432 stands for "number", and 380 for a tag of spaCy's.
    keys = {
        "the": 7425985699627899538,
        "café": 32833993555699147,
        "gorgeous": 14554050963625093875,
        "uncharacteristically": 2242955911420423666,
    }
    rows = {380: 0, keys["the"]: 2, 432: 1, keys["café"]: 0}
    rows |= {keys["gorgeous"]: 2, keys["uncharacteristically"]: 3}
    np.save(table := io.BytesIO(), np.arange(8, dtype=np.float32).reshape(4, 2))
    server.files["/model.tar.gz"] = spacy_archive(
        strings_json=json.dumps(sorted([*keys, "vectorless"])).encode(),
        key2row=msgpack.packb(rows),
        vectors=table.getvalue(),
    )
    source = Download(f"{server.url}/model.tar.gz"), embeddings.NAMED["en_core_web_lg"][1]
    monkeypatch.setitem(embeddings.NAMED, "en_core_web_lg", source)
    monkeypatch.setattr(embeddings, "COMMON_WORDS", 3)
    common = {"the": [4, 5], "number": [2, 3], "café": [0, 1]}
    assert vectors_of("Gorgeous", "vectorless") == common | {"gorgeous": [4, 5]}
    assert vectors_of("uncharacteristically") == common | {"uncharacteristically": [6, 7]}

    (tmp_path / "vectors/model.tar.gz").write_bytes(spacy_archive(strings_json=b"[]"))
    with refused("holds no spaCy vectors"):
        vectors_of("the")
    (tmp_path / "vectors/explosion.300d.txt.gz").write_bytes(gzip.compress(b"the 8 9\n"))
    assert vectors_of("the") == {"the": [8, 9]}


def assert_refused(download, folder, reason):
    with refused(reason) as caught:
        fetch(download, folder)
    assert download.url in str(caught.value)
    assert str(folder / "file.zip") in str(caught.value)
    assert not list(folder.iterdir())


def test_a_wrong_checksum_leaves_nothing(server, tmp_path):
    server.files["/file.zip"] = b"tampered"
    assert_refused(Download(f"{server.url}/file.zip", "0" * 64), tmp_path, "SHA-256")


def test_a_missing_file_and_a_closed_port(server, dead_url, tmp_path):
    assert_refused(Download(f"{server.url}/file.zip"), tmp_path, "answered 404")
    assert_refused(Download(f"{dead_url}/file.zip"), tmp_path, "no connection")


def test_a_server_that_never_answers(server, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "PROBE_SECONDS", 0.3)
    server.files["/file.zip"] = lambda request: server.closing.wait(30)
    assert_refused(Download(f"{server.url}/file.zip"), tmp_path, "no answer")


@pytest.mark.parametrize(("wait", "reason"), [(0, "transfer failed"), (60, "timed out")])
def test_a_transfer_that_breaks_or_stalls(server, tmp_path, monkeypatch, wait, reason):
    def half(request):
        request.send_response(200)
        request.send_header("Content-Length", "100")
        request.end_headers()
        request.wfile.write(b"half")
        server.closing.wait(wait)

    if wait:
        monkeypatch.setattr(downloads, "STALL_SECONDS", 0.2)
    server.files["/file.zip"] = half
    assert_refused(Download(f"{server.url}/file.zip"), tmp_path, reason)


def test_with_no_network_training_says_where_to_put_the_file(dead_url, tmp_path, monkeypatch):
    monkeypatch.setattr(sst, "ARCHIVE", Download(f"{dead_url}/trees.zip"))
    with refused(rf"{dead_url}/trees\.zip: no connection") as caught:
        run_command("train", "--task=sst")
    assert str(tmp_path / "data/sst/trees.zip") in str(caught.value)
    assert not (tmp_path / "runs").exists()


def test_a_killed_download_leaves_nothing(server, tmp_path):
    def endless(request):
        probe = len(server.requests) == 1  # Counted before the answer lets a second one come.
        request.send_response(200)
        request.end_headers()
        if not probe:
            request.wfile.write(bytes(2**25))  # More than a socket holds, so some has been saved.
            under_way.set()
            server.closing.wait(60)

    server.files["/file.zip"], under_way = endless, threading.Event()
    code = "from jaxrat.data.downloads import *; fetch(Download(sys.argv[1]), Path())"
    command = [sys.executable, "-c", code, f"{server.url}/file.zip"]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}) as process:
        started = under_way.wait(60)
        process.kill()
    assert started and not list(tmp_path.iterdir())
