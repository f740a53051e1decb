"""One ranking from the evidence of words and of vectors.

Ranks would hide how sure each side is, and let an embedder that does not know the language outvote an exact
match. So the scores themselves are averaged, each on a scale that does not depend on the corpus or the model.
"""

import math
from collections.abc import Iterable, Sequence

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
