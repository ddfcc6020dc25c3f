"""Steps that several corpora share: holding out a dev split, and cutting or prefixing texts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from jaxrat.core.examples import SPLITS, Corpus, Example, fixed_sample, from_tokens
from jaxrat.data.text.tokenizer import shift_spans, tokenize, tokenize_end
from jaxrat.errors import JaxratError

# Each class has one sign. The paper gives negative reviews the stop, and positive ones the comma.
SIGNS = ".,;:!?-*"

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
        offsets=prefix.offsets + shift_spans(example.offsets, len(prefix.text) + 1),
        evidence=example.evidence and shift_spans(example.evidence, len(tokens)),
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


def with_bias(corpus: Corpus, agreement: float) -> Corpus:
    """Starts each text with its class's sign with probability `agreement`, or else a wrong one.

    This is Beer-Biased of Yu et al. (2021), for any task.
    """
    classes = len(corpus.labels)
    if classes > len(SIGNS):
        raise JaxratError(f"`bias` works for up to {len(SIGNS)} classes, not {classes}.")
    rng, planted = np.random.RandomState(0), {}
    for split in corpus.splits.values():
        for example in split:
            if id(example) not in planted:  # One split may be part of another.
                assert isinstance(example.label, int)
                shift = 0 if rng.rand() < agreement else rng.randint(1, classes)
                planted[id(example)] = prepend_tokens(
                    example, SIGNS[(example.label + shift) % classes]
                )
    splits = {name: [planted[id(e)] for e in split] for name, split in corpus.splits.items()}
    note = f"Each text starts with a planted sign that gives its label {agreement:.0%} of the time."
    return corpus._replace(splits=splits, notes=(*corpus.notes, note))
