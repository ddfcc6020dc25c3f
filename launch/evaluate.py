"""Scores a trained model, or a file of predictions, and prints one flat JSON object.

    jaxrat evaluate --workdir=DIR [--split=test] [--output=predictions.jsonl]
    jaxrat evaluate --task=movies --split=dev --predictions=FILE

Files of predictions are in ERASER's format.
"""

import json

from absl import flags

import jaxrat
from jaxrat.core import files
from jaxrat.errors import JaxratError
from launch import _command, _plugins


def define(values: flags.FlagValues) -> None:
    _plugins.define(values)
    for name, description in {
        "workdir": "The folder of a training run.",
        "output": "A .jsonl file to which the run's predictions are written too.",
        "against": "Another attention model's run folder, to compare the run with.",
        "predictions": "A file of predictions to score, in place of a run.",
        "task": "The corpus that --predictions is about.",
        "aspect": "The rating that --predictions is about, on beer or beer_rating.",
        "black_box": "MODULE:FUNCTION, if the run explains a function.",
    }.items():
        flags.DEFINE_string(name, None, description, flag_values=values)
    split = "train, dev or test. Beer also has test_head and test_tail. Default: test."
    flags.DEFINE_string("split", "test", split, flag_values=values)
    _command.define_data_dir(values)


def main(values: flags.FlagValues) -> None:
    of_file = values.predictions is not None
    for name in ("workdir", "output", "against", "black_box") if of_file else ("task", "aspect"):
        if values[name].value is not None:
            word = "with" if of_file else "without"
            raise JaxratError(f"--{name} has no effect {word} --predictions. Leave it out.")
    _command.require(values, "task" if of_file else "workdir")  # Before the wait for JAX.
    if of_file:
        scores = _score_file(values)
    else:
        scores = jaxrat.load(values.workdir, black_box=values.black_box).evaluate(
            values.split, values.data_dir, output=values.output, against=values.against
        )
    print(json.dumps(scores))


def _score_file(values: flags.FlagValues) -> dict[str, float]:
    from jaxrat.config.resolve import resolve
    from jaxrat.data.io.lines import TextFile
    from jaxrat.data.tasks import load_corpus, split_of, with_kind
    from jaxrat.evaluation.eraser import score_file

    data_dir = files.find_data_dir(values.data_dir)
    run = resolve(with_kind({"task": values.task, "aspect": values.aspect}, data_dir)).run
    if not (kind := run.source.input_kind).sequential:
        raise JaxratError(f"--predictions marks words, but {run.task} has {kind.units}.")
    file = TextFile(files.user_path(_command.require(values, "predictions")))
    corpus = load_corpus(run, data_dir)
    return score_file(file, split_of(corpus, values.split), corpus.labels)


if __name__ == "__main__":
    _command.run(__doc__, define, main)
