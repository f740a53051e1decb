"""Text as numbered words. PostgreSQL's own parser takes a Chinese sentence for one word, so it is not used.

A word is stored as a hash. That fits a word of any length into the index, and keeps text out of it.
"""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from psycopg import Cursor

from storage_kit.database._terms import in_pairs

_LONGEST_STEMMED = 64
# Latin letters that have no accent to take off.
_PLAIN = {"æ": "ae", "œ": "oe", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "ł": "l", "þ": "th"}
_RARE_IDEOGRAPHS = range(0x20000, 0x40000)
_NOT_ASCII_WORD = re.compile("[^0-9a-z]")
# The dictionary has no stem for a word that it would leave out.
_STEMS = """
SELECT word, coalesce((ts_lexize('pg_catalog.english_stem', word))[1], word) FROM unnest(%s::text[]) AS word
"""


def split_words(terms: str) -> list[str]:
    """The words in what `passage_terms` or `query_terms` gave."""
    spaced = terms if terms.isascii() else "".join(map(_spelling, terms))
    if spaced.isascii():
        return _NOT_ASCII_WORD.sub(" ", spaced).split()
    return in_pairs(spaced).split()


def numbered_words(cursor: Cursor[Any], texts: Sequence[list[str]]) -> list[list[int]]:
    """Words with one English stem get one number."""
    words = {word for text in texts for word in text}
    english = [word for word in words if word.isascii() and word.isalpha() and len(word) <= _LONGEST_STEMMED]
    stems = dict(cursor.execute(_STEMS, [english]).fetchall()) if english else {}
    numbers = {word: number_of(stems.get(word, word)) for word in words}
    return [[numbers[word] for word in text] for text in texts]


def within(partition: str, words: Sequence[int]) -> list[int]:
    """Each partition numbers its words differently, so a search never reads another's part of the index."""
    salt = number_of(partition)
    return [word ^ salt for word in words]


def number_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(as_bytes(text), digest_size=8).digest(), signed=True)


def as_bytes(text: str) -> bytes:
    """A column of text could hold neither NUL nor half of a surrogate pair."""
    return text.encode(errors="surrogatepass")


def as_text(stored: bytes) -> str:
    return stored.decode(errors="surrogatepass")


@lru_cache(maxsize=16_384)
def _spelling(character: str) -> str:
    """Marks count as letters, since Indic scripts write their vowels with them."""
    if ord(character) in _RARE_IDEOGRAPHS:
        return f" {character} "
    return _PLAIN.get(character, character) if unicodedata.category(character)[0] in "LMN" else " "
