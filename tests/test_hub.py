"""Tests which commit of a model is read, against a stand-in for the Hugging Face Hub."""

import json
import shutil
import time
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from conftest import refused
from test_classifier import saved_classifier

import jaxrat
from jaxrat import JaxratWarning
from jaxrat.pretrained import hub, snapshots
from jaxrat.pretrained.classifier import Classifier
from jaxrat.run.folder import RunFolder
from jaxrat.run.start import inherit_weights

NAME = "some/bert"
INFO = f"/api/models/{NAME}/revision/main"
OLD, NEW = ("Bad", "so-so", "good"), ("good", "so-so", "Bad")


@pytest.fixture
def versions():
    """Makes two folders of one model. The second has its classes and its weights reversed."""
    for folder, labels in (("old", OLD), ("new", NEW)):
        saved_classifier(Path(folder), id2label=dict(enumerate(labels)))
        Path(folder, "tokenizer_config.json").write_text('{"model_max_length": 9}')
    old = safetensors.numpy.load_file("old/model.safetensors")
    new = {name: tensor[::-1].copy() for name, tensor in old.items()}
    safetensors.numpy.save_file(new, "new/model.safetensors")


def head_of(model):
    return hub.HubModel(model).read_tensors(lambda name: name == "classifier.bias")[1][
        "classifier.bias"
    ]


def assert_is(model, folder):
    np.testing.assert_array_equal(head_of(model), head_of(folder))


def answering(status, **headers):
    def answer(reply):
        reply.send_response(status)
        for name, value in headers.items():
            reply.send_header(name.replace("_", "-"), value)
        reply.end_headers()

    return answer


@pytest.mark.filterwarnings("error::jaxrat.JaxratWarning")
@pytest.mark.parametrize("model", [NAME, f"{NAME}@main"])
def test_a_new_push_is_seen_and_an_unchanged_model_costs_one_request(versions, push, server, model):
    first = push(NAME, "old")
    assert (Classifier(model).labels, Classifier(model).commit) == (OLD, first)
    second = push(NAME, "new")
    assert (Classifier(model).labels, hub.pin_commit(model)) == (NEW, f"{NAME}@{second}")
    assert_is(model, "new")
    server.requests.clear()
    assert Classifier(model).commit == second
    assert Classifier(f"{NAME}@{first}").labels == OLD
    assert server.requests == [INFO]
    assert (hub.pin_commit("old"), Classifier("old").commit) == ("old", None)


def test_a_push_during_a_load_is_not_mixed_in(versions, push):
    push(NAME, "old")
    with snapshots.one_commit_each():
        hub.HubModel(NAME).find("config.json")
        push(NAME, "new")
        assert_is(NAME, "old")
    assert_is(NAME, "new")


@pytest.mark.parametrize("failure", [429, 503, "dead"])
def test_without_the_hub_the_newest_whole_snapshot_is_read(
    versions, push, server, hub_at, dead_url, failure
):
    whole = push(NAME, "old")
    Classifier(NAME)
    push(NAME, "new", "another-branch")
    Classifier(f"{NAME}@another-branch")
    Path("new/README.md").touch()
    push(NAME, "new")
    for name in ("config.json", "model.safetensors"):  # This moves the cache's own "main".
        huggingface_hub.hf_hub_download(NAME, name)
    server.files[INFO] = answering(failure)
    hub_at(dead_url if failure == "dead" else server.url)
    with pytest.warns(JaxratWarning, match=f"read from the cache, at commit {whole[:7]}"):
        found = Classifier(NAME)
    assert (found.labels, found.commit, found.reader.longest) == (OLD, whole, 9)


def test_a_new_commit_whose_files_are_not_served_gives_way_to_the_cached_one(
    versions, push, server
):
    push(NAME, "old")
    Classifier(NAME)
    server.files[f"/{NAME}/resolve/{push(NAME, 'new')}/config.json"] = answering(429)
    with pytest.warns(JaxratWarning, match="may not be its newest: the server answered 429"):
        assert_is(NAME, "old")


@pytest.mark.filterwarnings("error::jaxrat.JaxratWarning")
def test_in_offline_mode_nothing_is_asked_and_no_file_is_passed_over(
    versions, push, server, monkeypatch
):
    Path("old/modules.json").write_text("[]")
    push(NAME, "old")
    hub.HubModel(NAME).read_vocabulary(), head_of(NAME), server.requests.clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert_is(NAME, "old")
    assert hub.HubModel(NAME).find_optional("1_Pooling/config.json") is None
    with refused("Cannot get modules.json of hf:some/bert: HF_HUB_OFFLINE is set"):
        hub.HubModel(NAME).find_optional("modules.json")
    assert not server.requests


def test_another_programs_cache_serves_only_with_the_tokenizers_config(versions, push, server):
    push(NAME, "old")
    server.files[INFO] = answering(503)
    for name in ("config.json", "model.safetensors", "vocab.txt"):
        huggingface_hub.hf_hub_download(NAME, name)
    with refused("the server answered 503"):
        Classifier(NAME)
    huggingface_hub.hf_hub_download(NAME, "tokenizer_config.json")
    server.requests.clear()
    with pytest.warns(JaxratWarning) as caught:
        assert Classifier(NAME).reader.longest == 9
    assert "does not say whether it holds all" in str(caught[-1].message)
    assert server.requests == [INFO]


@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
def test_a_silent_hub_is_waited_for_once(versions, push, server, monkeypatch):
    push(NAME, "old")
    head_of(NAME), hub.HubModel(NAME).read_vocabulary(), server.requests.clear()
    monkeypatch.setattr(snapshots, "_ANSWER_SECONDS", 0.2)
    server.files[INFO] = lambda _: server.closing.wait(20)
    start = time.monotonic()
    assert_is(NAME, "old")
    with refused("no connection.*in a minute"):
        hub.pin_commit("some/other")
    assert server.requests == [INFO]
    assert time.monotonic() - start < 10


def test_a_gated_or_private_model_says_to_log_in(versions, push, server):
    commit = push(NAME, "old")
    server.files[f"/{NAME}/resolve/{commit}/config.json"] = answering(401, X_Error_Code="GatedRepo")
    with refused("is gated. Ask for access at .*/some/bert, and log in with `hf auth login`"):
        Classifier(NAME)
    server.files[INFO] = answering(401)
    with refused("answered 401. Check the model's name. If it is private, log in"):
        Classifier(NAME)


@pytest.mark.filterwarnings("ignore:.*is read from the cache")
def test_pickles_give_way_to_the_bots_conversion_of_the_same_commit(
    versions, push, server, hub_at, dead_url
):
    shutil.copytree("old", "pickled")
    shutil.move("pickled/model.safetensors", "pickled/pytorch_model.bin")
    commit, requests = push(NAME, "pickled"), []

    def propose(author, folder, parent):
        number, date = len(requests) + 1, "2024-01-01T00:00:00.000Z"
        request = {"title": "Adding `safetensors` variant of this model", "num": number}
        request |= {"author": {"name": author}, "createdAt": date, "status": "open"}
        requests.append(request | {"repo": {"name": NAME, "type": "model"}, "isPullRequest": True})
        page = {"count": number, "start": 0, "discussions": requests}
        details = {"authors": [], "date": date, "title": "", "message": ""}
        commits = [{"id": push(NAME, folder, f"refs/pr/{number}")}, {"id": parent}]
        server.files[f"/api/models/{NAME}/discussions"] = json.dumps(page).encode()
        history = json.dumps([each | details for each in commits]).encode()
        server.files[f"/api/models/{NAME}/commits/refs%2Fpr%2F{number}"] = history

    with refused("did not say whether it has converted.*save_pretrained"):
        head_of(NAME)
    propose("a-stranger", "new", commit)
    propose("SFconvertbot", "new", "1" * 40)
    with refused("the hub has no conversion.*Pickled weights.*save_pretrained"):
        head_of(NAME)
    propose("SFconvertbot", "old", commit)
    for url in (server.url, dead_url):
        hub_at(url)
        assert_is(NAME, "old")
        assert hub.HubModel(NAME).read_vocabulary()[0].piece("film") == 6
        assert hub.pin_commit(NAME) == f"{NAME}@{commit}"
    assert not any("pytorch_model" in path for path in server.requests)


class _SetUpError(Exception):
    """Ends a run once its folder is set up, since training would only take time."""


@pytest.mark.parametrize("option", ["encoder", "embeddings"])
def test_a_run_records_its_one_commit_and_resumes_with_it(
    versions, push, server, monkeypatch, option
):
    def stop(*_):
        raise _SetUpError

    def start(workdir):
        with pytest.raises(_SetUpError):
            jaxrat.train(task="toy", max_examples=20, workdir=workdir, **{option: f"hf:{NAME}"})
        return RunFolder(Path(workdir)).read_manifest()

    monkeypatch.setattr("jaxrat.run.train.make_trainer", stop)
    first = push(NAME, "old")
    assert start("run").commits == {NAME: first}
    assert server.requests.count(INFO) == 1
    second = push(NAME, "new")
    with pytest.warns(JaxratWarning, match=f"has changed since .* keeps commit {first[:7]}"):
        manifest = start("run")
    assert (manifest.commits, start("other").commits) == ({NAME: first}, {NAME: second})
    if option == "encoder":
        monkeypatch.setattr("jaxrat.run.start.with_pretrained", lambda _, weights: weights)
        saved = safetensors.numpy.load_file("old/model.safetensors")
        found = inherit_weights(manifest, {})["layers"]["widen"]["weight"][0]
        np.testing.assert_array_equal(
            found, saved["bert.encoder.layer.0.intermediate.dense.weight"]
        )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
def test_a_run_and_its_export_go_on_explaining_the_commit_that_they_learnt(versions, push):
    words = np.random.default_rng(0).choice(["a", "film", "the", "films", "."], (80, 4))
    Path("texts.csv").write_text("\n".join(["text", *map(" ".join, words)]))
    options = {"task": "texts.csv", "method": "l2x", "black_box": f"hf:{NAME}", "epochs": 1}
    options |= {"embeddings": "random", "embedding_size": 4, "audit": False, "k": 1}
    commit = push(NAME, "old")
    model = jaxrat.train(workdir="run", quiet=True, **options)
    model._run.export(Path("export"))
    [expected] = model.explain(["the films"])
    push(NAME, "new")
    assert RunFolder(Path("run")).read_manifest().commits == {NAME: commit}
    resumed = jaxrat.train(workdir="run", quiet=True, **options)
    for again in (resumed, jaxrat.load("run"), jaxrat.load("export")):
        [found] = again.explain(["the films"])
        assert found.probabilities == pytest.approx(expected.probabilities, abs=1e-5)


def test_a_new_commit_whose_weights_are_not_served_gives_way_too(versions, push, server):
    push(NAME, "old")
    Classifier(NAME)
    server.files[f"/{NAME}/resolve/{push(NAME, 'new')}/model.safetensors"] = answering(503)
    with pytest.warns(JaxratWarning, match="the server answered 503"):
        assert Classifier(NAME).labels == OLD


def test_a_snapshot_that_lacks_a_shard_is_not_whole(versions, push):
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    Path("old/model.safetensors").rename(f"old/{shards[0]}")
    Path(f"old/{shards[1]}").write_bytes(b"weights")
    push(NAME, "old")
    snapshot = snapshots.files_of(NAME)
    for name in set(snapshot.needed_files()) - {shards[1]}:
        snapshot.find(name)
    assert not snapshot.is_whole()
    snapshot.find(shards[1])
    assert snapshot.is_whole()
