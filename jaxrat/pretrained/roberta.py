"""RoBERTa (Liu et al., 2019) and XLM-R (Conneau et al., 2020)."""

from collections.abc import Mapping
from typing import Any

from jaxrat.pretrained.family import Family, Head, require


def _settings(config: Mapping[str, Any]) -> tuple[float, ...]:
    require(config, "pad_token_id", 1, usual=1)  # Positions start after it.
    return ()


HEAD = Head("classifier.dense", output="classifier.out_proj")
FAMILY = Family(first_position=2, settings=_settings, head=HEAD, learning_rate=2e-5)
