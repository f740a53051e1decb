"""What the other agent sends: as a task, as a question for the user, and as a result for the model."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from a2a.helpers import get_data_parts, new_data_part
from a2a.types import Artifact, Part, Role, StreamResponse, Task, TaskState, TaskStatus
from google.protobuf.json_format import MessageToDict

from _kit_core.errors import InvalidInputError
from _kit_core.values import digest
from agents_kit._values.a2a import Asking, Caveats, Reply, from_protobuf_json, to_protobuf_json
from agents_kit._values.credentials import redacted_json
from agents_kit._values.decisions import Allow, Decision, Deny, Submit
from agents_kit._values.schemas import schema_of
from agents_kit._values.tool_results import ToolResult, error_result, result_of, unknown_outcome
from agents_kit.tools._remote import answer_result

Redact = Callable[[str], str]

_LONGEST_ANSWER = 100_000
_LONGEST_QUESTION = 20_000


class Assembly:
    """A task as the events so far describe it. A plain message counts as a task that is completed."""

    def __init__(self) -> None:
        self.task = Task()
        self._artifacts: dict[str, Artifact] = {}

    def add(self, event: StreamResponse) -> None:
        task = self.task
        match event.WhichOneof("payload"):
            case "task":
                task.CopyFrom(event.task)
                self._artifacts = {artifact.artifact_id: artifact for artifact in task.artifacts}
            case "message":
                task.status.CopyFrom(TaskStatus(state=TaskState.TASK_STATE_COMPLETED, message=event.message))
            case "status_update":
                task.id, task.context_id = event.status_update.task_id, event.status_update.context_id
                task.status.CopyFrom(event.status_update.status)
                task.metadata.MergeFrom(event.status_update.metadata)
            case "artifact_update":
                task.id, task.context_id = event.artifact_update.task_id, event.artifact_update.context_id
                self._add_artifact(event.artifact_update.artifact, event.artifact_update.append)

    def _add_artifact(self, artifact: Artifact, appends: bool) -> None:
        if artifact.artifact_id not in self._artifacts:
            self._artifacts[artifact.artifact_id] = self.task.artifacts.add()
        known = self._artifacts[artifact.artifact_id]
        if appends:
            known.MergeFrom(artifact)
        else:
            known.CopyFrom(artifact)


class Question(NamedTuple):
    key: str
    """The same for as long as the task asks the same thing."""
    fields: dict[str, Any]
    """Those of the interaction for the user."""
    interaction_id: str | None = None
    """Set if an agents-kit agent asks. A reply that names it decides nothing else, so it can be repeated."""

    def reply_with(self, decision: Decision) -> Part | None:
        """`None` if the user declined, and the other agent has no way to be told so."""
        if self.interaction_id is None:
            return Part(text=str(decision.content)) if isinstance(decision, Submit) else None
        fields: dict[str, Any] = {"approved": isinstance(decision, Allow)}
        if isinstance(decision, Submit):
            fields = {"answer": to_protobuf_json(decision.content)}
        elif isinstance(decision, Deny):
            fields["reason"] = decision.reason
        reply = Reply(interaction_id=self.interaction_id, **fields)
        return new_data_part(reply.model_dump(exclude_unset=True))


def question_of(task: Task, name: str, redact: Redact) -> Question:
    """It is asked in the name of this tool, so that no remembered approval can reach a tool of ours."""
    parts = _last_words(task)
    for data in get_data_parts(parts):
        with suppress(InvalidInputError, ValueError):
            asking = Asking.model_validate(redacted_json(from_protobuf_json(data), redact))
            fields = {
                "kind": asking.kind,
                "title": _cut(f"The agent behind {name} asks: {asking.title}", _LONGEST_QUESTION),
                "tool": name,
                "arguments": {"tool": asking.tool, "arguments": asking.arguments},
                "response_schema": asking.response_schema and schema_of(asking.response_schema),
            }
            return Question(
                digest(json.dumps([asking.interaction_id, fields])), fields, asking.interaction_id
            )
    text = _cut(redact(_text_of(parts)), _LONGEST_QUESTION) or "It needs more input."
    title = f"The agent behind {name} asks: {text}"
    fields = {"kind": "question", "title": title, "tool": name, "response_schema": {"type": "string"}}
    return Question(digest(title), fields)


def result_for(task: Task, redact: Redact) -> ToolResult:
    """That of a task which has ended, or which waits for a login that a tool cannot give."""
    made = "\n\n".join(filter(None, (_text_of(artifact.parts) for artifact in task.artifacts)))
    is_completed = task.status.state == TaskState.TASK_STATE_COMPLETED
    said = _text_of(_last_words(task) if is_completed and not made else task.status.message.parts)
    text = _cut(redact("\n\n".join(dict.fromkeys(filter(None, (made, said))))), _LONGEST_ANSWER)
    caveats = _caveats_of(task)
    if caveats.may_resume:
        return unknown_outcome(f"the other agent stopped on a fault, and may yet go on ({text})")
    if not is_completed:
        state = TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()
        text = f"The other agent did not finish ({state}). {text}".strip()
    if caveats.unknown_outcomes:
        names = _cut(redact(", ".join(caveats.unknown_outcomes)), _LONGEST_QUESTION)
        return answer_result(text, [names])
    return (
        result_of(text or "The other agent finished, and said nothing.")
        if is_completed
        else error_result(text)
    )


def _last_words(task: Task) -> list[Part]:
    """Some agents leave the status without a message, and keep theirs in the history."""
    said = [message for message in task.history if message.role == Role.ROLE_AGENT]
    return list(task.status.message.parts or (said[-1].parts if said else ()))


def _text_of(parts: Iterable[Part]) -> str:
    """Texts are joined as they are, since a stream cuts them anywhere. No file is fetched."""
    pieces = []
    for part in parts:
        match part.WhichOneof("content"):
            case "text":
                pieces.append(part.text)
            case "data":
                data = from_protobuf_json(MessageToDict(part.data))
                pieces.append(f"\n{json.dumps(data, ensure_ascii=False)}\n")
            case "raw" if part.media_type.startswith(("text/", "application/json")):
                pieces.append(f"\n{part.raw.decode(errors='replace')}\n")
            case "raw":
                pieces.append(f"\n[A file of {len(part.raw):,} bytes is left out: {part.filename}]\n")
            case "url":
                pieces.append(f"\n[A file is at {part.url}]\n")
    return "".join(pieces).strip()


def _caveats_of(task: Task) -> Caveats:
    try:
        return Caveats.model_validate(MessageToDict(task.metadata))
    except (InvalidInputError, ValueError):
        return Caveats()


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}\n[Cut after {limit:,} characters.]"
