from contextlib import aclosing

from providers_kit import AssistantMessage, Completed, Text, TextDelta, ThinkingDelta
from providers_kit.testing import ScriptedModel
from tests.agent.typist import Keyboard
from tests.service.helpers import events_of, on_every_store, path_of, say

pytestmark = on_every_store


async def read_run(response):
    seen = []
    async with aclosing(events_of(response)) as events:
        async for id, event in events:
            seen.append((id, event))
            if event["type"] == "run_end":
                return seen
    raise AssertionError("The stream ended early.")


async def test_a_stream_resumes_from_any_event_on_any_server(client, new_agent, mount, desk):
    other = await mount(await new_agent())
    report = await say(client, "use hold a\nb", wait=0)
    url = f"{path_of(report)}/events"
    async with client.stream("GET", url) as near, other.stream("GET", url) as far:
        desk.release.set()
        live, remote = await read_run(near), await read_run(far)
    stored = [(id, event) for id, event in live if id]
    assert stored == remote
    assert len(dict(stored)) == len(stored) > len({event["position"] for _, event in stored})
    for index, (id, _) in enumerate(stored[:-1]):
        async with other.stream("GET", url, headers={"Last-Event-ID": id}) as rest:
            assert await read_run(rest) == stored[index + 1 :]


async def test_a_stream_can_start_at_a_run_carries_deltas_and_ends_with_the_agent(agent, client):
    await say(client, "one")
    report = await say(client, "two")
    async with client.stream("GET", f"{path_of(report)}/events", params={"run": report["run_id"]}) as stream:
        events = events_of(stream)
        async for _, event in events:
            if event["type"] == "run_end":
                break
        assert event["response"]["output"] == "echo two"
        await say(client, "three")
        await agent.shutdown()
        assert "".join([event.get("text", "") async for _, event in events]) == "echo three"


async def test_a_reader_that_falls_behind_misses_no_stored_event(new_agent, mount):
    deltas = [ThinkingDelta("a"), TextDelta("b")] * 11_000  # More than a backlog holds, and none can merge.

    async def flood(request):
        for delta in deltas:
            yield delta
        yield Completed(AssistantMessage(content=(Text(text="b" * 11_000),)))

    client = await mount(await new_agent(provider=ScriptedModel("first", flood)))
    url = f"{path_of(await say(client, 'one'))}/events"
    async with client.stream("GET", url) as stream:
        last_id = (await read_run(stream))[-1][0]
    async with client.stream("GET", url, headers={"Last-Event-ID": last_id}) as stream:
        await say(client, "two")
        seen = await read_run(stream)
    assert len(seen) < len(deltas), "The reader did not fall behind."
    live = [item for item in seen if item[0]]
    async with client.stream("GET", url, headers={"Last-Event-ID": last_id}) as stream:
        assert live == await read_run(stream)


async def test_with_drafts_another_server_sends_the_text_as_it_is_written(new_agent, mount):
    keys = Keyboard("One ")
    near, far = (
        await mount(await new_agent(provider=ScriptedModel(keys.step))),
        await mount(await new_agent()),
    )
    url, texts = f"{path_of(await say(near, 'go', wait=0))}/events", []
    async with (
        far.stream("GET", url, params={"drafts": True}) as stream,
        aclosing(events_of(stream)) as events,
    ):
        async for _, event in events:
            if event["type"] == "text_delta":
                texts.append(event["text"])
                keys.type("two.", "END")
            elif event["type"] == "run_end":
                break
    assert texts == ["One ", "two."]
