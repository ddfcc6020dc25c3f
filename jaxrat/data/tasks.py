"""The registry of tasks, and the options that decide which examples a run sees."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxrat.data import beer, movies, sst, toy
from jaxrat.data.bias import with_bias
from jaxrat.data.examples import SPLITS, Corpus, Example
from jaxrat.errors import JaxratError
from jaxrat.options import FRACTION, POSITIVE, Options, one_of, option


class Task(NamedTuple):
    """How to load a corpus, and the defaults that suit it.

    `load` takes the data folder, and the options that need this task. `selection` may differ by
    aspect. A `balanced` task trains on as many texts of one class as of another.
    """

    load: Callable[..., Corpus]
    selection: float | Mapping[str, float]
    embeddings: str = "hf:sentence-transformers/all-MiniLM-L6-v2"
    embedding_size: int = 300
    balanced: bool = False
    faithfulness_examples: int = 200


TASKS = {
    "toy": Task(toy.load_toy, selection=0.18, embeddings="random", embedding_size=32),
    "sst": Task(sst.load_sst, selection=0.4, faithfulness_examples=100),
    "sst2": Task(sst.load_sst2, selection=0.4, faithfulness_examples=100),
    "beer": Task(beer.load_beer, selection=beer.ASPECTS, balanced=True),
    "movies": Task(movies.load_movies, selection=0.195),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(Options):
    task: str = option(None, "The corpus to train on.", one_of(TASKS))
    aspect: str = option(
        "appearance", "The rating to predict.", one_of(beer.ASPECTS), needs=("task", "beer")
    )
    extra_data: bool = option(
        False, "Whether to train on the other aspects' held-out files too.", needs=("task", "beer")
    )
    bias: float | None = option(
        None, "A trap: starts each text with a sign that gives its label this often.", FRACTION
    )
    max_examples: int | None = option(None, "Caps every split, for a quick try.", POSITIVE)


def load_corpus(config: DataConfig, data_dir: Path) -> Corpus:
    own = {
        field.name: getattr(config, field.name)
        for field in dataclasses.fields(DataConfig)
        if field.metadata["needs"] == ("task", config.task)
    }
    corpus = TASKS[config.task].load(data_dir, **own).named().capped(config.max_examples)
    for name in SPLITS:
        if not corpus.splits[name]:
            raise JaxratError(f"The {name} split of {config.task} in {data_dir} has no examples.")
    return corpus if config.bias is None else with_bias(corpus, config.bias)


def split_of(corpus: Corpus, name: str) -> list[Example]:
    known = [split for split, examples in corpus.splits.items() if examples]
    if name not in known:
        raise JaxratError(f"--split is {name!r}, but must be one of: {', '.join(known)}.")
    return corpus.splits[name]
