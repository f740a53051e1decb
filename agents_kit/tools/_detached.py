"""What stands in for a conversation, for a tool that runs outside one."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from _kit_core.errors import UnsupportedError
from _kit_core.threads import Threads
from agents_kit.tools._redaction import redact


@dataclass
class DetachedHost:
    """The host of a tool that runs outside any conversation."""

    threads: Threads
    remedy: str
    private_paths: tuple[Path, ...] = ()
    resumed_with: dict[str, Any] = field(default_factory=dict)

    def progress(self, text: str) -> None:
        """Nobody listens."""

    def redact(self, text: str) -> str:
        return redact(text, ())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Python and pytest probe for such names.
            raise AttributeError(name)
        raise UnsupportedError(f"A tool can use `{name}` only in a conversation. {self.remedy}")
