"""Where in a job the calling code is."""

from contextvars import ContextVar
from typing import NamedTuple


class InStep(NamedTuple):
    key: str
    function: object
    """The one that does the step's work, inside any decorators."""


place: ContextVar[object] = ContextVar("agents_kit_place", default=None)
"""A `Branch` or an `InStep`, or `None` outside any job."""
