import jax
import numpy as np
import pytest
from conftest import TINY
from texts import packed, random_table, random_texts, random_weights

import jaxrat
from jaxrat import samplers
from jaxrat.config.resolve import resolve
from jaxrat.core.method import Problem
from jaxrat.methods import METHODS, RECIPES
from jaxrat.methods.rationale.hardkuma import hardkuma

KEY = jax.random.key(0)
DATA, TABLE = random_texts([9, 4, 12, 1]), random_table(5)
BATCH = packed(DATA, [[0, 1], [2, 3]], steps=13)


def build(**options):
    config = resolve({"task": "sst2", "hidden_size": 3, "dropout": 0.0, **options}).method
    method = hardkuma(config, Problem(2, 5, steps_per_epoch=10))
    params, extra = random_weights(method, TABLE, BATCH)
    return config, method, params | {"embeddings": jax.numpy.array(TABLE)}, extra


def with_shapes(params, a, b):
    """Returns the parameters with a selector that gives every word the same shapes."""
    kernel = np.zeros_like(params["selector"]["head"]["kernel"])
    head = {"kernel": kernel, "bias": np.log(np.expm1(np.float32([a, b])))}
    return params | {"selector": params["selector"] | {"head": head}}


def test_the_loss_is_equation_13():
    _, method, params, extra = build(selection=0.3, transitions=0.1, warmup=0.0, damping=2.0)
    extra["multipliers"] = {
        name: state._replace(value=np.float32(0.5)) for name, state in extra["multipliers"].items()
    }
    loss = jax.jit(method.stages[0].updates[0].loss)
    total, (_, info) = loss(with_shapes(params, 1.0, 1.0), extra, BATCH, KEY, 0)
    p0 = 1 / 12
    switches = np.mean(2 * p0 * (1 - p0) * (DATA.lengths - 1) / DATA.lengths)
    violations = np.array([1 - p0 - 0.3, switches - 0.1])
    assert total - info["loss"] == pytest.approx(np.sum(0.5 * violations + violations**2), rel=1e-5)


def test_each_step_draws_fresh_gates_and_they_carry_the_task_gradient():
    _, method, params, extra = build()

    @jax.jit
    @jax.value_and_grad
    def task_loss(params, key):
        return method.stages[0].updates[0].loss(params, extra, BATCH, key, 0)[1][1]["loss"]

    (first, gradient), (second, _) = (task_loss(params, key) for key in jax.random.split(KEY))
    assert first != second
    assert all(leaf.any() for leaf in jax.tree.leaves(gradient["selector"]))


def test_the_paper_preset_uses_the_papers_test_time_rule():
    _, method, params, extra = build(preset="paper")
    explain, rule = jax.jit(method.explain), jax.jit(samplers.hardkuma_deterministic)
    for shapes in [(0.1, 1.0), (1.0, 0.1), (0.2, 0.4)]:
        gates = np.asarray(explain(with_shapes(params, *shapes), extra, BATCH).gates)
        np.testing.assert_allclose(gates[BATCH.valid], rule(*shapes), 1e-5)
    assert not method.calibrates


@pytest.mark.parametrize(("bias", "controller"), [(8.0, "geco"), (-8.0, "augmented")])
def test_a_selector_that_stays_saturated_is_reported(bias, controller, monkeypatch, recwarn):
    def saturated(config, problem):
        method = hardkuma(config, problem)

        def init(key, batch):
            params, extra = method.init(key, batch)
            params["selector"]["head"]["bias"] = jax.numpy.array([bias, -bias])
            return params, extra

        return method._replace(init=init)

    monkeypatch.setitem(RECIPES["texts"], "hardkuma", METHODS["hardkuma"]._replace(build=saturated))
    jaxrat.train(
        quiet=True, controller=controller, encoder="conv", **TINY | {"faithfulness_examples": 0}
    )
    assert any("collapsed" in str(warning.message) for warning in recwarn)


def test_a_target_out_of_reach_is_reported_in_the_report_too(tmp_path):
    with pytest.warns(jaxrat.JaxratWarning) as caught:
        jaxrat.train(workdir="run", quiet=True, preset="paper", selection=0.01, **TINY)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "above its target" in messages
    assert "`selection` asked for 1.0%" in messages
    assert "above its target" in (tmp_path / "run/report.html").read_text()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
def test_the_papers_objective_learns_to_select_once_sped_up(optimised):
    faster = {"epochs": 8, "hidden_size": 32, "learning_rate": 5e-3}
    multiplier = {"multiplier_start": 0.03, "multiplier_decay": 0.5}
    model = jaxrat.train(
        task="toy", preset="paper", quiet=True, audit=False, **faster, **multiplier
    )
    scores = model.metrics["dev"]
    assert scores["accuracy"] > 0.85
    assert scores["selected"] < 0.35
    assert scores["token_precision_micro"] > 0.4  # Chance is 0.18.


def test_the_benchmarks_pytorch_model_is_the_same_model():
    torch = pytest.importorskip("torch", reason="needs the benchmark extra")
    from benchmarks.sst_hardkuma import Baseline
    from benchmarks.torch_training import padded

    config, method, params, extra = build(warmup=0.0)
    twin, weights = Baseline(config, TABLE, 2), {"embed.weight": TABLE}
    for player in ("selector", "predictor"):
        head = params[player]["head"]
        weights |= {f"{player}_head.weight": head["kernel"].T, f"{player}_head.bias": head["bias"]}
        for direction, suffix in [("forward", "l0"), ("backward", "l0_reverse")]:
            lstm = params[player]["encoder"][direction]
            weights[f"{player}.weight_ih_{suffix}"] = lstm["input"].reshape(5, -1).T
            weights[f"{player}.weight_hh_{suffix}"] = lstm["recurrent"].reshape(3, -1).T
            weights[f"{player}.bias_ih_{suffix}"] = lstm["bias"]
            weights[f"{player}.bias_hh_{suffix}"] = 0 * lstm["bias"]
    twin.load_state_dict({name: torch.tensor(np.array(value)) for name, value in weights.items()})

    total, _ = jax.jit(method.stages[0].updates[0].loss)(params, extra, BATCH, KEY, 0)
    noise = np.array(jax.random.uniform(jax.random.split(KEY, 3)[1], BATCH.valid.shape))
    loss = twin(padded(DATA, np.arange(4)), torch.tensor(noise[:, :12]))
    assert loss.item() == pytest.approx(float(total), rel=1e-4)
