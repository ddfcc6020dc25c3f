"""Times jaxrat beside PyTorch, on the same model, data, batch size and precision.

    python -m benchmarks.speed [--cases=sst_hardkuma,...] [--device=cuda] [--rounds=6]

It prints a table, and then the same as one line of JSON. `encode` needs banking77/train.csv.gz in
the data folder. It also times ONNX Runtime, if that is installed.
"""

import importlib.util
import json
import os
import sys
import time
import timeit
from typing import Any

from absl import flags

from benchmarks import cases, encode, steps_hardkuma, timing
from jaxrat import files
from jaxrat.errors import JaxratError
from launch import _command

# Each module has `load_case`, `Ours`, its `RIVALS`, and the `STEPS` of a turn.
CASES: dict[str, Any] = dict.fromkeys(cases.CASES, cases)
CASES |= {"encode": encode, "steps_hardkuma": steps_hardkuma}
_HEADER = (
    "| Case | jaxrat | PyTorch, sorted | Ratio | Others | Compile, s | Peak GB, in that order "
    "| The step's buffers, GB | Share of peak speed |"
)


def define(values: flags.FlagValues) -> None:
    which = f"Any of {', '.join(CASES)}, with commas. Default: all."
    flags.DEFINE_list("cases", list(CASES), which, flag_values=values)
    where = "Where both libraries run: cpu or cuda. Default: cpu."
    flags.DEFINE_enum("device", "cpu", ["cpu", "cuda"], where, flag_values=values)
    turns = "Turns for each contender. Default: 6."
    flags.DEFINE_integer("rounds", 6, turns, lower_bound=1, flag_values=values)
    steps = "Steps in a turn. Default: each case's own, which take a few seconds."
    flags.DEFINE_integer("steps", None, steps, lower_bound=1, flag_values=values)
    _command.define_data_dir(values)


def main(values: flags.FlagValues) -> None:
    timing.require_torch()
    if unknown := [case for case in values.cases if case not in CASES]:
        raise JaxratError(f"--cases has {unknown[0]!r}, but may have: {', '.join(CASES)}.")
    os.environ["JAX_PLATFORMS"] = values.device
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs its share of a GPU.
    if values.device == "cuda":
        _require_gpu()
    results, rates = {}, _product_rates(values.device)
    print(f"Peak speed in GFLOP/s: jaxrat {rates[0]:.0f}, PyTorch {rates[1]:.0f}.")
    if rates[1] < 0.7 * rates[0]:
        print("That is unfair to PyTorch. On an AMD processor, see docs/speed.md.")
    for name in values.cases:
        try:
            case = CASES[name].load_case(name, files.find_data_dir(values.data_dir))
        except FileNotFoundError as error:
            print(f"{name} is left out, since there is no {error.filename}.", file=sys.stderr)
        else:
            results[name] = _measure(name, case, values, rates[0])
    print(f"Real tokens a second.\n\n{_HEADER}\n{'|---' * (_HEADER.count('|') - 1)}|")
    for name, result in results.items():
        others = dict(result["tokens_per_second"])
        ours, by_length = others.pop("jaxrat"), others.pop(_quickest_sorted(others))
        cells = (
            *(f"`{name}`", f"{ours:,}", f"{by_length:,}", result["ratio_sorted"]),
            ", ".join(f"{rival} {speed:,}" for rival, speed in others.items()),
            result["compile_seconds"],
            " / ".join(map(str, result["peak_gb"].values())),
            result["buffers_gb"],
            f"{result['product_share']:.0%}",
        )
        print(f"| {' | '.join(map(str, cells))} |")
    print(json.dumps(results))


def _require_gpu() -> None:
    import torch

    if not torch.cuda.is_available() or importlib.util.find_spec("jax_plugins") is None:
        raise JaxratError("--device=cuda needs a GPU, and the CUDA builds of JAX and PyTorch.")


def _measure(name: str, case: Any, values: flags.FlagValues, gflops: float) -> dict[str, Any]:
    print(name, file=sys.stderr)
    module, names = CASES[name], CASES[name].RIVALS
    arguments = name, case, values.device
    starts = {each: timing.alone(_start, each, *arguments) for each in ("jaxrat", *names)}
    ours = module.Ours(case)
    contenders = {"jaxrat": ours} | {each: _contender(each, *arguments) for each in names}
    speeds = timing.race(contenders, values.rounds, values.steps or module.STEPS)
    step, tokens = ours.traced()
    flops, memory = (
        cases.product_flops(step.jaxpr.jaxpr) / tokens,
        step.lower().compile().memory_analysis(),
    )
    buffers = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    buffers += memory.output_size_in_bytes - memory.alias_size_in_bytes
    baselines = {"ratio_sorted": _quickest_sorted(speeds), "ratio": "torch_shuffled"}
    return {
        **{k: round(speeds["jaxrat"] / speeds[v], 2) for k, v in baselines.items() if v in speeds},
        "tokens_per_second": {each: round(speed) for each, speed in speeds.items()},
        "compile_seconds": round(starts["jaxrat"][0], 1),
        "peak_gb": {each: round(peak, 2) for each, (_, peak) in starts.items()},
        "buffers_gb": round(buffers / 1e9, 3),
        "product_gflops": round(gflops),
        "product_share": round(speeds["jaxrat"] * flops / gflops / 1e9, 3),
    }


def _quickest_sorted(speeds: dict[str, Any]) -> str:
    return max((name for name in speeds if name.startswith("torch_sorted")), key=speeds.__getitem__)


def _contender(who: str, name: str, case: Any, device: str) -> Any:
    if who == "jaxrat":
        return CASES[name].Ours(case)
    import torch

    torch.backends.cudnn.allow_tf32 = False  # jaxrat multiplies in float32.
    return CASES[name].RIVALS[who](case, device)


def _start(who: str, name: str, case: Any, device: str) -> tuple[float, float]:
    """The seconds to the end of a first step with no cache, and the peak memory of a few more.

    The case's types load JAX in PyTorch's process too, so the peak counts from after all imports.
    """
    import jax

    jax.config.update("jax_enable_compilation_cache", False)
    libraries = ["jaxrat.training.lockstep" if who == "jaxrat" else "torch"]
    if who != "jaxrat" and name in ("encode", "finetune"):
        libraries.append(
            "onnxruntime" if "onnx" in who else "transformers.models.bert.modeling_bert"
        )
    for library in libraries:
        importlib.import_module(library)
    before, start = timing.peak_gb(), time.perf_counter()
    contender = _contender(who, name, case, device)
    contender(1)
    seconds = time.perf_counter() - start
    contender(min(CASES[name].STEPS, 9))
    if device == "cpu":
        return seconds, timing.peak_gb() - before
    if who == "jaxrat":
        return seconds, jax.devices()[0].memory_stats()["peak_bytes_in_use"] / 1e9
    return seconds, sys.modules["torch"].cuda.max_memory_allocated() / 1e9


def _product_rates(device: str) -> list[float]:
    """The best GFLOP/s of one large matrix product, in JAX and in PyTorch."""
    import jax
    import torch

    from jaxrat.core.precision import jit

    size, product = 8192 if device == "cuda" else 2048, jit(lambda x: x @ x)
    ours, theirs = jax.random.normal(jax.random.key(0), (size, size)), torch.randn(size, size)
    theirs = theirs.to(device)
    both = lambda: product(ours).block_until_ready(), lambda: (theirs @ theirs)[0, 0].item()
    return [2e-9 * size**3 / min(timeit.repeat(each, number=1, repeat=12)) for each in both]


if __name__ == "__main__":
    _command.run(__doc__, define, main)
