"""An audit's checks, their remedies and its verdict, as `audit.json` holds them."""

import ast
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxrat.config.settings import Config
from jaxrat.core.options import accepts

_OPTION = re.compile(r"`(\w+)(?:=([^`]+))?`")

FEW_TEXTS = 100


class Check(NamedTuple):
    """The result of one check. It has `advice` only if it failed.

    Advice names no option. Options go in `remedies`, in backticks, and `add_remedies` adds
    to the advice those that a run can follow.
    """

    name: str
    finding: str
    advice: str = ""
    remedies: Sequence[str] = ()

    @property
    def warning(self) -> str:
        return f"{self.finding} {self.advice}"


def check(name: str, finding: str, failed: Any, advice: str, remedies: Sequence[str] = ()) -> Check:
    """Returns a `Check` that carries the advice only if it `failed`."""
    return Check(name, finding, advice, remedies) if failed else Check(name, finding)


def audit_of(
    checks: Sequence[Check], scores: dict[str, float], texts: int, from_test: int = 0
) -> dict[str, Any]:
    """Returns the content of `audit.json`. The checks saw `texts` texts, including `from_test`."""
    failed = list(dict.fromkeys(check.name for check in checks if check.advice))
    if "majority" in failed:
        verdict = "Do not trust these highlights: the model is not clearly better than guessing."
        # The other checks' remedies would only pull against each other.
        advice = "See the first warning."
        checks = [
            c._replace(advice=advice) if c.advice and c.name != "majority" else c for c in checks
        ]
    elif failed and set(failed) <= {"full_text", "bag_of_words"}:
        verdict = "Use these highlights with care: a model that reads every word is clearly better."
    elif failed:
        count = "1 check warns" if len(failed) == 1 else f"{len(failed)} checks warn"
        verdict = f"Do not trust these highlights yet: {count}."
    else:
        verdict = "No check found a reason to distrust these highlights."
    if from_test:
        verdict += (
            f" The dev split has only {texts - from_test} texts, so most checks also use "
            f"{from_test:,} test texts."
        )
    if texts < FEW_TEXTS:
        verdict += f" With only {texts} texts, the checks are imprecise."
    return {
        "passed": not failed,
        "verdict": verdict,
        "checks": [
            {"name": c.name, "finding": c.finding, "advice": c.advice, "passed": not c.advice}
            for c in checks
        ],
        "scores": scores,
    }


def audit_warnings(audit: dict[str, Any]) -> list[str]:
    return [f"{c['finding']} {c['advice']}" for c in audit["checks"] if not c["passed"]]


def add_remedies(check: Check, config: Config) -> Check:
    """Appends to the check's advice those of its remedies that this run could follow."""
    usable = [
        remedy
        for remedy in check.remedies
        if all(_can_set(config, name, value) for name, value in _OPTION.findall(remedy))
    ]
    if not usable:
        return check._replace(remedies=())
    *others, last = usable
    listed = f"{', '.join(others)} or {last}" if others else last
    return check._replace(advice=f"{check.advice} Try {listed}.", remedies=())


def _can_set(config: Config, name: str, literal: str) -> bool:
    """Whether the option acts in this run, and would accept the value as a change."""
    settings = config.in_effect()
    if name not in settings:
        return False
    if not literal:
        return True
    if (value := ast.literal_eval(literal)) == settings[name]:
        return False
    if name == "method":  # On a user's file, a paper's method is a weaker model than the default.
        return config.posthoc or (
            config.run.dataset.target.has_classes and not config.run.is_user_data
        )
    if name not in config.method.__dataclass_fields__:
        return True
    return accepts(config.method, name, value)
