"""How values and handles reach their notebook displays, which lie above them and load on first use."""

from collections.abc import Callable
from typing import Any, Protocol


class Displays(Protocol):
    def html_of(self, thing: Any) -> str | None: ...

    def show(self, handle: Any) -> None: ...

    async def viewer_for(self, runs: Any) -> Any:
        """What prepares an agent's displays under IPython, or `None` elsewhere."""


load: Callable[[], Displays]
"""Set by the package itself, which stands above every row."""
