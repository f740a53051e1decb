"""What the conformance suites share. They run under any test runner, so they do without pytest."""

from collections.abc import Iterator
from contextlib import contextmanager

from _kit_core.errors import KitError


@contextmanager
def raises(kind: type[KitError]) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{kind.__name__} was not raised")
