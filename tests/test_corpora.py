import collections
import random

import numpy as np
import pytest
from conftest import corpus_of, refused, shared

from jaxrat import JaxratWarning
from jaxrat.data.tasks import TASKS
from jaxrat.data.text.tokenizer import tokenize

TREES = (
    "(4 (2 -LRB-) (3 (3 Café) (2 and\\/or)) (2 -RRB-))\n"
    "(2 (2 8\xa01\\/2) (2 .))\n"
    "(0 (0 Dull) (2 .))\n"
)


def write_trees(folder, train, encoding="utf-8"):
    (folder / "sst/trees").mkdir(parents=True)
    for name, text in [("train", train), ("dev", TREES), ("test", TREES)]:
        (folder / f"sst/trees/{name}.txt").write_bytes(text.encode(encoding))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TREES, "utf-8"),
        (TREES, "utf-8-sig"),
        (TREES, "utf-16"),
        (TREES.replace("\n", " \r\n\r\n"), "utf-8"),
        (TREES.rstrip(), "utf-8"),
    ],
)
def test_trees_are_read_however_they_were_saved(tmp_path, text, encoding):
    write_trees(tmp_path, text, encoding)
    with pytest.warns(JaxratWarning, match="has 3 trees where the treebank has"):
        five, two = (corpus_of(task, tmp_path).splits["train"] for task in ("sst", "sst2"))
    assert [e.tokens for e in five] == [
        ["(", "Café", "and/or", ")"],
        ["8\xa01/2", "."],
        ["Dull", "."],
    ]
    assert ([e.label for e in five], [e.label for e in two]) == ([4, 2, 0], [1, 0])


@pytest.mark.parametrize(
    "line",
    ["(3 (2 a) (2 b)", "(3 (2 a) (2 fi", "(", "(7 (2 a))", "(2 a) (2 b)", "(2 a))", "(2 )", "text"],
)
def test_a_broken_tree_is_named_with_its_line(tmp_path, line):
    write_trees(tmp_path, TREES + line)
    with refused(r"train\.txt, line 4: this is not a whole tree"):
        corpus_of("sst", tmp_path)


def test_empty_wrongly_encoded_and_missing_files_are_named(tmp_path):
    write_trees(tmp_path, "")
    train = tmp_path / "sst/trees/train.txt"
    with refused("holds no trees"):
        corpus_of("sst", tmp_path)
    train.write_bytes(TREES.encode("cp1252"))
    with refused("line 1: this is not UTF-8"):
        corpus_of("sst", tmp_path)
    train.unlink()
    with refused(r"train\.txt is missing"):
        corpus_of("sst", tmp_path)


def test_the_real_treebank_has_its_published_counts():
    data_dir = shared("data/sst").parent
    five, two = (corpus_of(task, data_dir).splits for task in ("sst", "sst2"))
    assert [len(split) for split in five.values()] == [8544, 1101, 2210]
    assert [len(split) for split in two.values()] == [6920, 872, 1821]
    counts = collections.Counter(example.label for example in five["train"])
    assert [counts[label] for label in range(5)] == [1092, 2218, 1624, 2322, 1288]
    # New text has to be split as the training text was.
    assert np.mean([tokenize(e.text) == e.offsets for e in five["dev"]]) > 0.97


def test_toy_plants_one_span_anywhere_at_its_default_rate(tmp_path):
    splits = corpus_of("toy", tmp_path).splits
    gold = [np.array(example.rationale) for example in splits["train"]]
    assert np.concatenate(gold).mean() == pytest.approx(TASKS["toy"].gold_share, abs=0.005)
    assert all(np.count_nonzero(np.diff(mask, prepend=False)) == 2 for mask in gold)
    thirds = np.histogram([np.flatnonzero(m).mean() / len(m) for m in gold], 3, (0, 1))[0]
    assert thirds.min() > 0.25 * len(gold)
    assert not {e.text for e in splits["train"]} & {e.text for e in splits["test"]}


def test_max_examples_caps_every_split_with_the_same_sample(tmp_path):
    first, second = (corpus_of("toy", tmp_path, 7) for _ in range(2))
    assert [len(split) for split in first.splits.values()] == [7, 7, 7]
    assert first == second


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I can't, won’t; it's Bob's.", "I ca n't , wo n’t ; it 's Bob 's ."),
        ("Mr. O'Neil paid $1,000.50 (U.S.)...", "Mr. O'Neil paid $ 1,000.50 ( U.S. ) ..."),
        ('A "well-made" and/or dull--film!', 'A " well-made " and/or dull -- film !'),
        ("cafe\u0301 हिन्दी 👍🏽👩\u200d💻", "cafe\u0301 हिन्दी 👍🏽 👩\u200d💻"),
    ],
)
def test_new_text_is_split_like_the_treebank(text, expected):
    assert [text[start:end] for start, end in tokenize(text)] == expected.split()


def test_tokens_cover_all_but_white_space():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices("ant's.-/1, \n\t\x00é😀\u200d<", k=rng.randrange(30)))
        assert "".join(text[start:end] for start, end in tokenize(text)) == "".join(text.split())


def test_a_treebank_with_one_file_cut_between_lines_is_refused(tmp_path):
    write_trees(tmp_path, "(2 word)\n" * 8544)
    with refused(r"dev\.txt, line 3: the file ends here"):
        corpus_of("sst", tmp_path)
