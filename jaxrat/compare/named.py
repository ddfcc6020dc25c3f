"""The papers' tables, as experiments. Each method keeps the recipe that was tuned for it."""

import functools
from collections.abc import Sequence
from typing import Any

from jaxrat.compare.experiment import Experiment

_ASPECTS = ("appearance", "aroma", "palate")
_SEAT_TASKS = ("sst2", "emotion", "hate", "rotten_tomatoes")
_SEAT_BASELINES = ("word_at", "word_iat", "attention_rp", "attention_at", "attention_iat")
_POSTHOC_TASKS = ("imdb", "yelp", "mnist", "fashion_mnist")
_STABILITY = ("attention_jsd", "macro_f1", "prediction_tvd", "topk_overlap", "attention_entropy")
_ATTACKS = (
    *("attention_jsd_pgd", "prediction_tvd_pgd", "attention_jsd_swap", "prediction_tvd_swap"),
    *("comprehensiveness", "sufficiency", "sensitivity", "sensitivity_random"),
)
_ON_BEER = ("token_f1_micro", "balanced_accuracy", "first_sentence_share")
SMALL_LSTM = {"hidden_size": 50, "principal_components": 100, "dropout": 0.3}
# So small a model needs a higher rate than the recipe's.
_SMALL_BERT = "--encoder=hf:google/bert_uncased_L-2_H-128_A-2 --learning_rate=5e-4"
_EQUATION_6 = "seat --embedding_weight=0 --consistency_weight=0"
_PLAIN, _WEIGHT = "l2x --mitigation=none", "l2x --mitigation=weight"

_GLOVE = "The paper used GloVe 840B, which --embeddings=glove.840B downloads."
_BEER = (
    "The papers trained on about eight times as many reviews. jaxrat's recipes were tuned against "
    "the gold spans of the test file's first 200 lines, which --split=test_tail leaves out."
)
_BEER_F1 = f"{_BEER} Token F1 is micro here, and a mean over reviews in the A2R paper."
_SEAT = "The paper's stability figures come from other formulas, and do not compare."
_BLACK_BOXES = (
    "The black boxes are trained here. jaxrat's recipe is not the paper's, and was tuned on dev "
    "for the two mitigations. The first run on a task is also "
    "charged with training its black box."
)


def _named(title: str, methods: Sequence[str], tasks: Sequence[str], **fields: Any) -> Experiment:
    """An experiment, by default with one seed and without faithfulness.

    Each row of `published` has a figure for each aspect, or else for each task.
    """
    options = {"faithfulness_examples": 0} | fields.pop("options", {})
    columns, rows = fields.get("aspects", tasks), fields.pop("published", {})
    published = {source: dict(zip(columns, row, strict=True)) for source, row in rows.items()}
    usual = Experiment(methods, tasks, seeds=(0,), options=options, own_recipes=True, title=title)
    return usual._replace(published=published, **fields)


_on_aroma = functools.partial(_named, tasks=["beer"], aspects=["aroma"], metrics=_ON_BEER)
_attacked = functools.partial(
    _named, options={"faithfulness_examples": 100}, metrics=_STABILITY + _ATTACKS, differences=_SEAT
)


EXPERIMENTS = {
    # Bastings, Aziz and Titov (2019).
    "sst": _named(
        "HardKuma on SST",
        ["full", "hardkuma", "bernoulli"],
        ["sst"],
        seeds=(0, 1, 2),
        metrics=["accuracy"],
        published={
            "Paper: full text": [47.4],
            "Paper: HardKuma": [45.8],
            "Paper: Bernoulli": [42.2],
        },
        differences=_GLOVE,
    ),
    "sst_rates": _named(
        "Accuracy against rate on SST: figure 4 of HardKuma's paper",
        ["full", "hardkuma", "bernoulli"],
        ["sst"],
        rates=(0.1, 0.25, 0.4, 0.7),
        options=SMALL_LSTM,
        split="dev",
        metrics=["accuracy"],
        differences="The network is a third of the paper's width, over 100 principal components.",
    ),
    "ratings": _named(
        "Beer ratings: table 2 of HardKuma's paper",
        ["hardkuma", "bernoulli", "attention_topk", "full"],
        ["beer_rating"],
        aspects=_ASPECTS,
        metrics=["token_precision_micro", "mse"],
        published={
            "Paper: HardKuma": [98.1, 96.8, 89.8],
            "Paper: Bernoulli": [94.8, 95.1, 80.5],
            "Paper: attention": [80.6, 88.4, 65.3],
        },
        differences=_BEER,
    ),
    "ratings_rates": _named(
        "Error against rate on beer: figure 3 of HardKuma's paper",
        ["full", "hardkuma", "bernoulli"],
        ["beer_rating"],
        aspects=["all"],
        rates=(0.1, 0.3, 0.6),
        options={"max_examples": 5000},
        split="dev",
        metrics=["mse"],
        differences="These are short runs on 5,000 reviews. Test's ratings vary too little to use.",
    ),
    "snli": _named(
        "Sparse attention on SNLI: table 3 of HardKuma's paper",
        ["attention", "hardkuma"],
        ["snli"],
        metrics=["accuracy"],
        published={"Paper: attention": [86.5], "Paper: HardKuma": [85.5]},
        differences=f"Kept counts the links that are not 0. {_GLOVE}",
    ),
    # Yu, Zhang, Chang and Jaakkola (2021).
    "a2r": _named(
        "A2R on beer: table 3 of its paper",
        ["rnp", "a2r --budget=one", "a2r"],
        ["beer"],
        aspects=_ASPECTS,
        seeds=(0, 1, 2),
        metrics=_ON_BEER[:2],
        published={"Paper: RNP": [72.8, 65.9, 51.0], "Paper: A2R": [72.9, 70.0, 58.0]},
        differences=_BEER_F1,
    ),
    "beer": _named(
        "Every selector on beer: table 3 of the A2R and DR papers",
        ["rnp", "3player", "hardkuma", "gumbel_topk", "fr", "dr", "mcd", "a2r"],
        ["beer"],
        aspects=_ASPECTS,
        metrics=_ON_BEER[:2],
        published={
            "A2R paper: RNP": [72.8, 65.9, 51.0],
            "A2R paper: 3PLAYER": [68.2, 66.7, 50.3],
            "A2R paper: HardKuma": [71.5, 68.1, 46.7],
            "A2R paper: A2R": [72.9, 70.0, 58.0],
            "DR paper: RNP": [73.2, 64.9, 61.5],
            "DR paper: FR": [82.8, 73.4, 67.0],
            "DR paper: DR": [84.5, 77.3, 67.4],
        },
        differences=_BEER_F1,
    ),
    "beer_variants": _on_aroma(
        "One or two changes at a time, on beer aroma",
        [
            *("a2r", "a2r --unit=word", "a2r --extra_data --epochs=2"),
            *("gumbel_topk", "gumbel_topk --switch_cost=0"),
            *("dr", "dr --unit=sentence --gate=hardkuma", "dr --warm_start=0 --epochs=5"),
        ],
    ),
    "beer_bias": _on_aroma(
        "A spurious first token: table 2 of the A2R paper",
        ["rnp", "rnp --selector_rate=1", "rnp --exploration=0.5", "a2r --budget=one", "a2r"],
        options={"bias": 0.8},
        published={"Paper: RNP": [3.4], "Paper: A2R": [53.2]},
        differences=_BEER_F1,
    ),
    "beer_skew": _on_aroma(
        "A predictor that first learns from first sentences: table 2 of the A2R paper",
        ["rnp", "a2r --budget=one"],
        options={"skew": 10},
        published={"Paper: RNP": [61.5], "Paper: A2R": [69.2]},
        differences=_BEER_F1,
    ),
    "movies": _named(
        "Movies: table 4 of the A2R paper",
        ["rnp", "a2r"],
        ["movies"],
        metrics=["token_f1_macro", "accuracy", "iou_f1_macro", "auprc"],
        published={"Paper: RNP": [24.1], "Paper: A2R": [34.9]},
        differences="The splits are ERASER's, as in the paper. The networks are far smaller.",
    ),
    "bert": _named(
        "A small BERT on SST-2",
        [f"{method} {_SMALL_BERT}" for method in ("full", "hardkuma")],
        ["sst2"],
        metrics=["accuracy"],
    ),
    # Bai, Liang, Zhang, Li, Bai and Wang (2021).
    "shortcut": _named(
        "Attention on default tokens: tables 1 and 2 of Bai et al.",
        [
            f"attention --encoder={encoder} --mitigation={mitigation}"
            for encoder in ("pooling", "lai_rcnn")
            for mitigation in ("none", "pretrain", "weight")
        ],
        ["imdb_shortcut"],
        metrics=["default_token_attention", "accuracy", "mask_label_accuracy"],
        published={
            "Paper: pooling": [80.9],
            "Paper: pooling, pretrain": [13.8],
            "Paper: pooling, weight": [6.6],
            "Paper: RCNN": [51.1],
            "Paper: RCNN, pretrain": [9.2],
            "Paper: RCNN, weight": [20.7],
        },
        differences="The paper's figures are from its training set, and are averaged here over its "
        "two classes.",
    ),
    "posthoc": _named(
        "Explaining a CNN: table 3 of Bai et al.",
        [
            *(_PLAIN, "l2x --mitigation=pretrain", _WEIGHT, f"{_PLAIN} --noquery_prediction"),
            *("gradient", "lime", "cxplain", "vibi", "ail"),
        ],
        _POSTHOC_TASKS,
        metrics=["posthoc_accuracy", "mask_label_accuracy", "accuracy"],
        published={
            "Paper: L2X with ŷ": [48.8, 77.8, 94.9, 85.3],
            "Paper: pretraining": [97.1, 99.0, 66.3, 89.4],
            "Paper: weighting": [94.3, 87.7, 99.8, 95.4],
            "Paper: L2X": [89.2, 88.2, 91.4, 77.3],
            "Paper: gradient": [85.6, 82.3, 98.2, 58.6],
            "Paper: LIME": [89.8, 87.4, 80.4, 75.6],
            "Paper: CXPlain": [90.6, 97.7, 99.4, 59.7],
            "Paper: VIBI": [90.8, 94.4, 98.3, 84.1],
            "Paper: AIL": [98.5, 99.3, 99.0, 97.8],
        },
        differences=_BLACK_BOXES,
    ),
    "weighting": _named(
        "The two halves of --mitigation=weight",
        [_PLAIN, f"{_WEIGHT} --borrowing=0", f"{_WEIGHT} --mask_rate=1e-9", _WEIGHT],
        _POSTHOC_TASKS,
        metrics=["posthoc_accuracy"],
    ),
    # Hu, Liu, Liu, Huai, Sun and Wang (2023).
    "seat": _attacked(
        "SEAT beside vanilla attention", ["attention", "seat"], _SEAT_TASKS[:2], seeds=(0, 1, 2)
    ),
    "seat_baselines": _attacked(
        "SEAT and its five baselines: tables 1 to 3 of its paper",
        ["attention", "seat", *_SEAT_BASELINES],
        _SEAT_TASKS,
    ),
    "seat_encoders": _attacked(
        "SEAT with an RNN and with a small BERT",
        [f"{m} {own}" for own in ("--encoder=rnn", _SMALL_BERT) for m in ("attention", "seat")],
        _SEAT_TASKS,
        differences=f"BERT's noise is scaled to its own vectors. {_SEAT}",
    ),
    "seat_terms": _named(
        "SEAT's terms, one at a time: table 4 of its paper",
        [
            "attention",
            *("seat", "seat --embedding_weight=0", "seat --consistency_weight=0", _EQUATION_6),
            *(f"{_EQUATION_6} --stability_weight=0", f"{_EQUATION_6} --topk_weight=0"),
            f"{_EQUATION_6} --stability_weight=0 --topk_weight=0",
            f"{_EQUATION_6} --trainable=attention",
        ],
        ["sst2"],
        split="dev",
        metrics=_STABILITY,
        differences="The recipe was chosen on this split.",
    ),
}
