"""Withholding a tool that keeps failing. Each process judges for itself, since the fault is often its own."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from _kit_core.errors import KitError
from _kit_core.values import well_formed
from agents_kit._calling.tool import Tool, ToolsetBackend
from agents_kit._values.runs import Problem, RepairResult
from agents_kit._values.tool_results import ToolError, ToolFault, ToolResult
from agents_kit.journal._records import Notified
from providers_kit import Text, ToolSpec

if TYPE_CHECKING:
    from agents_kit._core import Core

_MOST_DOUBLINGS = 6

logger = logging.getLogger("agents_kit")


@dataclass
class _Streak:
    failures: int = 0
    pauses: int = 0
    until: float = 0
    cause: str = ""


class ToolHealth:
    def __init__(self, core: "Core") -> None:
        self._core = core
        self._streaks: dict[str, _Streak] = {}

    def withholds(self, name: str) -> bool:
        return name in self._streaks and time.time() < self._streaks[name].until

    def on_offer(self, specs: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
        return [spec for spec in specs if not self.withholds(spec.name)] if self._streaks else specs

    def require(self, name: str) -> None:
        if self.withholds(name):
            raise ToolError(
                f"{name} did not run: it keeps failing and is withheld for now. Go on without it."
            )

    def note(self, name: str, result: ToolResult) -> list[Notified]:
        """Count a result, and give any notification for it. An error that the tool meant is neutral."""
        if isinstance(result, ToolFault):
            return self._note_failure(name, result)
        if not result.is_error and (streak := self._streaks.pop(name, None)) and streak.pauses:
            return [Notified(kind="message", text=f"The tool {name} works again.", data={"tool": name})]
        return []

    def _note_failure(self, name: str, result: ToolResult) -> list[Notified]:
        core, streak = self._core, self._streaks.setdefault(name, _Streak())
        text = " ".join(part.text for part in result.content if isinstance(part, Text))
        streak.failures += 1
        streak.cause = well_formed(core.redact(text)[:500])
        limit = core.config.repair.max_tool_failures
        if limit is None or streak.failures < limit or self.withholds(name):
            return []
        pause = core.config.repair.tool_pause * 2 ** min(streak.pauses, _MOST_DOUBLINGS)
        streak.pauses += 1
        streak.until = time.time() + pause
        core.runs.spawn(self._restart_server(name), "agents-kit restart")
        warning = f"The tool {name} failed {streak.failures} times in a row and is withheld for {pause:g} s."
        logger.warning("%s", warning)
        data = {"tool": name, "retry_at": streak.until}
        return [Notified(kind="warning", text=f"{warning} Last: {streak.cause}", data=data)]

    def problems(self) -> list[Problem]:
        return [
            Problem(kind="broken_tool", tool=name, detail=it.cause, failures=it.failures, retry_at=it.until)
            for name, it in self._streaks.items()
            if self.withholds(name)
        ]

    async def restore(self, problem: Problem) -> RepairResult:
        """Offer a tool again at once, after restarting its server if it has one."""
        assert problem.tool
        if error := await self._restart_server(problem.tool):
            return RepairResult(problem=problem, outcome="skipped", detail=str(error))
        if streak := self._streaks.get(problem.tool):
            streak.until = 0
        return RepairResult(problem=problem, outcome="restored")

    async def _restart_server(self, name: str) -> KitError | None:
        for source in self._core.tools:
            if isinstance(source, Tool) or not (restart := getattr(source, "restart", None)):
                continue
            try:
                if await _may_offer(source, name):
                    await restart()
            except KitError as error:
                logger.warning("The server of the tool %s did not restart: %s", name, error)
                return error
        return None


async def _may_offer(toolset: ToolsetBackend, name: str) -> bool:
    try:
        return any(tool.name == name for tool in await toolset.list_tools())
    except KitError:  # A server that cannot even list its tools needs the restart.
        return True
