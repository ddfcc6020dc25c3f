"""A row's text or pair, with any gold rationale, as an example."""

from collections.abc import Mapping, Sequence

from jaxrat.core.examples import Example, from_pair
from jaxrat.data.io.records import Malformed
from jaxrat.data.new_texts import MAX_WORDS, MAX_WORDS_A_SIDE, Tokenized, example_of
from jaxrat.data.tables.spans import evidence_of, evidence_under, is_unmarked, mask_in
from jaxrat.data.tables.table import Row, as_text


def example_in(row: Row, texts: Sequence[str], places: Mapping[str, int]) -> Example:
    cell = row.cell(places["rationale"]) if "rationale" in places and len(texts) == 1 else None
    mask, text = None if cell is None else mask_in(cell), texts[0]
    if mask in ([False], [True], [False, True]) and len(mask) != len(text.split()):
        mask = mask if isinstance(text, Tokenized) else None  # It lists characters.
    if mask and not isinstance(text, Tokenized):
        text = Tokenized(text.split())
    limit = MAX_WORDS if len(texts) == 1 else MAX_WORDS_A_SIDE
    sides = [example_of(side, limit + 1) for side in (text, *texts[1:])]
    if any(len(side.offsets) > limit for side in sides):
        raise Malformed(f"the text is over the limit of {limit:,} words. Shorten it.")
    if len(sides) == 2:
        return from_pair(sides[0], sides[1])
    if not isinstance(text, Tokenized) or is_unmarked(cell) or as_text(cell) == "[]":
        return sides[0]._replace(evidence=evidence_of(cell, text, sides[0].offsets))
    if not mask:  # Spans could count characters or tokens.
        raise Malformed("the text is a list of tokens, so the rationale must be a 0 or 1 for each.")
    return sides[0]._replace(evidence=evidence_under(mask, text.given))
