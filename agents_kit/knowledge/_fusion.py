"""One ranking from the evidence of words and of vectors."""

from collections.abc import Sequence

from storage_kit import PassageMatch


def fuse(matches: Sequence[PassageMatch], depth: int) -> list[float]:
    """A score for each match."""
    texts = [m.text_score for m in matches if m.text_score is not None]
    best, floor = max(texts, default=1), min(texts) if len(texts) >= depth else 0
    top = max((m.similarity or 0) for m in matches) + 1
    return [0.3 * (m.text_score or floor) / best + 0.7 * ((m.similarity or 0) + 1) / top for m in matches]
