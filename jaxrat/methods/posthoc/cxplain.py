"""CXPlain (Schwab and Karlen, NeurIPS 2019): learns what hiding each unit costs the black box."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxrat.core.batch import Batch
from jaxrat.core.examples import Example
from jaxrat.core.method import BlackBox, Importance, Method, Problem, Recipe
from jaxrat.core.types import Extra, Key, Params, Step
from jaxrat.methods.posthoc import shared as posthoc
from jaxrat.methods.training import make_stage, trained_players
from jaxrat.objectives.objective import Terms

_EPSILON = 1e-7


@dataclasses.dataclass(frozen=True, kw_only=True)
class CXPlainConfig(posthoc.ExplainerConfig):
    sample: int = posthoc.sample_option()


def omega(black_box: BlackBox, examples: Sequence[Example], seed: int) -> Importance:
    """Returns each unit's share of the rises in the true label's loss, as one unit is hidden."""
    found = []
    for example in examples:
        assert isinstance(example.label, int)
        masks = ~np.eye(example.size + 1, example.size, -1, dtype=bool)  # The first hides none.
        losses = -np.log(np.maximum(black_box.on([example])([masks])[:, example.label], 1e-30))
        delta = np.maximum(losses[1:] - losses[0], _EPSILON)
        found.append(delta / delta.sum())
    return found


def cxplain(config: CXPlainConfig, problem: Problem) -> Method:
    explainer = posthoc.ExplainerPlayer(config, problem, query_prediction=False)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        return explainer.init(key, batch), {}

    def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        """Returns KL(Omega || the explainer's softmax)."""
        assert batch.importance is not None
        log_p = jax.nn.log_softmax(jnp.where(batch.valid, explainer.logits(params, batch), -1e9))
        terms = jax.scipy.special.xlogy(batch.importance, batch.importance)
        divergence = jnp.sum(terms - batch.importance * log_p, -1)
        return Terms(divergence, {"loss": divergence})

    stage = make_stage(config, problem, objective, trained_players(config, "explainer"))
    return Method(init, (stage,), explainer.explain, attribute=omega)


RECIPE = Recipe(
    CXPlainConfig,
    cxplain,
    posthoc.OVERRIDES | {"texts": {"epochs": 10}, "images": {"epochs": 20, "sample": 300}},
    regression=False,
)
