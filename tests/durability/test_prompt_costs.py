"""A prompt does without reads and commits that it does not need, and still acts on what is stored."""

import gc
import weakref

import pytest

from agents_kit import BusyError, InvalidInputError, NotFoundError
from agents_kit.config import ToolSelection
from providers_kit.testing import ScriptedModel, call
from tests.durability.faults import FaultyStore
from tests.durability.shop import chat_of, statuses_of


class CountingStore(FaultyStore):
    def __init__(self, store):
        super().__init__(store)
        self.commits, self.reads = 0, []

    async def get(self, key):
        self.reads.append(key.partition("/")[0])
        return await super().get(key)

    async def commit(self, batch):
        self.commits += 1
        await super().commit(batch)


async def test_a_plain_prompt_takes_two_commits_and_does_not_read_its_workspace(shop):
    store = CountingStore(await shop.connect())
    chat = await shop.chat(store)
    for _ in range(2):
        store.commits, store.reads = 0, []
        await chat.prompt("hello")
        assert store.commits == 2
        assert "workspace" not in store.reads
    assert await statuses_of(chat) == ["completed", "completed"]


async def test_a_prompt_follows_what_another_agent_has_changed(shop):
    model = ScriptedModel("one", "three", "four")
    chat = await shop.chat(model=model)
    await chat.prompt("first")
    other = await shop.agent(model=ScriptedModel("two"))
    await (await chat_of(other)).prompt("second")
    await chat.prompt("third")
    assert [it.text for it in model.requests[-1].messages] == ["first", "one", "second", "two", "third"]

    info = await (await other.workspace("shop")).info()
    await other.update_workspace(info.id, expected_revision=info.revision, instructions="Be brief.")
    await chat.prompt("fourth")
    assert model.requests[-1].system == "Be brief."


async def test_a_prompt_is_not_refused_for_a_setting_that_another_agent_has_mended(shop):
    chat = await shop.chat()
    await chat.configure(tool_selection=ToolSelection.allowed("missing"))
    with pytest.raises(InvalidInputError):
        await chat.prompt("hello")
    await (await shop.chat()).configure(tool_selection=ToolSelection.AUTO)
    assert (await chat.prompt("hello")).output == "done"


async def test_a_prompt_meets_the_run_or_the_deletion_of_another_agent(shop):
    chat, other = await shop.chat(), await shop.agent()
    await chat.prompt("hello")
    assert (await (await chat_of(other)).prompt("refund")).status == "waiting"
    with pytest.raises(BusyError):
        await chat.prompt("hello")

    await chat.abort()
    await (await other.workspace("shop")).delete_conversation(chat.id)
    with pytest.raises(NotFoundError):
        await chat.prompt("hello")


async def test_a_prompt_waits_only_once_for_a_busy_store(shop):
    class LockedStore(CountingStore):
        is_locked = False

        async def commit(self, batch):
            if self.is_locked:
                self.commits += 1
                raise BusyError("Another process has kept the store locked.")
            await super().commit(batch)

    store = LockedStore(await shop.connect())
    chat = await shop.chat(store)
    store.commits, store.is_locked = 0, True
    with pytest.raises(BusyError):
        await chat.prompt("hello")
    assert store.commits == 1


async def test_a_conversation_that_is_dropped_is_freed_without_the_collector(shop):
    async def look() -> str:
        """Do nothing."""
        return "seen"

    model = ScriptedModel(call("look"), "done", "done")
    agent = await shop.agent(model=model, tools=[look])
    gc.disable()
    try:
        await (await chat_of(agent)).prompt("hello")
        prompt = weakref.ref(model.requests[0].messages[0])
        model.requests.clear()
        await (await chat_of(agent, "next")).prompt("hello")
        assert prompt() is None
    finally:
        gc.enable()
