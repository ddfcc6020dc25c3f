"""The tables of SEAT and its baselines, for `experiments.tables`."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

import jaxrat
from experiments import runs
from experiments.runs import Rows

Scores = dict[str, float]

SEEDS = (0, 1, 2)
TASKS = ("sst2", "emotion", "hate", "rotten_tomatoes")
BASELINES = ("word_at", "word_iat", "attention_rp", "attention_at", "attention_iat")
# So small a model needs a higher rate than the recipe's.
SMALL_BERT: dict[str, Any] = {
    "encoder": "hf:google/bert_uncased_L-2_H-128_A-2",
    "learning_rate": 5e-4,
}
# Each column's metric, the factor that it is shown with, and its decimals.
_COLUMNS = {
    "F1": ("macro_f1", 100, 1),
    "JSD": ("attention_jsd", 1e4, 2),
    "TVD": ("prediction_tvd", 100, 2),
    "Overlap": ("topk_overlap", 1, 2),
    "Entropy": ("attention_entropy", 1, 2),
    "JSD, PGD": ("attention_jsd_pgd", 1e4, 0),
    "TVD, PGD": ("prediction_tvd_pgd", 100, 1),
    "JSD, swap": ("attention_jsd_swap", 1e4, 0),
    "TVD, swap": ("prediction_tvd_swap", 100, 1),
    "Comp.": ("comprehensiveness", 100, 1),
    "Suff.": ("sufficiency", 100, 1),
    "Sens.": ("sensitivity", 1, 2),
    "Sens., random": ("sensitivity_random", 1, 2),
}


def trained(values: flags.FlagValues, method: str, task: str, **options: Any) -> Path:
    """A student's teacher is the vanilla run of its seed."""
    options = {"task": task, "seed": 0, "faithfulness_examples": 100} | options
    if method == "seat":
        options["teacher"] = str(_vanilla(values, **options))
    return runs.finished(values, method=method, **options)


def seat(values: flags.FlagValues) -> Rows:
    yield ["Three seeds", *_COLUMNS]
    for task in TASKS[:2]:
        for method in ("attention", "seat"):
            seeds = [_scores(values, method, task, seed=seed) for seed in SEEDS]
            yield _row(f"`{task}`, `{method}`", seeds)


def controls(values: flags.FlagValues) -> Rows:
    """What could explain SEAT's gain away, and how far the seeds differ."""
    from jaxrat.data.batching import encode
    from jaxrat.evaluation import faithfulness, stability

    yield ["Three seeds", "Confidence", "Flips", "JSD, as flat", "JSD, seeds", "TVD, seeds"]
    for task in TASKS[:2]:
        entropies = []
        for method in ("seat", "attention"):
            found, cleans = [], []
            for seed in SEEDS:
                model = jaxrat.load(trained(values, method, task, seed=seed))
                assert model._stability
                data = encode(runs.test_split(values, model), model._vocabulary)
                clean, noisy = model._infer(data), model._stability.under_noise(data)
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


def robust(values: flags.FlagValues) -> Rows:
    yield ["BiLSTM", *_COLUMNS]
    for task in TASKS:
        for method in ("attention", "seat", *BASELINES):
            yield _row(f"`{task}`, `{method}`", [_scores(values, method, task)])


def encoders(values: flags.FlagValues) -> Rows:
    yield ["Other encoders", *_COLUMNS]
    for name, options, tasks in ("RNN", {"encoder": "rnn"}, TASKS), ("BERT", SMALL_BERT, TASKS[:2]):
        for task in tasks:
            for method in ("attention", "seat"):
                scores = _scores(values, method, task, **options)
                yield _row(f"{name}, `{task}`, `{method}`", [scores])


def ablation(values: flags.FlagValues) -> Rows:
    """On dev, where the recipe was chosen."""
    yield ["`sst2`, dev", *list(_COLUMNS)[:5]]
    six = {"embedding_weight": 0.0, "consistency_weight": 0.0}
    cases: dict[str, dict[str, Any]] = {
        "Default": {},
        "No embedding term": {"embedding_weight": 0.0},
        "No consistency term": {"consistency_weight": 0.0},
        "Equation 6": six,
        "Equation 6, no stability term": six | {"stability_weight": 0.0},
        "Equation 6, no top-k term": six | {"topk_weight": 0.0},
        "Closeness alone": six | {"stability_weight": 0.0, "topk_weight": 0.0},
        "Equation 6, `--trainable=attention`": six | {"trainable": "attention"},
    }
    for name, options in cases.items():
        yield _row(name, [runs.scores_in(trained(values, "seat", "sst2", **options))["dev"]])[:6]


def _vanilla(values: flags.FlagValues, **options: Any) -> Path:
    shared = {name: options[name] for name in ("task", "seed", *SMALL_BERT) if name in options}
    return trained(values, "attention", **shared)


def _scores(values: flags.FlagValues, method: str, task: str, **options: Any) -> Scores:
    """Those of the test split."""
    from jaxrat.evaluation import stability

    model = jaxrat.load(trained(values, method, task, **options))
    assert model.metrics
    scores = {"topk_overlap": 1.0} | model.metrics["test"]
    if method in BASELINES:  # Not `evaluate`, which would repeat the attacks.
        test = runs.test_split(values, model)
        vanilla = jaxrat.load(_vanilla(values, task=task, **options))
        scores["topk_overlap"] = stability.overlap(model._predict(test), vanilla._predict(test))
    return scores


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


def _row(title: str, seeds: Sequence[Scores]) -> list[str]:
    cells = [title]
    for name, factor, decimals in _COLUMNS.values():
        found = [factor * scores[name] for scores in seeds]
        spread = seeds[1:] and name in ("macro_f1", "attention_jsd", "prediction_tvd")
        deviation = f" ± {np.std(found, ddof=1):.{decimals}f}" if spread else ""
        cells.append(f"{np.mean(found):z.{decimals}f}{deviation}")
    return cells
