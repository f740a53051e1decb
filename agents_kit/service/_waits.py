"""Telling people in plain text what a run waits for, where a protocol or a client has no form for it."""

from collections.abc import Sequence

from agents_kit._reports.wording import visible_json
from agents_kit._values.decisions import Interaction

LEFT_TO_APPROVERS = "Waiting for an approval that somebody else must give."


def describe(interaction: Interaction) -> str:
    """A question, or a call with its exact arguments. Characters that would not show are escaped."""
    if interaction.kind == "question" or interaction.tool is None:
        return interaction.title
    return f"{interaction.title}\nTool: {interaction.tool}\nArguments: {visible_json(interaction.arguments)}"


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
