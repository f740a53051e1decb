"""What a run works with: its settings, tools and instructions, as the agent or as one of its specialists."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from _kit_core.errors import InvalidConfigError
from agents_kit._calling.stand_ins import stand_ins
from agents_kit._calling.tool import Specialist, Tool, select, specialist_of
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.policy import RunContext
from agents_kit._values.prompts import RunSettings
from agents_kit._values.workspaces import Defaults, ToolSelection, WorkspaceInfo
from agents_kit.config import AgentConfig


@dataclass(frozen=True)
class Setup:
    """It is looked up each time that a run starts or goes on."""

    workspace: WorkspaceInfo
    conversation_id: str
    user: str | None
    settings: RunSettings
    """The prompt's settings, filled in from its conversation, workspace and agent."""
    tools: Mapping[str, Tool]
    """The tools on offer."""
    available: Mapping[str, Tool]
    """All of the agent's."""
    agent: str | None = None
    """The specialist that this is for."""
    deps: Any = field(default=None, repr=False)

    @cached_property
    def context(self) -> Any:
        """The prompt's context: unpacked when it is first needed, and one object for all tools and hooks."""
        return self.settings.context

    @property
    def instructions(self) -> str | None:
        return _joined(self.settings.instructions, self.settings.extra_instructions)

    def hook_context(self, run_id: str | None) -> RunContext:
        return RunContext(
            run_id=run_id,
            conversation_id=self.conversation_id,
            workspace=self.workspace,
            context=self.context,
            user=self.user,
            deps=self.deps,
        )

    def with_settings(self, **changes: Any) -> "Setup":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def specialist(self, name: str) -> Specialist | None:
        """One that the tools on offer lead to, also through others. Turning tools off dismisses nobody."""
        seen: set[str] = set()
        tools = list((self.available if self._is_toolless else self.tools).values())
        for specialist in filter(None, map(specialist_of, tools)):
            if specialist.name == name:
                return specialist
            if specialist.name not in seen:
                seen.add(specialist.name)
                tools += self._tools_of(specialist).values()
        return None

    def handed_to(self, name: str) -> "Setup":
        if not (specialist := self.specialist(name)):
            raise InvalidConfigError(
                f"The run was handed to {name!r}, which this agent lacks.",
                "Open the agent with that handoff_tool, or abort() the run.",
            )
        tools = {} if self._is_toolless else self._tools_of(specialist)
        return replace(self, agent=specialist.name, tools=tools).with_settings(
            instructions=specialist.instructions, model=specialist.model or self.settings.model
        )

    @property
    def _is_toolless(self) -> bool:
        return self.settings.tool_selection is not None and self.settings.tool_selection.mode == "none"

    def _tools_of(self, specialist: Specialist) -> dict[str, Tool]:
        borrowed = {name: self.available[name] for name in specialist.borrowed if name in self.available}
        return {**borrowed, **specialist.tools}


def make_setup(
    config: AgentConfig,
    agent_defaults: Defaults,
    workspace: WorkspaceInfo,
    conversation: ConversationInfo,
    settings: RunSettings,
    tools: Mapping[str, Tool],
) -> Setup:
    levels = (settings, conversation.defaults, workspace.defaults, agent_defaults)
    values: dict[str, Any] = {
        name: next((value for level in levels if (value := getattr(level, name)) is not None), None)
        for name in Defaults.model_fields
    }
    values["extra_instructions"] = _joined(*(level.extra_instructions for level in reversed(levels)))
    if values["instructions"] is None and not callable(config.instructions):
        values["instructions"] = config.instructions
    resolved = settings.model_copy(update={**values, "timeout": settings.timeout or config.prompt_timeout})
    if settings.serving and not settings.serving.all_real:
        tools = stand_ins(tools, settings.serving)
    offered = select(tools, resolved.tool_selection or ToolSelection.AUTO)
    return Setup(workspace, conversation.id, conversation.user, resolved, offered, tools)


def _joined(*texts: str | None) -> str | None:
    return "\n\n".join(filter(None, texts)) or None
