"""Attention, SEAT and its baselines, against their equations."""

import functools
import itertools
import json
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import TINY, assert_parts_add_up, refused, run_command
from scipy.special import log_softmax, softmax
from texts import ROWS, packed, random_table, random_texts

import jaxrat
from jaxrat.config.resolve import resolve
from jaxrat.core.method import Problem
from jaxrat.run.folder import RunFolder, open_run
from jaxrat.training.step import weight_shapes

DATA, TABLE, KEY = random_texts([5, 3, 4]), random_table(3), jax.random.key(0)
BATCH = packed(DATA, [[0], [1, 2]], steps=8, spare=1)
TEXTS = list(zip(np.split(DATA.ids[:, 0], DATA.starts[1:]), DATA.labels, strict=True))
PROBLEM = Problem(2, 3, steps_per_epoch=5, rows=ROWS, deviation=0.5)


def build(name, **options):
    small = {"task": "sst", "encoder": "rnn", "hidden_size": 4, "dropout": 0.0}
    run, config = resolve({"method": name, **small, **options})
    method, rng = run.recipe.build(config, PROBLEM), np.random.default_rng(0)
    shapes = weight_shapes(method, TABLE, BATCH)
    params, extra = jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), shapes)
    return method, params, extra


def reported(method, params, extra):
    loss = jax.jit(method.stages[-1].updates[0].loss)
    total, (_, info) = loss(params | {"embeddings": TABLE}, extra, BATCH, KEY, 0)
    return jax.device_get(info | {"total": total})


def read(params, x):
    """Returns one text's states and scores."""
    rnn, tree, states = params["predictor"]["encoder"], params["attention"], [np.zeros(4)]
    for row in x @ rnn["input"]["kernel"] + rnn["input"]["bias"]:
        states.append(np.tanh(row + states[-1] @ rnn["recurrent"]))
    h = np.array(states[1:])
    if "query" in tree:
        return h, h @ tree["query"] / 2
    return h, np.tanh(h @ tree["hidden"]["kernel"] + tree["hidden"]["bias"]) @ tree["v"]["kernel"][
        :, 0
    ]


def y(params, h, w):
    """Returns the log-probabilities."""
    head = params["predictor"]["head"]
    return log_softmax(w @ h @ head["kernel"] + head["bias"])


def error(params, label, x, shift=0):
    h, scores = read(params, x)
    return -y(params, h, softmax(scores + shift))[label]


def ascent(f, shape, length):
    """Returns a step of that length along the gradient at 0, found by finite differences."""
    steps = 1e-5 * np.eye(np.prod(shape)).reshape(-1, *shape)
    slope = np.array([f(step) - f(-step) for step in steps]).reshape(shape)
    return length * slope / np.linalg.norm(slope)


def top_k_gap(a, b, k):
    return sum(abs(a - b)[np.argsort(-w)[:k]].sum() for w in (a, b)) / (2 * k)


@pytest.mark.parametrize("similarity", ["additive", "dot"])
def test_attention_over_a_plain_rnn(similarity):
    method, params, extra = build("attention", similarity=similarity, selection=0.4)
    output = jax.device_get(jax.jit(method.explain)(params | {"embeddings": TABLE}, extra, BATCH))
    for i, (ids, _) in enumerate(TEXTS):
        h, scores = read(params, TABLE[ids])
        w, kept = softmax(scores), np.argsort(-scores)[: round(0.4 * len(ids))]
        np.testing.assert_allclose(output.scores[i, : len(ids)], w, atol=1e-5)
        np.testing.assert_allclose(log_softmax(output.logits[i]), y(params, h, w), atol=1e-5)
        assert np.flatnonzero(output.gates[i]).tolist() == sorted(kept)


def test_the_paper_preset_is_equation_6_and_trains_the_attention_alone():
    options = {"radius": 0.01, "top_k": 2, "stability_weight": 3.0, "topk_weight": 5.0}
    method, params, extra = build("seat", preset="paper", **options)
    closeness, top_k, ends = [], [], []
    for ids, _ in TEXTS:
        (h, scores), (old_h, old_scores) = (read(p, TABLE[ids]) for p in (params, extra["teacher"]))
        w, old_w = softmax(scores), softmax(old_scores)
        closeness.append(-np.exp(y(extra["teacher"], old_h, old_w)) @ y(params, h, w))
        top_k.append(top_k_gap(w, old_w, 2))
        # The two corners of the cube that move the log odds most are the only local maxima.
        corner = 0.01 * np.sign(h @ np.diff(params["predictor"]["head"]["kernel"]))[:, 0]
        ends.append([-np.exp(y(params, h, w)) @ y(params, h, w + s * corner) for s in (1, -1)])
    found = reported(method, params, extra)
    assert found["closeness"] == pytest.approx(np.mean(closeness), rel=1e-4)
    assert found["topk"] == pytest.approx(np.mean(top_k), rel=1e-4)
    assert np.isclose(found["stability"], np.mean([*itertools.product(*ends)], 1), rtol=1e-5).any()
    expected = found["closeness"] + 3 * found["stability"] + 5 * found["topk"]
    assert found["total"] == pytest.approx(expected)
    assert method.stages[-1].updates[0].players == ("attention",)


def test_the_released_terms_attack_the_word_vectors():
    off = {f"{term}_weight": 0.0 for term in ("closeness", "stability", "topk")}
    options = {"norm": "linf", "embedding_radius": 2e-3, "pgd_steps": 2, "top_k": 2}
    method, params, extra = build("seat", **off, **options)
    errors, gaps = [], []
    for ids, label in TEXTS:
        x = TABLE[ids]
        loss = functools.partial(error, params, label)
        moved = x + 1e-3 / x.size**0.5 * np.sign(
            ascent(lambda r, x=x, loss=loss: loss(x + r), x.shape, 1)
        )
        errors.append(loss(moved))
        gaps.append(top_k_gap(*(softmax(read(params, v)[1]) for v in (x, moved)), 2))
    found = reported(method, params, extra)
    assert found.keys() == {"loss", "total", "embedding", "consistency"}
    assert found["embedding"] == pytest.approx(np.mean(errors), rel=1e-4)
    # The sign of a faint slope depends on the random start.
    assert found["consistency"] == pytest.approx(np.mean(gaps), rel=0.05)


def perturbed_error(name, params, ids, label):
    x, n, rows = TABLE[ids], len(ids), np.unique(DATA.ids)
    loss, scores = functools.partial(error, params, label), read(params, TABLE[ids])[1]
    cosines = x @ TABLE[rows].T / np.linalg.norm(TABLE[rows], axis=1)
    towards = TABLE[rows[np.argsort(-cosines)[:, 1:3]]] - x[:, None]
    towards /= np.linalg.norm(towards, axis=-1, keepdims=True)
    gaps = scores[:, None] - scores
    gaps *= np.sqrt(n) / np.linalg.norm(gaps)
    f, shape, length = {
        "word_at": (lambda r: loss(x + r), x.shape, 0.4),
        "word_iat": (lambda alpha: loss(x + (alpha[..., None] * towards).sum(1)), (n, 2), 0.4),
        "attention_at": (lambda r: loss(x, r), (n,), 0.8),
        "attention_iat": (lambda alpha: loss(x, (alpha * gaps).sum(1)), (n, n), 0.8),
    }[name]
    return f(ascent(f, shape, length))


@pytest.mark.parametrize("name", ["word_at", "word_iat", "attention_at", "attention_iat"])
def test_a_baseline_takes_one_step_up_its_own_gradient(name):
    options = {"neighbours": 2} if name == "word_iat" else {}
    method, params, extra = build(name, radius=0.8, adversarial_weight=2.0, **options)
    found = reported(method, params, method.prepare(extra, TABLE, DATA.ids) if options else extra)
    expected = np.mean([perturbed_error(name, params, *text) for text in TEXTS])
    assert found["perturbed_loss"] == pytest.approx(expected, rel=1e-3)
    assert found["total"] == pytest.approx(found["loss"] + 2 * expected, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "radii"), [("word_at", [3, 1]), ("word_iat", [6, 2]), ("attention_at", [0.5, 0.5])]
)
def test_an_attack_on_the_words_of_a_pretrained_encoder_is_smaller(name, radii):
    asked = ({"method": name, "task": "sst2", "encoder": each} for each in ("lstm", "hf:bert"))
    assert [resolve(options).method.radius for options in asked] == radii


def test_random_perturbations_of_the_scores_lie_on_a_sphere():
    method, params, extra = build("attention_rp", radius=3.0)
    loss = method.stages[0].updates[0].loss
    tree = params | {"embeddings": jnp.array(TABLE)}
    draw = jax.vmap(lambda key: loss(tree, extra, BATCH, key, 0)[1][1]["perturbed_loss"])
    found, rng, errors = jax.jit(draw)(jax.random.split(KEY, 2000)), np.random.default_rng(0), []
    for (ids, label), _ in itertools.product(TEXTS, range(500)):
        noise = rng.normal(size=len(ids))
        errors.append(error(params, label, TABLE[ids], 3 * noise / np.linalg.norm(noise)))
    assert found.mean() == pytest.approx(np.mean(errors), abs=3 * np.std(errors) / 1500**0.5)


@pytest.mark.slow
def test_a_finished_run_teaches_as_the_runs_own_teacher_does(tmp_path, tiny_run, capsys):
    small = TINY | {"faithfulness_examples": 0, "quiet": True}
    student = {"method": "seat", "preset": "default", "epochs": 1, "embedding_weight": 0.0}
    student |= {"consistency_weight": 0.0, "trainable": "attention"}
    with warnings.catch_warnings(action="error", category=jaxrat.JaxratWarning):
        jaxrat.train(method="attention", workdir="vanilla", **small)
        self_taught = jaxrat.train(teacher_epochs=2, **small | student)
        taught = jaxrat.train(
            teacher="vanilla", audit=False, faithfulness_examples=0, quiet=True, **student
        )
    assert taught.config["hidden_size"] == 4
    # It reads the trained vectors, but its noise and swaps come from the first, as the teacher's.
    vanilla = jaxrat.load("vanilla")
    tables = (open_run(RunFolder(model.workdir)).embeddings.table for model in (taught, vanilla))
    np.testing.assert_array_equal(*tables)
    np.testing.assert_allclose(
        taught._run.trained.params["embeddings"], vanilla._run.trained.params["embeddings"], 1e-5
    )
    assert taught.metrics["test"]["topk_overlap"] > 0.7
    assert_parts_add_up(taught, ["attention_jsd", "prediction_tvd"])
    assert "The highlighted ones get the most" in (taught.workdir / "report.html").read_text()
    for model in (self_taught, taught):
        run_command("evaluate", f"--workdir={model.workdir}", "--against=vanilla")
        scores = json.loads(capsys.readouterr().out)
        assert scores["topk_overlap_against"] == scores["topk_overlap"] < 1
        assert 0 < scores["attention_jsd_against"] < 0.1

    for options, message in [
        ({"teacher": "gone"}, "there is no run there"),
        ({"teacher": tiny_run}, "is a run of hardkuma"),
        ({"teacher": "vanilla", "task": "sst2"}, "--task is sst2, but the teacher .* has toy"),
        ({"teacher": "vanilla", "teacher_epochs": 3}, "only acts with no --teacher"),
    ]:
        with refused(message):
            jaxrat.train(method="seat", **options)
    with refused("only acts with --method=seat"):
        jaxrat.train(teacher="vanilla")
    with refused("is hardkuma on toy"):
        self_taught.evaluate(against=tiny_run)
    (tmp_path / "vanilla").rename(tmp_path / "moved")
    assert jaxrat.load(taught.workdir).evaluate() == taught.metrics["test"]


def test_the_benchmarks_pytorch_model_is_the_same_model(monkeypatch):
    torch = pytest.importorskip("torch", reason="needs the benchmark extra")
    from benchmarks.sst_seat import Baseline
    from benchmarks.torch_training import padded
    from jaxrat import adversarial

    # Both attacks start from one point, and not at random.
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    monkeypatch.setattr(
        adversarial,
        "_sample_unit_ball",
        lambda _, free, __: adversarial._normalize_rows(1.0 * free),
    )
    options = {"encoder": "lstm", "top_k": 2}
    method, params, extra = build("seat", **options)
    config = resolve({"method": "seat", "task": "sst", "hidden_size": 4, "dropout": 0.0} | options)
    twin, weights = Baseline(config.method, TABLE, 2), {"embed.weight": TABLE}
    twin.deviation = PROBLEM.deviation
    for who, tree in {"student": params, "teacher": extra["teacher"]}.items():
        for name, layer in {**tree["attention"], "head": tree["predictor"]["head"]}.items():
            weights |= {
                f"{who}.{name}.{k.replace('kernel', 'weight')}": v.T for k, v in layer.items()
            }
        for direction, suffix in [("forward", "l0"), ("backward", "l0_reverse")]:
            lstm = tree["predictor"]["encoder"][direction]
            weights[f"{who}.encoder.weight_ih_{suffix}"] = lstm["input"].reshape(3, -1).T
            weights[f"{who}.encoder.weight_hh_{suffix}"] = lstm["recurrent"].reshape(4, -1).T
            weights[f"{who}.encoder.bias_ih_{suffix}"] = lstm["bias"]
            weights[f"{who}.encoder.bias_hh_{suffix}"] = 0 * lstm["bias"]
    twin.load_state_dict({name: torch.tensor(np.array(value)) for name, value in weights.items()})
    loss = twin(padded(DATA, np.arange(3)))
    assert loss.item() == pytest.approx(reported(method, params, extra)["total"], rel=1e-3)
