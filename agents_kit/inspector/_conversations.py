"""The list of conversations, one conversation's runs, and a run's timeline with each of its steps."""

from collections.abc import Iterator

from _kit_core.errors import NotFoundError
from agents_kit._api.handle import journal_of
from agents_kit._reports.timelines import Span, Timeline, status_of, timeline_of
from agents_kit._reports.traces import Trace, traces_of
from agents_kit._values.conversations import CompactionResult
from agents_kit.inspector._decisions import pending_row
from agents_kit.inspector._http import Call, Row, exact
from agents_kit.inspector._messages import message_row
from providers_kit import AssistantMessage, File, HostedCall, HostedResult, UserMessage
from providers_kit._messages import texts_and_hosted

_RUNS_SHOWN = 20
_GLIMPSE = 160
_SHOWN_AS_JSON = ("arguments", "data")


async def listing(call: Call) -> Row:
    made_by_jobs = call.choice("origin", ("others", "jobs")) == "jobs"
    return await call.subject.directory.conversations(call.query(), made_by_jobs=made_by_jobs)


async def transcript(call: Call) -> Row:
    """Its latest runs. `offset` counts back from the last."""
    journal = journal_of(await call.conversation())
    traces = await traces_of(call.runs, journal.info, await journal.path())
    shown = call.query(_RUNS_SHOWN).page(traces[::-1])[::-1]
    return {
        "info": journal.info,
        "runs": [_run_row(it) | {"exchange": _exchange(it), "last_reply": _last_reply(it)} for it in shown],
        "total": len(traces),
        "queued": [{"id": it.id, "text": it.text} for it in journal.state.queue.values()],
    }


async def timeline(call: Call) -> Row:
    journal = journal_of(await call.conversation())
    found = await timeline_of(call.runs, journal, call.path["run"])
    spans = [_span_row(key, span) for key, span, _ in found.walk()]
    run = _run_row(found.trace) | {"usage": found.usage, "failed_calls": await _failed_calls(call, found)}
    return {"conversation": journal.info, "run": run, "spans": spans}


async def _failed_calls(call: Call, timeline: Timeline) -> int:
    """Only the run's requests tell of model calls that raised, so those are read if an error stopped it."""
    if not any(span.kind == "stop" for span in timeline.spans):
        return 0
    run = await (await call.conversation()).get_run(timeline.trace.run.id)
    return sum(request.error is not None for request in await run.requests())


async def step(call: Call) -> Row:
    span, home = await find_span(call)
    details = _details(span) | {"traceback": await _traceback(call, span, home)}
    row = _span_row(call.path["step"], span) | {"text": span.text, "details": details}
    return row | {"delegate": span.inner and _place(span.inner)}


async def find_span(call: Call) -> tuple[Span, Timeline]:
    """The step that the path names, and the timeline of the run that made it, which may be a delegate's."""
    found = await timeline_of(call.runs, journal_of(await call.conversation()), call.path["run"])
    for key, span, home in found.walk():
        if key == call.path["step"]:
            return span, home
    raise NotFoundError(f"This run has no step {call.path['step']!r:.80}.")


async def _traceback(call: Call, span: Span, home: Timeline) -> str | None:
    if "result" not in span.details or not span.details["result"].is_error:
        return None
    chat = await (await call.workspace()).get_conversation(home.conversation_id)
    calls = (it for run in await chat.list_runs() if run.id == home.trace.run.id for it in run.tool_calls)
    return next((it.traceback for it in calls if it.result == span.details["result"]), None)


def _place(timeline: Timeline) -> Row:
    return {"conversation_id": timeline.conversation_id, "run_id": timeline.trace.run.id}


def _run_row(trace: Trace) -> Row:
    run = trace.run
    return {
        "id": run.id,
        "status": run.status,
        "prompt": run.start.message.text,
        "model": run.model,
        "usage": run.usage,
        "error": run.error,
        "started_at": run.start.at,
        "updated_at": run.updated_at,
        "model_calls": len(trace.waits),
        "tool_calls": len(trace.calls),
        "unknown_outcomes": [it.name for it in run.unknown_outcomes],
        "sources": list(dict.fromkeys(hit.source_id for hit in run.citations)),
        "pending": [pending_row(item) for item in run.pending],
    }


def _exchange(trace: Trace) -> list[Row]:
    """What was said in a run, with a line for each tool call."""
    rows: list[Row] = []
    errors = _hosted_errors(trace)
    for position, _, item in trace.steps:
        if isinstance(item, UserMessage):
            files = [it.name if isinstance(it, File) else "image" for it in item.content if it.type != "text"]
            rows.append({"role": "user", "text": item.text, "files": files})
        elif isinstance(item, AssistantMessage):
            rows += _reply_rows(item, str(position), errors)
            for number, made in enumerate(item.tool_calls):
                status = status_of(trace.calls[position, made.id], trace.run.status)
                step = f"{position}-{number}"
                rows.append({"role": "tool", "name": made.name, "status": status, "step": step})
        elif isinstance(item, CompactionResult):
            rows.append({"role": "note", "text": "The earlier turns were summarised here.", "files": []})
    return rows


def _last_reply(trace: Trace) -> str:
    """By this the page tells that the reply which it showed as unfinished has been stored."""
    if trace.run.status != "running":
        return ""
    replies = (step.item for step in reversed(trace.steps) if isinstance(step.item, AssistantMessage))
    return next((reply.text for reply in replies if reply.text), "")


def _hosted_errors(trace: Trace) -> dict[str, str | None]:
    """By the id of the call, whose result may be in the next reply."""
    replies = (step.item for step in trace.steps if isinstance(step.item, AssistantMessage))
    return {it.call_id: it.error for reply in replies for it in reply.hosted if isinstance(it, HostedResult)}


def _reply_rows(reply: AssistantMessage, step: str, errors: dict[str, str | None]) -> Iterator[Row]:
    for item in texts_and_hosted(reply):
        if isinstance(item, str):
            yield {"role": "assistant", "text": item, "files": []}
        elif isinstance(item, HostedCall):
            error = errors.get(item.id)
            status = "failed" if error else "completed" if item.id in errors else "requested"
            yield {"role": "tool", "name": item.name, "status": status, "step": step, "error": error}


def _span_row(key: str, span: Span) -> Row:
    fields = {name: getattr(span, name) for name in ("kind", "title", "start", "end", "status", "usage")}
    return {"key": key, **fields, "text": span.text[:_GLIMPSE], "attempts": span.details.get("attempts")}


def _details(span: Span) -> Row:
    details = dict(span.details)
    details |= {name: exact(details[name]) for name in _SHOWN_AS_JSON if name in details}
    details |= {name: message_row(details[name]) for name in ("message", "result") if name in details}
    if asked := details.get("interaction"):
        details["interaction"] = pending_row(asked)
    if decision := details.get("decision"):
        details["decision"] = exact(decision)
    return details
