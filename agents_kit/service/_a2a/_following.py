"""Following a task until it ends or needs its caller, as A2A's stream events."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from a2a.types import (
    Artifact,
    Part,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)

from agents_kit._values.runs import error_of
from agents_kit.events import Event, MessageEnd, Retry, RunFailed, RunStart, TextDelta
from agents_kit.service._a2a._tasks import RunTask
from agents_kit.service._a2a._views import ANSWER, View, answer_artifact
from agents_kit.service._answers import answer_events, last_of
from providers_kit import AssistantMessage

Update = TaskArtifactUpdateEvent | TaskStatusUpdateEvent


async def until_rest(task: RunTask, view: View) -> View:
    while not view.rests:
        await last_of(_run_events(task, view))
        view = await task.show()
    return view


async def updates_of(task: RunTask, view: View) -> AsyncGenerator[Update, None]:
    """What follows a view that does not rest."""
    updates = _Updates(view)
    while not view.rests:
        for update in updates.for_paused(view.outline.paused_text):
            yield update
        async with aclosing(_run_events(task, view)) as events:
            async for event in events:
                for update in updates.for_event(event):
                    yield update
        view = await task.show()
    for update in updates.for_rest(view.task()):
        yield update


async def _run_events(task: RunTask, view: View) -> AsyncGenerator[Event, None]:
    """From the start of the reply under way. A fault of this server, as against one of the run, is raised."""
    after = view.outline.reply_position
    # Since `stops_for` takes only this run's interactions, `supersedes` passes no run but a failed one.
    events = answer_events(
        task.conversation, task.run_id, after=after, stops_for=task.stops_for, supersedes=True
    )
    async with aclosing(events):
        async for event in events:
            if isinstance(event, RunFailed) and event.position is None and event.status != "aborted":
                raise error_of(event.error)
            yield event


class _Updates:
    """Keeps the client's `answer` artifact equal to the reply under way."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._sent: list[str] = []

    def for_paused(self, text: str) -> Iterator[Update]:
        """The events start after the stored pieces of a paused reply, so their text comes first."""
        if text:
            self._sent = [text]
            yield self._artifact(answer_artifact(text))

    def for_event(self, event: Event) -> Iterator[Update]:
        match event:
            case RunStart():
                yield self._status(TaskStatus(state=TaskState.TASK_STATE_WORKING))
            case TextDelta() if event.text:
                yield self._artifact(answer_artifact(event.text), append=bool(self._sent))
                self._sent.append(event.text)
            case Retry():
                yield from self._take_back()
            case MessageEnd(message=AssistantMessage() as reply) if reply.tool_calls and reply.text:
                yield from self._take_back()  # What comes before a tool call is a remark, not the answer.
                remark = self._view.message(f"{event.run_id}-{event.position}", Part(text=reply.text))
                yield self._status(TaskStatus(state=TaskState.TASK_STATE_WORKING, message=remark))
            case MessageEnd() if event.message.role == "user":  # A follow-up, which gets a new answer.
                yield from self._take_back()

    def for_rest(self, task: Task) -> Iterator[Update]:
        if not task.artifacts:
            yield from self._take_back()
        for artifact in task.artifacts:
            if (
                artifact.artifact_id == ANSWER
                and self._sent
                and "".join(self._sent) == artifact.parts[0].text
            ):
                yield self._artifact(answer_artifact(""), append=True, is_last=True)
            else:
                yield self._artifact(artifact, is_last=True)
        last = self._status(task.status)
        if task.HasField("metadata"):
            last.metadata.CopyFrom(task.metadata)
        yield last

    def _take_back(self) -> Iterator[Update]:
        if self._sent:
            self._sent = []
            yield self._artifact(answer_artifact(""))

    def _artifact(self, artifact: Artifact, *, append: bool = False, is_last: bool = False) -> Update:
        return TaskArtifactUpdateEvent(
            task_id=self._view.id,
            context_id=self._view.context_id,
            artifact=artifact,
            append=append,
            last_chunk=is_last,
        )

    def _status(self, status: TaskStatus) -> TaskStatusUpdateEvent:
        return TaskStatusUpdateEvent(task_id=self._view.id, context_id=self._view.context_id, status=status)
