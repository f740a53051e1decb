"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from _kit_core.errors import InvalidConfigError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that a missing one names its extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InvalidConfigError(
            f"{purpose} needs the '{extra}' extra ({error.name} is missing).",
            f'In the agents-kit folder, run: pip install ".[{extra}]"',
        ) from error
