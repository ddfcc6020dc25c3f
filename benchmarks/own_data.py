"""jaxrat with no flags on users' files, beside `full` and a linear model over TF-IDF.

    python -m benchmarks.own_data [--seeds=0,1,2] [--only=waimai]

The data folder needs Rotten Tomatoes and HateXplain, which download, and these from their authors:
banking77/{train,test}.csv.gz, waimai/waimai_10k.csv.gz, goemotions/{train,dev,test}.tsv.gz,
airline/{train,test}.csv.gz, tweet_spans/{train,test}.csv.gz and beer_csv/aroma.{train,test}.csv.gz.
A seed also draws the rows of the two small files. Finished runs in --workdir are reused.
"""

import csv
import gzip
import itertools
import json
import random
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags

from benchmarks.timing import run_command
from jaxrat import files
from jaxrat.core.examples import Corpus, labels_of
from jaxrat.core.targets.several import best_thresholds
from jaxrat.data.tasks import DataConfig, load_corpus
from jaxrat.run.folder import RunFolder, read_splits
from launch import _command

COLUMNS = ("jaxrat", "full", "TF-IDF", "Kept", "Token F1", "Minutes", "GB", "Warnings")


class File(NamedTuple):
    """`options` writes any files in a folder, from the data folder and a seed, and gives flags."""

    title: str
    options: Callable[[Path, Path, int], dict[str, Any]]
    metric: str = "accuracy"


def _written(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def _train_and_test(prefix: str) -> Callable[[Path, Path, int], dict[str, Any]]:
    splits = {"task": "train", "test_file": "test"}
    return lambda _, data, seed: {k: data / f"{prefix}{name}.csv.gz" for k, name in splits.items()}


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
    from jaxrat.data.user_data import read_user_data

    _, corpus, _ = read_user_data(_tomatoes(folder, data, seed), {})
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


def _rare_words(folder: Path, data: Path, seed: int) -> dict[str, Any]:
    """banking77's 10,003 training texts, each with one of 770 made-up words, which is its class."""
    rng, names = random.Random(0), dict[str, None]()
    while len(names) < 770:
        names["".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(4))] = None
    with gzip.open(data / "banking77/train.csv.gz", "rt", encoding="utf-8", newline="") as file:
        texts = [row["text"].split() for row in csv.DictReader(file)]
    rng.shuffle(texts)
    rows = []
    for words, (number, name) in zip(texts, itertools.cycle(enumerate(names))):
        words.insert(rng.randint(0, len(words)), name)
        rows.append((" ".join(words), f"class {number}"))
    return {"task": _written(folder / "rare.csv", ("text", "label"), rows)}


FILES = {
    "banking77": File("banking77, 77 intents", _train_and_test("banking77/")),
    "waimai": File("waimai, Chinese, 3,000 rows", _waimai),
    "few_tomatoes": File("Rotten Tomatoes, 300 rows", _few_tomatoes),
    "tomatoes": File("Rotten Tomatoes, all", _tomatoes),
    "airline": File("Airline tweets, three uneven classes", _train_and_test("airline/")),
    "tweet_spans": File("Tweet sentiment", _train_and_test("tweet_spans/")),
    "beer": File("Beer's aroma, long reviews", _train_and_test("beer_csv/aroma.")),
    "hatexplain": File("HateXplain, `--rationale_weight=1`", _hatexplain),
    "goemotions": File("GoEmotions, 28 labels, macro F1", _goemotions, "macro_f1"),
    "rare_words": File("770 made-up classes, each told by one word", _rare_words),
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
        runs = [
            measured(FILES[name], folder, data, seed, "full")
            | measured(FILES[name], folder, data, seed, "hardkuma")
            for seed, folder in folders.items()
        ]
        means = {c: statistics.mean(run[c] for run in runs) for c in COLUMNS if c in runs[0]}
        cells = (f"{means[c]:.{0 if c == 'Kept' else 1}f}" if c in means else "" for c in COLUMNS)
        print(f"| {FILES[name].title} | {' | '.join(cells)} |", flush=True)


def measured(file: File, folder: Path, data: Path, seed: int, method: str) -> dict[str, Any]:
    """One run's figures on test. Those of `full` come with TF-IDF's, on the same rows."""
    if (saved := folder / f"{method}.json").exists():
        return dict(json.loads(saved.read_bytes()))
    folder.mkdir(parents=True, exist_ok=True)
    run = RunFolder(folder / method)
    options = file.options(folder, data, seed) | {"seed": seed, "workdir": run.path}
    if method == "full":
        options = {k: v for k, v in options.items() if k != "rationale_weight"} | {"method": method}
    seconds, gigabytes = run_command("train", *(f"--{k}={v}" for k, v in options.items()))
    test = (run.read_metrics() or {})["test"]
    if method == "full":
        found = {"full": 100 * test[file.metric], "TF-IDF": 100 * _tf_idf(run, data)}
    else:
        found = {"jaxrat": 100 * test[file.metric], "Kept": 100 * test["selected"]}
        found |= {"Token F1": 100 * test["token_f1_mean"]} if "token_f1_mean" in test else {}
        warnings = sum(not check["passed"] for check in (run.read_audit() or {})["checks"])
        found |= {"Minutes": seconds / 60, "GB": gigabytes, "Warnings": warnings}
    files.write_json(saved, found)
    return found


def _tf_idf(run: RunFolder, data: Path) -> float:
    """The yardstick on the run's rows. Seeds that have the same rows share it."""
    manifest = run.read_manifest()
    if not (saved := run.path.parents[1] / f"tf_idf-{manifest.corpus}.json").exists():
        if manifest.config.run.is_user_data:
            corpus = read_splits(run.splits, manifest.labels, manifest.corpus)
        else:
            corpus = load_corpus(manifest.config.run, data)
        files.write_json(saved, yardstick(corpus))
    return float(json.loads(saved.read_bytes()))


def yardstick(corpus: Corpus) -> float:
    """Test accuracy or macro F1 of a linear SVM.

    Dev picks its terms, its C and any thresholds. The terms are words, characters, or both.
    """
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.metrics import accuracy_score, f1_score
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import LinearSVC

    texts = [[e.text for e in corpus.splits[split]] for split in ("train", "dev", "test")]
    train, *held = (labels_of(corpus.splits[split]) for split in ("train", "dev", "test"))
    kinds, scores = [], []
    for analyzer, sizes in (("word", (1, 2)), ("char_wb", (2, 5)), ("char_wb", (1, 3))):
        terms = TfidfVectorizer(analyzer=analyzer, ngram_range=sizes, sublinear_tf=True, min_df=2)
        kinds.append([terms.fit_transform(texts[0]), *map(terms.transform, texts[1:])])
    together = [[hstack(both, "csr") for both in zip(kinds[0], k, strict=True)] for k in kinds[1:]]
    for fitted, *features in kinds + together:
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
