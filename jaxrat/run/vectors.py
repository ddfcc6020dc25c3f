"""What a new run starts from: its vocabulary and vectors, and any weights that never learn."""

from pathlib import Path

import jax
import numpy as np

from jaxrat.config.settings import Config
from jaxrat.core.examples import Corpus, labels_of, within_words
from jaxrat.core.method import FROZEN, NGRAMS, Architecture
from jaxrat.data.input_kinds import IMAGES
from jaxrat.data.text.ngram_table import MOST_WORDS, ngram_table, shared_words
from jaxrat.data.text.ngrams import NgramTable
from jaxrat.data.text.vocabulary import NgramVocabulary
from jaxrat.errors import JaxratError
from jaxrat.methods.linear.predictor import window_for
from jaxrat.pretrained.embeddings import Embeddings, load_embeddings, model_embeddings, pixel_means
from jaxrat.pretrained.snapshots import UnreachableError
from jaxrat.pretrained.weights import (
    read_architecture,
    read_weights,
    require_pooling,
    split_weights,
)
from jaxrat.run.checkpoint import open_run
from jaxrat.run.teacher import teacher_folder


def first_vectors(
    config: Config, corpus: Corpus, data_dir: Path
) -> tuple[Embeddings, Architecture | None]:
    """The vectors and constants, and the sizes of any pretrained encoder."""
    if config.run.source.input_kind is IMAGES:
        return pixel_means(corpus), None
    if path := config.flat().get("teacher"):
        teacher = open_run(teacher_folder(path))  # Damage should stop the run now.
        if teacher.manifest.corpus != corpus.fingerprint():
            raise JaxratError(f"The teacher in {path} was not trained on the data in {data_dir}.")
        return teacher.embeddings, teacher.manifest.pretrained
    try:
        model = config.pretrained
        found, sizes = (
            _of_encoder(config, model) if model else (_of_words(config, corpus, data_dir), None)
        )
    except UnreachableError as error:
        instead = "To train with no such model, give `embeddings='random'` and no `encoder`."
        raise JaxratError(f"{error} {instead}") from error
    if not (passage := config.passage):
        return found, sizes
    constants = {**found.constants, NGRAMS: _ngrams(corpus)}
    table = found.table.astype(np.float16, copy=False)
    return Embeddings(NgramVocabulary(found.vocabulary, passage), table, constants), sizes


def _ngrams(corpus: Corpus) -> NgramTable:
    train = within_words(corpus.splits["train"], MOST_WORDS)
    labels = labels_of(train)
    if labels.dtype.kind == "f":  # For ratings, an n-gram leans to the high or to the low ones.
        labels = 1 * (labels.mean(-1) > labels.mean())
    if labels.ndim == 1:  # Several labels a text are rows of 0 and 1 already.
        labels = labels[:, None] == np.arange(max(len(corpus.labels), 2))
    return ngram_table([example.tokens for example in train], labels)


def _of_encoder(config: Config, model: str) -> tuple[Embeddings, Architecture]:
    sizes, tuned = read_architecture(model), config.tuned_layers
    if tuned and tuned >= sizes.layers:
        raise JaxratError(
            f"`finetune` is {tuned}, but hf:{model} has {sizes.layers} layers. Give a lower "
            "number, or `finetune='all'`."
        )
    if config.in_effect().get("pooling") == "model":
        require_pooling(model, sizes)
    frozen, _ = split_weights(read_weights(model), tuned)  # Damage should stop the run now.
    # The linear predictor loses nothing in half precision, which halves its export.
    dtype = np.float16 if config.passage else np.float32
    frozen = jax.tree.map(lambda x: x.astype(dtype).astype(np.float32), frozen)
    window = window_for(config.passage or "text", sizes.positions)
    embeddings = model_embeddings(model, window, dtype)
    return embeddings._replace(constants={FROZEN: frozen} if frozen else {}), sizes


def _of_words(config: Config, corpus: Corpus, data_dir: Path) -> Embeddings:
    run = config.run
    random = run.embedding_size, run.seed, run.unknown_buckets, run.vocabulary_size
    # The words of a user's own rows may be private, and a vocabulary would list them.
    listed = run.is_user_data and not run.embeddings.startswith("hf:")
    allowed = shared_words(e.tokens for e in corpus.splits["train"]) if listed else None
    embeddings = load_embeddings(run.embeddings, corpus, data_dir, *random, allowed=allowed)
    if run.principal_components:
        embeddings = embeddings.reduced(run.principal_components, corpus)
    return embeddings.normalized() if run.normalize_embeddings else embeddings
