"""Chooses the overrides of the options' defaults, from the task, the data and the method."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrat.config.settings import (
    RunConfig,
    all_options,
    check_method,
    has_linear_recipe,
    recipe_of,
)
from jaxrat.core.method import Architecture, Recipe
from jaxrat.core.options import check_value, check_values, fields_of
from jaxrat.data.datasets import beer
from jaxrat.data.tasks import TASK_NAMES, VERY_LONG, Task, is_user_data, task_of
from jaxrat.data.user_data import Statistics
from jaxrat.errors import JaxratError
from jaxrat.methods import RECIPES, presets
from jaxrat.pretrained.snapshots import model_name_in
from jaxrat.pretrained.weights import learning_rate

Values = Mapping[str, Any]

ENGLISH = "hf:sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# The most words that each default encoder reads within a few minutes, and a few GB.
_MOST_WORDS = {ENGLISH: 1_200_000, MULTILINGUAL: 500_000}
_WORDS_IN_A_ROW = 200  # A longer text is read in windows, which costs about three times as much.
_LONG_WORDS = 80  # Texts with more words than this, on average, get the presets for long texts.
_FEW_ROWS, _SMALL_ROWS, _MOST_ROWS_SEEN = 1000, 2500, 500_000
_FEWEST_STEPS, _MOST_EPOCHS = 300, 30
_IMBALANCE, _COUNTED_CLASS = 3, 10

_SHORT_TASK = {"selection": 0.4, "faithfulness_examples": 100}
_IMAGES = {"embeddings": "random", "method": "l2x", "k": 25, "train_embeddings": False}
# A task that has no `selection` here keeps the share of words in its gold rationales.
_TASK_DEFAULTS: dict[str, Values] = {
    "toy": {"embeddings": "random", "embedding_size": 32},
    **dict.fromkeys(("sst", "sst2", "rotten_tomatoes", "emotion", "hate"), _SHORT_TASK),
    "hatexplain": _SHORT_TASK | {"selection": 0.3},
    "snli": {"unknown_buckets": 100},
    "imdb": {"selection": 0.1, "k": 10},
    "imdb_shortcut": {"selection": 0.1, "method": "attention"},
    "yelp": {"selection": 0.1, "k": 5},
    "fashion_mnist": {"k": 64},
}
_SIMILAR_TASKS = {"imdb": "movies", "yelp": "movies"}  # A method's presets for one suit the other.

_SHORT_TEXTS = {
    "selection": 0.3,
    "hidden_size": 64,
    "batch_size": 50,
    "learning_rate": 5e-3,
    "dropout": 0.4,
    "average_decay": 0.99,
}
# The presets for long tasks trade accuracy for spans like the gold ones. A user wants the accuracy.
_LONG_TEXTS = {"switch_cost": 0.0, "kernel_size": 3, "batch_size": 32, "principal_components": 0}
# A squared error is much smaller than a cross-entropy, so the penalties must be too.
_RATINGS = {"damping": 0.5, "multiplier_rate": 1e-3}
_MASK_OPTIONS = {"budget", "calibrate", "relative", "keep_one", "unit", "match_marks"}
_KEY_WORDS = {"default", "paper", "word", "sentence", "pretrained", *RECIPES, *beer.RATING_RATES}
_KEY_WORDS -= {"linear"}


class Facts(NamedTuple):
    """What was learnt by reading a run's inputs. The settings follow from these and the flags.

    Attributes:
        found: The options that the data settles, such as its columns, as the data spells them.
        statistics: The sizes of a user's data. A built-in task has none.
        teacher: The settings that a student must share with its teacher.
        encoder: The sizes of the pretrained model that `encoder` names.
    """

    found: Mapping[str, Any] = {}
    statistics: Statistics | None = None
    teacher: Mapping[str, Any] = {}
    encoder: Architecture | None = None


def prefers_linear(name: str, task: Task) -> bool:
    """Returns whether the linear recipes are the default on this task."""
    return name == "hatexplain" or (is_user_data(name) and task.input_kind.sequential)


def default_overrides(given: Values, facts: Facts) -> dict[str, Values]:
    """Returns the overrides that apply beneath the `given` options, by source. Later ones win."""
    run = check_values(RunConfig, given)
    if "task" not in run:
        raise JaxratError(f"`task` is missing. It must be {TASK_NAMES.words}.")
    task_name, task, statistics = run["task"], task_of(run), facts.statistics
    preset, aspect = run.get("preset", "default"), run.get("aspect", RunConfig.aspect)
    overrides: dict[str, Values] = {"the task": _task_defaults(task_name, task, aspect)}
    if statistics:
        overrides["the size of your data"] = _data_defaults(statistics, task)

    def current() -> dict[str, Any]:
        return merge(overrides) | dict(given)

    method = check_method(current().get("method", RunConfig.method))
    linear = has_linear_recipe(method, task) and _asks_for_linear(given, task_name, task)
    recipe = recipe_of(method, task_name, task, linear)
    encoder = given.get("encoder")
    if encoder is None:  # The default word vectors come with an encoder.
        asked = "finetune" in given and prefers_linear(task_name, task)
        encoder = _default_encoder(current()["embeddings"], statistics, linear, asked)
    encoder = None if model_name_in(encoder) is None else encoder

    if linear:
        overrides["the linear recipe"] = _linear_defaults(method, given, task, statistics)
    else:
        situation = {
            preset,
            task_name,
            _similar_task(task_name, task, statistics),
            task.kind,
            aspect,
        }
        if encoder:
            situation.add("pretrained")
        for key, values in recipe.layers.items():
            if set(key.split()) <= {*situation, str(current().get("unit", "word"))}:
                overrides[f"{method}'s preset for {key!r}" if key else f"{method}'s preset"] = (
                    values
                )
        if preset == "paper":
            overrides["the paper preset"] = {"keep_one": False}
        elif statistics and _has_long_texts(statistics, task):
            overrides["the preset for your data"] = _LONG_TEXTS
    if current()["embeddings"] == "random" and "train_embeddings" not in current():
        overrides["random word vectors"] = {"train_embeddings": True}
    if encoder:
        tuning = presets.QUICK_SCORES if linear else _tuning_defaults(method, current(), facts)
        overrides["the pretrained encoder"] = {**tuning, **_encoder_vectors(encoder, given)}
        tuned = not linear and not _is_frozen(current())
        # Under a threshold, a fine-tuned selector tells the class by how many words it keeps.
        if (
            tuned
            and (method, preset) == ("hardkuma", "default")
            and not _MASK_OPTIONS & {*current()}
        ):
            overrides["the fine-tuned selector"] = {"budget": "text"}
    if given.get("rationale_weight") and "selection" not in given:
        overrides["the gold rationales"] = {"match_marks": True, "budget": "corpus"}
    if statistics and preset == "default" and not linear:
        overrides["the number of your rows"] = _epochs_for_rows(recipe, current(), statistics)
    return overrides


def merge(overrides: Mapping[str, Values]) -> dict[str, Any]:
    return {name: value for values in overrides.values() for name, value in values.items()}


def _task_defaults(name: str, task: Task, aspect: str) -> Values:
    gold = task.gold_share.get(aspect) if isinstance(task.gold_share, Mapping) else task.gold_share
    share = gold or (0.1 if task.input_kind.paired else 0.3)
    images = _IMAGES if task.kind == "images" else {}
    return {"selection": share, "embeddings": ENGLISH, **images, **_TASK_DEFAULTS.get(name, {})}


def _data_defaults(statistics: Statistics, task: Task) -> Values:
    defaults: dict[str, Any] = {"faithfulness_examples": 100}
    if statistics.not_english:
        defaults["embeddings"] = MULTILINGUAL
    if counts := statistics.class_counts:
        # A stray label or two should not change how all the rest are weighed.
        fewest = min((count for count in counts if count >= _COUNTED_CLASS), default=min(counts))
        defaults["balance"] = max(counts) >= _IMBALANCE * fewest
    if statistics.pairs:
        return defaults

    # All batches have the shape that the longest text needs.
    usual = _usual_length(statistics.lengths)
    defaults["training_words"] = usual if statistics.lengths.max() > usual else 0
    if _has_long_texts(statistics, task):
        return defaults | {"selection": 0.15}
    defaults |= _SHORT_TEXTS | (_RATINGS if statistics.ratings else {})
    if len(statistics.lengths) < _SMALL_ROWS:
        defaults |= {"batch_size": 25, "learning_rate": 3e-3}
    return defaults


def _usual_length(lengths: np.ndarray) -> int:
    """Returns twice the 99th percentile of the lengths, bounded so that outliers cannot raise it.

    >>> _usual_length([20] * 300 + [56_000] * 12), _usual_length([56_000] * 300)
    (512, 4096)
    """
    median, high = np.quantile(lengths, [0.5, 0.99], method="lower").tolist()
    return int(min(max(2 * high, 128), max(16 * median, 512), VERY_LONG))


def _has_long_texts(statistics: Statistics | None, task: Task) -> bool:
    if statistics is None:
        return task.long
    lengths = np.minimum(statistics.lengths, _usual_length(statistics.lengths))
    return not statistics.pairs and bool(lengths.mean() > _LONG_WORDS)


def _similar_task(name: str, task: Task, statistics: Statistics | None) -> str:
    """Returns the built-in task whose presets suit this data too."""
    if statistics is None:
        return _SIMILAR_TASKS.get(name, name)
    if statistics.pairs:
        return "snli"
    if _has_long_texts(statistics, task):
        return "beer_rating" if statistics.ratings else "movies"
    return "sst2"


def _is_frozen(values: Values) -> bool:
    return str(values.get("finetune")) in ("none", "0")


def _asks_for_linear(given: Values, name: str, task: Task) -> bool:
    """Returns whether `linear` is given, or is the default and no option asks for a network."""
    if "linear" in given:
        return bool(given["linear"])
    trains_encoder = "encoder" in given and not _is_frozen(given)
    return prefers_linear(name, task) and given.get("preset") != "paper" and not trains_encoder


def _default_encoder(
    vectors: Any, statistics: Statistics | None, linear: bool, asked: bool
) -> str | None:
    """Returns the encoder of the default `vectors`, if it is `asked` for or is quick enough."""
    if vectors not in (ENGLISH, MULTILINGUAL):
        return None
    lengths = statistics.all_lengths if statistics else np.zeros(0)
    words = np.sum(lengths * np.where(lengths > _WORDS_IN_A_ROW, 3, 1))
    return vectors if asked or (linear and words <= _MOST_WORDS.get(vectors, -1)) else None


def _encoder_vectors(encoder: str, given: Values) -> Values:
    """Returns the settings under which a pretrained encoder gets its own word vectors."""
    needed = {"embeddings": encoder, "normalize_embeddings": False, "principal_components": 0}
    for name, value in needed.items():
        if given.get(name, value) != value:
            reader = f"`encoder={encoder!r}`" if "encoder" in given else "The default encoder"
            instead = "" if "encoder" in given else ", or give `linear=False` for another model"
            raise JaxratError(
                f"{reader} needs its own word vectors, unchanged. Leave out `{name}`{instead}."
            )
    return needed | {"encoder": encoder}


def _tuning_defaults(method: str, values: Values, facts: Facts) -> Values:
    defaults = presets.FINE_TUNING | presets.CUTTING.get(method, {})
    if _is_frozen(values):
        return defaults | presets.FROZEN_ENCODER
    return defaults | ({"learning_rate": learning_rate(facts.encoder)} if facts.encoder else {})


def _linear_defaults(
    method: str, given: Values, task: Task, statistics: Statistics | None
) -> Values:
    defaults: dict[str, Any] = dict(presets.LINEAR)
    if statistics:
        # Few rows get small batches and more epochs, for enough steps. Very many get fewer epochs.
        rows = len(statistics.lengths)
        defaults["batch_size"] = min(max(rows // 50, 8), defaults["batch_size"])
        for name in ("pretrain", "epochs"):
            epochs = defaults[name] * (2 if rows < _FEW_ROWS else 1)
            defaults[name] = min(max(_MOST_ROWS_SEEN // rows, 2), epochs)
    if method == "full":
        return defaults | {"epochs": defaults["pretrain"]}
    if _has_long_texts(statistics, task):
        defaults |= presets.LONG_PASSAGES
    if given.get("rationale_weight"):
        defaults |= presets.GOLD_RATIONALES
    if "selection" not in given:
        return defaults | {"selection": 1.0, "selection_cost": 0.005}

    # Every text keeps a unit, so a share that is smaller than one unit needs a smaller unit.
    roughly = {"phrase": 0.06, "sentence": 0.1} if task.long else {"phrase": 0.45}
    unit_shares = statistics.unit_shares if statistics else roughly
    share = check_value(all_options()["selection"], given["selection"])
    if share < unit_shares.get(defaults.get("unit", "phrase"), 0):
        defaults["unit"] = "phrase" if share >= unit_shares["phrase"] else "word"
    return defaults


def _epochs_for_rows(recipe: Recipe, values: Values, statistics: Statistics) -> Values:
    """Gives more epochs where the preset's would be too few steps, and fewer on very many rows."""
    fields, rows = fields_of(recipe.config), len(statistics.lengths)
    if "epochs" not in fields:
        return {}
    epochs, batch_size = (
        check_value(fields[name], values.get(name, fields[name].default))
        for name in ("epochs", "batch_size")
    )
    enough = min(math.ceil(_FEWEST_STEPS / math.ceil(rows / batch_size)), _MOST_EPOCHS)
    suitable = max(min(epochs, math.ceil(_MOST_ROWS_SEEN / rows)), enough, min(epochs, 2))
    return {} if suitable == epochs else {"epochs": suitable}


def check_presets(method: str, recipe: Recipe) -> None:
    """Refuses a recipe with a preset that can never apply, or that has an invalid value."""
    known = all_options() | fields_of(recipe.config)
    for key, values in recipe.layers.items():
        where = f"The preset {key!r} of {method}"
        for word in key.split():
            if word not in _KEY_WORDS and not TASK_NAMES.test(word):
                raise JaxratError(
                    f"{where} can never apply: {word!r} is no preset, task, kind, aspect or unit."
                )
        for name, value in values.items():
            if name not in known:
                raise JaxratError(f"{where} sets {name}, which is no option.")
            try:
                check_value(known[name], value)
            except JaxratError as error:
                raise JaxratError(f"{where} is wrong. {error}") from None
