"""How far a match by words is more than chance.

BM25 takes a word that is rare in the corpus for a telling one, and in a small corpus nearly every word is
rare: "How much vacation can I take?" finds "Take the train". Words add to what vectors know when a passage
holds several of them, or one that vectors blur: a name, a code, or a word outside the model's vocabulary.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable

_FUNCTION_WORD = re.compile(
    r"a|about|am|an|and|any|anyone|anything|are|as|at|be|been|being|but|by|can|could|did|do|does|for|from|get"
    r"|got|had|has|have|having|he|her|hers|him|his|how|i|if|in|into|is|it|its|just|may|me|might|mine|must|my"
    r"|myself|of|on|or|our|ours|please|shall|she|should|so|some|someone|something|such|than|that|the|their"
    r"|them|then|there|these|they|this|those|to|too|us|very|was|we|were|what|when|where|which|who|whom|whose"
    r"|why|will|with|would|you|your|yours"
)
_CONTRACTION = re.compile(r"\b\w+n['\u2019]t\b|(?<=\w)['\u2019](?:s|m|d|ll|re|ve)\b")
_WORD = re.compile(r"[^\W_]+")
# With a digit, an underscore or a capital inside it, or with a capital in the middle of a sentence.
_NAME = re.compile(r"\b\w*(?:[\d_]|\B[A-Z])\w*|(?<=[\w,] )[A-Z]\w+")
_ENDING = re.compile(r"(?<=...)(?:ing|ion|ed|es|ly|e|s|y)$")
_SHORT = 3


def trust_in_words(query: str, passages: Iterable[str], count_tokens: Callable[[str], int]) -> float:
    """From 0 to 1, given the passages that match the query's words best."""
    query = _CONTRACTION.sub("", query)
    words = {word for word in _WORD.findall(query.lower()) if not _FUNCTION_WORD.fullmatch(word)}
    # Only for English is it known here which words are empty and which are forms of one another.
    if len(words) < 2 or not all(map(str.isascii, words)):
        return 1.0
    held = [_held(words, passage) for passage in passages]
    found = set[str]().union(*held)
    names = _WORD.findall(" ".join(_NAME.findall(query)).lower())
    one_token = count_tokens("a")
    if found.intersection(names) or any(count_tokens(word) > one_token for word in found):
        return 1.0
    # Any passage that was found holds one word, so the evidence begins with the second.
    return max(0, max(map(len, held), default=0) - 1) / (len(words) - 1)


def _held(words: set[str], passage: str) -> set[str]:
    """Roughly as the index matches: in any form, without accents, and as part of a longer name."""
    plain = unicodedata.normalize("NFKD", passage.casefold()).encode("ascii", "ignore").decode()
    text = " ".join(["", *_WORD.findall(plain)])
    stems = {word: _ENDING.sub("", word) for word in words}
    return {word for word, stem in stems.items() if (stem if len(stem) > _SHORT else f" {stem}") in text}
