"""The one way in which a test waits for something to come true."""

import asyncio
import inspect


async def until(condition, *, timeout=60):
    """Call `condition`, plain or async, until its result is true, and return that result."""
    __tracebackhide__ = True
    last = "It never returned."
    try:
        async with asyncio.timeout(timeout) as deadline:
            while True:
                result = condition()
                if inspect.isawaitable(result):
                    result = await result
                if result:
                    return result
                last = f"It last returned {result!r}."
                await asyncio.sleep(0.01)
    except TimeoutError:
        if not deadline.expired():  # The condition's own error.
            raise
        name = getattr(condition, "__qualname__", condition)
        raise AssertionError(f"{name} did not come true within {timeout} s. {last}") from None
