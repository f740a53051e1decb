"""The conformance suite of `DatabaseBackend`."""

from typing import Any

from _kit_core.conformance import raises
from _kit_core.errors import ClosedError, NotFoundError
from storage_kit.database._protocol import DatabaseBackend, PartitionView, Passage, PassageQuery

_INDEX = "conformance"
_EAST, _NORTH, _NORTH_EAST = (1.0, 0.0), (0.0, 1.0), (0.6, 0.8)
_ALL = PartitionView("p", generation=9)


def _passage(group: str, text: str = "apple", **fields: Any) -> Passage:
    fields = {"partition": "p", "generation": 1, "vector": _EAST, "tags": (), **fields}
    return Passage(group=group, position=0, text=text, digest=group, payload=f"about {group}", **fields)


async def _fill(database: DatabaseBackend, *passages: Passage, dimension: int = 2) -> None:
    await database.create_index(_INDEX, dimension=dimension)
    await database.add(_INDEX, passages)


async def _found(
    database: DatabaseBackend, *views: PartitionView, limit: int = 20, **query: Any
) -> list[str]:
    matches = await database.search(_INDEX, PassageQuery(views=views or [_ALL], limit=limit, **query))
    return sorted(match.group for match in matches)


class DatabaseConformance:
    """Subclass this as a test class, and supply a fixture named `database` that is empty and closes it."""

    async def test_a_search_joins_the_best_by_text_and_by_vector(self, database: DatabaseBackend) -> None:
        await _fill(
            database,
            _passage("words", "pear tree", vector=_NORTH_EAST),
            _passage("meaning", vector=_NORTH),
            _passage("neither"),
        )
        query = PassageQuery(views=[_ALL], limit=1, text="pear", vector=_NORTH)
        meaning, words = sorted(await database.search(_INDEX, query))
        assert meaning == ("p", "meaning", 0, "about meaning", None, 1.0)
        assert words.group == "words" and (words.text_score or 0) > 0
        assert abs((words.similarity or 0) - 0.8) < 1e-5

    async def test_views_and_tags_apply_before_the_limit(self, database: DatabaseBackend) -> None:
        await _fill(
            database,
            _passage("wanted", "apple among other words", vector=_NORTH, tags=["red", "it's"]),
            _passage("elsewhere", partition="p' OR 'a'='a", tags=["red", "it's"]),
            _passage("staged", generation=2, tags=["red", "it's"]),
            _passage("hid'den", tags=["red", "it's"]),
            _passage("untagged", tags=["red"]),
        )
        view, tags = PartitionView("p", 1, frozenset({"hid'den"})), [["red", "blue"], ["it's"]]
        assert await _found(database, view, limit=1, tags=tags, text="apple") == ["wanted"]
        assert await _found(database, view, limit=1, tags=tags, vector=_EAST) == ["wanted"]
        assert await _found(database, view, tags=[[]], text="apple") == []
        assert await _found(database, PartitionView("p' OR 'a'='a", 1), text="apple") == ["elsewhere"]
        assert await database.count(_INDEX, view) == 2

    async def test_deleting_takes_only_what_is_named(self, database: DatabaseBackend) -> None:
        other = PartitionView("q", 9)
        await _fill(database, *map(_passage, "ab"), _passage("c", generation=2), _passage("a", partition="q"))
        await database.delete(_INDEX, "p", groups=[])
        await database.delete(_INDEX, "p", groups=["a"])
        assert await _found(database, text="apple") == ["b", "c"]
        await database.delete(_INDEX, "p", generations=range(2, 3))
        await database.maintain(_INDEX, erase=True)
        assert await _found(database, text="apple") == ["b"]
        await database.delete(_INDEX, "p")
        assert await _found(database, _ALL, other, text="apple", vector=_EAST) == ["a"]

    async def test_vectors_are_found_by_digest(self, database: DatabaseBackend) -> None:
        await _fill(database, _passage("a", vector=_NORTH), _passage("b"), _passage("c", partition="q"))
        vectors = await database.vectors(_INDEX, "p", ["a", "c", "unknown"])
        assert {digest: tuple(vector) for digest, vector in vectors.items()} == {"a": _NORTH}

    async def test_text_has_no_syntax_and_needs_no_vectors(self, database: DatabaseBackend) -> None:
        await _fill(database, _passage("a", vector=None), dimension=0)
        for text in ['"apple"', "-apple", "apple AND (", "text:apple*", "apple\0'", "APPLE"]:
            assert await _found(database, text=text) == ["a"], text
        assert await _found(database, text="?!") == []

    async def test_a_missing_index_and_a_closed_database_are_told(self, database: DatabaseBackend) -> None:
        with raises(NotFoundError):
            await _found(database, text="apple")
        await _fill(database, _passage("a"))
        await database.drop_index(_INDEX)
        await database.drop_index(_INDEX)
        with raises(NotFoundError):
            await database.count(_INDEX, _ALL)
        await database.close()
        await database.close()
        with raises(ClosedError):
            await database.count(_INDEX, _ALL)
