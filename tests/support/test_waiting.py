import asyncio

import pytest

from tests.support.waiting import until


async def test_the_first_true_result_of_a_plain_or_async_condition_is_returned():
    results = iter([0, [], "plain", None, "async"])
    assert await until(lambda: next(results)) == "plain"
    assert await until(lambda: asyncio.sleep(0, next(results))) == "async"


async def test_the_deadline_names_the_condition_and_its_last_result():
    with pytest.raises(AssertionError, match=r"^list did not come true within 0.01 s. It last returned \[\]"):
        await until(list, timeout=0.01)
    with pytest.raises(AssertionError, match=r"Event.wait did not .* never returned"):
        await until(asyncio.Event().wait, timeout=0.01)


async def test_a_conditions_own_timeout_is_not_taken_for_the_deadline():
    with pytest.raises(TimeoutError):
        await until(lambda: asyncio.wait_for(asyncio.Event().wait(), 0))
