"""The options of select-then-predict methods: what is selected, and through which gates."""

import dataclasses
import inspect
from typing import Any

from jaxtyping import Array, Int

from jaxrat import regularizers
from jaxrat.core.batch import Units
from jaxrat.core.method import Problem, ThresholdRule
from jaxrat.core.options import BELOW_ONE, FRACTION, NOT_NEGATIVE, POSITIVE, one_of, option
from jaxrat.errors import JaxratError
from jaxrat.methods.classifier import ClassifierConfig
from jaxrat.methods.mitigation import MitigationConfig
from jaxrat.methods.training import TrainingConfig
from jaxrat.nets.players import ENCODERS, Encoding
from jaxrat.objectives import gates
from jaxrat.objectives.hardkuma import hardkuma_gate
from jaxrat.objectives.rate_control import Constraint, RateControl, fixed_weight

ADAPTIVE = ("controller", "augmented", "geco")
BY_HAND = ("controller", "fixed", "drawn", "counts")


def selection_option() -> Any:
    return option(
        0.4, "The share of words, or of a pair's cells, to keep. Each task has a default.", FRACTION
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelectionConfig(TrainingConfig):
    """How much the masks keep at test time."""

    selection: float = selection_option()
    calibrate: bool = option(
        True, "Whether to set the test-time threshold on dev, so that masks meet `selection`."
    )

    def decodes_to_selection(self) -> bool:
        """Whether test-time masks are cut to `selection`, and not by the gates' own rule."""
        return self.calibrate

    def aims_at_selection(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True, kw_only=True)
class RateControlConfig(SelectionConfig):
    """How training holds the rate at `selection`."""

    controller: str = option(
        "augmented",
        "The rule that moves the multipliers. `fixed` weighs the distance from `selection` by "
        "hand, and `drawn` does so for the drawn masks, as FR, DR and MCD do. `counts` weighs the "
        "number of kept units, as Lei et al. do, and has no target.",
        one_of(["augmented", "geco", "fixed", "drawn", "counts"]),
    )
    warmup: float = option(
        0.2,
        "The share of training over which the target rates fall from 1 to their values.",
        BELOW_ONE,
        needs=(*ADAPTIVE, "fixed", "drawn"),
    )
    multiplier_rate: float = option(
        0.01, "The step size of the Lagrange multipliers.", POSITIVE, needs=ADAPTIVE
    )
    damping: float = option(
        5.0,
        "Weight on the squared distance from a target.",
        NOT_NEGATIVE,
        needs=("controller", "augmented"),
    )
    multiplier_start: float = option(
        1e-4, "The multipliers' first value.", POSITIVE, needs=("controller", "geco")
    )
    multiplier_decay: float = option(
        0.99,
        "Decay of the average distance from a target.",
        BELOW_ONE,
        needs=("controller", "geco"),
    )
    sparsity_weight: float = option(1.0, "Weight on the kept units.", NOT_NEGATIVE, needs=BY_HAND)

    def refuse_drawn(self, reason: str) -> None:
        if self.controller == "drawn":
            raise JaxratError(f"`controller='drawn'` {reason}. Use `controller='fixed'`.")

    def aims_at_selection(self) -> bool:
        return self.controller != "counts" or self.decodes_to_selection()

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if not self.aims_at_selection():
            unused.setdefault("selection", "`calibrate`, or another `controller`")
        return unused

    def rate_control(self, problem: Problem) -> RateControl:
        on_counts = self.controller == "counts"
        warmup_steps = 0.0 if on_counts else self.warmup * self.epochs * problem.steps_per_epoch
        barrier, drawn = self.controller == "augmented", self.controller == "drawn"
        return RateControl(self.constraints(), warmup_steps, barrier, on_counts, drawn)

    def constraints(self) -> dict[str, Constraint]:
        return {"selection": self.constraint(self.selection, self.sparsity_weight, at_most=False)}

    def constraint(self, target: float | None, weight: float, at_most: bool) -> Constraint:
        rate = self.multiplier_rate
        if self.controller == "geco":
            geco = regularizers.geco(rate, self.multiplier_decay, self.multiplier_start)
            return Constraint(target, True, geco)
        if self.controller == "counts":
            return Constraint(None, True, fixed_weight(weight, at_most=True))
        if self.controller in BY_HAND:
            return Constraint(target, at_most, fixed_weight(weight, at_most))
        augmented = regularizers.augmented_lagrangian(rate, self.damping, at_most=at_most)
        return Constraint(target, at_most, augmented)


RATE_CONTROL_OPTIONS = tuple(inspect.get_annotations(RateControlConfig))


def temperature_option() -> Any:
    return option(1.0, "Temperature of the gate's relaxation.", POSITIVE)


def exploration_option() -> Any:
    return option(0.05, "The share of training draws that are made uniformly at random.", BELOW_ONE)


def rationale_weight_option() -> Any:
    return option(
        0.0,
        "How much people's marked words count in the selector's loss. At 0 they are only scored.",
        NOT_NEGATIVE,
        before=0.0,
    )


def match_marks_option() -> Any:
    return option(
        False,
        "Whether each text keeps as many words as people would mark, instead of `selection`. It is "
        "on with `rationale_weight`, unless you give `selection`.",
        before=False,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RationaleConfig(SelectionConfig, ClassifierConfig, MitigationConfig):
    """A selector, a predictor, and the rule that makes the test-time mask."""

    unit: str = option("word", "The unit that is kept or dropped.", one_of(["word", "sentence"]))
    budget: str = option(
        "corpus",
        "Whether `selection` holds over the `corpus` or in each `text`. `one` keeps one sentence.",
        one_of(["corpus", "text", "one"]),
    )
    switch_cost: float = option(
        0.0,
        "Favours whole phrases: the score that it costs a mask to start or stop inside a sentence.",
        NOT_NEGATIVE,
        needs=("unit", "word"),
    )
    relative: bool = option(
        False,
        "Whether the threshold is on each score over the sum of its text's mean and best ones.",
        needs=("budget", "corpus"),
        before=False,
    )
    keep_one: bool = option(
        True,
        "Whether a text keeps its best unit if none passes the threshold. Not in `preset='paper'`.",
        needs=("budget", "corpus"),
        before=False,
    )
    selector_encoder: str | None = option(
        None, "The selector's encoder, if it is not `encoder`.", one_of(ENCODERS)
    )
    selector_norm: bool = option(
        False,
        "Whether to normalise the selector's states, even if not the predictor's.",
        needs=("layer_norm", False),
        before=False,
    )
    dropout_on: str = option(
        "vectors",
        "Where the selector and the predictor drop out: on the word `vectors` and before the "
        "prediction, or only on the `states` that each one's last layer reads.",
        one_of(["vectors", "states"]),
        before="vectors",
    )
    selector_rate: float = option(
        1.0,
        "Factor on the selector's learning rate. 0 leaves it as any warm start left it.",
        NOT_NEGATIVE,
    )
    pretrain: int = option(
        0, "Epochs in which the predictor first learns from whole texts.", NOT_NEGATIVE
    )
    skew: int = option(
        0,
        "To provoke interlocking: epochs in which the predictor learns from first sentences.",
        NOT_NEGATIVE,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.budget == "one" and self.unit != "sentence":
            raise JaxratError("`budget='one'` keeps one sentence, so it needs `unit='sentence'`.")
        if self.budget == "one" and not self.competes():
            raise JaxratError(
                "`budget='one'` needs gates that compete, as those of a2r, rnp and top-k do. "
                "Leave it out."
            )
        if self.budget == "corpus" and self.competes() and not self.calibrate:
            raise JaxratError(
                "Gates that compete, as those of a2r and top-k do, have no threshold of their own. "
                "Leave out `calibrate=False`, or give `budget='text'`."
            )

    def competes(self) -> bool:
        """Whether a text's units share one softmax, instead of having a gate each."""
        return False

    def encoding(self, problem: Problem) -> Encoding:
        return super().encoding(problem)._replace(drops_states=self.dropout_on == "states")

    def decodes_to_selection(self) -> bool:
        return self.calibrate or self.budget == "text"

    def decodes_spans(self) -> bool:
        return self.unit == "word" and (self.calibrate or self.budget != "corpus")

    def promised_rate(self) -> float | None:
        """The share of words that the masks should keep. A count of sentences promises none."""
        counted = self.unit == "sentence" and self.budget != "corpus"
        return self.selection if self.aims_at_selection() and not counted else None

    def threshold_rule(self) -> ThresholdRule:
        return ThresholdRule(self.selection)

    def memory(self) -> int:
        """The size of the state through which a gate sees the earlier ones, or 0."""
        return 0

    def scores_sentences_too(self) -> bool:
        """Whether each word's outputs have a term for its sentence."""
        return False

    def quota(self, units: Units) -> Int[Array, " texts"]:
        """How many units each text keeps, if each has a budget of its own."""
        return units.quota(0 if self.budget == "one" else self.selection)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.selector_encoder == "conv":
            unused.pop("kernel_size", None)
        if self.selector_encoder:
            unused.pop("hidden_size", None)
        if self.budget == "corpus" and not self.calibrate:
            unused |= dict.fromkeys(("switch_cost", "relative"), "`calibrate`")
        if self.budget != "corpus":
            unused["calibrate"] = "`budget='corpus'`"
        if self.budget == "one":
            unused["selection"] = "`budget='corpus'` or text"
        return unused


@dataclasses.dataclass(frozen=True, kw_only=True)
class GateConfig(RateControlConfig, RationaleConfig):
    """The options of a selector and a predictor with any gate between them."""

    transitions: float = option(
        0.0,
        "Ceiling on switches between kept and dropped words, per word (fused lasso). 0: none.",
        BELOW_ONE,
        needs=ADAPTIVE,
    )
    continuity_weight: float = option(1.0, "Weight on the switches.", NOT_NEGATIVE, needs=BY_HAND)
    warm_start: int = option(
        0, "Epochs in which the selector first learns as soft attention, as in a2r.", NOT_NEGATIVE
    )
    hierarchical: bool = option(
        False,
        "Whether a word's score is its sentence's plus its own. A warm start trains the first.",
        needs=("unit", "word"),
        before=False,
    )
    rationale_weight: float = rationale_weight_option()
    match_marks: bool = match_marks_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rationale_weight and self.competes():
            raise JaxratError("`rationale_weight` needs gates that do not compete, as hardkuma's.")
        free = self.budget == "corpus" and self.calibrate
        if self.match_marks and not (self.rationale_weight and free):
            raise JaxratError(
                "`match_marks` needs `rationale_weight`, `calibrate` and `budget='corpus'`. Give "
                "`selection` instead."
            )

    def marks_weight(self) -> float:
        return self.rationale_weight

    def promised_rate(self) -> float | None:
        return None if self.match_marks else super().promised_rate()

    def threshold_rule(self) -> ThresholdRule:
        return super().threshold_rule()._replace(marks=self.match_marks)

    def unused_options(self) -> dict[str, str]:
        unused = {"selection": "`match_marks=False`"} if self.match_marks else {}
        return super().unused_options() | unused

    def scores_sentences_too(self) -> bool:
        return self.hierarchical and self.unit == "word"

    def penalises_switches(self) -> bool:
        return self.controller in BY_HAND or self.transitions > 0

    def constraints(self) -> dict[str, Constraint]:
        # Gates that compete meet the rate by themselves.
        found = {} if self.competes() or self.match_marks else super().constraints()
        if self.penalises_switches():
            target = None if self.controller in BY_HAND else self.transitions
            found["transitions"] = self.constraint(target, self.continuity_weight, at_most=True)
        return found

    def unused_with_top_k(self) -> dict[str, str]:
        reason = "`transitions`, since top-k meets the rate by itself"
        unused = {} if self.penalises_switches() else dict.fromkeys(RATE_CONTROL_OPTIONS, reason)
        return unused | {"sparsity_weight": "a gate that is not top-k"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DependentConfig(GateConfig):
    """Gates that may depend on those before them."""

    dependent: bool = option(False, "Whether each gate depends on those before it.")
    memory_size: int = option(
        30, "Size of the state that remembers the gates.", POSITIVE, needs=("dependent", True)
    )

    def memory(self) -> int:
        return self.memory_size if self.dependent and not self.competes() else 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnyGateConfig(GateConfig):
    """A choice of gates, for the methods whose idea is in their training."""

    temperature: float = temperature_option()
    gate: str = option(
        "gumbel",
        "The differentiable gate of fr, dr and mcd.",
        one_of(["gumbel", "hardkuma", "hard_concrete", "topk"]),
    )

    def competes(self) -> bool:
        return self.gate == "topk"

    def make_gate(self) -> gates.Gate:
        return {
            "gumbel": gates.gumbel_gate(self.temperature),
            "hardkuma": hardkuma_gate(),
            "hard_concrete": gates.hard_concrete_gate(self.temperature),
            "topk": gates.top_k_gate(self.temperature, self.quota),
        }[self.gate]

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.gate == "hardkuma":
            unused["temperature"] = "another `gate`"
        return unused | self.unused_with_top_k() if self.competes() else unused
