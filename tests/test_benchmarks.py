"""What the benchmarks reach into. The PyTorch twins of methods are tested beside each method."""

import jax
import numpy as np
import pytest
from test_bert import TEXTS, saved_bert

import jaxrat
from benchmarks import cases, encode, steps_hardkuma, whole_run
from jaxrat.config.resolve import resolve


def test_the_whole_run_benchmark_times_parts_that_exist(tiny_run, monkeypatch):
    monkeypatch.setattr("jax.monitoring.register_event_time_span_listener", lambda listener: None)
    with whole_run._stopwatch() as seconds:
        jaxrat.load(tiny_run).explain(["Stale bread."])
    assert seconds["final scores"] > 0


@pytest.fixture
def tiny_case(tmp_path):
    pytest.importorskip("transformers", reason="needs the benchmark extra")
    folder, _ = saved_bert(tmp_path / "bert")
    config = folder / "config.json"
    config.write_text(config.read_text().replace("{", '{"vocab_size": 11, '))
    return encode.case_of(str(folder), TEXTS[:3])


@pytest.mark.slow
def test_both_libraries_encode_the_same_vectors_and_count_the_same_pieces(tiny_case):
    from benchmarks.finetune import load_encoder, summaries
    from benchmarks.torch_training import padded

    ours, [data] = encode.Ours(tiny_case), tiny_case.parts
    batch = padded(cases.as_pieces(data, tiny_case.model), np.arange(3))
    theirs = summaries(load_encoder(tiny_case.model), batch.ids, batch.valid)
    np.testing.assert_allclose(ours.vectors(data), theirs.detach(), atol=1e-4)
    assert ours(2) == encode.in_torch("eager", tiny_case, "cpu")(2) == 2 * (6 + 7 + 3)


def test_both_libraries_fine_tune_on_the_same_loss(tiny_case):
    import torch

    from benchmarks.finetune import Baseline
    from benchmarks.torch_training import padded

    options = {"encoder": f"hf:{tiny_case.model}", "dropout": 0.0}
    config = resolve(cases.CASES["finetune"][0] | options).method
    data = tiny_case.parts[0]._replace(labels=np.int32([0, 1, 1]))
    ours = cases.Ours(cases.Case("finetune", config, data, tiny_case.table, 2, config.encoder[3:]))
    twin, head = Baseline(config, tiny_case.table, 2), ours.states[0].params["predictor"]["head"]
    weights = {"weight": head["kernel"].T, "bias": head["bias"]}
    twin.head.load_state_dict({name: torch.tensor(np.array(x)) for name, x in weights.items()})
    assert ours(1) == 6 + 7 + 3
    loss = twin(padded(cases.as_pieces(data, tiny_case.model), np.arange(3)))
    assert loss.item() == pytest.approx(float(ours.states[0].sums["objective"]), rel=1e-4)


def test_both_small_loops_have_the_same_loss():
    torch = pytest.importorskip("torch", reason="needs the benchmark extra")
    case = steps_hardkuma.load_case("steps_hardkuma", None)
    ours = steps_hardkuma.Ours(case)
    _, info = ours.epoch(ours.state, ours.batches)
    key = jax.random.fold_in(jax.random.fold_in(jax.random.wrap_key_data(ours.state.key), 0), 0)
    noise = np.array(jax.random.uniform(jax.random.split(key, 3)[1], case.ids[0].shape))
    batch = steps_hardkuma.torch_batches(case, "cpu")[0]
    loss = steps_hardkuma.baseline(case)(batch, torch.tensor(noise))
    assert loss.item() == pytest.approx(float(info["objective"][0]), rel=1e-4)
