"""The essentials of the three handles, for code that takes an agent and for the fakes that test it."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol, runtime_checkable

from agents_kit._store.agent_store import AgentInfo
from agents_kit._values.conversations import ConversationInfo, FileRead, NewConversation, Notification
from agents_kit._values.decisions import Decision
from agents_kit._values.knowledge import IngestReport, KnowledgeSource
from agents_kit._values.prompts import PromptRequest
from agents_kit._values.runs import PromptResponse
from agents_kit._values.workspaces import (
    DeleteWorkspaceRequest,
    NewWorkspace,
    UpdateWorkspaceRequest,
    WorkspaceInfo,
    WorkspaceUpdateReadiness,
)
from agents_kit.events import Event
from providers_kit import ModelInfo, ToolSpec


class _Backend(Protocol):
    @property
    def id(self) -> str:
        """Identifies the agent, workspace or conversation in its store."""

    async def ingest_knowledge(self, sources: list[KnowledgeSource], /) -> IngestReport:
        """Make the default collection hold exactly these sources."""


@runtime_checkable
class ConversationBackend(_Backend, Protocol):
    """The core of `Conversation`, as a type for code that takes a real one or a fake.

    The methods of `Conversation` state the full contracts.
    """

    async def info(self) -> ConversationInfo:
        """The conversation as it is stored now."""

    async def prompt(self, request: PromptRequest, /) -> PromptResponse:
        """Run a prompt until it completes or waits for a decision."""

    def prompt_stream(self, request: PromptRequest, /) -> AsyncIterator[Event]:
        """Run a prompt and yield its events."""

    async def abort(self) -> None:
        """End the unfinished run for good."""

    async def read_file(self, path: str | Path, /) -> FileRead:
        """Read a file within the workspace's roots."""

    def notification_stream(self) -> AsyncIterator[Notification]:
        """Yield the stored notifications, and then new ones."""

    async def resolve_notification(self, id: str, decision: Decision, /) -> None:
        """Record a decision on the interaction with this id."""

    async def close(self) -> None:
        """Close this handle, and delete nothing."""


@runtime_checkable
class WorkspaceBackend(_Backend, Protocol):
    """The core of `Workspace`, as a type for code that takes a real one or a fake.

    The methods of `Workspace` state the full contracts.
    """

    async def info(self) -> WorkspaceInfo:
        """The workspace as it is stored now."""

    async def new_conversation(self, request: NewConversation, /) -> ConversationBackend:
        """Create a conversation whose name is not yet taken."""

    async def list_conversations(self) -> list[ConversationInfo]:
        """List the conversations, oldest first."""

    async def conversation_info(self, id: str, /) -> ConversationInfo:
        """The stored settings of the conversation with this id."""

    async def get_conversation(self, id: str, /) -> ConversationBackend:
        """A handle on the conversation with this id."""

    async def list_tools(self) -> list[ToolSpec]:
        """The tools that a prompt here can select from."""

    async def close(self) -> None:
        """Close this handle, and delete nothing."""


@runtime_checkable
class AgentBackend(_Backend, Protocol):
    """The core of `Agent`, as a type for code that takes a real one or a fake.

    The methods of `Agent` state the full contracts.
    """

    async def info(self) -> AgentInfo:
        """The agent as it is stored."""

    async def new_workspace(self, request: NewWorkspace, /) -> WorkspaceBackend:
        """Create a workspace whose name is not yet taken."""

    async def list_workspaces(self) -> list[WorkspaceInfo]:
        """List the workspaces, oldest first."""

    async def workspace_info(self, id: str, /) -> WorkspaceInfo:
        """The stored settings of the workspace with this id."""

    async def get_workspace(self, id: str, /) -> WorkspaceBackend:
        """A handle on the workspace with this id."""

    async def check_workspace_update(self, request: UpdateWorkspaceRequest, /) -> WorkspaceUpdateReadiness:
        """Find out whether `update_workspace` would succeed, without writing."""

    async def update_workspace(self, request: UpdateWorkspaceRequest, /) -> WorkspaceInfo:
        """Change an idle workspace that is at the expected revision."""

    async def delete_workspace(self, request: DeleteWorkspaceRequest, /) -> object:
        """Delete an idle workspace that is at the expected revision."""

    async def list_models(self) -> list[ModelInfo]:
        """The models that a prompt can select."""

    async def shutdown(self) -> object:
        """Let running work finish, and close every backend."""
