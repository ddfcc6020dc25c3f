"""Train steps for your own model. You bring pure functions, arrays and a loop.

A selector gives each unit of an input, such as a word or a pixel, some raw numbers. A predictor
classifies the input under gates on those units:

    selector(params, inputs, valid, key)   -> [batch, units, n]; n is 2 for HardKuma, else 1
    predictor(params, inputs, gates, key)  -> [batch, classes]

`inputs` is any pytree with a leading batch axis. `valid` is false on padding, where gates are 0.
`key` is for dropout, and is None at test time.

>>> import jax, jax.numpy as jnp, optax
>>> trainer = hardkuma(
...     lambda table, ids, valid, key: table[ids],
...     lambda table, ids, gates, key: (gates[..., None] * table[ids]).sum(1),
...     optax.adam(1e-2),
...     selection=0.25,
... )
>>> params = {"selector": jnp.zeros((9, 2)), "predictor": jnp.zeros((9, 3))}
>>> state = trainer.init(params, jax.random.key(0))
>>> ids, labels = jnp.array([[1, 2, 3, 4], [5, 6, 7, 0]]), jnp.array([0, 2])
>>> state, info = jax.jit(trainer.step)(state, ids, ids > 0, labels)
>>> jax.jit(trainer.explain)(state, ids, ids > 0).gates.shape
(2, 4)
"""

from jaxrat.core.kernel import State
from jaxrat.core.method import Output
from jaxrat.steps._l2x import l2x
from jaxrat.steps._rationales import a2r, bernoulli, gumbel_topk, hardkuma
from jaxrat.steps._seat import seat
from jaxrat.steps._trainer import Computed, Trainer

__all__ = [
    "Computed",
    "Output",
    "State",
    "Trainer",
    "a2r",
    "bernoulli",
    "gumbel_topk",
    "hardkuma",
    "l2x",
    "seat",
]
