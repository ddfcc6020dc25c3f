"""Puts a run's method, data and checkpoints together as a trainer."""

import functools
from typing import Any

import numpy as np

from jaxrat.core.examples import Corpus, fixed_sample
from jaxrat.core.method import FROZEN, BlackBox
from jaxrat.data.batching import TrainingBatches, class_quotas, encode, gold_masks
from jaxrat.data.tasks import shorten
from jaxrat.evaluation import posthoc
from jaxrat.pretrained.embeddings import Embeddings
from jaxrat.run.folder import Manifest
from jaxrat.run.frozen import state_reader
from jaxrat.run.start import inherited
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
    attributing: bool = True,
    fits_probabilities: bool = True,
) -> Trainer:
    """The run's trainer. Without `attributing`, a black box is not asked for importances."""
    config, run, target = manifest.config, manifest.config.run, manifest.target()
    build = functools.partial(run.recipe.build, config.method)
    examples, dev_examples = corpus.splits["train"], corpus.splits["dev"]
    if box:
        examples = fixed_sample(examples, config.flat().get("sample"))
    if run.training_words:
        examples = [example.first(run.training_words) for example in examples]
        dev_examples = [shorten(example, run.training_words) for example in dev_examples]
    data, dev = (encode(each, embeddings.vocabulary) for each in (examples, dev_examples))
    hooks: dict[str, Any] = {"inherit": functools.partial(inherited, manifest), "target": target}
    hooks["fixed"] = embeddings.constants
    if config.trains_on_gold:
        data, dev = (
            data._replace(marks=gold_masks(examples)),
            dev._replace(marks=gold_masks(dev_examples)),
        )
    hooks["fits_probabilities"] = fits_probabilities and not box  # A black box has its own.
    if box:
        attribute = build(manifest.problem(embeddings, 1)).attribute if attributing else None
        data = posthoc.add_answers(data, examples, box, attribute, run.seed)
        dev = posthoc.add_answers(dev, dev_examples, box)
        hooks["rescore"] = functools.partial(posthoc.predict_from_kept_units, box.on(dev_examples))

    slots = class_quotas(data.labels, repeating=run.balance) if run.balanced else None
    batches = TrainingBatches(data, config.method.batch_size, run.seed, slots, devices.count)
    problem = manifest.problem(embeddings, len(batches))
    if target.has_classes and not run.balanced:
        counts = np.bincount(data.labels, minlength=problem.logits)
        problem = problem._replace(shares=tuple((counts / counts.sum()).tolist()))
    method = build(problem)
    frozen = FROZEN in embeddings.constants and not config.method.train_embeddings
    if manifest.pretrained and frozen:
        hooks["precomputed"] = state_reader(method, manifest.pretrained, config.method.precision)
    return Trainer(method, embeddings.table, batches, dev, run.seed, checkpoints, devices, **hooks)
