"""Settings that the recipes of several methods share."""

from typing import Any

# Table 5 of Bastings et al. (2019). The epochs, schedule and clipping come from their code.
BASTINGS = {
    "epochs": 25,
    "batch_size": 25,
    "learning_rate": 2e-4,
    "schedule": "plateau",
    "weight_decay": 1e-6,
    "clip_norm": 5.0,
    "average_decay": 0.0,
    "hidden_size": 150,
    "pooling": "final",
    "dropout": 0.5,
    "normalize_embeddings": False,
}
# Table 4 of the same paper, for beer ratings.
BASTINGS_BEER = {
    "epochs": 100,
    "batch_size": 256,
    "learning_rate": 4e-4,
    "schedule": "exponential",
    "encoder": "rcnn",
    "hidden_size": 200,
    "dropout": 0.2,
}
TOY = {
    "epochs": 8,
    "learning_rate": 5e-3,
    "hidden_size": 32,
    "dropout": 0.4,
    "average_decay": 0.0,
}
# On dev, this GRU is as accurate as the paper's LSTM of 150, in half the time.
SST = {"encoder": "gru", "hidden_size": 64, "dropout": 0.4}
# The settings for texts of hundreds of words.
LONG = {
    "epochs": 4,
    "batch_size": 32,
    "learning_rate": 6e-3,
    "encoder": "conv",
    "hidden_size": 32,
    "kernel_size": 3,
    "principal_components": 100,
    "dropout": 0.1,
    "average_decay": 0.99,
}
# With `encoder='hf:MODEL'`, these override a method's presets, where the method has the option.
FINE_TUNING = {
    "epochs": 3,
    "teacher_epochs": 3,
    "learning_rate": 1e-4,
    "weight_decay": 0.0,
    "dropout": 0.1,
    "average_decay": 0.0,
    "schedule": "warm",
    "pooling": "model",
    "selector_encoder": None,
    "train_embeddings": False,
    "warmup": 0.0,  # A target near 1 opens a transformer's gates so far that none closes again.
    "embedding_radius": 0.5,  # At the BiLSTM's radius, SEAT's student predicts only one class.
}
# A word that is cut out gets no gradient, which only suits gates that give none at 0 anyway.
CUTTING: dict[str, dict[str, Any]] = {
    "full": {"masking": "cut"},
    "hardkuma": {"masking": "cut", "pretrain": 2, "epochs": 2},
}
# The settings for the usual networks on top of a frozen pretrained encoder.
FROZEN_ENCODER = {"learning_rate": 3e-3, "schedule": "cosine"}
# With `linear`, these replace a method's presets.
LINEAR = {
    "linear": True,
    "train_embeddings": False,
    "pretrain": 5,
    "epochs": 4,
    "batch_size": 128,
    "learning_rate": 5e-3,
    "weight_decay": 0.0,
    "clip_norm": 0.0,
    "average_decay": 0.0,
    "dropout": 0.1,
    "hidden_size": 32,
}
# In a long review, the sentence that is about the right thing is often not the loudest.
LONG_PASSAGES = {"unit": "sentence", "vote_weight": 0.0, "epochs": 8}
# Faithfulness reads a text 19 times, which under an encoder can take longer than training.
QUICK_SCORES = {"faithfulness_examples": 30}
# Gold rationales are words, whether or not those have a strong vote.
GOLD_RATIONALES = {"unit": "word", "vote_weight": 0.0, "hidden_size": 64, "epochs": 3}
# A recurrent selector follows a topic across sentences. A convolutional predictor cannot, so it
# rewards a unit only for what that unit says.
BEER = LONG | {"selector_encoder": "gru", "selector_rate": 0.2}
# Beer's test reviews are shorter than its others, and a plain threshold keeps too many words there.
RELATIVE = {"budget": "corpus", "relative": True}
MOVIES = LONG | {
    "batch_size": 16,
    "kernel_size": 7,
    "dropout": 0.2,
    "learning_rate": 3e-3,
    "hidden_size": 48,
    "budget": "text",
    "switch_cost": 1.0,
}
TOY_SENTENCES = TOY | {"unit": "sentence", "encoder": "conv", "epochs": 4}
# Section 5.2 of Yu et al. (2021). The batch sizes and the epochs come from their code.
YU: dict[str, dict[str, Any]] = {
    "paper": {
        "encoder": "gru",
        "hidden_size": 100,
        "pooling": "max_kept",
        "dropout": 0.0,
        "learning_rate": 1e-3,
        "selector_rate": 0.1,
        "exploration": 0.2,
        "schedule": "constant",
        "weight_decay": 0.0,
        "clip_norm": 0.0,
        "average_decay": 0.0,
        "normalize_embeddings": False,
        "batch_size": 500,
        "epochs": 60,
    },
    "paper beer": {"unit": "sentence", "train_embeddings": True},
    "paper movies": {"hidden_size": 50, "batch_size": 20, "epochs": 100, "selection": 0.2},
}
_WARM = {"warm_start": 2, "warmup": 0.0, "pooling": "max_kept"}
_ON_BEER = BEER | _WARM
_PHRASES = RELATIVE | {"hierarchical": True, "switch_cost": 0.1}
# The default recipes of every gate.
GATES: dict[str, dict[str, Any]] = {
    "default toy": TOY | _WARM | {"encoder": "conv", "epochs": 3},
    "default toy word": {"budget": "text", "switch_cost": 1.0},
    "default beer": _ON_BEER
    | {"warm_start": 3, "epochs": 2, "multiplier_rate": 0.002, "layer_norm": True},
    "default beer word": _PHRASES | {"transitions": 0.06},
    # A squared error is some 25 times smaller than a cross-entropy, and so are the penalties here.
    "default beer_rating": _ON_BEER
    | {"epochs": 3, "damping": 0.2, "multiplier_rate": 1e-3, "transitions": 0.06},
    "default beer_rating word": _PHRASES,
    # Five ratings need words from all over a review, and a few phrases would leave most out.
    "default beer_rating word all": {"hierarchical": False, "switch_cost": 0.0, "transitions": 0.0},
    "default movies": MOVIES | _WARM | {"epochs": 3},
}
# What the code of FR, DR and MCD has in common.
LIU = {
    "encoder": "gru",
    "hidden_size": 100,
    "selector_norm": True,
    "dropout": 0.2,
    "dropout_on": "states",
    "schedule": "constant",
    "weight_decay": 0.0,
    "clip_norm": 0.0,
    "average_decay": 0.0,
    "normalize_embeddings": False,
    "controller": "drawn",
    "warmup": 0.0,
}


def on_beer(key: str, values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the same overrides for both of the beer tasks."""
    return {f"{key} {task}": values for task in ("beer", "beer_rating")}


def liu_weights(sparsity: float, continuity: float) -> dict[str, float]:
    """Rescales weights that were published beside 0.9 times the cross-entropy."""
    return {"sparsity_weight": sparsity / 0.9, "continuity_weight": continuity / 0.9}
