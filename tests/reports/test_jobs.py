"""The views `jobs` and `steps`."""

import asyncio
import json
from contextlib import suppress
from itertools import product

import duckdb
import pytest

from agents_kit import Allow, DeniedError, Deny
from agents_kit.workflows import step, workflow
from providers_kit.testing import call
from storage_kit import Batch, SqliteStateStoreConfig, StateStore
from tests.reports.histories import DAY, agent_on
from tests.reports.test_filters import store as store
from tests.reports.test_filters import unordered
from tests.reports.test_sql import location as location
from tests.reports.test_sql import look_up, opened, rows
from tests.support.waiting import until
from tests.workflows.jobs import reaches


def double(number: int) -> dict[str, int]:
    return {"twice": 2 * number}


@step(retries=1, retry_delay=0)
def broken() -> None:
    raise ValueError("'; DROP TABLE jobs; --")


@step(approval=True)
def refund(cents: int) -> int:
    return cents


@workflow
async def doubling(flow, numbers: list[int]):
    return await flow.map(double, numbers)


@workflow
async def failing(flow):
    await flow.step(broken)


@workflow
async def asking(flow):
    for cents in (5, 6):
        with suppress(DeniedError):
            await flow.step(refund, cents)
    await flow.sleep(DAY)


async def test_jobs_and_steps_show_what_became_of_each(location):
    async with opened(location) as agent:
        desk = await agent.workspace("desk")
        good = await desk.start_workflow(doubling, [3, 4], name="good")
        await good.wait()
        await reaches(await desk.start_workflow(failing, name="bad"), "failed")

        query = "SELECT name, workflow, status, arguments, result, error_kind, seconds >= 0 FROM jobs"
        assert await rows(agent, query) == [
            ("good", "doubling", "completed", "[[3,4]]", '[{"twice":6},{"twice":8}]', None, True),
            ("bad", "failing", "failed", "[]", None, "ValueError", True),
        ]
        items = """
            SELECT s.name, s.turn, s.status, s.result->>'twice' FROM steps s
            JOIN steps p ON (p.job_id, p.id) = (s.job_id, s.parent) WHERE p.kind = 'map' ORDER BY s.turn
        """
        assert await rows(agent, items) == [("double", 0, "completed", "6"), ("double", 1, "completed", "8")]
        failures = "SELECT name, attempts, error, result, workspace_id FROM steps WHERE status = 'failed'"
        assert await rows(agent, failures) == [("broken", 2, "'; DROP TABLE jobs; --", None, desk.id)]

        await desk.delete_job("bad")
        assert await rows(agent, "SELECT id FROM jobs UNION SELECT job_id FROM steps") == [(good.id,)]


async def test_a_prompt_joins_its_run(tmp_path):
    @workflow
    async def chatting(flow):
        await flow.prompt("First.")
        await flow.prompt("Second.", conversation="ann's", user="ann")

    async with opened(tmp_path, call("look_up", order="1"), "One.", "Two.", tools=[look_up]) as agent:
        await (await (await agent.workspace("desk")).start_workflow(chatting)).wait()
        query = """
            SELECT s.result, r.prompt, r.tool_calls FROM steps s
            JOIN runs r ON r.id = s.run_id AND r.conversation_id = s.conversation_id ORDER BY s.id
        """
        assert await rows(agent, query) == [('"One."', "First.", 1), (None, "Second.", 0)]


async def test_a_decision_shows_as_soon_as_it_is_made(tmp_path):
    query = "SELECT arguments->>'cents', decision, decided_by, reason FROM steps WHERE name = 'refund'"
    async with opened(tmp_path) as agent:
        await reaches(await (await agent.workspace("desk")).start_workflow(asking), "waiting")
        assert await rows(agent, query) == [("5", "escalate", None, None)]
    async with opened(tmp_path) as agent:  # It lacks the workflow, so the job stays where it is.
        await agent.decide((await agent.pending())[0], Deny("Too late."), by="grace")
        assert await rows(agent, query) == [("5", "deny", "grace", "Too late.")]
    async with opened(tmp_path, workflows=[asking]) as agent:
        await agent.recover()
        await agent.decide((await until(agent.pending))[0], Allow(), by="ada")
        await until(lambda: rows(agent, "FROM jobs WHERE wake_at > now() + INTERVAL 23 HOUR"))
        assert await rows(agent, query) == [("5", "deny", "grace", "Too late."), ("6", "allow", "ada", None)]
        asleep = "SELECT kind, ended_at FROM steps WHERE wake_at > now() + INTERVAL 23 HOUR"
        assert await rows(agent, asleep) == [("sleep", None)]


async def test_a_job_is_running_only_while_its_owner_lives(tmp_path):
    started, release = asyncio.Event(), asyncio.Event()

    async def hold() -> None:
        started.set()
        await release.wait()

    @workflow
    async def holding(flow):
        await flow.step(hold)

    query = "SELECT j.status, s.status FROM jobs j JOIN steps s ON job_id = j.id"
    async with opened(tmp_path / "live") as agent, opened(tmp_path / "live") as other:
        await (await agent.workspace("desk")).start_workflow(holding)
        await started.wait()
        assert await rows(agent, query) == await rows(other, query) == [("running", "running")]
        async with await StateStore.connect(SqliteStateStoreConfig(path=tmp_path / "live")) as live:
            await live.backup(tmp_path / "copy")  # In the copy, nobody holds the lease.
        release.set()
    async with opened(tmp_path / "copy") as agent:
        assert await rows(agent, query) == [("interrupted", "running")]


async def four_jobs(agent):
    jobs = []
    for desk, name in product(("north", "south"), ("one", "two")):
        function, *args = (doubling, [1, 2]) if name == "one" else (failing,)
        jobs.append(await (await agent.workspace(desk)).start_workflow(function, *args, name=name))
        with suppress(ValueError):
            await jobs[-1].wait()
    return jobs


async def test_a_query_reads_only_the_jobs_that_it_needs_and_gives_the_same(store):
    async with agent_on(store) as agent:
        a, b, c, d = (job.id for job in await four_jobs(agent))
        south, joined = (await agent.workspace("south")).id, "FROM steps s JOIN jobs j ON j.id = s.job_id"
        tables = {view: await agent.sql(f"FROM {view}") for view in ("workspaces", "jobs", "steps")}
        store.forget()
        await agent.sql("FROM workspaces, conversations, runs, decisions, sources")
        assert store.keys and not any("job" in key for key in store.keys)
        for query, read in {
            f"FROM jobs WHERE id = '{b}'": {b},
            f"FROM steps WHERE job_id IN ('{a}', '{d}', 'no/job')": {a, d},
            f"FROM steps WHERE job_id <> '{a}'": {b, c, d},
            f"FROM steps WHERE workspace_id = '{south}'": {c, d},
            "FROM steps JOIN workspaces w ON w.id = workspace_id WHERE w.name = 'north'": {a, b},
            f"{joined} WHERE j.name = 'two'": {b, d},
            f"{joined} WHERE workflow = 'doubling' AND j.workspace_id = '{south}'": {c},
            f"{joined} WHERE s.name = 'broken' OR j.name = 'one'": {a, b, c, d},
            "FROM steps s LEFT JOIN jobs j ON j.id = job_id AND j.name = 'one'": {a, b, c, d},
            f"FROM steps WHERE job_id = '{a}' AND conversation_id IS NULL": {a},
            "FROM steps WHERE started_at > now() - INTERVAL 1 HOUR": {a, b, c, d},
            "FROM steps WHERE started_at < now() - INTERVAL 1 DAY": set(),
            f"{joined} WHERE j.created_at > now() + INTERVAL 1 DAY": set(),
            "FROM jobs WHERE ended_at > now() + INTERVAL 1 DAY": set(),
        }.items():
            store.forget()
            found = await agent.sql(query)
            assert {key.split("/")[3] for key in store.keys if "/job_part/" in key} == read, query
            with duckdb.connect() as whole:
                whole.execute("SET TimeZone = 'UTC'")
                for view, table in tables.items():
                    whole.register(view, table)
                assert unordered(found) == unordered(whole.sql(query).project("*").to_arrow_table()), query


@pytest.mark.parametrize(
    ("part", "value", "view"),
    [
        ("job/{}", b"{", "jobs"),
        ("job/{}", b"{", "steps"),
        ("job_part/{}/log/0000000001", b"{", "jobs"),
        ("job_part/{}/log/0000000001", None, "jobs"),
        ("job_part/{}/log/0000000002", b"{", "steps"),
        ("job_part/{}/log/0000000002", None, "steps"),
        ("job_part/{}/log/0000000002", b'[{"type": "dropped", "at": 1, "step": 99}]', "steps"),
    ],
)
async def test_a_damaged_job_is_named_and_left_out(store, caplog, part, value, view):
    async with agent_on(store) as agent:
        bad, *sound = (job.id for job in await four_jobs(agent))
        key = f"of/{(await agent.workspace('north')).id}/{part.format(bad)}"
        assert await store.get(key)
        await store.commit(Batch(puts={key: value}) if value else Batch(deletes={key}))
        id = "id" if view == "jobs" else "job_id"
        for filter, expected in (("true", sound), (f"{id} = '{bad}'", [])):
            table = await agent.sql(f"SELECT DISTINCT {id} FROM {view} WHERE {filter} ORDER BY 1")
            assert table[id].to_pylist() == expected
            assert list(json.loads(table.schema.metadata[b"damaged"])) == [bad]
        assert f"{bad} is damaged" in caplog.text
        assert not (await agent.sql(f"FROM {view} WHERE {id} = ?", [sound[0]])).schema.metadata
