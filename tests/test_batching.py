import chex
import numpy as np
import pytest
from texts import random_texts

from jaxrat.data.batching import TrainingBatches, class_quotas, inference_batches


def numbered(lengths):
    """Returns texts whose label is their index, and whose ids count through the corpus."""
    data = random_texts(lengths)
    ids = np.arange(1, len(data.ids) + 1, dtype=np.int32)[:, None]
    return data._replace(ids=ids, labels=np.arange(len(lengths), dtype=np.int32))


def check_layouts(batch, data):
    for row in np.flatnonzero(batch.real):
        start, length = data.starts[batch.labels[row]], data.lengths[batch.labels[row]]
        assert batch.ids[row, batch.valid[row], 0].tolist() == [
            *range(start + 1, start + length + 1)
        ]
    grid = np.append(batch.ids.ravel(), 0)[batch.packing.sources]
    np.testing.assert_array_equal(
        np.append(grid.ravel(), 0)[batch.packing.slots], batch.ids[..., 0]
    )
    # Wherever a state is carried on, it is to the next word of the same text.
    assert (np.diff(grid, axis=0)[~batch.packing.starts[1:]] == 1).all()
    assert set(grid[batch.packing.starts]) - {0} == set(batch.ids[:, 0, 0]) - {0}
    np.testing.assert_array_equal(batch.packing.ends[:-1], batch.packing.starts[1:])


@pytest.mark.parametrize("seed", range(20))
def test_every_text_is_packed_whole_and_once(seed):
    rng = np.random.default_rng(seed)
    data = numbered(rng.integers(0, rng.choice([2, 30, 700]), rng.integers(1, 150)))
    size = int(rng.integers(1, 40))
    training = list(TrainingBatches(data, size, seed).epoch(0))
    chex.assert_trees_all_equal_shapes_and_dtypes(training[0], *training)
    assert len(training) == -(-len(data.lengths) // size)
    assert len(training[0].real) <= size

    inference = list(inference_batches(data))
    assert all(texts == batch.labels[batch.real].tolist() for texts, batch in inference)
    for batches in (training, [batch for _, batch in inference]):
        seen = np.concatenate([batch.labels[batch.real] for batch in batches])
        assert sorted(seen) == list(range(len(data.lengths)))
        for batch in batches:
            check_layouts(batch, data)


@pytest.mark.parametrize("longest", [50, 2000])
def test_batches_are_dense_and_follow_from_seed_and_epoch(longest):
    data = numbered(np.random.default_rng(0).integers(1, longest, 1000))

    def groups(seed, epoch, skip=0):
        return [tuple(b.labels) for b in TrainingBatches(data, 25, seed).epoch(epoch, skip)]

    assert groups(0, 1, skip=7) == groups(0, 1)[7:]
    assert not set(groups(0, 1)) & {*groups(0, 2), *groups(1, 1)}
    batches = TrainingBatches(data, 25, 0)
    assert data.lengths.sum() / (len(batches) * batches.shape.steps * batches.shape.rows) > 0.85


@pytest.mark.parametrize("seed", range(5))
def test_balanced_epochs_are_even_and_between_them_see_every_text(seed):
    rng = np.random.default_rng(seed)
    data = numbered(rng.integers(1, 40, 90))
    data = data._replace(labels=rng.permutation(np.repeat(np.int32([0, 1, 2]), [12, 47, 31])))
    batches, seen = TrainingBatches(data, 8, seed, class_quotas(data.labels)), set()
    for epoch in range(4):
        rows = [(b.labels[b.real], b.ids[b.real, 0, 0]) for b in batches.epoch(epoch)]
        labels, first_words = map(np.concatenate, zip(*rows, strict=True))
        assert np.bincount(labels).tolist() == [12, 12, 12]
        assert len(set(first_words)) == 36
        seen |= set(first_words)
    assert seen == set(data.starts + 1)


def test_deleting_words_renumbers_the_sentences_that_are_left():
    data = numbered([7, 2, 4])
    left = data.keep_words(np.isin(data.ids[:, 0], [2, 3, 7, 13]))
    assert (left.lengths.tolist(), left.starts.tolist()) == ([3, 0, 1], [0, 3, 3])
    assert (left.ids[:, 0].tolist(), left.sentences.tolist()) == ([2, 3, 7, 13], [0, 0, 1, 0])
    assert data.keep_words(np.zeros(13, bool)).lengths.tolist() == [0, 0, 0]
