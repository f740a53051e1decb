"""Text as the full-text index sees it.

Lance splits words, stems English and folds Latin accents. These passes, which passages and queries both go
through, add what it lacks, without needing to know the language.
"""

import re
import string
import unicodedata
from itertools import pairwise

_MAX_QUERY_WORDS = 256
_STEM_LETTERS = 5

_CAMEL_CASE = re.compile(r"\b[A-Za-z0-9_]{0,60}?(?:[a-z][A-Z]|[A-Z]{2}[a-z]{2})[A-Za-z0-9_]*")
_WORD_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# Greek and Cyrillic stress, Hebrew and Arabic vowel marks, and joiners: writers may add or omit them.
_OPTIONAL_MARKS = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u0652\u200c\u200d]")
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]+")
_INFLECTED = re.compile(f"[\u0370-\u058f\u10a0-\u10ff]{{{_STEM_LETTERS},}}")
_ARABIC_ARTICLE = re.compile(r"\b(?:[وفبك]?ال|لل)(?=\w\w)")
_COMMON = re.compile(
    r"\b(?:a|an|and|are|as|at|be|but|by|can|could|did|do|does|for|from|how|i|if|in|into|is|it|me|my|of|on"
    r"|or|our|should|that|the|their|then|there|these|they|this|to|was|we|were|what|when|where|which|who|why"
    r"|with|would|you|your)\b"
)
_WORD = re.compile(rf"[^\s{re.escape(string.punctuation)}]+")
_LETTER = re.compile(r"[^\W_]")


def passage_terms(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    parts = [part for name in _CAMEL_CASE.findall(text) for part in _WORD_PART.findall(name)]
    text = " ".join([text, *parts]).casefold()
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", text)))
    text = _ARABIC_ARTICLE.sub("", text)
    stems = [word[:_STEM_LETTERS] for word in _INFLECTED.findall(text)]
    return " ".join([_UNSPACED.sub(_letters_and_pairs, text), *stems])


def query_terms(text: str) -> str:
    """The words to look for, each once. The commonest English ones count only where there are no others."""
    terms = passage_terms(text)
    telling = _COMMON.sub("", terms)
    words = list(dict.fromkeys(_WORD.findall(telling if _LETTER.search(telling) else terms)))
    if len(words) > _MAX_QUERY_WORDS:
        words = words[: _MAX_QUERY_WORDS // 2] + words[-_MAX_QUERY_WORDS // 2 :]
    return " ".join(words)


def _letters_and_pairs(run: re.Match[str]) -> str:
    """A dictionary splits the same name differently in different sentences; overlapping pairs always agree.

    A pair is spelled in hex, or Lance would split it again.
    """
    letters = run[0]
    pairs = (f"{ord(a):x}{ord(b):x}0" for a, b in pairwise(letters))
    return f" {' '.join(letters)} {' '.join(pairs)} "
