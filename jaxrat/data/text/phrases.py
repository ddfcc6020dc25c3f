"""Cuts sentences into phrases, with no parser. An export has a copy of this file.

Punctuation and length serve every script. The lists of words only choose the better of two places,
in the languages that they know. Saved runs depend on every rule here, so a change needs a new unit.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from jaxrat.data.text.sentences import sentence_numbers

# A phrase has at least the first number of words, unless its sentence is shorter. Past the second
# it is cut where a clause or a preposition begins, and past the third it is cut anywhere.
_SIZES = {"phrase": (3, 9, 14), "sentence": (8, 48, 48)}
_MOST_TOKENS = 80  # Signs count here, so that a row of them still fits an encoder.

_PAUSE = re.compile(r"[,;:)\]|\u060c\u061b\u2013\u2014\u3001\uff09\uff0c\uff1a\uff1b]|-+")
_CONTRASTS = frozenset(
    "but however although though yet whereas except aber sondern pero aunque mais cependant però "
    "maar \u043d\u043e \u4f46 \u4f46\u662f \u4e0d\u8fc7 \u53ef\u662f \u5c31\u662f".split()
)
_CONJUNCTIONS = frozenset(
    "and or because if when while since unless until which who whose where that & und oder weil "
    "dass wenn y porque que cuando et ou qui e che \u0438 \u0447\u0442\u043e \u800c\u4e14".split()
)
_PREPOSITIONS = frozenset(
    "with without for from about after before into through despite than as like in on at by to i "
    "mit für con para por en avec pour dans".split()
)
# No phrase ends on one of these, since each belongs to the word after it.
_NEGATIONS = frozenset(
    "not n't n\u2019t no never cannot without nor neither nothing none hardly barely scarcely dont "
    "cant wont didnt doesnt isnt wasnt nicht kein keine nie ni nunca sin ne pas non não "
    "\u043d\u0435 \u4e0d \u6ca1 \u6ca1\u6709 \u522b".split()
)
_LEADING = frozenset(
    "a an the my your his her our their its of very too so more most less ( [ \" ` `` \u201c @ # $ "
    "der die das ein eine el la los las un una le les de".split()
)


def phrase_numbers(text: str, offsets: Sequence[tuple[int, int]], unit: str) -> list[int]:
    """Each token's phrase, from 0. How a sentence is cut depends on that sentence alone.

    If the `unit` is "sentence", only a very long sentence is cut.

    >>> from jaxrat.data.text.tokenizer import tokenize
    >>> text = "Well, the food was cold but we stayed. Sad."
    >>> phrase_numbers(text, tokenize(text), "phrase")
    [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2]
    """
    tokens, sizes = (text[start:end].casefold() for start, end in offsets), list[int]()
    for _, members in itertools.groupby(sentence_numbers(text, offsets)):
        sentence = [next(tokens) for _ in members]
        sizes += _phrase_sizes(sentence, unit)
    return [number for number, size in enumerate(sizes) for _ in range(size)]


def _phrase_sizes(tokens: Sequence[str], unit: str) -> Iterator[int]:
    fewest, usual, most = _SIZES[unit]
    is_word = [token.isalnum() or any(map(str.isalnum, token)) for token in tokens]
    words_before = list(itertools.accumulate(is_word, initial=0))
    waiting = [(0, len(tokens))]
    while waiting:
        start, end = waiting.pop()
        first, last = words_before[start], words_before[end]
        too_long = last - first > most or end - start > _MOST_TOKENS
        least = 0 if too_long else 1 if last - first > usual else 3 if unit == "phrase" else 5
        # Only the middle of a huge sentence is searched, so that time stays linear in its length.
        middle = (start + end) // 2
        places = range(max(start + 1, middle - _MOST_TOKENS), min(end, middle + _MOST_TOKENS))
        cuts = [
            (strength, -abs(first + last - 2 * words_before[place]), -abs(place - middle), place)
            for place in places
            if first + fewest <= words_before[place] <= last - fewest
            and (strength := _strength(tokens[place - 1], tokens[place], is_word[place])) >= least
        ]
        if cuts or too_long:
            cut = max(cuts)[-1] if cuts else middle
            waiting += [(cut, end), (start, cut)]
        else:
            yield end - start


def _strength(before: str, after: str, begins_word: bool) -> int:
    """How well a phrase can end between two tokens, from -1 for never to 4."""
    if before in _NEGATIONS or before in _LEADING:
        return -1
    if after in _CONTRASTS:
        return 4
    if after == "(" or (_PAUSE.fullmatch(before) and (begins_word or after in _LEADING)):
        return 3
    if not begins_word or after in ("n't", "n\u2019t") or after[0] in "'\u2019":
        return -1
    if before in _CONTRASTS or before in _CONJUNCTIONS or before in _PREPOSITIONS:
        return 0
    return 2 if after in _CONJUNCTIONS else 1 if after in _PREPOSITIONS else 0
