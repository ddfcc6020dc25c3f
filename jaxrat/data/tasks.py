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
    Condition,
    Conflict,
    Needs,
    check_config,
    fields_of,
    one_of,
    option,
    rules,
    when,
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
from jaxrat.data.datasets.preparation import with_bias
from jaxrat.data.input_kinds import IMAGES, PAIRS, TEXTS, InputKind
from jaxrat.errors import JaxratError


class Task(NamedTuple):
    """How to load a corpus, and what is known about it.

    Attributes:
        load: Reads the corpus from the data folder. The beer tasks also take their options.
        gold_share: The share of words in the gold rationales, if it is known. It may be by aspect.
        balanced: Whether training takes as many texts of one class as of another.
        prepare: Does to a new text what `load` did to the texts of the corpus.
        long: Whether the texts run to many sentences.
    """

    load: Callable[..., Corpus]
    gold_share: float | Mapping[str, float] | None = None
    balanced: bool = False
    target: type[Target] = Classes
    input_kind: InputKind = TEXTS
    prepare: Callable[[Example], Example] | None = None
    long: bool = False

    @property
    def kind(self) -> str:
        """The family of recipes that fits: texts, ratings, labels, pairs or images."""
        return self.target.kind if self.input_kind is TEXTS else self.input_kind.name

    @property
    def classifies_texts(self) -> bool:
        return self.kind == "texts"


TASKS = {
    "toy": Task(toy.load_toy, 0.18),
    "sst": Task(sst.load_sst),
    "sst2": Task(sst.load_sst2),
    "rotten_tomatoes": Task(rotten_tomatoes.load_rotten_tomatoes),
    "emotion": Task(tweeteval.load_emotion),
    "hate": Task(tweeteval.load_hate),
    "hatexplain": Task(hatexplain.load_hatexplain),
    "beer": Task(beer.load_beer, beer.ASPECTS, balanced=True, long=True),
    "beer_rating": Task(beer.load_beer_rating, beer.RATING_RATES, target=Ratings, long=True),
    "movies": Task(movies.load_movies, 0.195, long=True),
    "snli": Task(snli.load_snli, input_kind=PAIRS),
    "imdb": Task(imdb.load_imdb, long=True),
    "imdb_shortcut": Task(imdb.load_imdb_shortcut, prepare=imdb.with_default_tokens),
    "yelp": Task(yelp.load_yelp, long=True),
    "mnist": Task(mnist.load_mnist, input_kind=IMAGES),
    "fashion_mnist": Task(mnist.load_fashion_mnist, input_kind=IMAGES),
}
HAS_ASPECTS = ("beer", "beer_rating")
TFDS = "tfds:"
IN_MEMORY = "data"  # The `task` of a run on a data frame or on lists.
VERY_LONG = 4096  # A text with more words than this is cut short for repeated passes.
_TARGETS: dict[str, type[Target]] = {t.label_type: t for t in (Classes, Ratings, SeveralLabels)}


def is_user_data(name: str) -> bool:
    """Tells a user's data by its name alone, because a run must open when its file is gone."""
    return name == IN_MEMORY or (not name.startswith(TFDS) and bool(set(name) & set("./\\")))


def task_of(options: Mapping[str, Any]) -> Task:
    """Returns the task that the options name. The columns of a user's data decide its kind."""
    if (name := options["task"]) in TASKS:
        return TASKS[name]
    if is_user_data(name):
        target = _TARGETS[options.get("label_type") or "class"]
        kind = TEXTS if options.get("pair_column") is None else PAIRS
        return Task(_refuse_loading, target=target, input_kind=kind)
    from jaxrat.data.datasets.tfds_sets import load_tfds

    load = functools.partial(load_tfds, name.removeprefix(TFDS))
    return Task(load, input_kind=IMAGES if options.get("kind") == "images" else TEXTS)


def _is_text_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        return False
    return True


TASK_NAMES = Allowed(
    lambda name: name in TASKS or (name.startswith(TFDS) and name != TFDS) or is_user_data(name),
    f"a file such as reviews.csv, a folder, or one of: {', '.join(TASKS)}, {TFDS}NAME",
)
ENCODING = Allowed(_is_text_encoding, "the name of an encoding, such as cp1251 or shift_jis")
CLASSIFIES_TEXTS = Condition(
    lambda s: s.dataset.classifies_texts and not s.dataset.prepare,
    "a task that classifies single texts",
)
_SINGLE_TEXTS = Condition(lambda s: not s.dataset.input_kind.paired, "single texts")
_BEER = when("task", *HAS_ASPECTS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class UserDataConfig:
    """The options that only a user's data has."""

    dev_file: str | None = option(
        None, "A file of dev rows. Without it, a tenth of the rows in `task` are held out for dev."
    )
    test_file: str | None = option(
        None,
        "A file of test rows. Without it, a tenth of the rows in `task` are held out for test.",
    )
    text_column: str | None = option(None, "The column of texts, if it cannot be inferred.")
    pair_column: str | None = option(None, "The column of second sentences, for pairs.")
    label_column: str | None = option(
        None,
        "The column of labels, if it cannot be inferred. For several labels per text, it may list "
        "columns of 0 and 1, with commas.",
    )
    rationale_column: str | None = option(
        None,
        "A column of gold rationales: spans, quotations or 0/1 masks. `none` ignores it. See "
        "`rationale_weight`.",
        needs=[_SINGLE_TEXTS],
    )
    split_column: str | None = option(
        None,
        "The column that puts each row in train, dev or test, if it cannot be inferred. `none` "
        "ignores it.",
        before="none",
    )
    label_type: str | None = option(
        None,
        "What a label is, if that cannot be inferred. With `multi`, a text has any number of "
        "classes.",
        one_of(_TARGETS),
    )
    ignore: str | None = option(
        None,
        "A word or a phrase to cut out of every text before the model reads it, in training and "
        "afterwards. Repeat the flag for several, or join them with a comma and no space.",
        needs=[_SINGLE_TEXTS],
        before=None,
    )
    sheet: str | None = option(None, "The sheet to read, if an .xlsx file has several.")
    encoding: str | None = option(
        None, "The encoding of a text file, if it is detected wrongly.", ENCODING
    )
    segment_words: bool = option(
        True,
        "Whether Chinese, Japanese and Thai are split into words, instead of letters.",
        needs=[_SINGLE_TEXTS],
        before=False,
    )
    split_seed: int = option(
        0,
        "The seed that splits your rows into train, dev and test. `seed` has no effect on it.",
        SEED,
        needs=[
            Condition(
                lambda s: not (s.dev_file and s.test_file), "a split that is taken from `task`"
            )
        ],
    )
    balance: bool = option(
        False,
        "Whether rare classes get help: dev may lower their thresholds, and a network trains on "
        "all classes equally. It is on if one class is 3 times as common as another.",
        needs=[Condition(lambda s: s.dataset.target.has_classes, "classes")],
    )
    training_words: int = option(
        0,
        "The most words of a text that training reads. 0 sets no limit. A limit is chosen if a few "
        "of your texts are far longer than the rest.",
        NOT_NEGATIVE,
        needs=[_SINGLE_TEXTS],
    )

    def __post_init__(self) -> None:
        check_config(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(UserDataConfig):
    """The options that decide which examples a run sees."""

    task: str = option(None, "The data to train on.", TASK_NAMES)
    kind: str | None = option(
        None,
        "What a tfds: task holds. It is inferred.",
        one_of(["texts", "images"]),
        needs=[Condition(lambda s: s.task.startswith(TFDS), f"`task='{TFDS}NAME'`")],
    )
    aspect: str = option(
        "appearance",
        "The aspect of a beer whose rating is predicted. Only beer_rating has `all`.",
        one_of(beer.RATING_RATES),
        needs=[_BEER],
    )
    extra_data: bool = option(
        False,
        "Whether to train on the other aspects' held-out files too.",
        needs=[Condition(lambda s: s.aspect != beer.ALL, "a single `aspect`"), _BEER],
    )
    bias: float | None = option(
        None,
        "Plants a shortcut: each text starts with a sign that gives its label this often.",
        FRACTION,
        needs=[CLASSIFIES_TEXTS],
    )
    max_examples: int | None = option(
        None, "The most examples to take from each split, for a quick try.", POSITIVE
    )

    RULES = rules(
        Needs(
            Condition(lambda s: s.is_user_data, "a `task` of your own"), fields_of(UserDataConfig)
        ),
        Conflict(
            lambda c: (c.task, c.aspect) == ("beer", beer.ALL),
            "`aspect='all'` predicts five ratings, so it needs `task='beer_rating'`.",
        ),
    )

    @property
    def is_user_data(self) -> bool:
        """Whether the task is a user's data."""
        return is_user_data(self.task)

    @property
    def dataset(self) -> Task:
        return task_of(vars(self))


def find_kind(options: Mapping[str, Any], data_dir: Path) -> dict[str, Any]:
    """Returns the option `kind` for a tfds: task, whose name does not tell what it holds."""
    task = options.get("task")
    if not (isinstance(task, str) and task.startswith(TFDS) and TASK_NAMES.test(task)):
        return {}
    from jaxrat.data.datasets.tfds_sets import kind_of

    kind = kind_of(task.removeprefix(TFDS), data_dir)
    if options.get("kind") not in (None, kind):
        raise JaxratError(f"`kind` is {options['kind']}, but {task} has {kind}. Leave it out.")
    return {"kind": kind}


def load_corpus(config: DataConfig, data_dir: Path) -> Corpus:
    of_beer = {"aspect": config.aspect, "extra_data": config.extra_data}
    corpus = config.dataset.load(data_dir, **(of_beer if config.task in HAS_ASPECTS else {}))
    for name in SPLITS:
        if not corpus.splits[name]:
            raise JaxratError(f"The {name} split of {config.task} in {data_dir} has no examples.")
    return finish_corpus(corpus, config)


def finish_corpus(corpus: Corpus, config: DataConfig) -> Corpus:
    """Names the corpus's examples, and applies `max_examples` and `bias`."""
    corpus = corpus.named().capped(config.max_examples)
    if config.bias and CLASSIFIES_TEXTS.test(config):
        return with_bias(corpus, config.bias)
    return corpus


def shorten(example: Example, training_words: int) -> Example:
    """Cuts a very long held-out text short, for each epoch's scores and for faithfulness."""
    return example.first(max(training_words, VERY_LONG)) if training_words else example


def _refuse_loading(data_dir: Path) -> Corpus:
    raise JaxratError("Your own file is split by `jaxrat train`. Give the `workdir` of its run.")


def split_of(corpus: Corpus, name: str) -> list[Example]:
    known = [split for split, examples in corpus.splits.items() if examples]
    if name not in known:
        raise JaxratError(f"`split` is {name!r}, but must be one of: {', '.join(known)}.")
    return corpus.splits[name]
