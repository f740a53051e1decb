"""Showing a run as it streams or as it was stored: its messages, tool calls, passages and questions."""

import json
from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack

from _kit_core.errors import InvalidInputError
from agents_kit import Interaction, KnowledgeHit, PromptResponse, Submit, events
from agents_kit._reports.wording import describe_hosted_error, describe_usage, visible_json
from agents_kit._values.decisions import takes_text
from agents_kit.cli._output import PROMPT, line, notice, shortened, spinner, write
from providers_kit import HostedCall, HostedResult, Message, ToolCall, ToolMessage
from providers_kit._messages import as_tool_call, texts_and_hosted

_SUMMARY_LENGTH = 160
_EXCERPT_LENGTH = 400

Status = Callable[[str], AbstractContextManager[object]]
"""Shows a label for as long as its context lasts."""


async def show_reply(stream: AsyncIterable[events.Event]) -> None:
    with ReplyView(spinner) as view:
        async for event in stream:
            view.show(event)
            if isinstance(event, events.RunEnd) and not event.response.citations:
                notice("No passage of the files was used for this answer.", style="yellow")


class ReplyView(AbstractContextManager["ReplyView"]):
    """The reply goes to stdout, and what goes on around it to stderr."""

    def __init__(self, status: Status) -> None:
        self._status = status
        self._waiting = ExitStack()
        self._text = ""

    def __exit__(self, *_: object) -> None:
        self._settle()

    def show(self, event: events.Event) -> None:
        match event:
            case events.TurnStart():
                self._wait("Waiting for the model")
            case events.CompactionStart():
                self._wait("Summarising the conversation so far")
            case events.TextDelta():
                self._write(event.text)
            case events.Retry():
                self._retry(event.reason)
            case events.RunEnd():
                self._settle()
                _show_ending(event.response)
            case _:
                self._show_stored(event)

    def _settle(self) -> None:
        """Leave the cursor at the start of an empty line."""
        self._waiting.close()
        if self._text and not self._text.endswith("\n"):
            line()
        self._text = ""

    def _show_stored(self, event: events.Event) -> None:
        match event:
            case events.MessageEnd(message=message) if message.role == "assistant":
                if not self._text:  # A run in another process sends no deltas.
                    self._write(message.text)
                self._settle()
                for part in message.hosted:
                    _show_hosted(part, notice)
            case events.QueueUpdate(change="delivered"):
                self._settle()
                notice("(The model now has your message.)")
            case events.ToolStart(call=call):
                self._settle()
                notice(_call_summary(call), style="cyan")
                self._wait(f"Running {call.name}")
            case events.ToolEnd(result=result):
                self._settle()
                failed = result.is_error or result.outcome_unknown
                notice(_result_summary(result), style="yellow" if failed else "dim")

    def _write(self, text: str) -> None:
        if text := text if self._text else text.lstrip():
            self._waiting.close()
            write(text)
            self._text = text

    def _retry(self, reason: str) -> None:
        if self._text:
            self._settle()
            notice("The reply broke off. Disregard the text above.", style="yellow")
        self._wait(f"Trying again: {reason}")

    def _wait(self, label: str) -> None:
        self._settle()
        self._waiting.enter_context(self._status(label))


def _show_ending(response: PromptResponse) -> None:
    if response.stop_reason == "length":
        notice("The answer was cut off at the model's output limit.", style="yellow")
    if response.status == "completed" and response.usage.cost:
        notice(describe_usage(response.usage))
    if response.status == "completed" and response.citations:
        line()
        line("Sources:", style="bold")
        for source in dict.fromkeys(map(_source_of, response.citations)):
            line(f"  {source}")


def _source_of(hit: KnowledgeHit) -> str:
    return f"{hit.source_id} ({hit.location})" if hit.location else hit.source_id


def show_messages(messages: list[Message]) -> None:
    for number, message in enumerate(messages):
        if message.role == "user":
            if number:
                line()
            attached = [f"(attached: {file.name!r})" for file in message.files]
            for text in [*attached, *message.text.splitlines()] or ["(an image)"]:
                line(f"{PROMPT}{text}", style="bold")
        elif message.role == "tool":
            line(_result_summary(message), style="dim")
        else:
            for item in texts_and_hosted(message):
                if not isinstance(item, str):
                    _show_hosted(item, line)
                elif text := item.strip():
                    write(f"{text}{' [cut off]' if message.incomplete else ''}\n")
            for call in message.tool_calls:
                line(_call_summary(call), style="cyan")


def _show_hosted(part: HostedCall | HostedResult, show: Callable[..., None]) -> None:
    if isinstance(part, HostedCall):
        show(_call_summary(as_tool_call(part)), style="cyan")
    elif part.error:
        show(f"  {shortened(describe_hosted_error(part), _SUMMARY_LENGTH)}", style="yellow")


def _call_summary(call: ToolCall) -> str:
    arguments = ", ".join(f"{name}={visible_json(value)}" for name, value in call.arguments.items())
    return f"* {shortened(f'{call.name}({arguments})', _SUMMARY_LENGTH)}"


def _result_summary(result: ToolMessage) -> str:
    state = " (outcome unknown)" if result.outcome_unknown else " (error)" if result.is_error else ""
    return f"  {result.name}{state}: {shortened(result.text, _SUMMARY_LENGTH) or 'no output'}"


def details_of(interaction: Interaction) -> Iterator[str]:
    """Every argument in full. Nothing that the tool would get is cut, dropped or invisible."""
    for name, value in interaction.arguments.items():
        label = name if name.isidentifier() and name.isprintable() else visible_json(name)
        lines = value.split("\n") if isinstance(value, str) else []
        if len(lines) > 1 and all(text.expandtabs().isprintable() for text in lines):
            yield f"  {label}:"
            yield from (f"    | {text}" for text in lines)
        else:
            yield f"  {label}: {visible_json(value)}"
    if interaction.kind == "question" and not takes_text(interaction):
        yield f"  The answer is JSON that meets: {visible_json(interaction.response_schema)}"
    if interaction.approvers:
        yield f"Who may decide: {', '.join(map(visible_json, interaction.approvers))}"


def answer_to(question: Interaction, text: str) -> Submit:
    """Text is JSON where the question takes more than text and it reads as JSON."""
    if not takes_text(question):
        try:
            return Submit(content=json.loads(text))
        except (ValueError, RecursionError, InvalidInputError):
            pass
    return Submit(content=text)


def show_hits(hits: list[KnowledgeHit]) -> None:
    if not hits:
        notice("No passage matches.")
    for rank, hit in enumerate(hits, 1):
        if rank > 1:
            line()
        line(f"{rank}. {_source_of(hit)}, score {hit.score:.2f}", style="bold")
        line(shortened(hit.text, _EXCERPT_LENGTH))
