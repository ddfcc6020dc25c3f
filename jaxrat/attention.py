"""HardKuma attention, as a Flax module for any model."""

from jaxrat.nets.sparse_attention import Cells, HardKumaAttention

__all__ = ["Cells", "HardKumaAttention"]
