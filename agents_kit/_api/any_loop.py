"""Makes the public methods of a handle callable from any thread's event loop."""

import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial, wraps
from typing import Any, TypeVar

C = TypeVar("C", bound=type)
_END = object()


def on_any_loop(kind: C) -> C:
    """Wrap each public async method, inherited ones too. An instance must have a `_core`."""
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if name.startswith("_") or hasattr(method, "_on_any_loop"):
            continue
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
            wrapper: Any = _call(method) if inspect.iscoroutinefunction(method) else _stream(method)
            wrapper._on_any_loop = True
            setattr(kind, name, wrapper)
    return kind


def _call(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    async def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return await self._core.lifecycle.in_turn(partial(method, self, *arguments, **options))

    return call


def _stream(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    async def stream(self: Any, /, *arguments: Any, **options: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(method(self, *arguments, **options)) as items:
            step = partial(anext, items, _END)
            while (item := await self._core.lifecycle.in_turn(step)) is not _END:
                yield item

    return stream
