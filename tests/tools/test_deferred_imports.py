"""Annotations that name what is imported for type checkers only."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Optional

import pytest

from agents_kit import InvalidConfigError, tool
from tests.tools.calling import results_of

if TYPE_CHECKING:
    import datetime as dt
    from collections.abc import Sequence

    from not_installed import Receipt

    import agents_kit
    import agents_kit as kit
    from agents_kit import ToolContext
    from agents_kit import ToolContext as Context

    MaybeContext = Context | None


def plain(n: int, given: ToolContext) -> Receipt:
    return given.call_id


def optional(n: int, given: ToolContext | None = None):
    return given.call_id


def quoted(n: int, given: Optional["ToolContext"] = None):  # noqa: UP037, UP045
    return given.call_id


def annotated(given: Annotated[ToolContext | None, "The run"], n: int):
    return given.call_id


def dotted(n: int, given: agents_kit.ToolContext):
    return given.call_id


def module_alias(n: int, given: kit.ToolContext | None):
    return given.call_id


def renamed(n: int, given: Context):
    return given.call_id


def type_alias(n: int, given: MaybeContext):
    return given.call_id


def without_source():
    namespace = {}
    exec(
        "def typed_in(n: 'int', given: 'ak.ToolContext | None') -> 'Nothing': return given.call_id", namespace
    )
    return namespace["typed_in"]


@pytest.mark.parametrize(
    "function",
    [plain, optional, quoted, annotated, dotted, module_alias, renamed, type_alias, without_source()],
)
async def test_the_context_is_known_by_any_spelling(function):
    assert list(tool(function).spec.parameters["properties"]) == ["n"]
    [result] = await results_of(function, {"n": 1})
    assert result.text == result.call_id


async def test_other_types_may_be_deferred_too():
    def weekdays(days: Sequence[dt.date]):
        return [day.isoweekday() for day in days]

    assert [result.text for result in await results_of(weekdays, {"days": ["2026-01-02"]})] == ["[5]"]
    assert "dt" not in globals()


def test_a_type_that_cannot_be_found_is_refused_by_name():
    def missing(receipt: Receipt): ...
    def undefined(context: Nowhere): ...  # noqa: F821

    with pytest.raises(InvalidConfigError, match=r"receipt in missing .*not_installed"):
        tool(missing)
    with pytest.raises(InvalidConfigError, match=r"context in undefined .*Nowhere.* module level"):
        tool(undefined)
