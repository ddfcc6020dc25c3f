"""The mathematics of the post-hoc methods, and what each promises."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from conftest import refused
from texts import (
    ROWS,
    assert_lowers_for_accelerators,
    packed,
    random_table,
    random_texts,
    random_weights,
)

from jaxrat.config.resolve import resolve
from jaxrat.core.examples import from_tokens
from jaxrat.core.kernel import first_state, train_step
from jaxrat.core.method import EMBEDDINGS, Problem
from jaxrat.core.parts import scores_of
from jaxrat.data.batching import Encoded
from jaxrat.evaluation import posthoc
from jaxrat.evaluation.inference import Prediction
from jaxrat.methods.posthoc import cxplain, l2x, lime
from jaxrat.methods.posthoc.shared import ExplainerAndApproximator
from jaxrat.objectives.l2x import approximator_losses, concrete_max
from jaxrat.objectives.mitigation import random_mask

IMAGE = (4, 3, 2)
LEARNING = ["l2x", "vibi", "ail", "cxplain"]


def briefed(data):
    rng = np.random.default_rng(0)
    answers = rng.dirichlet([1, 1], len(data.labels)).astype(np.float32)
    return data._replace(answers=answers, importance=rng.random(len(data.ids), np.float32))


TEXTS = briefed(random_texts([9, 4, 12, 1, 7, 3]))
BATCH = packed(TEXTS, [[0, 1], [2, 3], [4, 5]], steps=16)
TABLE = random_table(4)


def images():
    ids = np.random.default_rng(0).integers(1, 257, (24, 2), np.int32)
    data = Encoded(ids, np.zeros(24, int), np.array([0, 12]), np.array([12, 12]), np.arange(2))
    return packed(briefed(data), [[0], [1]], steps=12)


def make(name, task="toy", **options):
    run, config = resolve({"method": name, "task": task, "hidden_size": 4, **options})
    problem = Problem(2, 2, 3, 12, image=IMAGE) if task == "mnist" else Problem(2, 4, 3, ROWS)
    return run.recipe.build(config, problem)


@pytest.mark.parametrize(
    "name, options",
    [
        *((name, {"preset": "paper"}) for name in [*LEARNING, "cnn"]),
        ("l2x", {"mitigation": "pretrain", "relaxation": "sum"}),
        ("ail", {"gradient_prior": True}),
        ("l2x", {"mitigation": "weight", "query_prediction": False}),
    ],
)
@pytest.mark.slow
def test_each_step_lowers_for_accelerators(name, options):
    assert_lowers_for_accelerators(make(name, **options), TABLE, BATCH)
    means = np.full((12, 2), 0.5, np.float32)
    assert_lowers_for_accelerators(make(name, "mnist", **options), means, images())


def test_slopes_add_a_product_of_word_and_query_and_only_beside_a_frozen_approximator():
    def scorer(mitigation, **options):
        method = make("l2x", mitigation=mitigation, hidden_size=8, **options)
        return method, *random_weights(method, TABLE, BATCH)

    method, params, extra = scorer("pretrain")
    [name] = set(params["explainer"]) - set(scorer("pretrain", word_slopes=False)[1]["explainer"])
    assert name not in scorer("weight")[1]["explainer"]

    params["explainer"][name] = jax.tree.map(np.zeros_like, params["explainer"][name])
    explain = jax.jit(method.explain)
    before = explain(params, extra, BATCH).scores
    params["explainer"][name]["bias"] = slope = np.float32([1, -2, 0, 3])
    after = explain(params, extra, BATCH).scores
    added = np.asarray(params[EMBEDDINGS])[BATCH.ids[0, :9]].sum(1) @ slope
    np.testing.assert_allclose(after[0, :9], jax.nn.softmax(np.log(before[0, :9]) + added), 1e-4)


@pytest.mark.parametrize("query_prediction", [True, False])
def test_the_explainer_keeps_k_words_and_sees_only_its_text_and_its_query(query_prediction):
    method = make("l2x", k=3, query_prediction=query_prediction, hidden_size=8)
    weights, explain = random_weights(method, TABLE, BATCH), jax.jit(method.explain)
    output = explain(*weights, BATCH)
    assert output.gates.sum(-1).tolist() == [3, 3, 3, 1, 3, 3]
    np.testing.assert_allclose(jax.nn.softmax(output.logits), TEXTS.answers, atol=1e-6)

    repacked = explain(*weights, packed(TEXTS, [[5, 2], [1, 0, 3], [4]], steps=16))
    np.testing.assert_allclose(repacked.scores, output.scores, atol=1e-6)
    flipped = explain(*weights, BATCH._replace(answers=1 - BATCH.answers))
    assert np.array_equal(flipped.scores, output.scores) != query_prediction


def test_cold_relaxed_masks_are_k_draws_with_replacement():
    p, k, count = np.array([0.5, 0.3, 0.2, 0.0]), 2, 20_000
    valid, key = np.tile(p > 0, (count, 1)), jax.random.key(0)
    logits = np.tile(np.log([0.5, 0.3, 0.2, 9.0]), (count, 1))
    relaxed = jax.jit(concrete_max, static_argnums=2)(key, logits, k, 1e-3, valid)
    np.testing.assert_allclose(relaxed.mean(0), 1 - (1 - p) ** k, atol=0.01)
    even = jax.jit(random_mask, static_argnums=1)(key, k, valid)
    np.testing.assert_allclose(even.mean(0), [5 / 9] * 3 + [0], atol=0.01)


def test_softening_changes_the_gradient_of_the_mask_alone():
    def slopes(softening):
        config = l2x.L2XConfig(train_embeddings=True)
        players = ExplainerAndApproximator(config, Problem(2, 4, 3, ROWS), queries=False)

        def error(params, mask):
            return approximator_losses(players, params, BATCH, mask, None, softening)[0].sum()

        def by_hand(mask):
            logits = players.predict(params, BATCH, mask) / softening
            return -jax.nn.log_softmax(logits)[np.arange(6), BATCH.labels].sum()

        params = {
            "approximator": players.init_approximator(jax.random.key(0), BATCH),
            EMBEDDINGS: TABLE,
        }
        value, (by_params, by_mask) = jax.value_and_grad(error, (0, 1))(params, BATCH.valid * 0.5)
        return (value, by_params), by_mask, jax.grad(by_hand)(BATCH.valid * 0.5)

    plain, softened = (jax.jit(slopes, static_argnums=0)(factor) for factor in (1.0, 4.0))
    chex.assert_trees_all_close(plain[0], softened[0], atol=1e-6)
    np.testing.assert_allclose(*softened[1:], atol=1e-7)
    assert np.abs(plain[1]).sum() > 3 * np.abs(softened[1]).sum() > 0


def test_vibi_adds_the_divergence_from_even_scores():
    method = make("vibi", beta=0.3, k=2)
    weights = random_weights(method, TABLE, BATCH)
    [update] = method.stages[0].updates
    total, (_, info) = jax.jit(update.loss)(*weights, BATCH, jax.random.key(0), 0)
    scores = np.asarray(jax.jit(method.explain)(*weights, BATCH).scores)
    each = [-np.log(n * row[:n]).mean() for row, n in zip(scores, TEXTS.lengths, strict=True)]
    assert info["divergence"] == pytest.approx(np.mean(each), abs=1e-5)
    assert total == pytest.approx(float(info["loss"]) / np.log(2) + 0.6 * np.mean(each), abs=1e-5)


def test_ails_rival_reads_the_rest_and_the_explainer_wants_it_wrong():
    method = make("ail", gradient_prior=False, rival_weight=2.0, target="probabilities")
    params, extra = random_weights(method, TABLE, BATCH)
    # With no weights but its last bias, the rival says (0.9, 0.1) of everything.
    params["rival"] = jax.tree.map(jnp.zeros_like, params["rival"])
    params["rival"]["network"]["Dense_0"]["bias"] = jnp.log(jnp.array([0.9, 0.1]))
    first, second = method.stages[0].updates
    assert (first.players, second.players) == (("approximator", "rival"), ("explainer", EMBEDDINGS))
    (first, (_, info)), (second, _) = (
        jax.jit(update.loss)(params, extra, BATCH, jax.random.key(0), 0)
        for update in (first, second)
    )
    for total, target in [(first, TEXTS.answers), (second, 1 - TEXTS.answers)]:
        rival = -(target @ np.log([0.9, 0.1])).mean()
        assert total == pytest.approx(float(info["loss"]) + 2 * rival, abs=1e-5)


def test_ails_prior_holds_the_explainer_for_one_epoch():
    method = make("ail", gradient_prior=True)
    params, extra = random_weights(method, TABLE, BATCH)
    slope = jax.jit(jax.grad(method.stages[0].updates[1].loss, has_aux=True))
    before, after = (slope(params, extra, BATCH, jax.random.key(0), step)[0] for step in (2, 3))
    assert optax.tree.norm(after["explainer"]) > optax.tree.norm(before["explainer"]) == 0
    with refused("second epoch"):
        make("ail", gradient_prior=True, epochs=1)


@pytest.mark.parametrize("name", ["vibi", "ail", "cxplain"])
def test_a_baseline_learns_to_find_the_word_that_the_black_box_answers_by(name):
    """The black box says the class of a text's keyword, and a half without it."""
    rng = np.random.default_rng(0)
    labels, places = rng.integers(0, 2, 64), rng.integers(0, 8, 64)
    gold = np.arange(8) == places[:, None]
    ids = np.where(gold, 1 + labels[:, None], rng.integers(3, ROWS, gold.shape)).astype(np.int32)

    class Keyword:
        def on(self, examples):
            [example] = examples

            def ask(copies):
                sure = copies[0][:, gold[int(example.name)]]
                return np.where(sure, 0.05 + 0.9 * np.eye(2)[example.label], 0.5)

            return ask

    method = make(name, k=1, hidden_size=16, learning_rate=0.02, epochs=50)
    data = random_texts([8] * 64)._replace(ids=ids.reshape(-1, 1), labels=labels)
    data = data._replace(answers=np.eye(2, dtype="f")[labels])
    if method.attribute:
        examples = [
            from_tokens("abcdefgh", int(y))._replace(name=str(i)) for i, y in enumerate(labels)
        ]
        data = data._replace(importance=np.concatenate(method.attribute(Keyword(), examples, 0)))
    batch, [stage] = packed(data, [[i] for i in range(64)], steps=8), method.stages

    @jax.jit
    def trained_gates(params, extra):
        def step(state, _):
            return train_step(stage, state, {}, batch)

        state = first_state(stage, params, extra, np.zeros(2, "I"))
        return method.explain(jax.lax.scan(step, state, length=150)[0].params, extra, batch).gates

    params, extra = random_weights(method, TABLE, batch)
    gates = np.asarray(trained_gates(jax.tree.map(lambda x: x / 2, params), extra))
    assert gates[gold].mean() > 0.9


class Additive:
    """A black box whose probability of class 1 is a half, plus the effects of the shown words."""

    EFFECTS = np.array([0.3, -0.2, 0.0, 0.1])

    def on(self, examples):
        def ask(copies=None):
            masks = np.ones((len(examples), 4)) if copies is None else np.concatenate(copies)
            p = 0.5 + masks @ self.EFFECTS
            return np.stack([1 - p, p], -1)

        return ask


EXAMPLE = from_tokens(list("abcd"), 1)


def test_lime_recovers_the_effects_of_an_additive_model():
    masks = lime.neighbourhood(4, 5000, seed=0)
    assert masks[0].all() and set(masks[1:].sum(-1)) == {0, 1, 2, 3}
    found = lime.coefficients(masks, Additive().on([EXAMPLE])([masks])[:, 1])
    np.testing.assert_allclose(found, Additive.EFFECTS, atol=0.005)


def test_cxplains_target_shares_out_the_rises_in_the_loss():
    [omega] = cxplain.omega(Additive(), [EXAMPLE], 0)
    rises = np.array([np.log(0.7 / 0.4), 0, 0, np.log(0.7 / 0.6)])
    np.testing.assert_allclose(omega, rises / rises.sum(), atol=1e-6)


def test_posthoc_accuracy_asks_the_black_box_about_the_kept_words():
    kept = itertools.islice(itertools.cycle(np.eye(4)[[0, 0, 1, 3, 3]]), 1000)
    predictions = [Prediction(np.log([0.3, 0.7]), gates, gates) for gates in kept]
    surrogates = posthoc.surrogates_of(Additive(), [EXAMPLE], 1)
    scores = scores_of(
        posthoc.posthoc_measures(Additive(), surrogates, [EXAMPLE] * 1000, predictions)
    )
    assert scores["posthoc_accuracy"] == 0.8
    assert scores["posthoc_accuracy_random"] == pytest.approx(0.5, abs=0.05)  # A tie is class 0.
    assert not posthoc.checks(scores, [0, 1])[0].advice
    assert "hold little" in posthoc.checks(scores | {"posthoc_accuracy": 0.6}, [0, 1])[0].advice
    assert "the same class" in posthoc.checks(scores, [1, 1])[0].finding
