"""Spans by the OpenTelemetry GenAI semantic conventions, v0.1.0."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from agents_kit._telemetry.subjects import Job, Step, Stretch
from agents_kit._values.credentials import redact
from agents_kit._values.runs import TracedRun
from agents_kit._values.tool_results import ToolResult, Unwind
from providers_kit import (
    AssistantMessage,
    HostedCall,
    HostedResult,
    Message,
    ModelRequest,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    Usage,
)

_PROVIDERS = {
    "openai-responses": "openai",
    "chatgpt": "openai",
    "gemini": "gcp.gemini",
    "grok": "x_ai",
    "local": "ollama",
}
_STOPPED = (asyncio.CancelledError, GeneratorExit)
"""How a job's tasks end when it rests, shuts down or is cancelled."""
_Secrets = Callable[[], Collection[str]]

_tracer = trace.get_tracer("agents_kit")
_run: ContextVar[TracedRun | None] = ContextVar("agents_kit_traced_run", default=None)


async def invoke_agent(work: Callable[[], Awaitable[None]], run: TracedRun) -> None:
    """One stretch of a run, from its start or resumption until it rests."""
    _run.set(run)  # A run has a task, and so a context, of its own.
    name = _agent_name(run)
    attributes = {
        "gen_ai.agent.name": name,
        "agents_kit.agent.id": run.agent_id,
        "agents_kit.workspace.id": run.workspace_id,
        "agents_kit.run.id": run.id,
    }
    with _span("invoke_agent", name, attributes) as span:
        await work()
        status, error_kind = run.outcome()
        span.set_attribute("agents_kit.run.status", status)
        if error_kind:
            _fail(span, error_kind)


async def chat(work: Callable[[], Awaitable[AssistantMessage]], request: ModelRequest) -> AssistantMessage:
    """One model call, with its retries and fallbacks."""
    provider, model = _split(request.model)
    attributes = {
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model,
        "gen_ai.request.stream": True,
        "gen_ai.request.temperature": request.options.temperature,
        "gen_ai.request.max_tokens": request.options.max_output_tokens,
        "gen_ai.output.type": None if request.output_schema is None else "json",
    }
    with _span("chat", model, attributes, SpanKind.CLIENT) as span:
        _record_content(span, lambda: _of_request(request))
        reply = await work()
        span.set_attribute("gen_ai.response.model", _split(reply.model or request.model)[1])
        span.set_attribute("gen_ai.response.finish_reasons", [_finish_reason(reply)])
        span.set_attributes(_token_counts(reply.usage) if reply.usage else {})
        if reply.usage and reply.usage.cost is not None:
            span.set_attribute("agents_kit.usage.cost", float(reply.usage.cost))
        if not ((run := _run.get()) and run.checks_output):  # The guardrail has not seen it yet.
            _record_content(span, lambda: _of_reply(reply))
        return reply


async def execute_tool(
    work: Callable[[], Awaitable[ToolResult]], name: str, call_id: str, arguments: dict[str, Any]
) -> ToolResult:
    run = _run.get()
    attributes = {
        "gen_ai.agent.name": _agent_name(run) if run else None,
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call_id,
    }
    with _span("execute_tool", name, attributes) as span:
        _record_content(span, lambda: {"gen_ai.tool.call.arguments": arguments})
        result = await work()
        if result.outcome_unknown or result.is_error:
            _fail(span, "outcome_unknown" if result.outcome_unknown else "tool_error")
        else:
            _record_content(span, lambda: {"gen_ai.tool.call.result": _text_of(result.content)})
        return result


async def invoke_workflow(work: Callable[[], Awaitable[None]], job: Job, stretch: Stretch) -> None:
    """One stretch of a job, from its start or resumption until it rests."""
    _run.set(None)  # A tool may have started it, but it is no part of that tool's conversation.
    attributes = {
        "gen_ai.workflow.name": job.workflow,
        "agents_kit.workspace.id": job.workspace_id,
        "agents_kit.job.id": job.id,
        "agents_kit.job.status": "interrupted",
    }
    with _span("invoke_workflow", job.workflow, attributes, harmless=_STOPPED) as span:
        await work()
        if last := stretch.last:
            span.set_attribute("agents_kit.job.status", last.status)
            if last.error:
                _fail(span, last.error.kind)
        elif stretch.fault:
            _fail(span, type(stretch.fault).__name__)


async def execute_step(
    work: Callable[[], Awaitable[None]], job_id: str, step: Step, arguments: dict[str, Any], secrets: _Secrets
) -> None:
    """One attempt of a step, or one stretch of a child workflow. A stored result has no span."""
    attributes = {
        "agents_kit.job.id": job_id,
        "agents_kit.step.id": step.id,
        "agents_kit.step.kind": step.kind,
        "agents_kit.step.attempt": step.attempts + 1 if step.kind == "step" else None,
        "agents_kit.step.status": "stopped",
    }
    with _span("execute_step", step.name, attributes, harmless=_STOPPED) as span:
        _record_content(span, lambda: {"agents_kit.step.arguments": arguments}, secrets)
        await work()
        span.set_attribute("agents_kit.step.status", "failed" if step.error else "completed")
        if step.error:
            _fail(span, step.error.kind)
        else:
            _record_content(
                span, lambda: {"agents_kit.step.result": json.loads(step.result or "null")}, secrets
            )


@contextmanager
def _span(
    operation: str,
    subject: str | None,
    attributes: dict[str, Any],
    kind: SpanKind = SpanKind.INTERNAL,
    *,
    harmless: tuple[type[BaseException], ...] = (),
) -> Iterator[Span]:
    run = _run.get()
    common = {
        "gen_ai.operation.name": operation,
        "gen_ai.conversation.id": run.conversation_id if run else None,
    }
    with _tracer.start_as_current_span(
        f"{operation} {subject}" if subject else operation,
        kind=kind,
        attributes={key: value for key, value in (common | attributes).items() if value is not None},
        # An exception's message may quote a prompt, so only its type is recorded.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except BaseException as error:
            cause = error.error if isinstance(error, Unwind) else error  # A tool that asks has not failed.
            if cause and not isinstance(cause, harmless):
                _fail(span, type(cause).__name__)
            raise


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _record_content(span: Span, content: Callable[[], dict[str, Any]], secrets: _Secrets = tuple) -> None:
    if span.is_recording() and _content_is_wanted():
        run = _run.get()
        span.set_attributes(_encoded(content(), run.secrets() if run else secrets()))


def _agent_name(run: TracedRun) -> str | None:
    return None if run.agent_name == "default" else run.agent_name  # The conventions rule out a default.


def _split(selector: str) -> tuple[str, str]:
    provider, _, model = selector.partition("/")
    return _PROVIDERS.get(provider, provider), model or selector


def _token_counts(usage: Usage) -> dict[str, int]:
    details = {
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        **{key: count for key, count in details.items() if count},
    }


def _content_is_wanted() -> bool:
    choice = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return choice.lower() in ("true", "span_only", "span_and_event")


def _of_request(request: ModelRequest) -> dict[str, Any]:
    content: dict[str, Any] = {"gen_ai.input.messages": [_message(message) for message in request.messages]}
    if request.system:
        content["gen_ai.system_instructions"] = [{"type": "text", "content": request.system}]
    return content


def _of_reply(reply: AssistantMessage) -> dict[str, Any]:
    return {"gen_ai.output.messages": [_message(reply) | {"finish_reason": _finish_reason(reply)}]}


def _finish_reason(reply: AssistantMessage) -> str:
    return "tool_call" if reply.stop_reason == "tool_use" else reply.stop_reason


def _text_of(parts: Iterable[object]) -> str:
    return "".join(part.text for part in parts if isinstance(part, Text))


def _encoded(content: dict[str, Any], secrets: Collection[str]) -> dict[str, str]:
    return {key: json.dumps(_redacted(value, secrets), default=str) for key, value in content.items()}


def _redacted(value: Any, secrets: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, secrets) for item in value]
    return redact(value, secrets) if isinstance(value, str) else value


def _message(message: Message) -> dict[str, Any]:
    if isinstance(message, ToolMessage):
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.text}]
    else:
        parts = [_part(part) for part in message.content]
    return {"role": message.role, "parts": parts}


def _part(part: object) -> dict[str, Any]:
    match part:
        case Text():
            return {"type": "text", "content": part.text}
        case Thinking():
            return {"type": "reasoning", "content": part.text}
        case ToolCall() | HostedCall():
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
        case HostedResult():
            response = part.error or [source.url for source in part.sources]
            return {"type": "tool_call_response", "id": part.call_id, "response": response}
    return {"type": "image"}
