"""The full-text baseline: the predictor alone, reading every word."""

from jaxrat.core.batch import Batch
from jaxrat.core.method import Method, Output, Problem, Recipe, task_losses
from jaxrat.core.types import Extra, Key, Logits, Params, PerUnit
from jaxrat.methods import classifier, presets
from jaxrat.methods.training import make_stage, trained_players
from jaxrat.objectives.objective import supervised_objective


def full(config: classifier.ClassifierConfig, problem: Problem) -> Method:
    encoding = classifier.make_encoding(config, problem)
    predictor = classifier.make_predictor(config, problem)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        vectors = classifier.blank_vectors(encoding, problem, batch)
        return {"predictor": predictor.init(key, vectors, batch)}, {}

    def predict(
        params: Params, batch: Batch, gates: PerUnit | None, key: Key | None = None
    ) -> Logits:
        vectors = encoding.embed(params, batch)
        return predictor.apply(params["predictor"], vectors, batch, gates, key)

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        everything = batch.valid.astype(float)
        return Output(predict(params, batch, None), gates=everything, scores=everything)

    def predict_from_all(params: Params, batch: Batch, key: Key) -> Logits:
        return predict(params, batch, None, key)

    objective = supervised_objective(predict_from_all, task_losses)
    stage = make_stage(config, problem, objective, trained_players(config, "predictor"))
    return Method(init, (stage,), explain, predict)


RECIPE = Recipe(
    classifier.ClassifierConfig,
    full,
    {
        "default toy": presets.TOY,
        "default sst": presets.SST,
        "default beer": presets.LONG,
        "default movies": presets.LONG,
        "default beer_rating": presets.LONG,
        "paper": presets.BASTINGS,
        **presets.on_beer("paper", presets.BASTINGS_BEER),
    },
)
