"""Cuts the phrases that a user wants ignored out of a text. An export has a copy of this file.

The phrases are known by their digests, since one may be a name that an export must not show.
"""

import bisect
import hashlib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.data.text.token_pattern import TOKEN

Offsets = Sequence[tuple[int, int]]

# A comma with a space after it is part of its phrase, and so is one inside a number.
_BETWEEN_PHRASES = re.compile(r"(?<!\d),(?=\S)|,(?=[^\s\d])")


class Shortened(NamedTuple):
    """A text without its ignored phrases. `kept` are the indices of its tokens in the original."""

    text: str
    offsets: tuple[tuple[int, int], ...]
    kept: list[int]


def phrases_in(setting: str | None) -> list[str]:
    """Returns the phrases that the option `ignore` lists.

    >>> phrases_in("Thanks, Ann,1,000 likes,#ad")
    ['Thanks, Ann', '1,000 likes', '#ad']
    """
    return list(filter(None, map(str.strip, _BETWEEN_PHRASES.split(setting or ""))))


def as_setting(phrases: Iterable[str]) -> str:
    """Joins phrases into the option `ignore`. A space keeps "5" and "6" from reading as "5,6"."""
    return " ,".join(str(phrase).strip() for phrase in phrases)


def digests_of(phrases: Iterable[str]) -> dict[str, int]:
    """Returns each phrase's digest, with its number of tokens."""
    tokenized = (list(map(_fold, TOKEN.findall(phrase))) for phrase in phrases)
    return {_digest(tokens): len(tokens) for tokens in tokenized}


def occurrences(digests: Mapping[str, int], text: str) -> Iterator[tuple[str, int, int]]:
    """Yields the digest, the start and the end of each occurrence of a phrase in the text."""
    found = list(TOKEN.finditer(text))
    tokens = [_fold(match[0]) for match in found]
    for size in set(digests.values()):
        for start in range(len(tokens) - size + 1):
            if (digest := _digest(tokens[start : start + size])) in digests:
                yield digest, found[start].start(), found[start + size - 1].end()


def cut_phrases(digests: Mapping[str, int], text: str, offsets: Offsets) -> Shortened:
    """Cuts out the phrases, and any punctuation that is then left alone in its sentence."""
    starts, ends = ([bounds[side] for bounds in offsets] for side in (0, 1))
    ignored: set[int] = set()
    for _, start, end in occurrences(digests, text):
        ignored.update(range(bisect.bisect(ends, start), bisect.bisect_left(starts, end)))
    if not ignored:
        return Shortened(text, tuple(offsets), list(range(len(offsets))))
    sentences = sentence_numbers(text, offsets)
    left = [place for place in range(len(offsets)) if place not in ignored]
    worded = {sentences[i] for i in left if not _is_punctuation(text[slice(*offsets[i])])}
    emptied = {sentences[place] for place in ignored} - worded
    kept = [place for place in left if sentences[place] not in emptied]

    parts, shortened, position = [], [], 0
    for previous, place in itertools.pairwise([-1, *kept]):
        token, gap = text[slice(*offsets[place])], ""
        if previous >= 0:
            first = text[ends[previous] : starts[previous + 1]]
            last = text[ends[place - 1] : starts[place]]
            gap = first if "\n" in first or (not last and token[0].isalnum()) else last
        parts += [gap, token]
        position += len(gap) + len(token)
        shortened.append((position - len(token), position))
    return Shortened("".join(parts), tuple(shortened), kept)


def map_to_original(
    fields: Mapping[str, Any], shortened: Shortened, text: str, offsets: Offsets
) -> dict[str, Any]:
    """Maps an explanation's `text`, `offsets`, `tokens` and `spans` back to the original text.

    A span that an ignored phrase interrupts becomes two, so that no highlight covers the phrase.
    """
    starts = [start for start, _ in shortened.offsets]

    def place_of(character: int) -> int:
        return bisect.bisect(starts, character) - 1

    def original_position(character: int) -> int:
        return character - starts[at := place_of(character)] + offsets[shortened.kept[at]][0]

    placed = [
        (original_position(start), original_position(end - 1) + 1)
        for start, end in fields["offsets"]
    ]
    firsts, spans = [start for start, _ in fields["offsets"]], []
    values, pool = (fields["evidence"], sum) if fields["evidence"] else (fields["scores"], fmean)
    cuts_before = [shortened.kept[at] - at for at in map(place_of, firsts)]
    for span in fields["spans"]:
        members = range(*(bisect.bisect_left(firsts, span[bound]) for bound in ("start", "end")))
        runs = [list(run) for _, run in itertools.groupby(members, cuts_before.__getitem__)]
        for run in runs:
            start, end = placed[run[0]][0], placed[run[-1]][1]
            score = pool(values[place] for place in run) if runs[1:] else span["score"]
            spans.append({"start": start, "end": end, "text": text[start:end], "score": score})
    tokens = [text[start:end] for start, end in placed]
    return {"text": text, "offsets": placed, "tokens": tokens, "spans": spans}


def _is_punctuation(token: str) -> bool:
    return all(unicodedata.category(sign).startswith("P") for sign in token)


def _fold(token: str) -> str:
    return unicodedata.normalize("NFKC", token).casefold().replace("\u2019", "'")


def _digest(tokens: Sequence[str]) -> str:
    return hashlib.blake2s(" ".join(tokens).encode(errors="replace"), digest_size=8).hexdigest()
