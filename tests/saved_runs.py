"""Tiny runs and exports of each family, as a release wrote them, for `test_saved_runs.py`.

To add a format's, run `python tests/saved_runs.py [FAMILY ...]`. A release keeps every family.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
import unittest.mock
from pathlib import Path

import numpy as np
import safetensors.numpy

import jaxrat
from jaxrat import files
from jaxrat.report.progress import Monitor
from jaxrat.run.folder import FORMAT_VERSION
from jaxrat.run.load import load_run

FIXTURES = Path(__file__).absolute().parent / "fixtures"
TEXTS = ["The soup was tasty. We sat outside.", "A bland and broken lid!", "the", ""]
PAIRS = [("the lid is superb", "a superb lid"), ("the lid is broken", "nothing came")]
_SMALL = {"epochs": 2, "hidden_size": 3, "learning_rate": 0.05}
_RANDOM = _SMALL | {"embeddings": "random", "embedding_size": 4}
_TOY = {"task": "toy", "max_examples": 40}
_PLAIN = {"faithfulness_examples": 0}
_LINEAR = {"linear": True, "epochs": 1, "pretrain": 1}
FAMILIES = {
    "selector": _RANDOM | _TOY | _PLAIN | {"method": "rnp", "budget": "corpus"},
    "a2r": _RANDOM | _TOY | _PLAIN | {"method": "a2r"},
    "pairs": _RANDOM | {"task": "pairs.csv"},
    "ratings": _RANDOM | {"task": "ratings.csv"},
    "seat": _RANDOM | _TOY | _PLAIN | {"method": "seat"},
    "l2x": _RANDOM | _TOY | {"method": "l2x", "k": 2, "black_box": "box", "approximator_size": 3},
    "bert": _TOY | _PLAIN | {"encoder": "hf:bert", "epochs": 1},
    "own_file": _RANDOM | _PLAIN | {"task": "uneven.csv"},
    "unfinished": _RANDOM | _PLAIN | {"task": "uneven.csv", "epochs": 3},
    "linear": _LINEAR | {"task": "uneven.csv", "embeddings": "random", "embedding_size": 4},
    "linear_full": {"task": "uneven.csv", "method": "full", "encoder": "hf:bert", "epochs": 1}
    | {"finetune": "none"},
    "several_labels": _LINEAR
    | {"task": "tags.csv", "label_type": "multi", "encoder": "hf:bert", "finetune": "none"},
}
FIRST_FORMAT = {"linear": 2, "linear_full": 2, "several_labels": 2}
RELEASED_FORMAT = 2
EXPORTED = ("pairs", "ratings", "l2x", "linear", "linear_full", "several_labels")


def assert_applies_as_it_explains(out, explanations):
    """`out` is what `Model.apply` gave for the same texts."""
    for row, e in enumerate(explanations):
        units = np.s_[row, : np.size(e.mask)]
        if isinstance(e, jaxrat.PairExplanation):
            first, second = np.shape(e.mask)
            units = np.s_[row, :first, first : first + second]
        np.testing.assert_allclose(np.ravel(out.scores[units]), np.ravel(e.scores), atol=1e-5)
        np.testing.assert_array_equal(np.ravel(out.gates[units]) > 0, np.ravel(e.mask))
        answer = out.probabilities if e.probabilities else out.ratings
        np.testing.assert_allclose(answer[row], [*e.probabilities.values()] or e.label, rtol=1e-4)


def write_inputs(family):
    cues, rng = ["superb", "broken"], np.random.default_rng(0)
    text = "parcel {} came with a {} lid".format
    tables = {
        "pairs.csv": ["premise,hypothesis,label"]
        + [f"{text(n, cues[n % 2])},a superb lid,{'no' if n % 2 else 'yes'}" for n in range(40)],
        "ratings.csv": ["text,label"]
        + [f"{text(n, cues[n % 2])},{4.5 - 3 * (n % 2) + n % 3 / 4}" for n in range(40)],
        "tags.csv": ["text,tags"]
        + [f"{text(n, cues[n % 2])},{cues[n % 2]}{'|late' * (n % 3 == 1)}" for n in range(60)],
        "uneven.csv": ["text,label,split"]
        + [
            f"{text(n, cues[n % 4 == 0])},{'good' if n % 4 else 'bad'},"
            + ("train" if n < 50 else "test")
            for n in range(60)
        ],
    }
    if (task := FAMILIES[family]["task"]) in tables:
        Path(task).write_text("\n".join(tables[task]) + "\n")
    if family == "l2x":
        jaxrat.train(workdir="box", method="cnn", quiet=True, **_RANDOM | _TOY | _PLAIN)
    if FAMILIES[family].get("encoder") == "hf:bert":
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "was", "tasty", "bland", "."]
        parts = [f"attention.self.{name}" for name in ("query", "key", "value")]
        parts += ["attention.output.dense", "intermediate.dense", "output.dense"]
        shapes = {f"encoder.layer.0.{part}": (4, 4) for part in parts}
        norms = "embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"
        shapes |= {f"{part}.LayerNorm": (4,) for part in norms}
        sizes = {f"{name}.weight": shape for name, shape in shapes.items()}
        sizes |= {f"{name}.bias": (4,) for name in shapes}
        for name, rows in {"word": len(pieces), "position": 64, "token_type": 2}.items():
            sizes[f"embeddings.{name}_embeddings.weight"] = (rows, 4)
        Path("bert").mkdir()
        weights = {name: np.float32(rng.normal(0, 0.7, size)) for name, size in sizes.items()}
        safetensors.numpy.save_file(weights, "bert/model.safetensors")
        Path("bert/vocab.txt").write_text("\n".join(pieces))
        config = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2}
        config |= {"intermediate_size": 4, "max_position_embeddings": 64}
        Path("bert/config.json").write_text(json.dumps(config))


def write_run(family):
    """In the default folder, beside its inputs and what it made of some texts."""
    options = FAMILIES[family]
    write_inputs(family)
    saved = {"options": options}
    if family == "unfinished":
        saved["finished"] = jaxrat.train(workdir="whole", quiet=True, **options).metrics
        shutil.rmtree("whole")
        stop = unittest.mock.patch.object(
            Monitor, "on_epoch", lambda *_: signal.raise_signal(signal.SIGINT)
        )
        try:
            with stop:
                jaxrat.train(quiet=True, **options)
        except KeyboardInterrupt:
            pass
    else:
        jaxrat.train(quiet=True, audit=family == "own_file", **options)
    [workdir] = Path("runs").iterdir()
    explained = jaxrat.load(workdir).explain(PAIRS if family == "pairs" else TEXTS)
    saved |= {"workdir": workdir.as_posix(), "explained": list(map(vars, explained))}
    if family in EXPORTED:
        load_run(workdir).export(Path("export"), all_words=True)
    for note in Path().rglob("commit_success.txt"):  # Orbax writes the absolute path there.
        note.write_text(note.read_text().replace(f"{Path.cwd()}/", ""))
    for config in Path().rglob("*/config.json"):
        if "sha256" in (
            content := json.loads(config.read_text().replace(str(Path.cwd()), "/gone"))
        ):
            del content["sha256"]
            files.write_json(config, files.add_checksum(content))
    Path("saved.json").write_text(json.dumps(saved))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for family in sys.argv[1:] or FAMILIES:
        archive = FIXTURES / f"format-{FORMAT_VERSION}" / family
        if not archive.with_suffix(".zip").exists():  # A released fixture never changes.
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                os.environ["JAXRAT_DATA_DIR"] = folder  # A run records its data folder.
                write_run(family)
                shutil.make_archive(str(archive), "zip")
                os.chdir(FIXTURES)
