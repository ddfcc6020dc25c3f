"""The end of a run: its scores, its audit and its report."""

from collections.abc import Sequence
from typing import Any

from jaxrat import files
from jaxrat.core.examples import SPLITS, Corpus
from jaxrat.evaluation import posthoc
from jaxrat.evaluation.audit.verdict import Check, add_remedies
from jaxrat.report import html
from jaxrat.report.summary import Summary
from jaxrat.run.audit import audit_run, is_audited
from jaxrat.run.load import LoadedRun
from jaxrat.run.model import Model
from jaxrat.run.start import Request
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.choice import complaints
from jaxrat.training.devices import hardware


def finish(request: Request, corpus: Corpus, notes: Sequence[str]) -> tuple[Model, Summary]:
    """Scores the model as `load` will find it. `metrics.json` comes last, and marks the end."""
    folder, checkpoints = request.folder, Checkpoints(request.folder.checkpoints)
    run = LoadedRun(folder, request.function)
    best, audit = checkpoints.best_record, folder.read_audit()
    examples = {split: run.affordable(corpus.splits[split]) for split in ("dev", "test")}
    predictions = {split: run.predict(each) for split, each in examples.items()}
    scores = {split: run.score(corpus, examples[split], predictions[split]) for split in examples}
    # The report looks at dev, so that reading it spends nothing of the test split.
    dev: Any = examples["dev"], predictions["dev"]

    of_explainer = posthoc.checks(scores["dev"], [p.label for p in predictions["dev"]])

    def faults(*splits: str) -> list[Check]:
        own = {name: scores[name] for name in splits}
        return complaints(run.trained.method.stages[-1], best, own) if best else []

    if request.audit and not audit and is_audited(request.config, dev[1]):
        audit = audit_run(run, corpus, examples, predictions, faults("dev") + of_explainer)
        files.write_json(folder.audit, files.add_checksum(audit))
    found = faults("dev", "test")
    if audit:  # It has said all but what only test shows.
        found = found[len(faults("dev")) :]
    else:
        found += [check for check in of_explainer if check.advice]
    summary = Summary(
        config=run.config.in_effect(),
        sizes={split: len(corpus.splits[split]) for split in SPLITS},
        notes=tuple(notes),
        metrics=scores,
        history=checkpoints.history,
        best=best,
        complaints=[add_remedies(check, run.config).warning for check in found],
        cases=list(map(run.case, *dev)),
        marking=run.marking,
        audit=audit,
        device=hardware(),
    )
    files.write_text(folder.report, html.render_report(summary))
    files.write_json(folder.metrics, scores)
    return Model(run), summary
