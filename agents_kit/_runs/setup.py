"""What a run works with, looked up each time it starts or goes on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agents_kit._calling.tool import Tool, select
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.hooks import RunContext
from agents_kit._values.knowledge import KnowledgeScope
from agents_kit._values.prompts import RunSettings
from agents_kit._values.tool_selection import ToolSelection
from agents_kit._values.workspaces import Defaults, WorkspaceInfo

if TYPE_CHECKING:
    from agents_kit._core import Core


@dataclass(frozen=True)
class Setup:
    workspace: WorkspaceInfo
    conversation_id: str
    settings: RunSettings
    """The prompt's settings, filled in from its conversation, workspace and agent."""
    tools: Mapping[str, Tool]
    """The tools on offer."""

    @cached_property
    def context(self) -> Any:
        """The prompt's context: unpacked when it is first needed, and one object for all tools and hooks."""
        return self.settings.context

    def hook_context(self, run_id: str | None) -> RunContext:
        return RunContext(
            run_id=run_id,
            conversation_id=self.conversation_id,
            workspace=self.workspace,
            context=self.context,
        )


def make_setup(
    core: "Core",
    workspace: WorkspaceInfo,
    conversation: ConversationInfo,
    settings: RunSettings,
    tools: Mapping[str, Tool],
) -> Setup:
    levels = (settings, conversation.defaults, workspace.defaults, core.runtime.defaults)
    values: dict[str, Any] = {
        name: next((value for level in levels if (value := getattr(level, name)) is not None), None)
        for name in Defaults.model_fields
    }
    if values["instructions"] is None:
        values["instructions"] = core.config.instructions
    resolved = settings.model_copy(
        update={**values, "timeout": settings.timeout or core.config.prompt_timeout}
    )
    return Setup(
        workspace, conversation.id, resolved, select(tools, resolved.tool_selection or ToolSelection.AUTO)
    )


def knowledge_scopes(
    agent_id: str, workspace_id: str | None = None, conversation_id: str | None = None
) -> dict[KnowledgeScope, str]:
    """The scopes that are visible from an agent, workspace or conversation, narrowest first."""
    scopes: dict[KnowledgeScope, str | None] = {
        "conversation": conversation_id,
        "workspace": workspace_id,
        "agent": agent_id,
        "shared": "shared",
    }
    return {scope: id for scope, id in scopes.items() if id}
