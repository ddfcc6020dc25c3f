import copy
import json

import pytest
from conftest import TINY, corpus_of, refused, run_command, shared

import jaxrat
from jaxrat.config.settings import from_flat
from jaxrat.core.examples import from_tokens
from jaxrat.data.tasks import split_of
from jaxrat.data.text_files import TextFile
from jaxrat.evaluation.eraser import BY_RANK, ERASED, HARD, SOFT, score_file
from jaxrat.run.folder import RunFolder

EXAMPLES = [from_tokens("xyz", 0)._replace(evidence=((0, 2),), name=name) for name in "ab"]
EVEN = {"no": 0.5, "yes": 0.5}


def record(name):
    erased = dict.fromkeys(ERASED, EVEN)
    spans = [{"start_token": 0, "end_token": 2}]
    return copy.deepcopy(
        {
            "annotation_id": name,
            "rationales": [{"docid": name, HARD: spans, SOFT: [1, 0.5, 0]}],
            "classification": "no",
            "classification_scores": {"no": 0.75, "yes": 0.25},
            **erased,
            BY_RANK: [{"threshold": share, **erased} for share in (0.01, 0.05, 0.1, 0.2, 0.5)],
        }
    )


def scored(tmp_path, *lines):
    text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    (tmp_path / "p.jsonl").write_text(text)
    return score_file(TextFile(tmp_path / "p.jsonl"), EXAMPLES, ("no", "yes"))


def test_it_reproduces_the_scores_of_erasers_own_scorer(capsys):
    predictions = shared("expected/movies_dev.predictions.jsonl.gz")
    flags = "--task=movies", "--split=dev", f"--predictions={predictions}"
    run_command("evaluate", *flags, f"--data_dir={shared('data')}")
    found = json.loads(capsys.readouterr().out)
    expected = json.loads(shared("expected/movies_dev.scores.json").read_text())
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_a_runs_own_file_scores_as_the_run_does(run_copy, tmp_path):
    manifest = (folder := RunFolder(run_copy)).read_manifest()
    unsampled = from_flat(manifest.config.flat() | {"faithfulness_examples": 100})
    folder.write_manifest(manifest._replace(config=unsampled))
    model = jaxrat.load(run_copy)
    with pytest.warns(jaxrat.JaxratWarning, match="only a sample"):
        own = model.evaluate("test", output="p.jsonl")
    whole = {example.name: example for example in corpus_of("toy", tmp_path).splits["test"]}
    corpus = corpus_of("toy", tmp_path, TINY["max_examples"])
    assert all(whole[example.name] == example for example in corpus.splits["test"])
    found = score_file(TextFile(tmp_path / "p.jsonl"), split_of(corpus, "test"), corpus.labels)
    assert {"comprehensiveness_aopc", "auprc_random", "iou_f1_macro"} <= found.keys()
    assert found == pytest.approx({name: own[name] for name in found})
    saved = model.metrics["test"]
    assert own.keys() == saved.keys() and own["auprc"] == saved["auprc"]
    with refused("part of the run"):
        model.evaluate(output=model.workdir / "history.jsonl")


def test_an_empty_first_prediction_skips_no_metric(tmp_path):
    first = record("a")
    first["rationales"][0][HARD] = []
    assert scored(tmp_path, first, record("b"))["token_f1_macro"] == 0.5


def test_only_what_the_file_has_is_scored(tmp_path):
    soft = [{"annotation_id": n, "rationales": [{"docid": n, SOFT: [3, 2, 1]}]} for n in "ba"]
    ends = "", "_random", "_first", "_everything"
    assert scored(tmp_path, *soft).keys() == {f"auprc{end}" for end in ends}
    rows = [{k: v for k, v in record(n).items() if k not in (ERASED[0], BY_RANK)} for n in "ab"]
    found = scored(tmp_path, *rows)
    assert found["sufficiency"] == 0.25
    assert "comprehensiveness" not in found


def with_rationale(**fields):
    return {"rationales": [record("b")["rationales"][0] | fields]}


def spans(*pairs):
    return with_rationale(**{HARD: [{"start_token": a, "end_token": b} for a, b in pairs]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ('{"annotation_id": "b"', "not one whole JSON"),
        ("[1]", "expected an object"),
        (record("a"), "has a prediction already"),
        ({"annotation_id": "c"}, "not in this split"),
        ({"rationales": []}, "one object"),
        (with_rationale(docid="a"), "one object"),
        (spans((0, 4)), "outside the text's 3 tokens"),
        (spans((2, 1)), "runs backwards"),
        (spans((1, 1)), "is empty"),
        (spans((0, 1.5)), "a whole number"),
        (spans((1, 3), (0, 2)), "overlap"),
        (with_rationale(**{SOFT: [1, 2]}), "2 scores for 3 tokens"),
        (with_rationale(**{SOFT: [1, 2, float("nan")]}), "finite numbers"),
        (with_rationale(**{SOFT: None}), "every line or on none"),
        ({"classification": "maybe"}, "not one of: no, yes"),
        ({"classification_scores": {"no": 1}}, "exactly the keys"),
        ({ERASED[1]: {"no": 3, "yes": -2}}, "probabilities"),
        ({BY_RANK: record("b")[BY_RANK][1:]}, "lacks the threshold 0.01"),
    ],
)
def test_a_malformed_line_is_refused_with_its_number(tmp_path, change, message):
    line = change if isinstance(change, str) else record("b") | change
    with refused(f"p.jsonl, line 3: .*{message}"):
        scored(tmp_path, record("a"), "", line)


def test_a_missing_example_is_named(tmp_path):
    with refused("1 of the split's 2 examples, such as b"):
        scored(tmp_path, record("a"))
