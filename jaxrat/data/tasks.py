"""The registry of tasks."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxrat.data import sst, toy
from jaxrat.data.examples import SPLITS, Corpus
from jaxrat.errors import JaxratError


class Task(NamedTuple):
    """How to load a corpus from the data folder, and the defaults that suit it."""

    load: Callable[[Path], Corpus]
    selection: float
    embeddings: str = "hf:sentence-transformers/all-MiniLM-L6-v2"
    embedding_size: int = 300


TASKS = {
    "toy": Task(toy.load_toy, selection=0.18, embeddings="random", embedding_size=32),
    "sst": Task(sst.load_sst, selection=0.4),
    "sst2": Task(sst.load_sst2, selection=0.4),
}


def load_corpus(task: str, data_dir: Path, max_examples: int | None) -> Corpus:
    corpus = TASKS[task].load(data_dir).capped(max_examples)
    for name in SPLITS:
        if not corpus.splits[name]:
            raise JaxratError(f"The {name} split of {task} in {data_dir} has no examples.")
    return corpus
