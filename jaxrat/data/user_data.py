"""Reads a user's data as a task, and measures it."""

import collections
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxrat.core.examples import Corpus, fixed_sample, within_words
from jaxrat.core.options import values_for
from jaxrat.data.tables.corpus import Labeller, read_corpus
from jaxrat.data.tables.table import format_of
from jaxrat.data.tasks import IN_MEMORY, TASK_NAMES, DataConfig
from jaxrat.data.text.ignoring import as_setting
from jaxrat.data.text.phrases import phrase_numbers
from jaxrat.errors import JaxratError

_SOURCES = {"train": "task", "dev": "dev_file", "test": "test_file"}

# These words are common in English, and rare elsewhere. "is", "of" and "was" are Dutch too.
_ENGLISH = {
    *("the", "and", "to", "you", "my", "it", "that", "with", "for", "this", "not", "have", "what"),
    *("how", "are", "be", "but", "they", "your", "from", "n't", "'s", "just", "can", "his", "she"),
}
_WORDS_A_STRETCH = 24
_ENOUGH = 0.8


class Statistics(NamedTuple):
    """Facts about a user's data.

    Attributes:
        lengths: The number of words in each training example.
        all_lengths: The number of words in each example of every split.
        unit_shares: The share of the words that is kept if each text keeps one phrase, or one
            sentence.
        class_counts: The number of training examples in each class. It is empty without classes.
        pairs: Whether each example is two texts.
        ratings: Whether the labels are numbers.
        not_english: Whether the texts were found to be in another language.
    """

    lengths: Int[np.ndarray, " training_examples"]
    all_lengths: Int[np.ndarray, " examples"]
    unit_shares: Mapping[str, float]
    class_counts: tuple[int, ...] = ()
    pairs: bool = False
    ratings: bool = False
    not_english: bool = False


def set_aside(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the given options with a placeholder for data in memory, and that data by option."""
    in_memory = {
        name: options[name]
        for name in _SOURCES.values()
        if not isinstance(options.get(name), str | os.PathLike | None)
    }
    options = {**options, **dict.fromkeys(in_memory, IN_MEMORY)}
    if isinstance(phrases := options.get("ignore"), list | tuple):
        options["ignore"] = as_setting(phrases) or None
    return {name: value for name, value in options.items() if value is not None}, in_memory


def read_user_data(
    options: Mapping[str, Any], in_memory: Mapping[str, Any], labeller: Labeller | None = None
) -> tuple[dict[str, Any], Corpus | None, Statistics | None]:
    """Returns the task and the columns that were found, the corpus, and its statistics.

    A built-in task is not read, and has none of these.
    """
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(task := given.get("task"), str | os.PathLike) and _is_bare_folder(task):
        given["task"] = f"{task}/"
    config = DataConfig(**values_for(DataConfig, given))
    if config.task is None or not config.is_user_data:
        return {}, None, None
    corpus, found = read_corpus(_sources(config, in_memory), config, labeller)
    if found.get("label_type") == "multi" and found.get("pair_column"):
        raise JaxratError(
            "A pair of texts takes one class, and not several labels. Give each row one label, "
            "or leave out `pair_column`."
        )
    statistics = _measure(corpus.capped(config.max_examples), "embeddings" not in given)
    return {"task": config.task, **found}, corpus, statistics


def _is_bare_folder(task: str | os.PathLike) -> bool:
    """Returns whether `task` names a folder, but lacks the dot or slash that makes it a path."""
    return not TASK_NAMES.test(os.fspath(task)) and os.fspath(task) != "" and Path(task).is_dir()


def _sources(config: DataConfig, in_memory: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the path or the data of each split that is given."""
    sources = {}
    for split, name in _SOURCES.items():
        if (path := getattr(config, name)) == IN_MEMORY and name not in in_memory:
            raise JaxratError(
                f"`{name}` is {IN_MEMORY!r}, which stands for data in Python. Give a file, or "
                "that data."
            )
        if path is not None:
            sources[split] = in_memory.get(name, path)
    formats = {format_of(source) for source in sources.values() if isinstance(source, str)}
    if config.sheet and ".xlsx" not in formats:
        raise JaxratError("`sheet` only acts with an .xlsx file. Leave it out.")
    if config.encoding and not formats - {".xlsx", ".parquet"}:
        raise JaxratError("`encoding` only acts with a text file. Leave it out.")
    return sources


def _measure(corpus: Corpus, test_language: bool) -> Statistics:
    train = corpus.splits["train"]
    texts = [example for example in within_words(train, 10_000) if example.size]

    def share(unit: str) -> float:
        sizes = [e.size / (phrase_numbers(e.text, e.offsets, unit)[-1] + 1) for e in texts]
        return sum(sizes) / max(sum(e.size for e in texts), 1)

    classes = (example.label for example in train if isinstance(example.label, int))
    return Statistics(
        lengths=np.array([example.size for example in train]),
        all_lengths=np.array([e.size for split in corpus.splits.values() for e in split]),
        unit_shares={unit: share(unit) for unit in ("phrase", "sentence")},
        class_counts=tuple(collections.Counter(classes).values()),
        pairs=train[0].boundary is not None,
        ratings=bool(corpus.scale),
        not_english=test_language and not is_english(e.tokens for e in fixed_sample(train, 1000)),
    )


def is_english(texts: Iterable[Sequence[str]]) -> bool:
    """Returns whether most texts have two common English words. Short texts are tested together.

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
