"""The blocking API within one process."""

import asyncio
import contextvars
import gc
import sqlite3
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from pydantic import BaseModel

import agents_kit
from agents_kit import (
    AbortedError,
    AgentConfig,
    AgentStorage,
    Allow,
    BusyError,
    ClosedError,
    Hooks,
    InvalidConfigError,
    InvalidInputError,
    InvalidStateError,
    KnowledgeSource,
    NotFoundError,
    Submit,
    ToolContext,
    events,
    tool,
)
from agents_kit.routines import Event, Prompt
from agents_kit.sync import Agent, AgentBuilder, Conversation, Run, Workspace, block_on, open_agent
from agents_kit.sync._mirror import mirror_function
from providers_kit import TextDelta
from providers_kit.testing import HashEmbedder, ScriptedModel, call
from storage_kit import SqliteStateStoreConfig, StateStore
from tests.support.waiting import until

request_id = contextvars.ContextVar("request_id", default=None)


@pytest.fixture
def opened(tmp_path):
    """Opens an agent that plays some steps, and gives it with a conversation."""
    agents = []

    def open_(*steps, provider=None, **options):
        model = provider or ScriptedModel(*steps)
        agents.append(open_agent(tmp_path, provider=model, embedder=HashEmbedder(), **options))
        return agents[-1], agents[-1].workspace("shop").conversation("ticket")

    yield open_
    for agent in agents:
        agent.shutdown()


def echo():
    return ScriptedModel.from_function(lambda request: request.messages[-1].text)


def results(chat):
    return [message.text for message in chat.history() if message.role == "tool"]


def test_an_approval_is_decided_after_opening_the_agent_again(tmp_path):
    @tool(approval=True)
    def refund(order: str) -> str:
        """Refund an order."""
        return f"Refunded {order}."

    with open_agent(tmp_path, provider=ScriptedModel(call("refund", order="7")), tools=[refund]) as agent:
        assert agent.workspace("shop").conversation("ticket").prompt("Refund 7.").status == "waiting"
    assert agent.state == "terminated"
    with pytest.raises(ClosedError):
        agent.pending()

    with open_agent(tmp_path, provider=echo(), tools=[refund]) as agent:
        chat = agent.workspace("shop").conversation("ticket")
        chat.resolve_notification(agent.pending()[0].id, Allow())
        assert chat.resume().output == "Refunded 7."


def test_every_handle_that_comes_back_blocks_too(opened):
    class Verdict(BaseModel):
        fair: bool

    agent, chat = opened('{"fair": true}')
    run = chat.start("Is it fair?", output_type=Verdict)
    assert run.wait().structured == Verdict(fair=True)
    handles = [agent, agent.workspace("shop"), chat.fork(), chat.get_run(run.id)]
    assert list(map(type, handles)) == [Agent, Workspace, Conversation, Run]
    assert [repr(it) for it in handles] == [f"<{type(it).__name__} {it.aio.id}>" for it in handles]
    assert chat._repr_html_() == chat.aio._repr_html_()


def test_handles_cross_within_containers_and_other_data_is_left_alone(opened):
    async def swap(chats, *, by_name, data):
        assert type(chats[0]) is type(by_name["a"][0]) is agents_kit.Conversation
        return {"chats": tuple(chats), "data": data}

    _, chat = opened()
    (data := []).append(data)
    result = mirror_function(swap)([chat], by_name={"a": [chat]}, data=data)
    assert (type(result["chats"][0]), result["chats"][0].id) == (Conversation, chat.id)
    assert result["data"] is data


def test_a_handle_is_an_argument(opened):
    _, chat = opened(provider=echo())
    first = chat.start("One.")
    first.wait()
    chat.prompt("Two.")
    assert [run.output for run in chat.fork(at=first).list_runs()] == ["One."]


def test_the_builder_and_other_awaitables(tmp_path):
    store = block_on(StateStore.connect(SqliteStateStoreConfig(path=tmp_path)))
    with AgentBuilder.create(AgentConfig(), AgentStorage(store)).with_provider(echo()).build() as agent:
        assert agent.workspace("w").conversation("c").prompt("Hello.").output == "Hello."
    block_on(store.close())
    with pytest.raises(InvalidInputError, match="A str cannot be awaited"):
        block_on("Hello.")


def test_a_worker_on_a_thread_runs_routines_until_shutdown(opened):
    agent, chat = opened("Noted.")
    shop = agent.workspace("shop")
    shop.add_routine("note", trigger=Event("paid"), action=Prompt("Note it."), conversation="ticket")
    with ThreadPoolExecutor() as pool, agent:
        working = pool.submit(agent.work)
        shop.emit_event("paid")
        end = next(event for event in chat.events(after=0) if isinstance(event, events.RunEnd))
    assert (end.response.output, working.result()) == ("Noted.", None)


def test_threads_prompt_side_by_side(opened):
    everyone = threading.Barrier(12)

    def meet() -> str:
        """Wait for the others."""
        return str(everyone.wait(60))

    model = ScriptedModel.from_function(
        lambda it: call("meet") if it.messages[-1].role == "user" else it.messages[0].text
    )
    agent, _ = opened(provider=model, tools=[meet])
    names = [f"customer {number}" for number in range(12)]
    with ThreadPoolExecutor(12) as pool:
        replies = pool.map(lambda name: agent.workspace("shop").conversation(name).prompt(name), names)
        assert [reply.output for reply in replies] == names
    assert not everyone.broken


async def test_it_works_under_a_running_loop_and_beside_async_calls(opened):
    _, chat = opened(provider=echo())
    assert chat.prompt("Blocking.").output == "Blocking."
    assert (await chat.aio.prompt("Awaited.")).output == "Awaited."


def test_a_stream_yields_its_events_and_raises_its_error(opened):
    _, chat = opened("One two three.")
    seen = list(chat.prompt_stream("Count."))
    assert "".join(it.text for it in seen if isinstance(it, events.TextDelta)) == "One two three."
    assert isinstance(seen[-1], events.RunEnd)
    with pytest.raises(InvalidInputError):
        list(chat.events(after=-1))


def test_leaving_a_stream_leaves_its_run_going(opened):
    left = threading.Event()

    def slow() -> str:
        """Take a while."""
        return str(left.wait(60))

    _, chat = opened(call("slow"), "Done.", tools=[slow])
    for event in chat.prompt_stream("Go."):
        if isinstance(event, events.ToolStart):
            break
    left.set()
    assert chat.get_run(event.run_id).wait().output == "Done."


def test_a_stream_that_is_collected_on_the_loop_holds_nothing_up(opened):
    async def collect():
        cycle.clear()
        gc.collect()

    _, chat = opened("Done.")
    cycle = [chat.prompt_stream("Go.")]
    run_id = next(cycle[0]).run_id
    block_on(collect())
    assert chat.get_run(run_id).wait().output == "Done."


def test_an_interruption_between_two_events_still_aborts_the_run(opened):
    async def endless(request):
        yield TextDelta("So ")
        await asyncio.Event().wait()

    _, chat = opened(endless)
    stream = chat.prompt_stream("Go.")
    run_id = next(stream).run_id
    with pytest.raises(KeyboardInterrupt):
        stream.throw(KeyboardInterrupt())
    with pytest.raises(AbortedError):
        chat.get_run(run_id).wait()


def test_plain_tools_hooks_and_approvers_may_block(opened):
    @tool(approval=True)
    def consult(context: ToolContext) -> str:
        """Ask a colleague."""
        with pytest.raises(BusyError):
            chat.prompt("This conversation is running.")
        return agent.workspace("shop").conversation("colleague").prompt("Well?").output

    def approver(interaction):
        return Allow() if chat.info().name == "ticket" else None

    hooks = Hooks(after_tool=lambda run, call, result: f"{result.text} ({len(chat.history())})")
    agent, chat = opened(call("consult"), "Yes.", "Done.", tools=[consult], approver=approver, hooks=hooks)
    assert chat.prompt("Go.").output == "Done."
    assert results(chat) == ["Yes. (2)"]


def test_a_plain_tool_may_abort_its_own_run_or_shut_its_agent_down(opened):
    def give_up() -> None:
        """Abort."""
        chat.abort()

    def leave() -> None:
        """Shut down."""
        reports.append(agent.shutdown())

    reports = []
    agent, chat = opened(call("give_up"), call("leave"), tools=[give_up, leave], lifecycle_timeout=0.1)
    with pytest.raises(AbortedError):
        chat.prompt("Go.")
    with pytest.raises(ClosedError):
        chat.prompt("Go.")
    assert block_on(until(lambda: reports))[0].interrupted == (chat.id,)


def test_a_plain_tool_asks_the_user_through_block_on(opened):
    @tool(idempotent=True)
    def ship(context: ToolContext) -> str:
        """Ship the order."""
        return block_on(context.ask("Where to?"))

    _, chat = opened(call("ship"), "Sent.", tools=[ship])
    [question] = chat.prompt("Ship it.").pending
    chat.resolve_notification(question.id, Submit(content="Elm Street"))
    assert (chat.resume().output, results(chat)) == ("Sent.", ["Elm Street"])


def test_blocking_on_the_agents_own_loop_is_refused(opened):
    async def wrong() -> str:
        """Block the loop."""
        return chat.info().name

    async def right() -> str:
        """Await instead."""
        return (await chat.aio.info()).name

    async def nested():
        block_on(asyncio.sleep(0))

    _, chat = opened([call("wrong"), call("right")], "Done.", tools=[wrong, right])
    chat.prompt("Go.")
    refusal, name = results(chat)
    assert "own event loop" in refusal and "handle.aio" in refusal and name == "ticket"
    with pytest.raises(InvalidStateError, match="own event loop"):
        block_on(nested())


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt])
def test_the_loop_outlives_a_task_that_exits(opened, kind):
    async def leave():
        raise kind

    async def in_a_task():
        await asyncio.create_task(leave())

    _, chat = opened("Still here.")
    with pytest.raises(kind):
        block_on(in_a_task())
    assert chat.prompt("Hello?").output == "Still here."


def test_each_call_takes_its_callers_context_along(opened):
    def whose() -> str:
        """Name the request."""
        return request_id.get()

    def serve(name, ask):
        request_id.set(name)
        return ask()

    _, chat = opened(*[call("whose"), "Done."] * 2, tools=[whose])
    contextvars.Context().run(serve, "first", lambda: chat.prompt("Go."))
    list(contextvars.Context().run(serve, "second", lambda: chat.prompt_stream("Go.")))
    assert results(chat) == ["first", "second"]


def test_lazy_arguments_are_read_on_the_callers_thread(opened):
    agent, _ = opened()
    with closing(sqlite3.connect(":memory:")) as database:  # It refuses every other thread.
        rows = database.execute("VALUES ('a'), ('b')")
        agent.add_knowledge(KnowledgeSource(source_id=name, text="Some text.") for (name,) in rows)
        agent.remove_knowledge(source_ids=(name for (name,) in database.execute("VALUES ('a')")))
    agent.add_knowledge(KnowledgeSource(source_id="c", text="One source, not in a list."))
    assert [source.source_id for source in agent.list_knowledge()] == ["b", "c"]


def test_an_error_is_the_async_one_with_no_longer_a_traceback(opened, tmp_path):
    def frames(ask):
        with pytest.raises(NotFoundError) as caught:
            ask()
        assert caught.value.__context__ is None
        return [it.name for it in traceback.extract_tb(caught.tb) if it.filename != __file__]

    async def awaited():
        try:
            await agent.aio.get_workspace("nope")
        except NotFoundError:
            return len(traceback.extract_tb(sys.exc_info()[2])) - 1

    agent, _ = opened()
    names = frames(lambda: agent.get_workspace("nope"))
    assert names[:3] == ["blocking", "wait", "get_workspace"]
    assert len(names) <= block_on(awaited())
    with pytest.raises(InvalidConfigError, match="no argument 'colour'"):
        open_agent(tmp_path, colour="red")
    with pytest.raises(TypeError, match=r"Agent.workspace\(\) missing"):
        agent.workspace()


def test_an_agent_that_is_shut_down_on_another_thread_ends_a_stream(opened):
    agent, chat = opened("Hello.")
    chat.prompt("Hello.")
    seen = []
    with ThreadPoolExecutor() as pool, agent:
        reading = pool.submit(lambda: seen.extend(chat.events(after=0)))
        block_on(until(lambda: seen))
    assert reading.result() is None


def test_mixing_the_two_apis_is_explained():
    from agents_kit.service import create_app

    opening = agents_kit.open_agent(":memory:")
    with pytest.raises(AttributeError, match=r"'workspace'.*agents_kit\.sync"):
        opening.workspace("shop")
    with pytest.raises(TypeError, match=r"async with.*agents_kit\.sync"), opening:
        pass
    with open_agent(":memory:", embedder=None) as agent:
        with pytest.raises(InvalidConfigError, match=r"agent\.aio"):
            create_app(agent, token="secret")
        with pytest.raises(InvalidInputError, match=r"chat\.aio"):
            block_on(agents_kit.display_stream(agent.workspace("w").conversation("c").prompt_stream("Hi.")))
