"""The mathematics of each select-then-predict method. `test_contract` has what they share."""

import dataclasses
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from conftest import refused
from scipy.spatial.distance import jensenshannon
from scipy.special import softmax
from scipy.stats import entropy
from texts import packed, random_table, random_texts, random_weights

from jaxrat import samplers
from jaxrat.config.resolve import resolve
from jaxrat.core.batch import units_of
from jaxrat.core.method import Problem
from jaxrat.core.options import unused_options
from jaxrat.losses import reinforce_loss
from jaxrat.methods import METHODS
from jaxrat.methods.rationale.options import ALWAYS, GateConfig
from jaxrat.methods.rationale.players import (
    Players,
    chosen_gate,
    gated_method,
    joint_method,
    rate_control,
)
from jaxrat.objectives.decoding import calibrated
from jaxrat.objectives.divergences import jensen_shannon, kullback_leibler
from jaxrat.objectives.gates import Gate, Verdict, draw_each_unit, draw_one_unit, gumbel_gate
from jaxrat.objectives.hardkuma import gated_objective
from jaxrat.training.step import enter_stage, make_step

KEY = jax.random.key(0)
DATA, FIXED = random_texts([9, 4, 12, 1]), {"embeddings": jnp.array(random_table(5))}
BATCH = packed(DATA, [[0, 1], [2, 3]], steps=13)
GATES = ["gumbel", "hardkuma", "hard_concrete", "topk"]


def configured(name, **options):
    small = {"task": "sst", "encoder": "conv", "hidden_size": 3, "dropout": 0.0}
    return resolve({"method": name} | small | options).method


def build(name, **options):
    method = METHODS[name].build(configured(name, **options), Problem(2, 5, steps_per_epoch=10))
    return method, *random_weights(method, FIXED["embeddings"], BATCH)


def blank(layer):
    layer |= jax.tree.map(np.zeros_like, layer)


def players_reached(update, params, extra, term, batch=BATCH):
    """Returns the players to which one term of a loss sends a gradient."""

    def value(params):
        total, (_, info) = update.loss(params | FIXED, extra, batch, KEY, 99)
        return (info | {"total": total})[term]

    gradient = jax.device_get(jax.jit(jax.grad(value))(params))
    return {name for name, tree in gradient.items() if any(map(np.any, jax.tree.leaves(tree)))}


def test_divergences_match_scipy_and_stay_finite():
    p, q = np.random.default_rng(0).normal(0, 3, (2, 20, 4))
    probabilities = softmax(p, -1), softmax(q, -1)
    np.testing.assert_allclose(kullback_leibler(p, q), entropy(*probabilities, axis=-1), 1e-4)
    np.testing.assert_allclose(
        jensen_shannon(p, q), jensenshannon(*probabilities, axis=-1) ** 2, 1e-4
    )
    value, gradient = jax.value_and_grad(jensen_shannon)(jnp.array([1e4, 0]), jnp.array([0, 1e4]))
    assert value == pytest.approx(np.log(2))
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("unit", ["word", "sentence"])
def test_a2r_sends_each_gradient_where_equations_11_and_12_do(unit):
    method, params, extra = build("a2r", unit=unit, js_weight=3.0)
    [update] = method.stages[0].updates
    assert players_reached(update, params, extra, "loss") == {"predictor"}
    assert players_reached(update, params, extra, "divergence") == {
        "selector",
        "predictor",
        "soft_head",
    }
    total, (_, info) = jax.jit(update.loss)(params | FIXED, extra, BATCH, KEY, 0)
    assert total == pytest.approx(info["loss"] + info["soft_loss"] + 3 * info["divergence"])


def test_a2r_keeps_its_best_sentence_whole():
    method, params, extra = build("a2r", unit="sentence", js_weight=0.0)
    output = jax.device_get(jax.jit(method.explain)(params | FIXED, extra, BATCH))
    best = np.take_along_axis(BATCH.sentences, output.scores.argmax(-1)[:, None], axis=1)
    np.testing.assert_array_equal(output.gates, BATCH.valid & (BATCH.sentences == best))


def test_no_threshold_leaves_a2r_without_a_sentence():
    method, params, extra = build("a2r", unit="sentence", budget="corpus", selection=0.01)
    explain = jax.jit(lambda extra: method.explain(params | FIXED, extra, BATCH))
    extra = calibrated(
        extra, np.asarray(explain(extra).scores)[BATCH.valid], method.stages[-1].selection
    )
    assert explain(extra).gates.any(-1).all()


@pytest.mark.parametrize("name", ["a2r", "gumbel_topk"])
def test_a_budget_for_each_text_is_met_exactly(name):
    method, params, extra = build(name, selection=0.3, switch_cost=0.5)
    gates = jax.jit(method.explain)(params | FIXED, extra, BATCH).gates
    assert gates.sum(-1).tolist() == [3, 1, 4, 1]


def test_attention_topk_keeps_the_heaviest_words_and_uncut_is_the_model_that_trained():
    method, params, extra = build("attention_topk", selection=0.3)
    cut = jax.device_get(jax.jit(method.explain)(params | FIXED, extra, BATCH))
    uncut = jax.jit(build("attention_topk", selection=1.0)[0].explain)(params | FIXED, extra, BATCH)
    np.testing.assert_allclose(uncut.gates.sum(-1), 1, atol=1e-5)
    for kept, weights, count in zip(cut.gates, uncut.gates, [3, 1, 4, 1], strict=True):
        assert set(np.flatnonzero(kept)) == set(np.argsort(-weights)[:count].tolist())
    loss, _ = jax.jit(method.stages[0].updates[0].loss)(params | FIXED, extra, BATCH, KEY, 0)
    chosen = softmax(uncut.logits, -1)[np.arange(4), DATA.labels]
    assert loss == pytest.approx(-np.log(chosen).mean(), rel=1e-5)


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize("policy", [draw_each_unit, draw_one_unit])
def test_reinforce_has_the_mean_of_the_exact_gradient(policy, samples):
    rng, exploration, draws = np.random.default_rng(0), 0.2, 100_000
    logits, payoffs = jnp.array(rng.normal(size=7), float), jnp.array(rng.random(64))
    valid = np.tile(np.arange(7) < 6, (draws, 1))

    def reward(masks):
        return payoffs[(masks[..., :6] @ 2 ** jnp.arange(6)).astype(int)]

    def exact(logits):
        if policy is draw_one_unit:
            law = (1 - exploration) * jax.nn.softmax(logits[:6]) + exploration / 6
            return -law @ reward(jnp.eye(6))
        p = (1 - exploration) * jax.nn.sigmoid(logits[None, :6]) + exploration / 2
        masks = jnp.array(list(itertools.product([0, 1], repeat=6)))
        return -jnp.where(masks, p, 1 - p).prod(-1) @ reward(masks)

    def estimate(logits):
        draw = jax.vmap(lambda key: policy(key, jnp.tile(logits, (draws, 1)), valid, exploration))
        masks, log_probabilities = draw(jax.random.split(KEY, samples))
        return reinforce_loss(reward(masks), log_probabilities, 0.4).mean()

    expected = jax.jit(jax.grad(exact))(logits)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(jax.jit(jax.grad(estimate))(logits), expected, atol=1.5e-3)


def test_the_third_player_learns_from_the_rest_and_costs_the_selector():
    infos = []
    for weight in (0.0, 1.0):
        method, params, extra = build("3player", complement_weight=weight, samples=1)
        blank(params["complement"]["head"])  # It now gives the right class a half.
        [update] = method.stages[-1].updates
        infos.append(jax.jit(update.loss)(params | FIXED, extra, BATCH, KEY, 0)[1][1])
    assert infos[0]["reward"] - infos[1]["reward"] == pytest.approx(0.5)
    assert players_reached(update, params, extra, "complement_loss") == {"complement"}


@pytest.mark.parametrize("name", GATES)
def test_a_gate_is_closed_as_often_as_it_says_and_has_a_gradient(name):
    gate = chosen_gate(configured("dr", gate=name))
    outputs = np.random.default_rng(0).normal(size=(*BATCH.valid.shape, gate.outputs)).astype("f")
    units = units_of(BATCH, "word")

    @jax.jit
    def draws(outputs):
        draw = jax.vmap(lambda key, outputs: gate.draw(key, outputs, units), (0, None))
        (z, p_zero), pull_back = jax.vjp(lambda x: draw(jax.random.split(KEY, 4000), x), outputs)
        [gradient] = pull_back((jnp.zeros_like(z).at[:, 0, 0].set(1), jnp.zeros_like(z)))
        return z, p_zero, gradient, gate.judge(outputs, units).scores

    z, p_zero, gradient, scores = jax.device_get(draws(outputs))
    closed = np.mean(z == 0, axis=0)[BATCH.valid]
    np.testing.assert_allclose(closed, p_zero.mean(0)[BATCH.valid], atol=0.03)
    assert gradient[0, 0, 0] > 0
    if name == "topk":
        assert (z.sum(-1) == np.array([[4, 2, 5, 1]])).all()
    else:
        np.testing.assert_allclose(scores, 1 - p_zero[0], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "gate"),
    [*zip(["fr", "dr", "mcd"], GATES[1:], strict=True)],
)
def test_a_remedy_reaches_the_selector_through_other_gates_too(name, gate):
    method, params, extra = build(name, gate=gate)
    term = "divergence" if name == "mcd" else "loss"
    assert "selector" in players_reached(method.stages[0].updates[-1], params, extra, term)


def test_fr_has_one_encoder_which_both_players_use():
    method, params, extra = build("fr", layer_norm=True)
    assert {name: set(tree) for name, tree in params.items()} == {
        "encoder": {"encoder", "norm"},
        "selector": {"head"},
        "predictor": {"head"},
    }
    assert players_reached(method.stages[0].updates[0], params, extra, "selection") == {
        "selector",
        "encoder",
    }


@pytest.mark.parametrize("bias", [0.0, -6.0])
def test_dr_slows_the_predictor_by_the_selected_share_down_to_a_floor(bias):
    method, params, extra = build("dr", learning_rate=0.2, selector_rate=0.5)
    params["selector"]["head"]["bias"] += bias
    [stage] = method.stages
    after = make_step(stage)(enter_stage(stage, 0, 0, params, extra, FIXED, BATCH), FIXED, BATCH)
    moves = optax.tree.sub(after.params, params)
    # Adam's first step is its learning rate, whatever the gradient's size.
    selector, predictor = (
        np.abs(moves[p]["head"]["bias"]).max() for p in ("selector", "predictor")
    )
    assert selector == pytest.approx(0.1, rel=1e-2)
    assert predictor == pytest.approx(0.1 * max(float(after.sums["selection"]), 0.05), rel=1e-2)


def test_no_label_reaches_the_selector_of_mcd():
    method, params, extra = build("mcd", penalty_step=True)
    first, second = method.stages[0].updates
    assert players_reached(first, params, extra, "loss") == {"predictor"}
    assert players_reached(first, params, extra, "total") == {"predictor", "selector"}
    assert second.players == ("selector",)
    loss = jax.jit(lambda batch: second.loss(params | FIXED, extra, batch, KEY, 0))
    chex.assert_trees_all_equal(loss(BATCH), loss(BATCH._replace(labels=1 - BATCH.labels)))


def with_selectors(count, **options):
    """Returns MGR's kind of method, in which one predictor reads each selector's mask."""
    config, problem, gate = configured("dr", **options), Problem(2, 5, 10), gumbel_gate(1.0)
    players = Players(config, problem, gate.outputs, selectors=count)
    control = rate_control(config, problem)
    update = players.update(gated_objective(players, gate, control), ("selector", "predictor"))
    return gated_method(config, players, gate, control, update)


def test_several_selectors_each_get_a_loss_a_warm_start_and_multipliers():
    one, two = (with_selectors(count, warm_start=1, selector_rate=0.5) for count in (1, 2))
    params, extra = jax.jit(two.init)(KEY, BATCH)
    first, second = params["selector"], params["selector_2"]
    assert (first["head"]["kernel"] != second["head"]["kernel"]).all()
    warm, train = (stage.updates[0] for stage in two.stages)
    assert set(warm.players) == set(train.players) == set(params)
    assert players_reached(warm, params, extra, "total") == set(params)
    assert train.learning_rate_factors({}) == {"selector": 0.5, "selector_2": 0.5}

    total, (moved, _) = jax.jit(train.loss)(params | FIXED, extra, BATCH, KEY, 99)
    alone, losses = jax.jit(one.stages[-1].updates[0].loss), []
    states = moved["multipliers"], moved["selector_2"]["multipliers"]
    for selector, key, state in zip((first, second), jax.random.split(KEY), states, strict=True):
        loss, (expected, _) = alone(params | FIXED | {"selector": selector}, extra, BATCH, key, 99)
        chex.assert_trees_all_close(state, expected["multipliers"], atol=1e-6)
        losses.append(loss)
    assert total == pytest.approx(float(sum(losses)), rel=1e-5)
    assert jax.tree.structure(moved) == jax.tree.structure(extra)


def test_a_gate_can_meet_the_rate_and_bring_the_test_time_mask():
    """SPECTRA's gate does both, though its units share no softmax."""

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class MaskConfig(GateConfig):
        GATES_MEET_RATE, GATES_BRING_MASK = ALWAYS, True

    def judge(outputs, units):
        scores = jax.nn.sigmoid(outputs[..., 0])
        lowest = samplers.top_k_mask(-scores, 2, units.valid) > 0  # No threshold would keep these.
        return Verdict(scores, lowest & (units.valid.sum(-1, keepdims=True) > 1))

    config = MaskConfig(encoder="conv", hidden_size=3, switch_cost=1.0)
    method = joint_method(config, Problem(2, 5, 10), Gate(1, gumbel_gate(1.0).draw, judge))
    params, extra = random_weights(method, FIXED["embeddings"], BATCH)
    _, gates, scores = jax.jit(method.explain)(params | FIXED, extra, BATCH)
    assert gates.sum(-1).tolist() == [2, 2, 2, 0]
    assert scores[2][gates[2] > 0].max() <= scores[2, :12][gates[2, :12] == 0].min()
    assert not method.calibrates
    assert not extra["multipliers"]
    settings = resolve({"task": "sst"}).run, config
    assert {"budget", "calibrate", "switch_cost", "controller"} <= set(unused_options(*settings))


def test_fixed_weights_give_the_published_penalty():
    fixed = {"controller": "fixed", "sparsity_weight": 10, "continuity_weight": 4, "warmup": 0}
    method, params, extra = build("dr", selection=0.7, **fixed)
    blank(params["selector"]["head"])  # Every gate is now a fair coin.
    total, (_, info) = jax.jit(method.stages[0].updates[0].loss)(
        params | FIXED, extra, BATCH, KEY, 0
    )
    switches = np.mean(0.5 * (DATA.lengths - 1) / DATA.lengths)
    assert total - info["loss"] == pytest.approx(10 * 0.2 + 4 * switches, rel=1e-5)


def test_drawn_penalties_are_those_of_fr_on_texts_padded_to_256_words():
    torch = pytest.importorskip("torch")
    rng, valid = np.random.default_rng(0), np.asarray(BATCH.valid)
    z = (rng.random(valid.shape) < 0.4).astype(np.float32)
    control = rate_control(configured("fr", preset="paper", selection=0.1), Problem(2, 5, 10))

    def ours(z):
        counts = control.counts(z, None, units_of(BATCH, "word"))
        return control.penalty(control.init(), counts, BATCH, 0)[0]

    # Padding repeats a text's last gate, so it adds no switch.
    m, lengths = torch.tensor(z, requires_grad=True), torch.tensor(valid.sum(-1, keepdims=True))
    padded = m.gather(1, torch.minimum(torch.arange(256)[None], lengths - 1))
    share = (m * torch.tensor(valid)).sum() / lengths.sum()
    theirs = (10 * (share - 0.1).abs() + 10 * padded.diff().abs().mean()) / 0.9
    theirs.backward()
    value, gradient = jax.jit(jax.value_and_grad(ours))(z)
    assert value == pytest.approx(theirs.item(), rel=1e-5)
    np.testing.assert_allclose(gradient, m.grad, atol=1e-6)


@pytest.mark.parametrize("name", ["fr", "dr", "mcd"])
def test_of_lius_predictors_only_that_of_fr_is_normalised(name):
    config = configured(name, preset="paper", dropout=0.5)
    players = Players(config, Problem(2, 5, 10), outputs=1, shared=name == "fr")
    params = jax.eval_shape(players.init, KEY, BATCH)
    normalised = {player for player, tree in params.items() if "norm" in tree}
    assert normalised == {"encoder" if name == "fr" else "selector"}


def test_dropout_on_states_leaves_the_encoders_input_whole():
    config, units = configured("dr", dropout=0.5, dropout_on="states"), units_of(BATCH, "word")
    players = Players(config, Problem(2, 5, 10), outputs=3)
    params = jax.jit(players.init)(KEY, BATCH) | FIXED
    params["selector"]["head"]["kernel"] = np.eye(3, dtype="f")
    clean, dropped = (jax.jit(lambda k: players.select(params, units, k))(k) for k in (None, KEY))
    assert ((dropped == 0) & (clean > 0)).any()
    np.testing.assert_allclose(dropped, np.where(dropped == 0, 0, 2 * clean), rtol=1e-5)


@pytest.mark.parametrize("name", ["dr", "fr"])
def test_a_hierarchical_selector_starts_by_sentences_and_goes_on_by_words(name):
    method, params, extra = build(name, hierarchical=True, warm_start=1)
    warm, train = (stage.updates[0] for stage in method.stages)

    def moves_words(update):
        loss = jax.grad(lambda params: update.loss(params | FIXED, extra, BATCH, KEY, 0)[0])
        return jax.jit(loss)(params)["selector"]["word_head"]["kernel"].any()

    assert not moves_words(warm)
    assert moves_words(train)
    blank(params["selector"]["word_head"])
    scores = jax.jit(method.explain)(params | FIXED, extra, BATCH).scores[2].reshape(-1)[:12]
    assert len(np.unique(scores)) == 4
    np.testing.assert_array_equal(scores, np.repeat(scores[::3], 3))


@pytest.mark.parametrize("options", [{"method": "rnp"}, {"method": "hardkuma", "task": "snli"}])
def test_drawn_penalties_need_a_gradient_through_a_row_of_gates(options):
    with refused("--controller=drawn"):
        resolve({"task": "sst", "controller": "drawn"} | options)


def test_relative_scores_are_over_each_texts_mean_and_best():
    method, params, extra = build("dr")
    raw = np.asarray(jax.jit(method.explain)(params | FIXED, extra, BATCH).scores)
    found = jax.jit(build("dr", relative=True)[0].explain)(params | FIXED, extra, BATCH).scores
    for relative, scores, length in zip(found, raw, DATA.lengths, strict=True):
        scores = scores[:length]
        np.testing.assert_allclose(relative[:length], scores / (scores.mean() + scores.max()), 1e-5)


def test_a_selector_rate_of_0_trains_only_the_predictor_or_is_refused():
    method, params, extra = build("hardkuma", selector_rate=0)
    [stage] = method.stages
    state = make_step(stage)(enter_stage(stage, 0, 0, params, extra, FIXED, BATCH), FIXED, BATCH)
    chex.assert_trees_all_equal(state.params["selector"], params["selector"])
    assert (state.params["predictor"]["head"]["bias"] != params["predictor"]["head"]["bias"]).all()
    for name in ("dr", "fr"):
        with refused("--selector_rate=0 would"):
            configured(name, selector_rate=0)


def test_skew_trains_the_predictor_alone_on_first_sentences():
    method, params, extra = build("a2r", skew=3)
    skew, _ = method.stages
    assert (skew.epochs, skew.updates[0].players) == (3, ("predictor",))

    @jax.jit
    def loss_after_changing(where):
        batch = BATCH._replace(ids=jnp.where(where[..., None], 1, BATCH.ids))
        return skew.updates[0].loss(params | FIXED, extra, batch, KEY, 0)[0]

    untouched = loss_after_changing(~BATCH.valid)
    assert loss_after_changing(BATCH.sentences > 0) == untouched
    assert loss_after_changing(BATCH.sentences == 0) != untouched


def test_gates_that_have_all_closed_still_feel_the_target():
    method, params, extra = build("dr", warmup=0.0)
    params["selector"]["head"]["bias"] -= 11
    loss = method.stages[0].updates[0].loss
    gradient = jax.jit(jax.grad(lambda p: loss(p | FIXED, extra, BATCH, KEY, 0)[0]))(params)
    assert gradient["selector"]["head"]["bias"] < -1


def test_the_benchmarks_pytorch_a2r_is_the_same_model():
    torch = pytest.importorskip("torch", reason="needs the benchmark extra")
    from benchmarks.beer_a2r import Baseline
    from benchmarks.torch_training import padded

    options = {"task": "beer", "js_weight": 5.0, "exploration": 0.0}
    method, params, extra = build("a2r", **options)
    params["selector"]["head"]["kernel"] *= 1e4  # So that the draw is the best sentence.
    conv = params["predictor"]["encoder"]
    weights = {"embed.weight": FIXED["embeddings"]}
    weights |= {"encoder.weight": conv["kernel"].transpose(2, 1, 0), "encoder.bias": conv["bias"]}
    heads = params["selector"]["head"], params["predictor"]["head"], params["soft_head"]
    for name, head in zip(["selector", "hard", "soft"], heads, strict=True):
        weights |= {f"{name}_head.weight": head["kernel"].T, f"{name}_head.bias": head["bias"]}
    for direction, suffix in [("forward", "l0"), ("backward", "l0_reverse")]:
        gru = params["selector"]["encoder"][direction]
        weights[f"selector.weight_ih_{suffix}"] = gru["input"].reshape(5, -1).T
        weights[f"selector.weight_hh_{suffix}"] = gru["recurrent"].reshape(3, -1).T
        weights[f"selector.bias_ih_{suffix}"] = gru["bias"]
        weights[f"selector.bias_hh_{suffix}"] = np.pad(gru["candidate_bias"], (6, 0))
    twin = Baseline(configured("a2r", **options), np.array(FIXED["embeddings"]), 2)
    twin.load_state_dict({name: torch.tensor(np.array(value)) for name, value in weights.items()})

    best = jax.jit(method.explain)(params | FIXED, extra, BATCH).scores.argmax(-1)
    chosen = BATCH.sentences[np.arange(4), best][:, None]
    theirs = twin(padded(DATA, np.arange(4)), torch.tensor(chosen))
    ours, _ = jax.jit(method.stages[0].updates[0].loss)(params | FIXED, extra, BATCH, KEY, 0)
    assert theirs.item() == pytest.approx(float(ours), rel=1e-4)
