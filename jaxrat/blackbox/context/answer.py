"""A language model's answer to one question, as a model that the explainers can ask about."""

import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxrat.blackbox.predictor import Outputs, WrappedModel
from jaxrat.blackbox.units import UNITS, Sides, SplitText, merge_spans, split_words
from jaxrat.core.examples import Span
from jaxrat.data.tables.contexts import PASSAGE_BREAK, ContextQuestion
from jaxrat.errors import JaxratError
from jaxrat.pretrained.decoders.chat import Prompt, Tokens
from jaxrat.pretrained.decoders.language_model import LanguageModel, gate_gradient
from jaxrat.pretrained.decoders.network import Gates, Reading, count_shared, pad

LONGEST_ANSWER = 256  # A model writes at most this many tokens.
_LEAST_GAIN = math.log(10)  # A sentence needs a context that makes it ten times as likely.
_FIELDS = re.compile(r"\{(context|question)\}")
_USUAL_PROMPT = "Context: {context}\n\nQuestion: {question}"

SentenceScores = Float[np.ndarray, "sentences units"]


class Wording(NamedTuple):
    """The words before and after the context in the user's message. Both may have {question}."""

    before: str
    after: str

    @classmethod
    def of(cls, prompt: str | None, is_chat: bool) -> "Wording":
        prompt = prompt or _USUAL_PROMPT + ("" if is_chat else "\n\nAnswer:")
        fields = _FIELDS.findall(prompt)
        if fields.count("context") != 1 or "question" not in fields:
            raise JaxratError(
                "`prompt` must have {question}, and {context} once. To classify texts, give it "
                "{text}, and give `labels`."
            )
        return cls(*prompt.split("{context}"))

    def message(self, context: str, question: str) -> tuple[str, int]:
        """Returns the message, and where the context starts in it."""
        before, after = (each.replace("{question}", question) for each in self)
        return before + context + after, len(before)


class WithoutContext(NamedTuple):
    """What the context adds to each sentence's log-probability, and whether the sentence needs it.

    A sentence does not if the model would say it anyway, or if the context adds little to it.
    """

    gains: Float[np.ndarray, " sentences"]
    needs_context: Bool[np.ndarray, " sentences"]


class _Copy(NamedTuple):
    """A prompt with its answer. The context is at `context`, and the answer's tokens at `first`."""

    prompt: Prompt
    tokens: Tokens
    context: Span
    first: int


class Answer(WrappedModel):
    """Gives the log-probability of each sentence of one answer, from any copy of its context.

    Attributes:
        text: The answer, as it follows the `prompt`.
        truncated: Whether the model was stopped before it had finished writing.
        sentences: Where each sentence is in the `text`.
        whole: Each sentence's log-probability, given the whole context.
    """

    label_type = "number"

    def __init__(self, model: LanguageModel, wording: Wording, asked: ContextQuestion) -> None:
        self.name, self._model, self._wording, self.asked = model.name, model, wording, asked
        self.text, self.truncated, past = "", False, None
        opening = self._copy(asked.context)
        self.prompt = opening.prompt.text
        if asked.answer is None:
            self.text, self.truncated, past = self._write(opening)
            # An answer may be read as more tokens than were written, and then not fit.
            while len(self._copy(asked.context).tokens.ids) > model.decoder.sizes.positions:
                self.text, self.truncated = self.text[:-1], True
        else:
            self.text = model.tokenizer.continuation(self.prompt, asked.answer)
        self.sentences = _sentences_of(self.text)
        self.labels = tuple(map(str, range(len(self.sentences))))
        self._copy_of_all = copy = self._copy(asked.context)
        model.require_room(len(copy.tokens.ids), "The context, question and answer have")
        self._reading: Reading | None = past
        self._latest: Reading | None = None
        self._known: dict[int, np.ndarray] = {}
        self.whole = np.zeros(0)
        if self.sentences:
            values, self._reading = model.score(copy.tokens.ids, copy.first, past)
            whole = self._membership(copy) @ np.asarray(values, float)
            [self.whole] = self._require_finite(whole[None], [(asked.question,)])

    @functools.cached_property
    def without_context(self) -> WithoutContext:
        empty = self._copy("")
        values, reading = self._model.score(empty.tokens.ids, empty.first, self._reading)
        membership, said = self._membership(empty), empty.tokens.ids[empty.first :]
        likeliest = self._model.decoder.likeliest(reading, empty.first - 1 + np.arange(len(said)))
        differs = (membership @ pad(likeliest != said, 0.0)) > 0
        gains = self.whole - membership @ np.asarray(values, float)
        return WithoutContext(gains, differs & (gains >= _LEAST_GAIN))

    def gate_slopes(self, units: SplitText, gates: SentenceScores) -> SentenceScores:
        """Returns the answer's gradient in each sentence's gate on each unit.

        A gate acts on the attention that is paid to the unit while the sentence is predicted. The
        question counts with the first sentence. The context's keys and values come from the cache,
        so a gradient costs less than reading the context, however many sentences there are.
        """
        copy = self._copy_of_all
        ids, owners, membership = (
            copy.tokens.ids,
            _owners(copy, units.offsets),
            self._membership(copy),
        )
        inside = owners >= 0
        if not inside.any():
            return np.zeros(gates.shape)
        rows = np.append(np.zeros(copy.first - 1, int), membership.argmax(0))
        after = int(np.flatnonzero(inside)[-1]) + 1

        def score(values: Array) -> Array:
            return self._model.score(ids, copy.first, self._reading, Gates(values, rows), after)[0]

        slopes = gate_gradient(
            score, np.where(inside, gates[:, owners], 1), lambda _: membership.sum(0)
        )
        return np.array([np.bincount(owners[inside], row[inside], units.size) for row in slopes])

    def forget_copies(self) -> None:
        """Forgets the copies that were read, so that the next method pays for those it needs."""
        self._known.clear()

    def _outputs(self, batch: list[Sides]) -> Outputs:
        for (context,) in batch:
            if hash(context) not in self._known:
                copy = self._copy(context)
                self._known[hash(context)] = self._membership(copy) @ self._score(copy)
        return np.array([self._known[hash(context)] for (context,) in batch])

    def _score(self, copy: _Copy) -> Float[np.ndarray, " padded"]:
        """Returns each answer token's log-probability.

        The start that the copy shares with the whole context, or with the last copy, is not reread.
        """
        self._model.require_room(len(copy.tokens.ids) - 1, "A copy of the context has")
        ids, pasts = copy.tokens.ids, filter(None, (self._reading, self._latest))
        past = max(pasts, key=lambda each: count_shared(ids, each.ids))
        values, self._latest = self._model.score(ids, copy.first, past)
        return np.asarray(values, float)

    def _copy(self, context: str) -> _Copy:
        message, start = self._wording.message(context, self.asked.question)
        tokens = self._model.tokenizer.encode(
            prompt := self._model.tokenizer.prompt(message), self.text
        )
        first = int(np.count_nonzero(tokens.spans[:, 1] <= len(prompt.text)))
        start += prompt.shift
        return _Copy(prompt, tokens, (start, start + len(context)), first)

    def _membership(self, copy: _Copy) -> Float[np.ndarray, "sentences padded"]:
        """Returns 1 where a token of the answer is in a sentence. Space joins the next sentence."""
        starts = copy.tokens.spans[copy.first :, 0] - len(copy.prompt.text)
        ends = [end for _, end in self.sentences[:-1]]
        return pad(np.eye(len(self.sentences))[np.searchsorted(ends, starts, "right")], 0.0).T

    def _write(self, opening: _Copy) -> tuple[str, bool, Reading]:
        """Returns the greedy answer, whether it was cut short, and the reading of the prompt."""
        model, ids = self._model, opening.tokens.ids
        model.require_room(len(ids) + 1, "The context, question and the start of an answer have")
        reading = model.decoder.read(ids, 0)
        written, text = list[int](), ""
        most = min(LONGEST_ANSWER, model.decoder.sizes.positions - len(ids))
        for token in itertools.islice(model.decoder.write(reading), most):
            if token in model.tokenizer.stops:
                return text, False, reading
            written.append(token)
            text = model.tokenizer.decode(ids, written)
            # A model with no chat template goes on to invent more questions.
            if not model.tokenizer.is_chat and (line := re.match(r"\s*\S.*(?=\n)", text)):
                return line[0], False, reading
        return text, True, reading


def units_of(asked: ContextQuestion, unit: str) -> SplitText:
    """Splits the context into units, none of which spans two passages."""
    spans, start = list[Span](), 0
    for passage in asked.passages:
        words = split_words((passage,))
        if words.truncated:
            raise JaxratError(f"A passage has over {words.size:,} words. Shorten it.")
        whole = unit == "passage" and len(asked.passages) > 1
        numbers = [0] * words.size if whole else UNITS[unit](passage, words.spans[0])
        spans += [(a + start, b + start) for a, b in merge_spans(words.spans[0], numbers)]
        start += len(passage) + len(PASSAGE_BREAK)
    return SplitText((asked.context,), (spans,), (len(asked.context),))


def _sentences_of(answer: str) -> Sequence[Span]:
    [words] = split_words((answer,)).spans
    return merge_spans(words, UNITS["sentence"](answer, words))


def _owners(copy: _Copy, offsets: Int[np.ndarray, "units 2"]) -> Int[np.ndarray, " tokens"]:
    """Returns each token's unit, or -1 outside the context. White space goes with the next unit."""
    starts, ends = (copy.tokens.spans - copy.context[0]).T
    owners = offsets[:, 1].searchsorted(starts, "right")
    return np.where((ends > offsets[0, 0]) & (owners < len(offsets)), owners, -1)
