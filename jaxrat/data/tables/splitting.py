"""Makes seeded, stratified splits, in which no text is in two splits."""

import collections
import hashlib
import unicodedata
from collections.abc import Mapping, Sequence

from jaxrat.core.examples import Example
from jaxrat.data.tables.table import Note, format_count

HELD_OUT = 0.1  # Dev and test each get this share of the rows.
_LEVELS = 5  # A numeric label is stratified into this many quantiles.


def identity(example: Example) -> bytes:
    """Returns a key that texts share if they differ only in case and white space."""
    sides = (unicodedata.normalize("NFKC", side) for side in example.sides)
    plain = "\t".join("".join(side.casefold().split()) for side in sides)
    return hashlib.blake2b(plain.encode(errors="replace"), digest_size=12).digest()


def complete_splits(
    given: Mapping[str, list[Example]], seed: int, note: Note
) -> dict[str, list[Example]]:
    """Returns all three splits. Those that are not given are taken from train."""
    splits = _remove_overlap(given, note)
    groups: dict[bytes, list[int]] = collections.defaultdict(list)
    train = splits["train"]
    for place, example in enumerate(train):
        groups[identity(example)].append(place)
    if repeats := len(train) - len(groups):
        conflicting = sum(
            len({train[place].label for place in group}) > 1 for group in groups.values()
        )
        clash = (
            f" {format_count(conflicting, 'text')} with different labels." if conflicting else ""
        )
        note(f"Duplicates: {format_count(repeats, 'row')}, each kept in its text's split.{clash}")

    # Sorting by hash makes the split independent of the order of the rows.
    salt = seed.to_bytes(4, "little")
    order = sorted(groups, key=lambda k: hashlib.md5(salt + k, usedforsecurity=False).digest())
    shuffled = [groups[key] for key in order]
    homes = ["train"] * len(train)
    for stratum in _strata(train, shuffled):
        quota = max(round(HELD_OUT * sum(map(len, stratum))), 1)
        for name in ("test", "dev") if len(stratum) >= 3 else ():
            if name not in splits:
                for place in _take_groups(stratum, quota):
                    homes[place] = name
    return {
        name: (splits[name] if name != "train" and name in splits else [])
        + [example for example, home in zip(train, homes, strict=True) if home == name]
        for name in ("train", "dev", "test")
    }


def _remove_overlap(given: Mapping[str, list[Example]], note: Note) -> dict[str, list[Example]]:
    """Returns the splits with no text in two of them. Test keeps a shared text first, then dev."""
    splits, seen = {}, set[bytes]()
    for name in [name for name in ("test", "dev", "train") if name in given]:
        splits[name] = [e for e in given[name] if not seen or identity(e) not in seen]
        if lost := len(given[name]) - len(splits[name]):
            note(
                f"Left out of {name}: {format_count(lost, 'row')} "
                f"with a duplicate in a held-out split."
            )
        if name != "train":
            seen.update(map(identity, splits[name]))
    return splits


def _strata(examples: Sequence[Example], groups: list[list[int]]) -> list[list[list[int]]]:
    """Returns the groups of duplicates by class, or by quintile of a numeric label, in order."""
    labels = [min(examples[place].label for place in group) for group in groups]
    if labels and isinstance(labels[0], tuple):
        ranked = sorted(range(len(groups)), key=lambda i: labels[i])
        for rank, i in enumerate(ranked):
            labels[i] = rank * _LEVELS // len(groups)
    strata = collections.defaultdict(list)
    for label, group in zip(labels, groups, strict=True):
        strata[label].append(group)
    return list(strata.values())


def _take_groups(stratum: list[list[int]], quota: int) -> list[int]:
    """Moves groups out of the stratum while they fit the quota, and returns their rows.

    Skipping the groups that do not fit keeps one much-repeated text from filling a split.
    """
    taken: list[int] = []
    left: list[list[int]] = []
    for group in stratum:
        if len(taken) + len(group) <= quota:
            taken += group
        else:
            left.append(group)
    if not taken:
        taken = min(left, key=len)
        left.remove(taken)
    stratum[:] = left
    return taken
