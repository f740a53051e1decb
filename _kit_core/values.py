"""The base of every public value: frozen, strict about unknown fields, and failing with a kit error."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from _kit_core.errors import InvalidConfigError, InvalidInputError, KitError

Held = TypeVar("Held")
Given = TypeVar("Given")
StrPath = str | os.PathLike[str]

if TYPE_CHECKING:

    class Coerced(Generic[Held, Given]):
        """A field that is given as one type and read as another, such as `Coerced[Path, StrPath]`.

        Type checkers take a constructor's parameter from `__set__`. At run time this is just `Held`.
        """

        def __get__(self, instance: object, owner: object = None) -> Held: ...
        def __set__(self, instance: object, value: Given) -> None: ...

    Items = Coerced[tuple[Held, ...], Sequence[Held]]
    """A tuple that may be given as a list."""
else:

    class Coerced:
        def __class_getitem__(cls, types):
            return types[0]

    Items = tuple[Held, ...]


def default(value: object) -> Any:
    """The default of a `Coerced` field, which type checkers would otherwise expect to be a descriptor."""
    return value


def describe_faults(error: ValidationError) -> str:
    """Put a validation error on one line, without the input, which may be large or secret."""
    faults = []
    for fault in error.errors(include_url=False, include_input=False):
        place = ".".join(map(str, fault["loc"]))
        cause = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{place}: {cause}" if place else cause)
    return "; ".join(faults)


class Value(BaseModel):
    """A frozen value. Constructing a bad one raises `InvalidInputError`."""

    # Schemas are built on first use, which keeps imports quick.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)
    _error: ClassVar[type[KitError]] = InvalidInputError

    if not TYPE_CHECKING:  # Type checkers should see the signature that the fields give.

        def __init__(self, /, **fields: Any) -> None:
            try:
                self.__pydantic_validator__.validate_python(fields, self_instance=self)
            except ValidationError as error:
                known = type(self).model_fields
                remedy = "" if fields.keys() <= known.keys() else f" It takes: {', '.join(known)}."
                raise self._error(
                    f"Invalid {type(self).__name__}: {describe_faults(error)}.{remedy}"
                ) from None

        # Tells pydantic that nested and JSON validation need not come through this method.
        __init__.__pydantic_base_init__ = True


class Positional(Value):
    """A value whose first field, apart from its `type`, may be given without its name."""

    if not TYPE_CHECKING:

        def __init__(self, first: Any = ..., /, **fields: Any) -> None:
            name = next(name for name in type(self).model_fields if name != "type")
            super().__init__(**({} if first is ... else {name: first}), **fields)

        __init__.__pydantic_base_init__ = True


class Config(Value):
    """A frozen setting. Constructing a bad one raises `InvalidConfigError`."""

    _error: ClassVar[type[KitError]] = InvalidConfigError
