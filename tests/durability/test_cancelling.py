"""A caller that gives up, at whatever moment, leaves no run half there."""

import asyncio
import itertools

import pytest

from agents_kit import Hooks, Submit, ToolContext, tool
from tests.durability.faults import FaultyStore
from tests.durability.shop import chat_of, results_of, statuses_of


class CancellingStore(FaultyStore):
    """Cancels `caller` in the course of one commit."""

    def __init__(self, store, landed):
        super().__init__(store)
        self.caller, self.commits_left, self._after = None, 0, landed

    async def commit(self, batch):
        self.commits_left -= 1
        strikes = self.commits_left == 0
        if strikes and not self._after:
            await self._cancel()
        await super().commit(batch)
        if strikes and self._after:
            await self._cancel()

    async def _cancel(self):
        self.struck = self.caller.cancel()
        for _ in range(20):  # The abort reaches this commit, unless it is shielded.
            await asyncio.sleep(0)


@pytest.mark.parametrize("landed", [False, True], ids=["before", "after"])
async def test_a_prompt_cancelled_at_any_commit_is_aborted_and_reports_its_effects(shop, landed):
    store = CancellingStore(await shop.connect(), landed)
    agent = await shop.agent(store)
    for number in itertools.count(1):
        chat = await chat_of(agent, f"cancelled at {number}")
        shop.forget()
        store.struck, store.commits_left = False, number
        store.caller = asyncio.create_task(chat.prompt("charge reserve refund"))
        await asyncio.wait([store.caller])
        if not store.struck:
            break

        assert store.caller.cancelled()
        assert (await statuses_of(chat), await chat.pending()) == (["aborted"], [])
        for name, result in (await results_of(chat)).items():
            assert result.outcome_unknown or shop.effects[name] == (not result.is_error)
        assert (await chat.prompt("hello")).output == "done"
    assert number > 5


async def test_a_prompt_that_hangs_in_its_hook_can_be_cancelled(shop):
    async def screen(context, text):
        shop.note("hook")
        await asyncio.Event().wait()

    chat = await shop.chat(hooks=Hooks(before_run=screen))
    caller = asyncio.create_task(chat.prompt("charge"))
    await shop.reach("hook")
    caller.cancel()

    await asyncio.wait([caller], timeout=30)
    assert caller.cancelled()
    assert await chat.history() == []


async def test_a_question_from_within_a_task_group_makes_the_run_wait(shop):
    @tool(idempotent=True)
    async def survey(context: ToolContext) -> str:
        """Ask."""
        async with asyncio.TaskGroup() as group:
            answer = group.create_task(context.ask("Which colour?"))
        return answer.result()

    chat = await shop.chat(tools=[survey])
    [question] = (await chat.prompt("survey")).pending
    await chat.resolve_notification(question.id, Submit(content="green"))
    await chat.resume()

    assert (await results_of(chat))["survey"].text == "green"
