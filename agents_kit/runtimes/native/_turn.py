"""One turn of a program, as a queue of steps that is the same for every program."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from _kit_core.errors import ContextOverflowError, DeadlineError, IntegrationError, KitError
from _kit_core.values import new_id
from agents_kit._values.tool_results import ToolResult, error_result, result_of
from agents_kit.runtimes.native._link import Link, as_protocol_error
from providers_kit import Content, Retrying, TextDelta, ThinkingDelta, ToolCall, ToolMessage, Usage

_STOP_SECONDS = 10
_MAX_RETRIES = 5
_STILL_RUNNING = result_of("The command is still running in the background.")


@dataclass(eq=False)
class Call:
    """A tool call within a turn."""

    call: ToolCall
    request: Any = None
    """The id of the program's request, while it waits for our answer."""
    is_ours: bool = False
    """Whether it asks us to run a Python tool, rather than to approve one of its own."""
    result: ToolResult | None = None
    key: str = field(default_factory=lambda: new_id("request"))
    """Unique, whatever ids the model repeats."""
    allowed_by: str | None = None
    refusal: ToolResult | None = None
    """These two hold what was decided about it before the journal reached it."""


class Ended(NamedTuple):
    error: KitError | None = None
    cut_off: bool = False


Step = TextDelta | ThinkingDelta | Retrying | Usage | Call | Ended


class Turn(ABC):
    """It goes on collecting steps while its run waits for a decision."""

    longest_command_wait: ClassVar[float | None] = None
    """Seconds after which the program itself stops waiting for a command, if it does."""
    withholds_results: ClassVar[bool] = False
    """Whether the program reports no result while any request for approval is open."""

    def __init__(self, link: Link, thread: str) -> None:
        self.thread = thread
        self.model = ""
        self.accepted = False
        """Whether the thread is known to hold the turn's input."""
        self.ended = False
        self._link = link
        self._steps: deque[Step] = deque()
        self._calls: dict[str, Call] = {}
        self._texts: dict[str, str] = {}
        self._retries = 0
        self._failure: KitError | None = None
        self._changed = asyncio.Event()
        link.failure.add_done_callback(self._link_failed)

    @abstractmethod
    async def begin(self, content: Sequence[Content]) -> None: ...

    @abstractmethod
    async def allow(self, call: Call) -> None:
        """Let the program run its own tool, this once."""

    @abstractmethod
    async def reply(self, call: Call, result: ToolMessage) -> None:
        """Give the result of our tool, or refuse one of the program's own."""

    @abstractmethod
    async def _interrupt(self) -> None: ...

    @abstractmethod
    async def _release(self) -> None: ...

    @abstractmethod
    def _read(self, message: dict[str, Any]) -> None: ...

    @property
    def broken(self) -> bool:
        return self._failure is not None

    def receive(self, message: dict[str, Any]) -> None:
        try:
            with as_protocol_error(self._link.program):
                self._read(message)
        except KitError as error:
            self.fail(error)
        self._changed.set()

    def fail(self, error: KitError) -> None:
        self._failure = self._failure or error
        self._changed.set()

    def _link_failed(self, failure: asyncio.Future[KitError]) -> None:
        self.fail(failure.result())

    async def next_step(self) -> Step:
        await self._until(lambda: self._steps)
        return self._steps.popleft()

    async def outcome(self, call: Call) -> ToolResult | None:
        """The result of one of the program's own tools, or `None` while there are `blocking_calls`."""
        await self._until(lambda: call.result or any(other.request is not None for other in self._queued))
        # A command that never ends must not hold up a later call, which the program may be waiting for.
        try:
            async with asyncio.timeout(self.longest_command_wait):
                await self._until(lambda: call.result or self.blocking_calls)
        except TimeoutError:
            return _STILL_RUNNING
        return call.result

    @property
    def blocking_calls(self) -> list[Call]:
        asking = [call for call in self._queued if call.request is not None and not call.is_ours]
        return asking if self.withholds_results else []

    @property
    def _queued(self) -> list[Call]:
        return [step for step in self._steps if isinstance(step, Call)]

    async def stop(self) -> None:
        """End the turn if it still runs, and free what it holds. A program that will not stop is given up."""
        link = self._link
        try:
            async with asyncio.timeout(min(link.timeout, _STOP_SECONDS)):
                if not self.ended and not link.failure.done():
                    self._failure = None
                    await self._interrupt()
                    await self._until(lambda: self.ended)
        except (TimeoutError, KitError):
            link.fail(IntegrationError(f"{link.program} would not stop a turn.", "Call resume() to go on."))
        finally:
            link.failure.remove_done_callback(self._link_failed)
            await self._release()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._failure:
                raise self._failure
            self._changed.clear()
            try:
                async with asyncio.timeout(self._link.stall_timeout):
                    await self._changed.wait()
            except TimeoutError:
                self._failure = DeadlineError(
                    f"{self._link.program} was silent for {self._link.stall_timeout:g} s.",
                    "Call resume() to try again, or raise stall_timeout.",
                )

    def _write(self, part: str, text: str) -> None:
        """Add to a text. A further text of the same reply begins a new paragraph."""
        if text:
            if self._texts and part not in self._texts:
                self._steps.append(TextDelta(text="\n\n"))
            self._texts[part] = self._texts.get(part, "") + text
            self._steps.append(TextDelta(text=text))

    def _complete_text(self, part: str, whole: str) -> None:
        written = self._texts.get(part, "")
        self._write(part, whole[len(written) :] if whole.startswith(written) else "")

    def _open(self, call: Call) -> None:
        """Queue a call. One that asks after it began goes on as a new call, so that it can be decided on."""
        if (earlier := self._calls.get(call.call.id)) and not earlier.result:
            earlier.result = result_of("The call stopped to ask for approval, and goes on as the next call.")
            if earlier in self._queued and earlier.request is None:
                self._steps.remove(earlier)
        self._calls[call.call.id] = call
        self._steps.append(call)

    def _close(self, call: ToolCall, result: ToolResult) -> None:
        if call.id not in self._calls:
            self._open(Call(call))
        known = self._calls.pop(call.id)
        known.result, known.request = known.result or result, None

    def _finish_step(self, usage: Usage) -> None:
        """The model's request is over, and it has been told of each call."""
        self._leave_running()
        self._texts.clear()
        self._retries = 0
        self._steps.append(usage)

    def _leave_running(self) -> None:
        for call in self._calls.values():
            if call.request is None:
                call.result = call.result or _STILL_RUNNING

    def _retry(self, reason: str, delay: float = 0) -> None:
        self._retries += 1
        if self._retries > _MAX_RETRIES:  # Either program can go on trying for ever.
            raise self._model_failed(reason)
        self._texts.clear()
        self._steps.append(Retrying(attempt=self._retries, delay=delay, reason=reason))

    def _model_failed(self, reason: str) -> IntegrationError:
        return IntegrationError(
            f"{self._link.program} could not finish its turn: {' '.join(reason.split())}",
            "Mend that, then call resume().",
        )

    def _overflowed(self) -> ContextOverflowError:
        return ContextOverflowError(
            f"{self._link.program} ran out of context window.", "Start a new conversation."
        )

    def _end(self, ending: Ended) -> None:
        if not self.ended:
            self.ended = True
            for call in self._calls.values():
                if call.request is not None:
                    call.request, call.result = None, error_result("The turn ended before the call ran.")
            self._leave_running()
            self._steps.append(ending)
