"""Exports a run, without the words of a user's rows that may be private."""

from pathlib import Path

from jaxrat.core.examples import fixed_sample
from jaxrat.core.method import EMBEDDINGS
from jaxrat.core.types import Params
from jaxrat.data.batching import encode
from jaxrat.data.new_texts import MAX_WORDS, MAX_WORDS_A_SIDE
from jaxrat.data.text.vocabulary import Vocabulary
from jaxrat.errors import JaxratError, warn
from jaxrat.export.function import explain_for_any_shape
from jaxrat.export.package import write_package
from jaxrat.export.privacy import names_in, without_private_words
from jaxrat.run.load import LoadedRun

_CHECKED_TEXTS = 2000


def export_run(run: LoadedRun, path: Path, all_words: bool = False) -> str | None:
    """Writes the package. If words are withheld, it returns a note on what that changes."""
    config, params = run.config.run, run.trained.params
    if run.config.posthoc or run.vocabulary.image or run.task.prepare:
        why = "needs its black box" if run.config.posthoc else "does not read plain texts"
        raise JaxratError(f"{config.method} on {config.task} {why}, so it cannot be exported.")
    if path.is_file() or any(path.glob("*")):
        raise JaxratError(f"{path} is in the way. Remove it, or choose another `output`.")
    if all_words or not config.own or config.embeddings.startswith("hf:"):
        _write(path, run, run.vocabulary, params)
        return None

    splits, names = run.corpus(None).splits if run.folder.splits.exists() else {}, None
    if config.embeddings == "random":
        names = names_in(side for example in splits.get("train", ()) for side in example.sides)
        if not splits:
            warn(f"Without {run.folder.splits}, names cannot be told from other words, and stay.")
    vocabulary, table = without_private_words(run.vocabulary, params[EMBEDDINGS], names)
    _write(path, run, vocabulary, params | {EMBEDDINGS: table})

    digests = vocabulary.to_json()["digests"]
    if None not in digests:
        return None
    note = f"{digests.count(None):,} of {len(digests):,} words may be private, and were left out."
    if splits and run.target.has_classes:
        dev = fixed_sample(splits["dev"], _CHECKED_TEXTS)
        both = run.predict(dev), run.infer(encode(dev, vocabulary))
        changed = sum(one.label != other.label for one, other in zip(*both, strict=True))
        note += f" That changes the label of {changed:,} of {len(dev):,} dev texts."
    return f"{note} `all_words` keeps them."


def _write(path: Path, run: LoadedRun, vocabulary: Vocabulary, params: Params) -> None:
    manifest, trained, paired = run.manifest, run.trained, run.task.kind == "pairs"
    widest = manifest.pretrained.positions if manifest.pretrained else None
    pieces = vocabulary.encode([]).shape[1]
    function = explain_for_any_shape(trained.method, params, trained.extra, pieces, widest)
    facts = {
        "labels": manifest.labels,
        "rated": not run.target.has_classes,
        "scale": manifest.scale or (0, 1),
        "calibration": trained.calibration._asdict(),
        "paired": paired,
        "marking": run.marking,
        "most_words": MAX_WORDS_A_SIDE if paired else MAX_WORDS,
        "most_pieces": widest,
    }
    write_package(path, function, vocabulary, facts)
