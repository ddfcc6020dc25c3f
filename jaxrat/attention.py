"""HardKuma attention, as a Flax module for any model."""

from jaxrat.nets.alignment import Cells, HardKumaAttention

__all__ = ["Cells", "HardKumaAttention"]
