"""The settings of a run: the options that every run has, and those of its method."""

import ast
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxrat.core.examples import Corpus, Scale
from jaxrat.core.method import NGRAMS, Architecture, Problem, Recipe
from jaxrat.core.options import (
    NOT_NEGATIVE,
    POSITIVE,
    SEED,
    Condition,
    Needs,
    check_value,
    fields_of,
    one_of,
    option,
    rules,
    unused_options,
    values_for,
    when,
)
from jaxrat.core.targets import Target
from jaxrat.core.targets.calibration import UNCALIBRATED, Calibration
from jaxrat.data.tasks import CLASSIFIES_TEXTS, DataConfig, Task
from jaxrat.errors import JaxratError
from jaxrat.methods import ALIASES, LINEAR_METHODS, RECIPES, method_names
from jaxrat.methods.classifier import EncoderConfig, pretrained_model, tuned_layers
from jaxrat.methods.linear.phrases import PhraseConfig, passage_of
from jaxrat.methods.linear.predictor import LinearConfig
from jaxrat.methods.posthoc.shared import PosthocConfig
from jaxrat.methods.rationale.options import GateConfig, RationaleConfig
from jaxrat.methods.training import TrainingConfig
from jaxrat.pretrained.embeddings import Embeddings
from jaxrat.pretrained.snapshots import model_name_in

WORD_VECTOR_OPTIONS = (
    *("embeddings", "embedding_size", "vocabulary_size", "unknown_buckets"),
    *("principal_components", "normalize_embeddings", "train_embeddings"),
)
_RANDOM_VECTORS = when("embeddings", "random")
_LEARNS = Condition(lambda s: hasattr(s, "epochs"), "a method that learns")
_LEARNS_FROM_TEXTS = Condition(
    lambda s: _LEARNS.test(s) and s.dataset.kind != "images", "a method that learns from texts"
)
_HAS_LINEAR_RECIPE = Condition(
    lambda s: has_linear_recipe(s.method, s.dataset),
    f"a `method` of {' or '.join(LINEAR_METHODS)}, on single texts",
)

# What the commands and the functions take besides the options of a run.
_ARGUMENTS = (
    *("prompt", "context", "question", "answer"),
    *("workdir", "data_dir", "seeds", "seeds_at_once", "coordinator", "hosts", "host_index"),
    *("plugin", "split", "output", "against", "predictions", "all_words"),
    *("model", "methods", "input", "labels", "target_label", "max_queries"),
)
_KEYWORD = re.compile(r"""`(\w+)(?:=('(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"|[\w.+-]+))?`""")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(DataConfig):
    """The options that every run has, whatever its method."""

    method: str = option("hardkuma", "The method to train.")
    preset: str = option(
        "default",
        "Whose defaults apply: jaxrat's, or those of the method's `paper`.",
        one_of(["default", "paper"]),
    )
    linear: bool = option(
        False,
        "Whether to train a linear predictor: the phrase recipe under hardkuma, and a classifier "
        "of whole texts under full. Both are jaxrat's own designs.",
        needs=[_HAS_LINEAR_RECIPE],
        before=False,
    )
    seed: int = option(0, "The seed of the weights, the noise and the order of batches.", SEED)
    embeddings: str = option(
        None,
        "The word vectors: a GloVe, word2vec or fastText text file (plain, .gz or .zip), "
        "glove.840B, glove.6B, en_core_web_lg, hf:MODEL or random.",
    )
    embedding_size: int = option(300, "The size of the word vectors.", POSITIVE, [_RANDOM_VECTORS])
    vocabulary_size: int | None = option(
        None, "How many of the commonest words get a vector.", POSITIVE, [_RANDOM_VECTORS]
    )
    unknown_buckets: int = option(
        1,
        "The number of random vectors that unknown words share. A word's hash picks its vector.",
        POSITIVE,
        needs=[
            Condition(lambda s: model_name_in(s.embeddings) is None, "`embeddings` of whole words")
        ],
    )
    principal_components: int = option(
        0,
        "The size to which wider word vectors are reduced, for speed. 0 keeps them whole.",
        NOT_NEGATIVE,
    )
    normalize_embeddings: bool = option(
        True, "Whether to centre the word vectors and give them all one length."
    )
    faithfulness_examples: int = option(
        200,
        "The number of texts in a split on which faithfulness is measured. 0 skips it.",
        NOT_NEGATIVE,
        needs=[CLASSIFIES_TEXTS],
    )

    RULES = rules(
        Needs(_LEARNS_FROM_TEXTS, WORD_VECTOR_OPTIONS),
        Needs(_LEARNS, ["balance", "training_words"]),
    )
    RETIRED = False

    @property
    def balanced(self) -> bool:
        """Whether training takes each class equally often.

        A linear predictor does not, since it would only learn a rare class's texts by heart.
        """
        return self.dataset.balanced or (self.balance and not self.linear)

    @property
    def recipe(self) -> Recipe:
        return recipe_of(self.method, self.task, self.dataset, self.linear)


class Config(NamedTuple):
    """All the settings of a run, and what they say about it."""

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
        return self.run.RETIRED

    @property
    def learns(self) -> bool:
        return isinstance(self.method, TrainingConfig)

    @property
    def title(self) -> str:
        return f"{self.run.method} on {self.run.task}"

    @property
    def pretrained(self) -> str | None:
        """The Hugging Face model whose weights the encoders start from."""
        has_encoder = isinstance(self.method, EncoderConfig | LinearConfig)
        return pretrained_model(self.method) if has_encoder else None

    @property
    def tuned_layers(self) -> int | None:
        """How many top layers of the `pretrained` model learn, or None if all its weights do."""
        return tuned_layers(self.method) if self.pretrained else None

    @property
    def passage(self) -> str | None:
        """What a linear predictor reads at a time: a phrase, a sentence or the text."""
        if isinstance(self.method, PhraseConfig):
            return passage_of(self.method)
        return "text" if isinstance(self.method, LinearConfig) else None

    @property
    def trains_on_gold(self) -> bool:
        """Whether the gold rationales are in the loss."""
        can = isinstance(self.method, GateConfig | PhraseConfig)
        return can and self.method.rationale_weight > 0

    def gold_fingerprint(self, corpus: Corpus) -> str:
        """Returns the gold rationales' fingerprint if they train, as they are then data too."""
        return corpus.gold_fingerprint() if self.trains_on_gold else ""

    def flat(self) -> dict[str, Any]:
        return vars(self.run) | vars(self.method)

    def unused_options(self) -> dict[str, str]:
        return unused_options(self.run, self.method)

    def in_effect(self) -> dict[str, Any]:
        """Returns the settings, without those that other settings switch off."""
        unused = self.unused_options()
        return {name: value for name, value in self.flat().items() if name not in unused}


class Manifest(NamedTuple):
    """The settings of a run and the facts about its inputs, as `config.json` holds them.

    Attributes:
        corpus: The fingerprint of the examples.
        vector_file: The fingerprint of the file that `embeddings` named, if it named one.
        answers: A black-box function's answers on a few examples, by which it is recognised.
        scale: The range of a user's numeric labels.
        typed: The options that the user gave.
        inputs: The absolute path that each option named.
        marks: The fingerprint of the gold rationales, if they train.
        commits: The commit of each model from the Hugging Face Hub, by the model's name.
    """

    config: Config
    labels: tuple[str, ...]
    corpus: str
    vector_file: str | None
    pretrained: Architecture | None
    answers: list[list[float]] | None
    scale: Scale | None
    typed: Sequence[str]
    inputs: Mapping[str, str]
    marks: str
    commits: Mapping[str, str]
    format_version: int

    def target(self, calibration: Calibration = UNCALIBRATED) -> Target:
        run = self.config.run
        return run.dataset.target(self.labels, self.scale, run.balanced, calibration, run.balance)

    def problem(self, embeddings: Embeddings, steps_per_epoch: int) -> Problem:
        (rows, size), deviation = embeddings.table.shape, embeddings.deviation
        sizes = len(self.labels), size, steps_per_epoch, rows
        problem = Problem(*sizes, deviation, self.pretrained, embeddings.vocabulary.image)
        if table := embeddings.constants.get(NGRAMS):
            slots = problem.logits if table.classes is None else table.classes.shape[1]
            problem = problem._replace(ngrams=(len(table.values), slots))
        return problem._replace(target=self.target())


def check_method(name: Any) -> str:
    """Returns the registered name of a method, which may be a plugin's. Refuses an unknown one."""
    if check_value(fields_of(RunConfig)["method"], name) not in method_names():
        raise JaxratError(f"`method` is {name!r}, but must be one of: {', '.join(method_names())}.")
    return ALIASES.get(name, str(name))


def has_linear_recipe(method: str, task: Task) -> bool:
    return method in LINEAR_METHODS and task.input_kind.sequential and not task.prepare


def recipe_of(method: str, task_name: str, task: Task, linear: bool) -> Recipe:
    """Returns the method's recipe for this kind of task. Refuses a method that does not fit it."""
    if linear and has_linear_recipe(method, task):
        return LINEAR_METHODS[method]
    recipes = RECIPES.get(task_name, RECIPES[task.kind])
    if (name := ALIASES.get(method, method)) not in recipes:
        content = task.kind.replace("labels", "several labels per text")
        which = "" if task.kind == "texts" else f", which has {content}"
        raise JaxratError(
            f"`method={method!r}` does not fit `task={task_name!r}`{which}. "
            f"Choose one of: {', '.join(recipes)}."
        )
    return recipes[name]


def all_options() -> dict[str, dataclasses.Field]:
    """Returns the options of the run and of every method, by name."""
    classes = [RunConfig, *(recipe.config for each in RECIPES.values() for recipe in each.values())]
    return dict(_all_fields(*classes))


def from_flat(values: Mapping[str, Any]) -> Config:
    """Returns the configs that hold these values. Those of other methods' options are dropped."""
    run = RunConfig(**values_for(RunConfig, values))
    config = run.recipe.config
    return Config(run, config(**values_for(config, values)))


def as_flags(text: str) -> str:
    """Returns the text with each option that it names spelt as a flag.

    Messages and help texts name an option as Python's keyword, in backticks.

    >>> as_flags("Try `budget='text'`, `calibrate=False` or a higher `selection`, not `this`.")
    'Try --budget=text, --nocalibrate or a higher --selection, not `this`.'
    """

    def flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in _ARGUMENTS and name not in all_options():
            return match[0]
        if value in (None, "True", "False"):
            return f"--no{name}" if value == "False" else f"--{name}"
        quoted = value.startswith(("'", '"'))
        return f"--{name}={ast.literal_eval(value) if quoted else value}"

    return _KEYWORD.sub(flag, text)


@functools.lru_cache(1)
def _all_fields(*classes: type) -> dict[str, dataclasses.Field]:
    found: dict[str, dataclasses.Field] = {}
    for cls in classes:
        found |= {name: field for name, field in fields_of(cls).items() if name not in found}
    return found
