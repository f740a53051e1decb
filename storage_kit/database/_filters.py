"""Conditions on passages, in Lance's SQL."""

from collections.abc import Iterable

from storage_kit.database._protocol import PartitionView


def one_of(column: str, texts: Iterable[str]) -> str:
    return f"`{column}` IN ({_literals(texts)})"


def has_a_tag(tags: Iterable[str]) -> str:
    return f"array_has_any(tags, [{_literals(tags)}])"


def in_view(view: PartitionView) -> str:
    condition = f"{one_of('partition', [view.partition])} AND generation <= {view.generation:d}"
    return f"{condition} AND NOT {one_of('group', view.hidden)}" if view.hidden else condition


def _literals(texts: Iterable[str]) -> str:
    return ", ".join("'" + text.replace("'", "''") + "'" for text in texts)
