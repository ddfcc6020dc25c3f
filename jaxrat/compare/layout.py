"""Lays a comparison's figures out as tables of text."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jaxrat.compare.plan import BASELINES
from jaxrat.compare.results import Block, Comparison, Result
from jaxrat.core.parts import RESAMPLES
from jaxrat.report.summary import ENDINGS
from jaxrat.report.tables import TextTable

_INTERVALS_SHOWN = 2  # The CSV has the intervals of every metric.


class MetricFormat(NamedTuple):
    """How a metric is shown: its title, the factor that scales it, and its number format."""

    title: str
    factor: float = 100.0
    form: str = "z.1f"

    def show(self, value: float | None, sign: str = "") -> str:
        return "" if value is None else format(self.factor * value, sign + self.form)

    def show_spread(self, mean: float | None, deviation: float | None) -> str:
        """Formats mean ± deviation with the same decimals, unless the mean has an exponent."""
        shown = self.show(mean)
        if deviation is None:
            return shown
        form = self.form if "e" in shown else f".{len(shown.partition('.')[2])}f"
        return f"{shown} ± {self.factor * deviation:{form}}"


_UNITS = {
    "accuracy": MetricFormat("Accuracy"),
    "balanced_accuracy": MetricFormat("Balanced accuracy"),
    "macro_f1": MetricFormat("Macro F1"),
    "micro_f1": MetricFormat("Micro F1"),
    "log_loss": MetricFormat("Log loss", 1, "z.3f"),
    "auc": MetricFormat("AUC"),
    "mse": MetricFormat("MSE", 1, "z#.3g"),
    "selected": MetricFormat("Kept"),
    "token_f1_micro": MetricFormat("Token F1"),
    "token_f1_macro": MetricFormat("Macro token F1"),
    "token_f1_mean": MetricFormat("Mean token F1"),
    "token_precision_micro": MetricFormat("Token precision"),
    "token_recall_micro": MetricFormat("Token recall"),
    "iou_f1_macro": MetricFormat("IOU F1"),
    "auprc": MetricFormat("AUPRC"),
    "first_sentence_share": MetricFormat("In first sentence"),
    "comprehensiveness": MetricFormat("Comp."),
    "sufficiency": MetricFormat("Suff."),
    "posthoc_accuracy": MetricFormat("Post-hoc accuracy"),
    "evaluator_accuracy": MetricFormat("EVAL-X"),
    "mask_label_accuracy": MetricFormat("Label from mask"),
    "default_token_attention": MetricFormat("On default tokens"),
    "attention_jsd": MetricFormat("JSD", 1e4, "z.2f"),
    "attention_jsd_pgd": MetricFormat("JSD, PGD", 1e4, "z.0f"),
    "attention_jsd_swap": MetricFormat("JSD, swap", 1e4, "z.0f"),
    "prediction_tvd": MetricFormat("TVD", 100, "z.2f"),
    "prediction_tvd_pgd": MetricFormat("TVD, PGD"),
    "prediction_tvd_swap": MetricFormat("TVD, swap"),
    "attention_entropy": MetricFormat("Entropy"),
    "topk_overlap": MetricFormat("Top 7 shared"),
    "sensitivity": MetricFormat("Sens.", 1, "z.2f"),
    "sensitivity_random": MetricFormat("Sens., random", 1, "z.2f"),
}
_NOT_IN_PERCENT = {
    "jsd": "JSD is in 0.0001 nats",
    "mse": "MSE is in the ratings' units",
    "sensitivity": "Sens. is in lengths of a word vector",
    "log_loss": "log loss is in nats",
}
_PERCENT = MetricFormat("")
_ON_TOKENS = "default_token_attention_"


def unit_of(metric: str) -> MetricFormat:
    if metric.startswith(_ON_TOKENS):
        return MetricFormat(metric.removeprefix(_ON_TOKENS).replace("_", " "))
    return _UNITS.get(metric, MetricFormat(metric))


def tables(comparison: Comparison) -> list[TextTable]:
    """Returns a table for each task, after an overview if the tasks share a headline metric."""
    blocks = comparison.blocks
    each = [_detail(block, comparison) for block in blocks]
    headlines = {block.metrics[0] for block in blocks if block.metrics}
    overview = [_overview(comparison, *headlines)] if blocks[1:] and len(headlines) == 1 else []
    return overview + each


def legend(comparison: Comparison) -> str:
    seeds, results = comparison.experiment.seeds, comparison.results
    shown = {metric for block in comparison.blocks for metric in block.metrics}
    units = [
        words for key, words in _NOT_IN_PERCENT.items() if any(key in metric for metric in shown)
    ]
    over = "means ± sample deviations over seeds" if seeds[1:] else "from seed"
    lines = [
        f"Figures are {over} {', '.join(map(str, seeds))}, on {comparison.experiment.split}, in "
        f"percent{'.' if not units else ', but ' + ' and '.join(units) + '.'}"
    ]
    references = (block.reference(r) for block in comparison.blocks for r in block.finished)
    if names := dict.fromkeys(reference.row.method for reference in references if reference):
        first = " or ".join(names)
        if len(names) > 1:
            first += ", whichever is the first to have finished"
        spread = "widened by the seeds' spread" if seeds[1:] else "which leave out how seeds differ"
        lines.append(
            f"Δ is the difference from {first}, with a 95% interval from {RESAMPLES:,} paired "
            f"resamples of the examples, {spread}."
        )
    if seeds[1:]:
        lines.append(
            "Seeds agree: the F1 between two seeds' highlights / how often their classes match."
        )
    if hardware := dict.fromkeys(clock.hardware for result in results for clock in result.clocks):
        lines.append(
            f"Minutes are for one run, with compiling and scoring, on {' or '.join(hardware)}."
        )
    return " ".join(lines)


def records(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Yields a CSV record for each metric of each row, unscaled and unrounded."""
    split = comparison.experiment.split
    for block in comparison.blocks:
        for result in block.results:
            row, reference = result.row, block.reference(result)
            failed = len(comparison.experiment.seeds) - len(result.outcomes)
            head = {"task": row.task, "method": row.method, "rate": row.rate}
            head |= {"split": split, "seeds": len(result.outcomes), "failed": failed}
            scores = next((outcome.scores for outcome in result.outcomes.values()), {})
            for metric in scores:
                if metric.rpartition("_")[2] in ENDINGS or not result.values(metric):
                    continue
                found: dict[str, Any] = {"mean": result.mean(metric)}
                found["deviation"] = result.deviation(metric)
                if reference and (difference := block.difference(result, metric)):
                    found |= dict(zip(("difference", "low", "high"), difference, strict=True))
                    found["reference"] = reference.row.method
                baselines = {f"floor_{name}": result.mean(f"{metric}_{name}") for name in BASELINES}
                yield head | {"metric": metric} | found | baselines
            masks, labels = result.seed_agreement()
            others = {"seconds": result.seconds(), "seeds_mask_f1": masks}
            others["seeds_same_class"] = labels
            others["reference_mask_f1"] = block.shared_with_reference(result)
            yield from (head | {"metric": k, "mean": v} for k, v in others.items() if v is not None)
            if not result.outcomes:
                yield head | {"metric": "failed"}


COLUMNS = (
    *("task", "method", "rate", "split", "seeds", "failed", "metric", "mean", "deviation"),
    *("reference", "difference", "low", "high", *(f"floor_{name}" for name in BASELINES)),
)


def _overview(comparison: Comparison, metric: str) -> TextTable:
    unit, blocks = unit_of(metric), comparison.blocks
    rows: dict[str, dict[str, str]] = {}
    below: dict[str, dict[str, str]] = {}
    for block in blocks:
        for result in block.results:
            kept = f" ({_PERCENT.show(result.mean('selected'))})" if result.selects else ""
            score = _score(result, metric) + _failure_note(result)
            rows.setdefault(result.row.title, {})[block.task] = (score + kept).strip()
        for title, scores in _reference_rows(block, comparison):
            if metric in scores:
                below.setdefault(title, {})[block.task] = unit.show(scores[metric])
    header = ["Method", *(block.task for block in blocks)]
    groups = [[{"Method": name} | row for name, row in each.items()] for each in (rows, below)]
    return _table(f"{unit.title}, with the share kept in brackets", header, groups)


def _detail(block: Block, comparison: Comparison) -> TextTable:
    titles = {metric: unit_of(metric).title for metric in (*block.metrics, "selected")}
    resampled = {m for r in block.finished for o in r.outcomes.values() for m in o.parts}
    compared = [metric for metric in block.metrics if metric in resampled]
    deltas = {metric: f"Δ {titles[metric]}" for metric in compared[:_INTERVALS_SHOWN]}

    def cells(result: Result) -> dict[str, str]:
        found = {title: _score(result, metric) for metric, title in titles.items()}
        found[first] = (found[first] + _failure_note(result)).strip()
        for metric, title in deltas.items():
            if difference := block.difference(result, metric):
                value, low, high = (unit_of(metric).show(x, "+") for x in difference)
                found[title] = f"{value} [{low}, {high}]"
        seconds, agreement = result.seconds(), [_PERCENT.show(x) for x in result.seed_agreement()]
        found["Minutes"] = "" if seconds is None else f"{seconds / 60:.1f}"
        found["Seeds agree"] = " / ".join(x or "-" for x in agreement) if any(agreement) else ""
        return {"Method": result.row.title} | found

    first = next(iter(titles.values()))
    below = [
        {"Method": name} | {titles[m]: unit_of(m).show(value) for m, value in scores.items()}
        for name, scores in _reference_rows(block, comparison)
    ]
    columns = [title for m in titles for title in (titles[m], deltas.get(m)) if title]
    header = ["Method", *columns, "Minutes", "Seeds agree"]
    return _table(block.task, header, [list(map(cells, block.results)), below])


def _reference_rows(
    block: Block, comparison: Comparison
) -> Iterator[tuple[str, Mapping[str, float]]]:
    """Yields the rows under the methods: the trivial baselines, and the published figures."""
    experiment = comparison.experiment
    yield from ((f"Baseline: {name}", scores) for name, scores in block.baselines())
    for source, figures in experiment.published.items():
        by_metric = {experiment.metrics[0]: figures.get(block.task.rpartition(" ")[2]), **figures}
        scores = {
            m: x / unit_of(m).factor for m in block.metrics if (x := by_metric.get(m)) is not None
        }
        if scores:
            yield source, scores


def _table(caption: str, header: list[str], groups: list[list[dict[str, str]]]) -> TextTable:
    """Builds a table, leaving out empty columns and groups."""
    header = [name for name in header if any(row.get(name) for group in groups for row in group)]
    laid_out = [[[row.get(name, "") for name in header] for row in group] for group in groups]
    return TextTable(caption, header, [group for group in laid_out if group])


def _score(result: Result, metric: str) -> str:
    deviation = None if metric == "selected" else result.deviation(metric)
    return unit_of(metric).show_spread(result.mean(metric), deviation)


def _failure_note(result: Result) -> str:
    if not result.outcomes:
        return " failed"
    return f" ({len(result.failures)} of {len(result.row.cells)} failed)" if result.failures else ""
