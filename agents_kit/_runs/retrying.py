"""Going back to just before a run, in a fork, to send its prompt again."""

import re
from dataclasses import replace

from _kit_core.values import new_id
from agents_kit._runs.deps import with_deps
from agents_kit._runs.inbox import Inbox
from agents_kit._runs.runs import Caller, Runs
from agents_kit._runs.setup import make_setup
from agents_kit._store.documents import find_id
from agents_kit._store.journal import Journal
from agents_kit._store.paths import last_said
from agents_kit._values.conversations import Place
from agents_kit._values.prompts import PromptRequest
from agents_kit._values.workspaces import MAX_NAME_LENGTH
from agents_kit.journal._finding import start_of
from agents_kit.journal._records import RunStarted
from providers_kit import File, Image

_FORK_SUFFIX = re.compile(r" \(fork \d+\)$")
_ROOM_FOR_SUFFIX = 16


async def start_of_run(journal: Journal, run_id: str) -> RunStarted:
    path = await journal.path()
    start = path[start_of(path, run_id)].record
    assert isinstance(start, RunStarted)
    return start


async def request_of_run(journal: Journal, start: RunStarted) -> PromptRequest:
    """The run's prompt with its images, attachments and settings."""
    [message] = await journal.with_files([start.message])
    settings = {name: value for name, value in start.settings if name in PromptRequest.model_fields}
    return PromptRequest(
        text=message.text,
        images=[part for part in message.content if isinstance(part, Image)],
        attachments=[part for part in message.content if isinstance(part, File)],
        output_type=start.settings.output_schema,
        **settings,
    )


async def instructions_of_run(runs: Runs, journal: Journal, start: RunStarted) -> str:
    """Those that it would get if it were sent again now. If they are a function, that is called."""
    env, workspace = runs.env, (await journal.workspace()).value
    setup = make_setup(env.config, runs.runtime.defaults, workspace, journal.info, start.settings, {})
    if setup.settings.instructions is not None or not callable(env.config.instructions):
        return setup.settings.instructions or ""
    async with with_deps(env, setup.hook_context(start.run_id)) as context:
        return await env.threads.call(env.config.instructions, context) or ""


async def fork_before(runs: Runs, journal: Journal, run_id: str) -> Journal:
    """Unlike `fork(at=)`, it leaves the run out, so that may be the first one, or unfinished.

    The fork of a conversation that goes by its name is called "NAME (fork 1)", or the next free number.
    """
    runs.runtime.require("branch")
    path, info = await journal.path(), journal.info
    home, position, _ = path[start_of(path, run_id)]

    async def place() -> Place:
        return await last_said(runs.store.state, Place(conversation_id=home, position=position - 1))

    if info.title or info.name == info.id:
        return await runs.store.fork(journal, None, place)
    stem, number = _FORK_SUFFIX.sub("", info.name)[: MAX_NAME_LENGTH - _ROOM_FOR_SUFFIX], 1
    while await find_id(runs.store.state, info.workspace_id, name := f"{stem} (fork {number})"):
        number += 1
    return await runs.store.fork(journal, name, place)


async def send_again(runs: Runs, fork: Journal, original: RunStarted, request: PromptRequest) -> str:
    """Start the run with the original's served tools, if it had any. Returns its id."""
    env, id = runs.env, new_id("run")
    if not original.blocked:  # The stored prompt is what `before_run` made of it already.
        hooks = env.config.hooks.model_copy(update={"before_run": None})
        env = replace(env, config=env.config.model_copy(update={"hooks": hooks}))
    checked = await Inbox(env, fork).prompt(id, request)
    await runs.start(
        fork, request, Caller(request.output_type, serving=original.settings.serving, checked=checked)
    )
    return id
