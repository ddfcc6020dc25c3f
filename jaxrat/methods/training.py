"""The hyperparameters that every method has, and the optimizer that they build."""

import dataclasses

import optax

from jaxrat.core.method import EMBEDDINGS, Problem, Stage, Update
from jaxrat.core.options import BELOW_ONE, NOT_NEGATIVE, POSITIVE, check_config, one_of, option
from jaxrat.core.plateau import halve_on_plateau
from jaxrat.nets.network import PRECISIONS
from jaxrat.objectives.objective import Objective, as_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The options of every method that learns."""

    epochs: int = option(7, "The number of passes over the training split.", POSITIVE)
    batch_size: int = option(25, "The number of examples in a training batch.", POSITIVE)
    learning_rate: float = option(3e-3, "Adam's initial learning rate.", POSITIVE)
    schedule: str = option(
        "cosine",
        "How the learning rate falls. `plateau` halves it when the dev loss stalls, and "
        "`exponential` takes off 3% an epoch. `warm` rises for a tenth of the steps, and then is "
        "`cosine`.",
        one_of(["cosine", "warm", "plateau", "exponential", "constant"]),
    )
    weight_decay: float = option(
        1e-6, "The weight of an L2 penalty on the parameters.", NOT_NEGATIVE
    )
    clip_norm: float = option(
        5.0, "The largest global norm of a gradient. 0 sets no limit.", NOT_NEGATIVE
    )
    average_decay: float = option(
        0.998,
        "The decay of a moving average of the weights, which then predicts. 0 keeps no average.",
        BELOW_ONE,
    )
    hidden_size: int = option(
        150, "The size of a hidden layer, or of an encoder's state in each direction.", POSITIVE
    )
    dropout: float = option(
        0.5, "The dropout rate on word vectors and before the output.", BELOW_ONE
    )
    train_embeddings: bool = option(
        False, "Whether the word vectors learn too. They do with `embeddings='random'`."
    )
    precision: str = option(
        "float32",
        "What the networks compute in. Weights, samplers, losses and multipliers stay in float32.",
        one_of(PRECISIONS),
    )

    def __post_init__(self) -> None:
        check_config(self)


def make_optimizer(config: TrainingConfig, problem: Problem) -> optax.GradientTransformation:
    """Returns Adam with PyTorch's weight decay, which joins the clipped gradient.

    It is not AdamW.
    """
    return stage_optimizer(config, problem, config.epochs, config.schedule)


def stage_optimizer(
    config: TrainingConfig, problem: Problem, epochs: int, schedule: str, factor: float = 1.0
) -> optax.GradientTransformation:
    """Returns the optimizer for a stage with other epochs, another schedule or a scaled rate."""
    first, epoch = factor * config.learning_rate, problem.steps_per_epoch
    rate: optax.ScalarOrSchedule = first
    if schedule == "cosine":
        rate = optax.cosine_decay_schedule(first, epochs * epoch)
    if schedule == "warm":
        steps = epochs * epoch
        rate = optax.warmup_cosine_decay_schedule(first / 100, first, steps // 10, steps)
    if schedule == "exponential":  # HardKuma's authors go from 4e-4 down to 5e-5.
        rate = optax.exponential_decay(first, epoch, 0.97, staircase=True, end_value=first / 8)
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.add_decayed_weights(config.weight_decay),
        optax.adam(rate),
        halve_on_plateau() if schedule == "plateau" else optax.identity(),
    )


def make_stage(
    config: TrainingConfig, problem: Problem, objective: Objective, players: tuple[str, ...]
) -> Stage:
    """Returns the stage `train`, in which one update on the objective moves the players."""
    update = Update(players, as_loss(objective), make_optimizer(config, problem))
    return train_stage(config, update)


def train_stage(config: TrainingConfig, *updates: Update) -> Stage:
    return Stage("train", updates, config.epochs, average_decay=config.average_decay)


def trained_players(config: TrainingConfig, *players: str) -> tuple[str, ...]:
    """Returns the players' names, and under `train_embeddings` the word vectors' name too."""
    return (*players, EMBEDDINGS) if config.train_embeddings else players
