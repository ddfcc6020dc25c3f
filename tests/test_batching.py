import chex
import numpy as np
import pytest
from texts import random_texts

from jaxrat.data.batching import TrainingBatches, inference_batches


def numbered(lengths):
    """Texts whose label is their index, and whose ids count through the corpus."""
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
    assert data.lengths.sum() / (len(batches) * batches.shape.steps * batches.shape.lanes) > 0.85
