"""Which words of a run on a user's own rows may leave in its export.

A model that answers as its run does shows whether it knows a word, however it stores the word. So
what may be private is not disguised but withheld: the export reads it as any unknown word.
"""

import re
from collections.abc import Iterable, Sequence, Set

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrat.core.examples import Example
from jaxrat.core.ngrams import BUCKETS, NgramTable
from jaxrat.data.text.embeddings import COMMON_WORDS
from jaxrat.data.text.ngram_table import FEWEST_TEXTS, presence
from jaxrat.data.text.sentences import sentence_numbers
from jaxrat.data.text.tokenizer import tokenize
from jaxrat.data.text.vocabulary import UNKNOWN, Vocabulary
from jaxrat.export.digests import DigestVocabulary

_SHORT = 2  # So few signs identify nobody.
_OF_IDENTIFIERS = re.compile(r"[\d_@]")
_ADDRESS = re.compile(r"(?<![\w.+'-])[\w.+'-]*+@[\w.-]+|(?:https?://|www\.)\S+", re.IGNORECASE)
# Past this share of the words, as in German or in headlines, a capital does not mark a name.
_MOST_NAMES = 0.15


def names_in(texts: Iterable[str], anywhere: bool = False) -> set[str]:
    """Words found only in addresses, or capitalised inside a sentence and never in lower case.

    With `anywhere`, a capital at the start of a sentence counts too.

    >>> sorted(names_in(["Ask Ann to mail it to bo@mail.example", "The Desk is not my desk"]))
    ['@', 'ann', 'bo', 'example']
    """
    in_addresses, words, capitalised = set[str](), set[str](), list[str]()
    count = 0
    for text in texts:
        addresses = " ".join(_ADDRESS.findall(text)).lower()
        in_addresses.update(addresses[a:b] for a, b in tokenize(addresses) if addresses[a] != ".")
        text, begun = _ADDRESS.sub(" ", text), -1
        offsets = tokenize(text)
        for (start, end), sentence in zip(offsets, sentence_numbers(text, offsets), strict=True):
            if (word := text[start:end])[0].isalnum():
                if (anywhere or sentence == begun) and word[0].isupper() and not word.isupper():
                    capitalised.append(word.lower())
                words.add(word)
                count, begun = count + 1, sentence
    names = [word for word in capitalised if word not in words]
    addressed = in_addresses - {word.lower() for word in words}
    return addressed.union(names if len(names) <= _MOST_NAMES * count else ())


def without_private_words(
    vocabulary: Vocabulary, table: Float[Array, "rows size"], names: Set[str] | None
) -> tuple[DigestVocabulary, Float[Array, "rows size"]]:
    """A vocabulary of whole words and its table, less the private words and their vectors.

    `names` is None for vectors from a file. A published vector would tell its word.
    """
    saved = vocabulary.to_json()
    words = saved["words"]
    if names is None:
        # A file's later words are here because the rows have them. Among its first, the gap
        # that a name left would show as much.
        names = set(words[COMMON_WORDS:])
    else:
        names = {name for name in names if len(name) > _SHORT}
    kept = [None if word in names or _is_identifier(word) else word for word in words]
    rows = [row for row, word in enumerate(kept, UNKNOWN + saved["buckets"]) if word is None]
    table = jnp.asarray(table).at[jnp.array(rows, int)].set(0)
    return DigestVocabulary.of(kept, saved["buckets"]), table


def without_private_ngrams(
    table: NgramTable, weights: Float[Array, "rows logits"], train: Sequence[Example]
) -> tuple[NgramTable, Float[Array, "rows logits"]]:
    """The table and its weights, less the n-grams that are there only by private words."""
    texts = [example.text for example in train]
    # A common word that this takes for a name still has its vector, and most of its n-grams.
    names = {name for name in names_in(texts) | names_in(texts, True) if len(name) > _SHORT}

    def public(word: str) -> str:
        return "" if word.lower() in names or _is_identifier(word) else word

    present = presence([list(map(public, example.tokens)) for example in train])
    rows = table.rows * (np.bincount(present.indices, minlength=BUCKETS) >= FEWEST_TEXTS)
    kept = np.isin(np.arange(len(table.values)), rows)
    return NgramTable(rows, table.values * kept), weights * kept[:, None]


def _is_identifier(word: str) -> bool:
    return len(word) > _SHORT and bool(_OF_IDENTIFIERS.search(word))
