"""Erasure that meets a crash, a blocked file or a damaged conversation."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from agents_kit import BusyError, IntegrationError, InvalidStateError, NotFoundError
from agents_kit.tools import delegate_tool
from providers_kit.testing import ScriptedModel, call
from storage_kit import Batch
from tests.agent.helpers import Door, ledger_tool
from tests.erasure.helpers import doctor_on_erasure, keys_in, opened, plant, planted, raw
from tests.support.systems import KILLED

_KILLED_AT_A_COMMIT = """
import asyncio, os, sqlite3, sys
from agents_kit import AgentBuilder, AgentConfig, AgentStorage
from storage_kit import SqliteStateStoreConfig, StateStore

async def main(location, commits):
    store = await StateStore.connect(SqliteStateStoreConfig(path=location))
    [info] = await AgentStorage(store).list_agents()
    agent = await AgentBuilder.reopen(AgentConfig(), AgentStorage(store), info.id).build()
    reader = sqlite3.connect(location + "/state.sqlite3")  # Keeps the commits from being wiped.
    reader.executescript("BEGIN; SELECT count(*) FROM entries")
    commit = store.commit

    async def commit_and_count(batch):
        nonlocal commits
        await commit(batch)
        if not (commits := commits - 1):
            os.kill(os.getpid(), 9)

    store.commit = commit_and_count
    await agent.delete_workspace((await agent.workspace("main")).id, expected_revision=1)

asyncio.run(main(sys.argv[1], int(sys.argv[2])))
"""


async def chat_with(workspace, word):
    chat = await workspace.conversation(word)
    await chat.prompt(plant(word))
    return chat


async def test_a_blocked_wipe_is_reported_and_finished_by_recover(tmp_path, caplog):
    async with opened(tmp_path) as agent:
        workspace = await agent.workspace("main")
        chat = await chat_with(workspace, "secret")
        with closing(sqlite3.connect(tmp_path / "state.sqlite3")) as reader:
            reader.executescript("BEGIN; SELECT count(*) FROM entries")
            report = await workspace.delete_conversation(chat.id)
        assert "Let that transaction end" in report.left[chat.id]
        assert "not erased yet" in caplog.text
        assert (await workspace.list_conversations(), planted(tmp_path)) == ([], {"secret"})
        [finding] = await doctor_on_erasure(tmp_path)
        assert (
            finding["status"] == "fail" and chat.id in finding["detail"] and "recover()" in finding["remedy"]
        )
        await agent.recover()
        assert (planted(tmp_path), await doctor_on_erasure(tmp_path)) == (set(), [])


@pytest.mark.parametrize("commits", [1, 2])
async def test_recover_finishes_after_a_kill(tmp_path, commits):
    async with opened(tmp_path) as agent:
        await chat_with(await agent.workspace("main"), "secret")
    command = [sys.executable, "-c", _KILLED_AT_A_COMMIT, str(tmp_path), str(commits)]
    assert (await asyncio.to_thread(subprocess.run, command)).returncode == KILLED
    assert planted(tmp_path) == {"secret"}
    async with opened(tmp_path) as agent:
        await agent.recover()
        assert (planted(tmp_path), await keys_in(tmp_path, "trash/")) == (set(), [])


async def spoil(store, key, how):
    if how == "checksum":
        with closing(sqlite3.connect(store / "state.sqlite3")) as connection, connection:
            assert connection.execute("UPDATE entries SET checksum = 1 WHERE key = ?", [key]).rowcount
    else:
        async with raw(store) as state:
            await state.commit(Batch(deletes={key}) if how == "missing" else Batch(puts={key: b"{nonsense"}))


@pytest.mark.parametrize("whole_workspace", [False, True])
@pytest.mark.parametrize(
    ("part", "how"),
    [
        ("info", "nonsense"),
        ("info", "checksum"),
        ("log", "nonsense"),
        ("log", "checksum"),
        ("log", "missing"),
    ],
)
async def test_a_damaged_conversation_can_be_deleted(tmp_path, part, how, whole_workspace):
    async with opened(tmp_path) as agent:
        workspace = await agent.workspace("main")
        _, chat, _ = [await chat_with(workspace, word) for word in ("before", "damaged", "after")]
    key = f"conversation/{workspace.id}/{chat.id}" if part == "info" else f"log/{chat.id}/{2:010}"
    await spoil(tmp_path, key, how)
    async with opened(tmp_path) as agent:
        workspace = await agent.workspace("main")
        with pytest.raises(InvalidStateError):
            await (await workspace.get_conversation(chat.id)).history()
        if whole_workspace:
            assert (await agent.delete_workspace(workspace.id, expected_revision=1)).left == {}
            assert planted(tmp_path) == set()
        else:
            assert (await workspace.delete_conversation(chat.id)).left == {}
            assert planted(tmp_path) == {"before", "after"}
            assert await (await workspace.conversation("damaged")).history() == []
            with pytest.raises(NotFoundError):
                await workspace.delete_conversation(chat.id)


async def test_a_damaged_conversation_is_not_deleted_under_its_run(tmp_path):
    door = Door()
    async with opened(tmp_path, provider=ScriptedModel(call("hold"), "Done."), tools=[door.tool]) as agent:
        chat = await (await agent.workspace("main")).conversation("chat")
        started = await chat.start("go")
        await door.entered.wait()
        await spoil(tmp_path, f"log/{chat.id}/{1:010}", "nonsense")
        async with opened(tmp_path) as other:
            with pytest.raises(BusyError, match="running"):
                await (await other.workspace("main")).delete_conversation(chat.id)
        door.opened.set()
        await started.wait()


async def test_one_stuck_item_blocks_no_other(tmp_path):
    async with opened(tmp_path) as agent:
        workspace = await agent.workspace("main")
        stuck, other, last = [await chat_with(workspace, word) for word in ("stuck", "other", "last")]
        await spoil(tmp_path, f"lineage/{stuck.id}", "nonsense")
        assert list((await workspace.delete_conversation(stuck.id)).left) == [stuck.id]
        assert (await workspace.delete_conversation(other.id)).left == {}
        await spoil(tmp_path, f"lineage/{last.id}", "nonsense")
        await chat_with(workspace, "fine")
        report = await agent.delete_workspace(workspace.id, expected_revision=1)
        assert set(report.left) == {stuck.id, last.id}
        assert planted(tmp_path) <= {"stuck"}


async def test_the_child_of_an_unfinished_run_is_not_deleted(tmp_path):
    ledger = []
    steps = call("delegate", task="Pay."), call("pay", to="ann"), IntegrationError("Down."), "Paid.", "Done."
    helper = delegate_tool(instructions="You pay.", tools=[ledger_tool(ledger)])
    async with opened(tmp_path, provider=ScriptedModel(*steps), tools=[helper]) as agent:
        workspace = await agent.workspace("main")
        chat = await workspace.conversation("billing")
        with pytest.raises(IntegrationError):
            await chat.prompt("go")
        [child] = [info for info in await workspace.list_conversations() if info.delegated_by]
        with pytest.raises(BusyError, match=f"'billing' .{chat.id}"):
            await workspace.delete_conversation(child.id)
        assert ((await chat.resume()).output, ledger) == ("Done.", [("ann", 1)])
        assert (await workspace.delete_conversation(child.id)).left == {}
