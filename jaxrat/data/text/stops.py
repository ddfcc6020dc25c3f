"""The characters that end a sentence. An export has them written out, and needs no `regex`."""

import regex

_FIRST_PLANES = "".join(map(chr, range(0x20000)))  # The later Unicode planes have no punctuation.
STOPS = frozenset(regex.findall(r"[\p{Sentence_Terminal}\u2026]", _FIRST_PLANES))
