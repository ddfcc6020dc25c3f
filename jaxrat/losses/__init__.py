"""Each paper's objective, as a function of arrays that gives one loss an example.

Each paper has a file here. Beside its loss, that has the objective that the commands and
`jaxrat.steps` train with, which runs the players and draws the masks too.
"""

from jaxrat.components.divergences import cross_entropy, jensen_shannon, kullback_leibler
from jaxrat.components.mitigation import instance_weights
from jaxrat.losses.a2r import a2r_loss
from jaxrat.losses.bernoulli import reinforce_loss
from jaxrat.losses.hardkuma import hardkuma_loss
from jaxrat.losses.l2x import l2x_loss
from jaxrat.losses.seat import seat_loss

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
