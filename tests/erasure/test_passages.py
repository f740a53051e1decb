"""Erasing a source of knowledge with the copies of its passages in stored runs."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from agents_kit import IntegrationError, InvalidStateError
from agents_kit.tools import delegate_tool, knowledge_tool, memory_tools
from providers_kit import AssistantMessage, Completed, Text, TextDelta
from providers_kit.testing import ScriptedModel, call
from storage_kit import Batch, StateStore
from tests.agent.test_run_events import Screen
from tests.agent.typist import Keyboard
from tests.erasure.helpers import opened, plant, planted, raw
from tests.knowledge.helpers import found, sources
from tests.support.waiting import until

FACTS = sources(secret=f"The vault code is {plant('secret')}", kept=f"The vault code was {plant('kept')}")
QUESTION = "What is the vault code?"


def searching():
    return ScriptedModel.from_function(
        lambda request: (
            call("search_knowledge", query="vault") if request.messages[-1].role == "user" else "Done."
        )
    )


def sent(model):
    text = "".join(message.text for message in model.requests[-1].messages)
    return {word for word in ("secret", "kept") if plant(word) in text}


async def test_no_file_keeps_a_passage_of_forks_undone_runs_or_deleted_ancestors(tmp_path):
    async with opened(tmp_path, provider=(model := searching()), tools=[knowledge_tool()]) as agent:
        workspace = await agent.workspace("main")
        await workspace.add_knowledge(FACTS)
        parent, undone = await workspace.conversation("parent"), await workspace.conversation("undone")
        reply = await parent.prompt(QUESTION)
        assert len(reply.citations) == 2
        fork = await parent.fork()
        await fork.prompt(QUESTION)
        await workspace.delete_conversation(parent.id)
        await undone.prompt(QUESTION)
        await undone.undo()

        assert (await workspace.remove_knowledge("secret", erase=True)).removed == ["secret"]
        assert planted(tmp_path) == {"kept"}
        await undone.redo()
        for chat in (fork, undone):
            assert {hit.source_id for run in await chat.list_runs() for hit in run.citations} == {"kept"}
            await chat.prompt("And?")
            assert sent(model) == {"kept"}
        assert await found(workspace, "vault") == ["kept"]


async def test_another_agent_object_does_not_send_what_it_had_in_memory(tmp_path):
    async with opened(tmp_path, provider=(model := searching()), tools=[knowledge_tool()]) as agent:
        chat = await (await agent.workspace("main")).conversation("chat")
        await chat.add_knowledge(FACTS)
        reply = await chat.prompt(QUESTION)
        fork = await chat.fork()
        await fork.history()
        async with opened(tmp_path) as other:
            same = await (await other.workspace("main")).conversation("chat")
            await same.remove_knowledge(["secret"], erase=True)
        again = await (await chat.get_run(reply.run_id)).wait()
        assert [hit.source_id for hit in again.citations] == ["kept"]
        for holder in (chat, fork):
            await holder.prompt("And?")
            assert sent(model) == {"kept"}


async def test_a_prompt_behind_a_read_that_is_cancelled_halfway_sends_no_erased_passage(
    tmp_path, monkeypatch
):
    async with opened(tmp_path, provider=(model := searching()), tools=[knowledge_tool()]) as agent:
        chat = await (await agent.workspace("main")).conversation("chat")
        await chat.add_knowledge(FACTS)
        await chat.prompt(QUESTION)
        async with opened(tmp_path) as other:
            same = await (await other.workspace("main")).conversation("chat")
            await same.remove_knowledge(["secret"], erase=True)

        async def get_slowly(store, key):
            for _ in range(20):  # The prompt lines up behind this read.
                await asyncio.sleep(0)
            return await get(store, key)

        async def cancel_the_reader(store, *arguments, **options):
            monkeypatch.undo()
            reading.cancel()
            await asyncio.Event().wait()

        get = StateStore.get
        monkeypatch.setattr(StateStore, "get", get_slowly)
        monkeypatch.setattr(StateStore, "scan", cancel_the_reader)
        reading = asyncio.create_task(chat.history())
        await asyncio.sleep(0)
        before = len(model.requests)
        await chat.prompt("And?")
        assert reading.cancelled()
        assert plant("secret") not in repr(model.requests[before:])


async def test_a_run_in_progress_goes_on_without_the_passage(tmp_path):
    entered, leave = asyncio.Event(), asyncio.Event()

    async def slow() -> str:
        """Take a while."""
        entered.set()
        await leave.wait()
        return "Ready."

    model = ScriptedModel([call("search_knowledge", query="vault")], call("slow"), "Done.")
    async with opened(tmp_path, provider=model, tools=[knowledge_tool(), slow]) as agent:
        await agent.add_knowledge(FACTS)
        run = await (await (await agent.workspace("main")).conversation("chat")).start(QUESTION)
        await entered.wait()
        await agent.remove_knowledge("secret", erase=True)
        leave.set()
        assert [hit.source_id for hit in (await run.wait()).citations] == ["kept"]
    assert (sent(model), planted(tmp_path)) == ({"kept"}, {"kept"})


async def test_a_repeat_finishes_a_removal_and_leaves_other_scopes_alone(tmp_path):
    async with opened(tmp_path, provider=searching(), tools=[knowledge_tool()]) as agent:
        for name in ("one", "two"):
            workspace = await agent.workspace(name)
            await workspace.add_knowledge(sources(secret=f"The vault code is {plant(name)}"))
            await (await workspace.conversation("chat")).prompt(QUESTION)
        await workspace.remove_knowledge("secret")
        assert planted(tmp_path) == {"one", "two"}
        assert (await workspace.remove_knowledge("secret", erase=True)).removed == []
        assert planted(tmp_path) == {"one"}


async def test_shared_knowledge_is_erased_from_the_runs_of_every_agent(tmp_path):
    async with opened(tmp_path, name="first") as first, opened(tmp_path, name="second") as second:
        await first.add_knowledge(FACTS, scope="shared")
        assert (
            await (await (await second.workspace("main")).conversation("chat")).prompt(QUESTION)
        ).citations
        await first.remove_knowledge("secret", scope="shared", erase=True)
        assert planted(tmp_path) == {"kept"}


async def test_a_note_is_erased_from_the_results_that_gave_it(tmp_path):
    def answer(request):
        last = request.messages[-1]
        if last.role == "user":
            return [call("search_notes", query="vault"), call("read_note", name="secret")]
        return call("read_output", call_id=last.call_id) if last.name == "read_note" else "Done."

    model = ScriptedModel.from_function(answer)
    async with opened(tmp_path, provider=model, tools=[memory_tools()]) as agent:
        for user in ("bob", "ann"):
            chat = await (await agent.workspace("main")).conversation(user, user=user)
            await chat.add_knowledge(sources(secret=f"The vault: {plant(user)}"), "notes", scope="user")
            await chat.prompt(QUESTION)
            assert sum(plant(user) in message.text for message in await chat.history()) == 3
        await chat.remove_knowledge("secret", scope="user", erase=True)
        assert planted(tmp_path) == {"bob"}


async def test_a_damaged_conversation_is_named_and_the_rest_is_erased(tmp_path):
    async with opened(tmp_path) as agent:
        workspace = await agent.workspace("main")
        await workspace.add_knowledge(FACTS)
        broken = await workspace.conversation("broken")
        await (await workspace.conversation("chat")).prompt(QUESTION)
        async with raw(tmp_path) as store:
            await store.commit(Batch(puts={f"log/{broken.id}/0000000001": b'{"type":"retrieved"'}))
        with pytest.raises(InvalidStateError, match=broken.id):
            await workspace.remove_knowledge("secret", erase=True)
        assert planted(tmp_path) == {"kept"}


async def test_the_delegates_of_a_conversation_lose_its_passages_too(tmp_path):
    helper = delegate_tool("helper", instructions="Look it up.")
    model = ScriptedModel(call("helper", task=QUESTION), "Seen.", "Done.")
    async with opened(tmp_path, provider=model, tools=[helper]) as agent:
        chat = await (await agent.workspace("main")).conversation("chat")
        await chat.add_knowledge(FACTS)
        await chat.prompt("Ask the helper")
        assert plant("secret") in model.requests[1].messages[-1].text
        await chat.remove_knowledge("secret", erase=True)
        assert planted(tmp_path) == {"kept"}


async def test_a_repeat_finishes_an_erasure_that_stopped_at_any_commit(tmp_path, monkeypatch):
    commit = StateStore.commit

    def failing_at(stop):
        commits = count()

        async def fail(store, batch):
            if next(commits) == stop:
                raise IntegrationError("The disk is gone.")
            return await commit(store, batch)

        return fail

    async with opened(tmp_path, provider=(model := searching()), tools=[knowledge_tool()]) as agent:
        workspace = await agent.workspace("main")
        for stop in range(13):
            chat = await workspace.new_conversation()
            await chat.add_knowledge(FACTS)
            await chat.prompt(QUESTION)
            with monkeypatch.context() as patch, suppress(IntegrationError):
                patch.setattr(StateStore, "commit", failing_at(stop))
                await chat.remove_knowledge("secret", erase=True)
            await chat.remove_knowledge("secret", erase=True)
            await chat.prompt("And?")
            assert (sent(model), planted(tmp_path)) == ({"kept"}, {"kept"})


async def test_a_run_that_waits_for_its_deps_does_not_send_the_passage(tmp_path):
    pool, model = asyncio.Semaphore(1), searching()

    async def deps(run):
        await pool.acquire()

    async with opened(tmp_path, provider=model, tools=[knowledge_tool()], deps=deps) as agent:
        chat = await (await agent.workspace("main")).conversation("chat")
        await chat.add_knowledge(FACTS)
        await chat.prompt(QUESTION)
        run = await chat.start("And?", knowledge_budget=0)
        await chat.remove_knowledge("secret", erase=True)
        await asyncio.sleep(0.1)  # A shorter wait is no cause to read the journal again.
        model.requests.clear()
        pool.release()
        await run.wait()
        assert plant("secret") not in repr(model.requests[0].messages)


async def test_the_draft_for_a_reader_elsewhere_loses_what_a_delegate_found(tmp_path):
    keys, screen = Keyboard("Looking."), Screen()
    helper = delegate_tool("helper", instructions="Look it up.", tools=[knowledge_tool()])

    async def search(request):
        yield TextDelta("Wait.")
        await until(lambda: screen.of("delegated"))
        yield Completed(
            AssistantMessage(content=[Text(text="Wait."), call("search_knowledge", query="vault")])
        )

    model = ScriptedModel(call("helper", task="Look."), search, keys.step, "Done.")
    async with opened(tmp_path, provider=model, tools=[helper]) as agent, opened(tmp_path) as other:
        await agent.add_knowledge(FACTS)
        chat = await (await agent.workspace("main")).conversation("chat")
        run = await chat.start("Go.")
        same = await (await other.workspace("main")).conversation("chat")
        async with screen.reading(await same.get_run(run.id)) as reading:
            await until(lambda: screen.of_delegate().draft == "Looking.")
            await other.remove_knowledge("secret", erase=True)
            assert planted(tmp_path) == {"kept"}
            keys.type(" Found.", "END")
            await reading
        assert screen.of_delegate().replies[-1] == "Looking. Found."
