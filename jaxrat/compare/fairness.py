"""Gives the methods on one task the same encoder, epochs and share of words."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

Settings = Mapping[str, Any]

ENCODER = (
    *("encoder", "hidden_size", "kernel_size", "layer_norm"),
    *("selector_encoder", "principal_components"),
)
# `--skew` is a handicap, so its epochs are not charged to a method.
_EPOCHS = ("epochs", "warm_start", "pretrain", "teacher_epochs", "random_epochs")


def total_epochs(settings: Settings) -> int:
    """Returns the number of epochs, including a warm start, pretraining and a teacher."""
    counted = set(_EPOCHS) - ({"teacher_epochs"} if settings.get("teacher") else set())
    return sum(settings.get(name, 0) for name in counted)


def shared_encoder(recipes: Sequence[Settings]) -> dict[str, Any]:
    """Returns the settings of the encoder that most recipes have. A tie goes to the first."""
    readers = [settings for settings in recipes if "encoder" in settings]
    if not readers:
        return {}
    shapes = [(settings["encoder"], settings.get("hidden_size")) for settings in readers]
    commonest = statistics.mode(shapes)
    alike = [each for each, shape in zip(readers, shapes, strict=True) if shape == commonest]
    shared = {k: v for each in reversed(alike) for k, v in each.items() if k in ENCODER}
    return shared | {"selector_encoder": shared.get("selector_encoder") or shared["encoder"]}


def changes_for(settings: Settings, encoder: Settings, epochs: int) -> dict[str, Any]:
    """Returns the settings that give a method this encoder, and this many epochs in all."""
    changes = dict(encoder) if "encoder" in settings and not settings.get("teacher") else {}
    follows = encoder.get("selector_encoder") == changes.get("encoder")
    if follows and not settings.get("selector_encoder"):
        changes.pop("selector_encoder", None)
    if "epochs" in settings:
        changes["epochs"] = settings["epochs"] + epochs - total_epochs(settings)
    return changes


def describe_settings(recipes: Sequence[Settings]) -> str:
    """Describes the encoders and the epochs that the methods have.

    >>> warm = {"encoder": "gru", "hidden_size": 8, "epochs": 3, "warm_start": 2}
    >>> describe_settings([warm, {"epochs": 4}])
    'gru of 8, 4 to 5 epochs'
    >>> describe_settings([{"linear": True, "encoder": None, "hidden_size": 8, "epochs": 1}])
    'a linear predictor over word vectors and n-grams, 1 epoch'
    """

    def network(settings: Settings) -> str:
        if settings.get("linear"):
            return f"a linear predictor over {settings['encoder'] or 'word vectors'} and n-grams"
        size = f" of {settings['hidden_size']}" if "hidden_size" in settings else ""
        return f"{settings['encoder']}{size}"

    networks = dict.fromkeys(network(settings) for settings in recipes if "encoder" in settings)
    selecting = [settings for settings in recipes if "selector_encoder" in settings]
    selectors = dict.fromkeys(s["selector_encoder"] or s["encoder"] for s in selecting)
    parts = [" or ".join(networks)] if networks else []
    if any(s.get("selector_encoder") not in (None, s.get("encoder")) for s in recipes):
        parts.append(f"{' or '.join(selectors)} for a selector")
    if epochs := sorted({total_epochs(settings) for settings in recipes} - {0}):
        span = " to ".join(map(str, dict.fromkeys((epochs[0], epochs[-1]))))
        parts.append(f"{span} epochs" if epochs[-1] > 1 else f"{span} epoch")
    return ", ".join(parts)
