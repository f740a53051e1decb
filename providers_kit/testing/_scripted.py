"""A model that says what a test tells it to."""

import asyncio
import inspect
import re
import secrets
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Self, cast

from pydantic_core import to_json

from _kit_core.errors import ClosedError, ContextOverflowError, InvalidInputError
from providers_kit._messages import (
    AssistantMessage,
    AssistantPart,
    HostedCall,
    HostedResult,
    Message,
    Text,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from providers_kit._paragraphs import Paragraphs
from providers_kit._protocol import (
    ArgumentsDelta,
    Completed,
    HostedDelta,
    ModelInfo,
    ModelRequest,
    StreamEvent,
    TextDelta,
    ThinkingDelta,
)
from providers_kit._tokens import estimate_tokens

Part = str | AssistantPart
Step = Part | Sequence[Part] | AssistantMessage | BaseException | Callable[[ModelRequest], Any]

_WORD = re.compile(r"\s*\S+\s*|\s+")


def call(tool_name: str, /, **arguments: Any) -> ToolCall:
    """A tool call for a script. It gets a new id each time it is played."""
    return ToolCall(id="", name=tool_name, arguments=arguments)


class ScriptedModel:
    """A provider that plays one step for each request, and keeps the requests in `requests`.

    A step is a text, a `call(...)`, a list of those, an `AssistantMessage`, an exception to raise, or a
    function of the request that returns a step or is an async generator of stream events.
    An extra request or an invalid history raises `AssertionError`, and `assert_done` raises it again.
    """

    default_model = "scripted"
    """Lets an agent that has this provider leave out `model`."""

    def __init__(self, *steps: Step, context_window: int | None = None) -> None:
        self.requests: list[ModelRequest] = []
        """Every request that it got, in order, for a test to look at."""
        self.closed = False
        """Whether it was closed, as by its agent's shutdown. Further calls then raise `ClosedError`."""
        self._steps = deque(steps)
        self._standing_step: Step | None = None
        self._context_window = context_window
        self._fault: AssertionError | None = None

    @classmethod
    def from_function(cls, answer: Callable[[ModelRequest], Any], context_window: int | None = None) -> Self:
        """A model that answers every request with `answer(request)`."""
        model = cls(context_window=context_window)
        model._standing_step = answer
        return model

    @classmethod
    def replay(cls, messages: Iterable[Message], context_window: int | None = None) -> Self:
        """A model that gives the replies in a `history()` again, in order and with the same call ids."""
        steps = []
        for message in messages:
            if not isinstance(message, UserMessage | AssistantMessage | ToolMessage):
                raise InvalidInputError(
                    f"A script cannot be made from a {type(message).__name__}.",
                    "Give the messages of a history().",
                )
            # No model was called for a guardrail's answer to a blocked prompt.
            if isinstance(message, AssistantMessage) and (message.model or message.stop_reason != "blocked"):
                steps.append(message)
        return cls(*steps, context_window=context_window)

    def assert_done(self) -> None:
        """Raise `AssertionError` if a request was refused or a step was not played."""
        if self._fault:
            raise self._fault
        if self._steps:
            raise AssertionError(f"{len(self._steps)} steps were not played, from {self._steps[0]!r} on.")

    async def stream(self, request: ModelRequest) -> AsyncGenerator[StreamEvent, None]:
        """Note the request, and play the next step as stream events."""
        step: Any = self._next_step(request)
        await asyncio.sleep(0)  # A real call always lets other tasks run.
        while callable(step) and not isinstance(step, type):
            step = step(request)
            if inspect.isawaitable(step):
                step = await step
        if isinstance(step, BaseException | type):
            raise step
        if not inspect.isasyncgen(step):
            for event in _play(_reply(step, request), request):
                yield event
            return
        events = cast("AsyncGenerator[StreamEvent, None]", step)
        async with aclosing(events):
            async for event in events:
                yield Completed(_reply(event.message, request)) if isinstance(event, Completed) else event

    async def model_info(self, model: str) -> ModelInfo:
        """Describe any model as one that takes tools, with the `context_window` that this one was given."""
        self._check_open()
        return ModelInfo(
            selector=model,
            context_window=self._context_window,
            supports_tools=True,
            supports_hosted_tools=True,
        )

    async def list_models(self) -> list[ModelInfo]:
        """List the one model `"scripted"`."""
        return [await self.model_info("scripted")]

    async def close(self) -> None:
        """Refuse further calls. `requests` and `assert_done` still work."""
        self.closed = True

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedError("This ScriptedModel was closed.", "Make a new one for each agent.")

    def _next_step(self, request: ModelRequest) -> Step:
        self._check_open()
        self.requests.append(replace(request, messages=list(request.messages)))
        try:
            check_request(request)
            self._check_fit(request)
            if self._standing_step is not None:
                return self._standing_step
            if not self._steps:
                raise AssertionError(f"The script has no step for request {len(self.requests)}.")
        except AssertionError as fault:
            self._fault = self._fault or fault
            raise
        return self._steps.popleft()

    def _check_fit(self, request: ModelRequest) -> None:
        window = self._context_window
        if window is not None and (size := estimate_tokens(request)) > window:
            raise ContextOverflowError(
                f"The request has {size} tokens and the window holds {window}.", "Shorten it.", window=window
            )


def _reply(step: Part | Sequence[Part] | AssistantMessage, request: ModelRequest) -> AssistantMessage:
    """Make a step a whole message, filling in what the script left out."""
    if not isinstance(step, AssistantMessage):
        parts = [step] if isinstance(step, Part) else step
        content = tuple(Text(text=part) if isinstance(part, str) else part for part in parts if part != "")
        step = AssistantMessage(content=content)
    done = [part.name for part in step.hosted if isinstance(part, HostedResult) and not part.error]
    usage = Usage(
        input_tokens=estimate_tokens(request),
        output_tokens=estimate_tokens(step),
        web_searches=done.count("web_search"),
        web_fetches=done.count("web_fetch"),
    )
    return AssistantMessage(
        content=tuple(map(_with_id, step.content)),
        model=step.model or (request.model if "/" in request.model else f"scripted/{request.model}"),
        stop_reason="tool_use" if step.tool_calls and step.stop_reason == "stop" else step.stop_reason,
        usage=step.usage or usage,
        origin=step.origin,
        container=step.container,
    )


def _with_id(part: AssistantPart) -> AssistantPart:
    if isinstance(part, ToolCall) and not part.id:
        return part.model_copy(update={"id": f"call_{secrets.token_hex(8)}"})
    return part


def _play(message: AssistantMessage, request: ModelRequest) -> Iterator[StreamEvent]:
    paragraphs = Paragraphs()
    for part in message.content:
        if isinstance(part, HostedCall | HostedResult):
            paragraphs.separate()
            yield HostedDelta(part)
        elif isinstance(part, Text):
            yield from map(TextDelta, _WORD.findall(paragraphs.add(part.text)))
        elif not isinstance(part, ToolCall):
            yield from map(ThinkingDelta, _WORD.findall(part.text))
    if message.stop_reason == "paused" and (blank_line := paragraphs.close()):
        yield TextDelta(blank_line)
    for index, call in enumerate(message.tool_calls if request.stream_arguments else ()):
        written = call.malformed or to_json(call.arguments, fallback=repr).decode()
        yield ArgumentsDelta(index, call.id, call.name, written)
    yield Completed(message)


def check_request(request: ModelRequest) -> None:
    """Raise `AssertionError` unless each call has one result right after it and the model has the turn.

    These are the rules of history that strict vendors enforce.
    """
    seen: set[str] = set()
    unanswered: set[str] = set()
    for position, message in enumerate(request.messages):
        if isinstance(message, ToolMessage):
            if message.call_id not in unanswered:
                raise AssertionError(f"Message {position} answers {message.call_id!r}, which is not open.")
            unanswered.remove(message.call_id)
        elif unanswered:
            raise AssertionError(f"Message {position} comes before the results of {sorted(unanswered)}.")
        elif isinstance(message, AssistantMessage):
            ids = [call.id for call in message.tool_calls]
            unanswered = set(ids)
            if not all(ids) or len(unanswered) < len(ids) or seen & unanswered:
                raise AssertionError(f"Message {position} has an empty or repeated call id: {ids}.")
            seen |= unanswered
    if unanswered:
        raise AssertionError(f"The calls {sorted(unanswered)} have no results.")
    last = request.messages[-1] if request.messages else None
    if last is None or (isinstance(last, AssistantMessage) and last.stop_reason != "paused"):
        raise AssertionError("A request must end on a user message or a tool result, or on a paused reply.")
