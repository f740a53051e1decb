"""What a run makes of replies with hosted work: its citations, and its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agents_kit._values.knowledge import KnowledgeHit
from providers_kit import AssistantMessage, HostedResult, Text, Usage, WebSource
from providers_kit._messages import AssistantPart, texts_and_hosted


@dataclass(slots=True)
class WebCitations:
    """Those that the model cites or reads. Some never cite, and then all that it found stands in."""

    _given: set[tuple[str, str]] = field(default_factory=set)
    _found: list[WebSource] = field(default_factory=list)
    _has_cited: bool = False

    def added_by(self, reply: AssistantMessage, *, is_answer: bool) -> list[KnowledgeHit]:
        used: list[WebSource] = []
        for part in reply.content:
            if isinstance(part, Text):
                used += part.sources
                self._has_cited = self._has_cited or bool(part.sources)
            elif isinstance(part, HostedResult):
                (self._found if part.name == "web_search" else used).extend(part.sources)
        hits = [hit for source in used if (hit := self._new_hit(source, score=1))]
        if is_answer and not self._has_cited:
            hits += [hit for source in self._found if (hit := self._new_hit(source, score=0))]
        return hits

    def without_pages(self, citations: list[KnowledgeHit]) -> list[KnowledgeHit]:
        return [hit for hit in citations if (hit.url, hit.text) not in self._given]

    def _new_hit(self, source: WebSource, score: float) -> KnowledgeHit | None:
        """A reader may make a link of any citation, so one with a URL such as `javascript:` is none."""
        url, key = source.url, (source.url, source.quote)
        if key in self._given or not (url.lower().startswith(("http://", "https://")) and url.isprintable()):
            return None
        self._given.add(key)
        return KnowledgeHit(
            source_id=url, url=url, title=source.title, text=source.quote, score=score, collection="web"
        )


def last_words(pieces: Sequence[AssistantMessage]) -> str:
    """The last text of a reply. What comes before a hosted call or a pause is otherwise a remark on it."""
    texts = (item for piece in reversed(pieces) for item in reversed(texts_and_hosted(piece)))
    return next((text for text in texts if isinstance(text, str) and text.strip()), "")


def whole_reply(paused: Sequence[AssistantMessage], last: AssistantMessage) -> AssistantMessage:
    """The pieces of a paused reply as one message, whose text is theirs joined."""
    if not paused:
        return last
    parts: list[AssistantPart] = []
    for piece in paused:
        parts += piece.content
        unpaused = piece.model_copy(update={"stop_reason": "stop"})
        if blank_line := piece.text.removeprefix(unpaused.text):
            parts.append(Text(text=blank_line))
    usages = [piece.usage for piece in (*paused, last) if piece.usage]
    usage = sum(usages, Usage()) if usages else None
    return last.model_copy(update={"content": (*parts, *last.content), "usage": usage})
