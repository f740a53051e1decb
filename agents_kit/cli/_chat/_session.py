"""Starting `chat`, and its loop: read a line, act on it, and outlive whatever goes wrong with it."""

import asyncio
import sys
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from _kit_core.errors import BusyError, ConflictError, InvalidInputError, KitError
from _kit_core.tasks import cancel_and_wait
from agents_kit import Agent, Conversation, Workspace, load_skills, load_templates
from agents_kit._calling.declare import ToolSource
from agents_kit._values.workspaces import SandboxMode
from agents_kit.cli._chat._commands import COMMANDS, Command, LeaveError, Prompts, parse, show_help
from agents_kit.cli._chat._keyboard import open_keyboard
from agents_kit.cli._chat._runner import Runner
from agents_kit.cli._exits import report
from agents_kit.cli._messages import show_messages
from agents_kit.cli._opening import chat_workspace, matching, numbered_conversation, one_agent
from agents_kit.cli._options import Place
from agents_kit.cli._output import line, notice, shortened
from agents_kit.config import AgentConfig, CustomAgentConfig, CustomToolApproval
from agents_kit.tools import coding_tools, skill_tools
from providers_kit import Provider

_INSTRUCTIONS = (
    "You are an assistant in the user's terminal. Be brief. If you have tools, use them to look at and "
    "change the files of the working folder rather than guessing; paths are relative to that folder."
)
_RECAP_MESSAGES = 6


@dataclass(frozen=True)
class Options:
    model: str | None
    conversation: str | None
    new: bool
    no_tools: bool
    confirm: bool
    sandbox: SandboxMode | None
    network: bool | None
    skills: tuple[Path, ...]
    templates: tuple[Path, ...]


async def start(place: Place, options: Options) -> int:
    """Chat until the user leaves, and give the exit code."""
    if options.new and options.conversation:
        raise InvalidInputError("--new and --conversation exclude each other.", "Give one of them.")
    if sys.stdin is None:
        raise InvalidInputError("There is no input.", "Run chat in a terminal, or pipe lines to it.")
    skill_folders = [*options.skills, *_usual_folders(place.root, "skills")]
    prompts: Prompts = {**await load_skills(skill_folders)}
    for folder in reversed([*options.templates, *_usual_folders(place.root, "prompts")]):
        prompts |= await load_templates(folder)
    approval = CustomToolApproval.INTERACTION if options.confirm else CustomToolApproval.PER_TOOL
    runtime = CustomAgentConfig(model="local", tool_approval=approval, steering_mode="all")
    config = AgentConfig(runtime=runtime, instructions=_INSTRUCTIONS)
    tools: ToolSource = [] if options.no_tools else [coding_tools(), skill_tools(skill_folders)]
    provider = Provider.from_env(model=options.model)
    async with one_agent(place, config, create=True, provider=provider, tools=tools) as agent:
        workspace = await _workspace(agent, place, options)
        chat = await _conversation(workspace, options)
        async with open_keyboard([*COMMANDS, *prompts]) as keyboard:
            runner = Runner(workspace, chat, provider, keyboard, prompts)
            await _greet(runner, options, recap=keyboard.is_person)
            return await Session(runner).run()


def _usual_folders(root: Path, kind: str) -> list[Path]:
    folders = dict.fromkeys(base / ".agents" / kind for base in (root, Path.home()))
    return [folder for folder in folders if folder.is_dir()]


async def _workspace(agent: Agent, place: Place, options: Options) -> Workspace:
    workspace = await chat_workspace(agent, place, options.conversation)
    info = await workspace.info()
    sandbox, network = options.sandbox, options.network
    if sandbox not in (None, info.context.sandbox) or network not in (None, info.context.network):
        await agent.update_workspace(
            info.id, expected_revision=info.revision, sandbox=sandbox, network=network
        )
    return workspace


async def _conversation(workspace: Workspace, options: Options) -> Conversation:
    if options.conversation is None:
        chat = await numbered_conversation(workspace, "chat", new=options.new)
    elif found := matching(await workspace.list_conversations(), options.conversation):
        chat = await workspace.get_conversation(found[0].id)
    else:
        chat = await workspace.conversation(options.conversation)
    if options.model not in (None, (await chat.info()).defaults.model):
        await chat.configure(model=options.model)
    return chat


async def _greet(runner: Runner, options: Options, *, recap: bool) -> None:
    info, name = await runner.workspace.info(), (await runner.chat.info()).name
    context = info.context
    reach = f"sandbox {context.sandbox}{', with network' if context.network else ''}"
    tools = "no tools" if options.no_tools or not context.cwd else reach
    notice(f"{name} in {context.cwd or info.name}, model {await runner.model()}, {tools}")
    if recap:
        notice("Type /help for commands, and Ctrl-D to leave.")
        line()
        if messages := await runner.chat.history():
            asked = max(index for index, message in enumerate(messages) if message.role == "user")
            show_messages([messages[asked], *messages[asked + 1 :][-_RECAP_MESSAGES:]])
            line()


class Session:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._keyboard = runner.keyboard
        self._work: asyncio.Task[None] | None = None
        self._code = 0
        self._keyboard.on_interrupt = self._interrupt

    async def run(self) -> int:
        """The exit code. A script gets that of the first error; a person has seen them all."""
        with suppress(LeaveError):
            await self._attempt(self._resume_unfinished())
            while True:
                await self._attempt(self._act_on(await self._keyboard.read()))
        if await self._runner.chat.pending():
            waits = BusyError("The run waits for a decision.", "Chat again, or see agents-kit pending.")
            if self._keyboard.is_person:
                notice(str(waits))
            else:
                self._fail(waits)
        return 0 if self._keyboard.is_person else self._code

    async def _attempt(self, work: Coroutine[Any, Any, None]) -> None:
        self._work = task = asyncio.create_task(work)
        try:
            await asyncio.wait([task])
        finally:
            await cancel_and_wait(task)
        if task.cancelled():
            notice("Aborted.", style="yellow")
        elif isinstance(error := task.exception(), KitError):
            self._fail(error)
        elif error:
            raise error
        else:
            return
        self._leave_gap()

    def _leave_gap(self) -> None:
        if self._keyboard.is_person:
            line()

    def _interrupt(self) -> bool:
        if not self._work or self._work.done():
            return False
        if not self._work.cancelling():
            self._work.cancel()
        return True

    def _fail(self, error: KitError) -> None:
        code = report(error, "chat")
        self._code = self._code or code

    async def _resume_unfinished(self) -> None:
        runs = await self._runner.chat.list_runs()
        match runs[-1].status if runs else None:
            case "interrupted" | "waiting":
                notice("Going on with the unfinished run.")
                await self._runner.resume()
                self._leave_gap()
            case "failed":
                notice("The last run failed. /resume tries it again.", style="yellow")
            case "running":
                notice("Another process is running this conversation. /resume follows it.", style="yellow")

    async def _act_on(self, typed: str | None) -> None:
        meant = parse(typed, self._runner.prompts)
        if isinstance(meant, Command):
            await self._run_command(*meant)
        elif meant:
            await self._runner.say(meant)
        if meant:
            self._leave_gap()

    async def _run_command(self, name: str, argument: str) -> None:
        runner = self._runner
        match name:
            case "undo" | "redo":
                await self._undo_or_redo(name, argument)
            case "compact":
                await self._compact(argument)
            case "model":
                await self._choose_model(argument)
            case "resume" | "abort":
                await (runner.resume() if name == "resume" else runner.abort())
                notice("No run is unfinished now.")
            case "new":
                model = await runner.model()
                await runner.chat.close()
                runner.chat = await numbered_conversation(runner.workspace, "chat", new=True)
                notice(f"Started {(await runner.chat.configure(model=model)).name}.")
            case "help":
                show_help(runner.prompts)

    async def _undo_or_redo(self, name: str, argument: str) -> None:
        if argument not in ("", "chat"):
            raise InvalidInputError(f"/{name} does not take {argument!r}.", f"Type /{name} or /{name} chat.")
        chat = self._runner.chat
        before = await chat.list_runs()
        try:
            await (chat.undo if name == "undo" else chat.redo)(files=not argument)
        except ConflictError as error:
            raise ConflictError(error.cause, f"To leave the files as they are, type /{name} chat.") from None
        runs = before if name == "undo" else await chat.list_runs()
        done = "Undone" if name == "undo" else "Redone"
        notice(f'{done}: "{shortened(runs[-1].prompt, 60)}"' if runs else f"{done}.")

    async def _compact(self, focus: str) -> None:
        with self._keyboard.status("Summarising the conversation so far"):
            result = await self._runner.chat.compact(focus or None)
        if result.compacted_turns == result.original_turns and not result.tokens_saved:
            notice("There is nothing to compact yet.")
        else:
            notice(f"Compacted. Each request is about {result.tokens_saved:,} tokens shorter.")

    async def _choose_model(self, model: str) -> None:
        if model:
            with self._keyboard.status(f"Looking for {model}"):
                await self._runner.provider.model_info(model)  # Refuses a name that no provider takes.
            await self._runner.chat.configure(model=model)
        notice(f"The model is {await self._runner.model()}.")
