import pytest

from agents_kit import AbortedError, ClosedError, LimitError, NotFoundError
from providers_kit.testing import call
from tests.agent.helpers import Door, texts


@pytest.mark.parametrize(
    ("mode", "replies", "expected"),
    [
        ("one_at_a_time", "abcd", ["s1", "a", "s2", "b", "f1", "c", "f2", "d"]),
        ("all", "ab", ["s1", "s2", "a", "f1", "f2", "b"]),
    ],
)
async def test_steering_comes_after_the_tools_and_follow_ups_at_the_end(bench, mode, replies, expected):
    door = Door()
    runner = await bench(call("hold"), *replies, tools=[door.tool], steering_mode=mode, follow_up_mode=mode)
    other = (await bench()).chat
    run = await runner.chat.start("go")
    await door.entered.wait()
    await other.follow_up("f1")
    await other.steer("s1")
    await other.withdraw(await runner.chat.steer("never"))
    await runner.chat.steer("s2")
    last = await other.follow_up("f2")
    assert [item.text for item in await other.queued()] == ["f1", "s1", "s2", "f2"]
    door.opened.set()
    assert (await run.wait()).output == replies[-1]
    assert texts(await other.history()) == ["go", "", "held", *expected]
    with pytest.raises(NotFoundError):
        await other.withdraw(last)


async def test_a_message_that_comes_with_the_answer_is_not_lost(bench):
    async def answer_while_a_message_comes(request):
        await other.follow_up("one more thing")
        return "first"

    b = await bench(answer_while_a_message_comes, "second")
    other = (await bench()).chat
    assert (await b.chat.prompt("go")).output == "second"


async def test_queued_messages_survive_a_stop_and_are_delivered_once(bench):
    door = Door()
    first = await bench(call("hold"), tools=[door.tool])
    run = await first.chat.start("go")
    await door.entered.wait()
    await first.chat.steer("left")
    await first.agent.shutdown()
    with pytest.raises(ClosedError):
        await run.wait()
    second = await bench("ok", tools=[door.tool])
    await second.chat.resume()
    assert (second.sent().count("left"), await second.chat.queued()) == (1, [])


async def test_queued_prompts_get_runs_of_their_own_in_order(bench):
    producer = (await bench(queue_limit=3)).chat
    ids = [await producer.enqueue(text, idempotency_key=text, model=text) for text in ("a", "b", "a", "c")]
    with pytest.raises(LimitError):
        await producer.enqueue("d")
    assert ids[0] == ids[2]
    await producer.withdraw(ids[1])
    with pytest.raises(AbortedError, match="withdrawn"):
        await producer.get_run(ids[1])
    last = await producer.get_run(ids[3])
    worker = await bench("A", "C")
    assert (await worker.chat.resume()).run_id == ids[0]
    assert (await last.wait()).output == "C"
    assert [request.model for request in worker.model.requests] == ["a", "c"]
    assert (await producer.prompt("a", idempotency_key="a")).output == "A"


async def test_a_message_that_finds_no_run_joins_the_next_or_starts_one(bench):
    b = await bench("A", "B", "C")
    await b.chat.follow_up("b")
    await b.chat.prompt("a")
    await b.chat.steer("c")
    await b.chat.resume()
    assert texts(await b.chat.history()) == ["a", "A", "b", "B", "c", "C"]


async def test_clearing_a_queue_takes_back_all_of_it(bench):
    b = await bench()
    ids = [await b.chat.enqueue("a"), await b.chat.follow_up("b")]
    assert [item.id for item in await b.chat.clear_queue()] == ids
    assert (await b.chat.queued(), await b.chat.clear_queue(), await b.chat.resume()) == ([], [], None)
