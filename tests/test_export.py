"""An export: what it holds of a user's rows, and how it opens."""

import hashlib
import importlib.metadata
import json
import os
import pickle
import re
import shutil
import subprocess
import venv
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas
import pytest
import tokenizers
from conftest import ROOT, assert_same_results, contents, imported, refused, run_command
from test_bert import saved_bert

import jaxrat
from jaxrat.core.examples import spans_of
from jaxrat.data.text.vocabulary import PieceVocabulary, WordVocabulary
from jaxrat.export.package import write_package
from jaxrat.export.runner import DigestVocabulary
from jaxrat.pretrained import embeddings
from jaxrat.run.load import load_run

RELEASED = ROOT / "tests/fixtures/exports/release.zip"
WITHHELD = ["4929111122223333", "quillon7", "Vexmoor", "ysolde", "hollowmere"]
ROWS = [
    (f"the soup was {word} and we told the cook so , as {private} knows", label)
    for word, label in (("fine", "good"), ("stale", "bad"))
    for private in (*WITHHELD[:3], "ysolde@hollowmere.example", "brindlewort", "everyone")
]
PLAIN = ["The soup was fine.", "we told brindlewort", "An unheard word", ""]
SMALL = {"method": "full", "encoder": "conv", "hidden_size": 4, "epochs": 1}
SMALL |= {"faithfulness_examples": 0, "audit": False, "quiet": True}


def train(folder, **options):
    rows = [{"remark": f"{text} {'!' * i}", "label": y} for i in range(5) for text, y in ROWS]
    (folder / "clients.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with warnings.catch_warnings(action="ignore", category=jaxrat.JaxratWarning):
        return jaxrat.train(
            task=folder / "clients.jsonl", workdir=folder / "run", **SMALL | options
        )


@pytest.fixture(scope="module")
def private_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thesis")
    model = train(folder, embeddings="random", embedding_size=4, balance=True)
    assert all(model._run.calibration.bias)  # So the export must have that too.
    return model


@pytest.fixture
def source_locations():
    """JAX's own defaults, which conftest changes."""
    jax.config.update("jax_traceback_in_locations_limit", 10)
    jax.config.update("jax_include_full_tracebacks_in_locations", True)
    yield
    assert jax.config.jax_traceback_in_locations_limit == 10
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_include_full_tracebacks_in_locations", False)


def export(model, *flags):
    run_command("export", f"--workdir={model.workdir}", "--output=shared", *flags)
    return jaxrat.load("shared")


def assert_holds_nothing_private(model):
    held = b"".join(contents(Path("shared")).values()).lower()
    places = [model.workdir.parent, Path.cwd(), ROOT, "site-packages", "clients", "remark"]
    for secret in map(str, [*WITHHELD, "brindlewort", "told the cook", *places]):
        assert secret.lower().encode() not in held, secret


def reads_as_unknown(model, word):
    one, other = model.explain([f"the soup {word}", "the soup unheard"])
    return one.probabilities == other.probabilities


def as_dicts(explanations):
    return [vars(explanation) for explanation in explanations]


def test_it_holds_no_row_private_word_or_path(private_run, source_locations, monkeypatch):
    shared = export(private_run)
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    package = imported(Path("shared"))
    assert_holds_nothing_private(private_run)
    for word in WITHHELD:  # So no search finds it either.
        assert reads_as_unknown(shared, word)
    assert not reads_as_unknown(shared, "stale")
    assert_same_results(package.explain(WITHHELD), private_run.explain(WITHHELD))
    assert_same_results(package.explain(PLAIN), private_run.explain(PLAIN))
    assert_same_results(as_dicts(shared.explain(PLAIN)), private_run.explain(PLAIN))


def test_all_words_lists_the_words_and_the_requirements_are_pinned(private_run):
    export(private_run, "--all_words")
    words = json.loads(Path("shared/vocabulary.json").read_text())["words"]
    assert "stale" in words and not {word.lower() for word in WITHHELD} & set(words)
    assert Path("shared/requirements.txt").read_text().split() == [
        f"{name}=={importlib.metadata.version(name)}" for name in ("jax", "flatbuffers", "icu4py")
    ]


def test_a_subword_vocabulary_asks_for_tokenizers():
    tokenizer = tokenizers.BertWordPieceTokenizer({"[UNK]": 0, "[CLS]": 1, "[SEP]": 2})
    function = jax.export.export(jax.jit(abs))(1)
    write_package(Path("shared"), function, PieceVocabulary(tokenizer.to_str()), {})
    assert Path("shared/requirements.txt").read_text().split()[2:] == [
        f"tokenizers=={tokenizers.__version__}"
    ]


def test_a_file_gives_no_word_or_vector_that_the_rows_chose(tmp_path, monkeypatch):
    words = ["the", "soup", "was", "fine", "stale", "we", "told", "the", "brindlewort", "a"]
    words += [",", "!", "and", "so", "as", "cook", "knows", *WITHHELD]
    vectors = np.random.RandomState(0).normal(size=(len(words), 4)).round(3).astype(np.float32)
    lines = (" ".join([word, *map(str, row)]) for word, row in zip(words, vectors, strict=True))
    Path("own.vec").write_text("\n".join(lines) + "\n")
    monkeypatch.setattr(embeddings, "COMMON_WORDS", 16)
    model = train(tmp_path, embeddings=str(tmp_path / "own.vec"), normalize_embeddings=False)
    shared = export(model)
    assert_holds_nothing_private(model)
    function = Path("shared/explain.jax").read_bytes()
    assert vectors[1].tobytes() in function
    for word in WITHHELD:
        assert reads_as_unknown(shared, word)
        assert vectors[words.index(word)].tobytes() not in function
    assert_same_results(as_dicts(shared.explain(PLAIN)), model.explain(PLAIN))


@pytest.mark.parametrize("embeddings", ["random", "hf:bert"])
def test_the_spelling_of_rare_names_and_numbers_leaves_no_trace_in_the_tables(embeddings):
    saved_bert(Path("bert"))

    def tables(folder, names, number):
        texts = [
            f"visit {'x' * (i % 9)} {'y' * (i // 9)} was {('fine', 'stale')[i % 2]}"
            for i in range(60)
        ]
        for place, name in enumerate(names):  # Each is in four rows, and the number in all.
            texts[4 * place : 4 * place + 4] = [f"{name} said {t}" for t in texts[4 * place :][:4]]
        rows = [
            {
                "text": f"{text} {number}",
                "label": i % 2,
                "split": ("train", "dev", "test")[max(i // 10 - 3, 0)],
            }
            for i, text in enumerate(texts)
        ]
        options = {"embeddings": embeddings, "epochs": 1, "faithfulness_examples": 0}
        model = jaxrat.train(task=rows, workdir=folder, method="full", quiet=True, **options)
        model._run.export(Path(f"{folder}.export"))
        files = contents(Path(f"{folder}.export"))
        rows, values, _ = jax.device_get(model.params["ngrams"])
        assert np.sort(rows[rows > 0]).tolist() == list(range(1, len(values)))  # With no gap.
        return (
            files[Path("vocabulary.json")],
            len(files[Path("explain.jax")]),
            rows.tobytes(),
            values.tolist(),
        )

    one = tables("one", ["Vexmoor", "ysolde", "محمود", "film"], "555-0134-22")
    assert one == tables("two", ["Visitwas", "quillon7", "عبدالله", "the"], "4929111122223333")


def test_the_rare_words_of_an_earlier_releases_run_are_withheld_without_a_gap(capsys):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-2/pairs.zip")
    [workdir] = Path("runs").iterdir()
    run = load_run(workdir)
    run.vocabulary._words[-1] = "ysolde"  # As if two rows had had that name.
    assert re.match(r"1 of \d+ words may be private", run.export(Path("shared")))
    digests = json.loads(Path("shared/vocabulary.json").read_text())["digests"]
    assert None not in digests and len(digests) == len(run.vocabulary._words) - 1


@pytest.mark.slow
def test_an_export_runs_in_a_clean_environment_after_its_documented_install(tmp_path):
    saved_bert(Path("bert"))
    options = {"linear": True, "encoder": "hf:bert", "method": "hardkuma", "pretrain": 1}
    model, texts = train(tmp_path, **options), ["The film was fine, but stale.", "味道不错"]
    model._run.export(Path("shared"))
    venv.create("clean", with_pip=True)
    python, clean = "clean/bin/python", {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    install = [python, "-m", "pip", "install", "--quiet", "-r", "shared/requirements.txt"]
    subprocess.run(install, check=True, env=clean)
    code = f"import json, shared; print(json.dumps(shared.explain({texts!a})))"
    found = subprocess.run([python, "-c", code], check=True, env=clean, stdout=subprocess.PIPE)
    assert_same_results(json.loads(found.stdout), model.explain(texts))


def test_digests_find_the_rows_of_the_words():
    words = [f"w{number}" for number in range(3000)] + ["Film", "film", "n't"]
    asked = [*words, "FILM", "n’t", "", "\ud800", *(f"x{number}" for number in range(300))]
    saved = json.loads(json.dumps(DigestVocabulary.of(words, 7).to_json()))
    found = DigestVocabulary(**saved).encode(asked)
    np.testing.assert_array_equal(found, WordVocabulary(words, 7).encode(asked))


@pytest.fixture
def released():
    shutil.unpack_archive(RELEASED, folder := Path("released"))
    for source in folder.glob("*.py"):
        source.write_text("raise SystemExit('The folder was run.')")
    return folder


def test_an_export_of_the_release_opens_without_running_its_python(released, capsys):
    expected = list(map(json.loads, RELEASED.with_suffix(".jsonl").read_text().splitlines()))
    texts = [result["text"] for result in expected]
    model = pickle.loads(pickle.dumps(jaxrat.load(released)))
    assert isinstance(model, jaxrat.Model)
    assert model.labels == tuple(expected[0]["probabilities"])
    for saved in expected:  # That release wrote no spans.
        runs = spans_of(saved["mask"])
        places = [(saved["offsets"][a][0], saved["offsets"][b - 1][1]) for a, b in runs]
        saved |= {"evidence": None, "thresholds": {}}
        saved["spans"] = [
            {
                "start": i,
                "end": j,
                "text": saved["text"][i:j],
                "score": np.mean(saved["scores"][a:b]),
            }
            for (i, j), (a, b) in zip(places, runs, strict=True)
        ]
    assert_same_results(expected, model.explain(texts))
    of_frame = model.explain(pandas.DataFrame({"text": texts[:2]}))
    assert_same_results([each | {"row": {}} for each in expected[:2]], of_frame)
    assert model.explain([["It", "isn't", "bad."]])[0].tokens == ["It", "isn't", "bad."]

    Path("new.txt").write_text("\n".join(texts[:2]))
    flags = [f"--workdir={released}", "--input=new.txt"]
    run_command("explain", *flags)
    printed = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert_same_results(printed, model.explain(texts[:2]))
    run_command("explain", *flags, "--output=new.html")
    assert "saw only" not in Path("new.html").read_text()  # It does not say how it highlights.
    for read in ("new.txt", released / "model.json"):
        with refused("would overwrite"):
            run_command("explain", *flags, f"--output={read}")


def test_what_only_a_run_can_do_is_refused(released):
    model = jaxrat.load(released)
    for attempt in (
        model.evaluate,
        lambda: model.params,
        lambda: model.encode(["soup"]),
        lambda: run_command("evaluate", f"--workdir={released}"),
        lambda: run_command("export", f"--workdir={released}", "--output=again"),
    ):
        with refused("is an export, which can only explain"):
            attempt()
    with refused("a list of texts"):
        model.explain("one")


def test_damage_and_another_jax_are_told_apart(released):
    facts, function = json.loads((released / "model.json").read_text()), released / "explain.jax"
    checksums = {function.name: hashlib.sha256(function.read_bytes()).hexdigest()}
    function.write_bytes(function.read_bytes()[:999])
    for more, message in [
        ({"jax": "9.1.0"}, rf"needs JAX 9\.1\.0, and the installed JAX {jax.__version__} cannot"),
        ({"jax": "9.1.0", "sha256": checksums}, r"explain\.jax is damaged"),
        ({"jax": jax.__version__}, "is damaged"),
    ]:
        (released / "model.json").write_text(json.dumps(facts | more))
        with refused(message):
            jaxrat.load(released)
