"""What the client sends. Of its history, only the last message of the user and the decisions are read."""

from typing import Any, Literal

from pydantic import BaseModel, StrictBool
from pydantic.alias_generators import to_camel

from _kit_core.errors import InvalidInputError
from agents_kit._values.decisions import Allow, Decision, Deny, Dismiss, Submit
from agents_kit.service._files import from_url
from agents_kit.service._sending import Prompt


class _Sent(BaseModel, alias_generator=to_camel):
    """Clients may add fields of their own, which are ignored."""


class Approval(_Sent):
    id: str
    approved: StrictBool | None = None
    reason: str | None = None


class Part(_Sent):
    type: str
    text: str = ""
    url: str = ""
    media_type: str | None = None
    filename: str | None = None
    tool_call_id: str = ""
    state: str | None = None
    approval: Approval | None = None
    output: Any = None
    provider_executed: bool | None = None

    @property
    def stands_for_interaction(self) -> bool:
        """Whether this is no call, but a question or an approval that has a part to itself."""
        return self.tool_call_id.startswith("interaction_")

    def decision(self) -> tuple[str, Decision] | None:
        """With the id of its interaction. The client's output of a real call counts for nothing."""
        if self.state == "approval-responded" and (approval := self.approval):
            return approval.id, Allow() if approval.approved else Deny(approval.reason)
        if self.stands_for_interaction and not self.provider_executed:
            if self.state == "output-available":
                return self.tool_call_id, Submit(self.output)
            if self.state == "output-error":
                return self.tool_call_id, Dismiss()
        return None


class UIMessage(_Sent):
    id: str
    role: str
    parts: list[Part]

    def decisions(self) -> dict[str, Decision]:
        return dict(filter(None, (part.decision() for part in self.parts)))


class ChatRequest(_Sent):
    id: str
    messages: list[UIMessage]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None

    @property
    def last_reply(self) -> UIMessage | None:
        """The assistant's message that the client wants continued, if it wants no new one."""
        if self.trigger == "regenerate-message":
            return None
        said = [message for message in self.messages if message.role in ("user", "assistant")]
        last = next((it for it in said if it.id == self.message_id), said[-1] if said else None)
        return last if last and last.role == "assistant" else None

    def prompt(self) -> Prompt:
        message = next((it for it in reversed(self.messages) if it.role == "user"), None)
        if message is None or not message.id:
            raise InvalidInputError("The request holds no message of the user with an id.")
        text = "\n\n".join(part.text for part in message.parts if part.type == "text")
        files = [from_url(it.url, it.filename, it.media_type) for it in message.parts if it.type == "file"]
        regenerate = self.trigger == "regenerate-message"
        return Prompt(message.id, text, files, regenerate, may_be_edited=self.message_id == message.id)
