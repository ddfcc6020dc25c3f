"""Checks a list of seeds, and sums up their runs' scores."""

import numbers
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxrat.errors import JaxratError

Metrics = Mapping[str, Mapping[str, float]]


def checked_seeds(seeds: Any) -> list[int]:
    listed = seeds.split(",") if isinstance(seeds, str) else seeds
    listed = list(listed) if isinstance(listed, Iterable) else []
    whole = all(
        seed.strip().isdecimal() if isinstance(seed, str) else isinstance(seed, numbers.Integral)
        for seed in listed
    )
    if not (listed and whole) or len(set(map(int, listed))) < len(listed):
        raise JaxratError(
            f"`seeds` is {seeds!r}, but must be different whole numbers, as in 0,1,2."
        )
    return list(map(int, listed))


def spread(metrics: Sequence[Metrics]) -> dict[str, dict[str, dict[str, float | None]]]:
    """Each metric's mean and sample deviation, if every run has it. One run has no deviation."""

    def over_runs(split: str, name: str) -> dict[str, float | None]:
        values = [run[split][name] for run in metrics]
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return {"mean": statistics.fmean(values), "deviation": deviation}

    return {
        split: {
            name: over_runs(split, name) for name in names if all(name in m[split] for m in metrics)
        }
        for split, names in metrics[0].items()
    }
