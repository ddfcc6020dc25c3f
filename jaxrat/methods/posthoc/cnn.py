"""The black boxes of Bai et al. (2021), tables 6 and 7: one CNN for texts, and one for images."""

from jaxrat.core.batch import Batch
from jaxrat.core.method import EMBEDDINGS, Method, Output, Problem, Recipe, task_losses
from jaxrat.core.types import Extra, Key, Logits, Params
from jaxrat.methods.posthoc.shared import L2X_VECTORS, blank_table, make_cnn
from jaxrat.methods.training import TrainingConfig, make_stage, trained_players
from jaxrat.objectives.objective import supervised_objective


def cnn(config: TrainingConfig, problem: Problem) -> Method:
    network = make_cnn(config.hidden_size, config.dropout, problem, config.precision)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        return {"predictor": network.init(key, blank_table(problem), batch, None)}, {}

    def predict(params: Params, batch: Batch, key: Key | None = None) -> Logits:
        return network.apply(params["predictor"], params[EMBEDDINGS], batch, None, key)

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        everything = batch.valid.astype(float)
        return Output(predict(params, batch), gates=everything, scores=everything)

    players = trained_players(config, "predictor")
    stage = make_stage(config, problem, supervised_objective(predict, task_losses), players)
    return Method(init, (stage,), explain)


_COMMON = {"average_decay": 0.0, "weight_decay": 0.0}
RECIPE = Recipe(
    TrainingConfig,
    cnn,
    {
        "": _COMMON | L2X_VECTORS,
        "texts": {"hidden_size": 250, "dropout": 0.2, "batch_size": 40, "epochs": 3},
        "images": {"hidden_size": 128, "dropout": 0.5, "batch_size": 64, "epochs": 4},
        "default texts": {"learning_rate": 5e-3},
        "default images": {"learning_rate": 2e-3},
        "default toy": {"hidden_size": 32},
        "paper": {"learning_rate": 1e-3, "schedule": "constant", "epochs": 5},
    },
    regression=False,
)
