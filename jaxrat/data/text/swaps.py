"""Replaces words by their nearest neighbours."""

from collections.abc import Sequence

import numpy as np

from jaxrat.core.examples import Example, from_tokens
from jaxrat.data.text.embeddings import Embeddings
from jaxrat.data.text.neighbours import nearest

_CANDIDATES = 8  # The nearest neighbours are often the word itself, in another case.


def swapped(examples: Sequence[Example], embeddings: Embeddings, count: int) -> list[Example]:
    """Swaps up to `count` random words of each text, of those that have a vector and no digit."""
    rows = {w: row for w, row in embeddings.vocabulary.whole_words().items() if w.isalpha()}
    texts, rng, places = [example.tokens for example in examples], np.random.RandomState(0), []
    for tokens in texts:
        known = [i for i, word in enumerate(tokens) if word in rows or word.lower() in rows]
        places += [(tokens, i) for i in rng.permutation(known)[:count]]
    if places:
        words, table = list(rows), embeddings.table
        queries = table[[rows.get(text[i]) or rows[text[i].lower()] for text, i in places]]
        ranked = nearest(queries, table[list(rows.values())], _CANDIDATES)
        for (tokens, i), near in zip(places, ranked, strict=True):
            others = (words[j] for j in near if words[j].lower() != tokens[i].lower())
            tokens[i] = next(others, tokens[i])
    return [from_tokens(tokens, e.label) for tokens, e in zip(texts, examples, strict=True)]
