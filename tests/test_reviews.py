"""Beer and Movies, on small made-up files and on the real ones; sentences; the planted bias."""

import gzip
import io
import json
import tarfile

import numpy as np
import pytest
from conftest import corpus_of, launch, refused, shared

from jaxrat.core.parts import scores_of
from jaxrat.data.datasets import beer, movies
from jaxrat.data.downloads import Download
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.data.text.stops import STOPS
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.evaluation.highlights import token_agreement

ANNOTATION = {
    "x": ["dark", "body", "smells", "fine", ".", "very", "fine", "."],
    "y": [0.8, 0.5, 0.2, 0.2, 0.2],
    "0": [[0, 2]],
    "1": [[2, 5], [5, 8]],
    "2": [],
    "raw": repr({"review/text": "Dark body.\t\tSmells fine. Very fine."}),
    "rid": 7,
}
REVIEW = {"annotation_id": "a.txt", "classification": "POS", "evidences": []}


def reviews(word, ratings=(0.4, 0.5, 0.6, 0.2, 1.0, 0.9)):
    lines = [f"{r} {r} {r} {r} {r}\t{word} number {i} .\n" for i, r in enumerate(ratings)]
    return gzip.compress("".join(lines).encode())


@pytest.fixture
def beer_files(tmp_path, monkeypatch, dead_url):
    monkeypatch.setattr(beer, "DEV_SIZE", 2)
    monkeypatch.setattr(beer, "UPSTREAM", dead_url + "/")
    (folder := tmp_path / "beer").mkdir()
    (folder / "annotations.json").write_text(json.dumps(ANNOTATION) + "\n")
    for aspect in range(4):
        (folder / f"reviews.aspect{aspect}.heldout.txt.gz").write_bytes(reviews(f"h{aspect % 3}"))
    return folder


def test_without_train_files_the_heldout_one_is_split_and_a_note_says_so(beer_files, tmp_path):
    corpus = corpus_of("beer", tmp_path, aspect="aroma")
    assert [len(corpus.splits[name]) for name in ("train", "dev", "test")] == [3, 2, 1]
    found = {e.tokens[2]: e.label for e in corpus.splits["train"] + corpus.splits["dev"]}
    assert found == {"0": 0, "2": 1, "3": 0, "4": 1, "5": 1}
    assert "held-out file is split" in corpus.notes[0]

    [example] = corpus.splits["test"]
    assert (example.label, example.evidence, example.name) == (0, ((2, 8),), "7")
    assert example.tokens == ANNOTATION["x"]
    assert sentence_numbers(example.text, example.offsets) == [0, 0, 1, 1, 1, 2, 2, 2]


def test_the_papers_protocol_has_no_restored_stops_and_scores_a_review_with_no_span_as_0(
    beer_files, tmp_path, monkeypatch
):
    monkeypatch.setattr(beer, "TUNING_LINES", 1)
    records = ANNOTATION | {"rid": 1}, ANNOTATION, ANNOTATION | {"1": [], "rid": 8}
    (beer_files / "annotations.json").write_text("".join(json.dumps(r) + "\n" for r in records))
    splits = corpus_of("beer", tmp_path, aspect="aroma").splits
    assert [e.name for e in splits["test_tail"]] == ["7"]
    marked, unmarked = both = splits["test_paper"]
    assert (marked.evidence, unmarked.evidence) == (((2, 8),), ())
    assert sentence_numbers(marked.text, marked.offsets) == [0, 0, 0, 0, 0, 1, 1, 1]
    # The first has a precision of 3/5 and a recall of 1/2. The second keeps nothing.
    scores = scores_of(token_agreement(both, [np.arange(8) < 5, np.zeros(8, bool)]))
    assert (scores["token_f1_mean"], scores["token_f1_macro"]) == pytest.approx((3 / 11, 6 / 11))


def test_extra_data_is_declared_and_repeats_no_review(beer_files, tmp_path):
    plain, extra = (corpus_of("beer", tmp_path, extra_data=more) for more in (False, True))
    assert extra.splits["dev"] == plain.splits["dev"]
    assert [e.tokens[0] for e in extra.splits["train"]] == ["h0"] * 3 + ["h1"] * 5 + ["h2"] * 5
    assert "10 reviews from the other" in extra.notes[1]


def test_beer_is_downloaded_with_its_train_file(server, tmp_path, monkeypatch):
    server.files |= {
        "/reviews.aspect0.train.txt.gz": reviews("train"),
        "/reviews.aspect0.heldout.txt.gz": reviews("held"),
        "/annotations.json": json.dumps(ANNOTATION).encode(),
    }
    monkeypatch.setattr(beer, "UPSTREAM", server.url + "/")
    monkeypatch.setattr(beer, "CHECKSUMS", {})
    corpus = corpus_of("beer", tmp_path)
    assert [e.tokens[0] for e in corpus.splits["train"]] == ["train"] * 5
    assert [e.tokens[0] for e in corpus.splits["dev"]] == ["held"] * 5
    assert not any("split" in note for note in corpus.notes)


def test_ratings_keep_every_review_and_all_aspects_pool_the_heldout_files(beer_files, tmp_path):
    one = corpus_of("beer_rating", tmp_path, aspect="aroma")
    found = sorted(e.label for e in one.splits["train"] + one.splits["dev"])
    assert found == [(0.2,), (0.4,), (0.5,), (0.6,), (0.9,), (1.0,)]
    assert (one.labels, one.splits["test"][0].label) == (("aroma",), (0.5,))

    every = corpus_of("beer_rating", tmp_path, aspect="all")
    assert [len(every.splits[name]) for name in ("train", "dev", "test")] == [16, 2, 1]
    assert every.splits["test"][0].label == tuple(ANNOTATION["y"])
    assert "are pooled" in every.notes[0]


def test_the_files_for_all_aspects_are_downloaded(server, tmp_path, monkeypatch):
    server.files |= {f"/reviews.260k.{part}.txt.gz": reviews(part) for part in ("train", "heldout")}
    server.files["/annotations.json"] = json.dumps(ANNOTATION).encode()
    monkeypatch.setattr(beer, "UPSTREAM", server.url + "/")
    monkeypatch.setattr(beer, "CHECKSUMS", {})
    splits = corpus_of("beer_rating", tmp_path, aspect="all").splits
    assert [splits[name][0].tokens[0] for name in ("train", "dev")] == ["train", "heldout"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 1 1 1 1 no tab", "there is no tab"),
        ("1 1 1\tfew", "expected five ratings before the tab, not 3"),
        ("1 1 1 1 7\tx", "the overall rating is '7'"),
        ("nan 1 1 1 1\tx", "the appearance rating is 'nan'"),
    ],
)
def test_a_bad_review_is_named_with_its_line(beer_files, tmp_path, line, message):
    (beer_files / "reviews.aspect0.train.txt").write_text(f"1 1 1 1 1\tfine\n{line}\n")
    with refused(f"train.txt, line 2: {message}"):
        corpus_of("beer_rating", tmp_path)


def test_reviews_without_text_are_counted(beer_files, tmp_path):
    (beer_files / "reviews.aspect0.train.txt").write_text("1 1 1 1 1\tfine\n1 1 1 1 1\t \n")
    with pytest.warns(UserWarning, match="left out: 1, from line 2"):
        assert len(corpus_of("beer_rating", tmp_path).splits["train"]) == 1


@pytest.mark.parametrize("change", [{"0": [[0, 9]]}, {"0": [3]}, {"y": [1]}, {"x": [1]}, {"x": 1}])
def test_a_bad_annotation_is_named_with_its_line(beer_files, tmp_path, change):
    lines = json.dumps(ANNOTATION), json.dumps(ANNOTATION | change)
    (beer_files / "annotations.json").write_text("\n".join(lines))
    with refused(r"annotations.json, line 2: "):
        corpus_of("beer", tmp_path)


@pytest.mark.slow
def test_a_beer_run_and_its_report_say_which_data_they_had(beer_files, tmp_path):
    (beer_files / "reviews.aspect0.heldout.txt.gz").write_bytes(reviews("x", [0.2, 0.8, 0.9] * 350))
    flags = ["--method=a2r", "--task=beer", "--embeddings=random", "--embedding_size=4", "--skew=1"]
    flags += ["--selector_encoder=conv", "--faithfulness_examples=0", "--noaudit"]
    done = launch(
        "train",
        *flags,
        "--epochs=1",
        "--max_examples=40",
        f"--data_dir={tmp_path}",
        "--workdir=run",
    )
    assert done.returncode == 0, done.stderr
    assert "held-out file is split" in done.stderr
    assert "held-out file is split" in (tmp_path / "run/report.html").read_text()
    assert "skew epoch" in done.stderr
    assert "first_sentence_share" in done.stdout


@pytest.mark.parametrize(("aspect", "size"), [("appearance", 960), ("palate", 828)])
def test_the_real_beer(aspect, size):
    splits = corpus_of("beer", shared("data/beer").parent, aspect=aspect).splits
    assert (len(splits["dev"]), len(splits["test"])) == (1000, size)
    assert splits["test_head"] + splits["test_tail"] == splits["test"]
    gold = np.concatenate([example.rationale for example in splits["test"]])
    assert gold.mean() == pytest.approx(beer.ASPECTS[aspect], abs=0.005)
    assert max(len(example.offsets) for example in splits["test"]) > beer.TRAINING_WORDS


def movie_archive(review=REVIEW):
    members = {"docs/a.txt": "one two\n\nthree .\n"}
    members |= dict.fromkeys(["train.jsonl", "val.jsonl", "test.jsonl"], json.dumps(review))
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(f"movies/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
def test_movies_is_downloaded_and_reads_the_same_unpacked(server, tmp_path, monkeypatch):
    server.files["/movies.tar.gz"] = movie_archive()
    monkeypatch.setattr(movies, "ARCHIVE", Download(f"{server.url}/movies.tar.gz"))
    corpus = corpus_of("movies", tmp_path)
    [example] = corpus.splits["dev"]
    assert (example.text, example.label, example.evidence) == ("one two\nthree .", 1, ())
    with tarfile.open(tmp_path / "movies/movies.tar.gz") as archive:
        for member in archive:
            (path := tmp_path / "other" / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    assert corpus_of("movies", tmp_path / "other") == corpus


@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
@pytest.mark.parametrize(
    ("change", "cut", "message"),
    [
        ({}, -4, "cut short"),
        ({}, 60, "cut short"),
        ({"annotation_id": "b.txt"}, None, r"\(train.jsonl\), line 1: there is no document"),
        ({"classification": "pos"}, None, "line 1: .* not NEG or POS"),
        ({"evidences": [[{"start_token": 2, "end_token": 5}]]}, None, "line 1: .* 4 tokens"),
    ],
)
def test_a_bad_movie_archive_is_named(tmp_path, change, cut, message):
    (tmp_path / "movies").mkdir()
    (tmp_path / "movies/movies.tar.gz").write_bytes(movie_archive(REVIEW | change)[:cut])
    with refused(message):
        corpus_of("movies", tmp_path)


def test_the_real_movies_are_whole_even_without_evidence():
    splits = corpus_of("movies", shared("data/movies").parent).splits
    assert [len(split) for split in splits.values()] == [1600, 200, 199]
    [bare] = [example for example in splits["train"] if example.name == "posR_161.txt"]
    assert bare.evidence == ()
    assert len(bare.tokens) > 100


@pytest.mark.parametrize(
    "sentences",
    [
        ['He said "no."', '"Why?!"', "(Because...)", "Mr. Li paid 3.50 in the U.S. today"],
        ["... and so on .", "next"],
        ["a heading\n", "its text"],
        ["खाना अच्छा था।", "सेवा धीमी थी॥", "ठीक"],
        ["یہ اچھا ہے\u06d4", "هل هو جيد؟", "نعم، جدا"],
        ["ጥሩ ነው።", "Լավ է\u0589", "ကောင်းတယ်။", "\U00011103\U00011141", "so\u203d", "end"],
        ["「好吃。」", "\uff13\uff0e\uff15分\uff0e", "«Bon.»", "»Gut"],
    ],
)
def test_sentences(sentences):
    text = " ".join(sentences)
    expected = [number for number, part in enumerate(sentences) for _ in tokenize(part)]
    assert sentence_numbers(text, tokenize(text)) == expected


def test_every_stop_is_a_token_of_its_own_and_ends_its_sentence():
    assert len(STOPS) > 150
    for text in (f"{word}{stop}{word}" for stop in STOPS for word in ("ab", "कि", "كت", "好")):
        assert sentence_numbers(text, tokenize(text)) == [0, 0, 1], ascii(text)


def test_the_planted_sign_agrees_at_its_rate_joins_the_first_sentence_and_is_not_gold(tmp_path):
    plain, biased = corpus_of("toy", tmp_path), corpus_of("toy", tmp_path, bias=0.8)
    for name in ("train", "test"):
        agrees = [e.tokens[0] == ".,"[e.label] for e in biased.splits[name]]
        assert np.mean(agrees) == pytest.approx(0.8, abs=0.04)
    for before, after in zip(plain.splits["dev"], biased.splits["dev"], strict=True):
        assert (after.tokens[1:], after.rationale) == (before.tokens, (False, *before.rationale))
        numbers = sentence_numbers(before.text, before.offsets)
        assert sentence_numbers(after.text, after.offsets) == [0, *numbers]
