"""Audits a trained model: scores the reference models, and runs the checks that apply."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrat.config.settings import Config
from jaxrat.core.examples import Corpus, Example, fixed_sample, labels_of
from jaxrat.core.targets.base import Errors, Labels, Target
from jaxrat.data.batching import encode
from jaxrat.evaluation.audit import accuracy, masks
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
from jaxrat.evaluation.trained import Trained

Predict = Callable[[Sequence[Example]], list[Prediction]]

_TEXTS_FOR_STOP_WORDS = 5000
_MOST_FROM_TEST = 1000


def is_audited(config: Config, predictions: Sequence[Prediction]) -> bool:
    """Whether a run has highlights on single texts, which are all that the audit can judge."""
    if not config.run.dataset.input_kind.sequential:
        return False
    return config.selects or drops_any(predictions)


def audit_run(
    trained: Trained,
    corpus: Corpus,
    examples: Mapping[str, Sequence[Example]],
    predicted: Mapping[str, Sequence[Prediction]],
    complaints: Sequence[Check],
    predict: Predict,
    predict_full_text: Predict,
) -> dict[str, Any]:
    """Returns the content of `audit.json`.

    The audit leaves the test split unseen, unless dev is too small to tell a good model from one
    that guesses, or only test has gold rationales. `complaints` are the checks that training or an
    explainer has failed already. `predict_full_text` trains the predictor afresh on whole texts.
    """
    start, config, train = time.monotonic(), trained.config, corpus.splits["train"]
    borrowed = _MOST_FROM_TEST if len(examples["dev"]) < FEW_TEXTS else 0
    dev = [*examples["dev"], *fixed_sample(examples["test"], borrowed)]
    predictions = [*predicted["dev"], *fixed_sample(predicted["test"], borrowed)]
    target = audited_target(trained.manifest.target(trained.calibration))
    errors = {}
    if not config.posthoc:
        errors = _errors(trained, target, corpus, dev, predictions, predict_full_text)
    overlap = accuracy.overlap_by_chance(predictions)
    scores = {f"{target.metric}_{name}": target.score(each) for name, each in errors.items()}
    checks = list(accuracy_checks(errors, target, overlap)) if errors else []
    checks += complaints
    reported = {check.name for check in checks}
    checks += [c for c in _mask_checks(trained, train, dev, predictions) if c.name not in reported]
    if config.selects:
        if (flips := count_flips(dev, predict, target)).splices:
            checks.append(flips.check())
            scores |= flips.scores()
        checks += check_added_words(train, dev, predict, target)
        split = "dev" if masks.has_gold(examples["dev"]) else "test"
        checks += masks.check_agreement(examples[split], [p.mask for p in predicted[split]], split)
    checks = [add_remedies(check, config) for check in checks]
    audit = audit_of(checks, scores, len(dev), from_test=len(dev) - len(examples["dev"]))
    return audit | {"seconds": round(time.monotonic() - start, 1)}


def _errors(
    trained: Trained,
    target: Target,
    corpus: Corpus,
    dev: Sequence[Example],
    predictions: Sequence[Prediction],
    predict_full_text: Predict,
) -> dict[str, Errors]:
    """Returns the errors on `dev` of the model and of each reference model."""
    train, labels = corpus.splits["train"], labels_of(dev)
    # The texts from test come last. The references tune on the others, as the model did.
    tuning = labels[: len(corpus.splits["dev"])]
    by_f1 = isinstance(target, ClassesByF1)

    def answers_of(predictions: Sequence[Prediction]) -> Labels:
        """Returns a reference model's labels, under thresholds that are set for its logits."""
        logits = logits_of(predictions)
        if not by_f1:
            return target.predict_tuned(logits, tuning)
        calibration = target.fit_calibration(logits[: len(tuning)], tuning, labels_of(train))
        return dataclasses.replace(target, calibration=calibration).predicted(logits)

    answers = {
        "model": target.predicted(logits_of(predictions)),
        "majority": accuracy.constant_answer(train, labels, target),
    }
    if by_f1:  # By macro F1, guessing at random beats any constant.
        answers["shuffled"] = np.random.RandomState(0).permutation(answers["model"])
    if (config := trained.config).selects:
        moved = accuracy.rotate_masks(predictions)
        data, gates = encode(dev, trained.vocabulary), [p.gates for p in moved]
        predict = functools.partial(make_gated_predictor(trained.method), trained.params)
        at_random = infer_with_gates(predict, data, np.concatenate(gates))
        if config.gives_evidence:  # The phrases' votes were fitted with every phrase kept.
            ungated = make_gated_predictor(trained.method, lambda batch: None)
            whole = infer(functools.partial(ungated, trained.params), data)
        else:
            whole = predict_full_text(dev)
        baselines = accuracy.LinearBaselines(train, target)
        read = baselines.reader(np.concatenate([p.mask for p in predictions]).mean())
        answers |= {
            "full_text": answers_of(whole),
            "bag_of_words": baselines.bag_of_words([example.tokens for example in dev], tuning),
            "random_mask": answers_of(at_random),
            "reader": read(accuracy.kept_words(dev, predictions), tuning),
            "reader_random": read(accuracy.kept_words(dev, moved), tuning),
        }
    return {name: target.errors(labels, each) for name, each in answers.items()}


def _mask_checks(
    trained: Trained,
    train: Sequence[Example],
    dev: Sequence[Example],
    predictions: Sequence[Prediction],
) -> Iterator[Check]:
    target, posthoc = trained.manifest.target(trained.calibration), trained.config.posthoc
    answers = target.predicted(logits_of(predictions))
    names, labels, predicted = target.as_classes(answers if posthoc else labels_of(dev), answers)
    nonempty = [place for place, example in enumerate(dev) if example.size]
    dev, predictions = [dev[i] for i in nonempty], [predictions[i] for i in nonempty]
    highlights = [prediction.mask for prediction in predictions]
    if not posthoc:  # A black box's answer may rest on what is absent.
        yield masks.check_collapse(highlights)
    yield masks.check_position(dev, highlights)
    sample = fixed_sample(train, _TEXTS_FOR_STOP_WORDS)
    _, classes, _ = target.as_classes(*[labels_of(sample)] * 2)
    yield from masks.check_filler(dev, highlights, masks.stop_words(sample, classes))
    told = trained.masks_or_attention(predictions)
    yield from masks.check_mask_alone(told, labels[nonempty], predicted[nonempty])
    yield from masks.check_one_token(dev, highlights, predicted[nonempty], names)
