"""What tools keep between calls, such as background shells, by the conversation that it belongs to."""

import asyncio
from collections.abc import Callable, Container
from typing import cast

from agents_kit._calling.context import R, Resource


class Resources:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, str, object], Resource] = {}

    def get(self, workspace_id: str, conversation_id: str, kind: Callable[[], R]) -> R:
        key = workspace_id, conversation_id, kind
        if key not in self._kept:
            self._kept[key] = kind()
        return cast(R, self._kept[key])

    async def close(self, owner_id: str | None = None, *, sparing: Container[str] = ()) -> None:
        """Close those of one workspace or conversation, or all, except in the conversations of `sparing`."""
        chosen = [
            key for key in self._kept if (owner_id is None or owner_id in key) and key[1] not in sparing
        ]
        ending = [self._kept.pop(key) for key in chosen]
        for outcome in await asyncio.gather(*(item.close() for item in ending), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
