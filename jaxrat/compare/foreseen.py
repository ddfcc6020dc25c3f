"""The metrics that a run can have are in `evaluation.evaluators`."""

from typing import Any

from jaxrat.config.settings import resolve
from jaxrat.evaluation.evaluators import evaluators_of, metric_names


def of_the_data(examples: Any, classes: Any) -> list[str]:
    task = "beer_rating" if isinstance(examples[0].label, tuple) else "toy"
    task = "snli" if examples[0].boundary else task if examples[0].pixels is None else "mnist"
    return metric_names(resolve({"task": task}), examples, classes)


def of_the_model(config: Any, classes: Any) -> list[str]:
    return [name for names in evaluators_of(config, classes).values() for name in names]
