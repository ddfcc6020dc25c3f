"""The registry of tasks, and the options that decide which examples a run sees."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxrat.core.examples import SPLITS, Corpus, Example
from jaxrat.core.options import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    SEED,
    Allowed,
    Options,
    one_of,
    option,
)
from jaxrat.core.targets import Classes, Ratings, SeveralLabels, Target
from jaxrat.data.datasets import (
    beer,
    hatexplain,
    imdb,
    mnist,
    movies,
    rotten_tomatoes,
    snli,
    sst,
    toy,
    tweeteval,
    yelp,
)
from jaxrat.data.datasets.bias import with_bias
from jaxrat.data.input_kinds import IMAGES, PAIRS, TEXTS, InputKind
from jaxrat.errors import JaxratError

ENGLISH = "hf:sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class Task(NamedTuple):
    """How to load a corpus, and the defaults that suit it.

    `load` takes the data folder, and the options that need this task. `selection` may differ by
    aspect. A `balanced` task trains on as many texts of one class as of another. A task takes the
    recipes of the one that it is `like`. `prepare` does to a new text what `load` did to the
    corpus's. If `linear`, it prefers the recipe of users' own texts. A `long` task's texts run
    to many sentences.
    """

    load: Callable[..., Corpus]
    selection: float | Mapping[str, float]
    embeddings: str = ENGLISH
    balanced: bool = False
    target: type[Target] = Classes
    input_kind: InputKind = TEXTS
    like: str = ""
    prepare: Callable[[Example], Example] | None = None
    defaults: Mapping[str, Any] = {}  # Of any other option.
    linear: bool = False
    long: bool = False

    @property
    def kind(self) -> str:
        """The family of recipes that fits: texts, ratings, labels, pairs or images."""
        return self.target.kind if self.input_kind is TEXTS else self.input_kind.name

    @property
    def classifies_texts(self) -> bool:
        return self.kind == "texts"


def _image_task(load: Callable[..., Corpus], k: int) -> Task:
    defaults = {"method": "l2x", "k": k, "train_embeddings": False}
    return Task(load, 1.0, embeddings="random", input_kind=IMAGES, defaults=defaults)


_SHORT = {"faithfulness_examples": 100}
TASKS = {
    "toy": Task(toy.load_toy, 0.18, embeddings="random", defaults={"embedding_size": 32}),
    "sst": Task(sst.load_sst, 0.4, defaults=_SHORT),
    "sst2": Task(sst.load_sst2, 0.4, defaults=_SHORT),
    "rotten_tomatoes": Task(rotten_tomatoes.load_rotten_tomatoes, 0.4, defaults=_SHORT),
    "emotion": Task(tweeteval.load_emotion, 0.4, defaults=_SHORT),
    "hate": Task(tweeteval.load_hate, 0.4, defaults=_SHORT),
    "hatexplain": Task(hatexplain.load_hatexplain, 0.3, defaults=_SHORT, linear=True),
    "beer": Task(beer.load_beer, beer.ASPECTS, balanced=True, long=True),
    "beer_rating": Task(beer.load_beer_rating, beer.RATING_RATES, target=Ratings, long=True),
    "movies": Task(movies.load_movies, 0.195, long=True),
    "snli": Task(snli.load_snli, 0.1, input_kind=PAIRS, defaults={"unknown_buckets": 100}),
    "imdb": Task(imdb.load_imdb, 0.1, like="movies", defaults={"k": 10}, long=True),
    "imdb_shortcut": Task(
        imdb.load_imdb_shortcut,
        0.1,
        prepare=imdb.with_default_tokens,
        defaults={"method": "attention"},
    ),
    "yelp": Task(yelp.load_yelp, 0.1, like="movies", defaults={"k": 5}, long=True),
    "mnist": _image_task(mnist.load_mnist, k=25),
    "fashion_mnist": _image_task(mnist.load_fashion_mnist, k=64),
}
TFDS = "tfds:"
IN_MEMORY = "data"  # What a run calls a data frame or lists.
VERY_LONG = 4096  # In words.


def _is_own(name: str) -> bool:
    """By the name alone, because a run must open when its file is gone."""
    return name == IN_MEMORY or (not name.startswith(TFDS) and bool(set(name) & set("./\\")))


def _is_text_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        return False
    return True


TASK_NAMES = Allowed(
    lambda name: name in TASKS or (name.startswith(TFDS) and name != TFDS) or _is_own(name),
    f"a file such as reviews.csv, a folder, or one of: {', '.join(TASKS)}, {TFDS}NAME",
)
ENCODING = Allowed(_is_text_encoding, "the name of an encoding, such as cp1251 or shift_jis")
CLASSIFIES_TEXTS = "a task that classifies single texts"
_TARGETS: dict[str, type[Target]] = {"class": Classes, "number": Ratings, "multi": SeveralLabels}
_BEER = ("task", "beer", "beer_rating")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnDataConfig(Options):
    """The options that only a user's own data has."""

    dev_file: str | None = option(None, "Your dev rows. Default: a tenth of those in `task`.")
    test_file: str | None = option(None, "Your test rows. Default: a tenth of those in `task`.")
    text_column: str | None = option(None, "The column of texts, if it cannot be inferred.")
    pair_column: str | None = option(None, "The column of second sentences, for pairs.")
    label_column: str | None = option(
        None, "The column of labels, if it cannot be inferred. Or several of 0 and 1, with commas."
    )
    rationale_column: str | None = option(
        None,
        "A column of gold rationales: spans, quotations or 0/1 masks. `none` ignores it. See "
        "`rationale_weight`.",
    )
    split_column: str | None = option(
        None,
        "The column that puts each row in train, dev or test, if it cannot be inferred. `none` "
        "ignores it.",
        before="none",
    )
    label_type: str | None = option(
        None,
        "What a label is, if that cannot be inferred. `multi` is any number of classes.",
        one_of(_TARGETS),
    )
    ignore: str | None = option(
        None,
        "A word or a phrase to cut out of every text before the model reads it, in training and "
        "afterwards. Repeat the flag for several, or join them with a comma and no space.",
        before=None,
    )
    sheet: str | None = option(None, "The sheet of an .xlsx file that has several.")
    encoding: str | None = option(None, "That of a text file, if it is detected wrongly.", ENCODING)
    segment_words: bool = option(
        True,
        "Whether Chinese, Japanese and Thai are split into words, instead of letters.",
        before=False,
    )
    split_seed: int = option(0, "Seeds the split of your rows, which `seed` leaves alone.", SEED)
    balance: bool = option(
        False,
        "Whether rare classes get help: dev may lower their thresholds, and a network trains on "
        "all classes equally. It is on if one class is 3 times another.",
    )
    training_words: int = option(
        0,
        "Training reads this many words of a text. 0: all. It is set if a few of your texts are "
        "far longer than the rest.",
        NOT_NEGATIVE,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(OwnDataConfig):
    task: str = option(None, "The data to train on.", TASK_NAMES)
    kind: str | None = option(
        None, "What a tfds: task holds. It is found out by itself.", one_of(["texts", "images"])
    )
    aspect: str = option(
        "appearance",
        "The rating to predict. Only beer_rating has `all`.",
        one_of(beer.RATING_RATES),
        needs=_BEER,
    )
    extra_data: bool = option(
        False, "Whether to train on the other aspects' held-out files too.", needs=_BEER
    )
    bias: float | None = option(
        None, "A trap: starts each text with a sign that gives its label this often.", FRACTION
    )
    max_examples: int | None = option(None, "Caps every split, for a quick try.", POSITIVE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.task, self.aspect) == ("beer", beer.ALL):
            raise JaxratError(
                "`aspect='all'` predicts five ratings, so it needs `task='beer_rating'`."
            )

    @property
    def own(self) -> bool:
        return _is_own(self.task)

    @property
    def source(self) -> Task:
        if self.task in TASKS:
            return TASKS[self.task]
        if self.own:
            target = _TARGETS[self.label_type or "class"]
            rate, kind = (0.3, TEXTS) if self.pair_column is None else (0.1, PAIRS)
            linear = kind is TEXTS
            return Task(_only_in_training, rate, target=target, input_kind=kind, linear=linear)
        from jaxrat.data.datasets.tfds_sets import load_tfds

        load = functools.partial(load_tfds, self.task.removeprefix(TFDS))
        return _image_task(load, k=25) if self.kind == "images" else Task(load, 0.3)

    def shortened(self, example: Example) -> Example:
        """A held-out text, for the passes that are repeated: each epoch's, and faithfulness's."""
        limit = self.training_words
        return example.first(max(limit, VERY_LONG)) if limit else example

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.aspect == beer.ALL:
            unused.setdefault("extra_data", "a single `aspect`")
        if not self.task.startswith(TFDS):
            unused["kind"] = f"`task='{TFDS}NAME'`"
        if self.source.input_kind is PAIRS:
            unused |= dict.fromkeys(
                ("rationale_column", "training_words", "segment_words", "ignore"), "single texts"
            )
        if not self.source.target.has_classes:
            unused["balance"] = "classes"
        if self.dev_file and self.test_file:
            unused["split_seed"] = "a split that is taken from `task`"
        if not self.own:
            unused |= dict.fromkeys(OwnDataConfig.__dataclass_fields__, "a `task` of your own")
        if not self.source.classifies_texts or self.source.prepare:
            unused["bias"] = CLASSIFIES_TEXTS
        return unused


def with_kind(options: Mapping[str, Any], data_dir: Path) -> dict[str, Any]:
    """The options, and the kind of a task whose name does not tell it."""
    task = options.get("task")
    if not (isinstance(task, str) and task.startswith(TFDS) and TASK_NAMES.test(task)):
        return dict(options)
    from jaxrat.data.datasets.tfds_sets import kind_of

    kind = kind_of(task.removeprefix(TFDS), data_dir)
    if options.get("kind") not in (None, kind):
        raise JaxratError(f"`kind` is {options['kind']}, but {task} has {kind}. Leave it out.")
    return {**options, "kind": kind}


def load_corpus(config: DataConfig, data_dir: Path) -> Corpus:
    own = {
        field.name: getattr(config, field.name)
        for field in dataclasses.fields(DataConfig)
        if config.task in (field.metadata["needs"] or ())
    }
    corpus = config.source.load(data_dir, **own)
    for name in SPLITS:
        if not corpus.splits[name]:
            raise JaxratError(f"The {name} split of {config.task} in {data_dir} has no examples.")
    return finished(corpus, config)


def finished(corpus: Corpus, config: DataConfig) -> Corpus:
    """With its examples named, and any cap and trap."""
    corpus = corpus.named().capped(config.max_examples)
    return corpus if config.bias is None else with_bias(corpus, config.bias)


def _only_in_training(data_dir: Path) -> Corpus:
    raise JaxratError("Your own file is split by `jaxrat train`. Give the `workdir` of its run.")


def split_of(corpus: Corpus, name: str) -> list[Example]:
    known = [split for split, examples in corpus.splits.items() if examples]
    if name not in known:
        raise JaxratError(f"`split` is {name!r}, but must be one of: {', '.join(known)}.")
    return corpus.splits[name]
