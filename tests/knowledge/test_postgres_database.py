"""`PostgresDatabase` by itself, on a real server."""

import math
import socket
from collections import Counter
from statistics import fmean

import numpy as np
import pytest

from _kit_core.values import digest
from agents_kit import IntegrationError, InvalidConfigError, InvalidInputError, UnsupportedError
from storage_kit import PartitionView, Passage, PassageQuery, PostgresDatabase
from storage_kit.testing import DatabaseConformance

pytestmark = pytest.mark.live


@pytest.fixture
async def database(postgres_url):
    database = PostgresDatabase(postgres_url)
    yield database
    await database.close()


class TestConformance(DatabaseConformance):
    @pytest.fixture
    async def database(self, any_postgres_url):
        database = PostgresDatabase(any_postgres_url)
        yield database
        await database.close()


def passage(position, text="", vector=None, *, partition="p", tags=()):
    return Passage(partition, 1, "g", position, text, digest(str(position)), vector, tags, "")


def unit_vectors(count, dimension):
    vectors = np.zeros((count, dimension), np.float32)
    vectors[:, -6:] = np.random.default_rng(0).normal(size=(count, 6))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


async def positions(database, size, partition="p", **query):
    views = [PartitionView(partition, 1, size=size)]
    return {match.position for match in await database.search("i", PassageQuery(views=views, **query))}


def bm25(texts, query):
    documents = [Counter(text.split()) for text in texts]
    mean = fmean(document.total() for document in documents)
    scores = np.zeros(len(texts))
    for word in query.split():
        counts = np.array([document[word] for document in documents])
        norms = np.array([1.2 * (0.25 + 0.75 * document.total() / mean) for document in documents])
        holding = np.count_nonzero(counts)
        scores += (
            math.log(1 + (len(texts) - holding + 0.5) / (holding + 0.5)) * counts * 2.2 / (counts + norms)
        )
    return scores


@pytest.mark.parametrize(("count", "tolerance"), [(300, 1e-6), (5000, 0.15)])
async def test_words_are_scored_by_bm25_within_the_views(database, count, tolerance):
    random = np.random.default_rng(1)
    texts = [" ".join(f"w{int(500**x)}" for x in random.random(random.integers(5, 30))) for _ in range(count)]
    await database.create_index("i", dimension=0)
    await database.add("i", [passage(n, text, partition="pq"[n % 2]) for n, text in enumerate(texts)])
    await database.add("i", [passage(n, "w300 w499", partition="other") for n in range(200)])
    views = [PartitionView(name, 1, size=count // 2) for name in "pq"]
    for query, limit in [("w300", 5), ("w1 w2 w3", 10), ("w499 w1 w2 w7 w0", 10), ("w499 w1 w2", 200)]:
        scores = bm25(texts, query)
        matches = await database.search("i", PassageQuery(views=views, limit=limit, text=query))
        assert [m.text_score for m in matches] == pytest.approx(
            [scores[m.position] for m in matches], tolerance
        )
        best = sorted(scores[scores > 0], reverse=True)[:limit]
        assert sorted((m.text_score for m in matches), reverse=True) == pytest.approx(best, tolerance)


async def test_a_large_partition_gets_a_graph_and_filters_still_fill_the_limit(database, sql):
    vectors, graphs = unit_vectors(9000, 6), "SELECT 1 FROM pg_indexes WHERE indexdef LIKE '%hnsw%'"
    await database.create_index("i", dimension=6)
    await database.add("i", [passage(n, "", v, tags=[f"t{n % 500}"]) for n, v in enumerate(vectors)])
    await database.add("i", [passage(n, "", v, partition="small") for n, v in enumerate(vectors[:90])])
    await database.maintain("i")
    assert len(await sql(graphs)) == 1

    near = {"vector": vectors[0], "limit": 10}
    assert await positions(database, 9000, **near) == set(np.argsort(vectors @ vectors[0])[-10:])
    assert await positions(database, 90, "small", **near) == set(np.argsort(vectors[:90] @ vectors[0])[-10:])
    rare = {"vector": vectors[0], "limit": 50, "tags": [["t7"]]}
    assert await positions(database, 9000, **rare) == set(range(7, 9000, 500))
    await sql("UPDATE pg_extension SET extversion = '0.5.1' WHERE extname = 'vector'")  # No iterative scans.
    assert await positions(database, 9000, **rare) == set(range(7, 9000, 500))

    await database.delete("i", "p")
    await database.maintain("i", erase=True)
    assert await sql(graphs) == []


@pytest.mark.parametrize("dimension", [3072, 4096])
async def test_vectors_too_long_for_a_plain_graph_are_searched(database, dimension):
    vectors = unit_vectors(20, dimension)
    await database.create_index("i", dimension=dimension)
    await database.add("i", [passage(n, "", vector) for n, vector in enumerate(vectors)])
    await database.maintain("i")
    assert await positions(database, 10_000, vector=vectors[3], limit=1) == {3}
    with pytest.raises(InvalidConfigError, match="16,000"):
        await database.create_index("longer", dimension=16_001)


async def test_odd_text_comes_back_as_it_was(database):
    odd = "a\0b\ud800'%s\\"
    await database.create_index("i", dimension=2)
    await database.add("i", [Passage(odd, 1, odd, 0, f"{odd} {'x' * 9000} हिन्दी", odd, (1, 0), [odd], odd)])
    for text in ("x" * 9000, "हिन्दी", odd):
        query = PassageQuery(views=[PartitionView(odd, 1)], limit=1, text=text, tags=[[odd]])
        assert [match[:4] for match in await database.search("i", query)] == [(odd, odd, 0, odd)]
    assert list(await database.vectors("i", odd, [odd])) == [odd]
    with pytest.raises(InvalidInputError):
        await database.drop_index("i; DROP TABLE kit_i")


async def test_a_newer_format_is_refused(database, sql):
    await database.create_index("i", dimension=2)
    await sql("COMMENT ON TABLE kit_i IS 'agents-kit passages, format 2'")
    with pytest.raises(UnsupportedError, match="Upgrade"):
        await database.delete("i", "p")


async def test_a_lost_connection_is_replaced(database, sql):
    await database.create_index("i", dimension=0)
    await sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    await database.add("i", [passage(0, "apple")])
    assert await positions(database, 1, text="apples", limit=1) == {0}


async def test_a_server_that_never_answers_is_given_up():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        database = PostgresDatabase(f"postgresql://me:hunter2@127.0.0.1:{port}/db?connect_timeout=2")
        with pytest.raises(IntegrationError, match=f"127.0.0.1:{port}/db") as refusal:
            await database.create_index("i", dimension=2)
        assert "hunter2" not in f"{refusal.value} {database!r} {vars(database)} {database.uri}"
        await database.close()
