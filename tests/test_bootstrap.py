import numpy as np
import pytest
from conftest import assert_parts_add_up
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, f1_score

import jaxrat
from jaxrat.compare import results
from jaxrat.compare.outcome import Outcome
from jaxrat.core.parts import score_of
from jaxrat.core.targets import Classes


def means(values):
    return np.stack([values, np.ones_like(values)], -1)[:, None]


def outcome(names, values, masks=()):
    sizes, flat = np.array(list(map(len, masks))), np.array([x for m in masks for x in m], bool)
    parts = {"accuracy": means(np.array(values, float))}
    return Outcome({}, parts, np.array(list(names)), sizes, flat, np.array(values), [], "", [], [])


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(5))
def test_a_resample_of_the_parts_is_the_metric_of_that_resample(seed):
    rng = np.random.default_rng(seed)
    labels, predicted, drawn = (
        rng.integers(0, 5, 12),
        rng.integers(0, 6, 12),
        rng.integers(0, 12, 12),
    )
    found = {k: score_of(v[drawn]) for k, v in Classes().label_parts(labels, predicted).items()}
    both = labels[drawn], predicted[drawn]
    assert found["macro_f1"] == pytest.approx(f1_score(*both, average="macro"))
    assert found["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(*both))


def test_a_runs_parts_add_up_to_its_metrics(tiny_run):
    assert_parts_add_up(jaxrat.load(tiny_run), ["macro_f1", "token_f1_micro", "token_f1_macro"])


def test_the_interval_is_that_of_a_paired_t_test_on_normal_data():
    rng = np.random.default_rng(0)
    hardness = 10 * rng.normal(size=3000)  # An unpaired interval would be ten times as wide.
    one, other = hardness + rng.normal(size=(2, 3000))
    value, *interval = results.paired_bootstrap([means(one)], [means(other)])
    assert value == pytest.approx(np.mean(one - other))
    assert interval == pytest.approx(stats.ttest_rel(one, other).confidence_interval(), abs=0.005)


def test_where_only_seeds_differ_the_interval_is_welchs():
    one, other = [0.50, 0.52, 0.57], [0.40, 0.41]
    sides = ([means(np.full(50, score)) for score in side] for side in (one, other))
    expected = stats.ttest_ind(one, other, equal_var=False).confidence_interval()
    assert results.paired_bootstrap(*sides)[1:] == pytest.approx(expected, abs=1e-6)


def test_with_three_seeds_and_noisy_examples_it_covers_the_truth(monkeypatch):
    monkeypatch.setattr(results, "RESAMPLES", 200)
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        runs = rng.normal(size=(2, 1, 100)) + 0.3 * rng.normal(size=(2, 3, 1))
        _, low, high = results.paired_bootstrap(*(list(map(means, side)) for side in runs))
        covered.append(low < 0 < high)
    assert 0.92 <= np.mean(covered) < 1


def test_runs_are_compared_on_the_examples_that_they_share():
    whole = outcome("cab", [5, 1, 2], [[1, 1, 1], [1, 0], [0, 1, 1]])
    sample = outcome("ba", [1, 0], [[0, 0, 1], [1, 0]])
    assert results.difference_of([whole], [sample], "accuracy") == (1, 1, 1)
    assert results.mask_agreement([(whole, sample)]) == pytest.approx(2 * 2 / (3 + 2))
    assert results.difference_of([whole], [sample], "auprc") is None
    assert results.difference_of([outcome("z", [1])], [sample], "accuracy") is None
