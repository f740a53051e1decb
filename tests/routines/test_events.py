import asyncio
from functools import reduce

import pytest

from agents_kit import InvalidInputError, LimitError
from agents_kit.routines import Event, Prompt, SendMessage


async def test_an_event_fires_each_of_its_routines_with_the_payload(node):
    worker = await node()
    await worker.shop.add_routine("ask", trigger=Event("paid"), action=Prompt("Ship it."))
    await worker.shop.add_routine(
        "say", trigger=Event("paid"), action=SendMessage("Paid."), conversation="ops"
    )
    await worker.shop.add_routine("other", trigger=Event("refunded"), action=SendMessage("No."))
    await worker.shop.add_routine("paused", trigger=Event("paid"), action=SendMessage("No."))
    await worker.shop.pause_routine("paused")
    for order in (7, 8):
        assert [run.routine for run in await worker.shop.emit_event("paid", {"order": order})] == [
            "ask",
            "say",
        ]
    await worker.reaches("ask", "completed", "completed")
    assert '{"order": 7}' in worker.model.requests[0].messages[-1].text
    assert [notice.data["payload"] for notice in await worker.notices("ops")] == [{"order": 7}, {"order": 8}]


async def test_racing_repeats_of_a_key_fire_once(node):
    nodes = [await node(work=False) for _ in range(3)]
    await nodes[0].shop.add_routine("r", trigger=Event("paid"), action=SendMessage("Paid."))
    answers = await asyncio.gather(*(each.shop.emit_event("paid", idempotency_key="k") for each in nodes * 2))
    assert all(answer == answers[0] for answer in answers)
    await asyncio.gather(*(each.shop.emit_event("paid") for each in nodes))
    assert len(await nodes[0].notices("routine:r")) == 4


async def test_cooldown_skips_all_but_a_firing_by_hand(node, store):
    shop = (await node(work=False)).shop
    await shop.add_routine("r", trigger=Event("ping"), action=SendMessage("Pong."), cooldown=300)
    statuses = []
    for seconds in (0, 299, 1):
        store.time += seconds
        statuses += [run.status for run in await shop.emit_event("ping")]
    assert statuses == ["sent", "skipped", "sent"]
    assert (await shop.fire_routine("r")).status == "sent"


async def test_a_full_queue_refuses_an_event_and_a_repeat_delivers_it(node):
    idle = await node(work=False, queue_limit=1)
    await idle.shop.add_routine("r", trigger=Event("e"), action=Prompt("Go."))
    await idle.shop.emit_event("e")
    with pytest.raises(LimitError, match="queue_limit"):
        await idle.shop.emit_event("e", idempotency_key="k")
    await (await idle.shop.conversation("routine:r")).resume()
    await idle.shop.emit_event("e", idempotency_key="k")
    assert await idle.statuses("r") == ["completed", "queued"]


async def test_bad_payloads_are_refused_and_store_nothing(node):
    idle = await node(work=False)
    await idle.shop.add_routine("r", trigger=Event("e"), action=SendMessage("Hello."))
    deep = reduce(lambda inner, _: [inner], range(220), 1)
    for payload in (object(), float("nan"), "\ud800", "x" * 200_000, deep):
        with pytest.raises((InvalidInputError, LimitError)):
            await idle.shop.emit_event("e", payload)
    assert await idle.statuses("r") == []
