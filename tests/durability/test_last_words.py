"""Whatever a run holds when it stops, its end can be stored."""

import asyncio

import pytest

from agents_kit import AbortedError, IntegrationError, KitError
from agents_kit.tools import ToolResult
from providers_kit import Text, TextDelta
from providers_kit.testing import ScriptedModel, call
from tests.durability.shop import results_of, statuses_of


@pytest.mark.parametrize(
    ("deltas", "kept"),
    [(["\0" * 600_000] * 3, "\0" * 1_000_000), (["Half \ud83d"], "Half \ufffd")],
    ids=["long", "half a character"],
)
async def test_an_abort_keeps_what_it_can_of_the_partial_text(shop, deltas, kept):
    async def stall():
        for delta in deltas:
            yield TextDelta(delta)
        shop.note("stall")
        await asyncio.Event().wait()

    chat = await shop.chat(model=ScriptedModel(lambda _: stall()))
    run = await chat.start("Go on and on.")
    await shop.reach("stall")
    await chat.abort()

    with pytest.raises(AbortedError):
        await run.wait()
    assert await statuses_of(chat) == ["aborted"]
    assert (await chat.history())[-1].text == kept


async def test_a_result_that_the_store_refuses_does_not_keep_the_run_open(shop):
    def dump() -> ToolResult:
        """Return few enough characters, which take too many bytes as JSON."""
        return ToolResult(content=(Text(text="\0" * 10),) * 800_000)

    chat = await shop.chat(model=ScriptedModel(call("dump"), "Hello."), tools=[dump])
    with pytest.raises(KitError):
        await chat.prompt("Dump it.")
    await chat.abort()

    assert "could not be stored" in (await results_of(chat))["dump"].text
    assert (await chat.prompt("Hi.")).output == "Hello."


async def test_an_error_of_any_length_is_stored(shop):
    chat = await shop.chat(model=ScriptedModel(IntegrationError("x" * 2**26), "Hello."))
    with pytest.raises(IntegrationError):
        await chat.prompt("Hi.")

    assert await statuses_of(await shop.chat()) == ["failed"]
    assert (await chat.resume()).output == "Hello."
