"""Searching and filtering all of an agent's conversations and jobs, quickly and without changing any."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from _kit_core.errors import InvalidStateError, NotFoundError
from agents_kit._reports.timelines import timeline_of
from agents_kit._runs.runs import Runs
from agents_kit._store.jobs import JobAddress, JobHead
from agents_kit._store.summaries import ConversationSummaries, ConversationSummary, JobSummaries
from agents_kit._store.waiting import WaitingRuns
from agents_kit._values.decisions import Interaction

T = TypeVar("T")
Row = dict[str, Any]

UNKNOWN_OUTCOME = "outcome_unknown"
"""As a filter, it stands for the conversations that have had one, and the jobs that failed of one."""
_PATIENCE = 0.25
"""Seconds that a listing waits for a refresh. A slower one goes on in the background."""
_REST_FACTOR = 3
_USERS_OFFERED = 200


@dataclass(frozen=True, kw_only=True)
class Query:
    text: str = ""
    workspace_id: str | None = None
    status: str | None = None
    user: str | None = None
    since: float = -math.inf
    until: float = math.inf
    offset: int = 0
    limit: int = 50

    def admits(self, workspace_id: str, updated_at: float) -> bool:
        return self.workspace_id in (None, workspace_id) and self.since <= updated_at < self.until

    def search(self, items: list[T], text_of: Callable[[T], str]) -> list[T]:
        """Those whose text, which is in lower case, holds every word of the query."""
        words = set(self.text.casefold().split())
        return [item for item in items if all(map(text_of(item).__contains__, words))] if words else items

    def page(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.offset : self.offset + self.limit]


class _Standing(NamedTuple):
    status: str
    unknown_outcomes: int


class _Refresher:
    """A quick refresh is waited for. A slow one takes at most a quarter of the time, and holds up nobody."""

    def __init__(self, runs: Runs, refresh: Callable[[Sequence[str]], Awaitable[None]]) -> None:
        self.is_loaded = False
        self._runs, self._refresh = runs, refresh
        self._task: asyncio.Task[Exception | None] | None = None
        self._seconds = self._ended_at = 0.0

    async def nudge(self) -> None:
        is_slow = self._seconds > _PATIENCE
        is_resting = is_slow and time.monotonic() < self._ended_at + _REST_FACTOR * self._seconds
        if self._task is None and not is_resting:
            self._task = self._runs.lifecycle.spawn(self._run(), "agents-kit listing")
        if (task := self._task) and not is_slow:
            await asyncio.wait([task], timeout=_PATIENCE)
        if task and task.done() and task is self._task:
            self._task = None
            if error := task.result():
                raise error

    async def _run(self) -> Exception | None:
        began = time.monotonic()
        try:
            await self._refresh(await _workspace_ids(self._runs))
        except Exception as error:
            self._seconds = 0  # So the next listing waits, and hears if the store is still away.
            return error
        self._ended_at, self._task = time.monotonic(), None
        # The first one reads everything, which says little about the next.
        self._seconds, self.is_loaded = self._ended_at - began if self.is_loaded else 0, True
        return None


class Directory:
    """Lists are newest first, by the time of the last record."""

    def __init__(self, runs: Runs, is_job_live: Callable[[JobHead], Awaitable[bool]]) -> None:
        self._runs, self._is_job_live = runs, is_job_live
        self._conversations, self._jobs = ConversationSummaries(runs.store), JobSummaries(runs.store)
        self._waiting = WaitingRuns(runs.store)
        self._conversation_refresher = _Refresher(runs, self._conversations.refresh)
        self._job_refresher = _Refresher(runs, self._jobs.refresh)

    async def conversations(self, query: Query, *, made_by_jobs: bool = False) -> Row:
        """Those that jobs made for themselves are a list apart, unless a run is sought by its id."""
        await self._conversation_refresher.nudge()
        while (listing := await self._list_conversations(query, made_by_jobs)) is None:
            await self._conversations.drop_deleted(await _workspace_ids(self._runs))
        return listing

    async def _list_conversations(self, query: Query, made_by_jobs: bool) -> Row | None:
        """`None` if it would show something that was erased since the last refresh."""
        everything = list(self._conversations.all.values())
        found = [it for it in everything if query.admits(it.info.workspace_id, it.updated_at)]
        users = _commonest_users(found)
        seeks_run = "run_" in query.text
        found = [it for it in found if query.user in (None, it.info.user)]
        found = query.search(found, partial(_conversation_text, with_run_ids=seeks_run))
        of_jobs = sum(it.is_made_by_job for it in found)
        origins = {"jobs": of_jobs, "others": len(found) - of_jobs}
        found = [it for it in found if seeks_run or it.is_made_by_job == made_by_jobs]
        standings = {it.info.id: await self._standing(it) for it in found}
        counts = Counter[str](it.status for it in standings.values())
        counts[UNKNOWN_OUTCOME] = sum(it.unknown_outcomes > 0 for it in standings.values())
        if query.status == UNKNOWN_OUTCOME:
            found = [it for it in found if standings[it.info.id].unknown_outcomes]
        elif query.status:
            found = [it for it in found if standings[it.info.id].status == query.status]
        shown = query.page(sorted(found, key=lambda it: (it.updated_at, it.info.id), reverse=True))
        await self._conversations.catch_up(shown)
        rows = [_conversation_row(it, await self._standing(it)) for it in shown]
        if not await self._conversations.still_exist([*shown, *users.values()]):
            return None
        return {
            "rows": rows,
            "total": len(found),
            "statuses": +counts,
            "origins": None if seeks_run else origins,
            "users": sorted(users),
            "complete": self._conversation_refresher.is_loaded,
            "unread": self._conversations.unread,
        }

    async def jobs(self, query: Query, workflows: Container[str] | None = None) -> Row:
        await self._job_refresher.nudge()
        while (listing := await self._list_jobs(query, workflows)) is None:
            await self._jobs.refresh(await _workspace_ids(self._runs))
        return listing

    async def _list_jobs(self, query: Query, workflows: Container[str] | None) -> Row | None:
        """`None` if it would show a job that was deleted since the last refresh."""
        found = [it for it in self._jobs.all if query.admits(it.workspace_id, it.updated_at)]
        found = query.search([it for it in found if workflows is None or it.workflow in workflows], _job_text)
        statuses = {it.id: await self._runs.store.jobs.status_of(it, self._is_job_live) for it in found}
        counts = Counter[str](statuses.values())
        counts[UNKNOWN_OUTCOME] = sum(map(_is_in_doubt, found))
        if query.status == UNKNOWN_OUTCOME:
            found = list(filter(_is_in_doubt, found))
        elif query.status:
            found = [it for it in found if statuses[it.id] == query.status]
        shown = query.page(sorted(found, key=lambda it: (it.updated_at, it.id), reverse=True))
        if not await self._jobs.still_exist(shown):
            return None
        return {
            "rows": [_job_row(it, statuses[it.id]) for it in shown],
            "total": len(found),
            "statuses": +counts,
            "complete": self._job_refresher.is_loaded,
        }

    async def job_result(self, workspace_id: str, id: str) -> str | None:
        """That of a completed job, as JSON. Only the job's last entry is read."""
        with suppress(
            NotFoundError, InvalidStateError
        ):  # It was deleted or retried meanwhile, or is damaged.
            log = await self._runs.store.jobs.log(JobAddress(workspace_id, id))
            return (await log.ending(log.head)).result
        return None

    async def by_workspace(self) -> Row:
        """How many conversations and jobs each workspace has, and when the latest was active."""
        await asyncio.gather(self._conversation_refresher.nudge(), self._job_refresher.nudge())
        chats = [(it.updated_at, it.info.workspace_id) for it in self._conversations.all.values()]
        jobs = [(it.updated_at, it.workspace_id) for it in self._jobs.all]
        return {
            "conversations": Counter(id for _, id in chats),
            "jobs": Counter(id for _, id in jobs),
            "updated_at": {id: at for at, id in sorted(chats + jobs)},
            "complete": self._conversation_refresher.is_loaded and self._job_refresher.is_loaded,
        }

    async def pending(self) -> list[Interaction]:
        """What `agent.pending()` gives, oldest first, without reading every waiting run each time."""
        found = [*await self._waiting.pending(), *await self._runs.store.jobs.pending()]
        return sorted(found, key=lambda item: item.id)

    async def _standing(self, summary: ConversationSummary) -> _Standing:
        status = await self._conversation_status(summary)
        if status not in ("interrupted", "failed") or not summary.history.started_calls:
            return _Standing(status, summary.unknown_outcomes)
        if summary.calls_in_doubt is None:
            with suppress(NotFoundError, InvalidStateError):  # It was deleted meanwhile, or is damaged.
                journal = await self._runs.store.journal(summary.info.workspace_id, summary.info.id)
                timeline = await timeline_of(self._runs, journal, summary.history.run_ids[-1])
                summary.calls_in_doubt = sum(it.status == UNKNOWN_OUTCOME for _, it, _ in timeline.walk())
        # The timeline also has the run's stored ones, so the two are not added.
        return _Standing(status, max(summary.unknown_outcomes, summary.calls_in_doubt or 0))

    async def _conversation_status(self, summary: ConversationSummary) -> str:
        """As users see it: a run that is stored as running, but has no live owner, is interrupted."""
        is_alive, owner = self._runs.supervisor.is_owner_alive, summary.history.owner
        if summary.history.status == "running" and not await is_alive(summary.info.id, owner):
            await self._conversations.catch_up([summary])  # An owner that has left may have stored the end.
            if (summary.history.status, summary.history.owner) == ("running", owner):
                return "interrupted"
        return summary.history.status


async def _workspace_ids(runs: Runs) -> list[str]:
    return [it.id for it in await runs.store.workspaces.readable({})]


def _commonest_users(summaries: Sequence[ConversationSummary]) -> dict[str, ConversationSummary]:
    """Each with one of their conversations."""
    examples = {it.info.user: it for it in summaries}
    counts = Counter(it.info.user for it in summaries if it.info.user)
    return {user: examples[user] for user, _ in counts.most_common(_USERS_OFFERED)}


def _conversation_text(summary: ConversationSummary, *, with_run_ids: bool) -> str:
    """The ids are left out of most searches, where their digits would match numbers by chance."""
    info, ids = summary.info, " ".join(summary.history.run_ids) if with_run_ids else ""
    return (
        f"{info.id} {info.name} {info.title or ''} {info.user or ''} {ids}".casefold() + summary.history.said
    )


def _job_text(head: JobHead) -> str:
    return f"{head.id} {head.name} {head.workflow} {head.error.message if head.error else ''}".casefold()


def _conversation_row(summary: ConversationSummary, standing: _Standing) -> Row:
    info = summary.info.model_dump(include={"id", "workspace_id", "name", "title", "user", "forked_from"})
    return {
        **info,
        **standing._asdict(),
        "prompt": summary.history.prompt,
        "runs": len(summary.history.run_ids),
        "usage": summary.usage,
        "updated_at": summary.updated_at,
    }


def _is_in_doubt(head: JobHead) -> bool:
    return head.error is not None and head.error.kind in ("OutcomeUnknownError", "StepTimeoutError")


def _job_row(head: JobHead, status: str) -> Row:
    fields = {"id", "workspace_id", "name", "workflow", "error", "created_at", "updated_at"}
    return {**head.model_dump(include=fields), "status": status, "outcome_unknown": _is_in_doubt(head)}
