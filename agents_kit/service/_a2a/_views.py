"""A run as one caller sees it in A2A's types."""

import json
from dataclasses import dataclass
from typing import Any

from a2a.helpers import new_data_part
from a2a.types import Artifact, Message, Part, Role, Task, TaskState, TaskStatus
from a2a.utils.constants import TERMINAL_TASK_STATES

from agents_kit._api.handle import runs_of
from agents_kit._runs.outlines import Outline
from agents_kit._values.a2a import Asking, Caveats, to_protobuf_json
from agents_kit._values.conversations import ConversationInfo
from agents_kit._values.decisions import Interaction
from agents_kit.service._access import Access
from agents_kit.service._answers import sources_of
from agents_kit.service._refusals import for_client
from agents_kit.service._sending import prompt_id
from agents_kit.service._waits import describe

CHANNEL = "a2a"
ANSWER = "answer"
"""The id of the artifact that holds it."""

_STATES = {
    "queued": TaskState.TASK_STATE_SUBMITTED,
    "running": TaskState.TASK_STATE_WORKING,
    "interrupted": TaskState.TASK_STATE_WORKING,
    "waiting": TaskState.TASK_STATE_WORKING,  # Unless it waits for this caller.
    "completed": TaskState.TASK_STATE_COMPLETED,
    "aborted": TaskState.TASK_STATE_CANCELED,
}


@dataclass(frozen=True)
class View:
    access: Access
    conversation: ConversationInfo
    outline: Outline

    @property
    def id(self) -> str:
        return task_id(self.conversation.id, self.outline.run_id)

    @property
    def context_id(self) -> str:
        """An id that a client chose names the conversation only for its user."""
        is_own = self.conversation.user == self.access.caller.user
        return (is_own and self._sent("thread")) or self.conversation.id

    @property
    def message_id(self) -> str:
        """That of the message which started the task."""
        return self._sent("message_id") or prompt_id(self.outline.run_id)

    @property
    def pending(self) -> list[Interaction]:
        return self.outline.response.pending if self.outline.response else []

    @property
    def asked(self) -> Interaction | None:
        """The caller is asked one thing at a time, so that "yes" has one meaning."""
        is_waiting = self.outline.status == "waiting"
        return next(filter(self.access.may_decide, self.pending), None) if is_waiting else None

    @property
    def state(self) -> TaskState:
        if self.asked:
            return TaskState.TASK_STATE_INPUT_REQUIRED
        return _STATES.get(self.outline.status, TaskState.TASK_STATE_FAILED)

    @property
    def has_ended(self) -> bool:
        return self.state in TERMINAL_TASK_STATES

    @property
    def rests(self) -> bool:
        return self.has_ended or self.asked is not None

    @property
    def updated_ns(self) -> int:
        """In whole milliseconds, which every client's timestamps can hold."""
        return int(self.outline.updated_at * 1000) * 1_000_000

    def task(self, remark: str = "") -> Task:
        """`remark` says why the caller is asked again."""
        status = TaskStatus(state=self.state, message=self._status_message(remark))
        status.timestamp.FromNanoseconds(self.updated_ns)
        return Task(
            id=self.id,
            context_id=self.context_id,
            status=status,
            artifacts=self._artifacts(),
            history=[self.message(self.message_id, Part(text=self.outline.prompt), role=Role.ROLE_USER)],
            metadata=self._caveats().model_dump(exclude_defaults=True) or None,
        )

    def message(self, id: str, *parts: Part, role: Role = Role.ROLE_AGENT) -> Message:
        return Message(message_id=id, task_id=self.id, context_id=self.context_id, role=role, parts=parts)

    def _sent(self, name: str) -> str:
        """What this protocol noted in the run's context."""
        context = self.outline.context
        is_ours = isinstance(context, dict) and context.get("channel") == CHANNEL
        return str(context.get(name) or "") if is_ours else ""

    def _status_message(self, remark: str) -> Message | None:
        if asked := self.asked:
            data = _data_part(
                asked.model_dump(include=set(Asking.model_fields)) | {"interaction_id": asked.id}
            )
            return self.message(asked.id, Part(text=f"{remark}\n{_in_words(asked)}".strip()), data)
        id = f"{self.outline.run_id}-{self.outline.status}"
        if self.has_ended and (error := self.outline.error):
            return self.message(id, Part(text=for_client(runs_of(self.access.agent), error).message))
        if self.outline.status == "waiting" and self.pending:
            return self.message(id, Part(text="The task waits for an approval that somebody else must give."))
        return None

    def _artifacts(self) -> list[Artifact]:
        if self.outline.status != "completed" or not (response := self.outline.response):
            return []
        artifacts = [answer_artifact(response.output)]
        if sources := sources_of(response):
            part = _data_part({"sources": sources})
            artifacts.append(Artifact(artifact_id="sources", name="sources", parts=[part]))
        return artifacts

    def _caveats(self) -> Caveats:
        calls = self.outline.response.unknown_outcomes if self.outline.response else []
        return Caveats(
            may_resume=self.outline.status == "failed", unknown_outcomes=[call.name for call in calls] or None
        )


def task_id(conversation_id: str, run_id: str) -> str:
    """It holds both, so that any server finds the run with no index."""
    return f"{conversation_id}.{run_id}"


def answer_artifact(text: str) -> Artifact:
    return Artifact(artifact_id=ANSWER, name=ANSWER, parts=[Part(text=text)])


def _data_part(data: dict[str, Any]) -> Part:
    return new_data_part(to_protobuf_json(data), "application/json")


def _in_words(asked: Interaction) -> str:
    lines = [describe(asked)]
    if asked.kind == "approval":
        lines.append(f'Reply "approve {asked.id}" or "deny {asked.id}".')
    elif asked.response_schema:
        lines.append(f"Reply with an answer that meets this JSON Schema: {json.dumps(asked.response_schema)}")
    return "\n".join(lines)
