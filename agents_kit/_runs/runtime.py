"""What a runtime must do."""

from collections.abc import Awaitable, Callable
from typing import Literal, Protocol

from agents_kit._runs.env import RunEnv
from agents_kit._runs.execution import Execution
from agents_kit._runs.metering import Meter
from agents_kit._runs.setup import Setup
from agents_kit._store.journal import Journal
from agents_kit._values.conversations import CompactionResult
from agents_kit._values.workspaces import Defaults
from providers_kit import ModelInfo

Feature = Literal["steer", "follow_up", "branch"]


class Runtime(Protocol):
    """Carries runs forward by appending records. Admission, leases and stopping are done for it."""

    @property
    def defaults(self) -> Defaults:
        """The agent's own level of settings."""

    def require(self, feature: Feature) -> None:
        """Raise `UnsupportedError` for what this runtime cannot do."""

    async def check(self, setup: Setup) -> None:
        """Refuse a run before anything is stored."""

    async def drive(self, run: Execution) -> None:
        """Go on from the run's last record until it completes or waits. An error stops it."""

    async def compact(
        self,
        env: RunEnv,
        journal: Journal,
        setup: Setup,
        meter: Meter,
        instructions: str | None,
        require_rest: Callable[[], Awaitable[object]],
    ) -> CompactionResult:
        """Summarise the older turns of a conversation. `require_rest` raises if it runs or waits."""

    async def list_models(self) -> list[ModelInfo]: ...

    def secrets(self) -> frozenset[str]:
        """The credentials that it holds, to be kept out of tool output."""

    async def close(self) -> None: ...
