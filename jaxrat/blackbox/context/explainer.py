"""The explainer of a language model's answers, which finds their sources in a context."""

import copy
from typing import Any

import numpy as np

from jaxrat.blackbox.context.answer import LONGEST_ANSWER, Answer, Wording, units_of
from jaxrat.blackbox.context.methods import METHODS, Sources
from jaxrat.blackbox.explainer import Explainer, Settings
from jaxrat.blackbox.predictor import Question
from jaxrat.blackbox.units import MOST_UNITS, Scores
from jaxrat.data.tables.contexts import PASSAGE_BREAK, ContextQuestion, questions_in
from jaxrat.errors import JaxratError
from jaxrat.pretrained.decoders.language_model import LanguageModel
from jaxrat.pretrained.hub import HubModel
from jaxrat.report.explanation import AnswerExplanation, Citation, Span, attach_row

_SOURCE_SHARE = 1 / 3  # A source has at least this share of its sentence's highest score.
_GRADIENT_METHODS = ("gate_path", "search")


class ContextExplainer(Explainer):
    """Explains the answers of one language model by one method."""

    _METHODS = METHODS

    def __init__(self, model: HubModel, prompt: str | None, settings: Settings) -> None:
        self.selection, self.unit, self.max_queries = settings[1:]
        self._warned = set[str]()
        self._choose_method(settings.method or "gate_path")
        Wording.of(prompt, is_chat=False)  # A wrong prompt is refused before the download.
        self._model: Any = LanguageModel(model)
        self._wording = Wording.of(prompt, self._model.tokenizer.is_chat)

    @property
    def labels(self) -> tuple[str, ...]:
        return ()

    def explain(self, texts: Any, target_label: object = None) -> list[Any]:
        if target_label is not None:
            raise JaxratError("`target_label` needs a classifier. Give an `answer` in its place.")
        return [
            attach_row(self._explain_answer(*self._ask(row.input)), row.others)
            for row in questions_in(texts)
        ]

    def _with_method(self, method: str) -> "ContextExplainer":
        (other := copy.copy(self))._choose_method(method)
        return other

    def _choose_method(self, method: str) -> None:
        if method not in METHODS:
            raise JaxratError(
                f"{method} cannot find the sources of an answer. Choose from: {', '.join(METHODS)}."
            )
        self.method = method
        self._most_units(1, 1, 1)

    def _ask(self, asked: ContextQuestion) -> tuple[Answer, Question]:
        """Returns the answer, and the question in the form that the methods take."""
        units = units_of(asked, self.unit)
        answer = Answer(self._model, self._wording, asked)
        if answer.truncated:
            self._warn_once(
                "long",
                f"The answer to {asked.question[:30]!r} was stopped, at {LONGEST_ANSWER} tokens or "
                "at the model's limit. Its explanation is `truncated`, as is any other like it.",
            )
        return answer, Question(units, answer.whole, np.ones(len(answer.whole), bool), 0)

    def _explain_answer(self, answer: Answer, question: Question) -> AnswerExplanation:
        question = self._fit_to_queries(question)
        size = question.units.size
        if size > MOST_UNITS and self.method not in _GRADIENT_METHODS:
            raise JaxratError(
                f"The context has {size:,} {self.unit}s, and {self.method} takes {MOST_UNITS:,}. "
                "Give a larger `unit`, or `max_queries`."
            )
        sources = Sources(np.zeros((len(answer.sentences), size)), np.zeros(size))
        if size and answer.sentences:
            sources = METHODS[self.method].score(answer, question)
        return self._describe(answer, question, sources)

    def _describe(self, answer: Answer, question: Question, found: Sources) -> AnswerExplanation:
        asked, offsets = answer.asked, question.units.offsets.tolist()
        context = asked.context
        ends = np.cumsum([len(passage) + len(PASSAGE_BREAK) for passage in asked.passages])
        passages = ends.searchsorted([start for start, _ in offsets], "right").tolist()
        each = zip(offsets, (found.total + 0.0).tolist(), passages, strict=True)
        spans = [
            Span(start=start, end=end, text=context[start:end], score=score, passage=passage)
            for (start, end), score, passage in each
        ]
        citations = []
        for number, (start, end) in enumerate(answer.sentences):
            gains, needs_context = answer.without_context
            scores = found.by_sentence[number]
            sources = _strongest(scores) if offsets and needs_context[number] else []
            cited = {"sources": sources, "scores": scores[sources].tolist()}
            place = {"start": start, "end": end, "text": answer.text[start:end]}
            citations.append(Citation(place | cited | {"gain": float(gains[number])}))
        return AnswerExplanation(
            context=context,
            question=asked.question,
            answer=answer.text,
            prompt=answer.prompt,
            log_probability=float(answer.whole.sum()),
            spans=spans,
            citations=citations,
            truncated=answer.truncated,
            commit=self._model.commit,
        )


def _strongest(scores: Scores) -> list[int]:
    """Returns the units that score near the best one, in order of their scores."""
    ranked = np.argsort(-scores, kind="stable")
    return ranked[scores[ranked] >= _SOURCE_SHARE * scores.max()].tolist()
