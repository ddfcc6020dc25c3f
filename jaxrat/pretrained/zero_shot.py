"""Classifies texts by entailment, with a hypothesis for each label (Yin et al., 2019)."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxrat.errors import JaxratError
from jaxrat.pretrained.classifier import Classifier, margin_weights
from jaxrat.pretrained.encoding import Pieces


class ZeroShot:
    """An NLI model as a classifier, with the logits of the zero-shot pipeline of `transformers`.

    A class's logit is that of entailment. With `several` labels, contradiction's is subtracted.
    The object is its own `reader`, whose pieces end in the longest of the hypotheses.
    """

    def __init__(self, source: str, prompt: str, labels: Sequence[str], several: bool) -> None:
        if "{label}" not in prompt or not labels:
            raise JaxratError(
                "For an NLI model, give `labels`, and a `prompt` with {label}, as in 'This text is "
                "about {label}.' A prompt with {text} needs a language model."
            )
        self._nli = nli = Classifier(source)
        entails = [name.lower().startswith("entail") for name in nli.labels]
        if not any(entails) or len(entails) < 2:
            raise JaxratError(
                f"`prompt` needs an NLI model, but hf:{source} has no label named entailment. Its "
                f"labels are: {', '.join(nli.labels)}. Leave `prompt` out."
            )
        self.labels, self.commit, self.reader = tuple(labels), nli.commit, self
        self.label_type = "multi" if several or len(labels) == 1 else "class"
        self.longest, self.keeps_ends = nli.reader.longest, nli.reader.keeps_ends
        entailment = entails.index(True)
        self._signs = {entailment: 1}
        if self.label_type == "multi":
            self._signs[0 if entailment else len(entails) - 1] = -1
        hypotheses = [prompt.replace("{label}", label) for label in labels]
        pairs = [nli.reader.encode(("a", hypothesis)) for hypothesis in hypotheses]
        self._tails = [_slice(pair, np.s_[(pair.sides == 1).argmax() :]) for pair in pairs]
        longest = int(np.argmax([len(tail.ids) for tail in self._tails]))
        self._hypothesis, self._tail_size = hypotheses[longest], len(self._tails[longest].ids)
        if 2 * self._tail_size > self.longest:
            raise JaxratError("`prompt` takes over half of what the model reads. Shorten it.")

    def encode(self, sides: Sequence[str]) -> Pieces:
        if len(sides) > 1:
            raise JaxratError("With `prompt`, an NLI model takes single texts, and not pairs.")
        pair = self._nli.reader.encode((sides[0], self._hypothesis))
        return pair._replace(sides=np.where(pair.sides == 1, -1, pair.sides))

    def logits(self, texts: Sequence[Pieces]) -> Float[np.ndarray, "texts labels"]:
        pairs = [self._pair(text, label) for text in texts for label in range(len(self.labels))]
        found = self._nli.logits(pairs)[:, list(self._signs)] @ list(self._signs.values())
        return found.reshape(len(texts), -1)

    def slopes(
        self, texts: Sequence[Pieces], targets: Sequence[int], variable: int, log_odds: bool
    ) -> list[Float[np.ndarray, " pieces"]]:
        """Returns the gradients as `Classifier.slopes` does, by the chain rule over the labels."""
        logits = self.logits(texts) if log_odds else np.zeros((len(texts), len(self.labels)))
        weights = [margin_weights(*each, log_odds) for each in zip(logits, targets, strict=True)]
        terms = [
            (place, label, output, sign * each[label])
            for place, each in enumerate(weights)
            for label in np.flatnonzero(each).tolist()
            for output, sign in self._signs.items()
        ]
        pairs = [self._pair(texts[place], label) for place, label, _, _ in terms]
        found = self._nli.slopes(pairs, [term[2] for term in terms], variable, log_odds=False)
        totals = [np.zeros(len(text.ids)) for text in texts]
        for (place, _, _, weight), slopes in zip(terms, found, strict=True):
            size = len(totals[place]) - self._tail_size
            totals[place][:size] += weight * slopes[:size]
        return totals

    def _pair(self, text: Pieces, label: int) -> Pieces:
        parts = _slice(text, np.s_[: -self._tail_size]), self._tails[label]
        arrays = (np.concatenate([part[field] for part in parts]) for field in range(4))
        return Pieces._make([*arrays, np.hstack([part.gates_and_blends for part in parts]), False])


def _slice(pieces: Pieces, part: slice) -> Pieces:
    return Pieces._make([*(each[part] for each in pieces[:4]), pieces[4][:, part], False])
