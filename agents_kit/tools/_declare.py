"""`@tool`: a typed function becomes a tool."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, get_args, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from _kit_core.errors import InvalidConfigError
from _kit_core.values import describe_faults
from agents_kit._schemas import MismatchError
from agents_kit._values.workspaces import WorkspaceInfo
from agents_kit.tools._context import ToolContext
from agents_kit.tools._tool import Tool, ToolResult, result_of
from providers_kit import ToolSpec

P = ParamSpec("P")
R = TypeVar("R")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class _Options(TypedDict, total=False):
    name: str
    description: str
    approval: bool | Callable[[WorkspaceInfo], bool]
    idempotent: bool
    timeout: float | None
    sequential: bool
    tags: Iterable[str]


@dataclass(frozen=True, kw_only=True)
class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function it was made from."""

    function: Callable[P, R]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[_Options]) -> Any:
    """Make a tool of a sync or async function, from its signature and docstring.

    Args:
        approval: Ask before each call.
        idempotent: A call may run again after a crash, with the same `ToolContext.idempotency_key`.
        timeout: Seconds after which a call is given up, with its outcome unknown.
        sequential: Run alone, never beside other calls of the same reply.
        tags: Labels for policy rules to match.
    """
    if function is None:
        return partial(tool, **options)
    name = options.get("name") or getattr(getattr(function, "func", function), "__name__", "")
    _check_declaration(function, name, options)
    description, parameter_docs = _read_docstring(function)
    signature = _Signature(function, name, parameter_docs)

    async def run(arguments: dict[str, Any], context: ToolContext) -> ToolResult:
        bound = signature.bind(arguments, context)
        return result_of(await context._host.threads.call(bound, label=name))

    tags = options.get("tags", ())
    return FunctionTool(
        function=function,
        spec=ToolSpec(
            name=name, description=options.get("description", description), parameters=signature.schema
        ),
        run=run,
        check=signature.validate,
        approval=options.get("approval", False),
        idempotent=options.get("idempotent", False),
        timeout=options.get("timeout"),
        sequential=options.get("sequential", False),
        tags=frozenset([tags] if isinstance(tags, str) else tags),
    )


def _check_declaration(function: object, name: str, options: _Options) -> None:
    if unknown := options.keys() - _Options.__annotations__:
        raise InvalidConfigError(
            f"@tool has no option {min(unknown)!r}. Use {', '.join(_Options.__annotations__)}."
        )
    if (
        not callable(function)
        or inspect.isgeneratorfunction(function)
        or inspect.isasyncgenfunction(function)
    ):
        raise InvalidConfigError(f"{function!r} cannot be a tool. Give a function that returns its result.")
    if not _NAME.fullmatch(name):
        raise InvalidConfigError(
            f"Models do not accept {name!r} as a tool's name. "
            "Pass tool(function, name=...) with up to 64 letters, digits, _ and -."
        )
    if (timeout := options.get("timeout")) is not None and not timeout > 0:
        raise InvalidConfigError(f"The timeout of {name} is {timeout}. Give seconds above 0, or None.")


def _read_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    text = inspect.getdoc(getattr(function, "func", function)) or ""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    documented = {item.arg_name: item.description for item in parsed.params if item.description}
    return ((parsed.description or "").strip() if documented else text), documented


class _Untitled(GenerateJsonSchema):
    """Titles repeat the field names, and would be paid for in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _Signature:
    """A function's parameters as a pydantic model. Its fields are numbered, so any name is allowed."""

    def __init__(self, function: Callable[..., Any], name: str, docs: dict[str, str]) -> None:
        self._function = function
        try:
            self._parameters = list(inspect.signature(function, eval_str=True).parameters.values())
            self._contexts = {item.name for item in self._parameters if _is_context(item.annotation)}
            fields: dict[str, Any] = {
                f"p{index}": _field(name, item, docs.get(item.name))
                for index, item in enumerate(self._parameters)
                if item.name not in self._contexts
            }
            self._model: type[BaseModel] = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = self._model.model_json_schema(schema_generator=_Untitled)
        except (NameError, PydanticUserError, ValueError) as error:
            raise InvalidConfigError(
                f"The parameters of {name} cannot be described to a model: {str(error).splitlines()[0]} "
                "Use JSON types or pydantic models that are defined at module level."
            ) from error
        del self.schema["title"]

    def validate(self, arguments: dict[str, Any]) -> BaseModel:
        try:
            return self._model.model_validate_json(to_json(arguments))
        except ValidationError as error:
            raise MismatchError(describe_faults(error)) from None

    def bind(self, arguments: dict[str, Any], context: ToolContext) -> Callable[[], Any]:
        values = self.validate(arguments).__dict__
        positional, keywords = [], {}
        for index, item in enumerate(self._parameters):
            value = context if item.name in self._contexts else values[f"p{index}"]
            if item.kind is item.POSITIONAL_ONLY:
                positional.append(value)
            else:
                keywords[item.name] = value
        return partial(self._function, *positional, **keywords)


def _is_context(annotation: Any) -> bool:
    return annotation is ToolContext or ToolContext in get_args(annotation)


def _field(name: str, parameter: inspect.Parameter, description: str | None) -> tuple[Any, Any]:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise InvalidConfigError(f"{name} takes {parameter}, which no schema describes. Name each parameter.")
    untyped = parameter.annotation is parameter.empty
    if untyped and parameter.name == "self":
        raise InvalidConfigError(f"{name} is a method. Make the tool from an instance: tool(thing.{name}).")
    details: dict[str, Any] = {"description": description} if description else {}
    annotation = Annotated[Any if untyped else parameter.annotation, Field(alias=parameter.name, **details)]  # type: ignore[valid-type]
    return annotation, ... if parameter.default is parameter.empty else parameter.default
