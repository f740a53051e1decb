"""Spans by the OpenTelemetry GenAI semantic conventions, v0.1.0."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from agents_kit._calling.context import ToolContext
from agents_kit._calling.invoke import Unwind
from agents_kit._calling.tool import Tool
from agents_kit._telemetry import _content
from agents_kit._values.tool_results import ToolResult
from providers_kit import AssistantMessage, ModelRequest, Usage

if TYPE_CHECKING:
    from agents_kit._runs.execution import Execution

_PROVIDERS = {"openai-responses": "openai", "gemini": "gcp.gemini", "grok": "x_ai", "local": "ollama"}

_tracer = trace.get_tracer("agents_kit")
_run: ContextVar["Execution | None"] = ContextVar("agents_kit_traced_run", default=None)


async def invoke_agent(work: Callable[[], Awaitable[None]], run: "Execution", *_: object) -> None:
    """One stretch of a run, from its start or resumption until it rests."""
    _run.set(run)  # A run has a task, and so a context, of its own.
    name = _agent_name(run)
    attributes = {
        "gen_ai.agent.name": name,
        "agents_kit.agent.id": run.core.id,
        "agents_kit.workspace.id": run.setup.workspace.id,
        "agents_kit.run.id": run.state.id,
    }
    with _span("invoke_agent", name, attributes) as span:
        await work()
        span.set_attribute("agents_kit.run.status", run.state.status)
        if run.error and run.state.status not in ("completed", "waiting"):
            _fail(span, run.state.error.kind if run.state.error else type(run.error).__name__)


async def chat(
    work: Callable[[], Awaitable[AssistantMessage]], _provider: object, request: ModelRequest, *_: object
) -> AssistantMessage:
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
        _record_content(span, lambda: _content.of_request(request))
        reply = await work()
        span.set_attribute("gen_ai.response.model", _split(reply.model or request.model)[1])
        span.set_attribute("gen_ai.response.finish_reasons", [_content.finish_reason(reply)])
        span.set_attributes(_token_counts(reply.usage) if reply.usage else {})
        _record_content(span, lambda: _content.of_reply(reply))
        return reply


async def execute_tool(
    work: Callable[[], Awaitable[ToolResult]],
    tool: Tool,
    arguments: dict[str, Any],
    context: ToolContext,
    *_: object,
) -> ToolResult:
    run = _run.get()
    attributes = {
        "gen_ai.agent.name": _agent_name(run) if run else None,
        "gen_ai.tool.name": tool.name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": context.call_id,
    }
    with _span("execute_tool", tool.name, attributes) as span:
        _record_content(span, lambda: {"gen_ai.tool.call.arguments": arguments})
        result = await work()
        if result.outcome_unknown or result.is_error:
            _fail(span, "outcome_unknown" if result.outcome_unknown else "tool_error")
        else:
            _record_content(span, lambda: {"gen_ai.tool.call.result": _content.text_of(result.content)})
        return result


@contextmanager
def _span(
    operation: str, subject: str | None, attributes: dict[str, Any], kind: SpanKind = SpanKind.INTERNAL
) -> Iterator[Span]:
    run = _run.get()
    common = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": run.journal.id if run else None}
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
            if cause:
                _fail(span, type(cause).__name__)
            raise


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _record_content(span: Span, content: Callable[[], dict[str, Any]]) -> None:
    if span.is_recording() and _content.is_wanted():
        run = _run.get()
        span.set_attributes(_content.encoded(content(), run.core.runtime.secrets() if run else ()))


def _agent_name(run: "Execution") -> str | None:
    name = run.journal.info.title if run.parent else run.core.config.name
    return None if name == "default" else name  # The conventions rule out a framework's default.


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
