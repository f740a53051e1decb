"""What the measured processes have in common. It imports next to nothing."""

import json
import os

CONCURRENCY = 32
WARM_UP_STEPS = 50


def double(number: int) -> int:
    return 2 * number


async def double_async(number: int) -> int:
    return 2 * number


def check(results, steps):
    if results != [2 * number for number in range(steps)]:
        raise RuntimeError(f"A workflow of {steps} steps returned {str(results)[:200]}.")


def die(figures):
    """Report, and end as a crash would."""
    print(json.dumps(figures), flush=True)
    os._exit(0)
