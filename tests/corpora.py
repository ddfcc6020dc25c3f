"""Tiny corpora in the formats that users and downloads bring. Each label has a planted cause."""

import gzip
import json

import numpy as np
from test_posthoc_corpora import put, tarred

FILLERS = ["the", "film", "a", "and", "it", "was", "my", "to", "with", "soup"]
KEYWORDS = ("dreadful", "superb")
NOUNS = ["cat", "dog", "owl", "fox", "elk", "bee"]


def keyword_reviews(count, seed=0):
    """Returns rows of three sentences. The one with the label's keyword is the gold rationale."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        label = number % 2
        evidence = " ".join(rng.permutation([*rng.choice(FILLERS, 3), KEYWORDS[label]]))
        others = [" ".join(rng.choice(FILLERS, 4)) for _ in range(2)]
        sentences = [f"{each.capitalize()} ." for each in rng.permutation([evidence, *others])]
        gold = [int(KEYWORDS[label] in each.lower()) for each in sentences for _ in each.split()]
        rows.append({"text": " ".join(sentences), "label": label, "rationale": gold})
    return rows


def noun_pairs(count, seed=0):
    """Returns SNLI's rows. A pair is an entailment if the premise has the hypothesis's noun."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        nouns = rng.permutation(NOUNS)
        premise = " ".join(rng.permutation([*nouns[:3], "runs", "far"]))
        label, noun = ("entailment", nouns[0]) if number % 2 else ("neutral", nouns[3])
        rows.append({"gold_label": label, "sentence1": premise, "sentence2": f"one {noun}"})
    return rows


def write_snli(data_dir, count):
    for seed, split in enumerate(("train", "dev", "test")):
        lines = "".join(json.dumps(row) + "\n" for row in noun_pairs(count, seed))
        put(data_dir / "snli", {f"snli_1.0_{split}.jsonl.gz": gzip.compress(lines.encode())})


def write_imdb(data_dir, count):
    reviews = {
        f"aclImdb/{split}/{('neg', 'pos')[row['label']]}/{number}_1.txt": row["text"].encode()
        for seed, split in enumerate(("train", "test"))
        for number, row in enumerate(keyword_reviews(count, seed))
    }
    put(data_dir / "imdb", {"aclImdb_v1.tar.gz": tarred(reviews)})


def write_sst(data_dir, count):
    for seed, split in enumerate(("train", "dev", "test")):
        trees = ""
        for row in keyword_reviews(count, seed):
            leaves = " ".join(f"(2 {word})" for word in row["text"].split())
            trees += f"({4 * row['label']} {leaves})\n"
        put(data_dir / "sst", {f"{split}.txt": trees.encode()})


def write_beer(data_dir, count):
    """Writes the reviews of aroma and palate, and the annotations."""
    rows, annotations = keyword_reviews(count), ""
    reviews = "".join(f"{' '.join([str(row['label'])] * 5)}\t{row['text']}\n" for row in rows)
    for row in rows:
        start = row["rationale"].index(1)
        spans = {str(aspect): [[start, start + 5]] for aspect in range(5)}
        annotations += json.dumps({"x": row["text"].split(), "y": [row["label"]] * 5, **spans})
        annotations += "\n"
    names = [f"reviews.aspect{i}.{part}.txt" for i in (1, 2) for part in ("train", "heldout")]
    put(data_dir / "beer", dict.fromkeys(names, reviews.encode()))
    put(data_dir / "beer", {"annotations.json": annotations.encode()})
