"""What a runtime must do."""

from typing import TYPE_CHECKING, Literal, Protocol

from agents_kit._values.conversations import CompactionResult
from agents_kit._values.workspaces import Defaults
from providers_kit import ModelInfo

if TYPE_CHECKING:
    from agents_kit._core import Core
    from agents_kit._runs.execution import Execution
    from agents_kit._runs.setup import Setup
    from agents_kit._store.journal import Journal

Feature = Literal["steer", "follow_up", "branch"]


class Runtime(Protocol):
    """Carries runs forward by appending records. Admission, leases and stopping are done for it."""

    @property
    def defaults(self) -> Defaults:
        """The agent's own level of settings."""

    def require(self, feature: Feature) -> None:
        """Raise `UnsupportedError` for what this runtime cannot do."""

    def check(self, setup: "Setup") -> None:
        """Refuse a run before anything is stored."""

    async def drive(self, run: "Execution") -> None:
        """Go on from the run's last record until it completes or waits. An error stops it."""

    async def compact(
        self, core: "Core", journal: "Journal", setup: "Setup", instructions: str | None
    ) -> CompactionResult:
        """Summarise the older turns of a conversation that is not running."""

    async def list_models(self) -> list[ModelInfo]: ...

    def secrets(self) -> frozenset[str]:
        """The credentials that it holds, to be kept out of tool output."""

    async def close(self) -> None: ...
