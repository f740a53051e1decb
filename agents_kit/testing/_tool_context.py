"""A `ToolContext` for calling a tool in a unit test, with no agent."""

import os
import uuid
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from _kit_core.tasks import CANCEL_GRACE
from _kit_core.threads import Threads
from agents_kit._calling.context import DetachedHost, ToolContext, answer_of
from agents_kit._values.conversations import NoticeKind
from agents_kit._values.decisions import Deny, Dismiss, Submit
from agents_kit._values.schemas import schema_of
from agents_kit._values.workspaces import Defaults, WorkspaceContext, WorkspaceInfo


class Notice(NamedTuple):
    kind: NoticeKind
    text: str
    data: dict[str, Any]


class ScriptedToolContext(ToolContext[Any]):
    """Give it to a tool in a test. It answers from a script, and keeps what the tool reports.

    Args:
        context: What a prompt would have been given as `context`.
        deps: What the agent's `deps` function would have given.
        user: The user of the conversation.
        answers: One for each `ask`, in order. `Dismiss()` declines a question.
        workspace: A name, or a whole `WorkspaceInfo`.
        root: The folder of the workspace of that name.
        idempotency_key: By default a new one, as for a new call.
    """

    _host: "_ScriptedHost"

    def __init__(
        self,
        *,
        context: Any = None,
        deps: Any = None,
        user: str | None = None,
        answers: Iterable[Any] = (),
        workspace: str | WorkspaceInfo = "test",
        root: str | os.PathLike[str] | None = None,
        idempotency_key: str | None = None,
    ) -> None:
        if isinstance(workspace, str):
            folders = WorkspaceContext(cwd=root)
            workspace = WorkspaceInfo(
                id=workspace, name=workspace, context=folders, defaults=Defaults(), revision=1
            )
        super().__init__(
            call_id="test-call",
            run_id="test-run",
            conversation_id="test-conversation",
            idempotency_key=idempotency_key or uuid.uuid4().hex,
            workspace=workspace,
            context=context,
            deps=deps,
            user=user,
            _host=_ScriptedHost(answers),
        )

    @property
    def updates(self) -> list[str]:
        """The texts that were given to `progress`."""
        return self._host.updates

    @property
    def notifications(self) -> list[Notice]:
        """The `kind`, `text` and `data` of each `notify`."""
        return self._host.notifications

    @property
    def questions(self) -> list[str]:
        """The questions that were given to `ask`."""
        return self._host.questions


class _ScriptedHost(DetachedHost):
    def __init__(self, answers: Iterable[Any]) -> None:
        super().__init__(_OneThreadPerCall(), "Test it with the scripted_agent fixture.")
        self.updates: list[str] = []
        self.notifications: list[Notice] = []
        self.questions: list[str] = []
        self._answers: list[Any] = [answers] if isinstance(answers, str) else list(answers)

    def progress(self, text: str) -> None:
        self.updates.append(str(text))

    async def notify(self, kind: NoticeKind, text: str, data: dict[str, Any]) -> None:
        self.notifications.append(Notice(kind, text, data))

    async def ask(self, question: str, schema: Any) -> Any:
        schema_of(schema)  # A run refuses a bad schema before it asks.
        self.questions.append(question)
        if not self._answers:
            raise AssertionError(f"The tool asked {question!r}, and no answer is left. Add one to answers=.")
        answer = self._answers.pop(0)
        if not isinstance(answer, Submit | Dismiss | Deny):
            answer = Submit(to_jsonable_python(answer))
        return answer_of(question, schema, answer)


class _OneThreadPerCall(Threads):
    """Nobody closes a test's context, so no thread may stay behind for the next call."""

    async def call(self, function: Callable[..., Any], *arguments: Any, label: str = "") -> Any:
        threads = Threads()
        try:
            return await threads.call(function, *arguments, label=label)
        finally:
            await threads.close(CANCEL_GRACE)
