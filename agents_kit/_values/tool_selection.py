"""Which tools a run may use."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from _kit_core.values import Coerced, Value, default


class ToolSelection(Value):
    """The tools on offer, and whether the model must call one before it answers."""

    mode: Literal["auto", "none", "required"] = "auto"
    names: Coerced[tuple[str, ...] | None, Sequence[str] | None] = default(None)

    AUTO: ClassVar["ToolSelection"]
    NONE: ClassVar["ToolSelection"]
    REQUIRED: ClassVar["ToolSelection"]

    @classmethod
    def allowed(cls, names: Iterable[str] | str, *more: str) -> Self:
        """Offer only these tools."""
        return cls(names=(names, *more) if isinstance(names, str) else (*names, *more))

    @classmethod
    def required_one_of(cls, names: Iterable[str] | str, *more: str) -> Self:
        """Offer only these tools, and demand a call to one."""
        return cls(mode="required", names=cls.allowed(names, *more).names)

    @model_validator(mode="before")
    @classmethod
    def _from_mode(cls, value: Any) -> Any:
        return {"mode": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.names is not None and not 0 < len(self.names) == len(set(self.names)):
            raise ValueError("name at least one tool, and each only once")
        return self


ToolSelection.AUTO = ToolSelection.model_construct()
ToolSelection.NONE = ToolSelection.model_construct(mode="none")
ToolSelection.REQUIRED = ToolSelection.model_construct(mode="required")
