"""The rules of history that strict vendors enforce."""

from providers_kit._messages import AssistantMessage, ToolMessage
from providers_kit._request import ModelRequest


def check_request(request: ModelRequest) -> None:
    """Raise `AssertionError` unless each call has one result right after it and the model has the turn."""
    seen: set[str] = set()
    unanswered: set[str] = set()
    for position, message in enumerate(request.messages):
        if isinstance(message, ToolMessage):
            if message.call_id not in unanswered:
                raise AssertionError(f"Message {position} answers {message.call_id!r}, which is not open.")
            unanswered.remove(message.call_id)
        elif unanswered:
            raise AssertionError(f"Message {position} comes before the results of {sorted(unanswered)}.")
        elif isinstance(message, AssistantMessage):
            ids = [call.id for call in message.tool_calls]
            unanswered = set(ids)
            if not all(ids) or len(unanswered) < len(ids) or seen & unanswered:
                raise AssertionError(f"Message {position} has an empty or repeated call id: {ids}.")
            seen |= unanswered
    if unanswered:
        raise AssertionError(f"The calls {sorted(unanswered)} have no results.")
    if not request.messages or isinstance(request.messages[-1], AssistantMessage):
        raise AssertionError("A request must end on a user message or a tool result.")
