"""Reads a model's tokenizer from its files, with the defaults of `transformers`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors

from jaxrat.errors import JaxratError, warn

Finder = Callable[[str], Path | None]  # The model's file of that name, if it has one.

_SPECIALS = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
# The keys of tokenizer_config.json, and what the normalizer calls them.
_RULES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_TAKEN_AS_SAVED = ("PreTrainedTokenizerFast", "TokenizersBackend")
_MATCHING = ("single_word", "lstrip", "rstrip", "normalized", "special")
_CASED_SHARE = 0.01  # An uncased vocabulary has a few capitals that lower-casing leaves.


def read_tokenizer(path: Path, find: Finder) -> tuple[Tokenizer, dict[str, str], dict[str, Any]]:
    """Of a tokenizer.json or a vocab.txt, with its special tokens by role, and its settings."""
    settings = read_json(find("tokenizer_config.json"))
    if "added_tokens_decoder" not in settings:  # Which replaced the two older files.
        settings |= read_json(find("special_tokens_map.json"))
        if path.suffix != ".json":
            numbers = read_json(find("added_tokens.json"))
            settings["added_tokens_decoder"] = {n: token for token, n in numbers.items()}
    try:
        specials = {key: _content(settings.get(key) or usual) for key, usual in _SPECIALS.items()}
        if path.suffix == ".json":
            tokenizer = Tokenizer.from_file(str(path))
        else:
            tokenizer = _wordpiece(path, specials, warn_if_cased="do_lower_case" not in settings)
        of_bert = isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        if of_bert and settings.get("tokenizer_class") not in _TAKEN_AS_SAVED:
            for key in _RULES.keys() & settings.keys():
                setattr(tokenizer.normalizer, _RULES[key], settings[key])
        if isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel):
            spaced = settings.get("add_prefix_space", tokenizer.pre_tokenizer.add_prefix_space)
            tokenizer.pre_tokenizer.add_prefix_space = bool(spaced)
        added = settings.get("added_tokens_decoder", {})
        others = settings.get("additional_special_tokens") or ()
        whole = {*specials.values(), *map(_content, others)}
        tokenizer.add_tokens([_added(added[n], whole) for n in sorted(added, key=int)])
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise JaxratError(
            f"{path} or the tokenizer_config.json beside it is damaged ({error}). Fetch it again."
        ) from error
    return tokenizer, specials, settings


def _wordpiece(path: Path, specials: dict[str, str], warn_if_cased: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece.from_file(str(path), unk_token=specials["unk_token"]))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    pieces = tokenizer.get_vocab()
    if specials["unk_token"] not in pieces:
        raise ValueError(f"there is no {specials['unk_token']}")
    tokenizer.add_special_tokens([token for token in specials.values() if token in pieces])
    sep, cls = specials["sep_token"], specials["cls_token"]
    if sep in pieces and cls in pieces:
        tokenizer.post_processor = processors.BertProcessing((sep, pieces[sep]), (cls, pieces[cls]))
    capitals = sum(piece.isalpha() and piece != piece.lower() for piece in pieces)
    if warn_if_cased and capitals > _CASED_SHARE * len(pieces):
        warn(
            f"{path} has capitals, but no tokenizer_config.json says that the model is cased, so "
            'texts are lower-cased, as by transformers. If it is, add {"do_lower_case": false}.'
        )
    return tokenizer


def _added(token: str | dict[str, Any], specials: set[str]) -> AddedToken:
    if isinstance(token, str):
        return AddedToken(token, special=token in specials, normalized=token not in specials)
    return AddedToken(token["content"], **{key: token[key] for key in _MATCHING if key in token})


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def read_json(path: Path | None) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())} if path else {}
    except (TypeError, ValueError) as error:
        raise JaxratError(f"{path} is damaged ({error}). Fetch it again.") from error
