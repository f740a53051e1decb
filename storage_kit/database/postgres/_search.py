"""Searching a PostgreSQL table of passages by words and by vector.

Words are ranked by BM25, since PostgreSQL's own `ts_rank` does not know which words are rare.
"""

import heapq
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from storage_kit.database._protocol import PartitionView, PassageMatch, PassageQuery
from storage_kit.database._terms import query_terms
from storage_kit.database.postgres._extension import Vector, Version
from storage_kit.database.postgres._graphs import EXACT_SEARCH_ROWS, Graphs
from storage_kit.database.postgres._table import IN_VIEW, WHOLE_PARTITION, Table, digest_key, view_arguments
from storage_kit.database.postgres._words import as_text, number_of, numbered_words, split_words, within

_K1, _B = 1.2, 0.75
_COUNTED_ROWS = 2048
_SAMPLE_ROWS = 512
_SAMPLE_HITS = 32
"""In a view too large to count in, a word that its sample holds this often is taken to be that common."""
_FIRST_CANDIDATES = 2000

# Digests are hashes, so the first in their order are a fair sample. `width_bucket` is a binary search.
_STATISTICS = f"""
WITH sample AS MATERIALIZED (
    SELECT words, length FROM {{table}} WHERE digest >= %(first)b AND digest < %(last)b AND {IN_VIEW}
    ORDER BY digest LIMIT {_SAMPLE_ROWS}
), whole AS MATERIALIZED (
    SELECT count(*) AS sampled, coalesce(avg(length), 0)::float8 AS length,
        CASE WHEN count(*) < {_SAMPLE_ROWS} THEN count(*) ELSE greatest(count(*), %(size)s) END AS size
    FROM sample
)
SELECT size, length, ARRAY(
    SELECT coalesce(
        (
            SELECT count(*) * size / greatest(sampled, 1) FROM sample
            WHERE size > {_COUNTED_ROWS} AND words[width_bucket(word, words)] = word
            HAVING count(*) >= {_SAMPLE_HITS}
        ),
        (SELECT count(*) FROM {{table}} WHERE words @> ARRAY[word] AND {IN_VIEW})
    ) FROM unnest(%(words)b::bigint[]) WITH ORDINALITY AS asked (word, place) ORDER BY place
) FROM whole
"""
_BY_WORDS = f"""
SELECT partition, "group", position, payload, score, {{similarity}} FROM (
    SELECT partition, "group", position, payload, vector, (
        SELECT sum(
            weight / (1 + (%(base)s + %(slope)s * length) / get_byte(counts, width_bucket(word, words) - 1))
        ) FROM unnest(%(words)b::bigint[], %(weights)b::float8[]) AS asked (word, weight)
        WHERE words[width_bucket(word, words)] = word
    ) AS score
    FROM {{table}} WHERE words && %(needed)b::bigint[] AND {IN_VIEW} {{tags}}
    ORDER BY score DESC, "group", position LIMIT %(limit)s
) AS best
"""
_BY_VECTOR = f"""
SELECT partition, "group", position, payload, NULL::float8, {{similarity}} FROM {{table}}
WHERE {{rows}} AND {IN_VIEW} {{tags}} ORDER BY {{distance}} LIMIT %(limit)s
"""
_VECTOR = "%(vector)b::vector"
_SIMILARITY = f"-(vector <#> {_VECTOR})"


class TableSearch:
    """One search. Each step asks about all the views in one round trip."""

    def __init__(self, table: Table, query: PassageQuery) -> None:
        self._table = table
        self._query = query
        self._arguments: dict[str, Any] = {"limit": query.limit}
        self._parts = {"table": table.name, "similarity": "NULL::float8", "tags": ""}
        for place, tags in enumerate(query.tags):
            self._parts["tags"] += f" AND tags && %(tags{place})b::bigint[]"
            self._arguments[f"tags{place}"] = list(map(number_of, tags))
        if query.vector is not None and table.dimension:
            self._parts["similarity"] = _SIMILARITY
            self._arguments["vector"] = Vector(query.vector)

    def run(self) -> list[PassageMatch]:
        query = self._query
        if not query.views or not all(query.tags):
            return []
        found = self._by_vector() if "vector" in self._arguments else []
        found += self._by_words(query.text) if query.text else []
        return list({match[:3]: match for match in found}.values())

    def _by_words(self, text: str) -> list[PassageMatch]:
        """Only passages that hold a rarer word are scored, unless the others could be among the best."""
        [words] = numbered_words(self._table.cursor, [split_words(query_terms(text))])
        size, length, frequencies = self._statistics(list(dict.fromkeys(words)))
        if not (words := sorted(frequencies, key=frequencies.__getitem__)):
            return []
        weights = [(_K1 + 1) * math.log((size + 1) / (frequencies[word] + 0.5)) for word in words]
        self._arguments.update(weights=weights, base=_K1 * (1 - _B), slope=_K1 * _B / max(length, 1))
        candidates = accumulate(frequencies[word] for word in words)
        tried = max(1, sum(count <= _FIRST_CANDIDATES for count in candidates))
        best = self._best_holding(words, tried)
        bar = (best[-1].text_score or 0) if len(best) == self._query.limit else 0
        # No word adds more than its weight to a score.
        needed = sum(ceiling > bar for ceiling in accumulate(reversed(weights)))
        return self._best_holding(words, needed) if needed > tried else best

    def _statistics(self, words: list[int]) -> tuple[int, float, dict[int, int]]:
        """How many passages are in view, their mean length, and how many hold each word that any holds."""
        arguments = [
            {
                **view_arguments(view),
                "words": within(view.partition, words),
                "size": view.size,
                "first": digest_key(view.partition, ""),
                "last": digest_key(view.partition, "") + b"\xff",
            }
            for view in self._query.views
        ]
        rows = [row for [row] in self._ask(_STATISTICS, arguments)]
        size = sum(size for size, _, _ in rows)
        length = sum(size * length for size, length, _ in rows) / max(size, 1)
        counts = map(sum, zip(*(counts for _, _, counts in rows), strict=True))
        return size, length, {word: min(n, size) for word, n in zip(words, counts, strict=True) if n}

    def _best_holding(self, words: list[int], needed: int) -> list[PassageMatch]:
        """The best of the passages that hold any of the first `needed` words."""
        arguments = []
        for view in self._query.views:
            own = within(view.partition, words)
            arguments.append({**view_arguments(view), "words": own, "needed": own[:needed]})
        matches = [_match(*row) for rows in self._ask(_BY_WORDS, arguments) for row in rows]
        return heapq.nlargest(self._query.limit, matches, key=lambda match: match.text_score or 0)

    def _by_vector(self) -> list[PassageMatch]:
        """A view is read whole if it is small, has no graph, or gets too few matches from its graph."""
        version = self._table.use_extension()
        large = [view for view in self._query.views if view.size > EXACT_SEARCH_ROWS]
        found = self._by_graphs(large, version) if large else {}
        rest = [view_arguments(view) for view in self._query.views if view not in found]
        exact = self._ask(_BY_VECTOR, rest, rows=WHOLE_PARTITION, distance=f"{_SIMILARITY} DESC")
        matches = [_match(*row) for rows in (*found.values(), *exact) for row in rows]
        return heapq.nlargest(self._query.limit, matches, key=lambda match: match.similarity or 0)

    def _by_graphs(self, views: Sequence[PartitionView], version: Version) -> dict[PartitionView, list[Any]]:
        graphs = Graphs(self._table)
        graphs.prepare_search(self._query.limit, version)
        views = [view for view in views if view.partition in graphs]
        distance = f"{graphs.key('vector')} <#> {graphs.key(_VECTOR)}"
        found = self._ask(_BY_VECTOR, list(map(view_arguments, views)), rows="true", distance=distance)
        return {view: rows for view, rows in zip(views, found, strict=True) if len(rows) == self._query.limit}

    def _ask(self, template: str, each: list[dict[str, Any]], **parts: str) -> list[list[Any]]:
        """The rows of a statement for each set of arguments."""
        if not each:
            return []
        cursor, statement = self._table.cursor, template.format(**self._parts, **parts)
        cursor.executemany(statement, [self._arguments | arguments for arguments in each], returning=True)
        return [result.fetchall() for result in cursor.results()]


def _match(
    partition: bytes, group: bytes, position: int, payload: bytes, score: float | None, cosine: float | None
) -> PassageMatch:
    return PassageMatch(as_text(partition), as_text(group), position, as_text(payload), score, cosine)
