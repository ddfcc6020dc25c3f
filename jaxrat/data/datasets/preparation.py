"""Steps that several corpora share: holding out a dev split, and cutting or prefixing texts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from jaxrat.core.examples import SPLITS, Example, fixed_sample, from_tokens
from jaxrat.data.text.tokenizer import shifted, tokenize, tokenize_end

T = TypeVar("T")

MAX_TOKENS = 400  # L2X (Chen et al., 2018) reads this many tokens.
_TWO_PARTS = ("training data", "test data")


def hold_out(items: Sequence[T]) -> tuple[list[T], list[T]]:
    """Returns the items that remain, and a fixed random tenth, rounded up. Both keep their order.

    >>> hold_out("abcdefghij")
    (['a', 'b', 'd', 'e', 'f', 'g', 'h', 'i', 'j'], ['c'])
    """
    held = fixed_sample(range(len(items)), -(-len(items) // 10))
    rest = sorted(set(range(len(items))).difference(held))
    return [items[index] for index in rest], [items[index] for index in held]


def split_off_dev(train: Sequence[Example], test: Sequence[Example]) -> dict[str, list[Example]]:
    rest, dev = hold_out(train)
    return {"train": rest, "dev": dev, "test": list(test)}


def cut_texts(
    splits: Mapping[str, Iterable[Example]], *, keep_first: bool = False
) -> tuple[dict[str, list[Example]], tuple[str, ...]]:
    """Cuts each text to its last or first `MAX_TOKENS` tokens, and notes how many were cut."""
    kept: dict[str, list[Example]] = {name: [] for name in splits}
    cut = 0
    for name, split in splits.items():
        for example in split:
            whole = example.text.strip()
            if keep_first:
                offsets = tokenize(whole, MAX_TOKENS)
                text = whole[: offsets[-1][1]] if offsets else whole
            else:
                text, offsets = tokenize_end(whole, MAX_TOKENS)
            cut += len(text) < len(whole)
            kept[name].append(example._replace(text=text, offsets=offsets))
    total, side = sum(map(len, kept.values())), "first" if keep_first else "last"
    note = f"{cut:,} of the {total:,} texts are cut to their {side} {MAX_TOKENS} tokens."
    return kept, (note,) if cut else ()


def prepend_tokens(example: Example, *tokens: str) -> Example:
    """Returns the example with these tokens in front of its text.

    >>> prepend_tokens(from_tokens(["Fine", "film"], 1), "A", "B").tokens
    ['A', 'B', 'Fine', 'film']
    """
    prefix = from_tokens(tokens, 0)
    return example._replace(
        text=f"{prefix.text} {example.text}",
        offsets=prefix.offsets + shifted(example.offsets, len(prefix.text) + 1),
        evidence=example.evidence and shifted(example.evidence, len(tokens)),
    )


def size_notes(found: Iterable[int], published: Sequence[int], what: str) -> tuple[str, ...]:
    """Returns a note for each size that differs from the published one.

    The sizes are those of train and test, or of all three `SPLITS`.
    """
    parts = _TWO_PARTS if len(published) == 2 else [f"{name} split" for name in SPLITS]
    return tuple(
        f"The {part} has {count:,} {what} where the corpus has {size:,}, so results do not "
        "compare with published ones."
        for part, count, size in zip(parts, found, published, strict=True)
        if count != size
    )
