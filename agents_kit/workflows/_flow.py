"""The `Flow`: all that a workflow does durably, it does through this."""

import json
import math
import random
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, Unpack, overload
from uuid import UUID, uuid4

from _kit_core.errors import InvalidInputError
from _kit_core.values import Value, digest
from agents_kit._values.prompts import PromptRequest, UnkeyedPromptFields
from agents_kit._values.runs import PromptResponse
from agents_kit._values.workspaces import Name
from agents_kit.journal._job_state import Step
from agents_kit.workflows._branch import current_branch
from agents_kit.workflows._callee import Call, unwrapped
from agents_kit.workflows._children import ITEMS_PER_TURN, Map, performer, signature_of
from agents_kit.workflows._context import JobContext
from agents_kit.workflows._prompts import Prompting, digest_of_request
from agents_kit.workflows._replay import Signature

P = ParamSpec("P")
T = TypeVar("T")
Item = TypeVar("Item")

MAX_ITEMS = 1_000_000
_CENTURY = 100 * 365 * 86_400
_system_random = random.SystemRandom()


class Names(Value):
    name: Name
    conversation: Name | None = None
    user: Name | None = None


class Flow:
    """A workflow's first argument, through which it does all that must survive a crash.

    After a crash or a long wait the workflow runs again from its top, which is called a replay. Each call of
    the flow that had finished then hands back its stored result, and is not done again.
    """

    def __init__(self, job: JobContext) -> None:
        self._job = job

    @property
    def job_id(self) -> str:
        """The `id` of the job that is running this workflow."""
        return self._job.id

    @property
    def workspace_id(self) -> str:
        """The `id` of the workspace that owns the job."""
        return self._job.log.address.workspace_id

    def __repr__(self) -> str:
        return f"<Flow of {self._job.id}>"

    @overload
    async def step(
        self, function: Callable[Concatenate["Flow", P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def step(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def step(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def step(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a function once, or a workflow as a child, and return its result as its annotated type.

        The function may be sync or async, and its arguments and result are stored as JSON. An exception that
        it raises is stored too, and raised here.

        Raises:
            OutcomeUnknownError: A crash cut it short, and it is not declared idempotent.
            DeadlineError: It passed its timeout. Unless it is idempotent, this is a `StepTimeoutError`.
            DeniedError: It needed an approval, and was denied.
            InvalidInputError: An argument or the result cannot be stored.
        """
        job, call = self._job, self._call(function, args, kwargs)
        step = await current_branch(job).call(signature_of(call), performer(job, self, call))
        return await job.outcome(step, call.callee.load_result)

    @overload
    async def prompt(
        self,
        text: str,
        *,
        output_type: type[T],
        conversation: str | None = None,
        user: str | None = None,
        name: str = "prompt",
        **fields: Unpack[UnkeyedPromptFields],
    ) -> "PromptResponse[T]": ...
    @overload
    async def prompt(
        self,
        text: str,
        *,
        output_type: object = None,
        conversation: str | None = None,
        user: str | None = None,
        name: str = "prompt",
        **fields: Unpack[UnkeyedPromptFields],
    ) -> PromptResponse: ...
    async def prompt(
        self,
        text: str,
        *,
        conversation: str | None = None,
        user: str | None = None,
        name: str = "prompt",
        **fields: Any,
    ) -> PromptResponse:
        """Run a prompt until it completes, through any approvals that it needs.

        If the run fails, its error is raised here.

        Args:
            conversation: The name of one in this workspace. By default the prompt has one to itself.
            user: Whom the conversation belongs to.
            name: The step's name. A prompt that is added while jobs are in flight needs a new one.
            **fields: Those of `PromptRequest`, such as `output_type`, apart from `idempotency_key`.
        """
        if fields.pop("idempotency_key", None) is not None:
            raise InvalidInputError("A workflow's prompt has its own idempotency key.", "Leave that out.")
        Names(name=name, conversation=conversation, user=user)
        request = PromptRequest(text=text, **fields)
        prompting = Prompting(self._job, request, conversation, user)
        call = Signature("prompt", name, digest_of_request(request, conversation, user))
        return await prompting.response(await current_branch(self._job).call(call, prompting.perform))

    @overload
    async def map(
        self,
        function: Callable[["Flow", Item], Awaitable[T]] | Callable[[Item], Awaitable[T]],
        items: Iterable[Item],
        *,
        concurrency: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> list[T]: ...
    @overload
    async def map(
        self,
        function: Callable[[Item], T],
        items: Iterable[Item],
        *,
        concurrency: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> list[T]: ...
    @overload
    async def map(
        self,
        function: Callable[["Flow", Item], Awaitable[T]] | Callable[[Item], Awaitable[T]],
        items: Iterable[Item],
        *,
        concurrency: int | None = None,
        return_exceptions: bool,
    ) -> list[T | Exception]: ...
    @overload
    async def map(
        self,
        function: Callable[[Item], T],
        items: Iterable[Item],
        *,
        concurrency: int | None = None,
        return_exceptions: bool,
    ) -> list[T | Exception]: ...
    async def map(
        self,
        function: Callable[..., Any],
        items: Iterable[Any],
        *,
        concurrency: int | None = None,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """Run a step or a workflow for each item. The results keep the items' order.

        Args:
            concurrency: The most items that are in progress at once. By default the agent's `prompt_limit`.
            return_exceptions: Give a failed item's exception in place of its result. Otherwise no further
                item begins after a failure, and the first is raised once those in progress have ended.
        """
        job, branch = self._job, current_branch(self._job)
        concurrency = job.runs.env.config.prompt_limit if concurrency is None else concurrency
        if not isinstance(concurrency, int) or concurrency < 1:
            raise InvalidInputError(
                f"The concurrency is {concurrency!r:.80}.", "Give a whole number above 0."
            )
        callee, calls = job.callee(unwrapped(function, (), {})[0]), await self._calls(function, items)
        mapping = Map(job, self, calls, goes_on=return_exceptions)
        call = Signature("map", f"map({callee.name})", digest(*(it.digest for it in calls)))
        shows_progress = job.shows_progress and branch.id is None
        step = await branch.call(call, partial(mapping.perform, concurrency, shows_progress))
        return await mapping.results(step, callee.load_result)

    async def sleep(self, seconds: float | timedelta) -> None:
        """Wait for so many seconds or a `timedelta`, across restarts.

        The end is fixed when it first begins.
        """
        await self._wait(Signature("sleep", "sleep", ""), _checked_seconds(seconds), None)

    async def wait_for(self, name: str, *, timeout: float | timedelta | None = None) -> Any:
        """Wait for a `Job.signal` of this name, across restarts, and return its payload.

        Each signal goes to one wait, oldest first, and one that was sent early is kept.

        Args:
            timeout: Seconds or a `timedelta`. `None` waits without a limit.

        Raises:
            DeadlineError: No signal came in time.
        """
        seconds = None if timeout in (None, math.inf) else _checked_seconds(timeout)
        return await self._wait(Signature("signal", Names(name=name).name, ""), seconds, name)

    async def now(self) -> datetime:
        """The time in UTC at which the workflow first made this call. It is the same at every replay."""
        return datetime.fromtimestamp(await self._value("now", self._job.now), UTC)

    async def random(self) -> float:
        """A number from 0 up to 1 that is the same at every replay. It can seed a `random.Random`."""
        return float(await self._value("random", _system_random.random))

    async def uuid(self) -> UUID:
        """A random id that is the same at every replay."""
        return UUID(await self._value("uuid", lambda: str(uuid4())))

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        function, args, kwargs = unwrapped(function, args, kwargs)
        return self._job.callee(function).call(args, kwargs)

    async def _calls(self, function: Callable[..., Any], items: Iterable[Any]) -> list[Call]:
        """All are checked before any runs."""
        if not isinstance(items, Iterable) or isinstance(items, str | bytes | set | frozenset):
            raise InvalidInputError(
                f"A {type(items).__name__} cannot be the items of a map.",
                "Give a list. A set has another order in each process, so sort it.",
            )
        if len(items := list(islice(items, MAX_ITEMS + 1))) > MAX_ITEMS:
            raise InvalidInputError(f"A map may have {MAX_ITEMS:,} items.", "Give it batches.")
        calls: list[Call] = []
        for item in items:
            calls.append(self._call(function, (item,), {}))
            if len(calls) % ITEMS_PER_TURN == 0:
                await self._job.give_way()
        return calls

    async def _wait(self, call: Signature, seconds: float | None, signal: str | None) -> Any:
        job = self._job

        async def perform(step: Step) -> None:
            if step.status == "new":
                job.wait(step, until=None if seconds is None else job.now() + seconds)
            await job.waits.rest(step, signal)

        return await job.outcome(await current_branch(job).call(call, perform), json.loads)

    async def _value(self, name: str, make: Callable[[], object]) -> Any:
        job = self._job

        async def perform(step: Step) -> None:
            job.complete(step, json.dumps(make()))

        return await job.outcome(
            await current_branch(job).call(Signature("value", name, ""), perform), json.loads
        )


def _checked_seconds(given: object) -> float:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if not isinstance(seconds, int | float) or not -math.inf < seconds <= _CENTURY:
        raise InvalidInputError(
            f"The wait is {given!r:.80}.", "Give seconds or a timedelta, up to 100 years."
        )
    return max(0, seconds)
