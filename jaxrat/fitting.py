"""Puts a run's method, data and checkpoints together as a trainer."""

import functools
from typing import Any

import numpy as np

from jaxrat.data.batching import TrainingBatches, class_seats, encode
from jaxrat.data.embeddings import Embeddings
from jaxrat.data.examples import Corpus, fixed_sample
from jaxrat.evaluation import posthoc
from jaxrat.methods.base import BlackBox
from jaxrat.run_folder import Manifest
from jaxrat.setting_up import inherited
from jaxrat.training.checkpoints import Checkpoints
from jaxrat.training.devices import Devices
from jaxrat.training.loop import Trainer


def make_trainer(
    manifest: Manifest,
    corpus: Corpus,
    embeddings: Embeddings,
    checkpoints: Checkpoints,
    devices: Devices,
    box: BlackBox | None = None,
    surveying: bool = True,
) -> Trainer:
    """A finished explainer needs no `surveying` of its black box."""
    config, run = manifest.config, manifest.config.run
    build = functools.partial(run.recipe.build, config.method)
    examples, dev_examples = corpus.splits["train"], corpus.splits["dev"]
    if box:
        examples = fixed_sample(examples, config.method.limit(training=True))
    if run.training_words:
        examples = [example.first(run.training_words) for example in examples]
        dev_examples = list(map(run.shortened, dev_examples))
    data, dev = (encode(each, embeddings.vocabulary) for each in (examples, dev_examples))
    if corpus.scale:
        dev = dev._replace(spread=corpus.scale.spread)
    hooks: dict[str, Any] = {"inherit": functools.partial(inherited, config)}
    if box:
        survey = build(manifest.problem(embeddings, 1)).survey if surveying else None
        data = posthoc.briefed(data, examples, box, survey, run.seed)
        dev = posthoc.briefed(dev, dev_examples, box)
        hooks["judge"] = functools.partial(posthoc.judged, box.on(dev_examples))

    seats = class_seats(data.labels, repeating=run.balance) if run.balanced else None
    batches = TrainingBatches(data, config.method.batch_size, run.seed, seats, devices.count)
    problem = manifest.problem(embeddings, len(batches))
    if data.labels.ndim == 1 and not run.balanced:
        counts = np.bincount(data.labels, minlength=problem.logits)
        problem = problem._replace(shares=tuple((counts / counts.sum()).tolist()))
    return Trainer(
        build(problem), embeddings.table, batches, dev, run.seed, checkpoints, devices, **hooks
    )
