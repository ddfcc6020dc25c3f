"""Whether SEAT's attention is only flatter than vanilla's, for `experiments.tables`."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from absl import flags

from experiments import runs
from experiments.runs import Rows

if TYPE_CHECKING:
    from jaxrat.run.load import LoadedRun

SEEDS = (0, 1, 2)
TASKS = ("sst2", "emotion")


def trained(values: flags.FlagValues, method: str, task: str, seed: int) -> "LoadedRun":
    """A run of `--experiment=seat`."""
    from jaxrat.run.load import load_run

    options = {"method": method, "task": task, "seed": seed, "faithfulness_examples": 100}
    return load_run(runs.finished(values, **options))


def controls(values: flags.FlagValues) -> Rows:
    """What could explain SEAT's gain away, and how far the seeds differ."""
    from jaxrat.data.batching import encode
    from jaxrat.evaluation import faithfulness, stability

    yield ["Three seeds", "Confidence", "Flips", "JSD, as flat", "JSD, seeds", "TVD, seeds"]
    for task in TASKS:
        entropies = []
        for method in ("seat", "attention"):
            found, cleans = [], []
            for seed in SEEDS:
                run = trained(values, method, task, seed)
                assert run.stability
                data = encode(run.corpus(values.data_dir).splits["test"], run.vocabulary)
                clean, noisy = run.infer(data), run.stability.under_noise(data)
                entropies.append(stability.entropy(clean))
                power = _flattening(clean, entropies[seed])
                flat = stability.differences(_raised(clean, power), _raised(noisy, power))
                flips = np.mean([a.label != b.label for a, b in zip(clean, noisy, strict=True)])
                confidence = faithfulness.probabilities_of(clean).max(-1).mean()
                found.append([100 * confidence, 100 * flips, 1e4 * flat["attention_jsd"]])
                cleans.append(clean)
            pairs = [stability.differences(*pair) for pair in itertools.combinations(cleans, 2)]
            across = np.mean([list(pair.values()) for pair in pairs], 0) * [1e4, 100]
            cells = zip([*np.mean(found, 0), *across], (1, 2, 2, 0, 1), strict=True)
            yield [f"`{task}`, `{method}`", *(f"{x:.{decimals}f}" for x, decimals in cells)]


def _raised(predictions: Sequence[Any], power: float) -> list[Any]:
    """With each attention raised to that power: the softmax at another temperature."""
    return [p._replace(scores=p.scores**power / np.sum(p.scores**power)) for p in predictions]


def _flattening(predictions: Sequence[Any], entropy: float) -> float:
    """The power that gives the attention that entropy."""
    from scipy.optimize import brentq

    from jaxrat.evaluation import stability

    return brentq(
        lambda p: stability.entropy(_raised(predictions, p)) - entropy, 0.01, 4, xtol=1e-3
    )
