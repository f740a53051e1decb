"""The service's own routes."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response

from _kit_core.errors import KitError, LimitError
from _kit_core.tasks import finish
from agents_kit._api.agent import Agent
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import runs_of
from agents_kit._api.job import Job
from agents_kit._api.workspace import Workspace
from agents_kit._runs.lifecycle import AgentState
from agents_kit._values.decisions import Interaction
from agents_kit._values.jobs import JobInfo
from agents_kit.routines import RoutineRun, WorkerInfo
from agents_kit.service import _conversations, _jobs
from agents_kit.service._access import TheAccess
from agents_kit.service._refusals import RefusalError, forbidden
from agents_kit.service._streams import EVENT_STREAM, event_stream
from agents_kit.service._values import (
    Deletion,
    Health,
    IncomingDecision,
    IncomingEvent,
    IncomingJob,
    IncomingMessage,
    IncomingSignal,
    RunReport,
)
from providers_kit import Message

_HEALTH_TIMEOUT = 3


async def _agent(request: Request) -> Agent:
    agent: Agent = request.app.state.agent
    return agent


_Agent = Annotated[Agent, Depends(_agent)]


async def _workspace(access: TheAccess) -> Workspace:
    return await access.whole_workspace()


_Workspace = Annotated[Workspace, Depends(_workspace)]


async def _conversation(access: TheAccess, conversation_id: str) -> Conversation:
    return await access.conversation(conversation_id)


async def _job(workspace: _Workspace, job_id: str) -> Job[Any]:
    return await workspace.get_job(job_id)


_Conversation = Annotated[Conversation, Depends(_conversation)]
_Job = Annotated[Job[Any], Depends(_job)]
_Key = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=255)]
_Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the run to rest.")]
_JobWait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the job to end.")]
_LastId = Annotated[str | None, Header(alias="Last-Event-ID")]

public, router = APIRouter(), APIRouter()


@public.get("/health", responses={503: {"model": Health}})
async def health(agent: _Agent, response: Response) -> Health:
    """Whether this server takes work and reaches its store."""
    response.status_code = 503
    if not runs_of(agent).lifecycle.accepting:
        return Health(status="suspended" if agent.state is AgentState.SUSPENDED else "draining")
    try:
        async with asyncio.timeout(_HEALTH_TIMEOUT):
            await agent.info()
    except (KitError, OSError):
        return Health(status="store_unavailable")
    response.status_code = 200
    return Health(status="ok")


@router.post("/messages", responses={202: {"model": RunReport}})
async def send_message(
    message: IncomingMessage, access: TheAccess, response: Response, key: _Key = None, wait: _Wait = 0
) -> RunReport:
    """Store a message and run it in its turn. The status is 202 while it is queued or running."""
    workspace = await access.workspace()
    conversation, run_id = await finish(_conversations.deliver(workspace, message, key, access.caller.user))
    report = await _conversations.report(conversation, run_id, wait)
    response.status_code = 202 if report.status in ("queued", "running") else 200
    return report


@router.get("/conversations/{conversation_id}/runs/{run_id}")
async def get_run(conversation: _Conversation, run_id: str, wait: _Wait = 0) -> RunReport:
    """Where a run stands."""
    return await _conversations.report(conversation, run_id, wait)


@router.get(
    "/conversations/{conversation_id}/runs/{run_id}/events", response_class=Response, responses=EVENT_STREAM
)
async def follow_run(conversation: _Conversation, run_id: str, last_event_id: _LastId = None) -> Response:
    """One run's events, from its start or from beyond `Last-Event-ID`, until it stops or waits."""
    run = await conversation.get_run(run_id)
    cursor = await _conversations.cursor_of(conversation, last_event_id, None)
    return event_stream(_conversations.run_events_after(run, cursor))


@router.get("/conversations/{conversation_id}/messages")
async def get_history(conversation: _Conversation) -> list[Message]:
    """Every message, oldest first."""
    return await conversation.history()


@router.get(
    "/conversations/{conversation_id}/events",
    response_class=Response,
    responses=EVENT_STREAM,
)
async def follow_events(
    conversation: _Conversation,
    last_event_id: _LastId = None,
    run: Annotated[str | None, Query(description="Start where this run was queued.")] = None,
    drafts: Annotated[
        bool, Query(description="Also send the text so far, and other servers' deltas.")
    ] = False,
) -> Response:
    """The stored events, from the first or from beyond `Last-Event-ID`, and then new ones."""
    cursor = await _conversations.cursor_of(conversation, last_event_id, run)
    return event_stream(_conversations.events_after(conversation, cursor, drafts=drafts))


@router.get("/decisions")
async def list_pending(access: TheAccess) -> list[Interaction]:
    """The approvals and questions that runs and jobs wait for."""
    return await access.pending()


@router.post("/conversations/{conversation_id}/decisions/{interaction_id}", status_code=204)
async def decide(
    access: TheAccess, conversation_id: str, interaction_id: str, body: IncomingDecision
) -> None:
    """Record a decision, and let the run or job go on. A step's `conversation_id` is the id of its job."""
    if conversation_id.startswith("job_"):
        job = await (await access.whole_workspace()).get_job(conversation_id)
        await finish(_jobs.decide(job, interaction_id, body))
    else:
        conversation = await access.conversation_that_asks(conversation_id, interaction_id)
        await access.decide(conversation, interaction_id, body.decision, body.by)


@router.post("/conversations/{conversation_id}/abort", status_code=204)
async def abort(conversation: _Conversation) -> None:
    """End the unfinished run, on whichever server it is. The next queued message then starts."""
    await finish(_conversations.abort(conversation))


@router.post("/events")
async def emit_event(event: IncomingEvent, workspace: _Workspace, key: _Key = None) -> list[RoutineRun]:
    """Fire the routines that wait for an event, and tell what came of each."""
    await _conversations.bind_key(workspace, key, event)
    try:
        return await finish(workspace.emit_event(event.name, event.payload, idempotency_key=key))
    except LimitError as error:  # The payload is too long, so trying again would not help.
        raise RefusalError(413, error) from None


@router.post("/jobs", responses={202: {"model": JobInfo}})
async def start_job(
    body: IncomingJob,
    workspace: _Workspace,
    request: Request,
    response: Response,
    key: _Key = None,
    wait: _JobWait = 0,
) -> JobInfo:
    """Start a job of a declared workflow, and give it without its steps. The status is 202 until it ends."""
    job = await finish(_jobs.start(workspace, body, key, request.app.state.limits.max_jobs))
    info = await _jobs.report(job, wait, steps=False)
    response.status_code = 200 if info.status in ("completed", "failed", "cancelled") else 202
    return info


@router.get("/jobs")
async def list_jobs(
    workspace: _Workspace,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: Annotated[
        str | None, Query(pattern=r"^job_[0-9a-f]{32}$", description="The last id seen.")
    ] = None,
) -> list[JobInfo]:
    """A page of jobs, oldest first, without their steps and results."""
    return await workspace.list_jobs(limit=limit, after=after)


@router.get("/jobs/{job_id}")
async def get_job(job: _Job, wait: _JobWait = 0, steps: bool = True) -> JobInfo:
    """Where a job stands."""
    return await _jobs.report(job, wait, steps=steps)


@router.get("/jobs/{job_id}/events", response_class=Response, responses=EVENT_STREAM)
async def follow_job(job: _Job, last_event_id: _LastId = None) -> Response:
    """The job's events, from the first or from beyond `Last-Event-ID`, until it ends."""
    position = await _jobs.position_of(job, last_event_id)
    return event_stream(_jobs.events_after(job, position))


@router.post("/jobs/{job_id}/signals", status_code=204)
async def signal_job(workspace: _Workspace, job: _Job, body: IncomingSignal, key: _Key = None) -> None:
    """Store a signal, which the job takes now or later."""
    await finish(_jobs.signal(workspace, job, body, key))


@router.post("/jobs/{job_id}/cancel", status_code=204)
async def cancel_job(job: _Job) -> None:
    """End a job for good, on whichever server it is. One that has ended stays as it is."""
    await finish(job.cancel())


@router.post("/jobs/{job_id}/retry", status_code=204)
async def retry_job(job: _Job) -> None:
    """Run what failed again. A job that has not ended stays as it is."""
    await finish(job.retry())


@router.delete("/jobs/{job_id}")
async def delete_job(workspace: _Workspace, job_id: str) -> Deletion:
    """Cancel a job and erase it, with the conversations that it made for itself."""
    return Deletion(left=(await finish(workspace.delete_job(job_id))).left)


@router.get("/agents")
async def discover(
    access: TheAccess, name: str | None = None, capability: str | None = None
) -> list[WorkerInfo]:
    """The workers that are registered in the agent's store."""
    if not access.has_token:
        raise forbidden("The workers belong to no workspace.", "Send the service's token.")
    return await access.agent.discover(name=name, capability=capability)
