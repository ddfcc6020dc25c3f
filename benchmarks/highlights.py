"""Whether the highlights of finished runs can be read, and show both sides.

    python -m benchmarks.highlights --workdirs=runs/own_data/tomatoes-0/hardkuma,...

Each run must be of a user's English file, whose first and last classes are opposites, as "negative"
and "positive" are. The figures are means over the runs, on their test rows.
"""

import itertools
import statistics
from collections.abc import Sequence

from absl import flags

import jaxrat
from jaxrat.run.load import load_run
from launch import _command

_NEGATIONS = {"not", "n't", "n\u2019t", "no", "never", "without", "cannot", "nothing", "hardly"}
_SURE, _PAIRS = 0.9, 200


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdirs", None, "Run folders, with commas.", flag_values=values)


def main(values: flags.FlagValues) -> None:
    runs = [_figures(workdir) for workdir in _command.require(values, "workdirs").split(",")]
    for name in runs[0]:
        print(f"{name}: {statistics.mean(run[name] for run in runs):.1f}")


def _figures(workdir: str) -> dict[str, float]:
    run = load_run(workdir)
    model, texts = jaxrat.Model(run), [example.text for example in run.corpus(None).splits["test"]]
    explained = model.explain(texts)
    with_negation = [
        e.mask[place - 1]
        for e in explained
        for place in range(1, len(e.tokens))
        if e.mask[place] and e.tokens[place].isalpha() and e.tokens[place - 1].lower() in _NEGATIONS
    ]
    spans = [len(span.text.split()) for e in explained for span in e.spans]
    return {
        "Words in a span": statistics.mean(spans),
        "Words after a negation that are kept without it, %": 100 * (1 - _share(with_negation)),
        "Joined opposites of which both are highlighted, %": 100 * _both_sides(model, explained),
    }


def _both_sides(model: jaxrat.Model, explained: Sequence[jaxrat.Explanation]) -> float:
    """Joins texts of which the model is sure, in both orders."""
    ends = model.labels[0], model.labels[-1]
    sure = ([e.text for e in explained if e.probabilities[label] > _SURE] for label in ends)
    pairs = list(itertools.islice(zip(*sure, strict=False), _PAIRS))
    pairs += [pair[::-1] for pair in pairs]
    joined = model.explain(map(" ".join, pairs))
    return _share(
        [
            e.spans[0].start < len(first) < e.spans[-1].end
            for (first, _), e in zip(pairs, joined, strict=True)
        ]
    )


def _share(truths: Sequence[bool]) -> float:
    return sum(truths) / len(truths)


if __name__ == "__main__":
    _command.run(__doc__, define, main)
