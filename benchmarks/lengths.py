"""Time and memory of the default HardKuma model, on made-up texts of 25 to 25,000 words.

python -m benchmarks.lengths
"""

import functools

import numpy as np
from absl import flags

from benchmarks import timing
from benchmarks.cases import Case, Ours
from launch import _command

_TEXTS, _ROWS = 8, 5000


def main(values: flags.FlagValues) -> None:
    print("| Words | Train, ms a text | Peak GB | Explain, ms a text | Peak GB |")
    print("|---|---|---|---|---|")
    for words in (25, 250, 2500, 25_000):  # Training reads at most 4,096.
        training = timing.alone(_measure, words, True) if words < 4096 else "|"
        print(f"| {words:,} | {training} | {timing.alone(_measure, words, False)} |", flush=True)


def _measure(words: int, training: bool) -> str:
    import jax

    from jaxrat.config.resolve import resolve
    from jaxrat.data.batching import Encoded
    from jaxrat.evaluation.inference import infer

    rng, texts = np.random.default_rng(0), max(_TEXTS, 40_000 // words)
    lengths, places = np.full(texts, words), np.arange(texts * words)
    ids, labels = rng.integers(1, _ROWS, (len(places), 1)), rng.integers(0, 2, texts, np.int32)
    data = Encoded(ids, places % words // 20, places[::words], lengths, labels)
    config = resolve({"task": "sst2", "batch_size": _TEXTS}).method
    ours = Ours(Case("sst_hardkuma", config, data, rng.normal(size=(_ROWS, 300)).astype("f"), 2))
    state = ours.states[0]
    explain = functools.partial(
        jax.jit(ours.method.explain), ours.fixed | state.params, state.extra
    )

    def explaining(_: int) -> int:
        return words * len(infer(explain, data))

    [speed] = timing.race(
        {"words": ours if training else explaining}, 3, max(2500 // words, 1)
    ).values()
    return f"{1000 * words / speed:,.1f} | {timing.peak_gb():.2f}"


if __name__ == "__main__":
    _command.run(__doc__, lambda values: None, main)
