"""`@tool`: a typed function becomes a tool."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack, cast, overload

from _kit_core.errors import InvalidConfigError
from _kit_core.protocols import implements
from agents_kit._calling.annotations import Scope
from agents_kit._calling.callables import Layers
from agents_kit._calling.docstrings import split_docstring, without_parameters
from agents_kit._calling.parameters import Parameters, Runner, unbound_method
from agents_kit._calling.tool import Approval, Tool, ToolsetBackend, add_tool
from providers_kit import ToolSpec

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
Owner = TypeVar("Owner")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class _Options(TypedDict, total=False):
    name: str
    description: str
    approval: Approval
    idempotent: bool
    timeout: float | None
    sequential: bool
    tags: Iterable[str]


@dataclass(frozen=True, kw_only=True)
class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function it was made from, and binds as a method does."""

    function: Callable[P, R] = field(repr=False)  # A partial's repr shows what it binds.
    """The function that it was made from. Calling it directly asks for no approval and stores nothing."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    # With `self` typed as a FunctionTool, mypy would not look at the first parameter's type.
    @overload
    def __get__(  # type: ignore[misc]
        self: Callable[Concatenate[type[Owner], Rest], R], instance: object, owner: type[Owner], /
    ) -> "FunctionTool[Rest, R]": ...
    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Callable[Concatenate[Owner, Rest], R], instance: Owner, owner: type, /
    ) -> "FunctionTool[Rest, R]": ...
    @overload
    def __get__(self, instance: object, owner: type, /) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        return self


@dataclass(frozen=True, kw_only=True)
class MethodTool(FunctionTool[P, R]):
    """A method as its class declares it. Each instance gets a tool of its own, with the same schema."""

    parameters: Parameters = field(repr=False)

    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        if instance is None and not isinstance(self.function, classmethod):
            return self
        method = self.function.__get__(instance, owner)
        fields = _fields_of(self)
        fields["run"] = Runner(self.name, method, self.parameters)
        return FunctionTool(function=method, **fields)


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[_Options]) -> Any:
    """Make a tool of a sync or async function, method or callable object, from its signature and docstring.

    What a `functools.partial` binds is hidden from the model, which cannot change it. A tool that is made
    from another tool keeps the options that are not given anew.

    Args:
        name: What the model calls it, in up to 64 letters, digits, `_` and `-`. By default the function's
            name.
        description: What the model is told about it. By default the function's docstring.
        approval: Ask before each call. A function of `(workspace)` or `(workspace, arguments)` may decide.
        idempotent: A call may run again after a crash, with the same `ToolContext.idempotency_key`.
        timeout: Seconds after which a call is given up, with its outcome unknown.
        sequential: Run alone, never beside other calls of the same reply.
        tags: Labels for policy rules to match.
    """
    if function is None:
        return partial(tool, **options)
    layers = Layers.of(function)
    name = options.get("name") or (layers.tool or layers).name
    _check_declaration(layers, name, options)
    description, parameters = _describe(layers, name)
    spec = ToolSpec(
        name=name, description=options.get("description", description), parameters=parameters.schema
    )
    fields = (_fields_of(layers.tool) if layers.tool else {}) | _settings(options)
    fields |= {"spec": spec, "run": Runner(name, function, parameters), "check": parameters.validate}
    if layers.awaits_receiver(name):
        return MethodTool(function=function, parameters=parameters, **fields)
    return FunctionTool(function=function, **fields)


def _fields_of(source: Tool) -> dict[str, Any]:
    return {name: getattr(source, name) for name in Tool.__dataclass_fields__}


def _settings(options: _Options) -> dict[str, Any]:
    settings = {key: value for key, value in options.items() if key not in ("name", "description")}
    if (tags := options.get("tags")) is not None:
        settings["tags"] = frozenset([tags] if isinstance(tags, str) else tags)
    return settings


def _describe(layers: Layers, name: str) -> tuple[str, Parameters]:
    remaining, fixed = layers.parameters(name)
    parts = [split_docstring(text) for text in layers.docstrings]
    documented = {key: text for _, entries in parts for key, text in entries.items()}
    description = layers.tool.spec.description if layers.tool else "\n\n".join(text for text, _ in parts)
    parameters = Parameters(name, remaining, Scope(layers.core), documented)
    return without_parameters(description, fixed), parameters


def _check_declaration(layers: Layers, name: str, options: _Options) -> None:
    if unknown := options.keys() - _Options.__annotations__:
        raise InvalidConfigError(
            f"@tool has no option {min(unknown)!r}.", f"Use {', '.join(_Options.__annotations__)}."
        )
    # A decorator may gather what a generator yields, so only the function that is called counts.
    called = next(filter(inspect.isfunction, layers.items), layers.core)
    if not callable(layers.core) or inspect.isgeneratorfunction(called) or inspect.isasyncgenfunction(called):
        what = name or f"A {type(layers.core).__name__}"
        raise InvalidConfigError(f"{what} cannot be a tool.", "Give a function that returns its result.")
    if not _NAME.fullmatch(name):
        raise InvalidConfigError(
            f"Models do not accept {name!r} as a tool's name.",
            "Give it a name= of up to 64 letters, digits, _ and -.",
        )
    if inspect.iscoroutinefunction(options.get("approval")):
        raise InvalidConfigError(
            f"The approval function of {name} is async.", "Give a plain one, or use the before_tool hook."
        )
    if (timeout := options.get("timeout")) is not None and not timeout > 0:
        raise InvalidConfigError(f"The timeout of {name} is {timeout}.", "Give seconds above 0, or None.")


ToolSource = Tool | ToolsetBackend | Callable[..., Any] | Iterable["ToolSource"]
"""What `tools=` takes: a function, a tool, a toolset, or a list of any of these."""


def flatten(source: ToolSource) -> list[Tool | ToolsetBackend]:
    if isinstance(source, MethodTool):
        raise unbound_method(source.name)
    if isinstance(source, Tool) or implements(source, ToolsetBackend):
        return [cast("Tool | ToolsetBackend", source)]
    if callable(source):
        name = getattr(source, "__name__", "")
        if getattr(source, "__module__", "").startswith("agents_kit.") and name.endswith(("_tool", "_tools")):
            raise InvalidConfigError(f"{name} makes tools, and is not one.", f"Call it: {name}(...).")
        return flatten(tool(source))
    if isinstance(source, Iterable) and not isinstance(source, str | bytes):
        return [item for inner in source for item in flatten(inner)]
    # The repr of another object may show a credential.
    what = f"{source!r:.80}" if isinstance(source, str | int | None) else f"A {type(source).__name__}"
    raise InvalidConfigError(
        f"{what} is not a tool.", "Give a function, a Tool, a toolset or a list of them."
    )


def split_tools(given: Iterable[Tool | Callable[..., Any] | str]) -> tuple[dict[str, Tool], list[str]]:
    """The tools that a helper or specialist owns, and the names of those that it borrows from the agent."""
    items = list(given)
    own: dict[str, Tool] = {}
    for item in flatten([item for item in items if not isinstance(item, str)]):
        if not isinstance(item, Tool):
            raise InvalidConfigError(
                "A helper cannot own a toolset.", "Give it to the agent, and list its tools' names here."
            )
        add_tool(own, item)
    return own, [item for item in items if isinstance(item, str)]
