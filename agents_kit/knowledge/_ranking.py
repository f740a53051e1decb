"""One ranking from the evidence of words and of vectors.

Ranks would hide how sure each side is, so evidence is added. That of a vector is the logarithm of its
distance from the query, in which a model's band of cosines is only a constant, and a near paraphrase stands
far above a passage on the same subject. That of words is their BM25 score. So words decide where no vector
is close, as for a name, and barely disturb one that is.
"""

import json
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from storage_kit import PassageMatch

_PER_BM25 = 0.04
_FOR_BEST_WORDS = 0.15
# Among a few passages, even a keyword that only one holds has a low BM25 score.
_LEAST_FOR_KEYWORDS, _MOST_KEYWORDS = 0.35, 2
_LEAST_DISTANCE = 1e-6
_FLUENT = 2 / 3  # Even in a model's own language, names and jargon are spelled out.
_LEAST_FLUENCY = 0.001  # Enough to order what words cannot.
_REPEAT_SHARE = 2 / 3
_CODE = re.compile(
    r"(?<![\w-])(?<!\d[.,:])(?=\w[\w-]{2})(?:[\w-]*[\d_][\w-]*|[A-Za-z]*[a-z][A-Z][a-z]\w*)", re.ASCII
)
# Such as 5pm, 30-day, 200 and 2026.
_QUANTITY = re.compile(r"\d{1,2}(?:[a-z]{1,3}|(?:-[a-z]+)+)|\d0+|(?:19|20)\d\d")
_MAX_CODES = 8


class Ranked(NamedTuple):
    evidence: float
    match: PassageMatch


def closeness(cosine: float) -> float:
    return -math.log(max(1 - cosine, _LEAST_DISTANCE))


def fluency(familiarity: float) -> float:
    """How much vectors count, given the share of a query that their model can read."""
    return min(1, max(familiarity / _FLUENT, _LEAST_FLUENCY))


def rank(matches: Sequence[PassageMatch], query: str, depth: int, vector_weight: float) -> list[Ranked]:
    """Best first, the matches of a search that took `depth` passages from each side."""
    sides = zip(_by_words(matches, query, depth), _by_vectors(matches, query), matches, strict=True)
    return best_first([Ranked(words + vector_weight * vector, match) for words, vector, match in sides])


def evidence_of_vectors(matches: Sequence[PassageMatch], query: str, vector_weight: float) -> list[float]:
    """The part of each match's evidence that `rank` takes from its vector. The rest is from its words."""
    return [vector_weight * vector for vector in _by_vectors(matches, query)]


def _by_words(matches: Sequence[PassageMatch], query: str, depth: int) -> list[float]:
    scores = [match.text_score for match in matches if match.text_score]
    best = max(scores, default=1)
    least = _LEAST_FOR_KEYWORDS if len(query.split()) <= _MOST_KEYWORDS else 0
    weight = max(_FOR_BEST_WORDS + _PER_BM25 * best, least) / best
    # A passage that a full list left out scores at most as much as the last one on it.
    unlisted = min(scores) if len(scores) >= depth else 0.0
    return [weight * (match.text_score or unlisted) for match in matches]


def _by_vectors(matches: Sequence[PassageMatch], query: str) -> list[float]:
    """No model tells order 48213 from 48231, so the nearest passage with a code counts as nearest of all."""
    evidence = [closeness(match.similarity or 0) for match in matches]
    codes = codes_in(query)
    texts = {at: searched_text(m).lower() for at, m in enumerate(matches) if codes and m.text_score}
    for code in codes:
        whole = re.compile(rf"(?<![a-z0-9]){re.escape(code.lower())}(?![a-z0-9])")
        if holders := [at for at, text in texts.items() if code.lower() in text and whole.search(text)]:
            lift = max(evidence) - max(evidence[at] for at in holders)
            for at in holders:
                evidence[at] += lift
    return evidence


def codes_in(query: str) -> list[str]:
    """Its first identifiers, such as E-417, 48213, max_tokens and getUser."""
    return [code for code in dict.fromkeys(_CODE.findall(query)) if not _QUANTITY.fullmatch(code)][
        :_MAX_CODES
    ]


def searched_text(match: PassageMatch) -> str:
    *fields, _metadata = json.loads(match.payload)
    return " ".join(filter(None, fields))


def varied(ranked: Sequence[Ranked]) -> list[Ranked]:
    """A source's further passages add less than its best, so they keep a part of their lead over the last."""
    seen: set[tuple[str, str]] = set()
    lowered = []
    for evidence, match in ranked:
        loss = (1 - _REPEAT_SHARE) * (evidence - ranked[-1].evidence) if match[:2] in seen else 0
        lowered.append(Ranked(evidence - loss, match))
        seen.add(match[:2])
    return best_first(lowered)


def best_first(ranked: Sequence[Ranked]) -> list[Ranked]:
    return sorted(ranked, key=lambda item: (-item.evidence, item.match.payload))


def score_of(evidence: float) -> float:
    """From 0 to 1. For a vector alone it is the cosine, and words take it nearer to 1."""
    return max(0.0, 1 - math.exp(-evidence))
