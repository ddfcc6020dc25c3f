"""Each paper's objective, as a function of arrays that gives one loss an example.

Each is defined in its paper's file under `jaxrat/objectives`. The commands and `jaxrat.steps`
train with it, or with the functions that it is a few lines over.
"""

from jaxrat.objectives.a2r import a2r_loss
from jaxrat.objectives.bernoulli import reinforce_loss
from jaxrat.objectives.divergences import cross_entropy, jensen_shannon, kullback_leibler
from jaxrat.objectives.hardkuma import hardkuma_loss
from jaxrat.objectives.l2x import l2x_loss
from jaxrat.objectives.mitigation import instance_weights
from jaxrat.objectives.seat import seat_loss

__all__ = [
    "a2r_loss",
    "cross_entropy",
    "hardkuma_loss",
    "instance_weights",
    "jensen_shannon",
    "kullback_leibler",
    "l2x_loss",
    "reinforce_loss",
    "seat_loss",
]
