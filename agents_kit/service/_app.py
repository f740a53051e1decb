"""The ASGI app and its routes."""

import asyncio
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Header, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException

from _kit_core.errors import InvalidConfigError, KitError, LimitError
from _kit_core.tasks import finish
from agents_kit._api.agent import Agent
from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import runs_of
from agents_kit._api.job import Job
from agents_kit._api.workspace import Workspace
from agents_kit._runs.lifecycle import AgentState
from agents_kit._values.credentials import service_token
from agents_kit._values.decisions import Interaction
from agents_kit._values.jobs import JobInfo
from agents_kit._values.workspaces import NewWorkspace
from agents_kit.routines import RoutineRun, WorkerInfo
from agents_kit.service import _conversations, _jobs
from agents_kit.service._guard import Guard, RefusalError, error_response, fingerprint
from agents_kit.service._values import (
    Deletion,
    ErrorBody,
    Health,
    IncomingDecision,
    IncomingEvent,
    IncomingJob,
    IncomingMessage,
    IncomingSignal,
    RunReport,
    ServiceLimits,
)
from providers_kit import Message

_VERSION = version("agents-kit")
_HEALTH_TIMEOUT = 3
_STALLED_READER_TIMEOUT = 30


def create_app(
    agent: Agent, *, token: str | None = None, workspace: str = "default", limits: ServiceLimits | None = None
) -> FastAPI:
    """An ASGI app for one workspace of an open agent. It needs no lifespan, so it can be mounted.

    Args:
        token: What callers must send as a bearer token. By default, `AGENTS_KIT_TOKEN`.
        workspace: Its name. It is created on first use.
    """
    if isinstance(getattr(agent, "aio", None), Agent):
        raise InvalidConfigError("This agent is from agents_kit.sync.", "Pass agent.aio.")
    if not isinstance(agent, Agent):
        raise InvalidConfigError(
            f"Expected an agent, not {type(agent).__name__}.", "Await open_agent() first."
        )
    app = FastAPI(
        title="agents-kit",
        version=_VERSION,
        docs_url=None,  # These pages could not send the token, and would load scripts from elsewhere.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"logs": False, "operation_spans": False},  # Its logs could quote a message.
    )
    app.state.agent, app.state.workspace = agent, NewWorkspace(name=workspace).name
    app.state.limits = limits = limits or ServiceLimits()
    app.add_middleware(Guard, agent, fingerprint(service_token(token)), limits)
    for kind in (KitError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.include_router(_public)
    app.include_router(_guarded)
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    return error_response(request.app.state.agent, error)


async def _agent(request: Request) -> Agent:
    agent: Agent = request.app.state.agent
    return agent


_Agent = Annotated[Agent, Depends(_agent)]


async def _workspace(request: Request, agent: _Agent) -> Workspace:
    return await agent.workspace(request.app.state.workspace)


_Workspace = Annotated[Workspace, Depends(_workspace)]


async def _conversation(workspace: _Workspace, conversation_id: str) -> Conversation:
    return await workspace.get_conversation(conversation_id)


async def _job(workspace: _Workspace, job_id: str) -> Job[Any]:
    return await workspace.get_job(job_id)


_Conversation = Annotated[Conversation, Depends(_conversation)]
_Job = Annotated[Job[Any], Depends(_job)]
_Key = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=255)]
_Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the run to rest.")]
_JobWait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the job to end.")]
_LastId = Annotated[str | None, Header(alias="Last-Event-ID")]

_public = APIRouter()
# `Guard` checks the token. This dependency only puts the scheme in the OpenAPI document.
_guarded = APIRouter(
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={"4XX": {"model": ErrorBody}, "5XX": {"model": ErrorBody}},
)


@_public.get("/health", responses={503: {"model": Health}})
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


@_guarded.post("/messages", responses={202: {"model": RunReport}})
async def send_message(
    message: IncomingMessage, workspace: _Workspace, response: Response, key: _Key = None, wait: _Wait = 0
) -> RunReport:
    """Store a message and run it in its turn. The status is 202 while it is queued or running."""
    conversation, run_id = await finish(_conversations.deliver(workspace, message, key))
    report = await _conversations.report(conversation, run_id, wait)
    response.status_code = 202 if report.status in ("queued", "running") else 200
    return report


@_guarded.get("/conversations/{conversation_id}/runs/{run_id}")
async def get_run(conversation: _Conversation, run_id: str, wait: _Wait = 0) -> RunReport:
    """Where a run stands."""
    return await _conversations.report(conversation, run_id, wait)


@_guarded.get("/conversations/{conversation_id}/messages")
async def get_history(conversation: _Conversation) -> list[Message]:
    """Every message, oldest first."""
    return await conversation.history()


@_guarded.get(
    "/conversations/{conversation_id}/events",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}},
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
    return EventSourceResponse(
        _conversations.events_after(conversation, cursor, drafts=drafts), send_timeout=_STALLED_READER_TIMEOUT
    )


@_guarded.get("/decisions")
async def list_pending(agent: _Agent, workspace: _Workspace) -> list[Interaction]:
    """The approvals and questions that runs and jobs wait for."""
    return [item for item in await agent.pending() if item.workspace_id == workspace.id]


@_guarded.post("/conversations/{conversation_id}/decisions/{interaction_id}", status_code=204)
async def decide(
    workspace: _Workspace, conversation_id: str, interaction_id: str, body: IncomingDecision
) -> None:
    """Record a decision, and let the run or job go on. A step's `conversation_id` is the id of its job."""
    if conversation_id.startswith("job_"):
        await finish(_jobs.decide(await workspace.get_job(conversation_id), interaction_id, body))
        return
    conversation = await workspace.get_conversation(conversation_id)
    deciding = conversation.resolve_notification(interaction_id, body.decision, by=body.by)
    await finish(_conversations.move_on_after(deciding, conversation))


@_guarded.post("/conversations/{conversation_id}/abort", status_code=204)
async def abort(conversation: _Conversation) -> None:
    """End the unfinished run, on whichever server it is. The next queued message then starts."""
    await finish(_conversations.move_on_after(conversation.abort(), conversation))


@_guarded.post("/events")
async def emit_event(event: IncomingEvent, workspace: _Workspace, key: _Key = None) -> list[RoutineRun]:
    """Fire the routines that wait for an event, and tell what came of each."""
    await _conversations.bind_key(workspace, key, event)
    try:
        return await finish(workspace.emit_event(event.name, event.payload, idempotency_key=key))
    except LimitError as error:  # The payload is too long, so trying again would not help.
        raise RefusalError(413, error) from None


@_guarded.post("/jobs", responses={202: {"model": JobInfo}})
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


@_guarded.get("/jobs")
async def list_jobs(
    workspace: _Workspace,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: Annotated[
        str | None, Query(pattern=r"^job_[0-9a-f]{32}$", description="The last id seen.")
    ] = None,
) -> list[JobInfo]:
    """A page of jobs, oldest first, without their steps and results."""
    return await workspace.list_jobs(limit=limit, after=after)


@_guarded.get("/jobs/{job_id}")
async def get_job(job: _Job, wait: _JobWait = 0, steps: bool = True) -> JobInfo:
    """Where a job stands."""
    return await _jobs.report(job, wait, steps=steps)


@_guarded.get(
    "/jobs/{job_id}/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}}
)
async def follow_job(job: _Job, last_event_id: _LastId = None) -> Response:
    """The job's events, from the first or from beyond `Last-Event-ID`, until it ends."""
    position = await _jobs.position_of(job, last_event_id)
    return EventSourceResponse(_jobs.events_after(job, position), send_timeout=_STALLED_READER_TIMEOUT)


@_guarded.post("/jobs/{job_id}/signals", status_code=204)
async def signal_job(workspace: _Workspace, job: _Job, body: IncomingSignal, key: _Key = None) -> None:
    """Store a signal, which the job takes now or later."""
    await finish(_jobs.signal(workspace, job, body, key))


@_guarded.post("/jobs/{job_id}/cancel", status_code=204)
async def cancel_job(job: _Job) -> None:
    """End a job for good, on whichever server it is. One that has ended stays as it is."""
    await finish(job.cancel())


@_guarded.post("/jobs/{job_id}/retry", status_code=204)
async def retry_job(job: _Job) -> None:
    """Run what failed again. A job that has not ended stays as it is."""
    await finish(job.retry())


@_guarded.delete("/jobs/{job_id}")
async def delete_job(workspace: _Workspace, job_id: str) -> Deletion:
    """Cancel a job and erase it, with the conversations that it made for itself."""
    return Deletion(left=(await finish(workspace.delete_job(job_id))).left)


@_guarded.get("/agents")
async def discover(agent: _Agent, name: str | None = None, capability: str | None = None) -> list[WorkerInfo]:
    """The workers that are registered in the agent's store."""
    return await agent.discover(name=name, capability=capability)
