"""A function as a step or workflow: its name, its options, and its arguments and result as JSON."""

import dis
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from _kit_core.errors import InvalidConfigError, InvalidInputError
from agents_kit._calling.annotations import Scope
from agents_kit._calling.callables import Layers, signature_of
from agents_kit.workflows._codec import ANY, MAX_CHARACTERS, Codec, MisfitError, cause_of, digest_of
from agents_kit.workflows._declare import Step, Workflow, declaration_of

_Kind = inspect.Parameter
_ANYTHING = inspect.Signature([_Kind("args", _Kind.VAR_POSITIONAL), _Kind("kwargs", _Kind.VAR_KEYWORD)])
_USE_JSON = "Use JSON values, or annotate it with a model, a dataclass or another type that pydantic reads."


class Call(NamedTuple):
    callee: "Callee"
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    plain: dict[str, Any]
    """The arguments as JSON values, by the names of their parameters."""
    digest: str


class Callee:
    def __init__(self, function: Callable[..., Any]) -> None:
        layers = Layers.of(function)
        _require_function(function, layers)
        declared = declaration_of(layers)
        self.function = function
        self.core = layers.core
        self.is_workflow = isinstance(declared, Workflow)
        self.name = declared.name or (layers.name if self.is_workflow else _step_name(layers))
        self.is_async = inspect.iscoroutinefunction(layers.core)
        self.options = declared if isinstance(declared, Step) else Step()
        self.label = f"the {'workflow' if self.is_workflow else 'step'} {self.name!r}"
        self._text = None if declared.name else _text_of_lambda(layers.core)
        self._scope = Scope(layers.core, _enclosed_names(layers.core))
        self._signature = self._signature_without_flow()
        self._codecs: dict[str, Codec] = {}
        returned = function if inspect.isclass(function) else self._signature.return_annotation
        self._result = self._codec(returned, "result")

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        bound, plain = self._bind(args, kwargs), {}
        for name, value in bound.arguments.items():
            codec = self._codec_of(name)
            try:
                bound.arguments[name] = value = codec.own_copy(value)
                plain[name] = codec.plain(value)
            except Exception as error:  # A user's validator may raise anything.
                raise self._unstorable(f"argument {name!r}", error) from None
        return Call(
            self, bound.args, bound.kwargs, plain, digest_of([plain, self._text] if self._text else plain)
        )

    def dump_arguments(self, args: Sequence[Any]) -> str:
        """A job's arguments as a JSON array."""
        texts = []
        for name, value in self._bind(args, {}).arguments.items():
            try:
                text = self._codec_of(name).dump(value)
            except Exception as error:
                raise self._unstorable(f"argument {name!r}", error) from None
            texts.append(text[1:-1] if self._is_variadic(name) else text)
        if sum(map(len, texts)) > MAX_CHARACTERS:
            raise self._unstorable("arguments", ValueError(f"they have over {MAX_CHARACTERS:,} characters"))
        return f"[{','.join(texts)}]"

    def load_arguments(self, text: str) -> tuple[Any, ...]:
        bound = self._bind(json.loads(text), {})
        for name, value in bound.arguments.items():
            try:
                bound.arguments[name] = self._codec_of(name).load(json.dumps(value))
            except Exception as error:
                raise InvalidInputError(
                    f"The argument {name!r} does not fit {self.label} ({cause_of(error)})."
                ) from None
        return bound.args

    def are_same(self, stored: str, given: str) -> bool:
        """Whether two results of `dump_arguments` mean the same."""
        with suppress(InvalidInputError):
            return (
                stored == given
                or len({self.call(self.load_arguments(it), {}).digest for it in (stored, given)}) == 1
            )
        return False

    def dump_result(self, result: Any) -> str:
        try:
            return self._result.dump(result)
        except Exception as error:
            raise self._unstorable("result", error) from None

    def load_result(self, text: str) -> Any:
        return self._result.load(text)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        try:
            return self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidInputError(
                f"The arguments do not fit {self.label}: {error}.", self._remedy_for_misfit()
            ) from None

    def _remedy_for_misfit(self) -> str | None:
        if self.is_workflow:
            return "Its first parameter takes the Flow, and the arguments go to the others."
        return (
            "A function that takes the Flow needs @workflow."
            if "flow" in self._signature.parameters
            else None
        )

    def _signature_without_flow(self) -> inspect.Signature:
        try:
            signature = signature_of(self.function, self.name)
        except InvalidConfigError:  # Many built-in functions show none.
            return _ANYTHING
        return signature.replace(parameters=list(signature.parameters.values())[self.is_workflow :])

    def _is_variadic(self, name: str) -> bool:
        return self._signature.parameters[name].kind is _Kind.VAR_POSITIONAL

    def _codec_of(self, name: str) -> Codec:
        if name not in self._codecs:
            parameter = self._signature.parameters[name]
            self._codecs[name] = self._codec(parameter.annotation, f"argument {name!r}", parameter.kind)
        return self._codecs[name]

    def _codec(self, annotation: Any, what: str, kind: object = None) -> Codec:
        if annotation is _Kind.empty:
            return ANY
        try:
            each: Any = self._scope.resolve(annotation)
            if kind is _Kind.VAR_POSITIONAL:
                return Codec(tuple[each, ...])
            return Codec(dict[str, each] if kind is _Kind.VAR_KEYWORD else each)
        except Exception as error:
            raise self._unstorable(what, error) from None

    def _unstorable(self, what: str, error: Exception) -> InvalidInputError:
        if isinstance(error, MisfitError):
            return InvalidInputError(f"The {what} of {self.label} {error}.", error.remedy)
        return InvalidInputError(
            f"The {what} of {self.label} cannot be stored ({cause_of(error)}).", _USE_JSON
        )


def unwrapped(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """What a partial binds counts as arguments, or a stored result could be handed to other ones."""
    while isinstance(function, partial):
        args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
        function = function.func
    return function, args, kwargs


def workflow_of(function: Callable[..., Any]) -> Callee:
    if isinstance(function, partial) or not (callee := Callee(function)).is_workflow:
        raise InvalidConfigError(
            f"{Layers.of(function).name} is not a workflow.",
            "Put @workflow on it, and give the function itself.",
        )
    return callee


def _step_name(layers: Layers) -> str:
    """`Mail().send` and `Sms().send` must not get each other's results."""
    method = next(filter(inspect.ismethod, layers.items), None)
    if method is None or layers.name != getattr(method, "__name__", None):
        return layers.name
    owner = method.__self__ if inspect.isclass(method.__self__) else type(method.__self__)
    return f"{owner.__name__}.{layers.name}"


def _text_of_lambda(function: Any) -> list[str] | None:
    """All lambdas share a name, so the names and constants in one tell it from the next."""
    if getattr(function, "__name__", None) != "<lambda>" or not inspect.isfunction(function):
        return None
    words, codes = set[str](), [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
        words.update(code.co_names, code.co_freevars)
        # Since Python 3.14, `co_consts` lacks small numbers.
        loads = (it for it in dis.get_instructions(code) if it.opname.endswith(("_CONST", "_SMALL_INT")))
        words.update(repr(it.argval) for it in loads if isinstance(it.argval, str | int | float))
    return sorted(words)


def _require_function(function: object, layers: Layers) -> None:
    if inspect.iscoroutine(function):
        function.close()
        raise InvalidInputError(
            f"{function.__name__} was called, and not given.", "Pass the function, and then its arguments."
        )
    if not callable(function):
        raise InvalidInputError(
            f"A {type(function).__name__} is no function.", "Pass one, then its arguments."
        )
    if inspect.isgeneratorfunction(layers.core) or inspect.isasyncgenfunction(layers.core):
        raise InvalidInputError(f"{layers.name} is a generator.", "Give a function that returns its result.")


def _enclosed_names(function: Any) -> dict[str, Any]:
    """The local classes that a nested function uses, which its annotations may name as text."""
    names = {}
    if inspect.isfunction(function):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is not assigned yet.
                names[name] = cell.cell_contents
    return {name: it for name, it in names.items() if isinstance(it, type)}
