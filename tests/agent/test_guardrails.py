import asyncio

import pytest
from pydantic import BaseModel

from agents_kit import (
    Block,
    Deny,
    Hooks,
    IntegrationError,
    InvalidConfigError,
    InvalidInputError,
    Replace,
    Submit,
    ToolContext,
    tool,
)
from agents_kit.routines import Event, Prompt
from agents_kit.tools import ToolResult, delegate_tool
from providers_kit import Text, TextDelta, Thinking
from providers_kit.testing import call
from tests.agent.helpers import Door, ledger_tool, texts


def check(run, text):
    if "poison" in text:
        return Block("No.")
    if "crash" in text:
        raise ValueError(text)
    return Replace(text.replace("s3cret", "***")) if "s3cret" in text else None


@pytest.fixture
async def guarded(bench, tmp_path):
    """Afterwards no file, request or event may hold what was caught."""
    seen, benches = [], []

    async def open_guarded(*steps, **settings):
        hooks = Hooks(check_input=check, check_output=check)
        benches.append(await bench(*steps, hooks=hooks, observers=[seen.append], **settings))
        return benches[-1]

    yield open_guarded
    for b in benches:
        await b.agent.shutdown()
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    left = f"{seen}{[b.model.requests for b in benches]}".encode() + stored
    assert seen
    assert [word for word in (b"poison", b"s3cret", b"crash it") if word in left] == []


class Answer(BaseModel):
    number: int


async def test_a_blocked_prompt_completes_without_a_model_and_the_conversation_goes_on(guarded):
    b = await guarded("fine")
    events = [event async for event in b.chat.prompt_stream("poison", output_type=Answer)]
    reply = events[-1].response
    assert (reply.status, reply.output, reply.stop_reason) == ("completed", "No.", "blocked")
    assert (reply.structured, reply.model) == (None, None)
    assert [event.text for event in events if event.type == "text_delta"] == ["No."]
    assert (await b.chat.prompt("my s3cret")).stop_reason == "stop"
    assert b.sent() == ["(This message was blocked.)", "No.", "my ***"]


async def test_a_queued_prompt_is_checked_before_it_is_stored(guarded, bench):
    b = await guarded()
    await b.chat.enqueue("poison")
    second = await b.chat.enqueue("a s3cret")
    other = await bench("ok")
    assert (await other.chat.resume()).stop_reason == "blocked"
    await (await other.chat.get_run(second)).wait()
    assert other.sent()[-1] == "a ***"


async def test_steering_and_follow_ups_are_checked_and_a_blocked_one_cuts_no_work_short(guarded):
    door = Door()
    b = await guarded(call("hold"), "first", "second", tools=[door.tool], follow_up_mode="all")
    run = await b.chat.start("go")
    await door.entered.wait()
    await b.chat.steer("poison")
    await b.chat.steer("one s3cret")
    await b.chat.follow_up("two s3cret")
    door.opened.set()
    assert (await run.wait()).output == "second"
    assert texts(await b.chat.history())[3:] == [
        *("one ***", "first"),
        *("(This message was blocked.)", "No."),
        *("two ***", "second"),
    ]


async def test_answers_and_reasons_are_checked(guarded):
    @tool(idempotent=True)
    async def ask(context: ToolContext) -> str:
        return str(await context.ask("Well?", list[str]))

    b = await guarded([call("ask"), call("pay", to="a")], "ok", tools=[ask, ledger_tool([], approval=True)])
    question, approval = (await b.chat.prompt("go")).pending
    with pytest.raises(InvalidInputError, match="blocked: No"):
        await b.chat.resolve_notification(question.id, Submit(["poison"]))
    await b.chat.resolve_notification(question.id, Submit(["a s3cret"]))
    await b.chat.resolve_notification(approval.id, Deny("poison"))
    await b.chat.resume()
    assert texts(b.results()) == ["['a ***']", "The call was denied by the user and did not run."]


async def test_no_delta_leaves_before_the_check(guarded):
    b = await guarded(
        [Thinking(text="harmless"), "The s3cret is here."], [Thinking(text="a s3cret"), "Nothing to see."]
    )
    for expected in ("The *** is here.", "Nothing to see."):
        events = [event async for event in b.chat.prompt_stream("go")]
        assert [event.text for event in events if event.type.endswith("delta")] == [expected]
        assert (await b.chat.history())[-1].content == (Text(text=expected),)


async def test_a_blocked_reply_runs_none_of_its_calls_and_its_tokens_count(guarded):
    ledger = []
    b = await guarded(["Some poison.", call("pay", to="a")], tools=[ledger_tool(ledger)])
    reply = await b.chat.prompt("go", output_type=Answer)
    assert (reply.status, reply.output, reply.stop_reason, ledger) == ("completed", "No.", "blocked", [])
    assert reply.usage.output_tokens > 0


async def test_an_aborted_reply_keeps_no_unchecked_text(guarded):
    written = asyncio.Event()

    async def slow(request):
        yield TextDelta(text="The s3cret")
        written.set()
        await asyncio.Event().wait()

    b = await guarded(slow)
    await b.chat.start("go")
    await written.wait()
    await b.chat.abort()
    assert texts(await b.chat.history()) == ["go"]


async def test_a_delegates_replies_and_a_result_that_ends_the_run_are_checked(guarded):
    def finish() -> ToolResult:
        return ToolResult(content=(Text(text="poi" + "son"),), end_run=True)

    tools = [delegate_tool(instructions="Help."), finish]
    b = await guarded(call("delegate", task="t"), "a s3cret", call("finish"), tools=tools)
    reply = await b.chat.prompt("go")
    assert (texts(b.results()), reply.output, reply.stop_reason) == (["a ***"], "No.", "blocked")


async def test_summaries_and_their_instructions_are_checked(guarded):
    b = await guarded("one", "two", "It was a s3cret.", "three", "It was poison.", "four")
    await b.chat.prompt("go")
    await b.chat.prompt("on")
    with pytest.raises(InvalidInputError, match="instructions were blocked: No"):
        await b.chat.compact("Keep the poison.")
    assert (await b.chat.compact("Keep the s3cret.")).summary == "It was a ***."
    await b.chat.prompt("on")
    assert (await b.chat.compact()).summary == "It was a ***.\n\n(The summary of some messages was blocked.)"
    assert (await b.chat.prompt("on")).output == "four"


async def test_the_context_of_a_routine_keeps_no_payload_that_was_caught(guarded):
    b = await guarded()
    await b.workspace.add_routine("r", trigger=Event("mail"), action=Prompt("Read."), conversation="chat")
    for payload in ("poison", {"body": "a s3cret"}, "fine"):
        await b.workspace.emit_event("mail", payload)
    assert [item.settings.context["payload"] for item in await b.chat.queued()] == [None, None, "fine"]


async def test_a_hook_that_raises_fails_closed(guarded):
    b = await guarded("crash it", "fine")
    with pytest.raises(IntegrationError, match="check_input hook raised ValueError"):
        await b.chat.prompt("crash it")
    assert await b.chat.history() == []
    with pytest.raises(IntegrationError, match="check_output hook raised ValueError"):
        await b.chat.prompt("go")
    reply = await b.chat.resume()
    assert reply.output == "fine"
    assert reply.usage.total_tokens > (await b.chat.history())[-1].usage.total_tokens


@pytest.mark.parametrize("verdict", [False, True, "other text", Block])
async def test_what_is_no_verdict_fails_closed(bench, verdict):
    b = await bench(hooks=Hooks(check_input=lambda run, text: verdict))
    with pytest.raises(InvalidConfigError, match="Return None, Replace"):
        await b.chat.prompt("go")


@pytest.mark.parametrize("name", ["check_input", "check_output"])
def test_a_guardrail_with_the_wrong_parameters_is_refused_at_once(name):
    with pytest.raises(InvalidConfigError, match=rf"{name}.*\(run, text\)"):
        Hooks(**{name: lambda text: None})


@pytest.mark.parametrize("name", ["check_input", "check_output"])
async def test_a_guardrails_own_exception_is_the_cause_of_the_error(bench, name):
    b = await bench(*["crash"] * (name == "check_output"), hooks=Hooks(**{name: check}))
    with pytest.raises(IntegrationError) as caught:
        await b.chat.prompt("crash")
    assert isinstance(caught.value.__cause__, ValueError)
