"""The two things that are taken from a client: its last message, and its answers to interrupts."""

from ag_ui import core

from _kit_core.errors import InvalidInputError
from agents_kit._values.decisions import Allow, Decision, Deny, Dismiss, Interaction, Submit
from agents_kit.service._files import from_base64, from_url
from agents_kit.service._sending import Prompt
from providers_kit import File

APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
    "additionalProperties": False,
}


def prompt_of(message: core.UserMessage) -> Prompt:
    if isinstance(message.content, str):
        return Prompt(message.id, message.content)
    text = "\n\n".join(part.text for part in message.content if isinstance(part, core.TextPart))
    files = [_file_of(part) for part in message.content if not isinstance(part, core.TextPart)]
    return Prompt(message.id, text, files)


def decisions_of(entries: list[core.ResumeEntry], pending: list[Interaction]) -> dict[str, Decision]:
    approvals = {asked.id for asked in pending if asked.kind == "approval"}
    return {entry.interrupt_id: _decision_of(entry, entry.interrupt_id in approvals) for entry in entries}


def _file_of(part: core.ImagePart | core.AudioPart | core.VideoPart | core.DocumentPart) -> File:
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    read = from_base64 if isinstance(part.source, core.DataSource) else from_url
    return read(part.source.value, name if isinstance(name, str) else None, part.source.mime_type)


def _decision_of(entry: core.ResumeEntry, is_approval: bool) -> Decision:
    if entry.status == "cancelled":
        return Dismiss()
    if not is_approval:
        return Submit(entry.payload)
    match entry.payload:
        case {"editedArgs": _}:
            raise InvalidInputError(
                "An approval is for the arguments that it showed.", "Deny it, with a reason."
            )
        case True | {"approved": True}:
            return Allow()
        case {"approved": False, "reason": str(reason)}:
            return Deny(reason)
        case False | {"approved": False}:
            return Deny()
    raise InvalidInputError(
        "The payload does not settle this approval.", 'Send {"approved": true} or {"approved": false}.'
    )
