"""Ends a run with its scores, its audit and its report."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jaxrat import files
from jaxrat.core.examples import SPLITS, Corpus, Example
from jaxrat.evaluation import posthoc
from jaxrat.evaluation.audit.auditor import audit_run, is_audited
from jaxrat.evaluation.audit.verdict import Check, add_remedies
from jaxrat.evaluation.inference import Prediction
from jaxrat.evaluation.trained import Trained
from jaxrat.report import html
from jaxrat.report.summary import Summary
from jaxrat.run.load import LoadedRun
from jaxrat.run.model import Model
from jaxrat.run.request import Request
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.choice import missed_targets
from jaxrat.training.devices import hardware


def finish(
    request: Request,
    corpus: Corpus,
    notes: Sequence[str],
    full_text: Callable[[Trained, Corpus, Sequence[Example]], list[Prediction]],
) -> tuple[Model, Summary]:
    """Scores the saved model. `metrics.json` is written last, and shows that the run finished.

    `full_text` trains the audit's reference model, and returns its predictions for the examples.
    """
    folder, checkpoints = request.folder, Checkpoints(request.folder.checkpoints)
    run = LoadedRun(folder, request.function)
    best, audit = checkpoints.best_record, folder.read_audit()
    examples = {split: run.scored_sample(corpus.splits[split]) for split in ("dev", "test")}
    predictions = {split: run.predict(each) for split, each in examples.items()}
    scores = {split: run.score(corpus, examples[split], predictions[split]) for split in examples}
    # The report looks at dev, so that reading it spends nothing of the test split.
    dev: Any = examples["dev"], predictions["dev"]

    explainer_checks = posthoc.checks(scores["dev"], [p.label for p in predictions["dev"]])

    def faults(*splits: str) -> list[Check]:
        chosen = {name: scores[name] for name in splits}
        return missed_targets(run.trained.method.stages[-1], best, chosen) if best else []

    if request.audit and not audit and is_audited(request.config, dev[1]):
        failed = faults("dev") + explainer_checks
        reference = functools.partial(full_text, run.trained, corpus)
        audit = audit_run(
            run.trained, corpus, examples, predictions, failed, run.predict, reference
        )
        files.write_json(folder.audit, files.add_checksum(audit))
    found = faults("dev", "test")
    if audit:  # The audit has reported all but the faults that only test shows.
        found = found[len(faults("dev")) :]
    else:
        found += [check for check in explainer_checks if check.advice]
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
