"""A conversation's history by prompt, for a client that has lost its own copy."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._reports.traces import Trace, traces_of
from agents_kit._runs.showing import shown_message
from agents_kit._values.knowledge import KnowledgeHit
from providers_kit import AssistantMessage, Message, Thinking, ToolMessage, UserMessage


class Step(NamedTuple):
    """A reply, and the results that its calls have so far, by their ids."""

    reply: AssistantMessage
    results: dict[str, ToolMessage]


class Steering(NamedTuple):
    """A steering message or a follow-up, which joined a run that was under way."""

    position: int
    text: str


class Turn(NamedTuple):
    """A prompt with as much of its answer as is stored."""

    run_id: str
    prompt: UserMessage
    steps: list[Step | Steering]
    citations: list[KnowledgeHit]


async def turns_of(conversation: Conversation) -> list[Turn]:
    """Oldest first. Queued prompts come last."""
    return await runs_of(conversation).lifecycle.in_turn(partial(_turns_of, conversation))


def thinking_of(conversation: Conversation, reply: AssistantMessage) -> str:
    """None is shown where there is a `check_output`, since that does not see it."""
    if runs_of(conversation).env.config.hooks.check_output:
        return ""
    return "".join(part.text for part in reply.content if isinstance(part, Thinking))


async def _turns_of(conversation: Conversation) -> list[Turn]:
    journal = journal_of(conversation)
    queued = [item for item in await conversation.queued() if item.starts_run]
    path = await journal.path()
    shown = {placed.position: shown_message(placed.record) for placed in path}
    traces = await traces_of(runs_of(conversation), journal.info, path)
    turns = {trace.run.id: _turn_of(trace, shown) for trace in traces}
    for item in queued:  # It may have started since the queue was read.
        turns.setdefault(item.id, Turn(item.id, item.message, [], []))
    prompts = await journal.with_files([turn.prompt for turn in turns.values()])
    return [
        turn._replace(prompt=prompt)
        for turn, prompt in zip(turns.values(), prompts, strict=True)
        if isinstance(prompt, UserMessage)
    ]


def _turn_of(trace: Trace, shown: Mapping[int, Message | None]) -> Turn:
    steps: list[Step | Steering] = []
    results: dict[str, ToolMessage] = {}
    for position in (step.position for step in trace.steps):
        match message := shown[position]:
            case AssistantMessage():
                steps.append(Step(message, results := {}))
            case ToolMessage():
                results[message.call_id] = message
            case UserMessage():
                steps.append(Steering(position, message.text))
    return Turn(trace.run.id, trace.run.start.message, steps, trace.run.citations)
