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
_FUNCTION_WORDS = (
    "a|about|am|an|and|any|anybody|anyone|anything|are|as|at|be|been|being|but|by|can|could|did|do|does|for"
    "|from|get|got|had|has|have|having|he|her|hers|him|his|how|i|if|in|into|is|it|its|just|know|many|me|might"
    "|much|must|my|myself|need|of|on|or|our|ours|please|shall|she|should|so|some|someone|something|such"
    "|take|tell|than|that|the|their|them|then|there|these|they|this|those|to|too|us|very|want|was|we|were"
    "|what|when|where|which|who|whom|whose|why|with|would|you|your|yours|yourself"
)
_CONTRACTION = r"\b[a-z]{2,6}n['\u2019]t\b|(?<=\w)['\u2019](?:s|m|d|ll|re|ve)\b"
_COMMON = re.compile(rf"{_CONTRACTION}|\b(?:{_FUNCTION_WORDS})\b")
_SIGNED = re.compile(
    r"(?<![\w.])\.[a-z]{2,12}\b"  # .NET, .env
    r"|\b[a-z]{1,12}\+\+(?![a-z+])"  # C++, C++17
    r"|\b[a-z]{1,2}[#+*](?![a-z#+*])"  # C#, A+, A*
    r"|\b[a-z]{1,2}[&/][a-z]{1,2}\b(?![#+])"  # R&D, I/O
    r"|\b[cf]\b",  # C itself, which C++ is not.
    re.IGNORECASE | re.ASCII,
)
_DOT_NET = re.compile(r"(?<=\w)\.NET\b")
# IT, US, WHO and vitamin A, unless the word beside them is in capitals too.
_CAPITALS = re.compile(r"(?<![A-Z]{2} )\b(?:[A-Z]{2,3}|(?<=[a-z] )A)\b(?! [A-Z]{2})")
_WORD = re.compile(rf"[^\s{re.escape(string.punctuation)}]+")
_MARK = re.compile(r"[^\w\x00-\x7f]")
_THAI_AND_KIN = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{2,}")
_ENDING = re.compile(
    r"(?<=...)(?:(?<=([b-gmnprt]))\1)?(?:ations?|ings?|ions?|ments?|ie[sd]|e[sd]?|ly|(?<!s)s|y)$"
)
_LETTER = re.compile(r"[^\W_]")


def passage_terms(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    parts = [part for name in _CAMEL_CASE.findall(text) for part in _WORD_PART.findall(name)]
    text = " ".join([text, *parts, *_short_names(text)]).casefold()
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", text)))
    text = _ARABIC_ARTICLE.sub("", text)
    stems = [word[:_STEM_LETTERS] for word in _INFLECTED.findall(text)]
    return " ".join([_UNSPACED.sub(_letters_and_pairs, text), *stems])


def query_terms(text: str) -> str:
    """The words to look for, each once. The commonest English ones count only where there are no others."""
    terms = passage_terms(text)
    telling = " ".join([_COMMON.sub("", terms), *map(str.lower, _capitals(text))])
    words = list(dict.fromkeys(_WORD.findall(telling if _LETTER.search(telling) else terms)))
    if len(words) > _MAX_QUERY_WORDS:
        words = words[: _MAX_QUERY_WORDS // 2] + words[-_MAX_QUERY_WORDS // 2 :]
    return " ".join(words)


def telling_words(text: str) -> set[str]:
    """The words that say what a text is about, roughly as an index matches them, to compare without one."""
    terms = in_pairs(_COMMON.sub(" ", passage_terms(text)))
    words = (word for word in _WORD.findall(_MARK.sub(_unless_part_of_word, terms)) if len(word) > 1)
    return {_ENDING.sub("", word) if word.isalpha() else word for word in words}


def _unless_part_of_word(found: re.Match[str]) -> str:
    return found[0] if unicodedata.category(found[0])[0] == "M" else " "


def in_pairs(terms: str) -> str:
    """Thai and its kin put no space between words, and one letter alone says too little."""
    return _THAI_AND_KIN.sub(lambda run: f" {' '.join(a + b for a, b in pairwise(run[0]))} ", terms)


def _short_names(text: str) -> list[str]:
    """A second spelling, in hex, of names that splitting or folding would take for other words.

    The plain one stays, so these names are still found in passages that were indexed without the second.
    """
    signed = [name.lower() for name in _SIGNED.findall(text) + _DOT_NET.findall(text)]
    return [f"0{name.encode().hex()}0" for name in signed + _capitals(text)]


def _capitals(text: str) -> list[str]:
    return [name for name in _CAPITALS.findall(text) if _COMMON.fullmatch(name.lower())]


def _letters_and_pairs(run: re.Match[str]) -> str:
    """A dictionary splits the same name differently in different sentences; overlapping pairs always agree.

    A pair is spelled in hex, or Lance would split it again.
    """
    letters = run[0]
    pairs = (f"{ord(a):x}{ord(b):x}0" for a, b in pairwise(letters))
    return f" {' '.join(letters)} {' '.join(pairs)} "
