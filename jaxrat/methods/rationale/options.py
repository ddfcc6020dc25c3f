"""The options of select-then-predict methods: what is selected, and through which gates."""

import dataclasses
from typing import Any

from jaxrat.core.options import (
    BELOW_ONE,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Condition,
    Conflict,
    Needs,
    never,
    one_of,
    option,
    rules,
    same_as,
    when,
)
from jaxrat.methods.classifier import ClassifierConfig, EncoderConfig
from jaxrat.methods.mitigation import MitigationConfig
from jaxrat.nets.players import ENCODERS

RATE_CONTROL_OPTIONS = (
    *("controller", "warmup", "damping", "sparsity_weight"),
    *("multiplier_rate", "multiplier_start", "multiplier_decay"),
)
ALWAYS = Condition(lambda settings: True, "")
FIXED_WEIGHTS = when("controller", "fixed", "drawn", "counts")
HAS_RATE = when("budget", "corpus", "text")
AIMS_AT_SELECTION = Condition(
    lambda s: s.controller != "counts" or s.calibrate or getattr(s, "budget", "corpus") != "corpus",
    "`calibrate`, or another `controller`",
)
NOT_MATCHING_GOLD = when("match_marks", False)
_MULTIPLIERS, _GECO = when("controller", "augmented", "geco"), when("controller", "geco")
_WORDS, _THRESHOLD = when("unit", "word"), when("budget", "corpus")
RANKS_SCORES = Condition(lambda s: s.calibrate or s.budget != "corpus", "`calibrate`")
_MASK_FROM_SCORES = Condition(
    lambda s: not s.GATES_BRING_MASK, "another `method`, since this one's gate makes the mask"
)
HAS_PENALTY = Condition(
    lambda s: not gates_meet_rate(s) or penalises_switches(s),
    "`transitions`, since top-k meets the rate by itself",
)


def gates_compete(config: Any) -> bool:
    """Returns whether a text's units share one softmax, instead of having a gate each."""
    return bool(config.GATES_COMPETE.test(config))


def gates_meet_rate(config: Any) -> bool:
    """Returns whether every mask keeps the right share, so that training needs no penalty on it."""
    return bool(config.GATES_MEET_RATE.test(config))


def penalises_switches(config: Any) -> bool:
    return bool(FIXED_WEIGHTS.test(config) or config.transitions > 0)


def no_drawn_controller(reason: str) -> Conflict:
    """Returns the rule that refuses `controller='drawn'`, for this `reason`."""
    message = f"`controller='drawn'` {reason}. Use `controller='fixed'`."
    return Conflict(when("controller", "drawn").test, message)


def temperature_option(*needs: Condition) -> Any:
    return option(1.0, "The temperature of the gates' continuous relaxation.", POSITIVE, needs)


def exploration_option() -> Any:
    return option(0.05, "The share of training draws that are made uniformly at random.", BELOW_ONE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RationaleConfig(EncoderConfig):
    """The options of a selector, a predictor, and the rule that makes the test-time mask."""

    mitigation: str = same_as(MitigationConfig, "mitigation")
    random_epochs: int = same_as(MitigationConfig, "random_epochs")
    mask_rate: float = same_as(MitigationConfig, "mask_rate")
    pooling: str = same_as(ClassifierConfig, "pooling")
    masking: str = same_as(ClassifierConfig, "masking")
    selection: float = option(
        0.4, "The share of words to keep. On pairs, it is the share of links.", FRACTION
    )
    calibrate: bool = option(
        True, "Whether to set the test-time threshold on dev, so that masks meet `selection`."
    )
    unit: str = option("word", "The unit that is kept or dropped.", one_of(["word", "sentence"]))
    budget: str = option(
        "corpus",
        "Whether `selection` holds over the `corpus` or in each `text`. `one` keeps one sentence.",
        one_of(["corpus", "text", "one"]),
    )
    switch_cost: float = option(
        0.0,
        "The score that a mask pays to start or stop inside a sentence, which favours phrases.",
        NOT_NEGATIVE,
        needs=[_WORDS, RANKS_SCORES],
    )
    relative: bool = option(
        False,
        "Whether each score is divided by the sum of its text's mean and best scores, before the "
        "threshold applies.",
        needs=[_THRESHOLD, RANKS_SCORES],
        before=False,
    )
    keep_one: bool = option(
        True,
        "Whether a text keeps its best unit if none passes the threshold. It is off with "
        "`preset='paper'`.",
        needs=[_THRESHOLD],
        before=False,
    )
    selector_encoder: str | None = option(
        None, "The selector's encoder, if it differs from `encoder`.", one_of(ENCODERS)
    )
    selector_norm: bool = option(
        False,
        "Whether to normalise the selector's states alone.",
        needs=[when("layer_norm", False)],
        before=False,
    )
    dropout_on: str = option(
        "vectors",
        "Where the selector and the predictor have dropout: on the word `vectors` and before the "
        "prediction, or only on the `states` that each network's last layer reads.",
        one_of(["vectors", "states"]),
        before="vectors",
    )
    selector_rate: float = option(
        1.0,
        "A factor on the selector's learning rate. 0 freezes the selector after any warm start.",
        NOT_NEGATIVE,
    )
    pretrain: int = option(
        0, "The epochs in which the predictor first learns from whole texts.", NOT_NEGATIVE
    )
    skew: int = option(
        0,
        "The epochs in which the predictor first learns from each text's first sentence, which "
        "provokes interlocking.",
        NOT_NEGATIVE,
    )

    GATES_COMPETE = never("")
    # Whether the test-time mask is the gate's `Verdict.kept`, with no threshold or top-k on top.
    GATES_BRING_MASK = False
    RULES = rules(
        *ClassifierConfig.RULES,
        Needs(_THRESHOLD, ["calibrate"]),
        Needs(HAS_RATE, ["selection"]),
        Needs(_MASK_FROM_SCORES, ["budget", "calibrate", "switch_cost", "relative", "keep_one"]),
        Conflict(
            lambda c: c.budget == "one" and c.unit != "sentence",
            "`budget='one'` keeps one sentence, so it needs `unit='sentence'`.",
        ),
        Conflict(
            lambda c: c.budget == "one" and not gates_compete(c),
            "`budget='one'` needs gates that compete, as those of a2r, rnp and top-k do. "
            "Leave it out.",
        ),
        Conflict(
            lambda c: c.budget == "corpus" and gates_compete(c) and not c.calibrate,
            "Gates that compete, as those of a2r and top-k do, come with no threshold. "
            "Leave out `calibrate=False`, or give `budget='text'`.",
        ),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class GateConfig(RationaleConfig):
    """The options of a selector and a predictor with any gate between them."""

    controller: str = option(
        "augmented",
        "How training holds the share of kept units at `selection`. `augmented` and `geco` move "
        "Lagrange multipliers. `fixed` gives the distance from `selection` a fixed weight, and "
        "`drawn` does so for the drawn masks, as FR, DR and MCD do. `counts` weighs the number of "
        "kept units, as Lei et al. do, and has no target.",
        one_of(["augmented", "geco", "fixed", "drawn", "counts"]),
    )
    warmup: float = option(
        0.2,
        "The share of training over which the target rates fall from 1 to their values.",
        BELOW_ONE,
        needs=[when("controller", "augmented", "geco", "fixed", "drawn")],
    )
    multiplier_rate: float = option(
        0.01, "The step size of the Lagrange multipliers.", POSITIVE, [_MULTIPLIERS]
    )
    damping: float = option(
        5.0,
        "The weight on the squared distance from a target rate.",
        NOT_NEGATIVE,
        needs=[when("controller", "augmented")],
    )
    multiplier_start: float = option(
        1e-4, "The initial value of the Lagrange multipliers.", POSITIVE, [_GECO]
    )
    multiplier_decay: float = option(
        0.99, "The decay of the moving average of the distance from a target.", BELOW_ONE, [_GECO]
    )
    sparsity_weight: float = option(
        1.0, "The weight of the penalty on kept units.", NOT_NEGATIVE, [FIXED_WEIGHTS]
    )
    transitions: float = option(
        0.0,
        "The most switches between kept and dropped words, per word (fused lasso). 0 sets no "
        "limit.",
        BELOW_ONE,
        needs=[_MULTIPLIERS],
    )
    continuity_weight: float = option(
        1.0,
        "The weight of the penalty on switches between kept and dropped words.",
        NOT_NEGATIVE,
        needs=[FIXED_WEIGHTS],
    )
    warm_start: int = option(
        0, "The epochs in which the selector first learns as soft attention.", NOT_NEGATIVE
    )
    hierarchical: bool = option(
        False,
        "Whether a word's score has a term for its sentence, which a warm start trains.",
        needs=[_WORDS],
        before=False,
    )
    rationale_weight: float = option(
        0.0,
        "The weight of the gold rationales in the selector's loss. At 0, they only score the "
        "highlights.",
        NOT_NEGATIVE,
        before=0.0,
    )
    match_marks: bool = option(
        False,
        "Whether the gold rationales set how many words are kept, instead of `selection`. It is "
        "on with `rationale_weight`, unless you give `selection`.",
        before=False,
    )

    GATES_MEET_RATE = never("")
    RULES = rules(
        Needs(AIMS_AT_SELECTION, ["selection"]),
        Needs(NOT_MATCHING_GOLD, ["selection"]),
        Needs(HAS_PENALTY, RATE_CONTROL_OPTIONS),
        Needs(
            Condition(lambda s: not gates_meet_rate(s), "a gate that is not top-k"),
            ["sparsity_weight"],
        ),
        Conflict(
            lambda c: c.rationale_weight and gates_compete(c),
            "`rationale_weight` needs gates that do not compete, such as those of hardkuma.",
        ),
        Conflict(
            lambda c: (
                c.match_marks and not (c.rationale_weight and c.budget == "corpus" and c.calibrate)
            ),
            "`match_marks` needs `rationale_weight`, `calibrate` and `budget='corpus'`. Give "
            "`selection` instead.",
        ),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DependentConfig(GateConfig):
    """The options of gates that may depend on the gates before them."""

    dependent: bool = option(False, "Whether each gate depends on the gates before it.")
    memory_size: int = option(
        30, "The size of the state that remembers the gates.", POSITIVE, [when("dependent", True)]
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnyGateConfig(GateConfig):
    """The options of the methods that work with any differentiable gate."""

    temperature: float = temperature_option(
        Condition(lambda s: s.gate != "hardkuma", "another `gate` than hardkuma")
    )
    gate: str = option(
        "gumbel",
        "The differentiable gate of fr, dr and mcd.",
        one_of(["gumbel", "hardkuma", "hard_concrete", "topk"]),
    )

    GATES_COMPETE = GATES_MEET_RATE = when("gate", "topk")
