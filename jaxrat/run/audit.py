"""Audits a finished run: scores the reference models, and runs the checks that apply."""

import dataclasses
import functools
import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrat.config.settings import Config, from_flat
from jaxrat.core.examples import Corpus, Example, fixed_sample, labels_of
from jaxrat.core.targets.base import Errors, Labels, Target
from jaxrat.data.batching import Encoded, encode
from jaxrat.evaluation.audit import accuracy, masks
from jaxrat.evaluation.audit import masks as mask_checks
from jaxrat.evaluation.audit.accuracy import ClassesByF1, accuracy_checks, audited_target
from jaxrat.evaluation.audit.added_words import check_added_words
from jaxrat.evaluation.audit.splicing import count_flips
from jaxrat.evaluation.audit.verdict import FEW_TEXTS, Check, add_remedies, audit_of
from jaxrat.evaluation.inference import (
    Prediction,
    drops_any,
    infer,
    infer_with_gates,
    logits_of,
    make_gated_predictor,
)
from jaxrat.run.checkpoint import Trained
from jaxrat.run.load import LoadedRun
from jaxrat.run.trainer import make_trainer
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.devices import Devices
from jaxrat.training.loop import Unobserved, fit

# The share of the run's epochs that the full-text model gets. Its steps cost under half as much.
_REFERENCE_SHARE = 0.4
_TEXTS_FOR_STOP_WORDS = 5000
_MOST_FROM_TEST = 1000


def is_audited(config: Config, predictions: Sequence[Prediction]) -> bool:
    """Whether a run has highlights on single texts, which are all that the audit can judge."""
    if not config.run.source.input_kind.sequential:
        return False
    return config.selects or drops_any(predictions)


def audit_run(
    run: LoadedRun,
    corpus: Corpus,
    examples: Mapping[str, Sequence[Example]],
    predicted: Mapping[str, Sequence[Prediction]],
    complaints: Sequence[Check],
) -> dict[str, Any]:
    """What `audit.json` holds. `complaints` are the trainer's failed checks, or an explainer's.

    It leaves test unseen, unless dev is too small to tell a good model from one that guesses, or
    only test has gold rationales.
    """
    start, trained, train = time.monotonic(), run.trained, corpus.splits["train"]
    borrowed = _MOST_FROM_TEST if len(examples["dev"]) < FEW_TEXTS else 0
    dev = [*examples["dev"], *fixed_sample(examples["test"], borrowed)]
    predictions = [*predicted["dev"], *fixed_sample(predicted["test"], borrowed)]
    target, overlap = audited_target(run.target), accuracy.overlap_by_chance(predictions)
    errors = {} if run.config.posthoc else _errors(trained, target, corpus, dev, predictions)
    scores = {f"{target.metric}_{name}": target.score(each) for name, each in errors.items()}
    checks = list(accuracy_checks(errors, target, overlap)) if errors else []
    checks += complaints
    said = {check.name for check in checks}
    checks += [c for c in _mask_checks(trained, train, dev, predictions) if c.name not in said]
    if run.config.selects:
        if (flips := count_flips(dev, run.predict, target)).splices:
            checks.append(flips.check())
            scores |= flips.scores()
        checks += check_added_words(train, dev, run.predict, target)
        split = "dev" if masks.has_gold(examples["dev"]) else "test"
        checks += masks.check_agreement(examples[split], [p.mask for p in predicted[split]], split)
    checks = [add_remedies(check, run.config) for check in checks]
    audit = audit_of(checks, scores, len(dev), from_test=len(dev) - len(examples["dev"]))
    return audit | {"seconds": round(time.monotonic() - start, 1)}


def _errors(
    trained: Trained,
    target: Target,
    corpus: Corpus,
    dev: Sequence[Example],
    predictions: Sequence[Prediction],
) -> dict[str, Errors]:
    train, labels = corpus.splits["train"], labels_of(dev)
    # The texts from test come last. The references tune on the others, as the model did.
    tuning = labels[: len(corpus.splits["dev"])]
    by_f1 = isinstance(target, ClassesByF1)

    def answered(predictions: Sequence[Prediction]) -> Labels:
        """A reference's labels, under thresholds that are set for its own logits."""
        logits = logits_of(predictions)
        if not by_f1:
            return target.tuned(logits[: len(tuning)], tuning).predicted(logits)
        calibration = target.fit_calibration(logits[: len(tuning)], tuning, labels_of(train))
        return dataclasses.replace(target, calibration=calibration).predicted(logits)

    answers = {
        "model": target.predicted(logits_of(predictions)),
        "majority": accuracy.constant_answer(train, labels, target),
    }
    if by_f1:  # By macro F1, guessing at random beats any constant.
        answers["shuffled"] = np.random.RandomState(0).permutation(answers["model"])
    if (config := trained.manifest.config).selects:
        moved = accuracy.rotate_masks(predictions)
        data, gates = encode(dev, trained.embeddings.vocabulary), [p.gates for p in moved]
        predict = functools.partial(make_gated_predictor(trained.method), trained.params)
        at_random = infer_with_gates(predict, data, np.concatenate(gates))
        if config.gives_evidence:  # Its votes learnt with every phrase kept.
            ungated = make_gated_predictor(trained.method, lambda batch: None)
            whole = infer(functools.partial(ungated, trained.params), data)
        else:
            whole = _full_text(trained, corpus, data)
        rivals = accuracy.LinearBaselines(train, target)
        read = rivals.reader(np.concatenate([p.mask for p in predictions]).mean())
        answers |= {
            "full_text": answered(whole),
            "bag_of_words": rivals.bag_of_words([example.tokens for example in dev], tuning),
            "random_mask": answered(at_random),
            "reader": read(accuracy.kept_words(dev, predictions), tuning),
            "reader_random": read(accuracy.kept_words(dev, moved), tuning),
        }
    return {name: target.errors(labels, each) for name, each in answers.items()}


def _full_text(trained: Trained, corpus: Corpus, data: Encoded) -> list[Prediction]:
    """The predictions of the run's predictor, trained afresh on whole texts."""
    epochs = math.ceil(_REFERENCE_SHARE * sum(stage.epochs for stage in trained.method.stages))
    changes = {"method": "full", "epochs": epochs, "schedule": "cosine"}
    manifest = trained.manifest._replace(config=from_flat(trained.manifest.config.flat() | changes))
    with tempfile.TemporaryDirectory() as folder:
        Checkpoints.create(Path(folder))
        place = Checkpoints(Path(folder)), Devices(jax.local_devices())
        trainer = make_trainer(
            manifest, corpus, trained.embeddings, *place, fits_probabilities=False
        )
        fit([(trainer, Unobserved())])
        return trainer.best_on(data)


def _mask_checks(
    trained: Trained,
    train: Sequence[Example],
    dev: Sequence[Example],
    predictions: Sequence[Prediction],
) -> Iterator[Check]:
    target, posthoc = trained.manifest.target(trained.calibration), trained.manifest.config.posthoc
    answers = target.predicted(logits_of(predictions))
    names, labels, predicted = target.as_classes(answers if posthoc else labels_of(dev), answers)
    worded = [place for place, example in enumerate(dev) if example.size]
    dev, predictions = [dev[i] for i in worded], [predictions[i] for i in worded]
    masks = [prediction.mask for prediction in predictions]
    if not posthoc:  # A black box's answer may rest on what is absent.
        yield mask_checks.check_collapse(masks)
    yield mask_checks.check_position(dev, masks)
    sample = fixed_sample(train, _TEXTS_FOR_STOP_WORDS)
    _, classes, _ = target.as_classes(*[labels_of(sample)] * 2)
    yield from mask_checks.check_filler(dev, masks, mask_checks.stop_words(sample, classes))
    told = trained.masks_or_attention(predictions)
    yield from mask_checks.check_mask_alone(told, labels[worded], predicted[worded])
    yield from mask_checks.check_one_token(dev, masks, predicted[worded], names)
