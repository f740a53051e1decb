"""Searching a Lance table of passages by words and by vector at once."""

import asyncio
import math
from typing import Any

import numpy as np
from lancedb.query import MatchQuery

from ._filters import has_a_tag, in_view, one_of
from ._protocol import PassageMatch, PassageQuery
from ._terms import query_terms

_COLUMNS = ["partition", "generation", "group", "position", "payload"]
_EVERY_CLUSTER = 65_535
_ROWS_TO_COMPARE = 16_000


async def search_table(table: Any, query: PassageQuery) -> list[PassageMatch]:
    if not query.views or not all(query.tags):
        return []
    searches = []
    if query.text and (terms := query_terms(query.text)):
        searches.append(_by_text(table, query, terms))
    if query.vector is not None:
        searches.append(_by_vector(table, query))
    matches: dict[tuple[object, ...], PassageMatch] = {}
    for rows in await asyncio.gather(*searches, return_exceptions=True):
        if isinstance(rows, BaseException):
            raise rows
        for match in _matches(rows, query):
            matches.setdefault(match[:3], match)
    return list(matches.values())


def vectors_of(rows: Any) -> Any:
    column = rows["vector"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(rows), column.type.list_size)


async def _by_text(table: Any, query: PassageQuery, terms: str) -> Any:
    columns = [*_COLUMNS, "_score", *([] if query.vector is None else ["vector"])]
    return await _visible(
        lambda: table.query().nearest_to_text(MatchQuery(terms, "terms")).select(columns), query
    )


async def _by_vector(table: Any, query: PassageQuery) -> Any:
    # The fewer passages are in view, the more clusters must be opened to meet as many of them.
    size = max(1, sum(view.size for view in query.views))
    probes = _EVERY_CLUSTER
    if size > _ROWS_TO_COMPARE and not query.tags:
        clusters = math.sqrt(await table.count_rows()) / 2
        probes = math.ceil(clusters * max(_ROWS_TO_COMPARE / size, 0.08))
    vector = np.asarray(query.vector, np.float32)

    def search() -> Any:
        nearest = table.query().nearest_to(vector).column("vector").distance_type("cosine")
        return nearest.nprobes(probes).select([*_COLUMNS, "vector", "_distance"])

    return await _visible(search, query)


async def _visible(search: Any, query: PassageQuery) -> Any:
    """Filter by partition, which is indexed. Only a write in progress calls for the slower, exact filter."""
    views = {view.partition: view for view in query.views}
    tags = [has_a_tag(tags) for tags in query.tags]
    rows = (
        await search().where(" AND ".join([one_of("partition", views), *tags])).limit(query.limit).to_arrow()
    )
    found = zip(*(rows[column].to_pylist() for column in ("partition", "generation", "group")), strict=True)
    if all(age <= views[name].generation and group not in views[name].hidden for name, age, group in found):
        return rows
    exact = " OR ".join(f"({in_view(view)})" for view in query.views)
    return await search().where(" AND ".join([f"({exact})", *tags])).limit(query.limit).to_arrow()


def _matches(rows: Any, query: PassageQuery) -> list[PassageMatch]:
    if not len(rows):
        return []
    absent = [None] * len(rows)
    scores = rows["_score"].to_pylist() if "_score" in rows.column_names else absent
    cosines = absent if query.vector is None else (vectors_of(rows) @ np.asarray(query.vector, "f4")).tolist()
    columns = (rows[column].to_pylist() for column in ("partition", "group", "position", "payload"))
    return list(map(PassageMatch, *columns, scores, cosines))
