"""The speed of training in bfloat16, beside float32.

python -m benchmarks.precision
"""

import dataclasses

from absl import flags

from benchmarks import cases, timing
from jaxrat import files
from launch import _command


def main(values: flags.FlagValues) -> None:
    print("| Tokens a second | float32 | bfloat16 | Ratio |\n|---|--:|--:|--:|")
    for name, steps in {"sst_hardkuma": 60, "beer_a2r": 60, "finetune": 10}.items():
        case = cases.load_case(name, files.find_data_dir(values.data_dir))
        narrow = case._replace(config=dataclasses.replace(case.config, precision="bfloat16"))
        both = {"float32": cases.Ours(case), "bfloat16": cases.Ours(narrow)}
        first, second = timing.race(both, 2, steps).values()
        print(f"| `{name}` | {first:,.0f} | {second:,.0f} | {second / first:.2f} |", flush=True)


if __name__ == "__main__":
    _command.run(__doc__, _command.define_data_dir, main)
