"""Completes a warning's advice with the remedies that the run's method takes."""

import ast
import dataclasses
import re

from jaxrat.config.settings import Config
from jaxrat.errors import JaxratError
from jaxrat.evaluation.audit.verdict import Check

_OPTION = re.compile(r"`(\w+)(?:=([^`]+))?`")


def with_remedies(check: Check, config: Config) -> Check:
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
        return config.posthoc or (config.run.source.target.has_classes and not config.run.own)
    if name not in config.method.__dataclass_fields__:
        return True
    try:
        dataclasses.replace(config.method, **{name: value})
    except JaxratError:
        return False
    return True
