"""The checks of arguments that `evaluate` and `backtest` share."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeVar

from _kit_core.errors import InvalidInputError
from agents_kit._api.agent import Agent
from agents_kit._api.workspace import Workspace

T = TypeVar("T")


class BlockingAgent(Protocol):
    """An agent from `agents_kit.sync`."""

    @property
    def aio(self) -> Agent: ...


class BlockingWorkspace(Protocol):
    """A workspace from `agents_kit.sync`."""

    @property
    def aio(self) -> Workspace: ...


def async_agent(given: Agent | BlockingAgent) -> Agent:
    if not isinstance(agent := getattr(given, "aio", given), Agent):
        raise InvalidInputError(f"A {type(given).__name__} is no agent.", "Pass what open_agent() gives.")
    return agent


def list_of(kind: type[T], given: Iterable[Any], remedy: str) -> list[T]:
    """At least one item. An empty report would pass every gate."""
    if isinstance(given, kind | str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InvalidInputError(f"A {type(given).__name__} is no list of {kind.__name__}s.", remedy)
    if not (items := list(given)):
        raise InvalidInputError(f"The list of {kind.__name__}s is empty.", remedy)
    for index, item in enumerate(items):
        if not isinstance(item, kind):
            raise InvalidInputError(
                f"Item {index} is a {type(item).__name__}, not a {kind.__name__}.", remedy
            )
    return items


def check_concurrency(concurrency: int) -> None:
    if not isinstance(concurrency, int) or concurrency < 1:
        raise InvalidInputError(f"The concurrency is {concurrency!r:.80}.", "Give a whole number above 0.")
