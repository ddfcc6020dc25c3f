"""What L2X, VIBI and AIL share: an explainer, and an approximator that mimics the black box."""

import dataclasses
import functools

import jax
from jaxtyping import Array, Bool, Float

from jaxrat import samplers
from jaxrat.core.batch import Batch, Units, units_of
from jaxrat.core.method import EMBEDDINGS, Problem
from jaxrat.core.options import POSITIVE, one_of, option
from jaxrat.core.types import Key, Logits, Params, PerUnit
from jaxrat.methods.posthoc import shared as posthoc
from jaxrat.methods.rationale.options import temperature_option
from jaxrat.nets.classifiers import BagOfWords, PixelPerceptron
from jaxrat.nets.network import as_network
from jaxrat.objectives.l2x import concrete_max, l2x_loss
from jaxrat.objectives.objective import Outputs


@dataclasses.dataclass(frozen=True, kw_only=True)
class ApproximatingConfig(posthoc.ExplainerConfig):
    temperature: float = temperature_option()
    relaxation: str = option(
        "max",
        "The relaxed mask: L2X's `max` of k Gumbel-softmax draws, or one whose `sum` is k.",
        one_of(["max", "sum"]),
    )
    approximator: str = option(
        "simple",
        "What mimics the black box: one `simple` layer over the kept units, or a `cnn`.",
        one_of(["simple", "cnn"]),
    )
    approximator_size: int = option(64, "The size of the approximator's layers.", POSITIVE)
    target: str = option(
        "class",
        "What the approximator learns: the black box's `class`, or its `probabilities`.",
        one_of(["class", "probabilities"]),
    )
    softening: float = option(
        1.0,
        "A temperature on the approximator's logits in the explainer's loss. Above 1, the "
        "explainer goes on learning when the approximator is already confident.",
        POSITIVE,
    )


class Approximating:
    """The explainer is the selector, and the approximator is the predictor.

    If word vectors learn, the approximator has its own.
    """

    units = staticmethod(functools.partial(units_of, unit="word"))

    def __init__(
        self, config: ApproximatingConfig, problem: Problem, queries: bool, slopes: bool = False
    ) -> None:
        self.explainer = posthoc.Explainer(config, problem, queries, slopes)
        size, classes = config.approximator_size, problem.logits
        if config.approximator == "cnn":
            # Dropout would spoil its calibration.
            self._network = posthoc.make_cnn(size, 0.0, problem, config.precision)
        elif problem.image:
            self._network = as_network(PixelPerceptron(size, classes), config.precision)
        else:
            self._network = as_network(BagOfWords(size, classes, config.k), config.precision)
        self._config, self._problem = config, problem

    def init_approximator(self, key: Key, batch: Batch) -> Params:
        (network_key, table_key), table = jax.random.split(key), posthoc.blank_table(self._problem)
        own = {"network": self._network.init(network_key, table, batch, batch.valid * 1.0)}
        if self._config.train_embeddings:
            own["table"] = 0.05 * jax.random.normal(table_key, table.shape)
        return own

    def relax(self, key: Key, logits: PerUnit, valid: Bool[Array, "texts units"]) -> PerUnit:
        """Draws a relaxed mask of k units."""
        relax = concrete_max if self._config.relaxation == "max" else samplers.relaxed_top_k
        return relax(key, logits, self._config.k, self._config.temperature, valid)

    def select(self, params: Params, units: Units, key: Key | None = None) -> Outputs:
        return self.explainer.logits(params, units.batch)[..., None]

    def predict(
        self, params: Params, batch: Batch, gates: PerUnit, key: Key | None = None
    ) -> Logits:
        own = params["approximator"]
        return self._network.apply(
            own["network"], own.get("table", params[EMBEDDINGS]), batch, gates
        )

    def targets(self, batch: Batch) -> Float[Array, "texts classes"]:
        assert batch.answers is not None
        classes = jax.nn.one_hot(batch.labels, batch.answers.shape[-1])
        return classes if self._config.target == "class" else batch.answers

    def task_loss(self, logits: Logits, batch: Batch) -> Float[Array, " texts"]:
        return l2x_loss(logits, self.targets(batch))


OVERRIDES = posthoc.OVERRIDES | {
    "": posthoc.OVERRIDES[""] | {"temperature": 0.5},
    "paper": posthoc.OVERRIDES["paper"] | {"approximator_size": 250, "target": "probabilities"},
    "default images": posthoc.OVERRIDES["default images"]
    | {"relaxation": "sum", "temperature": 2.0, "softening": 4.0},
}
