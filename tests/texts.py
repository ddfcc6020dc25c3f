"""Made-up encoded texts, and batches of them in a chosen shape."""

import numpy as np

from jaxrat.data.batching import Encoded, Shape, assemble

ROWS = 30
SENTENCE = 3  # Words in a sentence.


def random_texts(lengths, seed=0):
    rng, lengths = np.random.default_rng(seed), np.array(lengths)
    ids = rng.integers(1, ROWS, (lengths.sum(), 1), np.int32)
    labels = rng.integers(0, 2, len(lengths), np.int32)
    sentences = np.concatenate([np.arange(length) // SENTENCE for length in lengths])
    return Encoded(ids, sentences, np.cumsum(lengths) - lengths, lengths, labels)


def packed(data, lanes, steps, spare=0):
    """A batch whose lanes hold the listed texts end to end, then `spare` rows of nobody."""
    seats = [
        (text, number, data.lengths[lane[:place]].sum())
        for number, lane in enumerate(lanes)
        for place, text in enumerate(lane)
    ]
    columns = np.array(sorted(seats) + [(-1, 0, 0)] * spare).T
    return assemble(data, *columns, Shape(len(seats) + spare, steps, len(lanes)))


def random_table(size, seed=0):
    table = np.random.default_rng(seed).normal(size=(ROWS, size)).astype(np.float32)
    table[0] = 0
    return table
