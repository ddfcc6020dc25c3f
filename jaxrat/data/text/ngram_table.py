"""Chooses the n-grams that a linear predictor has weights for, and gives each its value."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Real

from jaxrat.data.text.ngrams import BUCKETS, NgramTable, pair_bucket
from jaxrat.data.text.vocabulary import ngram_hashes

FEWEST_ROWS = 5
_MOST_DIGITS = 5  # A longer number may be a phone or account number, however often it occurs.

MOST_WORDS = 2_000_000  # N-grams are counted in a sample of this many words.
_MOST_ROWS, _MOST_WEIGHTS = 500_000, 4_000_000
# A weight that names its class takes far longer to add than a weight in a full row.
_MOST_SLOTS = 24
_WORDS_AT_ONCE = 50_000
_LEAST_RATIO = 0.05
_TEXTS_FOR_HALF_TRUST = 2000  # The ratios of a few texts are mostly chance.


def ngram_table(
    texts: Sequence[Sequence[str]], classes: Real[np.ndarray, "texts classes"]
) -> NgramTable:
    """Builds the table of n-grams of the shared words. `classes` is 1 where a text has a class.

    An n-gram's value is its IDF times its log-count ratio (Wang and Manning, 2012), which says
    how far it leans to any one class. If a weight for every class would take too much memory, each
    n-gram gets weights for the classes that it leans to most.
    """
    from scipy import sparse

    shared = shared_words(texts)
    texts = [tuple(word if word.lower() in shared else "" for word in text) for text in texts]
    present = presence(texts)
    counts = np.bincount(present.indices, minlength=BUCKETS)
    most = min(_MOST_ROWS, np.sum(counts >= FEWEST_ROWS))
    chosen = np.sort(np.argsort(-counts, kind="stable")[:most])
    rows = np.zeros(BUCKETS, np.int32)
    rows[chosen] = 1 + np.arange(len(chosen))

    by_class = (present[:, chosen].T @ sparse.csr_array(classes, dtype=np.float32)).tocsr()
    sizes, slots = 1 + by_class.sum(0)[None], _MOST_WEIGHTS // (len(chosen) + 1)
    slots = slots if slots >= sizes.size else min(slots, _MOST_SLOTS)
    leanings, favourites = [np.zeros(1)], [np.zeros((1, min(slots, sizes.size)), np.int32)]
    for start in range(0, len(chosen), step := _MOST_WEIGHTS // sizes.size):
        ratios = np.log1p(by_class[start : start + step].toarray() * sizes.mean() / sizes)
        leanings.append(ratios.max(1) - ratios.mean(1) + _LEAST_RATIO)
        favourites.append(np.argsort(-ratios, kind="stable")[:, :slots].astype(np.int32))
    idf = 1 + np.log((1 + len(texts)) / (1 + counts[chosen]))
    trust = len(texts) / (len(texts) + _TEXTS_FOR_HALF_TRUST)
    values = (np.pad(idf, (1, 0)) * np.concatenate(leanings) ** trust).astype(np.float32)
    return NgramTable(rows, values, np.concatenate(favourites) if slots < sizes.size else None)


def presence(texts: Sequence[Sequence[str]]) -> Any:
    """Returns a sparse [texts, buckets] matrix of which n-grams and word pairs each text has.

    An empty word stands for a gap.
    """
    from scipy import sparse

    blocks, lengths = [], np.array(list(map(len, texts)))
    cuts = np.flatnonzero(np.diff(lengths.cumsum() // _WORDS_AT_ONCE)) + 1
    for some in np.split(np.arange(len(texts)), cuts):
        hashes = ngram_hashes([word for i in some for word in texts[i]]).astype(np.uint32)
        text, whole = np.repeat(np.arange(len(some)), lengths[some]), hashes[:, 0]
        paired = (text[1:] == text[:-1]) & (whole[1:] > 0) & (whole[:-1] > 0)
        rows = np.append(text[hashes.nonzero()[0]], text[1:][paired])
        buckets = np.append(
            hashes[hashes > 0] % BUCKETS, pair_bucket(whole[:-1], whole[1:])[paired]
        )
        places = rows.astype(np.int32), buckets.astype(np.int32)
        blocks.append(sparse.csr_array((np.ones(len(rows), bool), places), (len(some), BUCKETS)))
    return sparse.vstack(blocks, "csr")


def shared_words(texts: Iterable[Sequence[str]]) -> set[str]:
    """Returns the words, in lower case, that are in at least five different texts.

    Only these get features, and so could be read from an export. The rule counts rows and digits,
    so it holds in any script. It is applied before training, which makes an export the very model
    that was audited.

    >>> shared_words([["Call", "5550123", name] for name in ("Al", "Al", "Bo", "Cy", "Di", "Ed")])
    {'call'}
    """
    different = {frozenset(word.lower() for word in text) for text in texts}
    rows = collections.Counter(word for text in different for word in text)
    common = (word for word, count in rows.items() if word and count >= FEWEST_ROWS)
    return {word for word in common if sum(map(str.isdigit, word)) <= _MOST_DIGITS}
