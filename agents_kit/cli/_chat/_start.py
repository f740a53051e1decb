"""From the options of `chat` to a running session."""

import sys
from dataclasses import dataclass
from pathlib import Path

from _kit_core.errors import InvalidInputError
from agents_kit import Agent, Conversation, Workspace, load_skills, load_templates
from agents_kit._calling.declare import ToolSource
from agents_kit._values.workspaces import SandboxMode
from agents_kit.cli._chat._keyboard import open_keyboard
from agents_kit.cli._chat._parsing import COMMANDS, Prompts
from agents_kit.cli._chat._session import Session
from agents_kit.cli._chat._talk import Talk
from agents_kit.cli._choosing import choose, folder_workspace, matching, numbered_conversation, of_folder
from agents_kit.cli._history import show_messages
from agents_kit.cli._opening import one_agent
from agents_kit.cli._output import line, notice
from agents_kit.cli._place import Place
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
        raise InvalidInputError("--new and --conversation exclude each other. Give one of them.")
    if sys.stdin is None:
        raise InvalidInputError("There is no input. Run chat in a terminal, or pipe lines to it.")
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
            talk = Talk(workspace, chat, provider, keyboard, prompts)
            await _greet(talk, options, recap=keyboard.is_person)
            return await Session(talk).run()


def _usual_folders(root: Path, kind: str) -> list[Path]:
    folders = dict.fromkeys(base / ".agents" / kind for base in (root, Path.home()))
    return [folder for folder in folders if folder.is_dir()]


async def _workspace(agent: Agent, place: Place, options: Options) -> Workspace:
    workspace = await _home_of(agent, place, options.conversation) or await folder_workspace(agent, place)
    info = await workspace.info()
    sandbox, network = options.sandbox, options.network
    if sandbox not in (None, info.context.sandbox) or network not in (None, info.context.network):
        await agent.update_workspace(
            info.id, expected_revision=info.revision, sandbox=sandbox, network=network
        )
    return workspace


async def _home_of(agent: Agent, place: Place, conversation: str | None) -> Workspace | None:
    """The workspace of a conversation that was named, where the folder has no workspace of its own."""
    infos = await agent.list_workspaces()
    if conversation is None or place.workspace is not None or of_folder(infos, place.root):
        return None
    homes = [
        info
        for info in infos
        if matching(await (await agent.get_workspace(info.id)).list_conversations(), conversation)
    ]
    return await agent.get_workspace(choose("workspace", homes, None).id) if homes else None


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


async def _greet(talk: Talk, options: Options, *, recap: bool) -> None:
    info, name = await talk.workspace.info(), (await talk.chat.info()).name
    context = info.context
    reach = f"sandbox {context.sandbox}{', with network' if context.network else ''}"
    tools = "no tools" if options.no_tools or not context.cwd else reach
    notice(f"{name} in {context.cwd or info.name}, model {await talk.model()}, {tools}")
    if recap:
        notice("Type /help for commands, and Ctrl-D to leave.")
        line()
        if messages := await talk.chat.history():
            asked = max(index for index, message in enumerate(messages) if message.role == "user")
            show_messages([messages[asked], *messages[asked + 1 :][-_RECAP_MESSAGES:]])
            line()
