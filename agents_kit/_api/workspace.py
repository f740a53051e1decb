"""The workspace handle."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import MINYEAR, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, TypeVarTuple, Unpack

from _kit_core.errors import ConflictError, InvalidInputError, NotFoundError
from _kit_core.lazy import LazyModule
from _kit_core.values import digest
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import Handle, on_any_loop, request_of
from agents_kit._api.job import Job
from agents_kit._calling.tool import list_tools
from agents_kit._store.belongings import Approvals
from agents_kit._store.documents import load_conversation
from agents_kit._store.erasing import ErasureReport
from agents_kit._store.journal import Journal
from agents_kit._values.conversations import ConversationInfo, NewConversation
from agents_kit._values.decisions import RememberedApproval
from agents_kit._values.prompts import DefaultsFields
from agents_kit._values.runs import T
from agents_kit._values.workspaces import MAX_NAME_LENGTH, Budget, Defaults, WorkspaceInfo
from providers_kit import Message, ToolSpec, Usage

if TYPE_CHECKING:
    from agents_kit import workflows
    from agents_kit._store.routines import RoutineStore
    from agents_kit._values import routines
    from agents_kit.workflows._jobs import Jobs
else:
    routines, workflows = LazyModule("agents_kit._values.routines"), LazyModule("agents_kit.workflows")

Args = TypeVarTuple("Args")


class ConversationFields(DefaultsFields, total=False):
    """The fields of `NewConversation`, as keywords."""

    title: str | None
    defaults: Defaults | None
    user: str | None


@on_any_loop
class Workspace(Handle):
    """Files, knowledge, conversations and jobs that belong together. It always sees the current revision."""

    async def info(self) -> WorkspaceInfo:
        """The workspace's name, folders, defaults and revision, as they are stored now."""
        return await self._runs.store.workspaces.load(self.id)

    async def conversation(
        self, name: str, *, user: str | None = None, **defaults: Unpack[DefaultsFields]
    ) -> Conversation:
        """Get the conversation with this name, or create it.

        Args:
            user: Whom it belongs to. With `None`, a new one has no user, and an existing one may be anyone's.
            **defaults: The fields of `Defaults`, such as `instructions` and `model`.

        Raises:
            ConflictError: It exists and is not this user's, or is stored with other defaults than those
                given.
        """
        wanted = Defaults(**defaults)
        journal = await self._runs.store.journal_named(self.id, name, user, wanted)
        if defaults:
            _require_defaults(await self.conversation_info(journal.id), wanted)
        return await self._handle(journal)

    async def find_conversation(self, name: str, *, user: str | None = None) -> Conversation | None:
        """The conversation with this name, or `None` if there is none. This creates nothing.

        With `user`, one that is not theirs raises `ConflictError`.
        """
        journal = await self._runs.store.find_journal(self.id, name, user)
        return await self._handle(journal) if journal else None

    async def new_conversation(
        self,
        name: str | NewConversation | None = None,
        *,
        messages: Iterable[Message | Mapping[str, Any] | str] | None = None,
        **fields: Unpack[ConversationFields],
    ) -> Conversation:
        """Create a conversation.

        Args:
            name: Its name, or a whole request. Without one, its id is its name.
            messages: A history to start from, as `history` or `export("jsonl")` gives it, or as dicts.
            **fields: Those of `NewConversation`, such as `user`, `title` and `instructions`.

        Raises:
            ConflictError: The name is taken.
            InvalidInputError: `messages` is not a valid history, or `check_input` blocked a part of it.
        """
        runs, request = self._runs, request_of(NewConversation, name, fields, "name")
        if messages is None:
            return await self._handle(await runs.store.new_conversation(self.id, request))
        from agents_kit._runs.importing import from_history

        return await self._handle(await from_history(runs.env, runs.store, self.id, request, messages))

    async def get_conversation(self, id: str) -> Conversation:
        """The conversation with this id. Raises `NotFoundError` if the workspace has none."""
        return await self._handle(await self._runs.store.journal(self.id, id))

    async def conversation_info(self, id: str) -> ConversationInfo:
        """The stored settings of the conversation with this id, or `NotFoundError` if there is none."""
        return (await load_conversation(self._runs.store.state, self.id, id)).value

    async def list_conversations(
        self, *, user: str | None = None, limit: int | None = None, after: str | None = None
    ) -> list[ConversationInfo]:
        """List the conversations, or only those of `user`, oldest first.

        To page, pass a `limit`, and the last id seen as `after`.
        """
        await self.info()
        if user is not None:
            return await self._runs.store.users.conversations(
                self.id, _checked_user(user), after=after, limit=limit
            )
        return await self._runs.store.conversations(self.id, after=after, limit=limit)

    async def delete_conversation(self, id: str) -> ErasureReport:
        """Delete the conversation with this id, and erase its text and knowledge. Its forks live on.

        Raises:
            BusyError: It has a run that is in progress or waits for a decision.
        """
        runs = self._runs
        await runs.store.discard_conversation(self.id, id, runs.supervisor.require_rest)
        return await runs.erase(id)

    async def start_workflow(
        self,
        function: "Callable[[workflows.Flow, *Args], Awaitable[T]]",
        /,
        *args: *Args,
        name: str | None = None,
    ) -> Job[T]:
        """Start a job, or attach to the one with this name and resume it. This does not wait for it.

        Args:
            function: A `@workflow` function.
            *args: Its arguments after the `Flow`. They are stored as JSON.
            name: Unique in the workspace. Without one, each call starts a new job.

        Raises:
            ConflictError: The job with this name has other arguments, or another workflow.
        """
        await self.info()
        return Job(self._target, await self._jobs.start(self.id, function, args, name))

    async def get_job(self, name: str) -> Job:
        """The job with this name or id, or `NotFoundError` if there is none. This starts nothing."""
        await self.info()
        return Job(self._target, (await self._jobs.store.named(self.id, name)).head)

    async def list_jobs(
        self, *, limit: int | None = None, after: str | None = None
    ) -> "list[workflows.JobInfo]":
        """List the jobs, oldest first, without their steps and results.

        To page, pass a `limit`, and the last id seen as `after`.
        """
        from agents_kit.workflows._reading import list_jobs

        await self.info()
        return await list_jobs(self._jobs, self.id, after, limit)

    async def delete_job(self, name: str) -> ErasureReport:
        """Cancel a job unless it has ended, and erase it with the conversations that it made for itself."""
        from agents_kit.workflows._following import delete_job

        return await delete_job(self._jobs, self.id, name, self._target.require_open)

    async def erase_user(self, user: str) -> ErasureReport:
        """Abort a user's runs, and delete their conversations, queued messages, knowledge and approvals."""
        await self.info()
        return await self._runs.erase_user(self.id, _checked_user(user))

    async def set_budget(
        self, *, usd: Decimal | float | None, per: Literal["day", "month"] = "month"
    ) -> None:
        """Refuse model calls once this much is spent in a day or month, in UTC. `usd=None` lifts the budget.

        It replaces the former budget, counts what was spent before it was set, and shows in `info()`.
        """
        await self._runs.store.spending.set_budget(self.id, None if usd is None else Budget(usd=usd, per=per))

    async def spend(self, since: datetime | float | None = None, user: str | None = None) -> Usage:
        """The tokens and cost of the model calls made here, those of deleted conversations included.

        Args:
            since: Count only the calls from this time on: a `datetime`, or seconds since the epoch.
            user: Count only the calls in this user's conversations.
        """
        start, user = _seconds(since), None if user is None else _checked_user(user)
        await self.info()
        return await self._runs.store.spending.total(self.id, start, user)

    async def list_tools(self) -> list[ToolSpec]:
        """The tools that a prompt here can select from."""
        await self.info()
        return [tool.spec for tool in (await list_tools(self._runs.env.tools)).values()]

    async def list_approvals(self) -> list[RememberedApproval]:
        """The approvals that are remembered for the whole workspace."""
        return await Approvals(self._runs.store.state, await self.info()).all()

    async def revoke_approval(self, tool: str) -> None:
        """Make a tool ask again here, forgetting each approval that `list_approvals` shows for it."""
        await Approvals(self._runs.store.state, await self.info()).revoke(tool)

    async def add_routine(
        self,
        name: str,
        *,
        trigger: "routines.Trigger",
        action: "routines.RoutineAction",
        conversation: str | None = None,
        cooldown: float = 0,
        overlap: "routines.Overlap | None" = None,
        missed: "routines.Missed" = "once",
    ) -> "routines.RoutineInfo":
        """Store a routine for workers to run, or update the one with this name.

        Args:
            trigger: When it is due: a `Cron`, an `Interval` or an `Event`.
            action: What it does: a `Prompt`, a `SendMessage`, a `Heartbeat` or a `StartWorkflow`.
            conversation: The name of the conversation that it acts in. By default `routine:NAME`.
            cooldown: Seconds after a firing in which further ones are skipped.
            overlap: What to do while its previous run has not ended. By default schedules skip, and events
                queue.
            missed: Whether the due times that no worker saw fire once between them, or not at all.
        """
        from agents_kit._values.routines import Event, RoutineInfo

        wanted = RoutineInfo(
            name=name,
            trigger=trigger,
            action=action,
            conversation=f"routine:{name}"[:MAX_NAME_LENGTH] if conversation is None else conversation,
            cooldown=cooldown,
            overlap=overlap or ("queue" if isinstance(trigger, Event) else "skip"),
            missed=missed,
        )
        return await self._routines.put(wanted)

    async def list_routines(self) -> "list[routines.RoutineInfo]":
        """List the routines, ordered by name."""
        return await self._routines.all()

    async def pause_routine(self, name: str) -> "routines.RoutineInfo":
        """Have a routine ignore its due times and events from now on. What it has queued still runs.

        Raises:
            NotFoundError: The workspace has no routine with this name.
        """
        return await self._routines.set_paused(name, True)

    async def resume_routine(self, name: str) -> "routines.RoutineInfo":
        """Have a paused routine go on from its next due time. Those of the pause are not made up for.

        Raises:
            NotFoundError: The workspace has no routine with this name.
        """
        return await self._routines.set_paused(name, False)

    async def delete_routine(self, name: str) -> None:
        """Delete a routine and its list of runs. Its conversation stays."""
        await self._routines.delete(name)

    async def fire_routine(self, name: str) -> "routines.RoutineRun":
        """Fire a routine now, even if it is paused, cooling down or running. Its schedule stays as it is.

        Raises:
            NotFoundError: The workspace has no routine with this name.
            LimitError: Its conversation already has `queue_limit` queued messages.
        """
        from agents_kit.routines._firing import Occasion, fire

        runs, store = self._runs, self._routines
        runs.lifecycle.admit()
        await store.get(name)
        if run := await fire(runs, store, digest(name), Occasion("manual")):
            return run
        raise NotFoundError(f"The routine {name!r} has just been deleted.", "Add it again.")

    async def emit_event(
        self, name: str, payload: Any = None, *, idempotency_key: str | None = None
    ) -> "list[routines.RoutineRun]":
        """Fire each routine that has the trigger `Event(name)`, and return what came of each.

        A repeat with the same key fires only those that the first call did not reach.
        """
        from agents_kit._values.routines import EmittedEvent, check_payload
        from agents_kit.routines._firing import Occasion, fire

        runs, store = self._runs, self._routines
        event = EmittedEvent(name=name, payload=payload, idempotency_key=idempotency_key)
        check_payload(event.payload)
        runs.lifecycle.admit()
        occasion = Occasion("event", event=name, payload=event.payload, idempotency_key=idempotency_key)
        fired = [await fire(runs, store, routine, occasion) for routine in await store.listeners(name)]
        return sorted(filter(None, fired), key=lambda run: run.routine)

    async def list_routine_runs(self, name: str, *, limit: int = 100) -> "list[routines.RoutineRun]":
        """The latest times that a routine was due, newest first. The last 1,000 are kept."""
        if not isinstance(limit, int) or limit < 1:
            raise InvalidInputError(f"The limit is {limit!r:.80}.", "Give a whole number above 0.")
        return await self._routines.latest_runs(name, limit)

    async def close(self) -> None:
        """Close this handle and those that came from it. Nothing is deleted, and runs go on."""
        await self._target.close()

    @property
    def _jobs(self) -> "Jobs":
        self._target.require_open()
        return self._target.jobs.get()

    @property
    def _routines(self) -> "RoutineStore":
        from agents_kit._store.routines import RoutineStore

        return RoutineStore(self._runs.store, self.id)

    async def _handle(self, journal: Journal) -> Conversation:
        return Conversation(await self._target.below(journal))


def _seconds(since: datetime | float | None) -> float:
    if isinstance(since, datetime):
        since = since.timestamp() if since.year > MINYEAR else 0
    if since is not None and not (isinstance(since, int | float) and math.isfinite(since)):
        raise InvalidInputError(f"`since` is {since!r:.80}.", "Give a datetime, or seconds since the epoch.")
    return max(0, since or 0)


def _require_defaults(stored: ConversationInfo, wanted: Defaults) -> None:
    for name in sorted(wanted.model_fields_set):
        if getattr(stored.defaults, name) != getattr(wanted, name):
            raise ConflictError(
                f"The conversation {stored.name!r} is stored with another value of {name}.",
                "Leave that argument out, and call configure() to change it.",
            )


def _checked_user(user: str) -> str:
    if not (isinstance(user, str) and user.strip() and len(user) <= MAX_NAME_LENGTH):
        raise InvalidInputError(
            f"The user is {user!r:.80}.",
            "Give the name, as text, that their conversations were created with.",
        )
    NewConversation(user=user)  # Refuses any other text that is no name.
    return user
