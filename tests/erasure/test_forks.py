"""After a deletion, only what a living fork can reach stays."""

import asyncio
import random

import pytest

from agents_kit import InvalidStateError
from agents_kit.tools import coding_tools
from tests.erasure.helpers import keys_in, opened, plant, planted


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
async def workspace(store, tmp_path):
    (tmp_path / "files").mkdir()
    async with opened(store, tools=coding_tools(), tool_approval="allow") as agent:
        workspace = await agent.workspace("main", root=tmp_path / "files")
        workspace.agent = agent
        yield workspace


async def prompts(chat):
    return [message.text for message in await chat.history() if message.role == "user"]


async def test_a_fork_keeps_its_history_and_its_files_and_nothing_else(workspace, store, tmp_path):
    chat = await workspace.conversation("parent")
    await chat.prompt(f"write kept.txt {plant('kept')}")
    await chat.configure(instructions=plant("defaults"))
    await chat.configure(instructions=None)
    await chat.withdraw(await chat.follow_up(plant("withdrawn")))
    await chat.prompt(f"write undone.txt {plant('undone')}")
    queued = await chat.follow_up(plant("queued"))
    await chat.undo()
    fork = await chat.fork()
    await chat.withdraw(queued)
    await chat.prompt(f"write later.txt {plant('later')}")
    history = await fork.history()
    assert planted(store) == {"kept", "defaults", "withdrawn", "undone", "queued", "later"}

    assert (await workspace.delete_conversation(chat.id)).left == {}
    assert planted(store) == {"kept"}
    assert await fork.history() == history
    await fork.undo(files=True)
    assert not (tmp_path / "files" / "kept.txt").exists()
    await fork.redo(files=True)
    assert (tmp_path / "files" / "kept.txt").read_text() == plant("kept")
    with pytest.raises(InvalidStateError, match="nothing to redo"):
        await fork.redo()

    await workspace.delete_conversation(fork.id)
    assert planted(store) == set()
    assert [key for key in await keys_in(store) if "conversation_" in key] == []


async def test_a_deleted_workspace_takes_the_ancestors_that_forks_kept(workspace, store):
    chat = await workspace.conversation("parent")
    for generation in range(3):
        await chat.prompt(plant(generation))
        parent, chat = chat, await chat.fork()
        await workspace.delete_conversation(parent.id)
    assert planted(store) == {"0", "1", "2"}
    assert (await workspace.agent.delete_workspace(workspace.id, expected_revision=1)).left == {}
    assert planted(store) == set()
    assert [key for key in await keys_in(store) if "conversation_" in key or workspace.id in key] == []


@pytest.mark.parametrize("seed", range(6))
async def test_any_family_keeps_exactly_what_the_living_reach(workspace, store, seed):
    chance = random.Random(seed)
    first = await workspace.conversation("first")
    reach, paths = {first: set()}, {first: []}
    for step in range(45):
        chat, move = chance.choice(list(paths)), chance.choice("pppuuff")
        if move == "p":
            await chat.prompt(plant(step))
            paths[chat].append(step)
            reach[chat].add(step)
        elif move == "u" and paths[chat]:
            await chat.undo()
            paths[chat].pop()
        elif move == "f":
            fork = await chat.fork()
            paths[fork], reach[fork] = list(paths[chat]), set(paths[chat])
    for chat in chance.sample(list(paths), len(paths)):
        await workspace.delete_conversation(chat.id)
        del paths[chat], reach[chat]
        assert planted(store) == {str(step) for steps in reach.values() for step in steps}
        for living, path in paths.items():
            assert await prompts(living) == list(map(plant, path))
            await living.audit()
    assert await keys_in(store, "lineage/") == []


async def test_relatives_that_are_deleted_at_once_leave_only_the_survivor(workspace, store):
    family = [await workspace.conversation("first")]
    for number in range(8):
        await family[-1].prompt(plant(number))
        family.append(await family[number // 2].fork())
    survivor = family.pop(5)
    kept = await prompts(survivor)
    reports = await asyncio.gather(*(workspace.delete_conversation(chat.id) for chat in family))
    assert [report.left for report in reports] == [{}] * 8
    assert await prompts(survivor) == kept
    assert set(map(plant, planted(store))) == set(kept)
