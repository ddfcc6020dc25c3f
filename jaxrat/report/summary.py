"""The summary of a finished run, which the terminal and the HTML report both show."""

from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from jaxrat.core.targets.base import ENDS
from jaxrat.core.targets.classes import BY_CLASS
from jaxrat.data.tasks import TFDS
from jaxrat.evaluation.highlights import BASELINES
from jaxrat.report.explanation import Case
from jaxrat.report.text import inert

# A key that ends in one of these is a baseline's score, or an end of an interval.
ENDINGS = ("constant", *BASELINES, *ENDS)
_HEADLINES = {"mse": "MSE", "balanced_accuracy": "balanced accuracy", "macro_f1": "macro F1"}


def has_row(metric: str) -> bool:
    """Whether the metric gets a table row. Baselines, intervals and classes are shown elsewhere."""
    if metric.startswith("default_token_attention"):  # Such a key may end in any class's name.
        return True
    return not metric.endswith("]") and metric.rpartition("_")[2] not in ENDINGS


def shown(metric: str, value: float) -> str:
    if metric == "count":
        return f"{value:,.0f}"
    if "jsd" in metric:
        return f"{value:.1e}"
    return format(value, "z.4f" if metric == "mse" else "z.3f")


class Summary(NamedTuple):
    config: dict[str, Any]
    sizes: dict[str, int]
    notes: tuple[str, ...]
    metrics: dict[str, dict[str, float]]
    history: list[dict[str, Any]]
    best: dict[str, Any] | None  # The best epoch's record, or None if nothing is trained.
    complaints: list[str]
    cases: list[Case]
    marking: str  # A key of `text.MARKINGS`.
    audit: dict[str, Any] | None = None
    device: str = ""  # The device that scored the run.

    @property
    def title(self) -> str:
        """The method and task, or a user's file name without its path, as reports get shared."""
        task = self.config["task"]
        if not task.startswith(TFDS) and set(task) & set("./\\"):
            # A Windows path takes either separator, so this serves a run from any system.
            return PureWindowsPath(task).name or "Your data"
        aspect = f", {self.config['aspect']}" if "aspect" in self.config else ""
        return f"{self.config['method']} on {task}{aspect}"

    @property
    def drops_units(self) -> bool:
        return any(scores["selected"] < 1 for scores in self.metrics.values())

    @property
    def selects(self) -> bool:
        """Whether there is something to highlight. Evidence shows even if every phrase is kept."""
        return self.marking == "evidence" or self.drops_units

    @property
    def baselines(self) -> tuple[str, ...]:
        endings = {name.rpartition("_")[2] for name in self.metrics["test"]}
        return tuple(name for name in BASELINES if self.drops_units and name in endings)

    def table(self, corner: str = "") -> list[list[str]]:
        """Returns a header, then each metric's value on each split and its baselines on test."""
        test, baselines = self.metrics["test"], self.baselines
        rows = [[corner, *self.metrics, *baselines]]
        for name in filter(has_row, test):
            values = [scores.get(name) for scores in self.metrics.values()]
            values += [test.get(f"{name}_{baseline}") for baseline in baselines]
            rows.append([name, *("" if v is None else shown(name, v) for v in values)])
        return rows

    @property
    def headline(self) -> str:
        """A sentence with the main test score and its interval."""
        test, best = self.metrics["test"], self.best["dev"] if self.best else {}
        metric = next((name for name in _HEADLINES if name in best), "accuracy")
        uneven = self.config.get("balance")  # Labels then follow the file's mix of classes.
        metric = "accuracy" if uneven else metric
        score, low, high = (shown(metric, test[metric + end]) for end in ("", "_low", "_high"))
        name = _HEADLINES.get(metric, metric)
        f1 = f" Macro F1 is {shown('macro_f1', test['macro_f1'])}." if uneven else ""
        return f"Test {name} is {score}, with a 95% interval from {low} to {high}.{f1}"

    @property
    def share_remark(self) -> str:
        """A sentence on the share of the words that is kept, and its cost if the run chose it."""
        best, unit = self.best["dev"] if self.best else {}, self.config.get("unit", "word")
        if "cost" not in best and self.marking != "evidence":
            return ""
        share = best.get("selected", self.metrics["dev"]["selected"])
        if share >= 1 and "cost" in best:
            return f"Every {unit} is needed, so the run chose to keep 100% of the words."
        if share >= 1:
            return f"Every {unit} is kept, which is 100% of the words."
        kept = f"{min(share, 0.99):.0%} of the words"  # Rounding must not claim that all are kept.
        if "cost" not in best:
            return f"The model keeps {kept}."
        worse, size = best["cost"] >= 0, abs(best["cost"])
        if "mse" in best:
            change = f"{'raises' if worse else 'lowers'} the MSE by {shown('mse', size)}"
        else:
            change = f"{'costs' if worse else 'gains'} {100 * size:.1f} points"
        return f"The run chose to keep {kept}, which {change} on dev, against the whole text."

    @property
    def table_remarks(self) -> list[str]:
        """The sentences that go with the table of metrics."""
        test, remarks = self.metrics["test"], []
        if "log_loss" in test:
            remarks.append(
                f"Log loss is {test['log_loss']:.3f}, and the best constant guess gets "
                f"{test['log_loss_constant']:.3f}."
            )
        if self.best and "cost" in self.best["dev"]:
            remarks.append("`selection` sets the share of the words that is kept.")
        return remarks

    def class_table(self, most: int | None = None) -> list[list[str]]:
        """Returns a header, then test scores for each class, or the `most` with the lowest F1."""
        test = self.metrics["test"]
        names = [key[len("f1[") : -1] for key in test if key.startswith("f1[")]
        header = f"test's {most} worst classes" if most and len(names) > most else "test, by class"
        worst = set(sorted(names, key=lambda name: test[f"f1[{name}]"])[:most])
        rows = [
            [inert(name), *(shown(metric, test[f"{metric}[{name}]"]) for metric in BY_CLASS)]
            for name in names
            if name in worst
        ]
        return [[header, *BY_CLASS], *rows] if rows else []
