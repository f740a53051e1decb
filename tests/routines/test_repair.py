import asyncio
import sys
import time

import pytest

from agents_kit import ConflictError, IntegrationError, ToolError, tool
from agents_kit.config import RepairConfig
from agents_kit.tools import mcp_tools
from providers_kit.testing import call
from tests.agent.helpers import Door
from tests.routines.helpers import runs_reach
from tests.support.waiting import until

KILLED_IN_A_TOOL = """
import asyncio, os, sys
from agents_kit import open_agent
from providers_kit.testing import ScriptedModel, call

def hold() -> str:
    os._exit(9)

async def main():
    agent = await open_agent(sys.argv[1], provider=ScriptedModel(call("hold")), tools=[hold], embedder=None)
    await (await (await agent.workspace("shop")).conversation("chat")).prompt("Go.")

asyncio.run(main())
"""


async def test_a_dead_owners_run_is_resumed_without_repeating_its_tool(node, tmp_path):
    door = Door()
    onlooker = await node(work=False)
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED_IN_A_TOOL, tmp_path / "store")
    assert await child.wait() == 9
    [result] = await onlooker.agent.repair()
    assert (result.problem.kind, result.outcome) == ("lost_owner", "skipped") and "hold" in result.detail
    await node(tools=[door.tool])
    chat = await onlooker.shop.conversation("chat")
    await runs_reach(chat, "completed")
    assert "outcome unknown" in (await chat.list_runs())[0].output and not door.entered.is_set()
    assert await onlooker.agent.diagnose() == []


async def test_a_run_that_shutdown_interrupted_moves_to_another_worker(node):
    first, second = Door(idempotent=True), Door(idempotent=True)
    second.opened.set()
    leaving = await node(tools=[first.tool])
    await (await leaving.shop.conversation("chat")).enqueue("call hold")
    await first.entered.wait()
    staying = await node(tools=[second.tool])
    await leaving.agent.shutdown()
    await runs_reach(await staying.shop.conversation("chat"), "completed")
    assert second.entered.is_set()


async def test_a_failed_run_is_retried_with_backoff_and_then_ended(node, store):
    def answer(request):
        return "Fine." if request.messages[-1].text == "Next." else IntegrationError("The model is away.")

    repair = RepairConfig(max_retries=2, retry_delay=1000, stall_timeout=1e12)
    workers = [await node(answer, repair=repair) for _ in range(2)]
    agent, chat = workers[0].agent, await workers[0].shop.conversation("chat")
    await chat.enqueue("First.")
    await chat.enqueue("Next.")
    for failures, delay in ((1, 1000), (2, 3000)):

        async def has_failed(failures=failures):
            return [problem.failures for problem in await agent.diagnose()] == [failures]

        await until(has_failed)
        await store.rounds("unsettled/", 6)
        [problem] = await agent.diagnose()
        assert problem.retry_at == pytest.approx((await chat.list_runs())[0].updated_at + delay)
        assert sum(len(worker.model.requests) for worker in workers) == failures
        store.time = problem.retry_at
    await runs_reach(chat, "abandoned", "completed")
    assert "3 times in a row" in (await chat.list_runs())[0].error.message


async def test_repair_by_hand_does_not_wait_for_the_backoff(node):
    replies = iter([IntegrationError("The model is away."), "Back."])
    idle = await node(lambda _: next(replies), work=False)
    chat = await idle.shop.conversation("chat")
    with pytest.raises(IntegrationError):
        await chat.prompt("Hello.")
    [problem] = await idle.agent.diagnose()
    assert [result.outcome for result in await idle.agent.repair(problem)] == ["resumed"]
    await runs_reach(chat, "completed")
    assert [result.outcome for result in await idle.agent.repair(problem)] == ["skipped"]


@pytest.mark.parametrize("own", [True, False])
async def test_a_stalled_run_is_stopped_and_goes_on_without_repeating_its_tool(node, store, own):
    door = Door()
    worker = await node(tools=[door.tool], repair=RepairConfig(stall_timeout=500, retry_delay=3000))
    owner = worker if own else await node(tools=[door.tool], work=False)
    chat = await owner.shop.conversation("chat")
    run = await chat.start("call hold")
    await door.entered.wait()
    door.entered.clear()
    store.time = time.time() + 300
    await store.rounds("unsettled/")
    assert await worker.agent.diagnose() == []
    store.time += 400
    with pytest.raises(IntegrationError if own else ConflictError):
        await run.wait()
    store.time = time.time()
    assert [result.outcome for result in await worker.agent.repair()] == ["resumed"]
    await runs_reach(chat, "completed")
    assert "outcome unknown" in (await chat.list_runs())[0].output and not door.entered.is_set()
    assert await store.scan("signal/") == []


async def test_a_failing_tool_is_withheld_and_tried_again(node):
    outcomes = [ConnectionError("down"), ConnectionError("down"), ConnectionError("down"), "up"]

    def flaky() -> str:
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    idle = await node(tools=[flaky], work=False, repair=RepairConfig(max_tool_failures=2, tool_pause=1000))
    chat = await idle.shop.conversation("chat")
    replies = [await chat.prompt("call flaky") for _ in range(3)]
    assert "withheld" in replies[-1].output and len(outcomes) == 2
    assert list(idle.model.requests[-1].tools) == []
    [first] = await idle.agent.diagnose()
    assert (first.kind, first.tool, first.detail) == ("broken_tool", "flaky", "ConnectionError: down")
    await idle.agent.repair()
    await chat.prompt("call flaky")
    [second] = await idle.agent.diagnose()
    assert second.retry_at >= first.retry_at + 1000
    await idle.agent.repair()
    assert (await chat.prompt("call flaky")).output == "Re: up"
    kinds = [notice.kind for notice in await idle.notices("chat") if notice.data.get("tool") == "flaky"]
    assert kinds == ["warning", "warning", "message"]


async def test_a_withheld_tool_comes_back_by_itself(node):
    def broken() -> str:
        raise ConnectionError("down")

    idle = await node(tools=[broken], work=False, repair=RepairConfig(max_tool_failures=1, tool_pause=0.05))
    chat = await idle.shop.conversation("chat")
    await chat.prompt("call broken")

    async def is_back():
        return not await idle.agent.diagnose()

    await until(is_back)
    assert "down" in (await chat.prompt("call broken")).output


async def test_bad_arguments_and_meant_errors_are_not_failures(node):
    @tool
    def find(order: int) -> str:
        raise ToolError("No such order.")

    replies = iter([call("find", order="x"), call("find", order=1), "Sorry."])
    idle = await node(
        lambda _: next(replies), tools=[find], work=False, repair=RepairConfig(max_tool_failures=1)
    )
    await (await idle.shop.conversation("chat")).prompt("Find it.")
    assert await idle.agent.diagnose() == []


HANGING_SERVER = """
import asyncio, os, sys
from mcp import types
from mcp.server.mcpserver import MCPServer

server = MCPServer("hanging", log_level="ERROR")
with open(sys.argv[1], "a") as starts:
    print(os.getpid(), file=starts)

@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
async def hang() -> str:
    await asyncio.Event().wait()

server.run()
"""


@pytest.mark.live
async def test_the_mcp_server_of_a_withheld_tool_is_restarted(node, tmp_path):
    starts = tmp_path / "starts"
    server = mcp_tools([sys.executable, "-c", HANGING_SERVER, starts], timeout=0.2)
    idle = await node(tools=[server], work=False, repair=RepairConfig(max_tool_failures=1))
    await (await idle.shop.conversation("chat")).prompt("call hang")
    await until(lambda: len(starts.read_text().split()) == 2)
    assert [problem.tool for problem in await idle.agent.diagnose()] == ["hang"]


async def test_runs_that_keep_losing_their_process_are_resumed_one_at_a_time(node, store):
    async def nobody_lives(owner):
        return False

    store.is_held = nobody_lives
    hanging = Door(idempotent=True)
    first = await node(tools=[hanging.tool], work=False)
    chats = [await first.shop.new_conversation() for _ in range(2)]
    for chat in chats:
        await chat.start("call hold")
    for _ in range(2):
        await (await node(tools=[hanging.tool], work=False)).agent.repair()
    door = Door(idempotent=True)
    worker = await node(tools=[door.tool])
    await door.entered.wait()
    await store.rounds("unsettled/")
    assert [problem.failures for problem in await worker.agent.diagnose()] == [3]
    door.opened.set()
    for chat in chats:
        await runs_reach(chat, "completed")
