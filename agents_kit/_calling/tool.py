"""A tool, a source of tools, and which tools are on offer and may be called."""

import copy
import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

from _kit_core.errors import InvalidConfigError, InvalidInputError, KitError
from _kit_core.values import well_formed
from agents_kit._calling.context import ToolContext
from agents_kit._values.policy import Action, Rule, Verdict, judge
from agents_kit._values.runs import Problem, RepairResult
from agents_kit._values.tool_results import ToolError, ToolFault, ToolResult
from agents_kit._values.workspaces import ToolSelection, WorkspaceInfo
from agents_kit.config import CustomToolApproval, RepairConfig
from agents_kit.journal._records import Notified
from providers_kit import Text, ToolSpec

BY_DEFAULT = "default"
"""Who gave a verdict that no rule did."""
Approval = bool | Callable[[WorkspaceInfo], bool] | Callable[[WorkspaceInfo, dict[str, Any]], bool]


@dataclass(frozen=True, kw_only=True)
class Specialist:
    """Who takes over a conversation in a hand-off, or carries out a delegated task."""

    name: str
    instructions: str
    model: str | None
    tools: "Mapping[str, Tool]"
    borrowed: Sequence[str]
    """The names of those of the agent's tools that it also has."""


@dataclass(frozen=True, kw_only=True)
class Tool:
    """Something that a model can call. `@tool` makes one from a function."""

    spec: ToolSpec
    """The name, description and schema of arguments that the model sees."""
    run: Callable[[dict[str, Any], ToolContext[Any]], Awaitable[ToolResult]]
    """Does the work, given arguments that were coerced to the schema and have passed `check`."""
    check: Callable[[dict[str, Any]], object] | None = None
    """Raises `ToolError` for bad arguments. With `None`, they only have to meet the schema."""
    approval: Approval = False
    """Whether a call waits for approval.

    A function of `(workspace)` or `(workspace, arguments)` may decide.
    """
    idempotent: bool = False
    """Whether a call that a crash cut short may run again, with the same `ToolContext.idempotency_key`."""
    timeout: float | None = None
    """Seconds after which a call is given up, with its outcome unknown. `None` sets no limit."""
    sequential: bool = False
    """Whether a call runs alone: after the reply's earlier calls, and before its later ones."""
    tags: frozenset[str] = frozenset()
    """Labels for policy rules to match."""
    instructions: str = ""
    """Added to the system prompt whenever the tool is on offer."""
    path_argument: str | None = None
    """The argument that names a file. On Windows too, hooks, rules and approvers see it with `/`."""
    _specialist: Specialist | None = field(default=None, repr=False)
    _delegate: Specialist | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        """What the model calls it, as in `spec`."""
        return self.spec.name


def specialist_of(tool: Tool) -> Specialist | None:
    """Whom a `handoff_tool` hands the conversation to. `None` for any other tool."""
    return tool._specialist  # noqa: SLF001


def delegate_of(tool: Tool) -> Specialist | None:
    """Whom a `delegate_tool` gives its task to. `None` for any other tool."""
    return tool._delegate  # noqa: SLF001


def with_specialist(tool: Tool, specialist: Specialist) -> Tool:
    return replace(tool, _specialist=specialist)


def with_delegate(tool: Tool, delegate: Specialist) -> Tool:
    return replace(tool, _delegate=delegate)


@dataclass(frozen=True, kw_only=True)
class VendorTool(Tool):
    """One that the model's vendor runs, as `spec.hosted` says, or a stand-in for such a tool."""


@dataclass(frozen=True)
class Permissions:
    """What the policy, and then the approval mode, say of the calls that are made in one place."""

    workspace: WorkspaceInfo
    context: Callable[[], Any] = lambda: None
    rules: Sequence[Rule] = ()
    mode: CustomToolApproval = CustomToolApproval.PER_TOOL
    user: str | None = None

    def verdict(self, tool: Tool, arguments: dict[str, Any]) -> Verdict:
        if self.rules:
            action = Action(
                kind="tool",
                name=tool.name,
                workspace=self.workspace,
                context=self.context(),
                user=self.user,
                tags=tool.tags,
                arguments=arguments,
            )
            if verdict := judge(self.rules, action):
                return verdict
        if self.mode is CustomToolApproval.DENY:
            return Verdict("deny", BY_DEFAULT, "this agent runs no tools")
        if self.mode is not CustomToolApproval.PER_TOOL:
            return Verdict("escalate" if self.mode is CustomToolApproval.INTERACTION else "allow", BY_DEFAULT)
        try:
            asks = needs_approval(tool.approval, self.workspace, arguments)
        except (
            Exception
        ) as error:  # The model chose the arguments, so it must not get past a person this way.
            return Verdict("escalate", BY_DEFAULT, f"Its approval function raised {type(error).__name__}.")
        return Verdict("escalate" if asks else "allow", BY_DEFAULT)


def needs_approval(approval: Any, workspace: WorkspaceInfo, arguments: dict[str, Any]) -> bool:
    if not callable(approval):
        return bool(approval)
    try:
        inspect.signature(approval).bind(workspace)
    except TypeError:
        return bool(approval(workspace, copy.deepcopy(arguments)))
    except ValueError:
        pass  # It shows no signature, as with `operator.attrgetter`.
    return bool(approval(workspace))


@runtime_checkable
class ToolsetBackend(Protocol):
    """A source of tools that has something to start and stop. Making one does no I/O."""

    async def list_tools(self) -> Sequence[Tool]:
        """The tools on offer, with unique names. It is asked before every run, so cache what is costly."""

    async def close(self) -> None:
        """End whatever the toolset started. Any task may call it, and closing again does nothing."""


async def list_tools(sources: Sequence[Tool | ToolsetBackend]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for source in sources:
        for item in [source] if isinstance(source, Tool) else await source.list_tools():
            add_tool(tools, item)
    return tools


def every_tool(tools: Mapping[str, Tool], *, with_delegates: bool = False) -> Iterator[Tool]:
    """These tools, and those of the specialists that they lead to."""
    for item in tools.values():
        yield item
        if helper := specialist_of(item) or (delegate_of(item) if with_delegates else None):
            yield from every_tool(helper.tools, with_delegates=with_delegates)


def add_tool(tools: dict[str, Tool], item: Tool) -> None:
    if tools.setdefault(item.name, item) is not item:
        raise InvalidConfigError(
            f"Two tools are named {item.name!r}.", "Rename or prefix one, as with tool(it, name=...)."
        )


def select(tools: Mapping[str, Tool], selection: ToolSelection) -> dict[str, Tool]:
    if selection.mode == "none":
        return {}
    if missing := [name for name in selection.names or () if name not in tools]:
        raise InvalidInputError(
            f"The tool selection names {missing[0]!r}, which this agent lacks.",
            f"It has: {', '.join(tools) or 'none'}.",
        )
    if selection.mode == "required" and not tools:
        raise InvalidInputError("A tool call is required, but the agent has no tools.", "Give it some.")
    return {name: item for name, item in tools.items() if selection.names is None or name in selection.names}


_MOST_DOUBLINGS = 6

logger = logging.getLogger("agents_kit")


@dataclass
class _Streak:
    failures: int = 0
    pauses: int = 0
    until: float = 0
    cause: str = ""


class ToolHealth:
    """Withholds a tool that keeps failing. Each process judges for itself: the fault is often its own."""

    def __init__(
        self,
        sources: Sequence[Tool | ToolsetBackend],
        config: RepairConfig,
        redact: Callable[[str], str],
        spawn: Callable[[Coroutine[Any, Any, Any], str], object],
    ) -> None:
        self._sources, self._config, self._redact, self._spawn = sources, config, redact, spawn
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
        streak = self._streaks.setdefault(name, _Streak())
        text = " ".join(part.text for part in result.content if isinstance(part, Text))
        streak.failures += 1
        streak.cause = well_formed(self._redact(text)[:500])
        limit = self._config.max_tool_failures
        if limit is None or streak.failures < limit or self.withholds(name):
            return []
        pause = self._config.tool_pause * 2 ** min(streak.pauses, _MOST_DOUBLINGS)
        streak.pauses += 1
        streak.until = time.time() + pause
        self._spawn(self._restart_server(name), "agents-kit restart")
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
        for source in self._sources:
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
