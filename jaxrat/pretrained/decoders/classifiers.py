"""Decoders as classifiers: by a head on the last state, or by label words that follow a prompt."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrat.core.precision import jit
from jaxrat.errors import JaxratError
from jaxrat.pretrained import hub
from jaxrat.pretrained.architecture import report_unsupported
from jaxrat.pretrained.classifier import GATES, label_type_in, labels_in, margin_weights
from jaxrat.pretrained.decoders.chat import ChatTokenizer, Prompt
from jaxrat.pretrained.decoders.language_model import (
    ADVICE,
    LanguageModel,
    gate_gradient,
    read_decoder,
)
from jaxrat.pretrained.decoders.network import Decoder, Gates, Ids, Reading
from jaxrat.pretrained.encoding import PieceReader, Pieces
from jaxrat.pretrained.family import States, dense
from jaxrat.pretrained.hub import HubModel

_SIDES = ("{text}", "{pair}")
_FIELD = re.compile(r"(\{text\}|\{pair\})")


class PromptReader:
    """Tokenizes a text or a pair inside a prompt. With `chat`, the prompt is a user's message."""

    keeps_ends = False

    def __init__(self, tokenizer: ChatTokenizer, prompt: str, longest: int, chat: bool) -> None:
        check_prompt(prompt)
        self._tokenizer, self._parts, self._chat = tokenizer, _FIELD.split(prompt), chat
        self.longest, self.sides = longest, 1 + (_SIDES[1] in self._parts)

    def prompt(self, sides: Sequence[str]) -> tuple[Prompt, Int[np.ndarray, "sides 2"]]:
        """Returns what the model reads, and where each side is in it."""
        if len(sides) != self.sides:
            raise JaxratError(
                "`prompt` must have {pair} for the second text of a pair, and only then."
            )
        filled = dict(zip(_SIDES, sides, strict=False))
        parts = [filled.get(part, part) for part in self._parts]
        edges = np.cumsum([0, *map(len, parts)])
        places = np.array([edges[(i := self._parts.index(name)) : i + 2] for name in filled])
        if self._chat:
            prompt = self._tokenizer.prompt("".join(parts))
            return prompt, places + prompt.shift
        return Prompt("".join(parts), tuple(map(tuple, places.tolist()))), places

    def encode(self, sides: Sequence[str]) -> Pieces:
        prompt, places = self.prompt(sides)
        ids, spans = self._tokenizer.encode(prompt)
        if len(ids) > self.longest:
            raise JaxratError(
                f"With its prompt, the text that begins {sides[0][:30]!r} has {len(ids):,} tokens, "
                f"but the model has room for only {self.longest:,}. Shorten it."
            )
        numbers, within = np.full(len(ids), -1), np.zeros_like(spans)
        for number, (start, end) in enumerate(places):
            ends_plain = max(b for _, b in prompt.plain)  # A template may trim the text's end.
            inside = (spans[:, 1] > start) & (spans[:, 0] < min(end, ends_plain)) & (start < end)
            numbers[inside], within[inside] = number, spans[inside].clip(start, end) - start
        return Pieces(ids, np.zeros_like(ids), numbers, within, np.ones((2, len(ids))), False)


def check_prompt(prompt: str) -> None:
    if prompt.count(_SIDES[0]) != 1 or prompt.count(_SIDES[1]) > 1:
        raise JaxratError(
            "`prompt` must have {text} once, where each text goes, as in 'Is this spam? {text}'."
        )


class DecoderClassifier(ABC):
    """Runs a decoder on each text, and makes logits from the state after its last token.

    Attention cannot hide a token from the state that it ends in. So that state is a blend: as the
    last token's gate closes, the state before it takes its place, as if the text were cut short.
    """

    reader: Any
    labels: tuple[str, ...]
    label_type = "class"

    def __init__(self, model: HubModel, decoder: Decoder, blank: int) -> None:
        """The token `blank` stands for a text that has no token at all."""
        self.commit, self._decoder = hub.commit_of(model.name), decoder
        self._blank = self._latest = decoder.read(np.array([blank]), 0)

    def logits(self, texts: Sequence[Pieces]) -> Float[np.ndarray, "texts outputs"]:
        found = np.zeros((len(texts), len(self.labels)))
        for place, text in enumerate(texts):
            ids = self._ids_of(text)
            # Each copy of a text begins as the one before it did, and shares its cache.
            self._latest = reading = self._decoder.read(ids, len(ids) - 1, self._latest)
            found[place] = self._logits(
                _state_at(reading.states, len(ids) - 1 - reading.start), reading
            )
        return found

    def slopes(
        self, texts: Sequence[Pieces], targets: Sequence[int], variable: int, log_odds: bool
    ) -> list[Float[np.ndarray, " pieces"]]:
        """Returns the gradient of each text's target in its gates, as `Classifier.slopes` does."""
        assert variable == GATES
        return [self._slopes(*each, log_odds) for each in zip(texts, targets, strict=True)]

    def _slopes(self, text: Pieces, target: int, log_odds: bool) -> Float[np.ndarray, " pieces"]:
        if not (text.sides >= 0).any():
            return np.zeros(len(text.ids))
        ids = self._ids_of(text)
        first = max(int((text.sides >= 0).argmax()) - 1, 0)

        def logits(values: Array) -> Array:
            gates = Gates(values, np.zeros(self._decoder.sizes.positions, int))
            reading = self._decoder.read(ids, first, self._latest, gates)
            blank = self._blank.states[0]
            state = _last_open_state(reading.states, values[0], reading.start, len(ids), blank)
            return self._logits(state, reading, gates)

        gates = text.gates_and_blends[None, GATES]
        return gate_gradient(logits, gates, lambda found: margin_weights(found, target, log_odds))[
            0
        ]

    def _ids_of(self, text: Pieces) -> Ids:
        return text.ids if len(text.ids) else self._blank.ids

    @abstractmethod
    def _logits(
        self, state: Float[Array, "1 size"], reading: Reading, gates: Gates | None = None
    ) -> Float[Array, " outputs"]: ...


class HeadClassifier(DecoderClassifier):
    """A decoder with a sequence-classification head, such as a reward model or a reranker.

    Any `prompt` is read as it is, without the chat template, and may hold special tokens.
    """

    def __init__(self, model: HubModel, prompt: str | None) -> None:
        decoder, tokenizer, config = read_decoder(model), ChatTokenizer(model), model.config
        model.first_rows(decoder.weights["table"][:, :0], tokenizer.rows)
        super().__init__(model, decoder, min(tokenizer.stops, default=0))
        if prompt is None:
            self.reader = PieceReader(model, decoder.sizes.positions, tokenizer.literal)
        else:
            self.reader = PromptReader(tokenizer, prompt, decoder.sizes.positions, chat=False)
        self._padding, outputs = config.get("pad_token_id"), len(decoder.weights["head"]["weight"])
        with report_unsupported(model.name, ADVICE), model.blame():
            self.labels = labels_in(config, outputs)
            self.label_type = label_type_in(config, {}, outputs)

    def _ids_of(self, text: Pieces) -> Ids:
        """Drops any padding tokens at the end, as the head of `transformers` does."""
        real = np.flatnonzero(text.ids != self._padding)
        return text.ids[: real[-1] + 1] if len(real) else super()._ids_of(text)[:1]

    def _logits(self, state: Array, reading: Reading, gates: Gates | None = None) -> Array:
        return _head_logits(self._decoder.weights["head"], state)


class PromptClassifier(DecoderClassifier):
    """A language model whose logit for a label is the log-probability that it says that label."""

    def __init__(self, model: HubModel, prompt: str, labels: Sequence[str]) -> None:
        check_prompt(prompt)
        if len(labels) < 2 or not all(map(str.strip, labels)):
            raise JaxratError("`labels` must have two or more words for the model to choose from.")
        language = LanguageModel(model)
        tokenizer, positions = language.tokenizer, language.decoder.sizes.positions
        super().__init__(model, language.decoder, min(tokenizer.stops, default=0))
        self.labels, self.reader = tuple(labels), PromptReader(tokenizer, prompt, positions, True)
        sample, _ = self.reader.prompt(["a"] * self.reader.sides)
        found = (tokenizer.encode(sample, tokenizer.continuation(sample.text, x)) for x in labels)
        self._words = [ids[spans[:, 1] > len(sample.text)] for ids, spans in found]
        self.reader.longest -= max(map(len, self._words)) - 1
        for (one, short), (other, long) in itertools.permutations(
            zip(labels, self._words, strict=True), 2
        ):
            if np.array_equal(short, long[: len(short)]):
                raise JaxratError(
                    f"The label {other!r} begins with the tokens of {one!r}, so it could never be "
                    "the likelier. Reword one of the `labels`."
                )

    def _logits(self, state: Array, reading: Reading, gates: Gates | None = None) -> Array:
        firsts = np.array([word[0] for word in self._words])
        found, end = (
            _token_log_probabilities(self._decoder.weights["head"], state, firsts),
            len(reading.ids),
        )
        for number, word in enumerate(self._words):
            if len(word) > 1:
                later = self._decoder.read(np.append(reading.ids, word[:-1]), end, reading, gates)
                values = self._decoder.log_probabilities(
                    later, end + np.arange(len(word) - 1), word[1:]
                )
                found = found.at[number].add(values[: len(word) - 1].sum())
        return found


@jit
def _state_at(states: States, cell: Int[Array, ""]) -> Float[Array, "1 size"]:
    return states[cell][None]


@jit
def _last_open_state(
    states: States,
    gates: Float[Array, " padded"],
    start: Int[Array, ""],
    end: Int[Array, ""],
    blank: Float[Array, " size"],
) -> Float[Array, "1 size"]:
    """Returns the expected state of the last kept token, if each is kept with its gate's chance."""
    places = start + jnp.arange(len(states))

    def keep(before: Array, token: tuple[Array, Array]) -> tuple[Array, None]:
        state, gate = token
        return gate * state + (1 - gate) * before, None

    return jax.lax.scan(keep, blank, (states, jnp.where(places < end, gates[places], 0)))[0][None]


@jit
def _head_logits(head: Any, state: Float[Array, "1 size"]) -> Float[Array, " outputs"]:
    return dense(head, state)[0]


@jit
def _token_log_probabilities(
    head: Any, state: Float[Array, "1 size"], tokens: Int[Array, " labels"]
) -> Float[Array, " labels"]:
    return jax.nn.log_softmax(dense(head, state)[0])[tokens]
