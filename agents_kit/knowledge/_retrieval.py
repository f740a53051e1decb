"""Choosing the passages that go before a prompt."""

import re
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from agents_kit._values.knowledge import NOTES, KnowledgeHit, render_passage, render_passages
from agents_kit.knowledge._embedding import shortened
from agents_kit.knowledge._ranking import Ranked, best_first, searched_text, varied
from agents_kit.knowledge._relevance import Landmarks, Topic
from agents_kit.knowledge._search import MAX_QUERY_TOKENS, Findings
from agents_kit.knowledge._small_talk import bare_question, is_chatty, is_only_courtesy
from providers_kit import estimate_tokens
from storage_kit.database._terms import telling_words

_PASSAGES_PER_PROMPT = 6
_LEAST_MARGIN = 0.1
_FLUENT_ENOUGH = 0.8
_FOLLOW_UP_WORDS = 3
_BACK_REFERENCE = r"\b(?:it|its|that|those|they|them)\b"
_ASKING_START = r"(?:wh(?:at|en|ere|ich|o)|how|is|are|can|could|do|does|did|should|must|may|will)\s"
_FOLLOW_UP = re.compile(
    r"(?:^|[,.!] )(?:and|or|but|also|(?:what|how) about|what if|same for)\b"
    rf"|{_BACK_REFERENCE}[^.!?]{{0,80}}\?|^{_ASKING_START}[^.!?]{{0,80}}{_BACK_REFERENCE}"
    r"|^(?:why\b(?! not)|since when|tell me more|any \w+\?)|^那|^为什么|呢[?？]?$",
    re.IGNORECASE,
)
# These ask for the knowledge itself, and share neither words nor meaning with it.
_ABOUT_KNOWLEDGE = re.compile(
    r"\bsummar[iy](?!.{0,20}\b(?:chat|conversation)\b)"
    r"|\b(?:the|this|these|my|attached|uploaded) (?:doc(?:ument)?|file|note|pdf|attachment)s?\b"
    r"|\b(?:know|remember) about me\b|\bwho am i\b|总结|文档",
    re.IGNORECASE,
)
# What is noted of a user bears on any advice, as an allergy does on a recipe.
_FOR_ADVICE = re.compile(
    r"\b(?:suggest|recommend|advise)\b|\b(?:should|shall) i\b"
    r"|^(?:plan|book|order|give me|find me) |推荐|建议",
    re.IGNORECASE,
)
_SENTENCE_START = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")
_LEAST_CHARACTERS = 20


class Retrieval:
    """For one prompt. `earlier` holds the user's messages before it, the latest first."""

    def __init__(
        self,
        search: Callable[[str], Awaitable[Findings]],
        landmarks: Landmarks,
        prompt: str,
        earlier: Sequence[str],
    ) -> None:
        self._search = search
        self._landmarks = landmarks
        self._prompt = _short(prompt)
        self._earlier = earlier
        self._topic = Topic(self._prompt)

    async def passages(self, budget_tokens: int) -> list[KnowledgeHit]:
        """Best first. Rendered, they fit the budget."""
        subject = self._subject() if _follows_up(self._prompt) else ""
        wants_any = bool(_ABOUT_KNOWLEDGE.search(self._prompt))
        if not (subject or wants_any) and is_only_courtesy(self._prompt):
            return []
        found = await self._search(self._prompt)
        wants_any |= self._topic.size > 0 and bool(_FOR_ADVICE.search(self._prompt)) and _has_notes(found)
        bears = bool(found.ranked) if wants_any else await self._bears(found, self._topic)
        # "And how long does it take?" leans on the question before it. "Isn't it lovely?" does not.
        if subject and (bears or not is_chatty(self._prompt)):
            whole = await self._search(query := f"{subject}\n{self._prompt}")
            found = _together(found, whole) if bears else whole
            bears = bears or await self._bears(whole, Topic(query))
        return _fitted(self._leading(found), budget_tokens, self._topic) if bears else []

    def _subject(self) -> str:
        """The question that this one follows, and the one before if that was a follow-up too."""
        asked: list[str] = []
        for text in map(_short, self._earlier):
            if not is_only_courtesy(text):
                asked.insert(0, text)
                if not _follows_up(text):
                    break
        return "\n".join(asked)

    async def _bears(self, found: Findings, topic: Topic) -> bool:
        """Whether any of the best passages is about the prompt."""
        best = [match for _, match in found.ranked[:_PASSAGES_PER_PROMPT]]
        words = [topic.evidence_in(searched_text(match), found.among) for match in best]
        if not best or max(words) > 1 or found.vector is None or found.fluency < _FLUENT_ENOUGH:
            return any(words)
        meaning = await self._landmarks.locate(found.vector, found.embedding)
        return any(
            meaning.admits(m.similarity or 0, held > 0, topic.is_question, found.among)
            for m, held in zip(best, words, strict=True)
        )

    def _leading(self, found: Findings) -> list[KnowledgeHit]:
        """Those of the best with half of the first one's lead over the last, or with the prompt's words."""
        first, last = found.ranked[0].evidence, found.ranked[-1].evidence
        # By words alone, the last that was found is no measure of an unrelated passage.
        lead = first if found.vector is None else first - last
        bar = first - max(lead / 2, _LEAST_MARGIN)
        unanswered = self._topic.words - telling_words(searched_text(found.ranked[0].match))
        strong = {match for evidence, match in found.ranked if evidence >= bar}
        return [
            found.hit(item)
            for item in varied(found.ranked)[:_PASSAGES_PER_PROMPT]
            if item.match in strong or self._has_own_words(searched_text(item.match), unanswered, found.among)
        ]

    def _has_own_words(self, text: str, unanswered: set[str], among: int) -> bool:
        """Whether it holds enough words, and some that the first lacks, as when two things are asked."""
        return bool(unanswered & telling_words(text) and self._topic.evidence_in(text, among))


def _short(text: str) -> str:
    return bare_question(shortened(text.strip(), MAX_QUERY_TOKENS, estimate_tokens))


def _has_notes(found: Findings) -> bool:
    return any(found.heads[match.partition].name == NOTES for _, match in found.ranked[:_PASSAGES_PER_PROMPT])


def _follows_up(prompt: str) -> bool:
    return bool(_FOLLOW_UP.search(prompt)) and Topic(prompt).size <= _FOLLOW_UP_WORDS


def _together(own: Findings, whole: Findings) -> Findings:
    """The mean of two searches' evidence. What one of them did not find counts as much as its last."""
    if not whole.ranked:
        return own
    sides = [({m[:3]: e for e, m in side.ranked}, side.ranked[-1].evidence) for side in (own, whole)]
    matches = {match[:3]: match for _, match in (*whole.ranked, *own.ranked)}
    ranked = [Ranked(sum(side.get(key, last) for side, last in sides) / 2, m) for key, m in matches.items()]
    return replace(own, ranked=best_first(ranked), heads={**own.heads, **whole.heads})


def _fitted(hits: list[KnowledgeHit], budget: int, topic: Topic) -> list[KnowledgeHit]:
    chosen: dict[str, KnowledgeHit] = {}
    for hit in hits:
        cost = _first_cost(hit) if not chosen else estimate_tokens(render_passage(hit)) + 1
        if cost <= budget and hit.text not in chosen:
            chosen[hit.text] = hit
            budget -= cost
        elif not chosen and (cut := _cut(hit, budget, topic)):
            return [cut]
    return list(chosen.values())


def _first_cost(hit: KnowledgeHit) -> int:
    return estimate_tokens(render_passages([hit])) + 1


def _cut(hit: KnowledgeHit, budget: int, topic: Topic) -> KnowledgeHit | None:
    """As much as fits, from the sentence that has most of the prompt's words, or from before it."""
    text = hit.text

    def excerpt(start: int, end: int) -> KnowledgeHit:
        marked = "…" * (start > 0) + text[start:end].strip() + "…" * (end < len(text))
        return hit.model_copy(update={"text": marked})

    def reach(start: int) -> int:
        ends = range(start + 1, len(text) + 1)
        return start + bisect_right(ends, budget, key=lambda end: _first_cost(excerpt(start, end)))

    def words_in(span: tuple[int, int]) -> int:
        return len(topic.words & telling_words(text[slice(*span)]))

    starts = [0, *(found.end() for found in _SENTENCE_START.finditer(text))]
    sentences = zip(starts, [*starts[1:], len(text)], strict=True)
    start, stop = max(sentences, key=words_in)
    if start < (end := reach(start)) < stop:  # Not even that sentence fits.
        width = end - start
        places = [start, *(text.find(" ", at, stop) + 1 or at for at in range(start, stop, width // 4 + 1))]
        # Of those that hold as many words the last, since an answer tends to follow the words that name it.
        best = max(((at, at + width) for at in reversed(places)), key=words_in)
        start = best[0] if words_in(best) else start
    for earlier in reversed([at for at in starts if at < start]):
        if _first_cost(excerpt(earlier, len(text))) <= budget:
            start = earlier
    end = reach(start)
    if end < len(text) and (space := text.rfind(" ", (start + end) // 2, end + 1)) > 0:
        end = space  # Half of a number or a name would mislead.
    return excerpt(start, end) if end - start >= min(_LEAST_CHARACTERS, len(text) - start) else None
