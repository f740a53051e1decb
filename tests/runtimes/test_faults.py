"""Programs that die, hang or talk nonsense, and what is left of a conversation afterwards."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from agents_kit import Allow, DeadlineError, Deny, File, IntegrationError, ProtocolError, open_agent
from providers_kit.testing import ScriptedModel
from tests.knowledge.helpers import sources
from tests.runtimes.rig import KEY, chat_in
from tests.support.systems import is_alive, kill
from tests.support.waiting import until

codex = pytest.mark.parametrize("runtime", ["codex"])


def fake(rig):
    return (sys.executable, "-I", "-S", str(Path(__file__).with_name(f"fake_{rig.runtime}.py")))


def opened(rig, folder, **fields):
    return rig.open(folder, runtime=rig.config(command=fake(rig), **fields), embedder=None)


def received(rig, method):
    messages = map(json.loads, (rig.home / "received").read_text().splitlines())
    return [message["params"] for message in messages if message.get("method") == method]


def has_ended(rig):
    return not is_alive(int((rig.home / "pid").read_text()))


@pytest.mark.parametrize(
    ("runtime", "faults"),
    [
        ("codex", {"request": ProtocolError, "empty": ProtocolError, "retries": IntegrationError}),
        ("codex", {"die": IntegrationError, "shapeless": ProtocolError, "garbage": ProtocolError}),
        ("opencode", {"die": IntegrationError, "shapeless": ProtocolError, "garbage": ProtocolError}),
    ],
)
async def test_a_fault_is_typed_and_the_conversation_goes_on(rig, tmp_path, faults):
    async with opened(rig, tmp_path) as agent:
        chat = await chat_in(agent)
        for word, kind in faults.items():
            with pytest.raises(kind, match=r"panic near \S+$" if word == "die" else "resume") as caught:
                await chat.prompt(word)
            assert KEY not in str(caught.value)
            assert str(caught.value) == f"{caught.value.cause} {caught.value.remedy}"
        assert (await chat.prompt("Hello.")).output == "Fine."
    assert has_ended(rig)


@pytest.mark.parametrize("runtime", ["codex", "opencode"])
async def test_the_requests_that_a_program_makes_are_unknown(rig, tmp_path):
    async with opened(rig, tmp_path) as agent:
        run = await (await chat_in(agent)).start("Hello.")
        await run.wait()
        [request] = await run.requests()
    assert (request.messages[0].text, request.reply.text) == ("Hello.", "Fine.")
    assert {"model", "messages", "system", "tools"} <= set(request.unknown)


@pytest.mark.parametrize("runtime", ["codex", "opencode"])
async def test_a_program_that_hangs_is_replaced(rig, tmp_path):
    async with opened(rig, tmp_path, stall_timeout=0.1) as agent:
        chat = await chat_in(agent)
        with pytest.raises(DeadlineError, match="stall_timeout"):
            await chat.prompt("hang")
        await until(lambda: has_ended(rig))
    async with opened(rig, tmp_path) as agent:
        assert (await (await chat_in(agent)).prompt("Hello.")).output == "Fine."


@pytest.mark.parametrize("runtime", ["codex", "opencode"])
async def test_a_program_that_never_starts_passes_its_deadline(rig, tmp_path):
    config = rig.config(command=(sys.executable, "-c", "import time; time.sleep(300)"), request_timeout=0.1)
    async with rig.open(tmp_path, runtime=config, embedder=None) as agent:
        with pytest.raises(DeadlineError, match="request_timeout"):
            await agent.list_models()


@codex
async def test_a_death_during_a_command_is_an_unknown_outcome_that_the_next_thread_hears_of(rig, tmp_path):
    async with opened(rig, tmp_path) as agent:
        chat = await chat_in(agent)
        with pytest.raises(IntegrationError, match="exited with code 1"):
            await chat.prompt("Please crash")
        response = await chat.resume()
        notes = [note.text async for note in chat.notification_stream(follow=False)]
    assert [call.arguments["command"] for call in response.unknown_outcomes] == ["make"]
    first, second = received(rig, "turn/start")
    assert first["threadId"] != second["threadId"]
    assert "outcome unknown" in second["input"][0]["text"]
    assert any("transcript" in note for note in notes)


@codex
async def test_two_requests_that_hold_each_other_up_are_decided_apart(rig, tmp_path):
    async with opened(rig, tmp_path) as agent:
        chat = await chat_in(agent)
        response = await chat.prompt("pair")
        for command, decision in (("first", Allow()), ("second", Deny(reason="No."))):
            (pending,) = response.pending
            assert pending.arguments["command"] == command
            await chat.resolve_notification(pending.id, decision)
            response = await chat.resume()
        assert json.loads(response.output) == {"first": "accept", "second": "decline"}
        calls = (await chat.list_runs())[0].tool_calls
    assert [(call.result.is_error, call.started_at is None) for call in calls] == [
        (False, False),
        (True, True),
    ]


@codex
async def test_a_turn_is_stopped_when_another_agent_takes_up_its_run(rig, tmp_path):
    async with opened(rig, tmp_path) as agent, opened(rig, tmp_path) as other:
        here, there = await chat_in(agent), await chat_in(other)
        (pending,) = (await here.prompt("ask")).pending
        await there.resolve_notification(pending.id, Allow())
        await there.resume()
        await until(lambda: received(rig, "turn/interrupt"))
        assert "did not run" in (await here.history())[2].text
        assert '"accept"' not in (rig.home / "received").read_text()


@codex
async def test_turns_under_another_runtime_are_handed_over(rig, tmp_path):
    for word in ("quince", "medlar"):
        async with open_agent(tmp_path, provider=ScriptedModel(f"Noted {word}."), embedder=None) as agent:
            await (await chat_in(agent)).prompt("Remember this.")
        async with opened(rig, tmp_path) as agent:
            await (await chat_in(agent)).prompt("Which?")
    first, second = received(rig, "turn/start")
    assert first["threadId"] == second["threadId"]
    assert "Noted quince." in str(first["input"])
    assert "Noted medlar." in str(second["input"])
    assert "quince" not in str(second["input"])


@codex
async def test_a_follow_up_is_the_next_turn_of_the_run(rig, tmp_path):
    async with opened(rig, tmp_path) as agent:
        chat = await chat_in(agent)
        (pending,) = (await chat.prompt("ask")).pending
        await chat.follow_up("And then?")
        await chat.resolve_notification(pending.id, Allow())
        assert (await chat.resume()).output == "Fine."
    assert received(rig, "turn/start")[1]["input"] == [{"type": "text", "text": "And then?"}]


@codex
async def test_words_that_another_runtime_steers_in_are_not_lost(rig, tmp_path):
    async with opened(rig, tmp_path) as agent, open_agent(tmp_path, embedder=None) as other:
        chat = await chat_in(agent)
        (pending,) = (await chat.prompt("ask")).pending
        await (await chat_in(other)).steer("Turn left.")
        await chat.resolve_notification(pending.id, Deny())
        assert (await chat.resume()).output == "Fine."
    assert received(rig, "turn/start")[1]["input"][-1]["text"] == "Turn left."


SCRIPT = """
import asyncio, sys
from agents_kit import open_agent
from agents_kit.config import CodexConfig

async def main():
    agent = await open_agent(sys.argv[1], runtime=CodexConfig(command=sys.argv[2:]), embedder=None)
    await (await (await agent.workspace("work")).conversation("chat")).prompt("ask")
    print("waiting", flush=True)
    await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"""


@codex
@pytest.mark.parametrize("ending", ["killed", "never closed"])
async def test_the_program_ends_with_its_process(rig, tmp_path, ending):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", SCRIPT, tmp_path, *fake(rig)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | rig.env,
    )
    assert (await process.stdout.readline()).strip() == b"waiting"
    assert not has_ended(rig)
    kill(process.pid) if ending == "killed" else process.stdin.close()
    await process.wait()
    await until(lambda: has_ended(rig))


@codex
async def test_a_program_gets_attachments_as_text_and_a_new_thread_after_an_erasure(rig, tmp_path):
    async with opened(rig, tmp_path) as agent:
        chat = await chat_in(agent)
        await chat.add_knowledge(sources(vault="The vault code is 4711"))
        await chat.prompt("The vault code?", attachments=[File(data=b"Pay soon", name="note.txt")])
        await chat.remove_knowledge("vault", erase=True)
        await chat.prompt("Hello.")
    first, second = received(rig, "turn/start")
    assert first["threadId"] != second["threadId"]
    assert [("Pay soon" in it, "4711" in it) for it in map(json.dumps, (first, second))] == [
        (True, True),
        (True, False),
    ]
