"""Writes a trained model without its rows, as a package that runs without jaxrat.

    jaxrat export --workdir=DIR --output=FOLDER

Then: from FOLDER import explain; explain(["A gorgeous, witty film."])
Or: jaxrat.load(FOLDER)
"""

from absl import flags

from jaxrat import files
from launch import _command, _plugins


def define(values: flags.FlagValues) -> None:
    _plugins.define(values)
    flags.DEFINE_string("workdir", None, "The folder of a training run.", flag_values=values)
    flags.DEFINE_string("output", None, "The new folder to write.", flag_values=values)
    description = "Whether to list every word of the vocabulary, even those that may be private."
    flags.DEFINE_bool("all_words", False, description, flag_values=values)


def main(values: flags.FlagValues) -> None:
    workdir, output = (_command.require(values, name) for name in ("workdir", "output"))

    from jaxrat.report.text import inert
    from jaxrat.run.load import load_run

    if note := load_run(workdir).export(files.user_path(output), values.all_words):
        _command.note_once()(note)
    print(inert(output))


if __name__ == "__main__":
    _command.run(__doc__, define, main)
