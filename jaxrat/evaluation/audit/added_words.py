"""Names the words that flip the most labels when they are added to other classes' texts."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxrat.core.examples import Example, labels_of, within_words
from jaxrat.core.targets import Target
from jaxrat.evaluation.audit.cues import Cue, typical_strings
from jaxrat.evaluation.audit.splicing import Predict, joined, openings
from jaxrat.evaluation.audit.verdict import Check, check
from jaxrat.evaluation.inference import logits_of

_WORDS_OF_TRAINING = 300_000
# The model reads a pool of texts, and then some of them for each cue: 16,000 words in all.
_WORDS_OF_POOL, _CUES, _WORDS_OF_A_CUE = 4_000, 10, 1_200
_LONGEST_TEXT, _FEWEST_TEXTS = 50, 10
_NAMED = 3
_MOST_FLIPS = 0.1  # Under this share, the model makes little of a suspect string.


def added_words(
    train: Sequence[Example], dev: Sequence[Example], predict: Predict, target: Target
) -> Iterator[Check]:
    """Warns if the model follows a string that looks planted. A fair clue is only named."""
    train = within_words(train, _WORDS_OF_TRAINING)
    labels, pool = labels_of(train), openings(dev, _LONGEST_TEXT, _WORDS_OF_POOL)
    before = target.predicted(logits_of(predict(pool)))
    names, classes, answers = target.as_classes(labels, before)
    order = np.random.RandomState(0).permutation(len(pool))
    sizes = np.array([example.size for example in pool])

    trials: list[tuple[Cue, np.ndarray]] = []
    for cue in typical_strings(train, classes):
        others = order[answers[order] != cue.label]
        hosts = others[np.cumsum(sizes[others] + cue.string.size) <= _WORDS_OF_A_CUE]
        if len(hosts) >= _FEWEST_TEXTS and len(trials) < _CUES:
            trials.append((cue, hosts))
    if not trials:
        return
    texts = [joined(pool[host], cue.string) for cue, hosts in trials for host in hosts]
    after = target.predicted(logits_of(predict(texts)))
    ends = np.cumsum([len(hosts) for _, hosts in trials])
    flips = []
    for (cue, hosts), given in zip(trials, np.split(after, ends[:-1]), strict=True):
        reached = target.as_classes(labels, given)[2] == cue.label
        flips.append((float(np.mean(reached & target.differs(before[hosts], given))), cue))
    yield _verdict(sorted(flips, key=lambda pair: -pair[0]), names)


def _verdict(flips: Sequence[tuple[float, Cue]], names: Sequence[str]) -> Check:
    def quoted(cue: Cue) -> str:
        return repr(" ".join(cue.string.text.split())[:80])

    planted = [(share, cue) for share, cue in flips if cue.suspect and share >= _MOST_FLIPS]
    named = [*planted, *(pair for pair in flips if pair not in planted)][:_NAMED]
    listed = ", ".join(f"{quoted(c)} {share:.0%} to {names[c.label]!r}" for share, c in named)
    finding = f"Added to texts of other classes, these words flip the most labels: {listed}."
    for _, cue in planted[:1]:
        finding += (
            f" {quoted(cue)} is in {cue.inside:.0%} of the training texts of "
            f"{names[cue.label]!r}, and in {cue.outside:.1%} of the others."
        )
    remedies = [f"`ignore={' '.join(cue.string.text.split())!r}`" for _, cue in planted[:1]]
    return check(
        "added_words",
        finding,
        planted,
        "Read the rows that have it. If it is a footer, a template or a tag, and no reason for "
        "the label, train again without it.",
        [remedy for remedy in remedies if remedy.count("`") == 2],
    )
