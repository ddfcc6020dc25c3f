"""Trains methods x tasks x seeds, and writes a paper's table and a report.

    jaxrat compare --methods=full,hardkuma,rnp --task=sst [--seeds=0,1,2] [--jobs=2]
    jaxrat compare --methods=hardkuma,rnp --task=sst --rates=0.1,0.2,0.4
    jaxrat compare --experiment=a2r

The same command goes on with an interrupted comparison. Any option of `jaxrat train` goes to each
method and task on which it acts.
"""

import contextlib
import functools
import hashlib
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxrat import files
from jaxrat.errors import JaxratError, warn
from launch import _command, _options, _plugins

if TYPE_CHECKING:
    from jaxrat.compare.experiment import Experiment
    from jaxrat.compare.plan import PlannedRow

_PLURALS = {"method": "methods", "task": "tasks", "seed": "seeds"}


def define(values: flags.FlagValues) -> None:
    _plugins.define(values)

    from jaxrat.compare.experiment import EXPERIMENTS

    for name, description in {
        "experiment": f"A paper's table, which other flags may change: {', '.join(EXPERIMENTS)}.",
        "methods": 'Methods, each with any flags for it alone, as in "rnp,a2r,a2r --budget=one". '
        "The others are measured against the first.",
        "tasks": "Tasks or files, as in sst,emotion. --aspect may list several too.",
        "seeds": "The seeds to train with. Default: 0,1,2.",
        "rates": "Values of --selection, as in 0.1,0.2,0.4.",
        "metrics": "The tables' columns, as in token_f1_micro,accuracy. The first is plotted.",
        "split": "The split to score on. Default: test.",
        "workdir": "The folder for the tables, with the runs in its runs/. Default: the tables go "
        "to runs/compare-NAME, and the runs beside it, where all comparisons share them.",
    }.items():
        flags.DEFINE_string(name, None, description, flag_values=values)
    jobs = "How many runs train at a time. Default: 1."
    flags.DEFINE_integer("jobs", 1, jobs, lower_bound=1, flag_values=values)
    keep = "Whether each method keeps its encoder and epochs. Default: only in an --experiment."
    flags.DEFINE_boolean("own_recipes", None, keep, flag_values=values)
    flags.DEFINE_boolean("quiet", False, "Print only warnings and errors.", flag_values=values)
    _command.define_data_dir(values)
    _options.define(values)


def main(values: flags.FlagValues) -> None:
    import jax

    from jaxrat.compare import results, writing
    from jaxrat.compare.plan import plan, require_metrics

    jax.config.update("jax_platforms", "cpu")  # An accelerator is for the cells' processes.
    options = _options.given(values)
    experiment, data_dir = _experiment(values, options), files.find_data_dir(values.data_dir)
    folder = files.user_path(values.workdir or _default_folder(values.experiment, experiment))
    runs = folder / "runs" if values.workdir else folder.parent
    asked = [name for name in options if name not in _PLURALS]
    rows = plan(experiment, runs, data_dir, asked)
    if values.metrics:
        require_metrics(experiment.metrics, rows)
    writing.claim(folder, experiment)
    for row in rows:
        if row.misfit:
            warn(f"{row.name} cannot run, and is left out: {row.misfit}")
    comparison = results.gather_results(
        experiment, rows, _train(rows, experiment, data_dir, values)
    )
    failures = comparison.failures()
    if not any(block.finished for block in comparison.blocks):
        raise JaxratError(f"No run finished. {failures[0]}")
    if values.metrics and (absent := comparison.absent_metrics()):
        warn(f"No run has {' or '.join(absent)}, so the tables leave that out.")
    markdown = writing.write(comparison, folder)
    if not values.quiet:
        print(markdown)
        _command.say(f"table.md, table.tex, table.csv, plot.svg and report.html are in {folder}")
    if failures:
        others = f" {folder / 'table.md'} lists {len(failures) - 1} more." if failures[1:] else ""
        raise JaxratError(f"The table is incomplete. {failures[0]}{others}")


def _experiment(values: flags.FlagValues, options: dict[str, Any]) -> "Experiment":
    from jaxrat.compare.experiment import EXPERIMENTS, Experiment, apply_flags
    from jaxrat.run.request import parse_seeds

    texts = {name: values[name].value for name in (*_PLURALS.values(), "rates", "metrics")}
    for one, several in _PLURALS.items():
        if one in options and texts[several] is not None:
            raise JaxratError(f"Give either --{one} or --{several}.")
        texts[several] = str(options[one]) if one in options else texts[several]
    if "selection" in options and texts["rates"] is not None:
        raise JaxratError("Give either --selection or --rates.")
    texts["aspects"] = options.get("aspect")
    fields: dict[str, Any] = {
        k: _split_list(k, text) for k, text in texts.items() if text is not None
    }
    if "seeds" in fields:
        fields["seeds"] = parse_seeds(texts["seeds"])
    if "rates" in fields or "selection" in options:
        fields["rates"] = _rates(fields.get("rates", []))
    fields |= {k: values[k].value for k in ("split", "own_recipes") if values[k].value is not None}

    if values.experiment is None:
        for name in ("methods", "tasks"):
            if name not in fields:
                raise JaxratError(f"--{name} is missing. Give it, or an --experiment. See --help.")
        base = Experiment((), ())
    elif values.experiment in EXPERIMENTS:
        base = EXPERIMENTS[values.experiment]
    else:
        known = ", ".join(EXPERIMENTS)
        raise JaxratError(f"--experiment is {values.experiment!r}, but must be one of: {known}.")
    common = {name: value for name, value in options.items() if name not in (*_PLURALS, "aspect")}
    return apply_flags(base, fields, common)


def _split_list(name: str, text: str) -> list[str]:
    if name == "tasks" and files.user_path(text).is_file():  # Its name may hold a comma.
        return [text]
    items = [item.strip() for item in text.split(",")]
    if not all(items) or len(set(items)) < len(items):
        flag = "aspect" if name == "aspects" else name
        raise JaxratError(f"--{flag} is {text!r}, which has an empty or a repeated entry.")
    return items


def _rates(texts: list[str]) -> list[float]:
    with contextlib.suppress(ValueError):
        rates = sorted(set(map(float, texts)))
        if all(0 < rate <= 1 for rate in rates):
            return rates
    raise JaxratError(f"--rates is {','.join(texts)!r}, but must be fractions, as in 0.1,0.2,0.4.")


def _default_folder(name: str | None, experiment: "Experiment") -> Path:
    """Names the folder after the experiment, so that another comparison does not replace it."""
    digest = hashlib.sha256(json.dumps(experiment, sort_keys=True).encode()).hexdigest()[:6]
    return Path("runs", "-".join(filter(None, ["compare", name, digest])))


def _train(
    rows: "list[PlannedRow]", experiment: "Experiment", data_dir: Path, values: flags.FlagValues
) -> dict[Path, str]:
    """Finishes the cells that are not finished, and returns why any failed."""
    from jaxrat.compare.outcome import Sidecar
    from jaxrat.compare.plan import cells_in
    from jaxrat.compare.pool import run_cells

    say = (lambda _: None) if values.quiet else _command.say
    everything = cells_in(rows)
    names = {cell.folder: f"{row.name}, seed {cell.seed}" for row, cell in everything}
    left = [
        cell
        for _, cell in everything
        if cell.explains_function or not Sidecar(cell.folder).read_outcome(experiment.split)
    ]
    kept = len(everything) - len(left)
    summary = f"{kept} of {len(everything)} runs are finished."
    if left:
        summary += f" Each one's progress goes to {left[0].folder.parent / 'RUN.cell/log.txt'}."
    say(summary)
    command = [sys.executable, "-m", "launch._cell", *(f"--plugin={p}" for p in values.plugin)]
    failures, ended = {}, run_cells(left, command, experiment.split, data_dir, values.jobs)
    pass_on = functools.cache(_command.say)
    for number, (cell, failure) in enumerate(ended, kept + 1):
        sidecar = Sidecar(cell.folder)
        for line in sidecar.read_log():
            if line.startswith(_command.FROM_JAX):
                pass_on(line)
        if failure:
            failures[cell.folder] = failure
        device = f", on {clock.hardware}" if (clock := sidecar.read_clock()) else ""
        state = f"failed. {failure}" if failure else f"{cell.folder}{device}"
        say(f"{number}/{len(everything)}  {names[cell.folder]}: {state}")
    return failures


if __name__ == "__main__":
    _command.run(__doc__, define, main, "Interrupted. Run the same command to go on.")
