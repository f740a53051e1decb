"""A history from elsewhere: checking that requests made of it are valid, and the records that tell it."""

from collections.abc import Iterator, Sequence

from _kit_core.errors import AbortedError, InvalidInputError
from _kit_core.values import check_json, new_id
from agents_kit._values.prompts import MAX_PROMPT_CHARACTERS, RunSettings
from agents_kit._values.runs import failure_of
from agents_kit.journal._records import Record, Replied, RunEnded, RunStarted, ToolFinished, ToolStarted
from providers_kit import AssistantMessage, Image, Message, Text, ToolCall, ToolMessage
from providers_kit._messages import MAX_IMAGE_DATA

_UNANSWERED = AbortedError("This prompt has no answer in the history that the conversation began with.")

_HOSTED = ("hosted_call", "hosted_result")

IMPORTER = "history"
"""The owner of the runs that a history is stored as."""


def invalid(index: int, fault: str, remedy: str | None = "Mend it, or leave it out.") -> InvalidInputError:
    return InvalidInputError(f"Invalid history: messages[{index}] {fault}.", remedy)


def check_history(messages: Sequence[Message]) -> None:
    if messages and messages[0].role != "user":
        raise invalid(0, "is not a user's", "Start with a user message, as models require.")
    used: set[str] = set()
    waiting: dict[str, ToolCall] = {}
    asked_at = 0
    for index, message in enumerate(messages):
        _check_content(index, message, follows_pause=index > 0 and _is_paused(messages[index - 1]))
        if isinstance(message, ToolMessage):
            _check_result(index, message, waiting.pop(message.call_id, None), used)
            continue
        _require_results(asked_at, waiting)
        asked_at = index
        for call in message.tool_calls if isinstance(message, AssistantMessage) else ():
            _check_call(index, call, used)
            used.add(call.id)
            waiting[call.id] = call
    _require_results(asked_at, waiting)


def _is_paused(message: Message) -> bool:
    return message.role == "assistant" and message.stop_reason == "paused"


def _check_content(index: int, message: Message, *, follows_pause: bool) -> None:
    images = [part for part in message.content if isinstance(part, Image)]
    others = (part for part in message.content if part.type in ("image", "file", "tool_call", *_HOSTED))
    is_piece = _is_paused(message) or (follows_pause and message.role == "assistant")
    if message.role != "tool" and not (message.text.strip() or any(others) or is_piece):
        raise invalid(index, "is empty")
    characters = sum(len(part.text) for part in message.content if isinstance(part, Text))
    if characters > MAX_PROMPT_CHARACTERS or sum(len(image.data) for image in images) > MAX_IMAGE_DATA:
        raise invalid(index, f"holds over {MAX_PROMPT_CHARACTERS:,} characters, or 24 MB of images")
    for image in images:
        try:
            is_plain = Image(data=image.data, media_type=image.media_type) == image
        except InvalidInputError:
            is_plain = False
        if not is_plain:
            raise invalid(index, "has an image whose data is not base64")


def _check_call(index: int, call: ToolCall, used: set[str]) -> None:
    if not call.id.strip() or not call.name.strip():
        raise invalid(index, "has a tool call without an id or a name")
    if call.id in used:
        raise invalid(index, f"repeats the call id {call.id!r:.80}", "Give each call an id of its own.")
    try:
        check_json(call.arguments)
    except ValueError as error:
        raise invalid(index, f"has a call whose arguments cannot be stored: {error}", None) from None


def _check_result(index: int, result: ToolMessage, call: ToolCall | None, used: set[str]) -> None:
    if call is None:
        cause = "already has a result" if result.call_id in used else "no earlier message makes"
        raise invalid(index, f"is a result for the call {result.call_id!r:.80}, which {cause}")
    if call.name != result.name:
        raise invalid(index, f"is a result of {result.name!r:.80}, but its call is to {call.name!r:.80}")


def _require_results(index: int, waiting: dict[str, ToolCall]) -> None:
    for id in waiting:
        raise invalid(
            index,
            f"makes the call {id!r:.80}, which has no result right after it",
            "Add a ToolMessage for it, or leave the call out.",
        )


def records_of(messages: Sequence[Message]) -> Iterator[tuple[int, Record]]:
    """A run that has ended for each user message, and with each record the index of its message."""
    settings = RunSettings()
    for index, message in enumerate(messages):
        if isinstance(message, AssistantMessage):
            unbilled = message.model_copy(update={"usage": None})
            yield index, Replied(message=unbilled, imported_usage=message.usage)
        elif isinstance(message, ToolMessage):
            yield index, ToolStarted(call_id=message.call_id)
            yield index, ToolFinished(result=message)
        else:
            yield index, RunStarted(run_id=new_id("run"), owner=IMPORTER, message=message, settings=settings)
        if index + 1 == len(messages) or messages[index + 1].role == "user":
            yield index, _ending(message)


def _ending(last: Message) -> RunEnded:
    if isinstance(last, AssistantMessage) and last.stop_reason not in ("incomplete", "paused"):
        return RunEnded(status="completed")
    return RunEnded(status="aborted", error=failure_of(_UNANSWERED))
