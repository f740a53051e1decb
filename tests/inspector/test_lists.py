"""Lists of conversations, jobs and workspaces, and spend."""

import asyncio
import sqlite3
import time
from contextlib import closing
from decimal import Decimal

import pytest

from agents_kit import IntegrationError
from agents_kit.workflows import Flow, workflow
from providers_kit import Price
from providers_kit.testing import call
from storage_kit.state._folder import SQLITE_FILE
from tests.inspector.helpers import path_of, payout, refund, rested, sign_off


async def test_conversations_are_searched_and_filtered(program, inspect):
    agent = await program("In Leeds.", call("refund", cents=5), IntegrationError("Away."), tools=[refund])
    shop, outlet = await agent.workspace("shop"), await agent.workspace("outlet")
    await (await shop.conversation("parcel", user="ann")).prompt("Where is my 100% STRASSE parcel?")
    await (await shop.conversation("money", user="bob")).prompt("Refund it.")
    with pytest.raises(IntegrationError):
        await (await outlet.conversation("broken", user="ann")).prompt("Hello?")
    api = await inspect()
    found = await api.lists("conversations", ["broken", "money", "parcel"])
    assert found["statuses"] == {"completed": 1, "waiting": 1, "failed": 1}
    assert found["users"] == ["ann", "bob"]
    await api.lists("conversations", ["parcel"], q="straße 100% leeds")
    await api.lists("conversations", [], q=".*")
    await api.lists("conversations", ["money"], status="waiting")
    await api.lists("conversations", ["parcel"], user="ann", workspace=shop.id)
    await api.lists("conversations", [], since=time.time() + 60)
    await api.lists("conversations", ["parcel"], until=time.time() + 60, offset=2)
    workspaces = await api.lists("workspaces", ["outlet", "shop"])
    assert [row["conversations"] for row in workspaces["rows"]] == [1, 2]


async def test_the_list_follows_another_agents_prompts_undo_forks_and_deletions(program, inspect):
    workspace = await (await program("One.", "Two.", "Three.")).workspace("shop")
    old, new = await workspace.conversation("old"), await workspace.conversation("new")
    await old.prompt("First")
    await new.prompt("Second")
    api = await inspect()
    await api.lists("conversations", ["new", "old"])
    await old.prompt("Third")
    [row] = (await api.lists("conversations", ["old"], q="third"))["rows"]
    assert (row["prompt"], row["runs"]) == ("Third", 2)
    await old.undo()
    await old.fork("copy")
    await workspace.delete_conversation(new.id)
    found = await api.lists("conversations", ["copy", "old"])
    assert [(it["prompt"], it["status"], it["runs"]) for it in found["rows"]] == [
        ("First", "completed", 1)
    ] * 2
    await api.lists("conversations", [], q="third")
    for words in ("first", (await old.list_runs())[0].id):
        await api.lists("conversations", ["copy", "old"], q=words)


async def test_what_was_erased_is_not_listed_while_a_refresh_is_overdue(program, inspect, monkeypatch):
    workspace = await (await program("One.", "Two.", workflows=[sign_off])).workspace("shop")
    for user in ("ann", "bob"):
        await (await workspace.conversation(user, user=user)).prompt(f"I am {user}.")
    job = await rested(await workspace.start_workflow(sign_off, name="letter"))
    api = await inspect()
    await api.lists("conversations", ["bob", "ann"])
    await api.lists("jobs", ["letter"])
    monkeypatch.setattr("agents_kit._reports.directory._Refresher.nudge", lambda _: asyncio.sleep(0))
    await workspace.erase_user("ann")
    assert (await api.get("conversations", q="bob"))["users"] == ["bob"]
    await workspace.erase_user("bob")
    await workspace.delete_job(job.id)
    assert [(await api.get(path))["total"] for path in ("conversations", "jobs")] == [0, 0]


async def test_the_conversations_that_a_job_made_are_listed_apart(program, inspect):
    @workflow
    async def ask_twice(flow: Flow) -> str:
        await flow.prompt("Named", conversation="shared")
        return (await flow.prompt("Its own")).run_id

    workspace = await (await program("One.", "Two.", workflows=[ask_twice])).workspace("shop")
    titled = await workspace.new_conversation(title="asking")
    run_id = await (await workspace.start_workflow(ask_twice, name="asking")).wait()
    api = await inspect()
    assert (await api.lists("conversations", ["shared", titled.id]))["origins"] == {"jobs": 1, "others": 2}
    for params in ({"origin": "jobs"}, {"q": run_id}):
        assert [row["prompt"] for row in (await api.get("conversations", **params))["rows"]] == ["Its own"]


async def test_a_damaged_conversation_is_marked_and_hides_no_other(program, inspect, tmp_path):
    workspace = await (await program("One.", "Two.")).workspace("shop")
    chats = [await workspace.conversation(name) for name in ("broken", "whole")]
    for chat in chats:
        await chat.prompt("Hello")
    with closing(sqlite3.connect(tmp_path / "store" / SQLITE_FILE)) as database, database:
        database.execute("UPDATE entries SET checksum = 0 WHERE key LIKE ?", [f"log/{chats[0].id}/%"])
    api = await inspect()
    assert (await api.lists("conversations", ["whole", "broken"]))["statuses"] == {
        "completed": 1,
        "damaged": 1,
    }
    assert "damaged" in (await api.get(await path_of(chats[0]), 409))["cause"]


async def test_jobs_are_searched_filtered_and_followed(program, inspect):
    workspace = await (await program(workflows=[sign_off, payout])).workspace("ops")
    waiting = await rested(await workspace.start_workflow(sign_off, name="letter"))
    await rested(await workspace.start_workflow(payout, name="wages"))
    api = await inspect()
    await api.lists("jobs", ["wages", "letter"], status="waiting")
    await api.lists("jobs", ["letter"], q="SIGN_off")
    await waiting.signal("signed")
    await waiting.wait()
    assert (await api.lists("jobs", ["letter"], status="completed"))["statuses"] == {
        "waiting": 1,
        "completed": 1,
    }


async def test_spend_adds_up_to_that_of_the_workspace_before_and_after_it_is_filed(program, inspect):
    agent = await program(*["Yes."] * 70, model="a/b", prices={"a/b": Price(input=2, output=8)})
    workspace, api = await agent.workspace("shop"), await inspect()
    for number in range(70):
        await (await workspace.new_conversation(user="ann" if number % 2 else None)).prompt("Well?")

    async def totals():
        asked = ({"days": 1}, {"days": 30}, {"days": 7, "user": "ann"}, {"user": "nobody"})
        return [Decimal((await api.get("spend", **each))["total"]["cost"]) for each in asked]

    unfiled = await totals()
    everyone, ann = (await workspace.spend()).cost, (await workspace.spend(user="ann")).cost
    assert unfiled == await totals() == [everyone, everyone, ann, 0]
    [row] = (await api.get("spend", days=7))["workspaces"]
    assert (len(row["cost"]), sum(row["cost"])) == (7, pytest.approx(float(everyone)))
