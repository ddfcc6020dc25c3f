"""Tests that a tokenizer is read from each set of files that models ship."""

import json

import pytest
from conftest import refused
from tokenizers import BertWordPieceTokenizer, Tokenizer, models, pre_tokenizers

from jaxrat import JaxratWarning
from jaxrat.pretrained import hub
from jaxrat.pretrained.encoding import PieceReader

# The last piece is a capital with no lower case, as uncased BERTs have too.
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


def write(folder, contents, **config):
    for name, content in (contents | {"config.json": {"model_type": "bert"} | config}).items():
        (folder / name).write_bytes(encoded(content))
    return str(folder)


def numbers_of(model, words):
    vocabulary, _ = hub.HubModel(model).read_vocabulary(window=512)
    ids = vocabulary.encode(words)
    assert ids.max() < vocabulary.rows
    return [(row[row > 0] - 1).tolist() for row in ids]


def pieces_of(model):
    names = {
        row - 1: piece
        for piece, row in hub.HubModel(model).read_vocabulary()[0].whole_words().items()
    }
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


@pytest.mark.parametrize("contents", [{"vocab.txt": CASED}, {"tokenizer.json": saved(False)}])
def test_a_cased_vocabulary_with_no_config_is_lowered_with_a_warning(tmp_path, contents):
    with pytest.warns(JaxratWarning, match="has capitals"):
        assert pieces_of(write(tmp_path, contents)) == LOWERED


@pytest.mark.parametrize(
    "config", [b"{", b"[1]", b'{"do_lower_case": "no"}', b'{"unk_token": "?"}']
)
def test_a_damaged_config_is_named(tmp_path, config):
    (tmp_path / CONFIG).write_bytes(config)
    with refused(rf"{CONFIG}.* is damaged"):
        hub.HubModel(write(tmp_path, {"vocab.txt": PIECES})).read_vocabulary()


TEXTS = [["Film  café, ``film'' <mask> [MASK]"], [" FILM\tﬁlm\n"], ["a film", "Café [SEP] </s>"]]
LETTERS = [*'▁acfilméFILMC,"', "▁film", "▁Film", "▁cafe", "fi", "lm,"]
SQUARE = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
ANGLED = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
MERGES = [("f", "i"), ("l", "m"), ("fi", "lm"), ("Ġ", "film"), ("Ġ", "a")]
BYTES = [*ANGLED, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]


def numbered(pieces):
    return {piece: number for number, piece in enumerate(pieces)}


def unigram(specials):
    """Makes a tokenizer.json with only a vocabulary, so that the class must supply the rest."""
    scored = [(piece, 0.0) for piece in specials] + [(piece, -1.0) for piece in LETTERS]
    unknown = next(place for place, piece in enumerate(specials) if "unk" in piece.lower())
    return {"tokenizer.json": json.loads(Tokenizer(models.Unigram(scored, unknown)).to_str())}


WORDPIECE = {"vocab.txt": PIECES}
BPE = {"vocab.json": numbered(BYTES), "merges.txt": ["#version: 0.2", *map(" ".join, MERGES)]}
OF_ALBERT = unigram(["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"])
SPACED_MASK = {"mask_token": {"content": "<mask>", "lstrip": True, "normalized": False}}
CLASSES = {
    "bert": ("bert", WORDPIECE, {}),
    "bert with no segments": ("bert", WORDPIECE, {"model_input_names": ["input_ids"]}),
    "split specials": ("bert", WORDPIECE, {"split_special_tokens": True}),
    "max_len": ("bert", WORDPIECE, {"max_len": 6}),
    "both lengths": ("bert", WORDPIECE, {"max_len": 6, "model_max_length": 7}),
    "an extra special": ("bert", {"vocab.txt": [*PIECES, "``"]}, {"extra_special_tokens": ["``"]}),
    "distilbert's class": ("bert", WORDPIECE, {"tokenizer_class": "DistilBertTokenizerFast"}),
    "as saved": (
        "bert",
        {"tokenizer.json": saved(False)},
        {"tokenizer_class": "TokenizersBackend"},
    ),
    "electra": ("electra", WORDPIECE, {"tokenizer_class": "ElectraTokenizer"}),
    "mpnet": ("mpnet", {"vocab.txt": [*ANGLED, *PIECES]}, {}),
    "roberta": ("roberta", BPE | {"special_tokens_map.json": SPACED_MASK}, {}),
    "bart": ("bart", BPE, {"tokenizer_class": "BartTokenizer", "add_prefix_space": True}),
    "xlm-roberta": ("xlm-roberta", unigram(ANGLED), {"do_lower_case": True}),
    "camembert": ("camembert", unigram(ANGLED), {"add_prefix_space": False}),
    "albert": ("albert", OF_ALBERT, {}),
    "cased albert": ("albert", OF_ALBERT, {"do_lower_case": False, "keep_accents": True}),
    "deberta": ("deberta-v2", unigram(SQUARE), {}),
    "deberta's rules": (
        "deberta-v2",
        unigram(SQUARE),
        {"do_lower_case": True, "split_by_punct": True},
    ),
    "modernbert": (
        "modernbert",
        {"tokenizer.json": saved(False)},
        {"tokenizer_class": "BertTokenizer"},
    ),
}


def assert_encodes_as(theirs, model):
    reader = PieceReader(hub.HubModel(model), 512)
    for sides in TEXTS:
        found, expected = reader.encode(sides), theirs(*sides, truncation=True)
        assert found.ids.tolist() == expected["input_ids"]
        assert found.segments.tolist() == expected.get("token_type_ids", [0] * len(found.ids))


@pytest.mark.parametrize("name", CLASSES)
def test_each_class_encodes_texts_and_pairs_as_transformers_does(tmp_path, name):
    model_type, contents, settings = CLASSES[name]
    model = write(tmp_path, contents | {CONFIG: settings}, model_type=model_type)
    theirs = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(model)
    assert_encodes_as(theirs, model)
    theirs.save_pretrained("again")  # This copy has every key that transformers writes.
    assert_encodes_as(theirs, write(tmp_path / "again", {}, model_type=model_type))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "albert/albert-base-v2",
        "answerdotai/ModernBERT-base",
        "cross-encoder/ms-marco-electra-base",
        "cross-encoder/nli-deberta-v3-xsmall",
        "facebook/bart-large-mnli",
    ],
)
def test_real_tokenizers_encode_as_in_transformers(name):
    assert_encodes_as(pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name), name)


JAPANESE = {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "mecab"}
WITH_NFKC = saved(True) | {"normalizer": {"type": "NFKC"}}


@pytest.mark.parametrize(
    ("contents", "config", "message"),
    [
        (vocab(JAPANESE), {}, "BertJapaneseTokenizer that splits words with mecab.*pipeline"),
        (vocab({"word_tokenizer_type": "mecab"}), {}, "has word_tokenizer_type='mecab'"),
        (WORDPIECE, {"tokenizer_class": "BertweetTokenizer"}, "is a BertweetTokenizer"),
        (BPE, {"model_type": "bloom"}, "is that of a bloom model"),
        (vocab({"do_basic_tokenize": False}), {}, "has do_basic_tokenize=False"),
        (vocab({"never_split": ["a.b"]}), {}, "has never_split="),
        (vocab({"auto_map": {"AutoTokenizer": ["a.B", None]}}), {}, "has auto_map="),
        (unigram(ANGLED), {}, "has a Unigram vocabulary.*TokenizersBackend"),
        ({"tokenizer.json": WITH_NFKC}, {}, r"normalizer in tokenizer.json \(NFKC\)"),
        ({"tokenizer.json": saved(True) | {"normalizer": {"type": "New"}}}, {}, "Upgrade"),
        ({"spiece.model": ["?"]}, {"model_type": "albert"}, "SentencePiece.*save_pretrained"),
        (vocab({"split_special_tokens": True, "do_lower_case": True}), {}, "split_special_tokens"),
    ],
)
def test_what_could_change_the_pieces_is_refused_by_name(tmp_path, contents, config, message):
    with refused(message) as caught:
        hub.HubModel(write(tmp_path, contents, **config)).read_vocabulary()
    assert "damaged" not in str(caught.value)
