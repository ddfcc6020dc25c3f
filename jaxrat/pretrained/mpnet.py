"""MPNet (Song et al., 2020). Its attention has a bias for each distance, as T5's has."""

import jax.numpy as jnp
import numpy as np

from jaxrat.pretrained import roberta
from jaxrat.pretrained.family import (
    Config,
    Context,
    Family,
    Heads,
    Scores,
    dot_product,
    layer_parts,
    require,
)

_BUCKETS, _FAR = 32, 128
# Each side has a bucket for each of the first 8 distances, and 8 more that widen geometrically.
_STEPS = np.arange(_FAR + 1)
_BUCKET_OF = np.where(_STEPS < 8, _STEPS, np.minimum(8 + 2 * np.log2(_STEPS.clip(8) / 8), 15))


def _scores(q: Heads, k: Heads, context: Context) -> Scores:
    distances = context.distances
    buckets = jnp.asarray(_BUCKET_OF, int)[jnp.minimum(jnp.abs(distances), _FAR)]
    buckets += (distances < 0) * (_BUCKETS // 2)
    return dot_product(q, k, context) + context.weights["distances"].T[:, buckets]


def _settings(config: Config) -> tuple[float, ...]:
    require(config, "relative_attention_num_buckets", _BUCKETS, usual=_BUCKETS)
    return ()


FAMILY = Family(
    segments=None,
    parts=layer_parts(
        *(f"attention.attn.{name}" for name in "qkvo"),
        *("attention.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"),
    ),
    extras=lambda sizes: {
        "distances": ("encoder.relative_attention_bias.weight", (_BUCKETS, sizes.heads))
    },
    first_position=lambda config: 2,
    settings=_settings,
    head=roberta.FAMILY.head,
    skips_padding=True,
    scores=_scores,
    learning_rate=2e-5,
)
