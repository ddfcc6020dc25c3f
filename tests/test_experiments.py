import numpy as np
import pytest

from experiments.landscape import landscapes, partners
from experiments.word_sentiment import kept_by_label
from jaxrat.data.datasets import sst


def test_hard_selection_is_concave_and_attention_convex_between_the_same_ends():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 3000)
    first = rng.normal(size=(3000, 3)) + labels[:, None]
    hard, soft = landscapes(first, partners(first, labels, 0.97), labels)
    assert (np.diff(hard, 2) < 1e-9).all()
    assert (np.diff(soft, 2)[3:-3] > 0).all()
    assert [hard[0], hard[-1]] == pytest.approx([soft[0], soft[-1]], abs=1e-6)
    assert min(soft) < hard[-1] < hard[0]


def test_words_are_counted_under_their_own_labels_not_their_phrases(tmp_path):
    (trees := tmp_path / "sst/trees").mkdir(parents=True)
    for split in ("train", "dev", "test"):
        (trees / f"{split}.txt").write_text("(1 (2 not) (3 (2 very) (4 good)))\n")
    [labels] = sst.word_sentiments(tmp_path, "dev")
    counts = kept_by_label(labels, np.array([True, False, True]))
    assert list(counts.values()) == [[0, 0], [0, 0], [1, 1], [0, 0], [1, 0]]
