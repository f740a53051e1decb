"""One ranking from the evidence of words and of vectors.

Ranks would hide how sure each side is, and let an embedder that does not know the language outvote an exact
match. So the scores themselves are averaged, each on a scale that does not depend on the corpus or the model.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from storage_kit import PassageMatch

_DEVIATIONS = 6  # About the range of a bell curve.
_NEIGHBOUR_SHARE = 0.8
_FLUENT = 2 / 3  # Even in a model's own language, names and jargon are spelled out.
_LEAST_WEIGHT = 0.1


def rank(
    matches: Sequence[PassageMatch], depth: int, familiarity: float = 1, trust: float = 1
) -> list[tuple[float, PassageMatch]]:
    """Score from 0 to 1, best first, the matches of a search that took `depth` passages from each side.

    Vectors count for less when the embedder has little `familiarity` with the query, and words when there is
    little `trust` that they match by more than chance.
    """
    sides = [side for side in (_text_side(matches, depth), _vector_side(matches)) if side]
    if len(sides) < 2:
        return _best_first(zip(sides[0], matches, strict=True)) if sides else []
    text, vector = (_with_neighbours(side, matches) for side in sides)
    vector_weight = min(1, max(familiarity / _FLUENT, _LEAST_WEIGHT))
    text_weight = max(trust, 1 - vector_weight, _LEAST_WEIGHT)
    share = text_weight / (text_weight + vector_weight)
    scores = [b + share * (a - b) for a, b in zip(text, vector, strict=True)]
    ranked = _best_first(zip(scores, matches, strict=True))
    return _best_first(_discount_neighbours(ranked))


def _text_side(matches: Sequence[PassageMatch], depth: int) -> list[float]:
    """BM25 has a true zero, so it is taken as a share of the best."""
    if not (found := [match.text_score for match in matches if match.text_score is not None]):
        return []
    best = max(found) or 1.0
    # A passage that a full list left out scores at most as much as the last one on it.
    unlisted = min(found) if len(found) >= depth else 0.0
    return [(match.text_score or unlisted) / best for match in matches]


def _vector_side(matches: Sequence[PassageMatch]) -> list[float]:
    """Each model has its own band of cosines, so the gap to the best is measured in standard deviations."""
    if not (cosines := [match.similarity for match in matches if match.similarity is not None]):
        return []
    best, mean = max(cosines), sum(cosines) / len(cosines)
    deviation = math.dist(cosines, [mean] * len(cosines)) / math.sqrt(len(cosines))
    span = max(_DEVIATIONS * deviation, best - min(cosines), 1e-3)
    return [1 - (best - cosine) / span for cosine in cosines]


def _with_neighbours(scores: list[float], matches: Sequence[PassageMatch]) -> list[float]:
    """A cut may part a question's words from its answer, so a score moves halfway to a better neighbour's."""
    at = {match[:3]: score for match, score in zip(matches, scores, strict=True)}
    return [
        (score + max(score, at.get((part, group, place - 1), 0), at.get((part, group, place + 1), 0))) / 2
        for score, (part, group, place, *_) in zip(scores, matches, strict=True)
    ]


def _discount_neighbours(ranked: list[tuple[float, PassageMatch]]) -> list[tuple[float, PassageMatch]]:
    """A passage beside a better one shares its title, heading and subject, and so adds less."""
    beside: set[tuple[str, str, int]] = set()
    discounted = []
    for score, match in ranked:
        repeats = match[:3] in beside
        discounted.append((score * _NEIGHBOUR_SHARE if repeats else score, match))
        beside.add((match.partition, match.group, match.position - 1))
        beside.add((match.partition, match.group, match.position + 1))
    return discounted


def _best_first(scored: Iterable[tuple[float, PassageMatch]]) -> list[tuple[float, PassageMatch]]:
    return sorted(scored, key=lambda pair: (-pair[0], pair[1].payload))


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
    """From 0 to 1, how far a match by words is more than chance, given the passages that match best.

    BM25 takes a word that is rare in the corpus for a telling one, and in a small corpus nearly every word is
    rare: "How much vacation can I take?" finds "Take the train". Words add to what vectors know when a
    passage holds several of them, or one that vectors blur: a name, a code, or a word outside the model's
    vocabulary.
    """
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
