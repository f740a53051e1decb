"""A conversation's history by prompt, for a client that has lost its own copy."""

from functools import partial
from typing import NamedTuple

from agents_kit._api.conversation import Conversation
from agents_kit._api.handle import journal_of, runs_of
from agents_kit._reports.traces import Trace, traces_of
from agents_kit._values.knowledge import KnowledgeHit
from providers_kit import AssistantMessage, Thinking, ToolMessage, UserMessage


class Step(NamedTuple):
    """A reply, and the results that its calls have so far, by their ids."""

    reply: AssistantMessage
    results: dict[str, ToolMessage]


class Turn(NamedTuple):
    """A prompt with as much of its answer as is stored."""

    run_id: str
    prompt: UserMessage
    steps: list[Step]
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
    traces = await traces_of(runs_of(conversation), journal.info, await journal.path())
    turns = {trace.run.id: _turn_of(trace) for trace in traces}
    for item in queued:  # It may have started since the queue was read.
        turns.setdefault(item.id, Turn(item.id, item.message, [], []))
    prompts = await journal.with_files([turn.prompt for turn in turns.values()])
    return [
        turn._replace(prompt=prompt)
        for turn, prompt in zip(turns.values(), prompts, strict=True)
        if isinstance(prompt, UserMessage)
    ]


def _turn_of(trace: Trace) -> Turn:
    steps: list[Step] = []
    for item in (step.item for step in trace.steps):
        if isinstance(item, AssistantMessage):
            steps.append(Step(item, {}))
        elif isinstance(item, ToolMessage):
            steps[-1].results[item.call_id] = item
    return Turn(trace.run.id, trace.run.start.message, steps, trace.run.citations)
