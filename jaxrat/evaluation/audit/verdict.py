"""The results of an audit's checks and its verdict, as `audit.json` holds them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

FEW_TEXTS = 100


class Check(NamedTuple):
    """The result of one check. It has `advice` only if it failed.

    Advice names no option. Options go in `remedies`, in backticks, and `advice.with_remedies` adds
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
        verdict = "Do not trust these highlights: the model cannot be told from one that guesses."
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
            f" Dev has only {texts - from_test} texts, so most checks add {from_test:,} from test."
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


def warnings_in(audit: dict[str, Any]) -> list[str]:
    return [f"{c['finding']} {c['advice']}" for c in audit["checks"] if not c["passed"]]
