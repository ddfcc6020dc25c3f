"""Computes the two-sentence loss landscape: figure 2 of Yu et al. (2021).

    python -m experiments.landscape [--output=landscape.svg]

A text is two SST sentences, each the mean of its word vectors. The first has the text's label,
and the second only tends to. The predictor is a logistic regression, so that its best loss under
each policy can be found exactly.
"""

import json

import numpy as np
from absl import flags
from jaxtyping import Float, Int

from experiments import figures, runs
from jaxrat import files
from launch import _command

Sentences = Float[np.ndarray, "texts size"]
Labels = Int[np.ndarray, " texts"]

SHARES = np.linspace(0, 1, 21)
AGREEMENTS = (0.95, 0.8)


def landscapes(
    first: Sentences, second: Sentences, labels: Labels
) -> tuple[list[float], list[float]]:
    """Equations 7 and 9, at each share of the first sentence."""
    either, twice = np.vstack([first, second]), np.tile(labels, 2)
    hard = [_best_loss(either, twice, np.repeat([p, 1 - p], len(labels))) for p in SHARES]
    soft = [_best_loss(p * first + (1 - p) * second, labels, np.ones(len(labels))) for p in SHARES]
    return hard, soft


def partners(sentences: Sentences, labels: Labels, agreement: float) -> Sentences:
    """For each sentence, a random one that has its label with that probability."""
    rng = np.random.RandomState(0)
    wanted = np.where(rng.rand(len(labels)) < agreement, labels, 1 - labels)
    pools = [np.flatnonzero(labels == label) for label in (0, 1)]
    return sentences[[rng.choice(pools[label]) for label in wanted]]


def _best_loss(inputs: Sentences, labels: Labels, weights: Float[np.ndarray, " texts"]) -> float:
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    model = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10)
    model.fit(inputs, labels, sample_weight=weights)
    return float(log_loss(labels, model.predict_proba(inputs), sample_weight=weights))


def _sentences(values: flags.FlagValues) -> tuple[Sentences, Labels]:
    from jaxrat.config.resolve import resolve
    from jaxrat.data.tasks import load_corpus
    from jaxrat.pretrained.embeddings import load_embeddings

    run = resolve({"task": "sst2", "embeddings": values.embeddings}).run
    folder = files.find_data_dir(values.data_dir)
    corpus = load_corpus(run, folder)
    embeddings = load_embeddings(run.embeddings, corpus, folder, run.embedding_size, run.seed)
    vocabulary, table, _ = embeddings.reduce(50, corpus).normalize()
    examples = corpus.splits["train"]
    means = [table[vocabulary.encode(example.tokens)].sum(1).mean(0) for example in examples]
    return np.array(means, float), np.array([example.label for example in examples])


def define(values: flags.FlagValues) -> None:
    runs.define(values)
    figures.define_output(values, "landscape.svg")


def main(values: flags.FlagValues) -> None:
    with figures.drawing(values.output, len(AGREEMENTS)) as panels:
        first, labels = _sentences(values)
        for axes, agreement in zip(panels, AGREEMENTS, strict=True):
            hard, soft = landscapes(first, partners(first, labels, agreement), labels)
            axes.plot(SHARES, hard, ".-", color="#d9822b", label="hard selection")
            axes.plot(SHARES, soft, ".-", color="#3d8bd4", label="attention")
            axes.set_title(f"Second sentence agrees {agreement:.0%} of the time")
            axes.set_xlabel("share of the first sentence")
            print(json.dumps({"agreement": agreement, "hard": hard, "attention": soft}))
        panels[0].set_ylabel("best cross-entropy")
        panels[0].legend(frameon=False)


if __name__ == "__main__":
    _command.run(__doc__, define, main)
