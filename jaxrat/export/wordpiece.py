"""BERT's subword tokenizer in plain Python, so that an export does not need `tokenizers`."""

import string
import unicodedata
from typing import Any

_HAN = (
    *((0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2A6DF)),
    *((0x2A700, 0x2B81F), (0x2B920, 0x2CEAF), (0x2F800, 0x2FA1F)),
)


class WordPiece:
    """Made from the content of a `tokenizer.json`. It reads words, and so no special tokens."""

    def __init__(self, saved: dict[str, Any]) -> None:
        self._saved, self._model, self._rules = saved, saved["model"], saved["normalizer"]

    @staticmethod
    def fits(saved: dict[str, Any]) -> bool:
        kinds = [
            (saved[part] or {}).get("type") for part in ("normalizer", "pre_tokenizer", "model")
        ]
        # A token in brackets is never inside one word.
        plain = all(token["content"][0] in "[<" for token in saved["added_tokens"])
        return plain and kinds == ["BertNormalizer", "BertPreTokenizer", "WordPiece"]

    def numbers(self) -> dict[str, int]:
        return self._model["vocab"]

    def to_json(self) -> dict[str, Any]:
        return self._saved

    def split(self, text: str) -> list[int]:
        return [number for part in self._parts(text) for number in self._greedy(part)]

    def _parts(self, text: str) -> list[str]:
        rules = self._rules
        if rules["clean_text"]:
            text = "".join(sign for sign in text if not _is_control(sign))
        if rules["handle_chinese_chars"]:
            text = "".join(f" {sign} " if _is_han(sign) else sign for sign in text)
        if rules["lowercase"] if rules["strip_accents"] is None else rules["strip_accents"]:
            signs = unicodedata.normalize("NFD", text)
            text = "".join(sign for sign in signs if unicodedata.category(sign) != "Mn")
        if rules["lowercase"]:
            text = "".join(map(str.lower, text))  # Sign by sign, so a final sigma is not special.
        return "".join(f" {sign} " if _is_punctuation(sign) else sign for sign in text).split()

    def _greedy(self, part: str) -> list[int]:
        """The longest piece that fits, again and again. If none does, the part is unknown."""
        numbers, found = self.numbers(), list[int]()
        unknown = [numbers[self._model["unk_token"]]]
        if len(part) > self._model["max_input_chars_per_word"]:
            return unknown
        while part:
            prefix = self._model["continuing_subword_prefix"] if found else ""
            end = next((n for n in range(len(part), 0, -1) if prefix + part[:n] in numbers), 0)
            if not end:
                return unknown
            found.append(numbers[prefix + part[:end]])
            part = part[end:]
        return found


def _is_control(sign: str) -> bool:
    hidden = unicodedata.category(sign) in ("Cc", "Cf", "Co") and sign not in "\t\n\r"
    return hidden or sign == "\ufffd"


def _is_han(sign: str) -> bool:
    return any(first <= ord(sign) <= last for first, last in _HAN)


def _is_punctuation(sign: str) -> bool:
    return sign in string.punctuation or unicodedata.category(sign).startswith("P")
