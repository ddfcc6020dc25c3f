"""The settings of a run: those that every run has, and its method's."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxrat.core.examples import Corpus
from jaxrat.core.method import Recipe
from jaxrat.core.options import NOT_NEGATIVE, POSITIVE, SEED, one_of, option
from jaxrat.data.input_kinds import TEXTS
from jaxrat.data.tasks import CLASSIFIES_TEXTS, DataConfig
from jaxrat.errors import JaxratError
from jaxrat.formats import linear_2
from jaxrat.methods import ALIASES, FITTING, LINEAR_METHODS, method_names
from jaxrat.methods.linear.phrases import PhraseConfig
from jaxrat.methods.posthoc.shared import PosthocConfig, is_function
from jaxrat.methods.rationale.options import RationaleConfig
from jaxrat.methods.training import TrainingConfig

_OF_WORD_VECTORS = (
    *("embeddings", "embedding_size", "vocabulary_size", "unknown_buckets"),
    *("principal_components", "normalize_embeddings", "train_embeddings"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(DataConfig):
    """The settings that are not a method's own."""

    method: str = option("hardkuma", "The method to train. On images it is l2x.")
    preset: str = option(
        "default", "`paper` takes the defaults from the paper.", one_of(["default", "paper"])
    )
    linear: bool = option(
        False,
        "Whether hardkuma is the phrase recipe, and full its linear predictor on whole texts. Both "
        "are ours, and the default on your own texts.",
        before=False,
    )
    seed: int = option(
        0,
        "Seeds the weights, the noise and the order of batches.",
        SEED,
    )
    embeddings: str = option(
        None,
        "A GloVe, word2vec or fastText text file (plain, .gz or .zip), glove.840B, glove.6B, "
        "en_core_web_lg, hf:MODEL or random. Each task has its own default.",
    )
    embedding_size: int = option(
        300, "Size of the word vectors.", POSITIVE, needs=("embeddings", "random")
    )
    vocabulary_size: int | None = option(
        None, "Keeps only that many of the commonest words.", POSITIVE, ("embeddings", "random")
    )
    unknown_buckets: int = option(
        1, "Random vectors that unknown words share, each by its hash. snli has 100.", POSITIVE
    )
    principal_components: int = option(
        0, "Reduces wider word vectors to this size, for speed. 0: never.", NOT_NEGATIVE
    )
    normalize_embeddings: bool = option(
        True, "Whether to centre the word vectors and give them all one length."
    )
    faithfulness_examples: int = option(
        200, "Texts of a split on which faithfulness is measured. 0: none.", NOT_NEGATIVE
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method not in method_names():  # Which a plugin may have added to.
            raise JaxratError(
                f"`method` is {self.method!r}, but must be one of: {', '.join(method_names())}."
            )

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if not self.has_linear_recipe:
            unused["linear"] = f"a `method` of {' or '.join(LINEAR_METHODS)}, on single texts"
        if self.embeddings.startswith("hf:"):
            unused["unknown_buckets"] = "`embeddings` of whole words"
        if not self.source.classifies_texts or self.source.prepare:
            unused["faithfulness_examples"] = CLASSIFIES_TEXTS
        return unused

    @property
    def balanced(self) -> bool:
        """Repeating a rare class's texts would only teach a linear predictor those texts."""
        return self.source.balanced or (self.balance and not self.linear)

    @property
    def has_linear_recipe(self) -> bool:
        plain_texts = self.source.input_kind is TEXTS and not self.source.prepare
        return plain_texts and self.method in LINEAR_METHODS

    @property
    def recipe(self) -> Recipe:
        """The method's recipe for this kind of task."""
        if self.linear and self.has_linear_recipe:
            return LINEAR_METHODS[self.method]
        kind = self.source.kind
        fitting = FITTING.get(self.task, FITTING[kind])
        if (name := ALIASES.get(self.method, self.method)) not in fitting:
            has = (
                f", which has {kind.replace('labels', 'several labels a text')}"
                if kind != "texts"
                else ""
            )
            raise JaxratError(
                f"`method={self.method!r}` does not fit `task={self.task!r}`{has}. "
                f"Choose one of: {', '.join(fitting)}."
            )
        return fitting[name]


class _LinearRunOfFormat2(RunConfig):
    @property
    def recipe(self) -> Recipe:
        return linear_2.RECIPES[self.method]


class Config(NamedTuple):
    run: RunConfig
    method: Any

    @property
    def posthoc(self) -> bool:
        return isinstance(self.method, PosthocConfig)

    @property
    def selects(self) -> bool:
        """Whether the predictor sees only what a selector keeps."""
        return isinstance(self.method, RationaleConfig | PhraseConfig)

    @property
    def gives_evidence(self) -> bool:
        """Whether the answer is a sum of the kept phrases' votes."""
        return isinstance(self.method, PhraseConfig)

    @property
    def retired(self) -> bool:
        """Whether it is a saved run of a recipe that can no longer train."""
        return isinstance(self.run, _LinearRunOfFormat2)

    @property
    def learns(self) -> bool:
        return isinstance(self.method, TrainingConfig)

    @property
    def title(self) -> str:
        return f"{self.run.method} on {self.run.task}"

    def marks_of(self, corpus: Corpus) -> str:
        """The fingerprint of the marked words, if they train. They are then part of the data."""
        return corpus.marks_fingerprint() if self.learns and self.method.marks_weight() else ""

    def flat(self) -> dict[str, Any]:
        return dataclasses.asdict(self.run) | dataclasses.asdict(self.method)

    def unused_options(self) -> dict[str, str]:
        unused = self.run.unused_options() | self.method.unused_options()
        if self.run.source.kind == "images" or not self.learns:
            unused |= dict.fromkeys(_OF_WORD_VECTORS, "a method that learns from texts")
        if self.run.source.kind == "images":
            unused["word_slopes"] = "a `task` of texts"
        else:
            unused["pixel_scorer"] = "a `task` of images"
        if not self.learns:
            unused |= dict.fromkeys(("balance", "training_words"), "a method that learns")
        if self.run.source.kind == "ratings":
            unused["swaps"] = CLASSIFIES_TEXTS
        if self.posthoc:
            for name in ("faithfulness_examples", "ignore"):
                unused[name] = "a method that makes its own predictions"
            if not is_function(self.method.black_box):
                unused["black_box_classes"] = "a `black_box` that is a function"
        return unused

    def in_effect(self) -> dict[str, Any]:
        """The settings without those that other settings switch off."""
        unused = self.unused_options()
        return {name: value for name, value in self.flat().items() if name not in unused}


def all_options() -> dict[str, dataclasses.Field]:
    """The fields of the run and of every method, by name."""
    classes = [RunConfig, *(recipe.config for each in FITTING.values() for recipe in each.values())]
    return dict(_all_fields(*classes))


@functools.lru_cache(1)
def _all_fields(*classes: type) -> dict[str, dataclasses.Field]:
    found: dict[str, dataclasses.Field] = {}
    for cls in classes:
        found |= {name: field for name, field in fields_of(cls).items() if name not in found}
    return found


def from_flat(values: Mapping[str, Any]) -> Config:
    run = RunConfig(**among(RunConfig, values))
    method_class = run.recipe.config
    return Config(run, method_class(**among(method_class, values)))


def from_saved(saved: Mapping[str, Any]) -> Config:
    """A saved run's settings. Today's default need not be what it used, so none is filled in."""

    def built(cls: type[Any]) -> Any:
        values = {name: field.metadata["before"] for name, field in fields_of(cls).items()}
        values |= among(cls, saved)
        if lacking := [name for name, value in values.items() if value is dataclasses.MISSING]:
            raise KeyError(lacking[0])
        return cls(**values)

    retired = saved.get("linear") and saved["format_version"] == 2
    run = built(_LinearRunOfFormat2 if retired else RunConfig)
    return Config(run, built(run.recipe.config))


def fields_of(cls: type[Any]) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(cls)}


def among(cls: type[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in fields_of(cls) if name in values}
