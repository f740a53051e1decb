import asyncio
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from agents_kit import (
    AbortedError,
    BusyError,
    DeadlineError,
    IntegrationError,
    InvalidInputError,
    LimitError,
    NotFoundError,
    PromptRequest,
    ProtocolError,
)
from agents_kit.config import CustomLoopLimits
from providers_kit import AssistantMessage, Image, RequestOptions, Text, TextDelta, Thinking, Usage
from providers_kit.testing import call
from tests.agent.helpers import Door, add, ledger_tool, texts


class Order(BaseModel):
    id: int
    note: str | None = None

    @field_validator("id")
    @classmethod
    def _known(cls, id):
        if id < 1000:
            raise ValueError("ids start at 1000")
        return id


async def stall(request):
    yield TextDelta("So far")
    await asyncio.Event().wait()


async def test_a_run_is_seen_as_messages_and_by_run(bench):
    reply = AssistantMessage(content=[Text(text="3")], usage=Usage(input_tokens=10, output_tokens=1))
    first = AssistantMessage(content=[call("add", a=1, b=2)], usage=Usage(input_tokens=5, cached_tokens=2))
    b = await bench(first, reply, tools=[add])
    response = await b.chat.prompt(PromptRequest(text="1 + 2?"), context={"who": None})
    assert (response.status, response.output, response.stop_reason) == ("completed", "3", "stop")
    assert response.usage == Usage(input_tokens=15, output_tokens=1, cached_tokens=2)
    assert await b.chat.resume() is None
    chat = (await bench()).chat
    assert [message.role for message in await chat.history()] == ["user", "assistant", "tool", "assistant"]
    (run,) = await chat.list_runs()
    assert (run.prompt, run.output, run.usage, run.context) == ("1 + 2?", "3", response.usage, {"who": None})
    assert [(item.call.name, item.result.text) for item in run.tool_calls] == [("add", "3")]
    assert await (await chat.get_run(run.id)).wait() == response


async def test_bad_prompts_store_nothing(bench):
    chat = (await bench()).chat
    for text, fields in [
        (" \n", {}),
        (7, {}),
        ("x" * 8_000_001, {}),
        ("go", {"context": {"when": object()}}),
        ("go", {"context": float("nan")}),
        ("go", {"timeout": 0}),
        ("go", {"modle": "x"}),
        ("go", {"output_type": {"type": "thing"}}),
        ("go", {"request_options": RequestOptions(extra_body={"x": object()})}),
    ]:
        with pytest.raises(InvalidInputError):
            await chat.prompt(text, **fields)
    assert await chat.history() == []
    with pytest.raises(NotFoundError):
        await chat.get_run("run_" + "0" * 32)


@pytest.mark.parametrize(
    ("settings", "fields", "replies", "effects"),
    [
        ({"loop_limits": CustomLoopLimits(max_model_turns=2)}, {}, 2, 2),
        ({"loop_limits": CustomLoopLimits(max_tool_actions=1)}, {}, 2, 1),
        ({}, {"token_budget": 1}, 1, 0),
    ],
)
async def test_a_limit_ends_the_run_and_the_conversation_goes_on(bench, settings, fields, replies, effects):
    ledger = []
    b = await bench(*[call("pay", to="x")] * replies, "fine", tools=[ledger_tool(ledger)], **settings)
    with pytest.raises(LimitError):
        await b.chat.prompt("go", **fields)
    assert (len(ledger), await b.chat.resume()) == (effects, None)
    assert (await b.chat.prompt("stop")).output == "fine"


async def test_a_reply_cut_off_by_length_runs_no_tool_and_is_never_an_empty_success(bench):
    ledger = []
    with_text = AssistantMessage(content=[Text(text="I will"), call("pay", to="x")], stop_reason="length")
    only_thought = AssistantMessage(content=[Thinking(text="hmm")], stop_reason="length")
    b = await bench(with_text, only_thought, tools=[ledger_tool(ledger)])
    response = await b.chat.prompt("go")
    assert (response.output, response.stop_reason, ledger) == ("I will", "length", [])
    with pytest.raises(LimitError, match="output limit"):
        await b.chat.prompt("think")
    assert await b.chat.resume() is None


@pytest.mark.parametrize(
    ("fault", "error"), [("", ProtocolError), (IntegrationError("down"), IntegrationError)]
)
async def test_a_provider_fault_is_resumed_at_that_step(bench, fault, error):
    ledger = []
    b = await bench(call("pay", to="x"), fault, "done", tools=[ledger_tool(ledger)])
    with pytest.raises(error):
        await b.chat.prompt("go")
    assert (await b.chat.resume()).output == "done"
    assert (b.sent(), len(ledger)) == (["go", "", "paid x"], 1)


async def test_a_deadline_keeps_the_partial_text(bench):
    b = await bench(stall)
    with pytest.raises(DeadlineError):
        await b.chat.prompt("go", timeout=1)
    partial = (await b.chat.history())[-1]
    assert (partial.text, partial.incomplete, await b.chat.resume()) == ("So far", True, None)


async def test_cancelling_a_stream_aborts_but_leaving_it_does_not(bench):
    door = Door()
    b = await bench(call("hold"), "done", stall, tools=[door.tool])
    stream = b.chat.prompt_stream("go")
    run_id = (await anext(stream)).run_id
    await stream.aclose()
    door.opened.set()
    assert (await (await b.chat.get_run(run_id)).wait()).output == "done"

    async def watch():
        async for event in b.chat.prompt_stream("again"):
            if event.type == "text_delta":
                asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(watch())
    assert [run.status for run in await b.chat.list_runs()] == ["completed", "aborted"]


async def test_a_started_run_outlives_its_waiter_and_can_be_aborted(bench):
    door = Door()
    b = await bench(call("hold"), "after", tools=[door.tool])
    run = await b.chat.start("go")
    await door.entered.wait()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(run.wait(), 0.01)
    with pytest.raises(BusyError, match=r"follow_up.*pending.*abort"):
        await b.chat.prompt("more")
    await b.chat.abort()
    with pytest.raises(AbortedError):
        await run.wait()
    await b.chat.prompt("more")
    assert b.results()[0].outcome_unknown


async def test_prompts_past_the_limit_queue_and_past_the_queue_are_refused(bench):
    door = Door()
    b = await bench(call("hold"), "first", "second", tools=[door.tool], prompt_limit=1, queue_limit=1)
    chats = [await b.workspace.conversation(name) for name in "abc"]
    runs = [await chat.start("go") for chat in chats[:2]]
    await door.entered.wait()
    with pytest.raises(BusyError, match="prompt_limit"):
        await chats[2].start("go")
    assert len(b.model.requests) == 1
    door.opened.set()
    assert [(await run.wait()).output for run in runs] == ["first", "second"]


@pytest.mark.parametrize("how", ["prompt", "wait", "stream", "events"])
async def test_a_run_lends_its_slot_to_the_prompts_that_its_tool_waits_for(bench, how):
    working, most = set(), 0

    async def answer(request):
        nonlocal most
        working.add(text := request.messages[0].text)
        most = max(most, len(working))
        await b.workspace.list_conversations()  # Others would get their turn here.
        working.remove(text)
        return call("consult", path=text) if len(text) < 3 and len(request.messages) == 1 else "Done."

    async def ask(text):
        chat = await b.workspace.new_conversation()
        if how in ("stream", "events"):
            events = chat.prompt_stream(text) if how == "stream" else (await chat.start(text)).events()
            return [event async for event in events][-1].response.output
        return (await (chat.prompt(text) if how == "prompt" else (await chat.start(text)).wait())).output

    async def consult(path: str) -> list[str]:
        """Ask three other conversations."""
        return await asyncio.gather(*(ask(path + branch) for branch in "abc"))

    b = await bench(*[answer] * 34, tools=[consult], prompt_limit=1)
    assert await asyncio.gather(ask("x"), ask("y")) == ["Done.", "Done."]
    assert (len(b.model.requests), most) == (34, 1)


async def test_a_wrong_answer_is_sent_back_until_it_fits_its_type(bench):
    b = await bench("It is 1009.", '{"id": 9}', 'Here:\n```json\n{"id": 1009}\n```')
    response = await b.chat.prompt("Which order?", output_type=Order)
    assert response.structured == Order(id=1009)
    assert b.model.requests[0].output_schema == Order.model_json_schema()
    assert "not JSON" in b.sent(1)[-1]
    assert "ids start at 1000" in b.sent(2)[-1]
    assert (await (await b.chat.get_run(response.run_id)).wait()).structured == {"id": 1009}


async def test_output_retries_are_bounded_and_resume_takes_the_type_again(bench):
    first = await bench("no", "no", loop_limits=CustomLoopLimits(max_output_retries=1))
    with pytest.raises(ProtocolError, match="2 times"):
        await first.chat.prompt("Which order?", output_type=Order)
    second = await bench('{"id": 1009}')
    assert (await second.chat.resume(output_type=Order)).structured == Order(id=1009)


async def test_an_output_type_may_be_a_schema_or_a_plain_type(bench):
    b = await bench('{"n": "x"}', '{"n": 1}', "[1, 2]", "late")
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    assert (await b.chat.prompt("go", output_type=schema)).structured == {"n": 1}
    assert (await b.chat.prompt("go", output_type=list[int])).structured == [1, 2]
    assert '"array"' in b.model.requests[-1].system
    assert (await b.chat.prompt("go", output_type=Literal["late", "early"])).structured == "late"


@pytest.mark.parametrize("answer", ["[NaN]", '["\\ud800"]', "[" * 100_000], ids=["nan", "surrogate", "deep"])
async def test_an_answer_that_json_cannot_carry_is_sent_back(bench, answer):
    b = await bench(answer, "[1]", context_window=1_000_000)
    assert (await b.chat.prompt("go", output_type={"type": "array"})).structured == [1]


async def test_request_options_merge_and_headers_are_never_stored(bench, tmp_path):
    b = await bench(
        "ok", request_options=RequestOptions(temperature=1, max_output_tokens=9, headers={"a": "1"})
    )
    own = RequestOptions(temperature=0, headers={"b": "hunter2-hunter2"})
    image = Image(data="aGk=", media_type="image/png")
    await b.chat.prompt("look", request_options=own, images=[image])
    request = b.model.requests[0]
    assert request.options == RequestOptions(
        temperature=0, max_output_tokens=9, headers={"a": "1", **own.headers}
    )
    assert request.messages[0].content[1] == image
    assert texts(await b.chat.history()) == ["look", "ok"]
    await b.agent.shutdown()
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
