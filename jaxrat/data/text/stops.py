"""The signs that end a sentence. An export gets them written out, and so needs no `regex`."""

import regex

_FIRST_PLANES = "".join(map(chr, range(0x20000)))  # The others have no punctuation.
STOPS = frozenset(regex.findall(r"[\p{Sentence_Terminal}\u2026]", _FIRST_PLANES))
