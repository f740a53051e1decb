"""The conformance suite of `ProviderBackend`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from _kit_core.conformance import raises
from _kit_core.errors import ClosedError, ContextOverflowError
from _kit_core.protocols import implements
from providers_kit._messages import AssistantMessage, Message, Text, ToolCall, ToolMessage, Usage, UserMessage
from providers_kit._protocol import (
    Completed,
    ModelRequest,
    ProviderBackend,
    Retrying,
    StreamEvent,
    TextDelta,
    ToolSpec,
)

Serve: TypeAlias = Callable[..., Awaitable[ProviderBackend]]

_AWKWARD = 'Grüße, 世界 😀\u2028 "quoted" \\ \r\n\ndata: [DONE]\n\n'
_TOOL = ToolSpec(name="look_up", parameters={"type": "object", "properties": {"word": {"type": "string"}}})
_QUESTION = UserMessage(content=(Text(text="What does it mean?"),))


def _says(text: str, **fields: Any) -> AssistantMessage:
    return AssistantMessage(content=(Text(text=text),), **fields)


def _calls(*ids: str) -> AssistantMessage:
    calls = (ToolCall(id=key, name=_TOOL.name, arguments={"word": _AWKWARD + key}) for key in ids)
    return AssistantMessage(content=tuple(calls), stop_reason="tool_use")


def _results(reply: AssistantMessage) -> list[ToolMessage]:
    content = (Text(text="A greeting."),)
    return [ToolMessage(call_id=call.id, name=call.name, content=content) for call in reply.tool_calls]


class ProviderConformance:
    """Subclass this as a test class, set `model`, and supply a fixture named `serve`.

    `await serve(*replies)` gives a provider whose model, real or fake, answers with those
    `AssistantMessage`s in turn. For a `ContextOverflowError` among them, it refuses the request as too
    long. The fixture closes what it opened.
    """

    model = "test-model"
    """The model that the tests ask your provider for."""

    def _request(self, *history: Message) -> ModelRequest:
        return ModelRequest(
            model=self.model, system="Be brief.", messages=[_QUESTION, *history], tools=[_TOOL]
        )

    async def _ask(self, provider: ProviderBackend, *history: Message) -> AssistantMessage:
        """Make one call, and check what every stream must keep to."""
        events: list[StreamEvent] = []
        async for event in provider.stream(self._request(*history)):
            events = [] if isinstance(event, Retrying) else [*events, event]
        *deltas, last = events
        assert isinstance(last, Completed), "a stream ends with Completed"
        assert not any(isinstance(event, Completed) for event in deltas), "a stream completes once"
        reply = last.message
        assert "".join(event.text for event in deltas if isinstance(event, TextDelta)) == reply.text
        assert "/" in reply.model, "a reply names its model as provider/name"
        assert AssistantMessage.model_validate_json(reply.model_dump_json()) == reply, "a reply can be stored"
        return reply

    async def test_text_arrives_exactly(self, serve: Serve) -> None:
        provider = await serve(_says(_AWKWARD))
        assert implements(provider, ProviderBackend)
        reply = await self._ask(provider)
        assert (reply.text, reply.stop_reason, reply.tool_calls) == (_AWKWARD, "stop", [])

    async def test_usage_is_reported(self, serve: Serve) -> None:
        usage = Usage(input_tokens=31, output_tokens=7)
        assert (await self._ask(await serve(_says("Hello.", usage=usage)))).usage == usage

    async def test_a_reply_that_was_cut_off_says_so(self, serve: Serve) -> None:
        reply = await self._ask(await serve(_says("It me", stop_reason="length")))
        assert (reply.text, reply.stop_reason) == ("It me", "length")

    async def test_parallel_calls_and_their_results(self, serve: Serve) -> None:
        script = _calls("call_a", "call_b")
        provider = await serve(script, _says("Done."))
        reply = await self._ask(provider)
        assert reply.stop_reason == "tool_use"
        assert [(call.name, call.arguments) for call in reply.tool_calls] == [
            (call.name, call.arguments) for call in script.tool_calls
        ]
        assert (await self._ask(provider, reply, *_results(reply))).text == "Done."

    async def test_missing_call_ids_are_made(self, serve: Serve) -> None:
        provider = await serve(_calls("", ""), _calls("", ""))
        first = await self._ask(provider)
        second = await self._ask(provider, first, *_results(first))
        assert len({call.id for call in first.tool_calls + second.tool_calls} - {""}) == 4

    async def test_an_untidy_history_is_accepted(self, serve: Serve) -> None:
        call = ToolCall(
            id="functions.gone:0|" + "x" * 70, name="gone away", malformed="{", signature="theirs"
        )
        foreign = AssistantMessage(
            content=(Text(text=" "), call), model="other/model", stop_reason="tool_use"
        )
        history: list[Message] = [
            _says("It m", stop_reason="incomplete"),
            _QUESTION,
            AssistantMessage(),
            _QUESTION,
        ]
        history += [
            foreign,
            ToolMessage(call_id=call.id, name=call.name, is_error=True),
            _QUESTION,
            _QUESTION,
        ]
        assert (await self._ask(await serve(_says("Fine.")), *history)).text == "Fine."

    async def test_overflow_is_typed(self, serve: Serve) -> None:
        with raises(ContextOverflowError):
            await self._ask(await serve(ContextOverflowError("Too long.")))

    async def test_calls_at_once_do_not_mix(self, serve: Serve) -> None:
        texts = [f"Reply {number} of many words." for number in range(8)]
        provider = await serve(*map(_says, texts))
        replies = await asyncio.gather(*(self._ask(provider) for _ in texts))
        assert sorted(reply.text for reply in replies) == texts

    async def test_a_stream_can_be_left(self, serve: Serve) -> None:
        provider = await serve(_says("One two three."), _says("Next."))
        stream = provider.stream(self._request())
        await anext(stream)
        await stream.aclose()
        assert (await self._ask(provider)).text == "Next."

    async def test_models_are_described(self, serve: Serve) -> None:
        provider = await serve()
        assert (await provider.model_info(self.model)).selector == self.model
        selectors = [info.selector for info in await provider.list_models()]
        assert selectors == sorted(selectors)

    async def test_closing_is_final_and_repeatable(self, serve: Serve) -> None:
        provider = await serve(_says("Never."))
        await provider.close()
        await provider.close()
        with raises(ClosedError):
            await self._ask(provider)
        with raises(ClosedError):
            await provider.model_info(self.model)
        with raises(ClosedError):
            await provider.list_models()
