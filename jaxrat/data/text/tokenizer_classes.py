"""How each tokenizer class of `transformers` normalizes, splits and wraps a text.

A class takes its vocabulary from the model's files, and the rest from its settings. To add one,
add a line to `CLASSES`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers, processors

Settings = Mapping[str, Any]

# The keys of tokenizer_config.json that the functions here apply.
RULES = (
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space"),
    *("keep_accents", "split_by_punct"),
)


class TokenizerClass(NamedTuple):
    """`algorithm` is the kind of vocabulary. With none, tokenizer.json is taken as it was saved.

    `configure` sets the normalizer and the splitting into words. A `doubled` class puts two
    separators between a pair's texts, and one with `segments` tells the model which text is which.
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
    """SentencePiece's table of replacements, if the saved normalizer has one."""
    saved: Any = tokenizer.normalizer
    steps: Any = saved if isinstance(saved, normalizers.Sequence) else [saved]
    return [step for step in steps if isinstance(step, normalizers.Precompiled)][:1]


def wrapping(kind: TokenizerClass, cls: tuple[str, int], sep: tuple[str, int]) -> Any:
    """The post-processor that puts those special tokens around a text or a pair."""
    if kind.doubled:
        trimmed = kind.algorithm != "Unigram"  # A trimmed span leaves out the space before it.
        return processors.RobertaProcessing(sep, cls, trim_offsets=trimmed, add_prefix_space=False)
    return processors.BertProcessing(sep, cls)


_ROLES = ("unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_SQUARE = dict(zip(_ROLES, ("[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"), strict=True))
_ANGLED = dict(zip(_ROLES, ("<unk>", "</s>", "<pad>", "<s>", "<mask>"), strict=True))
_OF_ALBERT = _SQUARE | {"unk_token": "<unk>", "pad_token": "<pad>"}

BERT = TokenizerClass("WordPiece", _bert, _SQUARE, segments=True)
AS_SAVED = TokenizerClass(None, lambda *_: None, _SQUARE)
CLASSES = {  # By `tokenizer_class`, without any "Fast" at its end.
    "BertTokenizer": BERT,
    "ElectraTokenizer": BERT,
    "DistilBertTokenizer": BERT._replace(segments=False),
    "MPNetTokenizer": TokenizerClass("WordPiece", _bert, _ANGLED | {"unk_token": "[UNK]"}, True),
    "RobertaTokenizer": TokenizerClass("BPE", _roberta, _ANGLED, doubled=True),
    "BartTokenizer": TokenizerClass("BPE", _roberta, _ANGLED, doubled=True),
    "XLMRobertaTokenizer": TokenizerClass("Unigram", _xlm_roberta, _ANGLED, doubled=True),
    "CamembertTokenizer": TokenizerClass("Unigram", _xlm_roberta, _ANGLED, doubled=True),
    "AlbertTokenizer": TokenizerClass("Unigram", _albert, _OF_ALBERT),
    "DebertaV2Tokenizer": TokenizerClass("Unigram", _deberta, _SQUARE, segments=True),
    "PreTrainedTokenizer": AS_SAVED,
    "TokenizersBackend": AS_SAVED,
}
USUAL_CLASSES = {  # By `model_type`, for a model that names no class.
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
}
