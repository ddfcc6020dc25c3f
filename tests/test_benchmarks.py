"""What the benchmarks reach into. Their PyTorch twins are tested beside each method."""

import jaxrat
from benchmarks import whole_run


def test_the_whole_run_benchmark_times_parts_that_exist(tiny_run, monkeypatch):
    monkeypatch.setattr("jax.monitoring.register_event_time_span_listener", lambda listener: None)
    with whole_run._stopwatch() as seconds:
        jaxrat.load(tiny_run).explain(["Stale bread."])
    assert seconds["final scores"] > 0
