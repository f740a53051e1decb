"""`sql_tool`."""

import os

import duckdb
import pytest

from agents_kit import InvalidConfigError
from agents_kit.tools import sql_tool
from providers_kit.testing import call
from tests.tools.harness import make_files


async def test_csv_parquet_and_json_join(drive, root):
    make_files(
        root, {"sales.csv": "id,cents\n1,250\n1,50\n", "data/names.json": '[{"id": 1, "name": "a,é"}]'}
    )
    duckdb.sql("SELECT 1 AS id, TIMESTAMPTZ '2020-06-01 12:00Z' AS seen").write_parquet(
        str(root / "seen.parquet")
    )
    analyst = await drive([sql_tool()])
    query = """SELECT name, sum(cents) AS total, year(seen) AS year, 'x.csv' AS text, NULL AS gap
        FROM 'sales.csv' JOIN read_json(['data/*.json']) n ON n.id = sales.id
        JOIN 'seen.parquet' s ON s.id = n.id
        WHERE seen < now() GROUP BY ALL;"""
    assert await analyst.output("sql", query=query) == 'name,total,year,text,gap\n"a,é",300,2020,x.csv,NULL'
    assert "cents,BIGINT" in await analyst.output("sql", query="DESCRIBE 'sales.csv'")


async def test_only_one_read_of_the_workspace_runs(drive, root):
    make_files(root.parent, {"outside.csv": "word\nclassified\n"})
    refusals = {
        f"COPY (SELECT 1) TO '{root}/out.csv'": "read-only",
        "FROM sales": "Name a file in quotes",
        "SELECT 1; SELECT 2": "exactly one",
        "FROM read_text('../*.csv')": "outside the workspace",
        f"FROM read_csv('{root.parent}/' || 'outside.csv')": "Only the workspace",
        "FROM 'missing.csv'": "does not exist",
    }
    results = await (await drive([sql_tool()])).use_all(*(call("sql", query=query) for query in refusals))
    for result, cause in zip(results, refusals.values(), strict=True):
        assert result.is_error
        assert cause in result.text
    assert not (root / "out.csv").exists()


async def test_wildcards_stay_inside_and_end(drive, root, make_link):
    names = ["a.csv", "[x].csv", ".b.csv", "sub/c.csv", "sub/deep/d.csv", ".hidden/e.csv", "../out/f.csv"]
    make_files(root, dict.fromkeys(names, "n\n1\n"))
    make_link(root / "sub/up", "..")
    make_link(root / "out", "../out")
    listings = {
        "**/*.csv": ["[x].csv", "a.csv", "sub/c.csv", "sub/deep/d.csv"],
        f"s*{os.sep}deep{os.sep}?.csv": ["sub/deep/d.csv"],
        ".*/*": [".hidden/e.csv"],
        "[x].csv": ["[x].csv"],
        "*/../../out/*.csv": ["[No rows.]"],
    }
    analyst = await drive([sql_tool()])
    for pattern, expected in listings.items():
        query = f"SELECT replace(file, 'workspace://', '') FROM glob('{pattern}')"
        assert (await analyst.output("sql", query=query)).split("\n")[1:] == expected


async def test_rows_and_memory_are_capped(drive):
    analyst = await drive([sql_tool(max_rows=2, memory_mb=64)])
    *rows, note = (await analyst.output("sql", query="FROM range(1_000_000_000_000)")).split("\n")
    assert rows == ["range", "0", "1"]
    assert "first 2 rows" in note
    assert "memory limit" in await analyst.refusal("sql", query="SELECT length(repeat('x', 1_000_000_000))")


async def test_an_endless_query_is_killed(drive):
    analyst = await drive([sql_tool(timeout=0.5)])
    assert "time limit" in await analyst.refusal(
        "sql", query="SELECT max(hash(range)) FROM range(1e15::BIGINT)"
    )


@pytest.mark.parametrize("options", [{"max_rows": 0}, {"timeout": -1}, {"memory_mb": 1}])
def test_bad_limits_are_refused(options):
    with pytest.raises(InvalidConfigError):
        sql_tool(**options)
