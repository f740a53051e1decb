"""Whether a passage bears on a prompt. A search always has a best result, so its ranking cannot tell."""

import asyncio
import math
import re
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from agents_kit.knowledge._embedding import Embedding
from agents_kit.knowledge._ranking import closeness
from agents_kit.knowledge._small_talk import EXAMPLES, without_small_talk
from storage_kit.database._terms import telling_words

# Sentences on subjects far apart, whose median is a model's cosine for a passage that is beside the point.
_UNRELATED = (
    "The glacier retreated by four metres a year, and left a ridge of gravel across the valley.",
    "Tighten the two bolts on the rear axle, then check the tension of the chain.",
    "The second movement is in D minor, and opens with a solo for the oboe.",
    "A tenant may end the lease with three months' written notice.",
    "Knead the dough for ten minutes and leave it to rise under a cloth.",
    "The function returns a sorted copy of the list and raises an error if it is empty.",
    "After the siege, the duke ceded both provinces to his cousin.",
    "The enzyme breaks down starch, and works best in a slightly acid solution.",
    "Exports of timber fell in the third quarter, while the price of copper rose.",
)
_SAME_IN_OTHER_WORDS = ("Physicians treat sick children.", "A doctor cures an ill kid.")
# Leads in `closeness` over an unrelated passage. With the default model, 0.3 is a cosine of about 0.27.
_RELATED = 0.3
_SMALL_TALK = 0.35
_PASSAGES_PER_WORD = 32
_CODE = re.compile(r"(?<![\w.:-])(?=[\w-]{3})(?:[\w-]*[\d_][\w-]*|[A-Za-z]*[a-z][A-Z][a-z]\w*)", re.ASCII)
_QUANTITY = re.compile(r"\d{1,2}[a-z]{1,3}|\d0+")


class Topic:
    """The words of a prompt that say what it is about."""

    def __init__(self, prompt: str) -> None:
        text = without_small_talk(prompt)
        self.words = telling_words(text)
        codes = (code for code in dict.fromkeys(_CODE.findall(text)) if not _QUANTITY.fullmatch(code))
        self._codes = [words for code in codes if (words := telling_words(code))]

    def evidence_in(self, passage: str, among: int) -> int:
        """How many of the words a passage holds, or 0 if one `among` so many could hold them by chance.

        A code or an identifier is never chance, and counts double.
        """
        held = self.words & telling_words(passage)
        if any(code <= held for code in self._codes):
            return len(held) + 1
        needed = min(len(self.words) // 2 + 1, math.ceil(math.log(among + 1, _PASSAGES_PER_WORD)))
        return len(held) if len(held) >= needed else 0


class Meaning(NamedTuple):
    """Where a prompt's vector lies, on its embedder's own scale."""

    unrelated: float
    """Its closeness to a passage that is beside the point."""
    small_talk: float
    """The lead of the nearest line of small talk over the usual one."""
    knows_synonyms: bool

    def admits(self, cosine: float, holds_a_word: bool) -> bool:
        lead = closeness(cosine) - self.unrelated
        if not self.knows_synonyms:  # It is likely to count shared words, even empty ones.
            return holds_a_word or lead >= max(3 * _RELATED, self.small_talk)
        if holds_a_word:
            return self.small_talk < _SMALL_TALK or lead >= self.small_talk / 2
        return lead >= max(_RELATED, self.small_talk * 3 / 4)


class Landmarks:
    """Fixed sentences, embedded once when first needed, that show what a model's cosines mean."""

    def __init__(self) -> None:
        self._vectors: dict[tuple[str | None, int], list[Sequence[float]]] = {}
        self._filling = asyncio.Lock()

    async def locate(self, vector: Sequence[float], embedding: Embedding) -> Meaning:
        import numpy as np

        async with self._filling:
            if (key := (embedding.variant, len(vector))) not in self._vectors:
                texts = [*_SAME_IN_OTHER_WORDS, *_UNRELATED, *EXAMPLES]
                self._vectors[key] = await embedding.embed(texts, len(vector))
        first, second, *others = np.asarray(self._vectors[key])
        unrelated, talk = np.array(others[: len(_UNRELATED)]), np.array(others[len(_UNRELATED) :])
        to_talk = [closeness(cosine) for cosine in talk @ vector]
        return Meaning(
            unrelated=closeness(median(unrelated @ vector)),
            small_talk=max(to_talk) - median(to_talk),
            knows_synonyms=closeness(first @ second) - closeness(median(unrelated @ first)) >= _RELATED,
        )
