"""Going back to just before a run, in a fork, to send its prompt again."""

from agents_kit._runs.runs import Runs
from agents_kit._store.journal import Journal
from agents_kit._store.paths import last_said
from agents_kit._values.conversations import Place
from agents_kit._values.prompts import PromptRequest
from agents_kit.journal._finding import start_of
from agents_kit.journal._records import RunStarted
from providers_kit import File, Image


async def request_of_run(journal: Journal, run_id: str) -> PromptRequest:
    """The run's prompt with its images, attachments and settings."""
    path = await journal.path()
    start = path[start_of(path, run_id)].record
    assert isinstance(start, RunStarted)
    [message] = await journal.with_files([start.message])
    settings = {name: value for name, value in start.settings if name in PromptRequest.model_fields}
    return PromptRequest(
        text=message.text,
        images=[part for part in message.content if isinstance(part, Image)],
        attachments=[part for part in message.content if isinstance(part, File)],
        output_type=start.settings.output_schema,
        **settings,
    )


async def fork_before(runs: Runs, journal: Journal, run_id: str, name: str | None) -> Journal:
    """Unlike `fork(at=)`, it leaves the run out, so that may be the first one, or unfinished."""
    runs.runtime.require("branch")
    path = await journal.path()
    home, position, _ = path[start_of(path, run_id)]

    async def place() -> Place:
        return await last_said(runs.store.state, Place(conversation_id=home, position=position - 1))

    return await runs.store.fork(journal, name, place)
