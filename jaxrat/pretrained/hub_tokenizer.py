"""Reads a model's tokenizer from its files, as `transformers` does, or says why it cannot.

A tokenizer class takes its vocabulary from the model's files, and the rest from its settings. To
add one, add a line to `CLASSES`.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

from jaxrat.errors import JaxratError, warn
from jaxrat.pretrained.snapshots import read_json

Settings = Mapping[str, Any]

# The keys of tokenizer_config.json that the functions here apply.
RULES = (
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space"),
    *("keep_accents", "split_by_punct"),
)


class TokenizerClass(NamedTuple):
    """The rules of one tokenizer class of `transformers`.

    `algorithm` is the kind of vocabulary, or None to take tokenizer.json as it was saved.
    `configure` sets the normalizer and the pre-tokenizer. A `doubled` class puts two separators
    between a pair's texts, and one with `segments` tells the model which text is which.
    """

    algorithm: str | None
    configure: Callable[[Tokenizer, Settings], None]
    specials: Mapping[str, str]
    doubled: bool = False
    segments: bool = False


def _bert(tokenizer: Tokenizer, settings: Settings) -> None:
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()


def _roberta(tokenizer: Tokenizer, settings: Settings) -> None:
    tokenizer.model.dropout = None
    tokenizer.normalizer = None
    spaced = bool(settings.get("add_prefix_space"))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=spaced)


def _gpt2(tokenizer: Tokenizer, settings: Settings) -> None:
    """Completes a vocab.json. A tokenizer.json stays as saved, since the model learnt from that."""
    if tokenizer.pre_tokenizer is None or settings.get("add_prefix_space"):
        _roberta(tokenizer, settings)
        tokenizer.decoder = decoders.ByteLevel()


def _xlm_roberta(tokenizer: Tokenizer, settings: Settings) -> None:
    tokenizer.normalizer = next(iter(_character_map(tokenizer)), None)
    scheme = "always" if settings.get("add_prefix_space", True) else "never"
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)


def _albert(tokenizer: Tokenizer, settings: Settings) -> None:
    steps: list[Any] = [normalizers.Replace(quotes, '"') for quotes in ("``", "''")]
    if not settings.get("keep_accents"):
        steps += [normalizers.NFKD(), normalizers.StripAccents()]
    if settings.get("do_lower_case", True):
        steps.append(normalizers.Lowercase())
    steps += _character_map(tokenizer)
    _xlm_roberta(tokenizer, settings)
    tokenizer.normalizer = normalizers.Sequence(steps)


def _deberta(tokenizer: Tokenizer, settings: Settings) -> None:
    steps: list[Any] = [normalizers.Lowercase()] if settings.get("do_lower_case") else []
    strip = normalizers.Strip(left=False)
    if mapped := _character_map(tokenizer):
        steps += [*mapped, strip, normalizers.Replace(Regex("  +"), " ")]
    else:
        steps += [normalizers.Replace(Regex(r"\s\s+|[\t\n\r]"), " "), normalizers.NFC(), strip]
    tokenizer.normalizer = normalizers.Sequence(steps)
    scheme = "always" if settings.get("add_prefix_space", True) else "first"
    splits: list[Any] = [pre_tokenizers.Punctuation()] if settings.get("split_by_punct") else []
    splits.append(pre_tokenizers.Metaspace(prepend_scheme=scheme))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)


def _character_map(tokenizer: Tokenizer) -> list[Any]:
    """Returns SentencePiece's table of replacements in a list, if the saved normalizer has one."""
    saved: Any = tokenizer.normalizer
    steps: Any = saved if isinstance(saved, normalizers.Sequence) else [saved]
    return [step for step in steps if isinstance(step, normalizers.Precompiled)][:1]


def make_post_processor(kind: TokenizerClass, cls: tuple[str, int], sep: tuple[str, int]) -> Any:
    """Returns the post-processor that puts those special tokens around a text or a pair."""
    if kind.doubled:
        trimmed = kind.algorithm != "Unigram"  # A trimmed span leaves out the space before it.
        return processors.RobertaProcessing(sep, cls, trim_offsets=trimmed, add_prefix_space=False)
    return processors.BertProcessing(sep, cls)


_ROLES = ("unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_SQUARE_SPECIALS = dict(zip(_ROLES, ("[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"), strict=True))
_ANGLED_SPECIALS = dict(zip(_ROLES, ("<unk>", "</s>", "<pad>", "<s>", "<mask>"), strict=True))
_ALBERT_SPECIALS = _SQUARE_SPECIALS | {"unk_token": "<unk>", "pad_token": "<pad>"}

BERT = TokenizerClass("WordPiece", _bert, _SQUARE_SPECIALS, segments=True)
AS_SAVED = TokenizerClass(None, lambda *_: None, _SQUARE_SPECIALS)
_LLAMA = AS_SAVED._replace(specials={"bos_token": "<s>", "eos_token": "</s>"})
_END_OF_TEXT = dict.fromkeys(("bos_token", "eos_token"), "<|endoftext|>")
CLASSES = {  # The keys are `tokenizer_class`, without any "Fast" at the end.
    "BertTokenizer": BERT,
    "ElectraTokenizer": BERT,
    "DistilBertTokenizer": BERT._replace(segments=False),
    "MPNetTokenizer": TokenizerClass(
        "WordPiece", _bert, _ANGLED_SPECIALS | {"unk_token": "[UNK]"}, True
    ),
    "RobertaTokenizer": TokenizerClass("BPE", _roberta, _ANGLED_SPECIALS, doubled=True),
    "BartTokenizer": TokenizerClass("BPE", _roberta, _ANGLED_SPECIALS, doubled=True),
    "XLMRobertaTokenizer": TokenizerClass("Unigram", _xlm_roberta, _ANGLED_SPECIALS, doubled=True),
    "CamembertTokenizer": TokenizerClass("Unigram", _xlm_roberta, _ANGLED_SPECIALS, doubled=True),
    "AlbertTokenizer": TokenizerClass("Unigram", _albert, _ALBERT_SPECIALS),
    "DebertaV2Tokenizer": TokenizerClass("Unigram", _deberta, _SQUARE_SPECIALS, segments=True),
    "GPT2Tokenizer": TokenizerClass("BPE", _gpt2, _END_OF_TEXT),
    "LlamaTokenizer": _LLAMA,
    "Qwen2Tokenizer": AS_SAVED._replace(specials={"eos_token": "<|endoftext|>"}),
    "GemmaTokenizer": AS_SAVED._replace(specials={"bos_token": "<bos>", "eos_token": "<eos>"}),
    "PreTrainedTokenizer": AS_SAVED,
    "TokenizersBackend": AS_SAVED,
}
USUAL_CLASSES = {  # A model that names no class gets the one for its `model_type`.
    "bert": "BertTokenizer",
    "distilbert": "BertTokenizer",
    "electra": "BertTokenizer",
    "mpnet": "MPNetTokenizer",
    "roberta": "RobertaTokenizer",
    "bart": "RobertaTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
    "camembert": "CamembertTokenizer",
    "albert": "AlbertTokenizer",
    "deberta-v2": "DebertaV2Tokenizer",
    "modernbert": "TokenizersBackend",
    "gpt2": "GPT2Tokenizer",
    **dict.fromkeys(("llama", "ministral", "mistral"), "LlamaTokenizer"),
    **dict.fromkeys(("qwen2", "qwen3"), "Qwen2Tokenizer"),
    **dict.fromkeys(("gemma3", "gemma3_text"), "GemmaTokenizer"),
}


Finder = Callable[[str], Path | None]  # Returns the model's file of that name, if it has one.

VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
_EXTRA_SPECIALS = (
    "additional_special_tokens",
    "extra_special_tokens",
    "model_specific_special_tokens",
)
_APPLIED = (
    *("tokenizer_class", "added_tokens_decoder", "split_special_tokens", "model_input_names"),
    *("model_max_length", "max_len", "truncation_side", *_EXTRA_SPECIALS, *RULES),
)
# These are about loading, padding or decoding, or only act as arguments of a call.
_WITHOUT_EFFECT = (
    *("name_or_path", "special_tokens_map_file", "tokenizer_file", "full_tokenizer_file"),
    *("vocab_file", "merges_file", "vocab_type", "unk_id", "backend", "is_local", "use_fast"),
    *("from_slow", "local_files_only", "processor_class", "chat_template", "errors"),
    *("clean_up_tokenization_spaces", "trim_offsets", "padding", "padding_side"),
    *("pad_to_multiple_of", "pad_token_type_id", "truncation", "truncation_strategy"),
    *("max_length", "stride", "return_tensors", "add_bos_token", "add_eos_token"),
    *("problem_type", "vocab_size", "legacy", "use_default_system_prompt"),
    *("spaces_between_special_tokens", "response_schema"),
)
_USUAL = {"do_basic_tokenize": True, "remove_space": True}
_MATCHING = ("single_word", "lstrip", "rstrip", "normalized", "special")
_CASED_SHARE = 0.01  # An uncased vocabulary has a few capitals that lower-casing leaves.
_AS_SAVED = (
    'To take tokenizer.json as it is, set "tokenizer_class": "TokenizersBackend" in a copy\'s '
    "tokenizer_config.json."
)


class UnreadableError(JaxratError):
    """A valid tokenizer that jaxrat cannot reproduce. The message continues "The tokenizer"."""


def read_tokenizer(
    find: Finder, config: Mapping[str, Any]
) -> tuple[Tokenizer, dict[str, str], dict[str, Any]] | None:
    """Returns the tokenizer, its special tokens by role and its settings, or None without files.

    `config` is the model's config.json. The settings always have `model_input_names`.
    """
    settings = read_json(find("tokenizer_config.json"))
    if "added_tokens_decoder" not in settings:  # That key replaced the two older files.
        settings |= read_json(find("special_tokens_map.json"))
    path = next(filter(None, map(find, VOCABULARIES)), None)
    kind = _class_of(settings, config, path)
    _require_known(settings)
    merges = find("merges.txt") if path and path.name == "vocab.json" else None
    if path is None or (path.name == "vocab.json" and not merges):
        return None
    if "added_tokens_decoder" not in settings and path.name != "tokenizer.json":
        numbers = read_json(find("added_tokens.json"))
        settings["added_tokens_decoder"] = {n: token for token, n in numbers.items()}
    tokenizer = _load(path, merges)
    try:
        specials = {
            key: token_text(settings.get(key) or usual) for key, usual in kind.specials.items()
        }
        _configure(tokenizer, kind, settings, specials, path)
    except UnreadableError:
        raise
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise JaxratError(
            f"{path} or the tokenizer_config.json beside it is damaged ({error}). Fetch it again."
        ) from error
    inputs = ["input_ids", "token_type_ids"] if kind.segments else ["input_ids"]
    settings["model_input_names"] = settings.get("model_input_names") or inputs
    settings.setdefault("model_max_length", settings.get("max_len"))
    return tokenizer, specials, settings


def _class_of(settings: Settings, config: Mapping[str, Any], path: Path | None) -> TokenizerClass:
    """Returns the tokenizer class that `transformers` would choose for these files."""
    model_type = str(config.get("model_type", "bert"))
    named = settings.get("tokenizer_class") or config.get("tokenizer_class")
    name = str(named or USUAL_CLASSES.get(model_type)).removesuffix("Fast")
    kind = CLASSES.get(name)
    if kind is None:
        what = f"is a {named}" if named else f"is that of a {model_type} model"
        splitter = settings.get("word_tokenizer_type")
        what += f" that splits words with {splitter}" if splitter else ""
        raise UnreadableError(f"{what}, which jaxrat does not implement.")
    if path and path.name == "vocab.txt" and not named:
        # transformers cannot read a vocab.txt that does not fit the class, so BERT's is meant.
        has_start = kind.specials["cls_token"].encode() in path.read_bytes().split()
        return kind if kind.algorithm == "WordPiece" and has_start else BERT
    # transformers distrusts the class that a ModernBERT names.
    saved = path and path.name == "tokenizer.json"
    return AS_SAVED if saved and model_type == "modernbert" else kind


def _require_known(settings: Settings) -> None:
    for name, value in settings.items():
        known = name in (*_APPLIED, *_WITHOUT_EFFECT) or name.endswith("_token")
        if not (known or value in (None, [], {}, _USUAL.get(name))):
            raise UnreadableError(
                f"has {name}={value!r:.80}, which jaxrat does not apply. If that does not change "
                "the pieces, delete it from a copy's tokenizer_config.json and give hf:FOLDER."
            )


def _load(path: Path, merges: Path | None) -> Tokenizer:
    try:
        if path.name == "tokenizer.json":
            return Tokenizer.from_file(str(path))
        if merges:
            return Tokenizer(models.BPE.from_file(str(path), str(merges)))
        return Tokenizer(models.WordPiece.from_file(str(path)))
    except Exception as error:  # The tokenizers library raises nothing narrower.
        if path.name == "tokenizer.json" and "model" in read_json(path):
            raise UnreadableError(
                f"is in a form that the tokenizers package cannot read ({error}). Upgrade that."
            ) from error
        damaged = f"{path} or the merges.txt beside it" if merges else path
        raise JaxratError(f"{damaged} is damaged ({error}). Fetch it again.") from error


def _configure(
    tokenizer: Tokenizer,
    kind: TokenizerClass,
    settings: Settings,
    specials: Mapping[str, str],
    path: Path,
) -> None:
    saved, parts = path.name == "tokenizer.json", _part_types(tokenizer)
    if parts["vocabulary"] != kind.algorithm and (kind.algorithm or not saved):
        advice = _AS_SAVED if saved else "Give the model's own tokenizer.json."
        raise UnreadableError(
            f"has a {parts['vocabulary']} vocabulary in {path.name}, which its class does not "
            f"read. {advice}"
        )
    kind.configure(tokenizer, settings)
    # Before version 5, transformers kept a saved part that later versions rebuild from the class.
    # SentencePiece's classes are exempt, as their parts have had several equivalent forms.
    for part, rebuilt in _part_types(tokenizer).items():
        if saved and kind.algorithm != "Unigram" and parts[part] != rebuilt:
            raise UnreadableError(
                f"has a {part} in tokenizer.json ({parts[part]}) that its class replaces in some "
                f"versions of transformers, and not in others. {_AS_SAVED}"
            )
    _add_tokens(tokenizer, settings, specials)
    tokenizer.encode_special_tokens = bool(settings.get("split_special_tokens"))
    if kind.algorithm == "WordPiece":
        if tokenizer.token_to_id(specials["unk_token"]) is None:
            raise ValueError(f"there is no {specials['unk_token']}")
        tokenizer.model.unk_token = specials["unk_token"]
        if "do_lower_case" not in settings:
            _warn_if_cased(tokenizer, path)
    cls, sep = specials.get("cls_token", ""), specials.get("sep_token", "")
    first, last = tokenizer.token_to_id(cls), tokenizer.token_to_id(sep)
    if kind.algorithm and first is not None and last is not None:
        tokenizer.post_processor = make_post_processor(kind, (cls, first), (sep, last))


def _part_types(tokenizer: Tokenizer) -> dict[str, str]:
    parts = tokenizer.model, tokenizer.normalizer, tokenizer.pre_tokenizer
    kinds = ("none" if part is None else type(part).__name__ for part in parts)
    return dict(zip(("vocabulary", "normalizer", "pre-tokenizer"), kinds, strict=True))


def _add_tokens(tokenizer: Tokenizer, settings: Settings, specials: Mapping[str, str]) -> None:
    """Adds the tokens that are matched whole in a text: the numbered ones, and the special ones."""
    named = {
        k: v for k, v in settings.items() if k.endswith("_token") and isinstance(v, str | dict)
    }
    tokens = [*({**specials} | named).values()]
    for extra in filter(None, map(settings.get, _EXTRA_SPECIALS)):
        tokens += extra.values() if isinstance(extra, dict) else extra
    numbered, special = settings.get("added_tokens_decoder", {}), set(map(token_text, tokens))
    tokenizer.add_tokens([_added_token(numbered[n], special) for n in sorted(numbered, key=int)])
    matched = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    # A special token that the vocabulary lacks would have no row in the model's table.
    unmatched = {text for text in special - matched if tokenizer.token_to_id(text) is not None}
    tokenizer.add_tokens(
        [_added_token(each, special) for each in tokens if token_text(each) in unmatched]
    )


def _warn_if_cased(tokenizer: Tokenizer, path: Path) -> None:
    pieces = tokenizer.get_vocab()
    capitals = sum(piece.isalpha() and piece != piece.lower() for piece in pieces)
    if capitals > _CASED_SHARE * len(pieces):
        warn(
            f"{path} has capitals, but no tokenizer_config.json says that the model is cased, so "
            'texts are lower-cased, as by transformers. If it is, add {"do_lower_case": false}.'
        )


def _added_token(token: str | dict[str, Any], specials: set[str]) -> AddedToken:
    given = {} if isinstance(token, str) else {k: token[k] for k in _MATCHING if k in token}
    special = token_text(token) in specials or given.get("special", False)
    return AddedToken(
        token_text(token), **{"normalized": not special} | given | {"special": special}
    )


def token_text(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]
