"""Puts a run's method, data and checkpoints together as a trainer."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from jaxrat.core.batch import Batch
from jaxrat.core.examples import Corpus, fixed_sample
from jaxrat.core.method import EMBEDDINGS, FROZEN, BlackBox, Method
from jaxrat.core.precision import jit
from jaxrat.core.types import Params
from jaxrat.data.batching import (
    Encoded,
    TrainingBatches,
    class_quotas,
    encode,
    inference_batches,
    marks_of,
)
from jaxrat.data.text.embeddings import Embeddings
from jaxrat.evaluation import posthoc
from jaxrat.pretrained.transformer import Source, frozen_states
from jaxrat.run.folder import Manifest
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
        examples = fixed_sample(examples, config.method.limit(training=True))
    if run.training_words:
        examples = [example.first(run.training_words) for example in examples]
        dev_examples = list(map(run.shortened, dev_examples))
    data, dev = (encode(each, embeddings.vocabulary) for each in (examples, dev_examples))
    hooks: dict[str, Any] = {"inherit": functools.partial(inherited, manifest), "target": target}
    hooks["fixed"] = embeddings.constants
    if config.method.marks_weight():
        data, dev = (
            data._replace(marks=marks_of(examples)),
            dev._replace(marks=marks_of(dev_examples)),
        )
    hooks["fits_probabilities"] = fits_probabilities and not box  # A black box has its own.
    if box:
        attribute = build(manifest.problem(embeddings, 1)).attribute if attributing else None
        data = posthoc.with_answers(data, examples, box, attribute, run.seed)
        dev = posthoc.with_answers(dev, dev_examples, box)
        hooks["rescore"] = functools.partial(posthoc.from_kept_units, box.on(dev_examples))

    slots = class_quotas(data.labels, repeating=run.balance) if run.balanced else None
    batches = TrainingBatches(data, config.method.batch_size, run.seed, slots, devices.count)
    problem = manifest.problem(embeddings, len(batches))
    if target.has_classes and not run.balanced:
        counts = np.bincount(data.labels, minlength=problem.logits)
        problem = problem._replace(shares=tuple((counts / counts.sum()).tolist()))
    method = build(problem)
    if (
        manifest.pretrained
        and FROZEN in embeddings.constants
        and not config.method.train_embeddings
    ):
        read = jit(functools.partial(_frozen_states, method, manifest.pretrained))
        hooks["precomputed"] = functools.partial(
            _with_frozen_states, read, manifest.pretrained.size
        )
    return Trainer(method, embeddings.table, batches, dev, run.seed, checkpoints, devices, **hooks)


def _frozen_states(method: Method, architecture: Any, fixed: Params, batch: Batch) -> jax.Array:
    if method.word_states:
        size = batch.packing.sources.size
        (words,) = jnp.nonzero(batch.valid.ravel(), size=size)
        return method.word_states(fixed, batch).reshape(size, -1)[
            batch.packing.slots.ravel()[words]
        ]
    return frozen_states(architecture, Source(fixed[EMBEDDINGS], fixed[FROZEN]), batch)


def _with_frozen_states(
    read: Callable[[Params, Batch], jax.Array],
    width: int,
    fixed: Params,
    data: Encoded,
    dtype: type,
) -> Encoded:
    """The texts, with what the frozen layers make of them. It is left out if it is too large."""
    sizes = data.lengths if data.by_passage else data.room() * (data.lengths > 0)
    if sizes.sum() * width * np.dtype(dtype).itemsize > psutil.virtual_memory().total / 2:
        return data
    states = np.split(np.empty((sizes.sum(), width), dtype), sizes.cumsum()[:-1])
    for texts, batch in inference_batches(data):
        found = np.split(np.asarray(read(fixed, batch)), sizes[texts].cumsum())
        for text, own in zip(texts, found, strict=False):
            states[text][:] = own
    return data._replace(frozen=states)
