"""Run format 1 does not say which options the user gave. Its release's defaults tell."""

from collections.abc import Mapping
from typing import Any

from jaxrat.data.tasks import ENGLISH

# The defaults of 0.1.0 that have since changed for some method.
_ON_BEER: dict[str, tuple[Any, ...]] = {
    "budget": ("text",),
    "dependent": (True,),
    "encoder": ("rcnn",),
    "epochs": (2, 3),
    "layer_norm": (True,),
    "multiplier_rate": (1e-4, 4e-4),
    "selector_encoder": (None,),
    "switch_cost": (2.0,),
    "transitions": (0.0, 0.03),
    "warm_start": (1, 2),
}
_ON_SST: dict[str, tuple[Any, ...]] = {
    "dropout": (0.5,),
    "encoder": ("lstm",),
    "hidden_size": (150,),
}
_RADII = {"word_at": 3.0, "word_iat": 6.0}
_PAPER: dict[str, tuple[Any, ...]] = {
    "controller": ("fixed",),
    "layer_norm": (True,),
    "radius": (1e-3,),
    "topk_weight": (1000 / 7,),
}
_PAPER_ON_BEER: dict[str, tuple[Any, ...]] = {
    "batch_size": (25,),
    "dependent": (False,),
    "dropout": (0.5,),
    "encoder": ("lstm",),
    "epochs": (25,),
    "hidden_size": (150,),
    "learning_rate": (2e-4,),
    "multiplier_decay": (0.99,),
    "multiplier_rate": (0.01,),
    "multiplier_start": (1e-4,),
    "schedule": ("plateau", "exponential"),
    "selection": (0.16, 0.18),
    "transitions": (0.0,),
}
_FINE_TUNING: dict[str, tuple[Any, ...]] = {
    "budget": ("corpus",),
    "epochs": (3,),
    "learning_rate": (1e-4,),
    "pooling": ("mean",),
    "pretrain": (0,),
    "schedule": ("cosine",),
}


def typed_options(saved: Mapping[str, Any]) -> list[str]:
    """The settings that count as given: all but those at a default that has changed."""
    paper, beer = saved["preset"] == "paper", saved["task"] in ("beer", "beer_rating")
    former = {"training_words": (saved["training_words"],), "mitigation": ("none",)}
    if saved["label_column"]:  # A user's own texts got English vectors in any language.
        former["embeddings"] = (ENGLISH,)
    if paper:
        former |= _PAPER
    elif saved["task"] == "sst":
        former |= _ON_SST
    if saved["method"] in _RADII:
        former["radius"] = (_RADII[saved["method"]],)
    if str(saved.get("encoder")).startswith("hf:"):
        former |= _FINE_TUNING
    if beer:
        former |= _PAPER_ON_BEER if paper else _ON_BEER
    return [name for name, value in saved.items() if value not in former.get(name, ())]
