"""The pages that hosted tools gave a run, as its citations."""

from dataclasses import dataclass, field

from agents_kit._values.knowledge import KnowledgeHit
from providers_kit import AssistantMessage, HostedResult, Text, WebSource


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

    def _new_hit(self, source: WebSource, score: float) -> KnowledgeHit | None:
        """A reader may make a link of any citation, so one with a URL such as `javascript:` is none."""
        url, key = source.url, (source.url, source.quote)
        if key in self._given or not (url.lower().startswith(("http://", "https://")) and url.isprintable()):
            return None
        self._given.add(key)
        return KnowledgeHit(
            source_id=url, url=url, title=source.title, text=source.quote, score=score, collection="web"
        )


def last_words(reply: AssistantMessage) -> str:
    """Its text after its hosted calls. What comes before those is a remark on them."""
    texts: list[str] = []
    for part in reply.content:
        if isinstance(part, HostedResult):
            texts.clear()
        elif isinstance(part, Text):
            texts.append(part.text)
    return "".join(texts)
