"""Guesses whether texts are in English."""

from collections.abc import Iterable, Sequence

# These words are common in English, and rare elsewhere. "is", "of" and "was" are Dutch too.
_ENGLISH = {
    *("the", "and", "to", "you", "my", "it", "that", "with", "for", "this", "not", "have", "what"),
    *("how", "are", "be", "but", "they", "your", "from", "n't", "'s", "just", "can", "his", "she"),
}
_WORDS_A_STRETCH = 24
_ENOUGH = 0.8


def is_english(texts: Iterable[Sequence[str]]) -> bool:
    """Returns whether most stretches of text have two common English words. Short texts join.

    >>> is_english([["the", "soup", "and", "bread"]] * 9), is_english([["sopa", "y", "pan"]] * 9)
    (True, False)
    """
    passed, stretch = [], list[str]()
    for text in texts:
        stretch += (word.casefold() for word in text if word[-1:].isalpha())
        if len(stretch) >= _WORDS_A_STRETCH:
            found = [word for word in stretch if word in _ENGLISH]
            passed.append(len(set(found)) >= 2 and len(found) >= len(stretch) / _WORDS_A_STRETCH)
            stretch = []
    return sum(passed) >= _ENOUGH * len(passed)
