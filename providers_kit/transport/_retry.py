"""The one retry policy."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from providers_kit._config import TransportConfig
from providers_kit.transport._faults import TransientError

T = TypeVar("T")


def delay_after(attempt: int, fault: TransientError, config: TransportConfig) -> float:
    """How long to wait after a failed attempt, counted from 1."""
    if fault.wait is not None:
        return min(fault.wait, config.max_retry_delay)
    backoff = config.retry_delay * 2.0 ** min(attempt - 1, 32)
    return min(backoff, config.max_retry_delay) * random.uniform(0.75, 1)


async def with_retries(attempt: Callable[[], Awaitable[T]], config: TransportConfig) -> T:
    attempts = 1
    while True:
        try:
            return await attempt()
        except TransientError as fault:
            if attempts > config.max_retries:
                raise fault.after(attempts) from None
            await asyncio.sleep(delay_after(attempts, fault, config))
            attempts += 1


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait that a response asks for, given in milliseconds, in seconds or as a date."""
    from email.utils import mktime_tz, parsedate_tz

    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value) * scale
        except (ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None
