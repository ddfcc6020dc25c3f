"""A user's own data as a task: reads it, and fits the default recipe to its size."""

import collections
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrat.core.examples import Corpus, fixed_sample, within_words
from jaxrat.data.tables.corpus import Labeller, read_corpus
from jaxrat.data.tables.table import format_of
from jaxrat.data.tasks import ENGLISH, IN_MEMORY, MULTILINGUAL, TASK_NAMES, VERY_LONG, DataConfig
from jaxrat.data.text.ignoring import as_setting
from jaxrat.data.text.language import is_english
from jaxrat.data.text.phrases import phrase_numbers
from jaxrat.errors import JaxratError

_MOST_WORDS = {ENGLISH: 1_200_000, MULTILINGUAL: 500_000}
_WORDS_IN_A_ROW = 200  # A longer text is read in windows, which costs about three times as much.
_SOURCES = {"train": "task", "dev": "dev_file", "test": "test_file"}
_LONG_WORDS = 80
_SMALL_ROWS = 2500
_FEWEST_STEPS, _MOST_EPOCHS, _MOST_ROWS_SEEN = 300, 30, 500_000
_IMBALANCE, _COUNTED_CLASS = 3, 10

_SHORT = {
    "selection": 0.3,
    "hidden_size": 64,
    "batch_size": 50,
    "learning_rate": 5e-3,
    "dropout": 0.4,
    "average_decay": 0.99,
}
# The recipes of long texts trade accuracy for spans like people's. A user wants the accuracy.
_LONG = {"switch_cost": 0.0, "kernel_size": 3, "batch_size": 32, "principal_components": 0}
# A squared error is much smaller than a cross-entropy, so the penalties must be too.
_NUMBERS = {"damping": 0.5, "multiplier_rate": 1e-3}


class Profile(NamedTuple):
    """What the data says about its settings.

    `found` are options that were inferred. `defaults` come before the recipes of the task that
    the data is `like`, and `changes` after them. `encoders` are the default ones that are quick
    enough for this much text. `of_encoder` are settings that follow from a pretrained model.
    `long` is whether the texts run to many sentences. `least_shares` are those of the words that
    are kept if each text keeps one phrase, or one sentence.
    """

    found: Mapping[str, Any] = {}
    defaults: Mapping[str, Any] = {}
    like: str = ""
    rows: int = 0
    changes: Mapping[str, Any] = {}
    encoders: tuple[str, ...] = (ENGLISH, MULTILINGUAL)
    of_encoder: Mapping[str, Any] = {}
    long: bool = False
    least_shares: Mapping[str, float] = {}

    def paced(self, epochs: int, batch_size: int) -> int:
        """More epochs where a recipe's would be too few steps, and fewer on very many rows."""
        enough = min(math.ceil(_FEWEST_STEPS / math.ceil(self.rows / batch_size)), _MOST_EPOCHS)
        return max(min(epochs, math.ceil(_MOST_ROWS_SEEN / self.rows)), enough, min(epochs, 2))


def set_aside(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options with a placeholder for each data frame or list, and that data by option."""
    held = {
        name: options[name]
        for name in _SOURCES.values()
        if not isinstance(options.get(name), str | os.PathLike | None)
    }
    if isinstance(phrases := options.get("ignore"), list | tuple):
        options = {**options, "ignore": as_setting(phrases) or None}
    return {**options, **dict.fromkeys(held, IN_MEMORY)}, held


def read_own(
    options: Mapping[str, Any], held: Mapping[str, Any], labeller: Labeller | None = None
) -> tuple[dict[str, Any], Corpus | None, Profile]:
    """The options with their columns as the data spells them, the corpus, and its profile."""
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(task := given.get("task"), str | os.PathLike) and _is_bare_folder(task):
        given["task"] = f"{task}/"
    config = DataConfig(**{k: v for k, v in given.items() if k in DataConfig.__dataclass_fields__})
    if config.task is None or not config.own:
        return given, None, Profile()
    sources = _sources(config, held)
    corpus, settled = read_corpus(sources, config, labeller)
    found = {name: value for name, value in settled.items() if name not in given}
    if settled.get("label_type") == "multi" and settled.get("pair_column"):
        raise JaxratError("A pair of texts takes one class, and not several labels.")
    profile = _profile(capped := corpus.capped(config.max_examples), found)
    texts = (example.tokens for example in fixed_sample(capped.splits["train"], 1000))
    if "embeddings" not in given and not is_english(texts):
        profile = profile._replace(defaults={**profile.defaults, "embeddings": MULTILINGUAL})
    profile = profile._replace(encoders=_affordable(capped), least_shares=_least_shares(capped))
    return given | settled, corpus, profile


def _is_bare_folder(task: str | os.PathLike) -> bool:
    """Whether it names a folder without the dot or slash that marks a user's own data."""
    return not TASK_NAMES.test(os.fspath(task)) and os.fspath(task) != "" and Path(task).is_dir()


def _sources(config: DataConfig, held: Mapping[str, Any]) -> dict[str, Any]:
    """The path or the data of each split that is given."""
    sources = {}
    for split, name in _SOURCES.items():
        if (path := getattr(config, name)) == IN_MEMORY and name not in held:
            raise JaxratError(
                f"`{name}` is {IN_MEMORY!r}, which stands for data in Python. Give a file."
            )
        if path is not None:
            sources[split] = held.get(name, path)
    formats = {format_of(source) for source in sources.values() if isinstance(source, str)}
    if config.sheet and ".xlsx" not in formats:
        raise JaxratError("`sheet` only acts with an .xlsx file. Leave it out.")
    if config.encoding and not formats - {".xlsx", ".parquet"}:
        raise JaxratError("`encoding` only acts with a text file. Leave it out.")
    return sources


def _profile(corpus: Corpus, found: Mapping[str, Any]) -> Profile:
    train = corpus.splits["train"]
    lengths = [example.size for example in train]
    defaults: dict[str, Any] = {"faithfulness_examples": 100}
    if isinstance(train[0].label, int):
        counts = collections.Counter(example.label for example in train).values()
        # A stray label or two should not change how all the rest are weighed.
        fewest = min((count for count in counts if count >= _COUNTED_CLASS), default=min(counts))
        defaults["balance"] = max(counts) >= _IMBALANCE * fewest
    if train[0].boundary is not None:
        return Profile(found, defaults, "snli", len(train))

    # All batches have the shape that the longest text needs.
    usual = _usual_length(lengths)
    defaults["training_words"] = usual if max(lengths) > usual else 0
    if np.minimum(lengths, usual).mean() > _LONG_WORDS:
        like = "beer_rating" if corpus.scale else "movies"
        return Profile(found, defaults | {"selection": 0.15}, like, len(train), _LONG, long=True)
    defaults |= _SHORT | (_NUMBERS if corpus.scale else {})
    if len(train) < _SMALL_ROWS:
        defaults |= {"batch_size": 25, "learning_rate": 3e-3}
    return Profile(found, defaults, "sst2", len(train))


def _usual_length(lengths: Sequence[int]) -> int:
    """Twice the 99th percentile, within bounds that no share of long texts can lift.

    >>> _usual_length([20] * 300 + [56_000] * 12), _usual_length([56_000] * 300)
    (512, 4096)
    """
    median, high = np.quantile(lengths, [0.5, 0.99], method="lower").tolist()
    return int(min(max(2 * high, 128), max(16 * median, 512), VERY_LONG))


def _least_shares(corpus: Corpus) -> dict[str, float]:
    texts = [e for e in within_words(corpus.splits["train"], 10_000) if e.size]

    def share(unit: str) -> float:
        sizes = [e.size / (phrase_numbers(e.text, e.offsets, unit)[-1] + 1) for e in texts]
        return sum(sizes) / max(sum(e.size for e in texts), 1)

    return {unit: share(unit) for unit in ("phrase", "sentence")}


def _affordable(corpus: Corpus) -> tuple[str, ...]:
    """The default encoders that can read all the texts in a few minutes, and a few GB."""
    sizes = np.array([example.size for split in corpus.splits.values() for example in split])
    words = np.sum(sizes * np.where(sizes > _WORDS_IN_A_ROW, 3, 1))
    return tuple(model for model, most in _MOST_WORDS.items() if words <= most)
