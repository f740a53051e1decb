"""Putting a metadata filter in an index's terms.

An index knows only tags, each the digest of a key and a value. That is enough where a filter names the values
that it wants. For a range or `$ne`, the collection's manifest tells which sources pass.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from _kit_core.errors import InvalidInputError
from _kit_core.threads import Threads
from _kit_core.values import digest
from agents_kit._store.catalog import Catalog, Head, SourceRecord
from agents_kit._values.filters import Condition, canonical, items_of, unknown_operator
from storage_kit import PartitionView

_MOST_TAGS = 256
"""Databases compare each passage with each tag, but look hidden groups up in a set."""
_SOURCES_KEPT = 200_000
_MANIFESTS_KEPT = 256


def tags_of(metadata: Mapping[str, Any]) -> list[str]:
    return [digest(key, canonical(item)) for key, value in metadata.items() for item in items_of(value)]


class Narrowed(NamedTuple):
    """The parts of a `PassageQuery` that say which passages it may find."""

    views: list[PartitionView]
    tags: list[list[str]]


class _Holders(NamedTuple):
    item: Any
    groups: list[str]


class _Manifest:
    """The sources of a collection by their metadata. Building and asking it block."""

    def __init__(self, sources: Iterable[SourceRecord]) -> None:
        self.passages: dict[str, int] = {}
        values: defaultdict[str, dict[str, _Holders]] = defaultdict(dict)
        for source in sources:
            group = source.group
            self.passages[group] = source.passages
            for key, value in source.metadata.items():
                of_key = values[key]
                for item in items_of(value):
                    of_key.setdefault(canonical(item), _Holders(item, [])).groups.append(group)
        self.values = dict(values)

    def wanted(self, condition: Condition) -> set[str]:
        values = self.values.get(condition.key, {})
        return {text for text, holders in values.items() if condition.wants(text, holders.item)}

    def holding(self, key: str, texts: Iterable[str | None]) -> set[str]:
        values = self.values.get(key, {})
        return {group for text in texts if text in values for group in values[text].groups}


class Filters:
    """Keeps the manifests that filters needed lately."""

    def __init__(self, catalog: Catalog, threads: Threads) -> None:
        self._catalog = catalog
        self._threads = threads
        self._kept: OrderedDict[str, tuple[int, _Manifest]] = OrderedDict()

    async def check_keys(self, metadata: Mapping[str, Any], heads: Sequence[Head]) -> None:
        """A key such as `$type` is a key if some source has it. One such as `$or` is a mistake."""
        for key in (key for key in metadata if key.startswith("$")):
            if not any([key in (await self._manifest(head)).values for head in heads]):
                raise InvalidInputError(f"Invalid metadata filter: {unknown_operator(key)}.")

    async def narrow(self, metadata: Mapping[str, Any], heads: Sequence[Head]) -> Narrowed:
        conditions = [Condition(key, given) for key, given in metadata.items()]
        if all(condition.names_all_it_wants for condition in conditions):
            tags = [_tags(condition.key, condition.choices or ()) for condition in conditions]
            return Narrowed([head.view for head in heads], tags)
        manifests = [await self._manifest(head) for head in heads]
        return await self._threads.run(_narrowed, conditions, heads, manifests)

    async def _manifest(self, head: Head) -> _Manifest:
        """It may be newer than the head. A search starts again if any source was replaced meanwhile."""
        generation, manifest = self._kept.get(head.partition, (None, None))
        if manifest is None or generation != head.generation:
            manifest = await self._threads.run(_Manifest, (await self._catalog.sources(head)).values())
            self._kept[head.partition] = head.generation, manifest
            self._kept.move_to_end(head.partition)
            self._forget_oldest()
        else:
            self._kept.move_to_end(head.partition)
        return manifest

    def _forget_oldest(self) -> None:
        sources = sum(len(manifest.passages) for _, manifest in self._kept.values())
        while len(self._kept) > (1 if sources > _SOURCES_KEPT else _MANIFESTS_KEPT):
            _, (_, oldest) = self._kept.popitem(last=False)
            sources -= len(oldest.passages)


def _narrowed(conditions: list[Condition], heads: Sequence[Head], manifests: list[_Manifest]) -> Narrowed:
    """Tags do what few of them can. Sources that have those tags and still fail are hidden one by one."""
    wanted = {
        condition.key: set().union(*(manifest.wanted(condition) for manifest in manifests))
        for condition in conditions
        if condition.needs_a_value
    }
    tagged = {key: texts for key, texts in wanted.items() if len(texts) <= _MOST_TAGS}
    views = []
    for head, manifest in zip(heads, manifests, strict=True):
        holders = {key: manifest.holding(key, texts) for key, texts in wanted.items()}
        let_in = set(manifest.passages).intersection(*(holders[key] for key in tagged))
        unwanted = (manifest.holding(condition.key, [condition.unwanted]) for condition in conditions)
        if passing := let_in.intersection(*holders.values()).difference(*unwanted):
            size = sum(manifest.passages[group] for group in passing)
            views.append(replace(head.view, hidden=head.view.hidden | (let_in - passing), size=size))
    return Narrowed(views, [_tags(key, texts) for key, texts in tagged.items()])


def _tags(key: str, texts: Iterable[str]) -> list[str]:
    return [digest(key, text) for text in texts]
