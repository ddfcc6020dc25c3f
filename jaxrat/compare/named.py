"""The papers' tables, as experiments. Each method keeps the recipe that was tuned for it."""

import functools
from collections.abc import Sequence
from typing import Any

from jaxrat.compare.experiment import Experiment
from jaxrat.evaluation import posthoc

_ASPECTS = ("appearance", "aroma", "palate")
_OF_BASTINGS = ("full", "hardkuma", "bernoulli")
_SEAT_TASKS = ("sst2", "emotion", "hate", "rotten_tomatoes")
_SEAT_BASELINES = ("word_at", "word_iat", "attention_rp", "attention_at", "attention_iat")
_ATTENTIONS = ("attention", "seat", *_SEAT_BASELINES)
_POSTHOC_TASKS = ("imdb", "yelp", "mnist", "fashion_mnist")
_STABILITY = ("attention_jsd", "macro_f1", "prediction_tvd", "topk_overlap", "attention_entropy")
_ATTACKS = (
    *("attention_jsd_pgd", "prediction_tvd_pgd", "attention_jsd_swap", "prediction_tvd_swap"),
    *("comprehensiveness", "sufficiency", "sensitivity", "sensitivity_random"),
)
_ON_BEER = ("token_f1_micro", "balanced_accuracy", "first_sentence_share")
_AS_IN_A2R = ("token_f1_mean", "first_sentence_share")
_ON_TOKENS = [
    f"default_token_attention_{label}_{token}"
    for label in ("positive", "negative")
    for token in "ABCD"
]
SMALL_LSTM = {"encoder": "lstm", "hidden_size": 50, "principal_components": 100, "dropout": 0.3}
# So small a model needs a higher rate than the recipe's.
_SMALL_BERT = "--encoder=hf:google/bert_uncased_L-2_H-128_A-2 --learning_rate=5e-4"
_PAPER = "--preset=paper"
_EQUATION_6 = "seat --embedding_weight=0 --consistency_weight=0"
_PLAIN, _WEIGHT = "l2x --mitigation=none", "l2x --mitigation=weight"
_ONE_SENTENCE = "a2r --budget=one"
_WARM_START_ALONE = "--selector_rate=0"
_MITIGATIONS = ("", " --mitigation=pretrain", " --mitigation=weight")
_AS_YU = (f"rnp {_PAPER}", f"a2r {_PAPER}")
_SHORT_YU = {"batch_size": 64, "epochs": 12, "principal_components": 100}
_SHORT_BASTINGS = {"batch_size": 32, "epochs": 8, "principal_components": 200}
_SHORT_HU = {"epochs": 5, "teacher_epochs": 5}
_JS_WEIGHTS = (" --js_weight=0.001", "", " --js_weight=10")

# Published figures that two experiments show.
_HARDKUMA, _RNP, _A2R = [98.1, 96.8, 89.8], [72.8, 65.9, 51.0], [72.9, 70.0, 58.0]
_BAI = {
    "Paper: L2X with ŷ": [48.8, 77.8, 94.9, 85.3],
    "Paper: pretraining": [97.1, 99.0, 66.3, 89.4],
    "Paper: weighting": [94.3, 87.7, 99.8, 95.4],
}

_GLOVE = "The paper used GloVe 840B, which --embeddings=glove.840B downloads."
_BEER = (
    "The papers trained on about eight times as many reviews. jaxrat's recipes were tuned against "
    "the gold spans of the test file's first 200 lines, which test_tail and test_paper leave out."
)
_ALL_RATINGS = "The paper trained on 220,000 reviews. Test's ratings vary too little to use."
_EIGHTH = "To suit the smaller data, batches are an eighth of the paper's. Epochs are far fewer."
_SEAT = "The paper's stability figures come from other formulas, and do not compare."
_BLACK_BOXES = (
    "The black boxes are trained here. jaxrat's recipe is not the paper's, and was tuned on dev "
    "for the two mitigations. The first run on a task is also "
    "charged with training its black box."
)


def _named(title: str, methods: Sequence[str], tasks: Sequence[str], **fields: Any) -> Experiment:
    """An experiment, by default with three seeds and without faithfulness.

    Each row of `published` has a figure for each aspect and condition, or else for each task. Or
    it has them by metric.
    """
    options = {"faithfulness_examples": 0} | fields.pop("options", {})
    columns, rows = fields.get("aspects", tasks), fields.pop("published", {})
    columns = [f"{a}/{b}" for a in columns for b in fields.get("conditions", ())] or columns
    published = {
        source: row if isinstance(row, dict) else dict(zip(columns, row, strict=True))
        for source, row in rows.items()
    }
    usual = Experiment(methods, tasks, options=options, own_recipes=True, title=title)
    return usual._replace(published=published, **fields)


def _by_token(*rows: Sequence[float]) -> dict[str, float]:
    """A row of Bai et al.'s tables 1 and 2, from each class's attention on each token."""
    shares = [share for row in rows for share in row]
    return dict(zip(_ON_TOKENS, shares, strict=True))


_on_sst = functools.partial(
    _named,
    tasks=["sst"],
    metrics=["accuracy"],
    published={"Paper: full text": [47.4], "Paper: HardKuma": [45.8], "Paper: Bernoulli": [42.2]},
    differences=_GLOVE,
)
_on_snli = functools.partial(
    _named,
    tasks=["snli"],
    metrics=["accuracy"],
    published={"Paper: attention": [86.5], "Paper: HardKuma": [85.5]},
    differences=f"Kept counts the links that are not 0. {_GLOVE}",
)
_on_beer = functools.partial(_named, tasks=["beer"], aspects=_ASPECTS, differences=_BEER)
_as_in_a2r = functools.partial(_on_beer, split="test_paper", metrics=_AS_IN_A2R)
_trapped = functools.partial(
    _as_in_a2r,
    methods=["rnp", _ONE_SENTENCE],
    aspects=_ASPECTS[1:],
    options={"selector_rate": 1.0, "epochs": 4},  # Alike, since the rate can decide the outcome.
)
_on_ratings = functools.partial(
    _on_beer, tasks=["beer_rating"], split="test_tail", metrics=["token_precision_micro", "mse"]
)
_on_all_ratings = functools.partial(
    _named, tasks=["beer_rating"], aspects=["all"], split="dev", metrics=["mse"]
)
_on_whole_reviews = functools.partial(
    _on_all_ratings,
    published={"Paper: LSTM": [0.0089], "Paper: RCNN": [0.0088]},
    differences=_ALL_RATINGS,
)
_on_few_reviews = functools.partial(
    _on_all_ratings,
    rates=(0.1, 0.3, 0.6),
    differences="These are short runs on 5,000 reviews. Test's ratings vary too little to use.",
)
_on_movies = functools.partial(
    _named,
    tasks=["movies"],
    metrics=["token_f1_mean", "accuracy", "iou_f1_macro", "auprc"],
    published={
        "Paper: RNP": [24.1],
        "Paper: 3PLAYER": [28.0],
        "Paper: HardKuma": [27.0],
        "Paper: A2R": [34.9],
    },
)
_on_default_tokens = functools.partial(
    _named,
    tasks=["imdb_shortcut"],
    split="train",
    metrics=["default_token_attention", *_ON_TOKENS, "accuracy"],
    published={
        f"Paper: {name}": {"default_token_attention": mean} | _by_token(*rows)
        for name, (mean, *rows) in {
            "pooling": (80.9, (68.0, 0.1, 0.0, 0.2), (0.1, 36.6, 38.3, 18.5)),
            "pooling, pretrain": (13.8, (0.0, 4.6, 2.3, 0.0), (0.0, 0.4, 20.2, 0.0)),
            "pooling, weight": (6.6, (1.3, 2.5, 0.5, 2.2), (3.3, 0.7, 1.5, 1.2)),
            "RCNN": (51.1, (16.1, 0.2, 0.1, 0.6), (1.3, 20.2, 50.4, 13.3)),
            "RCNN, pretrain": (9.2, (0.2, 1.1, 1.0, 0.3), (2.3, 4.3, 6.3, 2.8)),
            "RCNN, weight": (20.7, (6.7, 1.4, 10.3, 2.1), (4.6, 1.8, 12.5, 1.9)),
        }.items()
    },
    differences="As in the paper, the figures are from the training set.",
)
_attacked = functools.partial(
    _named, options={"faithfulness_examples": 100}, metrics=_STABILITY + _ATTACKS, differences=_SEAT
)


EXPERIMENTS = {
    # Bastings, Aziz and Titov (2019).
    "sst": _on_sst(
        "HardKuma on SST",
        _OF_BASTINGS,
    ),
    "sst_paper": _on_sst(
        "HardKuma on SST under the paper preset", [f"{name} {_PAPER}" for name in _OF_BASTINGS]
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
    "sst_rates_paper": _named(
        "Accuracy against rate on SST under the paper preset",
        [f"hardkuma {_PAPER}"],
        ["sst"],
        rates=(0.1, 0.25, 0.7),
        metrics=["accuracy"],
        differences=_GLOVE,
    ),
    "ratings_full": _on_whole_reviews(
        "All five ratings from the whole text: table 1 of HardKuma's paper",
        ["full --encoder=lstm", "full --encoder=rcnn"],
    ),
    "ratings_full_paper": _on_whole_reviews(
        "All five ratings from the whole text under the paper preset",
        [f"full {_PAPER} --encoder={encoder}" for encoder in ("lstm", "rcnn")],
        options=_SHORT_BASTINGS | {"epochs": 2},
        differences=f"{_ALL_RATINGS} {_EIGHTH}",
    ),
    "ratings": _on_ratings(
        "Beer ratings: table 2 of HardKuma's paper",
        ["hardkuma", f"hardkuma {_WARM_START_ALONE}", "bernoulli", "attention_topk"],
        published={
            "Paper: HardKuma": _HARDKUMA,
            "Paper: Bernoulli": [94.8, 95.1, 80.5],
            "Paper: attention": [80.6, 88.4, 65.3],
        },
    ),
    "ratings_paper": _on_ratings(
        "Beer ratings under the paper preset",
        [f"hardkuma {_PAPER}"],
        options=_SHORT_BASTINGS,
        published={"Paper: HardKuma": _HARDKUMA},
        differences=f"{_BEER} {_EIGHTH}",
    ),
    "ratings_rates": _on_few_reviews(
        "Error against rate on beer: figure 3 of HardKuma's paper",
        ["full", "hardkuma", "bernoulli"],
        options={"max_examples": 5000},
    ),
    "ratings_rates_paper": _on_few_reviews(
        "Error against rate on beer under the paper preset",
        [f"full {_PAPER}", f"hardkuma {_PAPER}"],
        rates=(0.1, 0.3),
        options=_SHORT_BASTINGS | {"max_examples": 5000},
    ),
    "snli": _on_snli(
        "Sparse attention on SNLI: table 3 of HardKuma's paper",
        ["attention", "hardkuma"],
    ),
    "snli_paper": _on_snli(
        "Sparse attention on SNLI under the paper preset",
        [f"attention {_PAPER}", f"hardkuma {_PAPER}"],
        options={"epochs": 12},
    ),
    # Yu, Zhang, Chang and Jaakkola (2021).
    "a2r": _as_in_a2r(
        "A2R on beer: table 3 of its paper",
        ["rnp", _ONE_SENTENCE, "a2r", "3player", "hardkuma"],
        published={
            "Paper: RNP": _RNP,
            "Paper: 3PLAYER": [68.2, 66.7, 50.3],
            "Paper: HardKuma": [71.5, 68.1, 46.7],
            "Paper: A2R": _A2R,
        },
    ),
    "a2r_paper": _as_in_a2r(
        "A2R on beer under the paper preset",
        _AS_YU,
        options=_SHORT_YU,
        published={"Paper: RNP": _RNP, "Paper: A2R": _A2R},
        differences=f"{_BEER} {_EIGHTH}",
    ),
    "beer": _on_beer(
        "Word-level rationales on beer: table 3 of the DR paper",
        ["mcd", f"mcd {_WARM_START_ALONE}", "dr", "fr", "hardkuma", "gumbel_topk"],
        split="test_tail",
        metrics=_ON_BEER[:2],
        published={
            "Paper: RNP": [73.2, 64.9, 61.5],
            "Paper: FR": [82.8, 73.4, 67.0],
            "Paper: DR": [84.5, 77.3, 67.4],
        },
    ),
    "beer_variants": _on_beer(
        "One change at a time, on beer aroma",
        [
            *("mcd", "mcd --switch_cost=0", "mcd --norelative", "mcd --nohierarchical"),
            *("mcd --warm_start=0 --epochs=5", "a2r", "a2r --unit=word"),
        ],
        aspects=["aroma"],
        split="test_tail",
        metrics=_ON_BEER,
    ),
    "beer_skew": _trapped(
        "A predictor that first learns from first sentences: table 2 of the A2R paper",
        conditions=["skew=10", "skew=15", "skew=20"],
        published={
            "Paper: RNP": [61.5, 49.3, 11.0, 5.5, 1.3, 0.6],
            "Paper: A2R": [69.2, 51.7, 46.3, 45.5, 27.7, 0.6],
        },
    ),
    "beer_bias": _trapped(
        "A spurious first token: table 2 of the A2R paper",
        conditions=["bias=0.7", "bias=0.75", "bias=0.8"],
        published={
            "Paper: RNP": [63.4, 52.3, 3.4, 47.3, 0.6, 0.6],
            "Paper: A2R": [69.0, 60.5, 53.2, 50.1, 47.9, 43.5],
        },
    ),
    "traps_paper": _as_in_a2r(
        "The hardest setting of each trap, under the paper preset",
        _AS_YU,
        aspects=["aroma"],
        conditions=["skew=20", "bias=0.8"],
        options=_SHORT_YU,
        published={"Paper: RNP": [11.0, 3.4], "Paper: A2R": [46.3, 53.2]},
        differences=f"{_BEER} {_EIGHTH}",
    ),
    "js_weight": _as_in_a2r(
        "The weight of A2R's divergence: figure 5 of its paper",
        [f"{_ONE_SENTENCE}{own}" for own in _JS_WEIGHTS],
        aspects=["aroma"],
    ),
    "js_weight_paper": _as_in_a2r(
        "The weight of A2R's divergence under the paper preset",
        [f"a2r {_PAPER}{own}" for own in _JS_WEIGHTS],
        aspects=["aroma"],
        options=_SHORT_YU,
        differences=f"{_BEER} {_EIGHTH}",
    ),
    "movies": _on_movies(
        "Movies: table 4 of the A2R paper",
        ["rnp", "a2r", "3player", "hardkuma"],
        differences="The splits are ERASER's, as in the paper. The networks are far smaller.",
    ),
    "movies_paper": _on_movies(
        "Movies under the paper preset",
        _AS_YU,
        options={"epochs": 15, "principal_components": 100},
        differences="The paper's code trains for 100 epochs.",
    ),
    "bert": _named(
        "A small BERT on SST-2",
        [f"{method} {_SMALL_BERT}" for method in ("full", "hardkuma")],
        ["sst2"],
        metrics=["accuracy"],
    ),
    # Bai, Liang, Zhang, Li, Bai and Wang (2021).
    "shortcut": _on_default_tokens(
        "Attention on default tokens: tables 1 and 2 of Bai et al.",
        [
            f"attention --encoder={encoder}{own}"
            for encoder in ("pooling", "lai_rcnn")
            for own in (
                *("", " --mitigation=pretrain"),
                *(" --mitigation=weight --borrowing=0 --exploration=0", " --mitigation=weight"),
            )
        ],
    ),
    "shortcut_paper": _on_default_tokens(
        "Attention on default tokens under the paper preset",
        [f"attention {_PAPER} --encoder=pooling{own}" for own in _MITIGATIONS],
        options={"epochs": 12, "principal_components": 100},
    ),
    "posthoc": _named(
        "Explaining a CNN: table 3 of Bai et al.",
        [
            *("l2x", _PLAIN, f"{_WEIGHT} --borrowing=0", _WEIGHT, f"{_PLAIN} --noquery_prediction"),
            *("gradient", "lime", "cxplain", "vibi", "ail"),
        ],
        _POSTHOC_TASKS,
        metrics=posthoc.NAMES,
        published={
            **_BAI,
            "Paper: L2X": [89.2, 88.2, 91.4, 77.3],
            "Paper: gradient": [85.6, 82.3, 98.2, 58.6],
            "Paper: LIME": [89.8, 87.4, 80.4, 75.6],
            "Paper: CXPlain": [90.6, 97.7, 99.4, 59.7],
            "Paper: VIBI": [90.8, 94.4, 98.3, 84.1],
            "Paper: AIL": [98.5, 99.3, 99.0, 97.8],
        },
        differences=_BLACK_BOXES,
    ),
    "posthoc_paper": _named(
        "Explaining a CNN under the paper preset",
        [f"l2x {_PAPER}{own}" for own in _MITIGATIONS],
        _POSTHOC_TASKS,
        metrics=posthoc.NAMES,
        published=_BAI,
    ),
    "weighting": _named(
        "The two halves of --mitigation=weight",
        [_PLAIN, f"{_WEIGHT} --borrowing=0", f"{_WEIGHT} --mask_rate=1e-9", _WEIGHT],
        _POSTHOC_TASKS,
        metrics=posthoc.NAMES,
    ),
    # Hu, Liu, Liu, Huai, Sun and Wang (2023).
    "seat": _attacked("SEAT beside vanilla attention", ["attention", "seat"], _SEAT_TASKS[:2]),
    "seat_paper": _named(
        "SEAT under the paper preset",
        [f"attention {_PAPER}", f"seat {_PAPER}"],
        _SEAT_TASKS[:2],
        options=_SHORT_HU,
        metrics=_STABILITY,
        differences=f"The paper's code trains for 20 epochs. {_SEAT}",
    ),
    "seat_baselines": _attacked(
        "SEAT and its five baselines: tables 1 to 3 of its paper",
        _ATTENTIONS,
        _SEAT_TASKS,
    ),
    "seat_baselines_paper": _attacked(
        "SEAT and its five baselines under the paper preset",
        [f"{method} {_PAPER}" for method in _ATTENTIONS],
        _SEAT_TASKS,
        options=_SHORT_HU | {"faithfulness_examples": 100},
        differences=f"The paper's code trains for 20 epochs. {_SEAT}",
    ),
    "seat_encoders": _attacked(
        "SEAT and its baselines with an RNN and with a small BERT",
        [f"{m} {own}" for own in ("--encoder=rnn", _SMALL_BERT) for m in _ATTENTIONS],
        _SEAT_TASKS,
        differences=f"BERT's noise is scaled to its own vectors. {_SEAT}",
    ),
    "seat_imdb": _attacked(
        "Faithfulness on IMDB: the first column of table 2 in SEAT's paper",
        _ATTENTIONS,
        ["imdb"],
        options={"faithfulness_examples": 50, "max_examples": 3000},
        differences=f"Each split has 3,000 reviews, and the encoder is a convolution. {_SEAT}",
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
