"""The parts of a metric are in `core`."""

from jaxrat.core.parts import pooled

__all__ = ["pooled"]
