import lancedb
import numpy as np
import pyarrow as pa
import pytest

from agents_kit import IntegrationError, InvalidConfigError, UnsupportedError
from storage_kit import Database, LanceDatabaseConfig, PartitionView, Passage, PassageQuery
from storage_kit.testing import DatabaseConformance


@pytest.fixture
async def database(tmp_path):
    database = Database.from_config(LanceDatabaseConfig.directory(tmp_path))
    yield database
    await database.close()


class TestMemory(DatabaseConformance):
    @pytest.fixture
    async def database(self):
        database = Database.from_config(LanceDatabaseConfig.memory())
        yield database
        await database.close()


async def test_a_newer_format_is_refused_untouched(database, tmp_path):
    schema = pa.schema([("new", pa.int8())], metadata={"agents_kit.format": "2"})
    await (await lancedb.connect_async(tmp_path)).create_table("future", schema=schema)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(UnsupportedError, match="Upgrade"):
        await database.delete("future", "p")
    assert sorted(tmp_path.rglob("*")) == before


async def test_a_file_in_the_way_is_a_one_line_error(tmp_path):
    (tmp_path / "file").touch()
    database = Database.from_config(LanceDatabaseConfig.directory(tmp_path / "file"))
    with pytest.raises(IntegrationError, match=r"\A.*file.*\Z"):
        await database.create_index("index", dimension=2)
    await database.close()


def test_credentials_are_not_shown():
    config = LanceDatabaseConfig(uri="s3://bucket", storage_options={"aws_secret_access_key": "hunter2"})
    assert "hunter2" not in repr(config) + config.model_dump_json()
    with pytest.raises(InvalidConfigError, match="storage_options") as refusal:
        LanceDatabaseConfig(uri="s3://me:hunter2@bucket")
    assert "hunter2" not in str(refusal.value)


async def test_a_small_partition_is_searched_whole_once_vectors_are_clustered(database, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(5000, 8))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    await database.create_index("index", dimension=8)
    rows = [
        Passage("big" if n % 100 else "small", 1, "g", n, "", "", v, (), "") for n, v in enumerate(vectors)
    ]
    await database.add("index", rows)
    await database.maintain("index")
    table = await (await lancedb.connect_async(tmp_path)).open_table("index")
    assert ["vector"] in [index.columns for index in await table.list_indices()]
    query = PassageQuery(views=[PartitionView("small", 1, size=50)], limit=50, vector=vectors[1])
    assert sorted(match.position for match in await database.search("index", query)) == [*range(0, 5000, 100)]
