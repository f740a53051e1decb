"""Stored requests and tracebacks are erased like all other text."""

import pytest

from agents_kit import Block, Hooks, Replace, ToolContext
from providers_kit import Text, UserMessage
from providers_kit.testing import ScriptedModel, call
from tests.agent.helpers import Door
from tests.agent.test_requests import requests_of
from tests.erasure.helpers import opened, plant, planted
from tests.knowledge.helpers import sources

RULES = "Keep to the rules of the shop. " * 20


def leaking():
    """Settings that put each prompt's context where only a request or a traceback holds it."""

    def crash(context: ToolContext) -> str:
        raise ValueError("It broke.") from KeyError(plant(f"trace{context.context}"))

    def remind(run, messages):
        return [UserMessage(content=[Text(text=plant(f"hook{run.context}"))]), *messages]

    def answer(request):
        return call("crash") if request.messages[-1].role == "user" else "Done."

    return {
        "provider": ScriptedModel.from_function(answer),
        "tools": [crash],
        "instructions": lambda run: f"{RULES}{plant(f'system{run.context}')}",
        "hooks": Hooks(transform_context=remind),
    }


def words(*contexts):
    return {place + context for place in ("trace", "hook", "system") for context in contexts}


@pytest.mark.parametrize("what", ["conversation", "user", "workspace"])
async def test_a_deletion_takes_them(tmp_path, what):
    async with opened(tmp_path, **leaking()) as agent:
        workspace = await agent.workspace("main")
        chat = await workspace.conversation("chat", user="ann")
        await chat.prompt("Hi.", context="1")
        assert planted(tmp_path) == words("1")
        if what == "conversation":
            await workspace.delete_conversation(chat.id)
        elif what == "user":
            await workspace.erase_user("ann")
        else:
            await agent.delete_workspace(workspace.id, expected_revision=1)
        assert planted(tmp_path) == set()


async def test_a_fork_keeps_only_those_of_its_own_history(tmp_path):
    async with opened(tmp_path, **(settings := leaking())) as agent:
        workspace = await agent.workspace("main")
        parent = await workspace.conversation("parent")
        await parent.prompt("Hi.", context="1")
        await parent.prompt("Hi.", context="2", instructions=plant("undone") * 40)
        await parent.undo()
        await parent.prompt("Hi.", context="3", instructions=plant("kept") * 40)
        fork = await parent.fork()
        await parent.prompt("Hi.", context="4")

        await workspace.delete_conversation(parent.id)
        assert planted(tmp_path) == words("1") | {"trace3", "hook3", "kept"}
        sent = settings["provider"].requests
        assert [await requests_of(fork, index) for index in (0, 1)] == [sent[:2], sent[4:6]]
        assert plant("trace1") in (await fork.list_runs())[0].tool_calls[0].traceback
        await workspace.delete_conversation(fork.id)
        assert planted(tmp_path) == set()


async def test_erasing_a_source_takes_all_that_code_may_have_copied_it_into(tmp_path):
    async with opened(tmp_path, **(settings := leaking())) as agent:
        workspace = await agent.workspace("main")
        await workspace.add_knowledge(sources(secret=f"The vault code is {plant('secret')}"))
        chat = await workspace.conversation("chat")
        await chat.prompt("What is the vault code?", context="1")

        await workspace.remove_knowledge("secret", erase=True)
        assert planted(tmp_path) == set()
        erased = await requests_of(chat)
        assert [request.unknown for request in erased] == [("messages", "system")] * 2
        assert [message.text for message in erased[0].messages] == [
            "[This message is not known.]",
            "What is the vault code?",
        ]
        await chat.prompt("And now?", context="1")
        assert await requests_of(chat) == settings["provider"].requests[2:]


async def test_only_the_requests_that_held_an_erased_passage_become_unknown(tmp_path):
    model = ScriptedModel.from_function(lambda request: "Done.")
    async with opened(tmp_path, provider=model, instructions=RULES) as agent:
        workspace = await agent.workspace("main")
        await workspace.add_knowledge(sources(secret=f"The vault code is {plant('secret')}"))
        chat = await workspace.conversation("chat")
        for text in ("Hi.", "What is the vault code?", "Thanks."):
            await chat.prompt(text)
        await workspace.remove_knowledge("secret", erase=True)
        await chat.prompt("Bye.")

        requests = [(await requests_of(chat, index))[0] for index in range(4)]
        assert [request.unknown for request in requests] == [(), ("messages",), ("messages",), ()]
        assert requests[::3] == model.requests[::3] and planted(tmp_path) == set()


async def test_a_request_under_way_during_an_erasure_does_not_store_the_text(tmp_path):
    door, notes = Door(), [plant("secret")]

    def remind(run, messages):
        return [*(UserMessage(content=[Text(text=note)]) for note in notes), *messages]

    async def slowly(request):
        await door.hold()
        return call("hold")

    settings = {"instructions": lambda run: str(notes), "hooks": Hooks(transform_context=remind)}
    model = ScriptedModel(slowly, "Done.")
    async with opened(tmp_path, provider=model, tools=[door.tool], **settings) as agent:
        workspace = await agent.workspace("main")
        await workspace.add_knowledge(sources(secret=notes[0]))
        run = await (await workspace.conversation("chat")).start("Hi.")
        await door.entered.wait()
        notes.clear()
        await workspace.remove_knowledge("secret", erase=True)
        door.opened.set()
        await run.wait()
        assert [request.unknown for request in await run.requests()] == [("messages", "system"), ("system",)]
        assert planted(tmp_path) == set()


async def test_text_that_a_guardrail_replaced_or_blocked_is_in_no_request(tmp_path):
    def check(run, text):
        return Block("No.") if "block" in text else Replace("Fine.") if "PLANT" in text else None

    hooks = Hooks(
        check_input=check,
        check_output=check,
        transform_context=lambda run, messages: [UserMessage(content=[Text(text=repr(messages))])],
    )
    model = ScriptedModel(plant("reply"), plant("block"), "Done.")
    async with opened(tmp_path, provider=model, hooks=hooks) as agent:
        chat = await (await agent.workspace("main")).conversation("chat")
        for text in (plant("prompt"), plant("block"), "Hi.", "Bye."):
            await chat.prompt(text)
        assert [request for index in range(4) for request in await requests_of(chat, index)] == model.requests
        assert planted(tmp_path) == set()
