"""Cuts sentences into phrases, with no parser. An export has a copy of this file.

Punctuation and length serve every script. The lists of words only choose the better of two places,
in the languages that they know. Saved runs depend on every rule here, so a change needs a new unit.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from jaxrat.data.text.sentences import sentence_numbers

# The kinds of place to cut at, from the worst to the best.
_NEVER, _ANYWHERE, _PREPOSITION, _CONJUNCTION, _PUNCTUATION, _CONTRAST = range(6)
# For each unit and each kind of place, the most words that are left uncut there.
_MOST_WORDS = {"phrase": (60, 18, 14, 10, 0, 0), "sentence": (60, 48, 48, 48, 48, 48)}
_FEWEST_WORDS = {"phrase": 3, "sentence": 8}  # A cut leaves that many on each side.
_MOST_TOKENS = 80  # Punctuation counts here, so that a long run of it still fits an encoder.


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PAUSE = re.compile(r"[,;:)\]|\u060c\u061b\u2013\u2014\u3001\uff09\uff0c\uff1a\uff1b]|-+")
_CONTRASTS = _words(
    "but however although though yet whereas except aber sondern pero aunque mais cependant però "
    "maar \u043d\u043e \u4f46 \u4f46\u662f \u4e0d\u8fc7 \u53ef\u662f \u5c31\u662f"
)
_CONJUNCTIONS = _words(
    "and or so i because if when while since unless until which who whose where that & und "
    "oder weil dass wenn y porque que cuando "
    "et ou qui e che \u0438 \u0447\u0442\u043e \u800c\u4e14"
)
_PREPOSITIONS = _words(
    "with without for from about after before into through despite than as like in on at by to "
    "mit für con para por en avec pour dans"
)
# No phrase ends on one of these, since each belongs to the word after it.
_NEGATIONS = _words(
    "not n't n\u2019t no never cannot without nor neither nothing none hardly barely scarcely dont "
    "t cant wont didnt doesnt isnt wasnt nicht kein keine nie ni nunca sin ne pas non não "
    "\u043d\u0435 \u4e0d \u6ca1 \u6ca1\u6709 \u522b"
)
_LEADING = _words(
    'a an the my your his her our their its of very too so more most less ( [ " ` `` \u201c @ # $ '
    "der die das ein eine el la los las un una le les de"
)


def phrase_numbers(text: str, offsets: Sequence[tuple[int, int]], unit: str) -> list[int]:
    """Returns each token's phrase, from 0. How a sentence is cut depends on that sentence alone.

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
    """Cuts a sentence at its best place, nearest to its middle, and then each part likewise."""
    most, fewest = _MOST_WORDS[unit], _FEWEST_WORDS[unit]
    is_word = [token.isalnum() or any(map(str.isalnum, token)) for token in tokens]
    words_before = list(itertools.accumulate(is_word, initial=0))
    kinds = [_NEVER, *map(_kind_of_place, tokens, tokens[1:], is_word[1:])]
    waiting = [(0, len(tokens))]
    while waiting:
        start, end = waiting.pop()
        first, last, middle = words_before[start], words_before[end], (start + end) // 2
        # Only the middle of a huge sentence is searched, so that time stays near linear.
        places = range(max(start + 1, middle - _MOST_TOKENS), min(end, middle + _MOST_TOKENS))
        cuts = [
            (kinds[place], -abs(first + last - 2 * words_before[place]), place)
            for place in places
            if last - first > most[kinds[place]]
            and first + fewest <= words_before[place] <= last - fewest
        ]
        if cuts or end - start > _MOST_TOKENS:
            cut = max(cuts)[-1] if cuts else middle
            waiting += [(cut, end), (start, cut)]
        else:
            yield end - start


def _kind_of_place(before: str, after: str, begins_word: bool) -> int:
    """Returns how good a place to end a phrase the gap between two tokens is."""
    if before in _NEGATIONS or before in _LEADING:
        return _NEVER
    if after in _CONTRASTS:
        return _CONTRAST
    if after == "(" or (_PAUSE.fullmatch(before) and (begins_word or after in _LEADING)):
        return _PUNCTUATION
    if not begins_word or after.startswith(("'", "\u2019", "n't", "n\u2019t")):
        return _NEVER
    if before in _CONTRASTS or before in _CONJUNCTIONS or before in _PREPOSITIONS:
        return _NEVER
    if after in _CONJUNCTIONS:
        return _CONJUNCTION
    return _PREPOSITION if after in _PREPOSITIONS else _ANYWHERE
