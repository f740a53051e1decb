"""The conformance suite of `ToolsetBackend`."""

import asyncio
import json
import re
from contextlib import suppress
from tempfile import TemporaryDirectory

from _kit_core.errors import KitError
from _kit_core.protocols import implements
from _kit_core.tasks import cancel_and_wait
from agents_kit._api.open import open_agent
from agents_kit._calling.tool import Tool, ToolsetBackend
from agents_kit._values.decisions import Allow
from agents_kit._values.schemas import schema_of
from providers_kit import ToolCall, ToolMessage
from providers_kit.testing import ScriptedModel


class ToolsetConformance:
    """Subclass this as a test class, and supply two fixtures.

    `toolset` is a new toolset that has not been used; each test closes it. `sample_call` is a call that
    succeeds and may be repeated, such as `providers_kit.testing.call("add", a=1, b=2)`.
    """

    async def test_tools_are_valid_and_the_same_for_every_caller(self, toolset: ToolsetBackend) -> None:
        assert implements(toolset, ToolsetBackend)
        try:
            first, second = await asyncio.gather(toolset.list_tools(), toolset.list_tools())
            third = await toolset.list_tools()
        finally:
            await toolset.close()
        assert first, "the toolset offers no tool"
        assert len({tool.name for tool in first}) == len(first), "two tools share a name"
        for tool in first:
            assert isinstance(tool, Tool)
            assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.name), f"models refuse the name {tool.name!r}"
            assert schema_of(json.loads(json.dumps(tool.spec.parameters))).get("type") == "object"
        # An order that changes would defeat the vendors' prompt caches.
        assert (
            [tool.spec for tool in first] == [tool.spec for tool in second] == [tool.spec for tool in third]
        )

    async def test_an_agent_can_call_it_twice_at_once(
        self, toolset: ToolsetBackend, sample_call: ToolCall
    ) -> None:

        model = ScriptedModel([sample_call.model_copy(update={"id": ""})] * 2, "Done.")
        with TemporaryDirectory() as folder:
            async with open_agent(
                folder,
                provider=model,
                model="scripted",
                tools=[toolset],
                embedder=None,
                approver=lambda _: Allow(),
            ) as agent:
                workspace = await agent.workspace("conformance")
                await (await workspace.conversation("calls")).prompt("Call it.")
        results = [message for message in model.requests[-1].messages if isinstance(message, ToolMessage)]
        assert [result.is_error for result in results] == [False, False], results

    async def test_it_can_be_closed_unused(self, toolset: ToolsetBackend) -> None:
        await toolset.close()
        await toolset.close()

    async def test_any_task_can_close_it_and_no_task_stays(self, toolset: ToolsetBackend) -> None:
        before = asyncio.all_tasks()
        await asyncio.create_task(toolset.list_tools())
        await asyncio.gather(toolset.close(), toolset.close())
        await toolset.close()
        with suppress(KitError):  # It may refuse or answer, but must start nothing.
            await toolset.list_tools()
        assert asyncio.all_tasks() <= before, f"tasks were left: {asyncio.all_tasks() - before}"

    async def test_a_cancelled_listing_does_not_break_it(self, toolset: ToolsetBackend) -> None:
        before = asyncio.all_tasks()
        listing = asyncio.create_task(toolset.list_tools())
        await asyncio.wait([listing], timeout=0.01)
        await cancel_and_wait(listing)
        try:
            assert await toolset.list_tools()
        finally:
            await toolset.close()
        assert asyncio.all_tasks() <= before, f"tasks were left: {asyncio.all_tasks() - before}"
