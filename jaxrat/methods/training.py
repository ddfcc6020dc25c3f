"""The hyperparameters that every method has, and the optimizer that they build."""

import dataclasses

import optax

from jaxrat.core.method import EMBEDDINGS, Problem, Stage, Update
from jaxrat.core.options import BELOW_ONE, NOT_NEGATIVE, POSITIVE, Options, one_of, option
from jaxrat.core.plateau import halve_on_plateau
from jaxrat.nets.network import PRECISIONS
from jaxrat.objectives.objective import Objective, as_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig(Options):
    """The options of every method that learns."""

    epochs: int = option(7, "Passes over the training split.", POSITIVE)
    batch_size: int = option(25, "Texts in a training batch.", POSITIVE)
    learning_rate: float = option(3e-3, "Adam's first learning rate.", POSITIVE)
    schedule: str = option(
        "cosine",
        "How the learning rate falls. `plateau` halves it when the dev loss stalls, and "
        "`exponential` takes off 3% an epoch. `warm` rises for a tenth of the steps, and then is "
        "`cosine`.",
        one_of(["cosine", "warm", "plateau", "exponential", "constant"]),
    )
    weight_decay: float = option(1e-6, "L2 weight, added to the gradient.", NOT_NEGATIVE)
    clip_norm: float = option(5.0, "Largest global norm of a gradient. 0: any.", NOT_NEGATIVE)
    average_decay: float = option(
        0.998, "Decay of the weights' moving average, which is what predicts. 0: none.", BELOW_ONE
    )
    hidden_size: int = option(
        150, "Size of an encoder's state in each direction, or of a layer.", POSITIVE
    )
    dropout: float = option(0.5, "Dropout on word vectors and before the output.", BELOW_ONE)
    train_embeddings: bool = option(
        False, "Whether the word vectors learn too. They do with `embeddings='random'`."
    )
    precision: str = option(
        "float32",
        "What the networks compute in. Weights, samplers, losses and multipliers stay in float32.",
        one_of(PRECISIONS),
    )

    def pretrained(self) -> str | None:
        """The model whose weights the encoders start from."""
        return None

    def tuned(self) -> int | None:
        """How many of that model's top layers learn, or None if all of its weights do."""
        return None

    def passage(self) -> str | None:
        """What a linear predictor reads at a time: a phrase, a sentence or the text."""
        return None

    def marks_weight(self) -> float:
        """How much people's marked words count in the loss."""
        return 0.0


def make_optimizer(config: TrainingConfig, problem: Problem) -> optax.GradientTransformation:
    """Adam with PyTorch's weight decay, which joins the gradient after clipping. Not AdamW."""
    first, epoch = config.learning_rate, problem.steps_per_epoch
    rate: optax.ScalarOrSchedule = first
    if config.schedule == "cosine":
        rate = optax.cosine_decay_schedule(first, config.epochs * epoch)
    if config.schedule == "warm":
        steps = config.epochs * epoch
        rate = optax.warmup_cosine_decay_schedule(first / 100, first, steps // 10, steps)
    if config.schedule == "exponential":  # HardKuma's authors go from 4e-4 down to 5e-5.
        rate = optax.exponential_decay(first, epoch, 0.97, staircase=True, end_value=first / 8)
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.add_decayed_weights(config.weight_decay),
        optax.adam(rate),
        halve_on_plateau() if config.schedule == "plateau" else optax.identity(),
    )


def make_stage(
    config: TrainingConfig, problem: Problem, objective: Objective, players: tuple[str, ...]
) -> Stage:
    """The stage `train`, in which one update on the objective moves the players."""
    update = Update(players, as_loss(objective), make_optimizer(config, problem))
    return train_stage(config, update)


def train_stage(config: TrainingConfig, *updates: Update) -> Stage:
    return Stage("train", updates, config.epochs, average_decay=config.average_decay)


def trained_players(config: TrainingConfig, *players: str) -> tuple[str, ...]:
    """The players, and the word vectors too under `train_embeddings`."""
    return (*players, EMBEDDINGS) if config.train_embeddings else players
