"""The gate to OpenTelemetry. Until the application sets a tracer provider, nothing of it is imported."""

import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_Async = Callable[P, Coroutine[Any, Any, T]]


def is_tracing() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        return False
    try:
        return not isinstance(
            trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
        )
    except AttributeError:  # Another thread is still importing it.
        return False


def traced(
    operation: Literal["invoke_agent", "chat", "execute_tool", "invoke_workflow", "execute_step"],
    facts: Callable[..., tuple[Any, ...]],
) -> Callable[[_Async[P, T]], _Async[P, T]]:
    """Have the function of this name in `spans` run the decorated one, given the `facts` of its arguments."""

    def decorate(function: _Async[P, T]) -> _Async[P, T]:
        @wraps(function)
        def call(*args: P.args, **keywords: P.kwargs) -> Coroutine[Any, Any, T]:
            if not is_tracing():
                return function(*args, **keywords)
            from agents_kit._telemetry import spans

            work: Coroutine[Any, Any, T] = getattr(spans, operation)(
                lambda: function(*args, **keywords), *facts(*args)
            )
            return work

        return call

    return decorate


def trace_headers() -> dict[str, str]:
    """The HTTP headers that continue the current trace in another process."""
    headers: dict[str, str] = {}
    if is_tracing():
        from opentelemetry.propagate import inject

        inject(headers)
    return headers


def new_trace() -> AbstractContextManager[object]:
    """Keep what starts in here out of the current trace."""
    if not is_tracing():
        return nullcontext()
    from opentelemetry.trace import INVALID_SPAN, use_span

    return use_span(INVALID_SPAN)
