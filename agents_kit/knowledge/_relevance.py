"""Whether a passage bears on a prompt. A search always has a best result, so its ranking cannot tell."""

import asyncio
import math
import re
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from agents_kit.knowledge._embedding import SMALLEST_BATCH, Embedding
from agents_kit.knowledge._ranking import closeness, codes_in
from agents_kit.knowledge._small_talk import EXAMPLES, OCCASIONS, is_chatty, without_small_talk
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
# Leads in `closeness` over an unrelated passage. With the default model, 0.3 is a cosine of about 0.3.
_RELATED, _SYNONYMOUS, _UNMISTAKABLE = 0.2, 0.25, 0.9
_SMALL_TALK, _BY_CHANCE = 0.25, 0.045
# How much of the lead of the nearest small talk a passage needs.
_SHARE_FOR_QUESTIONS, _SHARE_WITH_A_WORD = 0.6, 0.75
_PASSAGES_PER_WORD = 32
_NAME = re.compile(r"(?<=[a-z] )[A-Z]\w+")
_CJK = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]")
_ASKING = re.compile(
    r"[?？؟]|^(?:and|wh(?:at|en|ere|ich|o|y)|how)\b|\b(?:about|need|want|please|explain|describe|show|find|list)\b"
    "|请|怎么|如何|什么|多少|多久|哪",
    re.IGNORECASE,
)


class Topic:
    """The words of a prompt that say what it is about."""

    def __init__(self, prompt: str) -> None:
        text, asks = without_small_talk(prompt), bool(_ASKING.search(prompt))
        self.words = telling_words(text)
        self.size = len(telling_words(_CJK.sub(" ", text))) + math.ceil(len(_CJK.findall(text)) / 2)
        """The number of words. A Chinese one has two characters or so."""
        self.is_question = asks and not is_chatty(prompt)
        names = [*codes_in(text), *(_NAME.findall(prompt) if self.is_question else ())]
        self._names = [words for name in names if (words := telling_words(name))]
        self._enough = math.ceil(self.size / 2) if self.is_question else self.size // 2 + 1
        are_keywords = text == prompt and len(self.words) >= len(prompt.split())
        self._is_remark = not (asks or are_keywords or _NAME.search(text))  # Such as "I'm starving".
        if self._is_remark:
            self._enough = max(self._enough, 2)

    def evidence_in(self, passage: str, among: int) -> int:
        """How many of the words a passage holds, or 0 if one `among` so many could hold them by chance.

        A code, or a name that is asked about, is never chance, and counts double.
        """
        held = self.words & telling_words(passage)
        if any(name <= held for name in self._names):
            return len(held) + 1
        if self._is_remark and held <= OCCASIONS:
            return 0
        beyond_chance = math.ceil(math.log(among + 1, _PASSAGES_PER_WORD))
        return len(held) if len(held) >= min(self._enough, beyond_chance) else 0


class Meaning(NamedTuple):
    """Where a prompt's vector lies, on its embedder's own scale."""

    unrelated: float
    """Its closeness to a passage that is beside the point."""
    small_talk: float
    """The lead of the nearest line of small talk over the usual one."""
    knows_synonyms: bool

    def admits(self, cosine: float, holds_a_word: bool, is_question: bool, among: int) -> bool:
        lead = closeness(cosine) - self.unrelated
        if not self.knows_synonyms:  # It is likely to count shared words, even empty ones.
            return holds_a_word or lead >= max(_UNMISTAKABLE, self.small_talk)
        to_beat = self.small_talk * (_SHARE_FOR_QUESTIONS if is_question else 1)
        if holds_a_word:
            return self.small_talk < _SMALL_TALK or lead >= to_beat * _SHARE_WITH_A_WORD
        # The best of many passages lies nearer by chance than the best of a few.
        return lead >= max(_RELATED, _BY_CHANCE * math.log(5 * among), to_beat)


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
                batches = (texts[at : at + SMALLEST_BATCH] for at in range(0, len(texts), SMALLEST_BATCH))
                self._vectors[key] = [
                    v for batch in batches for v in await embedding.embed(batch, len(vector))
                ]
        first, second, *others = np.asarray(self._vectors[key])
        unrelated, talk = np.array(others[: len(_UNRELATED)]), np.array(others[len(_UNRELATED) :])
        to_talk = [closeness(cosine) for cosine in talk @ vector]
        to_passage = closeness(median(unrelated @ vector))
        return Meaning(
            # Some models put all short remarks near each other, and a passage may be one.
            unrelated=max(to_passage, (to_passage + median(to_talk)) / 2),
            small_talk=max(to_talk) - median(to_talk),
            knows_synonyms=closeness(first @ second) - closeness(median(unrelated @ first)) >= _SYNONYMOUS,
        )
