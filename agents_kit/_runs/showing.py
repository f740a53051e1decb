"""What the user of a chat page is shown of a run's messages, which is less than the model is."""

from agents_kit._runs.runs import Runs
from agents_kit._store.journal import Journal
from agents_kit._store.paths import read_back, unless_deleted
from agents_kit._values.conversations import Place
from agents_kit.events import Event, MessageEnd, ToolEnd
from agents_kit.journal._records import Record, Replied, Said, ToolFinished
from providers_kit import Message, Text

_FAILED = (Text(text="The tool failed."),)


def shown_message(record: Record) -> Message | None:
    """`None` for the prompt, and for what the kit or a hook says to the model in the user's role."""
    match record:
        case Replied() | Said(queued_id=str()):
            return record.message
        case ToolFinished():
            return record.result.model_copy(update={"content": _FAILED}) if record.raised else record.result
    return None


async def shown_event(runs: Runs, journal: Journal, event: Event) -> Event | None:
    """The same for an event. It does not say enough, so its record is read where that matters."""
    if isinstance(event, ToolEnd) and event.result.is_error:
        return event.model_copy(update={"result": shown_message(await _record_of(runs, journal, event))})
    if isinstance(event, MessageEnd) and event.message.role == "user":
        return event if shown_message(await _record_of(runs, journal, event)) else None
    return event


async def _record_of(runs: Runs, journal: Journal, event: Event) -> Record:
    assert event.position
    place = Place(conversation_id=event.conversation_id, position=event.position)
    async with unless_deleted(runs.store.state, journal.info):
        return (await anext(read_back(runs.store.state, place))).record
