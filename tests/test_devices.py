"""Several devices, hosts and seeds give what one gives."""

import json
import os
import re
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from conftest import ROOT, TINY, as_flags, launch, refused, start
from test_classifier import saved_classifier
from texts import random_texts

import jaxrat
from jaxrat import compilations, files
from jaxrat.data.batching import TrainingBatches, class_quotas
from jaxrat.training import hosts, loop

QUICK = TINY | {"encoder": "conv", "faithfulness_examples": 0}
# It sees a GPU that JAX cannot use, and finds one of two entries of its cache cut short.
COMMAND = """
import logging, os, pathlib
from jaxrat import compilations
from jaxrat import files
from launch import _command

def main(_):
    import jax, numpy
    jax._src.hardware_utils.has_visible_nvidia_gpu = lambda: True
    logging.getLogger("some_library").error("noise")

    def compile_both():
        jax.clear_caches()
        for size in (1, 2):
            jax.jit(jax.numpy.sin)(numpy.ones(size))
        return {path: path.stat().st_mtime_ns for path in folder.glob("*-cache")}

    folder, events = files.cache_dir() / "compiled", []
    before = compile_both()
    min(before).write_bytes(min(before).read_bytes()[:50])  # As a write that was stopped leaves it.
    pathlib.Path(str(min(before)).removesuffix("cache") + "atime").unlink()
    del os.environ["JAX_COMPILATION_CACHE_DIR"]
    compilations.enable_cache_in_environment()
    after = compile_both()
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    compile_both()
    same, hits = before.items() & after.items(), sum("cache_hits" in event for event in events)
    print(f"{len(after)} entries, {len(same)} untouched, {hits} hits")
    with compilations.suspend_cache():
        jax.jit(jax.numpy.cos)(numpy.ones(3))
    print(len(compile_both()), jax.config.jax_compilation_cache_max_size)

_command.run("", lambda _: None, main)
"""


def history(workdir):
    records = map(json.loads, Path(workdir, "history.jsonl").read_text().splitlines())
    return [x for r in records for x in (r["step"], *r["train"].values(), r["dev"]["loss"])]


def train(**options):
    with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
        return jaxrat.train(**{"quiet": True} | QUICK | options)


@pytest.mark.slow
def test_four_devices_take_the_steps_of_one_for_a_quarter_of_the_work_each():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, ROOT / "tests/four_devices.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_run_takes_all_devices_with_no_flag_and_loads_on_one(tiny_run):
    done = launch("train", *as_flags(TINY), "--workdir=run", JAX_NUM_CPU_DEVICES="4")
    assert "Running on 4 x cpu\n" in done.stderr
    assert json.loads(Path("run/config.json").read_text())["versions"]["device"] == "4 x cpu"
    assert "Scored on 4 x cpu." in Path("run/report.html").read_text("utf-8")
    assert history("run") == pytest.approx(history(tiny_run), abs=1e-3)
    model = jaxrat.load("run")
    assert model.evaluate("dev") == pytest.approx(model.metrics["dev"])


def test_three_devices_explain_a_classifier_as_one_does(tmp_path):
    model = saved_classifier(tmp_path / "model")
    texts = ["the film " * (1 + i % 4) + "." * (i % 3) for i in range(110)]  # Four rows.
    Path("texts.txt").write_text("\n".join(texts))
    done = launch("explain", f"--model={model}", "--input=texts.txt", JAX_NUM_CPU_DEVICES="3")
    shared = map(json.loads, done.stdout.splitlines())
    for found, alone in zip(shared, jaxrat.explainer(model).explain(texts), strict=True):
        assert found["scores"] == pytest.approx(alone.scores, rel=1e-4, abs=1e-4)
        assert found["probabilities"] == pytest.approx(alone.probabilities, abs=1e-5)


@pytest.mark.parametrize(
    ("folder", "enabled", "seconds", "expected"),
    [
        (None, True, 1.0, ("cache/jaxrat/compiled", 0.2)),
        (None, True, 5.0, ("cache/jaxrat/compiled", 5.0)),
        ("hers", True, 1.0, ("hers", 1.0)),
        (None, False, 1.0, (None, 1.0)),
    ],
)
def test_python_gets_the_cache_unless_the_user_has_chosen(folder, enabled, seconds, expected):
    names = "compilation_cache_dir", "persistent_cache_min_compile_time_secs"
    names = [f"jax_{name}" for name in (*names, "compilation_cache_max_size")]
    names.insert(2, "jax_enable_compilation_cache")
    usual = [jax.config.values[name] for name in names]
    try:
        list(map(jax.config.update, names, (folder, seconds, enabled)))
        jaxrat.explainer(lambda texts: [[0.5, 0.5]] * len(texts))
        path, least, *_ = (jax.config.values[name] for name in names)
        assert (path and Path(os.path.relpath(path)).as_posix(), least) == expected
    finally:
        list(map(jax.config.update, names, usual))


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.slow
def test_two_hosts_train_together_and_resume_after_one_is_killed(address):
    options = QUICK | {"epochs": 12, "pretrain": 1}  # A new stage reads a checkpoint on every host.

    def both():
        flags = *as_flags(options), f"--coordinator={address}", "--hosts=2"
        return [start("train", *flags, f"--host_index={i}", f"--workdir=host{i}") for i in (0, 1)]

    leader, follower = both()
    next(line for line in leader.stderr if line.startswith("epoch  2"))
    follower.send_signal(signal.SIGTERM)
    follower.communicate(timeout=10)
    assert follower.returncode == -signal.SIGTERM
    assert "Another host has stopped" in leader.communicate(timeout=120)[1]
    assert leader.returncode == 1

    leader, follower = both()
    (out, err), silence = leader.communicate(timeout=200), follower.communicate(timeout=60)
    assert (leader.returncode, follower.returncode, silence) == (0, 0, ("", "")), err
    assert re.search(r"(?s)Running on 2 x cpu on 2 hosts.*Resuming from step [1-9]\d* of 52", err)
    assert out.startswith("\nepoch")
    assert not Path("host1").exists()
    assert history("host0") == pytest.approx(history(train(**options).workdir), abs=2e-3)


def test_an_absent_host_ends_the_command_with_one_line(address):
    hosts = f"--coordinator={address}", "--hosts=2", "--host_index=0", "--coordinator_timeout=1"
    done = launch("train", "--task=toy", *hosts)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"Not all 2 hosts met at {address} within 1 s" in done.stderr


@pytest.mark.parametrize("name", ["host0.test", "localhost", "127.0.0.1"])
def test_host_0_listens_only_at_the_address_that_its_name_has(name, address, monkeypatch):
    asked, port = {}, address.partition(":")[2]
    found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", int(port)))]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: asked.update(named))
    monkeypatch.setattr(hosts, "broadcast", lambda _: None)
    with warnings.catch_warnings(record=True, action="always") as said:
        hosts.connect(f"{name}:{port}", 2, 0)
    assert asked["coordinator_bind_address"] == address
    assert ["no other machine" in str(each.message) for each in said] == [True] * ("test" in name)


def test_several_hosts_leave_the_cache_that_only_one_could_write(monkeypatch):
    usual, shown = jax.config.jax_compilation_cache_dir, warnings.showwarning
    try:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_dir() / "compiled"))
        monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
        compilations.enable_cache()
        assert jax.config.jax_compilation_cache_dir is None and warnings.showwarning is shown
    finally:
        jax.config.update("jax_compilation_cache_dir", usual)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as held:
        address = f"127.0.0.1:{held.getsockname()[1]}"
        with refused(f"cannot listen at {address}"):
            hosts.connect(address, 2, 0)


def test_a_host_beyond_the_last_is_refused(address):
    with refused("from 0 to 1"):
        hosts.connect(address, 2, 2)


def test_a_command_passes_on_the_fall_back_to_the_cpu_and_mends_its_cache(tmp_path):
    Path("command.py").write_text(COMMAND)
    cache = {name: value for name, value in os.environ.items() if "CACHE_DIR" not in name}
    cache |= {"JAX_PLATFORMS": "", "PYTHONPATH": str(ROOT)}
    cache |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    done = subprocess.run([sys.executable, "command.py"], env=cache, capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert re.fullmatch("Warning from JAX: An NVIDIA GPU .* Falling back to cpu.", line)
    assert done.stdout == "2 entries, 1 untouched, 2 hits\n2 500000000\n"


def test_a_host_with_other_settings_is_refused(monkeypatch):
    monkeypatch.setattr("jax.process_count", lambda: 2)
    monkeypatch.setattr(hosts, "broadcast_json", lambda _: {"seeds": [0, 1]})
    with refused(r"--seeds is \[0\] here, and \[0, 1\] on host 0"):
        hosts.require_same_settings({"seeds": [0]})


def test_every_seeds_batches_have_one_shape():
    rng = np.random.default_rng(0)
    data = random_texts(rng.integers(5, 9, 300))
    pieces, labels = rng.integers(0, 2, (len(data.ids), 4)), 1 * (rng.random(300) < 0.12)
    data = data._replace(ids=pieces, labels=labels, by_piece=True)
    quotas = class_quotas(labels, repeating=True)
    assert len({TrainingBatches(data, 25, seed, quotas).shape for seed in range(20)}) == 1


@pytest.mark.slow
def test_seeds_at_once_are_the_runs_that_each_would_be_even_after_a_stop(monkeypatch, capsys):
    close = loop.RunTrainer._close_epoch

    def die_between_two_saves(self, index, epoch, *rest):
        if (self._seed, epoch) == (5, 1):
            raise KeyboardInterrupt
        return close(self, index, epoch, *rest)

    options = {"epochs": 3, "seeds": [2, 5], "train_embeddings": False}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.RunTrainer, "_close_epoch", die_between_two_saves)
        train(workdir="both", seeds_at_once=True, **options)
    together = train(workdir="both", seeds_at_once=True, **options, quiet=False)
    in_turn = train(workdir="each", **options)
    for one, other in zip(together, in_turn, strict=True):
        assert history(one.workdir) == pytest.approx(history(other.workdir), abs=1e-4)
    assert history("both/seed-2") != pytest.approx(history("both/seed-5"), abs=1e-4)

    scores = [jaxrat.load(f"both/seed-{seed}").metrics["test"]["accuracy"] for seed in (2, 5)]
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    saved = json.loads(Path("both/seeds.json").read_text())["test"]["accuracy"]
    assert saved == pytest.approx({"mean": mean, "deviation": deviation})
    assert f"{mean:.3f} ± {deviation:.3f}" in capsys.readouterr().out


@pytest.mark.parametrize("at_once", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_seed_that_diverges_does_not_stop_the_others(at_once, monkeypatch):
    first_weights = loop.initial_weights

    def poisoned(method, seed, *rest):
        params, extra = first_weights(method, seed, *rest)
        return jax.tree.map(lambda x: x * np.float32("nan" if seed == 2 else 1), params), extra

    monkeypatch.setattr(loop, "initial_weights", poisoned)
    with refused("non-finite.*at seed 2.*1 of the 2 seeds finished, in both"):
        train(workdir="both", seeds=[2, 5], seeds_at_once=at_once)
    saved, model = json.loads(Path("both/seeds.json").read_text()), jaxrat.load("both/seed-5")
    assert (saved["seeds"], saved["diverged"]) == ([5], [2])
    assert saved["test"]["accuracy"]["mean"] == model.metrics["test"]["accuracy"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"seeds": seeds}, "different whole numbers") for seeds in ("0,0", "a", "", 3, [0.5])),
        ({"seeds": [-1]}, "--seed is -1"),
        ({"seeds": "0", "seed": 1}, "either --seed or --seeds"),
        ({"seeds_at_once": True}, "only acts with --seeds"),
    ],
)
def test_bad_seeds_are_refused(options, message):
    with refused(message):
        train(**options)
    assert not Path("runs").exists()


def test_a_folder_of_seeds_asks_for_its_seeds(tiny_run):
    shutil.copytree(tiny_run, "several/seed-0")
    with refused("several holds several seeds. To resume them, give --seeds"):
        jaxrat.train(workdir="several")
