"""The full-text baseline: the predictor alone, reading every word."""

from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxrat.core.batch import Batch
from jaxrat.core.method import (
    EMBEDDINGS,
    Extra,
    Info,
    Method,
    Output,
    Params,
    Problem,
    Recipe,
    Stage,
    Update,
    task_loss,
)
from jaxrat.families import classifier
from jaxrat.families.classifier import ClassifierConfig
from jaxrat.families.training import make_optimizer, trained_players


def full(config: ClassifierConfig, problem: Problem) -> Method:
    encoding, predictor = config.encoding(problem), classifier.make_predictor(config, problem)

    def init(key: PRNGKeyArray, batch: Batch) -> tuple[Params, Extra]:
        vectors = classifier.blank_vectors(encoding, problem, batch)
        return {"predictor": predictor.init(key, vectors, batch)}, {}

    def predict(
        params: Params,
        batch: Batch,
        gates: Float[Array, "texts units"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "texts classes"]:
        vectors = encoding.embed(params[EMBEDDINGS], batch)
        return predictor.apply(params["predictor"], vectors, batch, gates, key)

    def loss(
        params: Params, extra: Extra, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> tuple[Float[Array, ""], tuple[Extra, Info]]:
        error = task_loss(predict(params, batch, key=key), batch)
        return error, (extra, {"loss": error})

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        everything = batch.valid.astype(float)
        return Output(predict(params, batch), gates=everything, scores=everything)

    players = trained_players(config, "predictor")
    update = Update(players, loss, make_optimizer(config, problem))
    stage = Stage("train", (update,), config.epochs, average_decay=config.average_decay)
    return Method(init, (stage,), explain, predict)


RECIPE = Recipe(
    ClassifierConfig,
    full,
    {
        "default toy": classifier.TOY,
        "default beer": classifier.LONG,
        "default movies": classifier.LONG,
        "default beer_rating": classifier.LONG,
        "paper": classifier.PAPER,
        "paper beer_rating": classifier.PAPER_BEER,
    },
)
