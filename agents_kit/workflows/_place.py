"""Where in a job the calling code is."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from agents_kit.workflows._branch import Branch


class InStep(NamedTuple):
    key: str
    function: object
    """The one that does the step's work, inside any decorators."""


place: ContextVar["Branch | InStep | None"] = ContextVar("agents_kit_place", default=None)
