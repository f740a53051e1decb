import asyncio
import datetime
import enum
import threading
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from agents_kit import (
    InvalidConfigError,
    InvalidInputError,
    ProtocolError,
    ToolContext,
    ToolError,
    run_turn,
    tool,
)
from agents_kit._values.workspaces import ToolSelection
from agents_kit.config import CustomLoopLimits
from agents_kit.tools import ToolResult
from providers_kit import Image, ModelRequest, Text, ToolCall, UserMessage
from providers_kit.testing import ScriptedModel, call
from tests.agent.helpers import add, ledger_tool, texts


class Speed(enum.Enum):
    FAST = "fast"


class Address(BaseModel):
    street: str
    floor: int = 0


def ship(to: Address, on: datetime.date, speed: Speed, schema: list[int], note: str = "none") -> str:
    """Ship a parcel.

    Args:
        to: Where it goes.
    """
    return f"{to!r} {on!r} {speed} {schema} {note}"


def test_a_declaration_comes_from_the_signature_and_the_docstring():
    @tool
    def find(query: str, context: ToolContext, limit: int = Field(5, gt=0), mode: Literal["a", "b"] = "a"):
        """Find things."""
        return query

    assert find("still a function", None) == "still a function"
    assert find.spec.description == "Find things."
    assert find.spec.parameters["required"] == ["query"]
    assert find.spec.parameters["properties"] == {
        "query": {"type": "string"},
        "limit": {"type": "integer", "default": 5, "exclusiveMinimum": 0},
        "mode": {"type": "string", "default": "a", "enum": ["a", "b"]},
    }
    assert tool(ship).spec.parameters["properties"]["to"]["description"] == "Where it goes."


def test_what_cannot_be_a_tool_is_refused_when_it_is_declared():
    def spread(*parts): ...
    def opaque(lock: threading.Thread): ...
    def stream():
        yield

    for function in (spread, opaque, stream, lambda: None):
        with pytest.raises(InvalidConfigError):
            tool(function)
    with pytest.raises(InvalidConfigError, match="aproval"):
        tool(add, aproval=True)


async def test_a_small_models_arguments_are_coerced_and_arrive_typed(bench):
    sloppy = call(
        "ship", to='{"street": 12, "floor": "3"}', on="2026-01-02", speed="fast", schema="7", note=None
    )
    b = await bench(sloppy, "done", tools=[ship])
    await b.chat.prompt("go")
    assert b.sent()[-1] == "Address(street='12', floor=3) datetime.date(2026, 1, 2) Speed.FAST [7] none"


async def test_faults_go_back_to_the_model_as_error_results(bench):
    def explode():
        raise KeyError("fuse")

    def refuse():
        raise ToolError("Not today.")

    def leave():
        raise SystemExit(3)

    calls = [
        call("missing"),
        call("add", a="one", b=2),
        call("add", a=1, b=2, c=3),
        ToolCall(id="", name="add", malformed="{oops"),
        call("explode"),
        call("refuse"),
        call("leave"),
    ]
    b = await bench(calls, "sorry", tools=[add, explode, refuse, leave])
    assert (await b.chat.prompt("go")).output == "sorry"
    expected = [
        "Unknown tool",
        "a: Input should",
        "c: Extra",
        "not a JSON object",
        "fuse",
        "Not today.",
        "Exit",
    ]
    for result, words in zip(b.results(), expected, strict=True):
        assert result.is_error
        assert not result.outcome_unknown
        assert words in result.text


async def test_results_may_be_json_images_or_odd_text(bench):
    image = Image(data="aGk=", media_type="image/png")
    values = [Address(street="é"), None, ["see", image], "half \ud83d", {"raw": b"\xff"}]

    def give(index: int):
        return values[index]

    b = await bench([call("give", index=index) for index in range(5)], "ok", tools=[give])
    await b.chat.prompt("go")
    assert texts(b.results()) == [
        '{"street":"é","floor":0}',
        "null",
        "see",
        "half \ufffd",
        "{'raw': b'\\xff'}",
    ]
    assert (await (await bench()).chat.history())[4].content[1] == image


async def test_calls_run_in_parallel_up_to_the_limit_and_results_keep_call_order(bench):
    barrier, running, peak = threading.Barrier(3, timeout=30), set(), []

    def work(n: int):
        running.add(n)
        barrier.wait()
        peak.append(len(running))
        barrier.wait()
        running.discard(n)
        return n

    limits = CustomLoopLimits(max_parallel_tool_actions=3)
    b = await bench([call("work", n=n) for n in range(6)], "ok", tools=[work], loop_limits=limits)
    await b.chat.prompt("go")
    assert (texts(b.results()), max(peak)) == (list("012345"), 3)


async def test_a_sequential_tool_runs_alone(bench):
    log = []

    async def step(n: int):
        log.append(f"+{n}")
        await asyncio.sleep(0.01)
        log.append(f"-{n}")

    calls = [call("step", n=1), call("alone", n=2), call("step", n=3)]
    b = await bench(calls, "ok", tools=[step, tool(step, name="alone", sequential=True)])
    await b.chat.prompt("go")
    assert log == ["+1", "-1", "+2", "-2", "+3", "-3"]


async def test_a_tool_can_end_the_run(bench):
    def submit(answer: str):
        return ToolResult(content=[Text(text=answer)], end_run=True)

    b = await bench([call("submit", answer="42"), call("add", a=1, b=1)], "next", tools=[submit, add])
    assert (await b.chat.prompt("go")).output == "42"
    await b.chat.prompt("and?")
    assert b.sent() == ["go", "", "42", "2", "and?"]


async def test_a_tool_gets_the_context_and_a_key_of_its_own_even_if_call_ids_repeat(bench):
    seen = []

    def who(context: ToolContext):
        seen.append(context)

    same = ToolCall(id="call_0", name="who")
    b = await bench([same, same], same, "ok", tools=[who])
    reply = await b.chat.prompt("go", context={"customer": 7})
    assert {(c.run_id, c.workspace.name, c.context["customer"]) for c in seen} == {(reply.run_id, "main", 7)}
    assert len({c.idempotency_key for c in seen}) == len({c.call_id for c in seen}) == 3


@pytest.mark.parametrize(("tags", "named"), [([], False), (["read"], True)])
async def test_the_system_prompt_names_the_folders_only_for_tools_that_use_files(
    bench, tmp_path, tags, named
):
    b = await bench("ok", tools=[tool(add, tags=tags)])
    await (await (await b.agent.workspace("files", root=tmp_path)).conversation("c")).prompt("go")
    assert (str(tmp_path) in b.model.requests[0].system) == named


async def test_every_tool_selection(bench):
    ledger = []
    steps = [
        "a",
        call("pay", to="x"),
        "b",
        call("pay", to="y"),
        "c",
        call("add", a=1, b=1),
        "d",
        call("pay", to="z"),
        "e",
    ]
    b = await bench(*steps, tools=[add, ledger_tool(ledger)])
    for selection in (
        ToolSelection.AUTO,
        ToolSelection.NONE,
        ToolSelection.allowed(["add"]),
        ToolSelection.REQUIRED,
        ToolSelection.required_one_of("pay"),
    ):
        await b.chat.prompt("go", tool_selection=selection)
    offers = [
        (" ".join(spec.name for spec in request.tools), request.tool_choice) for request in b.model.requests
    ]
    assert offers == [
        ("add pay", "auto"),
        *[("", "auto")] * 2,
        *[("add", "auto")] * 2,
        ("add pay", "required"),
        ("add pay", "auto"),
        ("pay", "required"),
        ("pay", "auto"),
    ]
    assert ledger == [("z", 1)]
    assert [spec.name for spec in await b.workspace.list_tools()] == ["add", "pay"]


async def test_a_selection_that_cannot_be_met_is_an_error(bench):
    b = await bench("no call", tools=[add])
    with pytest.raises(InvalidInputError, match="'nope'"):
        await b.chat.prompt("go", tool_selection=ToolSelection.allowed("nope"))
    with pytest.raises(InvalidInputError):
        ToolSelection.allowed([])
    with pytest.raises(ProtocolError, match="required tool call"):
        await b.chat.prompt("go", tool_selection=ToolSelection.REQUIRED)


async def test_the_bare_turn_works_on_a_plain_list():
    ledger = []
    model = ScriptedModel([call("add", a=1, b="2"), call("pay", to="x")], "3")
    tools, messages = [add, ledger_tool(ledger, approval=True)], [UserMessage(content=[Text(text="1 + 2?")])]
    while len(added := await run_turn(model, ModelRequest(model="m", messages=messages), tools)) > 1:
        messages += added
    assert (added[0].text, messages[2].text, ledger) == ("3", "3", [])
    assert "needs approval" in messages[3].text
