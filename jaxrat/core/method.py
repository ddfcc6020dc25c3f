"""A method is data: what to initialise, which updates to run, and how to explain."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrat.core.batch import Batch
from jaxrat.core.examples import Example
from jaxrat.core.targets import Classes, Target, target_of
from jaxrat.core.types import Extra, Info, Key, Loss, Params, Shift

# The player that the trainer adds to every method: the table of word vectors.
EMBEDDINGS = "embeddings"
# The player that holds the weights of a pretrained encoder that do not learn.
FROZEN = "frozen"
# The player that holds a linear predictor's `NgramTable`.
NGRAMS = "ngrams"
# Beside a constrained statistic NAME, a step reports NAME + GAP: how far it is from its target.
GAP = "_gap"


class Architecture(NamedTuple):
    """The sizes of a pretrained transformer. Its `family` knows what the `settings` mean.

    `projected_size` is the width of its embeddings, if it projects them to the states' `size`.
    Run folders store these fields, so the default of a new field must suit the runs that lack it.
    """

    size: int
    layers: int
    heads: int
    inner_size: int
    positions: int
    epsilon: float = 1e-12
    family: str = "bert"
    pooling: str = "mean"
    settings: tuple[float, ...] = ()
    activation: str = "gelu"
    projected_size: int | None = None

    @property
    def table_size(self) -> int:
        return self.projected_size or self.size


class Problem(NamedTuple):
    """The sizes of the data, for building a method. It has a logit for each class, or each rating.

    The table of word vectors has `rows`, and its entries have the standard `deviation`. `shares`
    are the classes' shares of the training split. `image` is the height, width and channels, if the
    units are pixels. `ngrams` is the shape of the n-grams' weights, under a linear predictor.
    """

    logits: int
    embedding_size: int
    steps_per_epoch: int
    rows: int = 0
    deviation: float = 1.0
    pretrained: Architecture | None = None
    image: tuple[int, int, int] | None = None
    shares: tuple[float, ...] = ()
    ngrams: tuple[int, int] = (0, 0)
    target: Target = Classes()


Answers = Float[np.ndarray, "answers classes"]
Copies = Sequence[Bool[np.ndarray, "copies units"]]  # Each example's masks of the shown units.
Importance = Sequence[Float[np.ndarray, " units"]]


class Probe(Protocol):
    def __call__(self, copies: Copies | None = None) -> Answers:
        """Returns the probabilities for each whole example, or for each masked copy of each."""


class BlackBox(Protocol):
    """A model that is being explained."""

    def on(self, examples: Sequence[Example]) -> Probe: ...

    def saliency(self, examples: Sequence[Example], times_input: bool) -> Importance:
        """Returns each unit's summed absolute gradients of the predicted class's log-odds."""


Attribute = Callable[[BlackBox, Sequence[Example], int], Importance]  # The int is a seed.


class Output(NamedTuple):
    """A deterministic prediction.

    In a pair, a unit is a cell: a word of the premise, and one of the hypothesis.

    Attributes:
        logits: One for each class.
        gates: A unit is selected if its gate is above 0.
        scores: How much each unit is wanted, from 0 to 1.
    """

    logits: Float[Array, "texts classes"]
    gates: Float[Array, "texts *units"]
    scores: Float[Array, "texts *units"]


class VotedOutput(NamedTuple):
    """An `Output` of a linear predictor. `votes` are what each unit adds to each logit."""

    logits: Float[Array, "texts classes"]
    gates: Float[Array, "texts units"]
    scores: Float[Array, "texts units"]
    votes: Float[Array, "texts units classes"]


class Attended(NamedTuple):
    """An attention model's prediction, and the attention that it rests on."""

    logits: Float[Array, "texts classes"]
    attention: Float[Array, "texts units"]


LearningRateFactors = Callable[[Info], Mapping[str, ArrayLike]]


class Update(NamedTuple):
    """One gradient step on `loss(params, extra, batch, key, step)`. Only `players` move.

    `learning_rate_factors` maps the scalars that the loss reported to a factor for each player.
    """

    players: tuple[str, ...]
    loss: Loss
    optimizer: optax.GradientTransformation
    learning_rate_factors: LearningRateFactors = lambda info: {}


class Stage(NamedTuple):
    """Epochs in which `updates` run in order on each batch.

    A stage starts from the previous stage's best checkpoint, passed through `enter`. If `selection`
    is set, only an epoch whose dev masks meet it can be the best. With an `average_decay`, a moving
    average of the weights is scored and kept.

    A stage that trains the predictor on fixed gates gives them as `pretraining_gates`, and is
    scored on dev under them. In such a stage, or with `last`, the last epoch counts as the best.
    With `by_loss`, the epoch with the lowest dev loss does.
    """

    name: str
    updates: tuple[Update, ...]
    epochs: int
    selection: float | None = None
    average_decay: float = 0.0
    enter: Callable[[Params, Extra, Key], tuple[Params, Extra]] | None = None
    pretraining_gates: Callable[[Batch], Float[Array, "texts units"] | None] | None = None
    last: bool = False
    by_loss: bool = False


class ThresholdRule(NamedTuple):
    """How dev sets the threshold, where the last stage has no `selection` to meet.

    The threshold keeps about that many `units` of a text. If this loses more than `cost` of dev's
    score, it keeps a larger share, up to `most`. With `marks`, it is instead the threshold that
    agrees best with the gold rationales.
    """

    most: float = 1.0
    cost: float = 0.0
    marks: bool = False
    units: float = 1.0


class Method(NamedTuple):
    """What the trainer runs, and what a finished run predicts with.

    Attributes:
        init: Returns the first parameters of each player, and the first `extra`.
        stages: The stages of training, which run in order.
        explain: Returns the deterministic prediction.
        predict: Returns the logits under given gates.
        calibrates: Whether `extra["threshold"]`, which a kept unit's score exceeds, is set on dev
            after each epoch, so that masks meet the last stage's `selection`. If `extra` has a
            `gain` and a `shift` for the logits, dev sets those to match the whole text's logits.
        prepare: Sets `extra` from the word vectors and the training ids, before the first step.
        attend: Replaces `predict` in a model that reads every word. A student keeps its
            teacher's parameters in `extra["teacher"]`.
        attribute: Asks a black box about each training example, for `batch.importance`. If the
            method has no stages, it asks about each example to be explained.
        threshold: The rule for a method that `calibrates`, and promises no rate.
        fitted: Returns the parameters that are fitted to the first batch.
        word_states: Returns a frozen encoder's state for each word. Training computes them once,
            and passes them back in `batch.frozen`, with one row for each word.
    """

    init: Callable[[Key, Batch], tuple[Params, Extra]]
    stages: tuple[Stage, ...]
    explain: Callable[[Params, Extra, Batch], Any]
    predict: Callable[[Params, Batch, Float[Array, "texts units"]], Array] | None = None
    calibrates: bool = False
    prepare: Callable[[Extra, np.ndarray, np.ndarray], Extra] | None = None
    attend: Callable[[Params, Batch, Shift | None], Attended] | None = None
    attribute: Attribute | None = None
    threshold: ThresholdRule = ThresholdRule()
    fitted: Callable[[Params, Batch], Params] | None = None
    word_states: Callable[[Params, Batch], Float[Array, "steps rows size"]] | None = None


class Recipe(NamedTuple):
    """A method's entry in the registry: its config, its builder and its presets.

    `layers` are the presets: overrides of the config's defaults, in order. Overrides apply if each
    word of their key is the run's preset, task, kind, aspect or unit. So "" always applies, and
    "paper beer" needs both. The word "pretrained" holds with an `hf:` encoder.
    `regression` is whether the method can predict ratings too.
    """

    config: type[Any]
    build: Callable[[Any, Problem], Method]
    layers: Mapping[str, Mapping[str, Any]] = {}
    regression: bool = True


def task_losses(logits: Float[Array, "texts classes"], batch: Batch) -> Float[Array, " texts"]:
    """Returns each text's cross-entropy, or its ratings' mean squared error after a sigmoid."""
    return target_of(batch.labels).losses(logits, batch.labels)


def task_loss(logits: Float[Array, "texts classes"], batch: Batch) -> Float[Array, ""]:
    """Returns the batch's mean cross-entropy, or its mean squared error on ratings."""
    return batch.mean(task_losses(logits, batch))
