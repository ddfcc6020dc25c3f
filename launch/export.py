"""Writes a trained model as a Python package that runs with JAX, without jaxrat.

    python -m launch.export --workdir=DIR --output=FOLDER

Then: from FOLDER import explain; explain(["A gorgeous, witty film."])
"""

from absl import flags

from jaxrat import files
from launch import _command, _plugins


def define(values: flags.FlagValues) -> None:
    _plugins.define(values)
    flags.DEFINE_string("workdir", None, "The folder of a training run.", flag_values=values)
    flags.DEFINE_string("output", None, "The new folder to write.", flag_values=values)


def main(values: flags.FlagValues) -> None:
    workdir, output = (_command.require(values, name) for name in ("workdir", "output"))

    from jaxrat.export.package import write_package
    from jaxrat.loaded import load_run
    from jaxrat.report.text import inert

    write_package(load_run(workdir).trained, files.user_path(output))
    print(inert(output))


if __name__ == "__main__":
    _command.run(__doc__, define, main)
