"""Differentiable gates and subset samplers, for use in any JAX project.

Every function is pure, takes its key first, broadcasts its arguments, and is safe under `jit`,
`vmap` and `grad`. Half-precision inputs are computed and returned in float32.
"""

from jaxrat.samplers.hard_concrete import hard_concrete_sample
from jaxrat.samplers.hardkuma import (
    hardkuma_deterministic,
    hardkuma_log_prob,
    hardkuma_masses,
    hardkuma_sample,
)
from jaxrat.samplers.kumaraswamy import (
    kumaraswamy_cdf,
    kumaraswamy_log_prob,
    kumaraswamy_mean,
    kumaraswamy_quantile,
)
from jaxrat.samplers.stretch import stretch_and_rectify
from jaxrat.samplers.top_k import gumbel_top_k, relaxed_top_k, top_k_mask

__all__ = [
    "gumbel_top_k",
    "hard_concrete_sample",
    "hardkuma_deterministic",
    "hardkuma_log_prob",
    "hardkuma_masses",
    "hardkuma_sample",
    "kumaraswamy_cdf",
    "kumaraswamy_log_prob",
    "kumaraswamy_mean",
    "kumaraswamy_quantile",
    "relaxed_top_k",
    "stretch_and_rectify",
    "top_k_mask",
]
