"""Declaring steps and workflows."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any, TypedDict, TypeVar, Unpack, cast, overload

from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator

from _kit_core.errors import InvalidConfigError, InvalidStateError
from _kit_core.values import Config
from agents_kit._calling.callables import Layers, signature_of
from agents_kit._calling.tool import Approval
from agents_kit._runs.slots import is_in_run
from agents_kit._values.jobs import WORKFLOW_NAME
from agents_kit._values.workspaces import Name
from agents_kit.workflows._place import InStep, place

F = TypeVar("F", bound=Callable[..., Any])
W = TypeVar("W", bound=Callable[..., Awaitable[Any]])

_MARK = "__agents_kit__"


class Step(Config):
    """The options of `@step`. Its name shows in the message for a bad one."""

    name: Name | None = None
    idempotent: bool = False
    timeout: PositiveFloat | None = None
    approval: bool | Callable[..., bool] = False
    retries: NonNegativeInt = 0
    retry_delay: float = Field(default=0.1, ge=0, allow_inf_nan=False)

    @field_validator("approval")
    @classmethod
    def _check_approval(cls, approval: Approval) -> Approval:
        if inspect.iscoroutinefunction(approval):
            raise ValueError("give a plain function, not an async one")
        return approval


class Workflow(Config):
    name: Name | None = None


class _Options(TypedDict, total=False):
    name: str
    idempotent: bool
    timeout: float | None
    approval: Approval
    retries: int
    retry_delay: float


@overload
def step(function: F, /, **options: Unpack[_Options]) -> F: ...
@overload
def step(**options: Unpack[_Options]) -> Callable[[F], F]: ...
def step(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Say how `flow.step` and `flow.map` run a sync or async function. Outside a job, it is unchanged.

    Args:
        name: What jobs know it by. Give the old one when you rename the function.
        idempotent: It may run again after a crash, with the same `step_key()`.
        timeout: Seconds after which an attempt is given up.
        approval: Ask before it runs. A function of `(workspace)` or `(workspace, arguments)` may decide.
        retries: How often it is tried again after an exception.
        retry_delay: Seconds before the first retry. Each further wait is twice as long, up to an hour.
    """
    declared = Step(**options)
    if function is None:
        return partial(step, **options)
    if not callable(function):
        raise InvalidConfigError(f"A {type(function).__name__} cannot be a step.", "Give a function.")
    if isinstance(earlier := declaration_of(Layers.of(function)), Workflow):
        raise InvalidConfigError("A workflow cannot also be a step.", "Put @step on the functions it calls.")
    return _marked(function, earlier.model_copy(update={name: getattr(declared, name) for name in options}))


@overload
def workflow(function: W, /, *, name: str | None = None) -> W: ...
@overload
def workflow(*, name: str | None = None) -> Callable[[W], W]: ...
def workflow(function: Callable[..., Any] | None = None, /, *, name: str | None = None) -> Any:
    """Make a workflow of an async function whose first parameter takes the `Flow`.

    Args:
        name: What its jobs know it by. Give the old one when you rename the function.
    """
    if function is None:
        return partial(workflow, name=name)
    layers = Layers.of(function)
    if not inspect.iscoroutinefunction(layers.core) or not signature_of(function, layers.name).parameters:
        raise InvalidConfigError(
            f"{layers.name or f'A {type(function).__name__}'} cannot be a workflow.",
            "Write `async def name(flow: Flow, ...)`.",
        )
    marked = _marked(function, Workflow(name=name))
    setattr(marked, WORKFLOW_NAME, name or layers.name)
    return marked


def declaration_of(layers: Layers) -> Step | Workflow:
    """That of the outermost layer which has one. A tool keeps the options that it shares with steps."""
    for layer in layers.items:
        if isinstance(declared := getattr(layer, _MARK, None), Step | Workflow):
            return declared
        if layer is (tool := layers.tool) and tool:
            return Step(
                name=tool.name, idempotent=tool.idempotent, timeout=tool.timeout, approval=tool.approval
            )
    return Step()


def _marked(function: F, declared: Step | Workflow) -> F:
    """A copy carries the mark, since one function may be declared in several ways."""

    layers, asks = Layers.of(function), isinstance(declared, Step) and bool(declared.approval)

    def plain(*args: Any, **kwargs: Any) -> Any:
        if asks:
            _refuse_unasked(layers)
        return function(*args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        if asks:
            _refuse_unasked(layers)
        return await function(*args, **kwargs)

    if isinstance(function, partial):  # What it binds has to stay in sight, for the digest.
        return cast(F, partial(_marked(function.func, declared), *function.args, **function.keywords))
    copy = wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)
    if not hasattr(function, "__name__"):
        copy.__name__ = layers.name
    setattr(copy, _MARK, declared)
    return cast(F, copy)


def _refuse_unasked(layers: Layers) -> None:
    """A job asks only about the function that it is given, and cannot see one that a lambda calls."""
    here = place.get()
    if here is None or is_in_run() or (isinstance(here, InStep) and here.function is layers.core):
        return
    raise InvalidStateError(
        f"The step {layers.name!r} needs approval, and was called in a way that asks for none.",
        "Give it to flow.step or flow.map itself. functools.partial can bind its other arguments.",
    )
