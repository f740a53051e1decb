import pytest

from agents_kit import ContextOverflowError
from providers_kit import (
    AssistantMessage,
    Completed,
    TextDelta,
    ToolCall,
    ToolMessage,
    Usage,
    estimate_tokens,
)
from providers_kit.testing import ScriptedModel, call, check_request
from tests.providers.server import ask, events_of, request, user
from tests.providers.vendors import says

CALLS = AssistantMessage(content=(ToolCall(id="a", name="f"),))
RESULT = ToolMessage(call_id="a", name="f")


async def test_each_kind_of_step_is_played():
    async def echo(seen):
        return seen.messages[-1].text

    async def streamed(_):
        yield TextDelta("Fine.")
        yield Completed(says())

    model = ScriptedModel(["Look.", call("f", name="x")], echo, streamed, KeyError("boom"))
    first = await ask(model)
    assert (first.text, first.tool_calls[0].arguments, first.stop_reason) == (
        "Look.",
        {"name": "x"},
        "tool_use",
    )
    assert (await events_of(model, user("One two")))[:2] == [TextDelta("One "), TextDelta("two")]
    assert (await ask(model)).usage.output_tokens > 0
    with pytest.raises(AssertionError, match="not played"):
        model.assert_done()
    with pytest.raises(KeyError):
        await ask(model)
    model.assert_done()
    assert len(model.requests) == 4


async def test_an_extra_request_fails_even_if_the_error_is_swallowed():
    model = ScriptedModel()
    with pytest.raises(AssertionError, match="no step"):
        await ask(model)
    with pytest.raises(AssertionError, match="no step"):
        model.assert_done()


async def test_the_window_is_enforced():
    model = ScriptedModel.from_function(lambda _: "Fine.", context_window=100)
    with pytest.raises(ContextOverflowError):
        await ask(model, user("word " * 100))
    assert (await ask(model)).text == "Fine."


@pytest.mark.parametrize(
    "history",
    [[CALLS], [CALLS, user(), RESULT], [RESULT], [CALLS, RESULT, RESULT], [CALLS, RESULT] * 2, [says()]],
)
def test_invalid_histories_are_refused(history):
    with pytest.raises(AssertionError):
        check_request(request(user(), *history))


def test_a_changed_copy_of_a_message_leaves_others_as_they_were_given():
    for deep in (False, True):
        failed = ToolMessage(call_id="b", name="f").model_copy(update={"is_error": True}, deep=deep)
        assert failed.model_dump(exclude_unset=True) == {"call_id": "b", "name": "f", "is_error": True}
        assert RESULT.model_dump(exclude_unset=True) == {"call_id": "a", "name": "f"}


def test_changing_a_mutable_subclass_leaves_other_values_as_they_were_given():
    class Tally(Usage, frozen=False):
        pass

    Tally(input_tokens=1).output_tokens = 2
    assert Usage(input_tokens=1).model_dump(exclude_unset=True) == {"input_tokens": 1}


def test_estimates_allow_for_dense_text():
    assert estimate_tokens("word " * 100) < 150
    assert estimate_tokens("世界" * 100) >= 200
    assert estimate_tokens("0123456789" * 20) >= 200
