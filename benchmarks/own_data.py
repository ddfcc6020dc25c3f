"""jaxrat with no flags on six users' files, beside a linear model over TF-IDF on the same rows.

    python -m benchmarks.own_data [--seeds=0,1,2] [--only=waimai]

The data folder needs Rotten Tomatoes and HateXplain, which download, and these from their authors:
banking77/{train,test}.csv.gz, waimai/waimai_10k.csv.gz and goemotions/{train,dev,test}.tsv.gz.
A seed also draws the rows of the two small files. Finished runs in --workdir are reused.
"""

import csv
import gzip
import json
import random
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags

from benchmarks.timing import run_command
from jaxrat.core import files
from jaxrat.core.examples import Corpus, labels_of
from jaxrat.core.targets.several import best_thresholds
from jaxrat.data.io.saved_splits import read_splits
from jaxrat.data.tasks import DataConfig, load_corpus
from jaxrat.run.folder import RunFolder
from launch import _command

COLUMNS = ("jaxrat", "TF-IDF", "Kept", "Reader", "Reader, random", "Minutes", "GB", "Warnings")


class File(NamedTuple):
    """`options` writes any files in a folder, from the data folder and a seed, and gives flags."""

    title: str
    options: Callable[[Path, Path, int], dict[str, Any]]
    metric: str = "accuracy"


def _written(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def _banking(folder: Path, data: Path, seed: int) -> dict[str, Any]:
    return {"task": data / "banking77/train.csv.gz", "test_file": data / "banking77/test.csv.gz"}


def _waimai(folder: Path, data: Path, seed: int) -> dict[str, Any]:
    """3,000 rows, and 2,000 others for test."""
    with gzip.open(data / "waimai/waimai_10k.csv.gz", "rt", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    order = np.random.RandomState(0).permutation(len(rows)).tolist()
    test = [rows[i] for i in order[5000:7000]]
    chosen = random.Random(seed).sample(order[:5000] + order[7000:], 3000)
    task = _written(folder / "waimai.csv", header, (rows[i] for i in chosen))
    return {"task": task, "test_file": _written(folder / "test.csv", header, test)}


def _tomatoes(folder: Path, data: Path, seed: int) -> dict[str, Any]:
    corpus = load_corpus(DataConfig(task="rotten_tomatoes"), data)
    rows = [(e.text, e.label) for split in corpus.splits.values() for e in split]
    return {"task": _written(folder / "reviews.csv", ("text", "label"), rows)}


def _few_tomatoes(folder: Path, data: Path, seed: int) -> dict[str, Any]:
    """300 of the whole file's training rows, and all of its test rows."""
    from jaxrat.data.own import read_own

    _, corpus, _ = read_own(_tomatoes(folder, data, seed), {})
    assert corpus
    train, test = ([(e.text, e.label) for e in corpus.splits[split]] for split in ("train", "test"))
    task = _written(
        folder / "reviews.csv", ("text", "label"), random.Random(seed).sample(train, 300)
    )
    return {"task": task, "test_file": _written(folder / "test.csv", ("text", "label"), test)}


def _hatexplain(folder: Path, data: Path, seed: int) -> dict[str, Any]:
    return {"task": "hatexplain", "data_dir": data, "rationale_weight": 1}


def _goemotions(folder: Path, data: Path, seed: int) -> dict[str, Any]:
    splits = {"task": "train", "dev_file": "dev", "test_file": "test"}
    return {option: data / f"goemotions/{split}.tsv.gz" for option, split in splits.items()}


FILES = {
    "banking77": File("banking77, 77 intents", _banking),
    "banking77_full": File(
        "The same, `--method=full`", lambda *a: _banking(*a) | {"method": "full"}
    ),
    "waimai": File("waimai, Chinese, 3,000 rows", _waimai),
    "few_tomatoes": File("Rotten Tomatoes, 300 rows", _few_tomatoes),
    "tomatoes": File("Rotten Tomatoes, all", _tomatoes),
    "hatexplain": File("HateXplain, `--rationale_weight=1`", _hatexplain),
    "goemotions": File("GoEmotions, 28 labels, macro F1", _goemotions, "macro_f1"),
}


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_list("seeds", ["0", "1", "2"], "Figures are means over these.", flag_values=values)
    flags.DEFINE_multi_enum("only", list(FILES), list(FILES), "The files.", flag_values=values)
    flags.DEFINE_string("workdir", "runs/own_data", "Holds the files and runs.", flag_values=values)
    _command.define_data_dir(values)


def main(values: flags.FlagValues) -> None:
    data = files.find_data_dir(values.data_dir).resolve()
    print(f"| File | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for name in values.only:
        folders = {int(seed): Path(values.workdir, f"{name}-{seed}") for seed in values.seeds}
        runs = [_measured(FILES[name], folder, data, seed) for seed, folder in folders.items()]
        _print_row(FILES[name].title, runs)
        if marked := [run["marked"] for run in runs if "marked" in run]:
            _print_row("The same, token F1 beside keeping every word", marked)


def _print_row(title: str, runs: Sequence[dict[str, Any]]) -> None:
    means = {c: statistics.mean(run[c] for run in runs) for c in COLUMNS if c in runs[0]}
    cells = (f"{means[c]:.{0 if c == 'Kept' else 1}f}" if c in means else "" for c in COLUMNS)
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def _measured(file: File, folder: Path, data: Path, seed: int) -> dict[str, Any]:
    """One run's figures. Scores are on test, but for the readers', which are the audit's."""
    if (saved := folder / "figures.json").exists():
        return dict(json.loads(saved.read_bytes()))
    folder.mkdir(parents=True, exist_ok=True)
    run = RunFolder(folder / "run")
    options = file.options(folder, data, seed) | {"seed": seed, "workdir": run.path}
    seconds, gigabytes = run_command("train", *(f"--{k}={v}" for k, v in options.items()))
    manifest, test = run.read_manifest(), (run.read_metrics() or {})["test"]
    if manifest.config.run.own:
        corpus = read_splits(run.splits, manifest.labels, manifest.corpus)
    else:
        corpus = load_corpus(manifest.config.run, data)
    shares = {"jaxrat": test[file.metric], "TF-IDF": yardstick(corpus), "Kept": test["selected"]}
    found: dict[str, Any] = {"Minutes": seconds / 60, "GB": gigabytes}
    if audit := run.read_audit():
        reader = f"{manifest.target().metric}_reader"
        shares["Reader"] = audit["scores"][reader]
        shares["Reader, random"] = audit["scores"][f"{reader}_random"]
        found["Warnings"] = sum(not check["passed"] for check in audit["checks"])
    if f1 := test.get("token_f1_mean"):
        found["marked"] = {"jaxrat": 100 * f1, "TF-IDF": 100 * test["token_f1_mean_everything"]}
    found |= {column: 100 * share for column, share in shares.items()}
    files.write_json(saved, found)
    return found


def yardstick(corpus: Corpus) -> float:
    """Test accuracy or macro F1 of a linear SVM. Dev picks its terms, its C and any thresholds."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.metrics import accuracy_score, f1_score
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import LinearSVC

    texts = [[e.text for e in corpus.splits[split]] for split in ("train", "dev", "test")]
    train, *held = (labels_of(corpus.splits[split]) for split in ("train", "dev", "test"))
    scores = []
    for analyzer, sizes in (("char_wb", (2, 5)), ("char_wb", (1, 3)), ("word", (1, 2))):
        terms = TfidfVectorizer(analyzer=analyzer, ngram_range=sizes, sublinear_tf=True, min_df=2)
        fitted, features = terms.fit_transform(texts[0]), list(map(terms.transform, texts[1:]))
        for c in (0.2, 1.0):
            model = OneVsRestClassifier(LinearSVC(C=c, tol=0.1, random_state=0)).fit(fitted, train)
            if train.ndim == 1:
                scores.append(list(map(accuracy_score, held, map(model.predict, features))))
            else:
                margins = list(map(model.decision_function, features))
                given = (each > best_thresholds(margins[0], held[0]) for each in margins)
                pairs = zip(held, given, strict=True)
                scores.append([f1_score(*pair, average="macro") for pair in pairs])
    return float(max(scores, key=lambda both: both[0])[1])


if __name__ == "__main__":
    _command.run(__doc__, define, main)
