"""Decides which words of a user's rows get features, and so could be read from an export.

The rule counts rows and digits, so it holds in any script. It is applied before training, which
makes an export the very model that was audited.
"""

import collections
from collections.abc import Iterable, Sequence

FEWEST_ROWS = 5
_MOST_DIGITS = 5  # A longer number may be a phone or account number, however often it occurs.


def shared_words(texts: Iterable[Sequence[str]]) -> set[str]:
    """Returns the words, in lower case, that are in at least five different texts.

    >>> shared_words([["Call", "5550123", name] for name in ("Al", "Al", "Bo", "Cy", "Di", "Ed")])
    {'call'}
    """
    different = {frozenset(word.lower() for word in text) for text in texts}
    rows = collections.Counter(word for text in different for word in text)
    common = (word for word, count in rows.items() if word and count >= FEWEST_ROWS)
    return {word for word in common if sum(map(str.isdigit, word)) <= _MOST_DIGITS}
