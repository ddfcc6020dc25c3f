"""The full-text baseline of the phrase recipe: the same predictor, reading a text all at once."""

import dataclasses

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Output, Problem, Recipe, VotedOutput
from jaxrat.core.options import Needs, never, rules
from jaxrat.core.targets import SeveralLabels
from jaxrat.core.types import Extra, Params
from jaxrat.methods.linear.predictor import LinearConfig, LinearPredictor


@dataclasses.dataclass(frozen=True, kw_only=True)
class WholeTextConfig(LinearConfig):
    RULES = rules(Needs(never("`linear=False`"), ["hidden_size", "schedule", "average_decay"]))


def whole_text(config: WholeTextConfig, problem: Problem) -> Method:
    predictor = LinearPredictor(config, problem)

    def explain(params: Params, extra: Extra, batch: Batch) -> Output | VotedOutput:
        states = predictor.states(params, batch)
        logits, votes = predictor.answer(params, batch, batch.valid, states)
        everything = 1.0 * batch.valid
        if isinstance(problem.target, SeveralLabels):  # Each label gets a highlight from the votes.
            return VotedOutput(logits, everything, everything, votes)
        return Output(logits, everything, everything)

    return Method(
        lambda key, batch: (predictor.init(), {}),
        (predictor.stage("train", config.epochs),),
        explain,
        predictor.predict,
        fitted=predictor.fitted,
        word_states=predictor.encoded,
    )


RECIPE = Recipe(WholeTextConfig, whole_text)
