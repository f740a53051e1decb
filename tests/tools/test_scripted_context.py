import threading

import pytest
from pydantic import BaseModel

from agents_kit import Dismiss, ToolContext, ToolError, tool
from agents_kit.testing import ScriptedToolContext


class Address(BaseModel):
    street: str


@tool(idempotent=True)
async def ship(order: str, context: ToolContext) -> str:
    context.progress(f"Packing {order}")
    address = await context.ask("Where to?", Address)
    await context.notify("Shipped.", kind="warning", order=order)
    return f"{context.context['customer']} at {address.street}"


@pytest.mark.parametrize("answer", [{"street": "Elm"}, Address(street="Elm")])
async def test_it_answers_and_keeps_what_the_tool_reports(answer):
    context = ScriptedToolContext(context={"customer": "Ann"}, answers=[answer])
    assert await ship("1009", context) == "Ann at Elm"
    assert (context.updates, context.questions) == (["Packing 1009"], ["Where to?"])
    assert context.notifications == [("warning", "Shipped.", {"order": "1009"})]


@pytest.mark.parametrize(
    ("answers", "error", "words"),
    [
        ([Dismiss()], ToolError, "declined"),
        ([7], ToolError, "not accepted"),
        ([], AssertionError, "answers="),
    ],
)
async def test_a_question_may_go_unanswered(answers, error, words):
    with pytest.raises(error, match=words):
        await ship("1009", ScriptedToolContext(answers=answers))


async def test_it_runs_a_tool_as_a_run_would_and_leaves_no_thread(tmp_path):
    @tool
    def where(depth: int, context: ToolContext):
        return [depth, context.workspace.name, context.workspace.context.cwd == tmp_path]

    before = set(threading.enumerate())
    result = await where.run({"depth": "1"}, ScriptedToolContext(workspace="shop", root=tmp_path))
    assert result.content[0].text == '[1,"shop",true]'
    assert set(threading.enumerate()) <= before


def test_each_context_is_a_new_call_unless_it_is_given_a_key():
    assert isinstance(ScriptedToolContext(), ToolContext)
    assert ScriptedToolContext().idempotency_key != ScriptedToolContext().idempotency_key
    assert ScriptedToolContext(idempotency_key="again").idempotency_key == "again"
