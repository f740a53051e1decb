"""A caller that comes back for a run: with its key, after a decision, or with its output type."""

import asyncio
import signal
from contextlib import aclosing

import pytest
from pydantic import BaseModel, field_validator

from agents_kit import AbortedError, Allow, open_agent
from providers_kit.testing import ScriptedModel, call
from tests.durability.shop import chat_of, exit_code, obey, statuses_of
from tests.durability.test_delegated_runs import helped
from tests.support.waiting import until


async def stream(chat, text, **fields):
    async with aclosing(chat.prompt_stream(text, **fields)) as events:
        return [event async for event in events][-1].response


def prompt(chat, text, **fields):
    return chat.prompt(text, **fields)


async def cancel_at(shop, effect, work):
    caller = asyncio.create_task(work)
    await shop.reach(effect)
    caller.cancel()
    await asyncio.wait([caller])
    assert caller.cancelled()


each_way = pytest.mark.parametrize("send", [prompt, stream])


@each_way
@pytest.mark.parametrize("text", ["charge then linger", "delegate charge then linger"])
async def test_a_repeat_of_the_key_goes_on_with_a_cancelled_prompt(shop, send, text):
    chat = await shop.chat(**(helped(shop) if "delegate" in text else {}))
    await cancel_at(shop, "linger", send(chat, text, idempotency_key="job"))
    assert await statuses_of(chat) == ["interrupted"]

    response = await send(chat, text, idempotency_key="job")

    assert (response.output, [call.name for call in response.unknown_outcomes]) == ("done", ["linger"])
    assert (shop.effects["charge"], shop.effects["linger"]) == (1, 1)


@each_way
async def test_a_repeat_that_is_already_waiting_takes_over_from_a_cancelled_caller(shop, send):
    chat = await shop.chat()
    first = asyncio.create_task(send(chat, "linger", idempotency_key="job"))
    await shop.reach("linger")
    second = asyncio.create_task(send(chat, "linger", idempotency_key="job"))
    for _ in range(5):  # The repeat needs fewer reads than these to attach.
        await chat.list_runs()
    first.cancel()

    assert (await second).output == "done"


@pytest.mark.parametrize(("key", "status"), [("job", "interrupted"), (None, "aborted")])
async def test_cancelling_resume_is_final_only_without_a_key(shop, key, status):
    await (await shop.chat()).enqueue("linger", idempotency_key=key)
    chat = await shop.chat()
    await cancel_at(shop, "linger", chat.resume())
    assert await statuses_of(chat) == [status]


async def test_an_abort_is_final_for_the_key(shop):
    chat = await shop.chat()
    await cancel_at(shop, "linger", chat.prompt("linger", idempotency_key="job"))
    await chat.abort()
    with pytest.raises(AbortedError):
        await chat.prompt("linger", idempotency_key="job")


async def send_batch(shop):
    agent = await shop.agent(prompt_limit=4)
    chats = [await chat_of(agent, f"chat {number}") for number in range(12)]
    replies = await asyncio.gather(
        *(chat.prompt("charge then poll", idempotency_key="job") for chat in chats)
    )
    assert {reply.output for reply in replies} == {"done"}


async def send_batch_until_ctrl_c(shop):
    async def interrupt():
        await shop.reach("poll", 4)
        signal.raise_signal(signal.SIGINT)

    await asyncio.gather(send_batch(shop), interrupt())


async def test_a_batch_goes_on_after_ctrl_c(shop):
    process = shop.spawn(send_batch_until_ctrl_c)
    await shop.reach("poll", 4)
    assert await exit_code(process) != 0
    shop.note("go")

    await shop.run(send_batch)
    assert shop.effects["charge"] == 12


async def start_worker(shop, agent):
    shop.push_async_callback(asyncio.wait, [worker := asyncio.create_task(agent.work())])
    shop.callback(worker.cancel)
    await until(agent.discover)


@pytest.mark.parametrize("where", ["here", "elsewhere"])
@pytest.mark.parametrize("moment", ["at once", "running", "done"])
@pytest.mark.parametrize("way", ["wait", "resume"])
async def test_the_one_who_decides_gets_the_answer_whatever_the_worker_has_done(shop, way, moment, where):
    agent = await shop.agent()
    await start_worker(shop, agent if where == "here" else await shop.agent())
    chat = await chat_of(agent)
    run = await chat.start("refund then linger")
    [interaction] = (await run.wait()).pending
    await chat.resolve_notification(interaction.id, Allow())

    async def completed():
        return await statuses_of(chat) == ["completed"]

    if moment == "running":
        await shop.reach("linger")
    shop.note("go")
    if moment == "done":
        await until(completed)

    assert (await (run.wait() if way == "wait" else chat.resume())).output == "done"
    assert (await chat.resume(), shop.effects["refund"]) == (None, 1)


async def test_without_a_worker_a_decided_run_is_left_for_resume(shop):
    chat = await shop.chat()
    run = await chat.start("refund")
    [interaction] = (await run.wait()).pending
    await chat.resolve_notification(interaction.id, Allow())

    assert ((await run.wait()).status, shop.effects["refund"]) == ("waiting", 0)
    assert (await chat.resume()).output == "done"


class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def _check(cls, number):
        if number % 2:
            raise ValueError("it is odd")
        return number


ODD_THEN_EVEN = '{"number": 1}', '{"number": 2}'


@pytest.mark.parametrize("starter", ["resume", "worker", "previous run"])
async def test_a_queued_prompt_is_held_to_the_validators_of_its_type(shop, starter):
    before = [obey, obey] if starter == "previous run" else []
    agent = await shop.agent(model=ScriptedModel(*before, *ODD_THEN_EVEN))
    chat = await chat_of(agent)
    if before:
        await chat.start("linger")
    id = await chat.enqueue("Pick.", output_type=Even)
    run = await chat.get_run(id)
    shop.note("go")
    if starter == "resume":
        await chat.resume()
    elif starter == "worker":
        await start_worker(shop, agent)

    assert (await run.wait()).structured == {"number": 2}


@pytest.mark.parametrize(("given", "number"), [(Even, 2), (list[int], 1)], ids=["its type", "another"])
async def test_get_run_puts_the_type_at_hand_in_another_agent(shop, given, number):
    id = await (await shop.chat()).enqueue("Pick.", output_type=Even)
    chat = await shop.chat(model=ScriptedModel(*ODD_THEN_EVEN))
    await chat.get_run(id, output_type=given)
    assert (await chat.resume()).structured == {"number": number}


async def test_the_type_of_a_prompt_outlasts_a_wait_for_a_decision(shop):
    chat = await shop.chat(model=ScriptedModel(call("refund"), *ODD_THEN_EVEN))
    [interaction] = (await chat.prompt("Pick.", output_type=Even)).pending
    await chat.resolve_notification(interaction.id, Allow())
    assert (await chat.resume()).structured == {"number": 2}


async def test_a_stream_that_was_cancelled_does_not_take_its_run_over_later(tmp_path):
    asked = asyncio.Event()

    async def never(request):
        asked.set()
        await asyncio.Future()

    async with open_agent(tmp_path, provider=ScriptedModel(never, "Taken over.")) as agent:
        chat = await (await agent.workspace("w")).conversation("c")
        first = asyncio.create_task(chat.prompt("hi", idempotency_key="k"))
        await asked.wait()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(chat.prompt_stream("hi", idempotency_key="k")), 0.3)
        first.cancel()
        await asyncio.wait([first])
        await asyncio.sleep(0.3)  # Nothing is to happen, so there is no condition to wait for.
        assert [run.status for run in await chat.list_runs()] == ["interrupted"]
