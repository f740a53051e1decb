"""Branches cost the same however many came before, counted in bytes to and from the store."""

import asyncio

import pytest

from agents_kit import ConflictError, InvalidStateError
from providers_kit.testing import ScriptedModel
from tests.durability.faults import FaultyStore


class MeteredStore(FaultyStore):
    traffic = 0

    async def scan(self, prefix, **options):
        page = await super().scan(prefix, **options)
        self.traffic += sum(len(entry.value) for entry in page)
        return page

    async def commit(self, batch):
        self.traffic += sum(map(len, batch.puts.values()))
        await super().commit(batch)

    async def cost_of(self, work):
        before = self.traffic
        await work
        return self.traffic - before


async def prompt_and_undo(chat):
    await chat.prompt("charge")
    await chat.undo()


async def queue_and_undo(chat):
    await chat.enqueue("hello")
    await chat.resume()
    await chat.undo()


async def undo_and_redo(chat):
    await chat.undo()
    await chat.redo()


async def restore(chat):
    await chat.restore("start")


async def checkpoint_and_restore(chat):
    await chat.checkpoint("moving")
    await chat.restore("moving")


async def replay_events(chat):
    await chat.configure(instructions="The end.")
    events = chat.events(after=0)
    while (await anext(events)).type != "config_update":
        pass
    await events.aclose()


async def read_notifications(chat):
    assert [item async for item in chat.notification_stream(follow=False)]


@pytest.mark.parametrize(
    "round", [prompt_and_undo, queue_and_undo, undo_and_redo, restore, checkpoint_and_restore]
)
async def test_a_branch_and_the_history_behind_it_cost_no_more_after_many(shop, round):
    store = MeteredStore(await shop.connect())
    chat = await shop.chat(store)
    await chat.prompt("hello")
    await chat.checkpoint("start")
    costs = [(await store.cost_of(round(chat)), await store.cost_of(chat.history())) for _ in range(60)]

    for early, late in zip(costs[19], costs[-1], strict=True):
        assert late <= early * 1.1
    assert [message.text for message in await chat.history()] == ["hello", "done"]


@pytest.mark.parametrize("read", [lambda chat: chat.audit(), replay_events, read_notifications])
async def test_reading_a_journal_with_many_branches_reads_it_once(shop, read):
    store = MeteredStore(await shop.connect())
    chat = await shop.chat(store)
    for _ in range(20):
        await chat.prompt("charge")
        await prompt_and_undo(chat)
    size = await store.cost_of(store.scan(f"log/{chat.id}/", limit=1000))

    assert await store.cost_of(read(chat)) <= size * 1.1
    assert len(await chat.audit()) == 40


async def test_every_undo_and_restore_can_be_taken_back_in_turn(shop):
    chat, lengths = await shop.chat(), []
    await chat.checkpoint("empty")
    for _ in range(4):
        await chat.prompt("hello")
    for step in (chat.undo, chat.undo, lambda: chat.restore("empty")):
        await step()
        await chat.withdraw(await chat.follow_up("Never mind."))
    for _ in range(3):
        await (await shop.chat()).redo()
        lengths.append(len(await chat.history()))

    assert lengths == [4, 6, 8]
    with pytest.raises(InvalidStateError):
        await chat.redo()


@pytest.mark.parametrize("change", ["undo", "restore", "compact"])
async def test_a_summary_of_a_conversation_that_changed_meanwhile_is_a_conflict(shop, change):
    async def answer(request):
        if "<transcript>" in request.messages[-1].text and not shop.effects["summary"]:
            shop.note("summary")
            await shop.reach("go")
        return "Yes."

    chat = await shop.chat(model=ScriptedModel.from_function(answer))
    await chat.checkpoint("empty")
    for _ in range(3):
        await chat.prompt("hello")
    compacting = asyncio.create_task(chat.compact())
    await shop.reach("summary")
    await (chat.restore("empty") if change == "restore" else getattr(chat, change)())
    shop.note("go")

    with pytest.raises(ConflictError):
        await compacting
    assert (await chat.prompt("hello")).output == "Yes."
