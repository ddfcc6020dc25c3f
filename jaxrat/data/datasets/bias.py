"""Plants a spurious clue in a corpus: Beer-Biased of Yu et al. (2021), for any task."""

import numpy as np

from jaxrat.core.examples import Corpus
from jaxrat.data.datasets.preparation import prepend_tokens
from jaxrat.errors import JaxratError

# Each class has one sign. The paper gives negative reviews the stop, and positive ones the comma.
SIGNS = ".,;:!?-*"


def with_bias(corpus: Corpus, agreement: float) -> Corpus:
    """Starts each text with its class's sign with probability `agreement`, or else a wrong one."""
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
