import contextlib
import gc
import hashlib
import http.server
import importlib.metadata
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import unittest.mock
import urllib.parse
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
COMPILING_SOONER = (
    *("backend_optimization_level=1", "llvm_disable_expensive_passes=true"),
    *("cpu_use_fusion_emitters=false", "cpu_parallel_codegen_split_count=1"),
)

# Set before JAX is imported. Child processes inherit them.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(ROOT / ".pytest_cache" / "compiled"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Most programs here run once.
if importlib.metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on an unknown flag.
    os.environ.setdefault("XLA_FLAGS", " ".join(f"--xla_{flag}" for flag in COMPILING_SOONER))
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # pytest's stacks are deep.
os.environ["JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS"] = "false"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Each core has a worker already.
# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

TINY = {"task": "toy", "max_examples": 100, "epochs": 2, "hidden_size": 4, "embedding_size": 4}
TINY |= {"faithfulness_examples": 10, "audit": False}


def pytest_collection_finish():
    """The collector would walk every imported module again and again while JAX traces."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)


@pytest.fixture(autouse=True)
def _private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRAT_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def optimised():
    """For tests that train at length, or that check the precision of optimised code."""
    import jax

    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


def shared(path):
    """A reference file that is not part of the project."""
    if not (SHARED / path).exists():
        pytest.skip(f"needs ../shared/{path}, which is not distributed")
    return SHARED / path


@contextlib.contextmanager
def refused(pattern):
    """Expects a `JaxratError` whose message, as a command shows it, has the pattern."""
    from jaxrat import JaxratError
    from jaxrat.config.settings import as_flags

    with pytest.raises(JaxratError) as caught:
        yield caught
    assert re.search(pattern, as_flags(str(caught.value))), caught.value


def corpus_of(task, data_dir, max_examples=None, **options):
    from jaxrat.data.tasks import DataConfig, load_corpus

    return load_corpus(DataConfig(task=task, max_examples=max_examples, **options), data_dir)


def box_of(function, labels, means=None):
    """A function as the black box of a trained explainer, with its columns in the labels' order."""
    from jaxrat.blackbox.probes import PredictorBox
    from jaxrat.blackbox.sources import predictor_of

    return PredictorBox(predictor_of(function, "black_box"), labels, range(len(labels)), means)


def write_file(explanations, path):
    from jaxrat import files
    from jaxrat.report.outputs import writer_for

    write = writer_for(path, "seen")
    with files.writing(path) as stream:
        write(explanations, stream)


def as_flags(options):
    return [f"--{name}={value}" for name, value in options.items()]


def start(command, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", f"launch.{command}", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
    )


def launch(command, *arguments, **environment):
    process = start(command, *arguments, **environment)
    stdout, stderr = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_command(name, *arguments):
    """In this process, which is quicker than `launch`, and lets an error through."""
    from absl import flags

    command, values = importlib.import_module(f"launch.{name}"), flags.FlagValues()
    with unittest.mock.patch.object(sys, "argv", [name, *arguments]):  # Where --plugin is read.
        command.define(values)
    values([name, *arguments])
    command.main(values)


def assert_same_results(found, expected):
    """Dicts from an export, and explanations."""
    import numpy as np

    for one, other in zip(json.loads(json.dumps(found)), expected, strict=True):
        other = json.loads(json.dumps(vars(other)))
        assert one.keys() == other.keys()
        for name, value in other.items():
            if name in ("scores", "alignment"):
                np.testing.assert_allclose(one[name], value, atol=1e-5)
            elif name == "spans":
                assert one[name] == [pytest.approx(span, abs=1e-4) for span in value]
            elif name in ("label", "probabilities", "thresholds", "evidence") and value:
                assert one[name] == pytest.approx(value, abs=1e-4)
            else:
                assert one[name] == value


def imported(folder):
    import importlib.util

    name = f"exported{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, folder.resolve() / "__init__.py")
    sys.modules[name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def assert_exports_the_same(model, texts):
    import jaxrat

    folder, expected = Path(f"exported{len(sys.modules)}"), model.explain(texts)
    model._run.export(folder)
    package = imported(folder)
    assert_same_results(package.explain(texts), expected)
    opened = jaxrat.load(folder).explain(texts[:1])
    assert_same_results([vars(opened[0])], expected[:1])
    assert opened[0].tokens == expected[0].tokens  # Tuples and lists alike.
    return package


def assert_parts_add_up(model, metrics, data_dir=None):
    """What a comparison resamples gives, over all examples, what `metrics.json` has."""
    from jaxrat.compare.outcome import outcome_of
    from jaxrat.core.parts import pooled

    parts = outcome_of(model._run, "test", data_dir).parts
    assert set(parts) >= set(metrics)
    assert_foreseen(model, data_dir)
    for name, each in parts.items():
        assert pooled(each.sum(0, float)) == pytest.approx(model.metrics["test"][name], rel=1e-4)


def assert_foreseen(model, data_dir=None):
    """`launch.compare --metrics` would accept each of the run's metrics."""
    from jaxrat.compare import plan
    from jaxrat.evaluation.evaluators import metric_names

    corpus = model._run.corpus(data_dir)
    names = metric_names(model._run.config, corpus.splits["test"], corpus.labels)
    plan.require_metrics(list(model.metrics["test"]), [plan.PlannedRow("", "", metrics=names)])


def python_examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


@pytest.fixture
def own_registry(monkeypatch):
    """What the test registers is forgotten after it."""
    from jaxrat.methods import RECIPES

    for kind in RECIPES:
        monkeypatch.setitem(RECIPES, kind, dict(RECIPES[kind]))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run, to read only."""
    import warnings

    import jaxrat

    workdir = tmp_path_factory.mktemp("tiny") / "run"
    with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
        jaxrat.train(workdir=workdir, quiet=True, **TINY)
    return workdir


@pytest.fixture
def run_copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "copy")


@pytest.fixture
def server():
    """A loopback server of `server.files`. A file that is a function answers for itself."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests.append(self.path)
            body = served.files.get(self.path.partition("?")[0])
            if body is None:
                self.send_error(404)
            elif callable(body):
                body(self)
            else:
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("ETag", f'"{abs(hash(body))}"')
                name, _, rest = self.path[1:].partition("/resolve/")
                commit = served.commits.get((name, rest.partition("/")[0]), "")
                self.send_header("X-Repo-Commit", commit)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    served = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    served.files, served.requests, served.closing = {}, [], threading.Event()
    served.commits = {}  # By model and revision, if it stands in for the Hugging Face Hub.
    served.url = f"http://127.0.0.1:{served.server_port}"
    threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
    yield served
    served.closing.set()
    served.shutdown()
    served.server_close()


@pytest.fixture
def hub_at(tmp_path, monkeypatch):
    """Points the Hugging Face client at an address, with a cache of the test's own."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("jaxrat.pretrained.snapshots._outages", {})

    def point_at(url):
        path = "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + path)
        monkeypatch.setattr(constants, "ENDPOINT", url)

    return point_at


@pytest.fixture
def push(server, hub_at):
    """Makes `server` the hub. `push(name, folder)` commits a folder, and returns the commit."""
    hub_at(server.url)

    def commit_folder(name, folder, revision="main"):
        saved = {path.as_posix(): content for path, content in contents(Path(folder)).items()}
        commit = hashlib.sha1(repr((name, sorted(saved.items()))).encode()).hexdigest()
        info = {"id": name, "sha": commit, "siblings": [{"rfilename": file} for file in saved]}
        for each in (commit, urllib.parse.quote(revision, safe="")):
            server.files[f"/api/models/{name}/revision/{each}"] = json.dumps(info).encode()
            server.files |= {f"/{name}/resolve/{each}/{file}": saved[file] for file in saved}
        server.commits |= {(name, commit): commit, (name, revision): commit}
        return commit

    return commit_folder


@pytest.fixture
def dead_url():
    """A loopback port that is held, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
