"""MPNet (Song et al., 2020). Its attention has a bias for each distance, as T5's has."""

import jax.numpy as jnp
import numpy as np

from jaxrat.pretrained import roberta
from jaxrat.pretrained.family import Context, Family, Heads, Scores, dot_product

_BUCKETS, _FAR = 32, 128
# Each side has a bucket for each of the first 8 distances, and 8 more that widen geometrically.
_STEPS = np.arange(_FAR + 1)
_BUCKET_OF = np.where(_STEPS < 8, _STEPS, np.minimum(8 + 2 * np.log2(_STEPS.clip(8) / 8), 15))


def _scores(q: Heads, k: Heads, context: Context) -> Scores:
    distances = context.distances
    buckets = jnp.asarray(_BUCKET_OF, int)[jnp.minimum(jnp.abs(distances), _FAR)]
    buckets += (distances < 0) * (_BUCKETS // 2)
    return dot_product(q, k, context) + context.weights["distances"].T[:, buckets]


FAMILY = Family(
    parts=(
        *(f"attention.attn.{name}" for name in "qkvo"),
        *("attention.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"),
    ),
    segments=None,
    first_position=2,
    extras=lambda sizes: {
        "distances": ("encoder.relative_attention_bias.weight", (_BUCKETS, sizes.heads))
    },
    scores=_scores,
    head=roberta.HEAD,
    learning_rate=2e-5,
)
