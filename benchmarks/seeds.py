"""Five seeds in one vmap, beside one seed at a time.

python -m benchmarks.seeds
"""

from absl import flags

from benchmarks import timing
from benchmarks.cases import Ours, load_case
from jaxrat import files
from launch import _command


def main(values: flags.FlagValues) -> None:
    print("| Real tokens a second | In turn | Five at once | Ratio |\n|---|---|---|---|")
    for name in ("sst_hardkuma", "beer_a2r"):
        case = load_case(name, files.find_data_dir(values.data_dir))
        contenders = {"in turn": Ours(case), "at once": Ours(case, seeds=5)}
        in_turn, at_once = timing.race(contenders, rounds=4, steps=20).values()
        print(f"| `{name}` | {in_turn:,.0f} | {at_once:,.0f} | {at_once / in_turn:.2f} |")


if __name__ == "__main__":
    _command.run(__doc__, _command.define_data_dir, main)
