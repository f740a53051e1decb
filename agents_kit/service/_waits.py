"""Telling people in plain text what a run waits for, where a protocol or a client has no form for it."""

import json
from collections.abc import Sequence

from agents_kit._values.decisions import Interaction

LEFT_TO_APPROVERS = "Waiting for an approval that somebody else must give."


def describe(interaction: Interaction) -> str:
    """A question, or a call with its exact arguments. Characters that would not show are escaped."""
    if interaction.kind == "question" or interaction.tool is None:
        return interaction.title
    arguments = json.dumps(interaction.arguments, ensure_ascii=False)
    visible = "".join(it if it.isprintable() else json.dumps(it)[1:-1] for it in arguments)
    return f"{interaction.title}\nTool: {interaction.tool}\nArguments: {visible}"


def waiting_notice(pending: Sequence[Interaction]) -> str:
    return "\n\n".join(map(_notice, pending))


def _notice(interaction: Interaction) -> str:
    wanted = "approval" if interaction.kind == "approval" else "an answer to a question"
    who = " or ".join(interaction.approvers) or "a person"
    return (
        f"The agent is waiting for {wanted}: {describe(interaction)}\n"
        f"A message cannot settle this. It takes a decision by {who}, at "
        f"POST /conversations/{interaction.conversation_id}/decisions/{interaction.id}"
    )
