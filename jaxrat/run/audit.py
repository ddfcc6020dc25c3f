"""Audits a finished run: gathers its rivals' answers on dev, and runs the checks that apply."""

import functools
import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrat.config.settings import Config, from_flat
from jaxrat.core.examples import Corpus, Example, spread_of
from jaxrat.data.batching import encode
from jaxrat.evaluation.audit import masks as mask_checks
from jaxrat.evaluation.audit import rivals
from jaxrat.evaluation.audit.accuracy import accuracy_checks
from jaxrat.evaluation.audit.rivals import Errors, Marker
from jaxrat.evaluation.audit.verdict import Check, audit_of
from jaxrat.evaluation.inference import Prediction, infer, under_gates
from jaxrat.run.checkpoint import Trained
from jaxrat.run.trainer import make_trainer
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.devices import Devices
from jaxrat.training.loop import Unobserved, fit

# The share of the run's epochs that the full-text model gets. Its steps cost under half as much.
_REFERENCE_SHARE = 0.4


def is_audited(config: Config, predictions: Sequence[Prediction]) -> bool:
    """Pairs and images are not, nor is a model that by design highlights nothing."""
    task = config.run.source
    if task.paired or task.pictured:
        return False
    return config.selects or not all(p.mask.all() for p in predictions)


def audit_run(
    trained: Trained,
    corpus: Corpus,
    dev: Sequence[Example],
    predictions: Sequence[Prediction],
    complaints: Sequence[Check],
) -> dict[str, Any]:
    """`complaints` are the trainer's or an explainer's failed checks."""
    start, config = time.monotonic(), trained.manifest.config
    labels = np.array([example.label for example in dev])
    marker = Marker(labels, config.run.balanced, spread_of(corpus.scale))
    errors = {} if config.posthoc else _errors(trained, corpus, dev, predictions, marker)
    checks = list(accuracy_checks(errors, marker)) if errors else []
    checks += complaints
    said = {check.name for check in checks}
    checks += [c for c in _mask_checks(trained, dev, predictions, labels) if c.name not in said]
    scores = {f"{marker.metric}_{name}": marker.score(each) for name, each in errors.items()}
    return audit_of(checks, scores, len(dev)) | {"seconds": round(time.monotonic() - start, 1)}


def _errors(
    trained: Trained,
    corpus: Corpus,
    dev: Sequence[Example],
    predictions: Sequence[Prediction],
    marker: Marker,
) -> dict[str, Errors]:
    train = corpus.splits["train"]
    errors = {
        "model": marker.errors_of(predictions),
        "majority": marker.errors(rivals.constant_answer(train, marker)),
    }
    if not trained.manifest.config.selects:
        return errors
    moved, read = rivals.moved_at_random(predictions), rivals.bag_of_words(train, marker)
    return errors | {
        "full_text": marker.errors_of(_full_text(trained, corpus)),
        "bag_of_words": marker.errors(read([example.tokens for example in dev])),
        "random_mask": marker.errors_of(_under_gates(trained, dev, moved)),
        "reader": marker.errors(read(rivals.kept_words(dev, predictions))),
        "reader_random": marker.errors(read(rivals.kept_words(dev, moved))),
    }


def _full_text(trained: Trained, corpus: Corpus) -> list[Prediction]:
    """Dev as the run's predictor reads it, when trained afresh on whole texts."""
    manifest = trained.manifest
    own = manifest.config.flat()
    epochs = math.ceil(_REFERENCE_SHARE * sum(stage.epochs for stage in trained.method.stages))
    config = from_flat(own | {"method": "full", "epochs": epochs, "schedule": "cosine"})
    with tempfile.TemporaryDirectory() as folder:
        Checkpoints.create(Path(folder))
        place = Checkpoints(Path(folder)), Devices(jax.local_devices())
        trainer = make_trainer(manifest._replace(config=config), corpus, trained.embeddings, *place)
        fit([(trainer, Unobserved())])
        return trainer.best_on_dev()


def _under_gates(
    trained: Trained, examples: Sequence[Example], masks: Sequence[Prediction]
) -> list[Prediction]:
    data = encode(examples, trained.embeddings.vocabulary)
    data = data._replace(importance=np.concatenate([mask.gates for mask in masks]))
    return infer(functools.partial(under_gates(trained.method), trained.params), data)


def _mask_checks(
    trained: Trained, dev: Sequence[Example], predictions: Sequence[Prediction], labels: np.ndarray
) -> Iterator[Check]:
    names, predicted = trained.manifest.labels, np.array([p.label for p in predictions])
    if labels.ndim == 2:  # Two classes, either side of the mean.
        middle, names = labels.mean(), ("low", "high")
        predicted = np.array([p.ratings.mean() > middle for p in predictions], int)
        labels = (labels.mean(-1) > middle).astype(int)
    elif trained.manifest.config.posthoc:
        labels = predicted
    worded = [place for place, example in enumerate(dev) if example.size]
    dev, predictions = [dev[i] for i in worded], [predictions[i] for i in worded]
    masks = [prediction.mask for prediction in predictions]
    if not trained.manifest.config.posthoc:  # A black box's answer may rest on what is absent.
        yield mask_checks.collapse(masks)
    yield mask_checks.position(dev, masks)
    yield from mask_checks.filler(dev, masks)
    yield from mask_checks.mask_alone(
        trained.shapes(predictions), labels[worded], predicted[worded]
    )
    yield from mask_checks.one_token(dev, masks, predicted[worded], names)
