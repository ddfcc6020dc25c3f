"""The demonstration of combinatorial shortcuts: section 3.2 and figure 2 of Bai et al. (2021).

A query reads the whole review, but may attend only to its first five words and to four default
tokens. Those say nothing, so any attention on them is a code for the label.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrat.core.batch import Batch
from jaxrat.core.method import EMBEDDINGS, Method, Output, Problem, Recipe, Stage, task_losses
from jaxrat.core.options import BELOW_ONE, Needs, never, one_of, option, rules
from jaxrat.core.types import Extra, Key, Logits, Params, Step
from jaxrat.data.datasets.imdb import DEFAULT_TOKENS
from jaxrat.methods.mitigation import WEIGHTING, Mitigation, MitigationConfig, borrowing_option
from jaxrat.nets.elman import LaiRCNN
from jaxrat.nets.encoders import Convolution
from jaxrat.nets.layers import POOLINGS, States, embed, weighted_mean
from jaxrat.nets.network import as_network
from jaxrat.objectives.mitigation import borrow_masks, random_attention
from jaxrat.objectives.objective import Terms, supervised_objective

_OPEN = len(DEFAULT_TOKENS) + 5  # The number of opening words that attention may go to.

Attention = Float[Array, "texts open"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShortcutConfig(MitigationConfig):
    borrowing: float = borrowing_option()
    encoder: str = option(
        "pooling",
        "The network that reads the words under the attention.",
        one_of(["pooling", "lai_rcnn"]),
    )
    exploration: float = option(
        0.0, "The share of texts that are read through random attention.", BELOW_ONE, [WEIGHTING]
    )

    RULES = rules(Needs(never("another `task`"), ["dropout", "train_embeddings"]))


class _Attender(nn.Module):
    """Attends over the first `_OPEN` tokens, with a query that is made from the whole text."""

    size: int

    @nn.compact
    def __call__(self, table: Float[Array, "vocabulary size"], batch: Batch) -> Attention:
        states = Convolution(self.size, 3)(embed(table, batch), batch.packing)
        query = nn.Dense(self.size)(POOLINGS["max"](states, batch, None))
        opening = batch.first(_OPEN)
        keys = opening.packing.unpack(nn.Dense(self.size)(embed(table, opening)))
        scores = nn.Dense(1, use_bias=False)(jnp.tanh(keys + query[:, None]))[..., 0]
        return jax.nn.softmax(scores, where=opening.valid)


class _Reader(nn.Module):
    encoder: str
    size: int
    classes: int

    @nn.compact
    def __call__(self, vectors: States, opening: Batch, attention: Attention) -> Array:
        if self.encoder == "pooling":
            summary = weighted_mean(vectors, opening, attention)
        else:
            states = LaiRCNN(self.size)(vectors, opening.packing, opening.packing.pack(attention))
            summary = POOLINGS["max"](states, opening, None)
        return nn.Dense(self.classes)(summary)


def shortcut(config: ShortcutConfig, problem: Problem) -> Method:
    size, mitigation = config.hidden_size, Mitigation(config, problem)
    attender = as_network(_Attender(size), config.precision)
    reader = as_network(_Reader(config.encoder, size, problem.logits), config.precision)

    def init(key: Key, batch: Batch) -> tuple[Params, Extra]:
        keys, opening = jax.random.split(key, 3), batch.first(_OPEN)
        table = jnp.zeros((1, problem.embedding_size))
        params = {
            "attention": attender.init(keys[0], table, batch),
            "predictor": reader.init(keys[1], embed(table, opening), opening, opening.valid * 1.0),
        }
        return params | mitigation.init(keys[2], opening), {}

    def predict(params: Params, batch: Batch, attention: Attention) -> Array:
        opening = batch.first(_OPEN)
        vectors = embed(params[EMBEDDINGS], opening)
        return reader.apply(params["predictor"], vectors, opening, attention)

    def objective(params: Params, extra: Extra, batch: Batch, key: Key, step: Step) -> Terms:
        attention = attender.apply(params["attention"], params[EMBEDDINGS], batch)
        if mitigation.weighs:
            (borrow_key, explore_key, noise_key), opening = (
                jax.random.split(key, 3),
                batch.first(_OPEN),
            )
            attention = borrow_masks(borrow_key, attention, opening, config.borrowing)
            # Attention that has settled on the default tokens would show the reader no words.
            explores = jax.random.bernoulli(explore_key, config.exploration, (len(attention), 1))
            attention = jnp.where(explores, random_attention(noise_key, opening.valid), attention)
        losses = task_losses(predict(params, batch, attention), batch)
        return Terms(losses, {"loss": losses}, attention)

    def predict_from_random_attention(params: Params, batch: Batch, key: Key) -> Logits:
        return predict(params, batch, random_attention(key, batch.first(_OPEN).valid))

    def explain(params: Params, extra: Extra, batch: Batch) -> Output:
        attention = attender.apply(params["attention"], params[EMBEDDINGS], batch)
        scores = jnp.zeros(batch.valid.shape).at[:, :_OPEN].set(attention)
        above_even = scores * (scores > 1 / _OPEN)
        return Output(predict(params, batch, attention), above_even, scores)

    update = mitigation.update(objective, ("attention", "predictor"))
    # Accuracy is what the shortcut buys, so it must not pick the epoch.
    stage = Stage("train", (update,), config.epochs, last=True)
    stages = mitigation.stages(
        (stage,), ("predictor",), supervised_objective(predict_from_random_attention, task_losses)
    )
    return Method(init, stages, explain)


RECIPE = Recipe(
    ShortcutConfig,
    shortcut,
    {
        "": {"hidden_size": 32, "batch_size": 64, "average_decay": 0.0, "train_embeddings": False},
        "default": {
            "epochs": 6,
            "principal_components": 50,
            "learning_rate": 5e-3,
            "borrowing": 0.5,
            "exploration": 0.5,
            "weight_decay": 1e-4,  # Without it, the softmax saturates on its first choice.
        },
        "paper": {"epochs": 25, "learning_rate": 1e-3, "schedule": "constant"},
    },
    regression=False,
)
