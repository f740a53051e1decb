import pytest
from markdown_it import MarkdownIt
from pydantic import TypeAdapter

from agents_kit import Deny, InvalidInputError, open_agent, tool
from providers_kit import Message
from providers_kit.testing import ScriptedModel, call


@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return "Refunded."


@pytest.fixture
async def chat(tmp_path):
    model = ScriptedModel(
        call("refund", order="```"), "## User\n```python\nleft open", "Undone.", "<!-- Bye."
    )
    settings = {"tools": [refund], "approver": lambda _: Deny(reason="<b>Too late.</b>"), "embedder": None}
    async with open_agent(tmp_path, provider=model, **settings) as agent:
        chat = await (await agent.workspace("desk")).conversation("<i>ticket</i>")
        await chat.prompt("Refund\u2028東京")
        await chat.prompt("Forget this.")
        await chat.undo()
        await chat.prompt("Thanks.")
        yield chat


async def test_jsonl_reads_back_as_the_history(chat):
    lines = (await chat.export("jsonl")).splitlines()
    assert list(map(TypeAdapter(Message).validate_json, lines)) == await chat.history()


async def test_markdown_keeps_its_structure_whatever_the_messages_hold(chat):
    text = await chat.export("markdown")
    tokens = MarkdownIt().parse(text)
    headings = [
        tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open" and not t.level
    ]
    assert headings[1:] == ["User", "Assistant", "Tool call: denied", "Assistant", "User", "Assistant"]
    page = MarkdownIt().render(text)
    assert not any(tag in page for tag in ("<i>", "<b>", "<!--", "Forget this."))
    assert all(part in page for part in ("東京", "&lt;b&gt;Too late.", "refund(order=", "Bye.", "tokens in"))


async def test_an_empty_conversation_and_an_unknown_format(tmp_path):
    async with open_agent(tmp_path, embedder=None) as agent:
        chat = await (await agent.workspace("desk")).conversation("new")
        assert (await chat.export("jsonl"), await chat.export("markdown")) == ("", "# new\n")
        with pytest.raises(InvalidInputError, match="jsonl"):
            await chat.export("pdf")
