"""Scores a trained model on a split of its task, and prints one flat JSON object.

python -m launch.evaluate --workdir=DIR [--split=test]
"""

import json

from absl import flags

import jaxrat
from launch import _command


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "The folder of a training run.", flag_values=values)
    flags.DEFINE_string("split", "test", "train, dev or test. Default: test.", flag_values=values)
    _command.define_data_dir(values)


def main(values: flags.FlagValues) -> None:
    model = jaxrat.load(_command.require(values, "workdir"))
    print(json.dumps(model.evaluate(values.split, values.data_dir)))


if __name__ == "__main__":
    _command.run(__doc__, define, main)
