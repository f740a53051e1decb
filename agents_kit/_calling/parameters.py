"""A function's parameters as a schema for the model, and the model's arguments as a call."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from _kit_core.errors import InvalidConfigError
from _kit_core.values import describe_faults, first_line
from agents_kit._calling.annotations import Scope, is_context, note_of
from agents_kit._calling.context import ToolContext
from agents_kit._values.schemas import MismatchError
from agents_kit._values.tool_results import ToolResult, is_slow_to_write, result_of


class _Untitled(GenerateJsonSchema):
    """Titles repeat the field names, and would be paid for in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Parameters:
    """The parameters as a pydantic model. Its fields are numbered, so any name is allowed."""

    def __init__(
        self, name: str, parameters: list[inspect.Parameter], scope: Scope, docs: Mapping[str, str]
    ) -> None:
        self._parameters = [_resolved(name, item, scope) for item in parameters]
        self._contexts = {item.name for item in self._parameters if is_context(item.annotation)}
        try:
            fields: dict[str, Any] = {
                f"p{index}": _field(item, docs.get(item.name, ""))
                for index, item in enumerate(self._parameters)
                if item.name not in self._contexts
            }
            self._model: type[BaseModel] = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = self._model.model_json_schema(schema_generator=_Untitled)
        except (NameError, PydanticUserError, ValueError) as error:
            raise InvalidConfigError(
                f"The parameters of {name} cannot be described to a model: {first_line(error)}",
                "Use JSON types or pydantic models that are defined at module level.",
            ) from error
        del self.schema["title"]

    def validate(self, arguments: dict[str, Any]) -> BaseModel:
        try:
            return self._model.model_validate_json(to_json(arguments))
        except ValidationError as error:
            raise MismatchError(describe_faults(error)) from None

    def bind(
        self, function: Callable[..., Any], arguments: dict[str, Any], context: ToolContext
    ) -> Callable[[], Any]:
        values = self.validate(arguments).__dict__
        positional, keywords = [], {}
        for index, item in enumerate(self._parameters):
            value = context if item.name in self._contexts else values[f"p{index}"]
            if item.kind is item.POSITIONAL_ONLY:
                positional.append(value)
            else:
                keywords[item.name] = value
        return partial(function, *positional, **keywords)


def _resolved(name: str, parameter: inspect.Parameter, scope: Scope) -> inspect.Parameter:
    if parameter.annotation is parameter.empty:
        if parameter.name == "self":
            raise unbound_method(name)
        return parameter.replace(annotation=Any)
    try:
        return parameter.replace(annotation=scope.resolve(parameter.annotation))
    except Exception as error:  # An annotation is an expression, and may raise anything.
        raise InvalidConfigError(
            f"The type of {parameter.name} in {name} cannot be resolved: {first_line(error)}.",
            "Define or import it at module level, before the tool is made.",
        ) from error


def unbound_method(name: str) -> InvalidConfigError:
    return InvalidConfigError(f"{name} is a method.", f"Take it from an instance, as in thing.{name}.")


def _field(parameter: inspect.Parameter, documented: str) -> tuple[Any, Any]:
    own = FieldInfo.from_annotation(parameter.annotation).description
    note = note_of(parameter.annotation)
    description = "\n".join(dict.fromkeys(filter(None, [documented or own, note])))
    details: dict[str, Any] = {"description": description} if description else {}
    annotation = Annotated[parameter.annotation, Field(alias=parameter.name, **details)]  # type: ignore[name-defined]
    return annotation, ... if parameter.default is parameter.empty else parameter.default


@dataclass(frozen=True, repr=False, eq=False)
class Runner:
    name: str
    function: Callable[..., Any]
    parameters: Parameters

    async def __call__(self, arguments: dict[str, Any], context: ToolContext) -> ToolResult:
        call = partial(context._host.threads.call, label=self.name)  # noqa: SLF001
        value = await call(self.parameters.bind(self.function, arguments, context))
        result: ToolResult = await call(result_of, value) if is_slow_to_write(value) else result_of(value)
        return result
