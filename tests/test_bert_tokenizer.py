"""A model's tokenizer, from each set of files that models ship."""

import json

import pytest
from conftest import refused
from tokenizers import BertWordPieceTokenizer

from jaxrat import JaxratWarning
from jaxrat.data.io import hub

# Uncased BERTs have such letters as the last, which are capitals that have no lower case.
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "film", "cafe", "café", "好", "##好", "ℝ"]
CASED = [*PIECES, "Film", "Café"]
WORDS = ["Film", "Café", "好好", "Zorb"]
LOWERED, KEPT = "film cafe 好 好 [UNK]", "Film Café 好 好 [UNK]"
CONFIG = "tokenizer_config.json"


def saved(lowercase):
    numbers = {piece: number for number, piece in enumerate(CASED)}
    return json.loads(BertWordPieceTokenizer(numbers, lowercase=lowercase).to_str())


def vocab(config, **others):
    return {"vocab.txt": CASED, CONFIG: config} | {f"{k}.json": v for k, v in others.items()}


MODELS = {
    "only vocab.txt": ({"vocab.txt": PIECES}, LOWERED),
    "a silent config": ({"vocab.txt": PIECES, CONFIG: {"model_max_length": 9}}, LOWERED),
    "uncased": (vocab({"do_lower_case": True}), LOWERED),
    "cased": (vocab({"do_lower_case": False}), KEPT),
    "accents": (vocab({"do_lower_case": True, "strip_accents": False}), "film café 好 好 [UNK]"),
    "han": (
        vocab({"do_lower_case": False, "tokenize_chinese_chars": False}),
        "Film Café 好 ##好 [UNK]",
    ),
    "a repeated piece": ({"vocab.txt": [*PIECES[:5], "film", *PIECES[5:]]}, LOWERED),
    "another unknown": (
        vocab({"do_lower_case": True}, special_tokens_map={"unk_token": {"content": "[PAD]"}}),
        "film cafe 好 好 [PAD]",
    ),
    "added_tokens.json": (
        vocab({"do_lower_case": True}, added_tokens={"zorb": 14, "blat": 13}),
        "film cafe 好 好 zorb",
    ),
    "added in the config": (
        vocab({"do_lower_case": False, "added_tokens_decoder": {"13": {"content": "Zorb"}}}),
        "Film Café 好 好 Zorb",
    ),
    "the config lowers": (
        {"tokenizer.json": saved(False), CONFIG: {"do_lower_case": True}},
        LOWERED,
    ),
    "the config keeps": ({"tokenizer.json": saved(True), CONFIG: {"do_lower_case": False}}, KEPT),
    "a class with no rules": (
        {
            "tokenizer.json": saved(False),
            CONFIG: {"do_lower_case": True, "tokenizer_class": "PreTrainedTokenizerFast"},
        },
        KEPT,
    ),
}


def encoded(content):
    return ("\n".join(content) if isinstance(content, list) else json.dumps(content)).encode()


def write(folder, contents):
    for name, content in (contents | {"config.json": {"model_type": "bert"}}).items():
        (folder / name).write_bytes(encoded(content))
    return str(folder)


def numbers_of(model, words):
    vocabulary, _ = hub.read_vocabulary(model, window=512)
    ids = vocabulary.encode(words)
    assert ids.max() < vocabulary.rows
    return [(row[row > 0] - 1).tolist() for row in ids]


def pieces_of(model):
    names = {row - 1: piece for piece, row in hub.read_vocabulary(model)[0].whole_words().items()}
    return " ".join(names[number] for word in numbers_of(model, WORDS) for number in word)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
def test_the_files_decide_the_pieces(tmp_path, name):
    contents, expected = MODELS[name]
    assert pieces_of(write(tmp_path, contents)) == expected


ON_THE_HUB = (
    "google/bert_uncased_L-2_H-128_A-2",
    "dslim/bert-base-NER",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)


@pytest.mark.parametrize(
    "name", [*MODELS, *(pytest.param(name, marks=pytest.mark.slow) for name in ON_THE_HUB)]
)
def test_the_pieces_are_those_of_transformers(tmp_path, name):
    transformers = pytest.importorskip("transformers")
    model = write(tmp_path, MODELS[name][0]) if name in MODELS else name
    words = [*WORDS, "ℝ", "blat", "UNFUNNY", "naïve", "İstanbul", "n't", "Фильм", "well-made"]
    theirs = transformers.AutoTokenizer.from_pretrained(model)
    expected = theirs(words, add_special_tokens=False)["input_ids"]
    if theirs.tokenize(words[2])[0] == "▁":  # No space comes before a Chinese word in its text.
        del expected[2][0]
    assert numbers_of(model, words) == expected


def test_a_cased_tokenizer_json_needs_no_config_and_a_cased_vocab_txt_asks_for_one(tmp_path):
    with pytest.warns(JaxratWarning, match="has capitals"):
        assert pieces_of(write(tmp_path, {"vocab.txt": CASED})) == LOWERED
    assert pieces_of(write(tmp_path, {"tokenizer.json": saved(False)})) == KEPT


@pytest.mark.parametrize(
    "config", [b"{", b"[1]", b'{"do_lower_case": "no"}', b'{"unk_token": "?"}']
)
def test_a_damaged_config_is_named(tmp_path, config):
    (tmp_path / CONFIG).write_bytes(config)
    with refused(rf"{CONFIG}.* is damaged"):
        hub.read_vocabulary(write(tmp_path, {"vocab.txt": PIECES}))


def absent(reply):
    """As the hub answers for a file that a model lacks."""
    reply.send_response(404)
    reply.send_header("X-Error-Code", "EntryNotFound")
    reply.send_header("X-Repo-Commit", "0" * 40)
    reply.end_headers()


@pytest.mark.filterwarnings("error::jaxrat.JaxratWarning")
def test_the_hub_is_asked_until_the_cache_knows_each_file(server, dead_url, hub_at):
    def serve(name, content):
        server.files[f"/some/bert/resolve/main/{name}"] = content

    hub_at(server.url)
    serve("vocab.txt", encoded(CASED))
    serve("tokenizer.json", encoded(saved(False)))
    serve("special_tokens_map.json", absent)
    serve(CONFIG, lambda reply: reply.send_error(503))
    hub.find("some/bert", "vocab.txt")  # That it is in the cache must not decide the tokenizer.
    with refused(f"{CONFIG}: the server answered 503"):
        hub.read_vocabulary("some/bert")

    hub_at(dead_url)
    with pytest.warns(JaxratWarning, match=f"out of reach, .* without any {CONFIG}, special"):
        assert pieces_of("some/bert") == KEPT

    hub_at(server.url)
    serve(CONFIG, absent)
    assert pieces_of("some/bert") == KEPT
    server.requests.clear()
    for url in (server.url, dead_url):
        hub_at(url)
        assert pieces_of("some/bert") == KEPT
    assert not server.requests
