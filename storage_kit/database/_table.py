"""One index of passages, as a Lance table."""

import asyncio
from collections.abc import Collection, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from lancedb.index import FTS, BTree, IvfSq

from _kit_core.errors import IntegrationError, UnsupportedError
from _kit_core.threads import Threads
from storage_kit.database._protocol import PartitionView, Passage, PassageMatch, PassageQuery
from storage_kit.database._search import CLUSTER_ROWS, TableSearch, in_view, one_of, record_of, vectors_of
from storage_kit.database._terms import passage_terms

FORMAT_VERSION = 1
_FORMAT_KEY = b"agents_kit.format"
_VECTOR_INDEX = "vectors_"  # Followed by the number of rows that it was trained on.
_EXACT_SEARCH_ROWS = 4096
_MAX_UNINDEXED_ROWS = 128
_MAX_VERSIONS = 48
_FRAGMENT_ROWS = 16_384
_VALUES_PER_FILTER = 4096
_PAUSES_FOR_OPEN_FILES = (0.1, 0.4, 1.5)


class PassageTable:
    def __init__(self, table: Any, schema: Any) -> None:
        self._table = table
        self._schema = schema
        self._oldest_version = 1

    @classmethod
    async def create(cls, connection: Any, name: str, dimension: int) -> Self:
        fields = [
            *((column, pa.string()) for column in ("partition", "group", "digest", "terms", "record")),
            ("generation", pa.int64()),
            ("tags", pa.list_(pa.string())),
            *([("vector", pa.list_(pa.float32(), dimension))] if dimension else []),
        ]
        schema = pa.schema(fields, metadata={_FORMAT_KEY: str(FORMAT_VERSION)})
        table = await connection.create_table(name, schema=schema)
        await _index_terms(table)
        await table.create_index("partition", config=BTree())
        return cls(table, schema)

    @classmethod
    async def open(cls, connection: Any, name: str) -> Self:
        table = await connection.open_table(name)
        schema = await table.schema()
        if (version := int(schema.metadata[_FORMAT_KEY])) > FORMAT_VERSION:
            raise UnsupportedError(
                f"The knowledge index has format {version}, and this agents-kit reads up to "
                f"{FORMAT_VERSION}.",
                "Upgrade agents-kit.",
            )
        return cls(table, schema)

    async def add(self, passages: Sequence[Passage], threads: Threads) -> None:
        await self._table.add(await threads.run(self._rows, passages))

    def _rows(self, passages: Sequence[Passage]) -> Any:
        columns: dict[str, Any] = {"terms": [passage_terms(passage.text) for passage in passages]}
        columns["record"] = list(map(record_of, passages))
        if "vector" in self._schema.names:
            numbers = np.array([passage.vector for passage in passages], np.float32).ravel()
            columns["vector"] = pa.FixedSizeListArray.from_arrays(
                numbers, type=self._schema.field("vector").type
            )
        for name in set(self._schema.names) - set(columns):
            columns[name] = [getattr(passage, name) for passage in passages]
        return pa.table(columns, schema=self._schema)

    async def delete(self, partition: str, groups: Collection[str] | None, generations: range | None) -> None:
        condition = one_of("partition", [partition])
        if generations is not None:
            condition += f" AND generation >= {generations.start} AND generation < {generations.stop}"
        if groups is None:
            await self._table.delete(condition)
        for page in _pages(groups or ()):
            await self._table.delete(f"{condition} AND {one_of('group', page)}")

    async def delete_partitions(self, partitions: Collection[str]) -> None:
        for page in _pages(partitions):
            await self._table.delete(one_of("partition", page))

    async def count(self, view: PartitionView) -> int:
        return int(await self._table.count_rows(in_view(view)))

    async def vectors(self, partition: str, digests: Collection[str]) -> dict[str, Sequence[float]]:
        found: dict[str, Sequence[float]] = {}
        for page in _pages(digests):
            condition = f"{one_of('partition', [partition])} AND {one_of('digest', page)}"
            rows = await self._table.query().where(condition).select(["digest", "vector"]).to_arrow()
            found.update(zip(rows["digest"].to_pylist(), vectors_of(rows), strict=True))
        return found

    async def search(self, query: PassageQuery) -> list[PassageMatch]:
        return await TableSearch(self._table, query).run()

    async def read_through(self) -> None:
        """Read every row, and use every index, so that any damage raises."""
        vector = None
        async for rows in await self._table.query().to_batches():
            if len(rows) and "vector" in self._schema.names:
                vector = rows["vector"][0].as_py()
        await self.search(PassageQuery(views=[PartitionView("", 0)], limit=1, text="any", vector=vector))

    async def maintain(self, erase: bool) -> bool:
        """Do the upkeep that is due, and say whether there was any."""
        indexes = {index.name: index for index in await self._table.list_indices()}
        behind = indexes["terms_idx"].num_unindexed_rows > _MAX_UNINDEXED_ROWS
        if not (erase or behind or await self._has_many_versions()):
            return False
        rows = await self._table.count_rows()
        clustering = next((name for name in indexes if name.startswith(_VECTOR_INDEX)), None)
        # Clusters are made once exact search gets slow, and made afresh each time the table has doubled.
        due = 2 * int(clustering.removeprefix(_VECTOR_INDEX)) if clustering else _EXACT_SEARCH_ROWS
        recluster = "vector" in self._schema.names and rows >= due
        if recluster and clustering:
            await self._table.drop_index(clustering)
        await self._compact(deleted_share=0.0 if erase else 0.1)
        if erase:
            await _index_terms(self._table)  # The old one still lists the words of deleted passages.
        if recluster:
            await self._index_vectors(rows)
        if erase or recluster:
            await self._compact(deleted_share=0.1, with_orphans=erase)
        return True

    async def remove_leftovers(self, folder: Path, threads: Threads) -> None:
        """Finish an erasure in the table's folder. Lance says nothing of a file that it could not delete."""
        pauses = list(_PAUSES_FOR_OPEN_FILES)
        while await threads.run(_parts_in, folder) > await self._parts_in_use():
            if not pauses:
                raise IntegrationError(
                    f"Another program has a file in {folder} open, so deleted text is still there.",
                    "Close that program.",
                )
            await asyncio.sleep(pauses.pop(0))
            await self._compact(deleted_share=0.1, with_orphans=True)

    async def _parts_in_use(self) -> int:
        """Each fragment has one data file, and each segment of an index has one folder."""
        fragments: int = (await self._table.stats())["fragment_stats"]["num_fragments"]
        segments: int = sum(index.num_segments for index in await self._table.list_indices())
        return fragments + segments

    async def _has_many_versions(self) -> bool:
        newest: int = await self._table.version()
        if newest - self._oldest_version > _MAX_VERSIONS:  # Listing reads them all, so it is done seldom.
            self._oldest_version = min(version["version"] for version in await self._table.list_versions())
        return newest - self._oldest_version > _MAX_VERSIONS

    async def _compact(self, deleted_share: float, *, with_orphans: bool = False) -> None:
        """Old versions go at once: writers take turns, and a reader that loses its version tries again.

        Orphans are the files of a write that was killed before its commit.
        """
        options = {
            "target_rows_per_fragment": _FRAGMENT_ROWS,
            "materialize_deletions_threshold": deleted_share,
            "num_threads": 1,
            "batch_size": 1024,
            "io_buffer_size": 32 * 1024 * 1024,
        }
        await self._table.optimize(
            cleanup_older_than=timedelta(milliseconds=1),
            delete_unverified=with_orphans,
            compaction_options=options,
        )

    async def _index_vectors(self, rows: int) -> None:
        config = IvfSq("cosine", target_partition_size=CLUSTER_ROWS, sample_rate=64, max_iterations=20)
        await self._table.create_index("vector", config=config, name=f"{_VECTOR_INDEX}{rows}")


def _parts_in(folder: Path) -> int:
    """The data files and the folders of indexes. What macOS leaves on a shared disk starts with a dot."""
    segments = {file.parent for file in folder.glob("_indices/*/[!.]*")}
    return len(segments) + len(list(folder.glob("data/[!.]*.lance")))


async def _index_terms(table: Any) -> None:
    config = FTS(base_tokenizer="icu/split", remove_stop_words=False, max_token_length=256, memory_limit=64)
    await table.create_index("terms", config=config, replace=True)


def _pages(values: Collection[str]) -> list[list[str]]:
    listed = list(values)
    return [listed[at : at + _VALUES_PER_FILTER] for at in range(0, len(listed), _VALUES_PER_FILTER)]
