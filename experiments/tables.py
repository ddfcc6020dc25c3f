"""Prints the table behind a claim in the docs, and trains any runs that it needs.

python -m experiments.tables --table=NAME
"""

from absl import flags

from experiments import runs
from experiments.audit_table import audit
from experiments.seat_controls import controls
from experiments.word_sentiment import words
from launch import _command

TABLES = {"audit": audit, "controls": controls, "words": words}


def define(values: flags.FlagValues) -> None:
    description = f"One of: {', '.join(TABLES)}."
    flags.DEFINE_enum("table", None, list(TABLES), description, flag_values=values)
    runs.define(values)


def main(values: flags.FlagValues) -> None:
    header, *rows = TABLES[_command.require(values, "table")](values)
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    _command.run(__doc__, define, main)
