"""Searching a Lance table of passages by words and by vector at once, and conditions in Lance's SQL."""

import asyncio
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from lancedb.query import MatchQuery

from storage_kit.database._protocol import PartitionView, Passage, PassageMatch, PassageQuery
from storage_kit.database._terms import query_terms

CLUSTER_ROWS = 512
_CLUSTERS_TO_OPEN = 24
_EVERY_CLUSTER = 65_535
_SHARE_WORTH_NO_FILTER = 0.75


def record_of(passage: Passage) -> str:
    """All that a match needs, in one column, since a search pays for each column that it fetches."""
    fields = (passage.partition, passage.generation, passage.group, passage.position, passage.payload)
    return "\n".join(map(str, fields))


def vectors_of(rows: Any) -> Any:
    column = rows["vector"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(rows), column.type.list_size)


class TableSearch:
    """One search."""

    def __init__(self, table: Any, query: PassageQuery) -> None:
        self._table = table
        self._query = query
        self._views = {view.partition: view for view in query.views}
        self._vector = None if query.vector is None else np.asarray(query.vector, np.float32)
        self._columns = ["record"] if query.vector is None else ["record", "vector"]

    async def run(self) -> list[PassageMatch]:
        query = self._query
        if not query.views or not all(query.tags):
            return []
        size = max(1, sum(view.size for view in query.views))
        share = 0 if query.tags else min(1, size / max(1, await self._table.count_rows()))
        sides = []
        if query.text and (terms := query_terms(query.text)):
            sides.append(self._best(lambda: self._by_text(terms), share))
        if self._vector is not None:
            sides.append(self._best(lambda: self._by_vector(share), share))
        matches: dict[tuple[object, ...], PassageMatch] = {}
        for side in await asyncio.gather(*sides, return_exceptions=True):
            if isinstance(side, BaseException):
                raise side
            for match in side:
                matches.setdefault(match[:3], match)
        return list(matches.values())

    def _by_text(self, terms: str) -> Any:
        return (
            self._table.query().nearest_to_text(MatchQuery(terms, "terms")).select([*self._columns, "_score"])
        )

    def _by_vector(self, share: float) -> Any:
        # The less of the table is in view, the more clusters must be opened to meet as many passages.
        probes = min(_EVERY_CLUSTER, math.ceil(_CLUSTERS_TO_OPEN / share)) if share else _EVERY_CLUSTER
        nearest = self._table.query().nearest_to(self._vector).column("vector").distance_type("cosine")
        return nearest.nprobes(probes).select([*self._columns, "_distance"])

    async def _best(self, search: Callable[[], Any], share: float) -> list[PassageMatch]:
        """The exact filter is slow, so a looser one goes first, and does unless it lets in too much."""
        limit, tags = self._query.limit, [_has_a_tag(tags) for tags in self._query.tags]
        if share >= _SHARE_WORTH_NO_FILTER:
            loose, asked = search(), limit + math.ceil(3 * limit * (1 - share)) + 1
        else:
            loose, asked = search().where(" AND ".join([one_of("partition", self._views), *tags])), limit
        rows = await loose.limit(asked).to_arrow()
        matches = self._in_view(rows)
        if len(matches) >= limit or len(rows) < asked:
            return matches[:limit]
        views = " OR ".join(f"({in_view(view)})" for view in self._query.views)
        return self._in_view(
            await search().where(" AND ".join([f"({views})", *tags])).limit(limit).to_arrow()
        )

    def _in_view(self, rows: Any) -> list[PassageMatch]:
        if not len(rows):
            return []
        absent = [None] * len(rows)
        scores = rows["_score"].to_pylist() if "_score" in rows.column_names else absent
        cosines = absent if self._vector is None else (vectors_of(rows) * self._vector).sum(axis=1).tolist()
        matches = []
        for record, score, cosine in zip(rows["record"].to_pylist(), scores, cosines, strict=True):
            partition, generation, group, position, payload = record.split("\n", 4)
            view = self._views.get(partition)
            if view and int(generation) <= view.generation and group not in view.hidden:
                matches.append(PassageMatch(partition, group, int(position), payload, score, cosine))
        return matches


def one_of(column: str, texts: Iterable[str]) -> str:
    return f"`{column}` IN ({_literals(texts)})"


def _has_a_tag(tags: Iterable[str]) -> str:
    return f"array_has_any(tags, [{_literals(tags)}])"


def in_view(view: PartitionView) -> str:
    condition = f"{one_of('partition', [view.partition])} AND generation <= {view.generation:d}"
    return f"{condition} AND NOT {one_of('group', view.hidden)}" if view.hidden else condition


def _literals(texts: Iterable[str]) -> str:
    return ", ".join("'" + text.replace("'", "''") + "'" for text in texts)
