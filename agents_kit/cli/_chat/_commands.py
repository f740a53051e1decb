"""What a typed line means: text for the model, a skill or template that becomes text, or a command."""

import re
from typing import NamedTuple

from _kit_core.errors import InvalidInputError
from _kit_core.shell_words import split_words
from agents_kit import PromptTemplate, Skill
from agents_kit.cli._output import notice, shortened

Prompts = dict[str, Skill | PromptTemplate]

COMMANDS = {
    "undo": ("[chat]", "Take back the last prompt and its edits (`chat` keeps them)"),
    "redo": ("[chat]", "Take back an undo"),
    "compact": ("[FOCUS]", "Summarise earlier turns, to make room"),
    "model": ("[M]", "Show or change the model"),
    "resume": ("", "Try a failed run again"),
    "abort": ("", "End the unfinished run, as Ctrl-C does"),
    "new": ("", "Start a new conversation"),
    "help": ("", "Show this list"),
    "quit": ("", "Leave, as Ctrl-D does"),
}
_SLASHED = re.compile(r"/([^\s/]+)(?:\s+(.*))?", re.DOTALL)  # A path such as /etc/hosts is just text.


class Command(NamedTuple):
    name: str
    argument: str


class LeaveError(Exception):
    """The user wants to leave, or the input has ended."""


def parse(typed: str | None, prompts: Prompts) -> str | Command:
    """A blank line gives empty text."""
    if typed is None or typed.strip() in ("/quit", "/exit"):
        raise LeaveError
    if not (slashed := _SLASHED.fullmatch(typed.strip())):
        return typed if typed.strip() else ""
    name, argument = slashed[1], slashed[2] or ""
    if name in COMMANDS:
        return Command(name, argument)
    match prompts.get(name):
        case Skill() as skill:
            return skill.prompt(argument)
        case PromptTemplate() as template:
            return template.render(*_words(argument))
    raise InvalidInputError(f"There is no command, skill or template /{name}.", "See /help.")


def show_help(prompts: Prompts) -> None:
    rows = {f"/{name} {hint}": text for name, (hint, text) in COMMANDS.items()}
    for name, prompt in prompts.items():
        hint = prompt.argument_hint if isinstance(prompt, PromptTemplate) else "[REQUEST]"
        if name not in COMMANDS:
            rows[f"/{name} {hint}"] = shortened(prompt.description, 80)
    width = max(map(len, rows))
    for usage, text in rows.items():
        notice(f"{usage:<{width}}  {text}", style=None)
    notice("Type while the agent works to steer it. Alt-Enter starts a new line.")


def _words(argument: str) -> list[str]:
    try:
        return split_words(argument, single_quotes=True)
    except ValueError:  # An apostrophe is no quote.
        return argument.split()
