"""The explanations are in `report`, which draws them."""

from jaxrat.report.explanation import AnyExplanation, Explanation, ImageExplanation, PairExplanation

__all__ = ["AnyExplanation", "Explanation", "ImageExplanation", "PairExplanation"]
