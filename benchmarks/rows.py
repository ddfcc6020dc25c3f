"""Time and peak memory of training on a CSV, and of explaining it, at two sizes.

    python -m benchmarks.rows [--rows=10000]

The rows are made from Rotten Tomatoes. The second file has ten times as many.
"""

import csv
import random
import tempfile
from pathlib import Path

from absl import flags

from benchmarks.timing import run_command
from jaxrat import files
from launch import _command


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("rows", 10_000, "Rows of the smaller file.", 100, flag_values=values)
    _command.define_data_dir(values)


def main(values: flags.FlagValues) -> None:
    print("| Command | Rows | Seconds | Peak GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for rows in (values.rows, 10 * values.rows):
            table, run = Path(folder, f"{rows}.csv"), f"--workdir={folder}/{rows}"
            _write(table, rows, files.find_data_dir(values.data_dir))
            for title, arguments in {
                "`train --epochs=1 --noaudit`": [
                    "train",
                    f"--task={table}",
                    "--epochs=1",
                    "--noaudit",
                    "--nolinear",
                ],
                "`explain --input`": [
                    "explain",
                    f"--input={table}",
                    f"--output={folder}/out.jsonl",
                ],
            }.items():
                print(f"| {title} | {rows:,} | {_measured(*arguments, run)} |", flush=True)
        _measured("explain", run, "--text=Warms the cache.")
        print(f"| `explain --text` | 1 | {_measured('explain', run, '--text=A fine film.')} |")


def _write(path: Path, rows: int, data_dir: Path) -> None:
    from jaxrat.data.tasks import DataConfig, load_corpus

    examples = load_corpus(DataConfig(task="rotten_tomatoes"), data_dir).splits["train"]
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["text", "label"])
        for number, example in enumerate(random.Random(0).choices(examples, k=rows)):
            table.writerow([f"{example.text} {number}", example.label])  # No two are alike.


def _measured(command: str, *arguments: str) -> str:
    seconds, gigabytes = run_command(command, *arguments)
    return f"{seconds:.1f} | {gigabytes:.2f}"


if __name__ == "__main__":
    _command.run(__doc__, define, main)
