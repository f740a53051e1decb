"""Elicitation: a server's questions reach the user, and no call has its effect twice."""

import asyncio
import sys
from contextlib import asynccontextmanager

import pytest

from agents_kit import Deny, Dismiss, InvalidInputError, Submit, open_agent
from agents_kit.tools import delegate_tool, mcp_tools
from providers_kit import ToolMessage
from providers_kit.testing import ScriptedModel, call
from tests.support.waiting import until
from tests.tools.mcp_hosting import both_eras, both_transports
from tests.tools.shop_mcp_server import LINK

ZOE = Submit({"name": "Zoë"})


class User:
    """An approver that gives its decisions in turn."""

    def __init__(self, *decisions):
        self.asked = []
        self._decisions = iter(decisions)

    async def __call__(self, interaction):
        self.asked.append(interaction)
        return next(self._decisions)


async def drive_shop(drive, address, approver):
    return await drive([mcp_tools(address, approval=False)], options={"approver": approver})


@asynccontextmanager
async def chat_with(store, address, first_call):
    """A conversation without an approver, whose model makes one call and repeats its result."""

    def answer(request):
        last = request.messages[-1]
        return last.text if isinstance(last, ToolMessage) else first_call

    model, tools = ScriptedModel.from_function(answer), [mcp_tools(address, approval=False)]
    async with open_agent(store, model="scripted", provider=model, tools=tools, embedder=None) as agent:
        yield await (await agent.workspace("w")).conversation("c")


async def decide_all(chat, *decisions):
    for interaction, decision in zip(await chat.pending(), decisions, strict=True):
        await chat.resolve_notification(interaction.id, decision)


@both_eras
@both_transports
async def test_an_approver_accepts_declines_and_cancels(shops, drive, era, transport):
    user = User(ZOE, Deny(), Dismiss(), Submit(), Deny())
    driver = await drive_shop(drive, await shops.address(era, transport), user)
    assert [await driver.output("gift", item="cake") for _ in range(3)] == ["for Zoë", "decline", "cancel"]
    assert shops.effects == ["cake for Zoë", "cake decline", "cake cancel"]
    form = user.asked[0]
    assert (form.kind, form.title) == ("question", "Who gets the cake?")
    assert (form.tool, form.arguments) == ("gift", {"item": "cake"})
    assert form.response_schema["required"] == ["name"]

    assert [await driver.output("pay") for _ in range(2)] == ["accept", "decline"]
    assert LINK in user.asked[-1].title
    assert "not a web address" in (await driver.use("pay", link="javascript:pay()")).text
    assert len(user.asked) == 5


async def test_a_call_with_effects_waits_across_agents_and_repeats_no_round(shops, tmp_path):
    shop = (tmp_path / "store", await shops.address("modern"), call("book"))
    async with chat_with(*shop) as chat:
        reply = await chat.prompt("Book.")
        assert [each.title for each in reply.pending] == ["First guest?", "Second guest?"]
        await chat.resolve_notification(reply.pending[0].id, Submit({"name": "Ann"}))
        assert (await chat.resume()).status == "waiting"
    async with chat_with(*shop) as chat:
        await decide_all(chat, Submit({"name": "Bo"}))
        assert [each.title for each in (await chat.resume()).pending] == ["Host?"]
    async with chat_with(*shop) as chat:
        await decide_all(chat, ZOE)
        assert (await chat.resume()).output == "Ann and Bo, with Zoë"
    assert shops.effects == ["reserved", "named", "Ann and Bo"]


async def test_answers_are_not_sent_again_after_a_kill(shops, tmp_path):
    shop = (tmp_path / "store", await shops.address("modern"), call("book", hang=True))
    async with chat_with(*shop) as chat:
        await chat.prompt("Book.")
        await decide_all(chat, ZOE, ZOE)
    script = f"""
import asyncio
from tests.tools.test_mcp_questions import chat_with
async def main():
    async with chat_with({str(shop[0])!r}, {shop[1]!r}, None) as chat:
        await chat.resume()
asyncio.run(main())
"""
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", script)
    try:
        await until(lambda: "named" in shops.effects)
    finally:
        process.kill()
        await process.wait()
    async with chat_with(*shop) as chat:
        assert "outcome unknown" in (await chat.resume()).output
    assert shops.effects == ["reserved", "named"]


@pytest.mark.parametrize(
    ("era", "tool", "output"),
    [
        ("modern", "quote", "for Zoë"),
        ("legacy", "quote", "for Zoë"),
        ("modern", "gift", "whatever it did before that stands"),
    ],
)
async def test_only_a_read_only_call_starts_over_on_a_server_that_forgot_it(
    shops, tmp_path, era, tool, output
):
    async with chat_with(tmp_path / "store", await shops.address(era), call(tool, item="cake")) as chat:
        [question] = (await chat.prompt("Go.")).pending
        with pytest.raises(InvalidInputError, match="does not match"):
            await chat.resolve_notification(question.id, Submit({"name": "R2"}))
        await decide_all(chat, ZOE)
    async with chat_with(tmp_path / "store", await shops.address(era), None) as chat:
        assert output in (await chat.resume()).output
    assert shops.effects == []


async def test_an_open_call_with_effects_cannot_wait_and_the_model_is_told(shops, tmp_path):
    async with chat_with(tmp_path / "s", await shops.address("legacy"), call("gift", item="cake")) as chat:
        reply = await chat.prompt("Go.")
    assert reply.status == "completed"
    assert "'Who gets the cake?' was cancelled unanswered" in reply.output
    assert shops.effects == ["cake cancel"]


@pytest.mark.parametrize(
    ("tool", "decision", "text", "tries"),
    [
        ("balance", Submit(), "Linked at try 2", 2),
        ("balance", Deny(), "declined", 1),
        ("transfer", Submit(), "Call the tool again", 1),
    ],
)
async def test_after_an_error_with_a_link_only_a_read_only_call_is_repeated(
    shops, drive, tool, decision, text, tries
):
    user = User(decision)
    driver = await drive_shop(drive, await shops.address("legacy"), user)
    assert text in (await driver.use(tool)).text
    assert LINK in user.asked[0].title
    assert shops.effects == ["tried"] * tries


async def test_rounds_without_questions_go_on_and_endless_ones_end(shops, drive):
    driver = await drive_shop(drive, await shops.address("modern"), lambda _: ZOE)
    assert await driver.output("queue") == "Served."
    assert "after 20 rounds" in await driver.refusal("nag")


async def test_a_delegated_call_waits_too(shops, tmp_path):
    clerk = delegate_tool("clerk", instructions="Shop.", tools=["gift"])
    tools = [clerk, mcp_tools(await shops.address("modern"), approval=False)]
    model = ScriptedModel(call("clerk", task="Go."), call("gift", item="cake"), "Sent.", "Done.")
    async with open_agent(tmp_path / "s", provider=model, tools=tools, embedder=None) as agent:
        chat = await (await agent.workspace("w")).conversation("c")
        await chat.prompt("Go.")
        await decide_all(chat, ZOE)
        assert (await chat.resume()).output == "Done."
    assert shops.effects == ["cake for Zoë"]


@both_eras
@both_transports
async def test_questions_side_by_side_never_show_another_calls_arguments(shops, drive, era, transport):
    shown = {}

    async def user(question):
        item = question.title.removesuffix("?").split()[-1]
        shown[item] = question.arguments
        return Submit({"name": f"{item} lover"})

    driver = await drive_shop(drive, await shops.address(era, transport), user)
    results = await driver.use_all(call("gift", item="cake"), call("gift", item="tea"))
    assert [each.text for each in results] == ["for cake lover", "for tea lover"]
    for item in ("cake", "tea"):
        assert shown[item] == {"item": item} or (shown[item], era, transport) == ({}, "legacy", "stdio")


@both_transports
async def test_a_question_is_never_shown_in_another_conversation(shops, drive, tmp_path, transport):
    user = User(ZOE)
    driver = await drive_shop(drive, await shops.address("legacy", transport), user)
    other = await driver.workspace.conversation("other")
    holding = asyncio.create_task(driver.use_all(call("hold", gate=str(tmp_path / "go")), chat=other))
    await until(lambda: shops.effects)
    text = await driver.output("gift", item="cake")
    (tmp_path / "go").touch()
    await holding
    if transport == "http":  # There a question comes on its call's own stream.
        assert (text, [each.conversation_id for each in user.asked]) == ("for Zoë", [driver.chat.id])
    else:
        assert user.asked == []
        assert "another conversation" in text
