"""The two mitigations, the measures of a shortcut, and the demonstration's parts."""

import functools

import chex
import jax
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
from jaxrat.core.method import Problem
from jaxrat.core.parts import scores_of
from jaxrat.evaluation import shortcuts
from jaxrat.methods.mitigation import Mitigation, MitigationConfig
from jaxrat.nets.elman import LaiRCNN
from jaxrat.objectives.mitigation import borrow_masks

DATA = random_texts([9, 4, 12, 1, 7, 3])._replace(labels=np.array([0, 1, 1, 0, 1, 0]))
DATA = DATA._replace(answers=np.eye(2, dtype=np.float32)[DATA.labels])
BATCH = packed(DATA, [[0, 1], [2, 3], [4, 5]], steps=16)
TABLE = random_table(4)
FREEZING = ["l2x", "attention", "attention_topk", "a2r", "hardkuma", "gumbel_topk", "3player"]


def make(name, task="toy", **options):
    run, config = resolve({"method": name, "task": task, "hidden_size": 4, **options})
    return run.recipe.build(config, Problem(2, 4, 3, ROWS))


def test_trained_weights_make_the_label_independent_of_the_mask():
    # One mask goes with the labels 3 to 1, and the other 1 to 7. So P(y) is 1/3 and 2/3.
    labels, places = np.repeat([0, 1, 0, 1], [3, 1, 1, 7]), np.repeat([0, 1], [4, 8])
    data = random_texts([2] * 12)._replace(labels=labels)
    batch, masks = packed(data, [[i] for i in range(12)], steps=2), np.eye(2)[places]
    problem = Problem(2, 4, 3, shares=(1 / 3, 2 / 3))
    mitigation, adam = Mitigation(MitigationConfig(mitigation="weight"), problem), optax.adam(0.01)

    @jax.jit
    def weights_after_training(key):
        def step(_, carry):
            gradient = jax.grad(lambda p: mitigation.weigh(p, batch, masks).loss)(carry[0])
            change, state = adam.update(gradient, carry[1])
            return optax.apply_updates(carry[0], change), state

        params = mitigation.init(key, batch)
        params, _ = jax.lax.fori_loop(0, 200, step, (params, adam.init(params)))
        slope = jax.grad(lambda m: sum(x.sum() for x in mitigation.weigh(params, batch, m)[:2]))
        return mitigation.weigh(params, batch, masks).weights, slope(masks)

    weights, slope = weights_after_training(jax.random.key(0))
    expected = [(1 / 3) / (3 / 4), (2 / 3) / (1 / 4), (1 / 3) / (1 / 8), (2 / 3) / (7 / 8)]
    np.testing.assert_allclose(weights, np.repeat(expected, [3, 1, 1, 7]), rtol=0.01)
    assert not slope.any()


@pytest.mark.parametrize("name", ["l2x", "attention", "attention_topk", "a2r", "bernoulli", "mcd"])
def test_weighting_reaches_the_loss_and_trains_its_classifier(name):
    method = make(name, mitigation="weight", **({} if name == "l2x" else {"encoder": "conv"}))
    params, extra = random_weights(method, TABLE, BATCH)
    last = params["mask_classifier"]["Dense_1"]
    last |= jax.tree.map(np.zeros_like, last)
    update = method.stages[-1].updates[0]
    assert "mask_classifier" in update.players
    loss = jax.jit(lambda params: update.loss(params, extra, BATCH, jax.random.key(0), 0))
    blank, (_, before) = loss(params)
    assert before["mask_loss"] == pytest.approx(np.log(2))
    last["bias"] += np.float32([2, 0])
    total, (_, after) = loss(params)
    assert abs(after["loss"] - before["loss"]) > 1e-6
    assert total != blank and after["mask_loss"] > before["mask_loss"]


def test_a_borrowed_mask_is_a_real_examples_and_carries_no_gradient():
    batch = packed(random_texts([5, 2, 5]), [[0], [1], [2]], steps=8, spare=1)
    masks = np.eye(8, dtype=np.float32)[[4, 0, 3, 7]] * batch.valid

    @jax.jit
    @jax.vmap
    def draw(key):
        return jax.jvp(lambda m: borrow_masks(key, m, batch, 0.6), (masks,), (np.ones_like(masks),))

    drawn, slopes = map(np.asarray, draw(jax.random.split(jax.random.key(0), 4000)))
    expected = np.zeros((4, 8))
    expected[0, [4, 0, 3]] = expected[2, [3, 0, 4]] = 0.6, 0.2, 0.2
    expected[1, :2] = 0.8, 0.2  # Places 4 and 3 wrap round to 0 and 1.
    np.testing.assert_allclose(drawn.mean(0), expected, atol=0.025)
    np.testing.assert_allclose(slopes[:, :3, 0].mean(0), 0.4, atol=0.025)


@pytest.mark.parametrize("name", FREEZING)
def test_after_random_pretraining_the_predictor_is_frozen(name):
    method = make(name, mitigation="pretrain")
    first, *later = method.stages
    [pretrained] = (set(update.players) for update in first.updates)
    assert first.name == "random_masks" and pretrained & {"predictor", "approximator"}
    moving = {player for stage in later for update in stage.updates for player in update.players}
    assert moving and not moving & pretrained
    if name in FREEZING[:4]:  # The others share the last one's stage.
        assert_lowers_for_accelerators(method._replace(stages=(first,)), TABLE, BATCH)


@pytest.mark.parametrize(
    "options, message",
    [
        *(({"method": name, "mitigation": "pretrain"}, "freezes") for name in ("fr", "dr", "mcd")),
        ({"task": "beer_rating", "mitigation": "weight"}, "needs classes"),
        ({"method": "l2x", "mitigation": "none", "mask_rate": 2.0}, "only acts with"),
        ({"method": "lime", "mitigation": "weight"}, "does not use"),
        ({"task": "mnist", "method": "hardkuma"}, "has images"),
    ],
)
def test_options_that_cannot_act_are_refused(options, message):
    with refused(message):
        resolve({"task": "toy"} | options)


def test_the_probe_reads_a_label_from_either_end_of_a_mask_and_none_from_noise():
    rng = np.random.default_rng(0)
    labels, lengths = rng.integers(0, 2, 300), rng.integers(5, 30, 300)
    coded = [np.eye(n)[-1 - y] for y, n in zip(labels, lengths, strict=True)]
    found = shortcuts.mask_label_scores(coded, labels, fixed_size=False)
    assert found["mask_label_accuracy"] == 1 and found["mask_label_accuracy_random"] < 0.6
    assert shortcuts.mask_label_scores(coded, rng.permutation(labels), False)[
        "mask_label_accuracy"
    ] == pytest.approx(0.5, abs=0.1)
    assert shortcuts.mask_label_scores(coded[:5], labels[:5], False) == {}


def test_default_token_attention_is_averaged_over_the_classes():
    attention = np.eye(9)[[0, 8, 8, 3]]
    found = scores_of(shortcuts.default_token_measures(attention, [0, 0, 0, 1], "np"))
    assert len(found) == 11
    assert {name: share for name, share in found.items() if share} == pytest.approx(
        {
            "default_token_attention": 2 / 3,
            "default_token_attention_n": 1 / 3,
            "default_token_attention_n_A": 1 / 3,
            "default_token_attention_p": 1,
            "default_token_attention_p_D": 1,
        }
    )


def test_the_demonstration_attends_only_to_the_opening_but_reads_the_rest():
    method = make("attention", "imdb_shortcut", encoder="lai_rcnn", mitigation="weight")
    assert_lowers_for_accelerators(method, TABLE, BATCH)
    params, extra = random_weights(method, TABLE, BATCH)
    explain = functools.partial(jax.jit(method.explain), params | {"embeddings": TABLE}, extra)
    scores = explain(BATCH).scores
    np.testing.assert_allclose(scores[:, :9].sum(-1), 1, atol=1e-6)
    assert not scores[:, 9:].any() and not scores[~BATCH.valid].any()
    other = explain(BATCH._replace(ids=np.where(np.arange(16)[None, :, None] < 9, BATCH.ids, 5)))
    assert not np.array_equal(other.scores[2], scores[2])


def test_the_opening_of_a_batch_is_the_batch_of_the_openings():
    cut = DATA.keep_words(np.concatenate([np.arange(n) < 5 for n in DATA.lengths]))
    expected = packed(cut, [[i] for i in range(6)], steps=5)
    chex.assert_trees_all_equal(BATCH.first(5), expected._replace(answers=None))


def test_lais_encoder_follows_its_equations():
    network, vectors = LaiRCNN(3), TABLE[BATCH.ids[..., 0]]
    inputs = BATCH.packing.pack(vectors), BATCH.packing
    variables = jax.jit(network.init)(jax.random.key(0), *inputs)
    states = BATCH.packing.unpack(jax.jit(network.apply)(variables, *inputs))
    weights = jax.device_get(variables["params"])

    def context(side, words):
        state, layer = np.zeros(3), weights[side]["input"]
        for word in words:
            state = np.tanh(
                word @ layer["kernel"] + layer["bias"] + state @ weights[side]["recurrent"]
            )
        return state

    for text, length in enumerate(DATA.lengths):
        for i, word in enumerate(words := vectors[text, :length]):
            joined = [*context("left", words[:i]), *word, *context("right", words[:i:-1])]
            expected = np.tanh(joined @ weights["join"]["kernel"] + weights["join"]["bias"])
            np.testing.assert_allclose(states[text, i], expected, atol=1e-5)
