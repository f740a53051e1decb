import asyncio
import threading
from itertools import groupby

import pytest

from agents_kit import Allow, IntegrationError, ToolContext
from agents_kit.events import parse_event
from providers_kit import AssistantMessage, Completed, Retrying, Text, TextDelta, Thinking
from providers_kit.testing import call
from tests.agent.helpers import add, ledger_tool
from tests.support.waiting import until


def count(context: ToolContext, to: int = 2):
    for number in range(to):
        context.progress(f"at {number}")


async def warn(context: ToolContext):
    await context.notify("Low on ink.", kind="warning", level=3)


async def test_a_stream_gives_typed_serialisable_events_in_order(bench):
    b = await bench([Thinking(text="Let me count."), call("count")], "All done now.", tools=[count])
    events = [event async for event in b.chat.prompt_stream("go")]
    assert " ".join(
        kind for kind, _ in groupby(event.type for event in events if event.type != "notice")
    ) == (
        "run_start message_end "
        "turn_start message_start thinking_delta message_end usage "
        "audit tool_start tool_update tool_end turn_end "
        "turn_start message_start text_delta message_end usage turn_end run_end"
    )
    assert "".join(event.text for event in events if event.type == "text_delta") == events[-1].response.output
    assert [parse_event(event.model_dump_json()) for event in events] == events


async def test_a_retry_voids_the_text_so_far_and_a_fallback_is_reported(bench):
    async def flaky(request):
        yield TextDelta("Hel")
        yield Retrying(attempt=1, delay=0, reason="overloaded", fallback="spare/model")
        yield TextDelta("Hello")
        yield Completed(AssistantMessage(content=[Text(text="Hello")], model="spare/model"))

    b = await bench(flaky)
    events = [event async for event in b.chat.prompt_stream("go")]
    assert [event.fallback for event in events if event.type == "retry"] == ["spare/model"]
    assert (events[-1].response.output, events[-1].response.model) == ("Hello", "spare/model")
    assert [item.kind async for item in b.chat.notification_stream(follow=False)] == ["warning", "message"]


async def test_a_failing_stream_says_so_and_then_raises(bench):
    b, seen = await bench(IntegrationError("down")), []
    with pytest.raises(IntegrationError, match="down"):
        async for event in b.chat.prompt_stream("go"):
            seen.append(event)
    assert (seen[-1].type, seen[-1].status) == ("run_failed", "failed")


async def test_no_observer_or_unread_stream_can_stall_or_fail_a_run(bench):
    release, heard = threading.Event(), []
    observers = [
        lambda event: release.wait(),
        lambda event: 1 / 0 if event.type == "run_start" else None,
        heard.append,
    ]
    words = "word " * 12_000
    b = await bench(words, observers=observers)
    stream = b.chat.prompt_stream("go")
    run = await b.chat.get_run((await anext(stream)).run_id)
    assert (await run.wait()).output == words
    assert "".join([event.text async for event in stream if event.type == "text_delta"]) == words
    release.set()
    await until(lambda: heard and heard[-1].type == "run_end")


async def test_notifications_are_stored_ordered_and_followed_from_another_agent(bench):
    tools = [count, warn, ledger_tool([], approval=True)]
    runner = await bench(
        call("count"), call("warn"), call("pay", to="a"), IntegrationError("down"), "Done.", tools=tools
    )
    other = await bench()

    async def follow():
        async for item in other.chat.notification_stream():
            seen.append(item)
            if item.pending:
                await other.chat.resolve_notification(item.id, Allow())
                decided.set()
            if item.kind == "message":
                break

    seen, decided, follower = [], asyncio.Event(), asyncio.create_task(follow())
    run = await runner.chat.start("go")
    await decided.wait()
    with pytest.raises(IntegrationError):
        await run.wait()
        await runner.chat.resume()
    await runner.chat.resume()
    await follower
    assert [item.kind for item in seen] == [
        "progress",
        "progress",
        "warning",
        "interaction",
        "error",
        "message",
    ]
    assert (seen[1].text, seen[2].data) == ("at 1", {"level": 3})
    again = [item async for item in other.chat.notification_stream(after=seen[2].position, follow=False)]
    assert [(item.id, item.pending) for item in again] == [(item.id, False) for item in seen[3:]]


async def test_a_flood_of_progress_is_thinned_but_its_last_word_is_stored(bench):
    b = await bench(call("count", to=3000), "ok", tools=[count])
    await b.chat.prompt("go")
    notes = [item.text async for item in b.chat.notification_stream(follow=False) if item.kind == "progress"]
    assert notes[-1] == "at 2999"
    assert len(notes) < 3000


async def test_stored_events_replay_from_a_position_and_go_on_across_agents(bench):
    runner = await bench(call("add", a=1, b=1), "2", tools=[add])
    live = [event async for event in runner.chat.prompt_stream("go") if event.position and event.position > 1]
    other = await bench()
    stream = other.chat.events(after=1)
    assert [await anext(stream) for _ in live] == live
    await runner.chat.configure(model="next")
    await runner.chat.follow_up("later")
    await runner.chat.undo()
    assert [(await anext(stream)).type for _ in range(3)][-2:] == ["config_update", "queue_update"]
    await other.chat.close()
    assert [event async for event in stream] == []
