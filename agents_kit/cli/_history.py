"""`agents-kit history`: a conversation's messages, or the list of conversations."""

from __future__ import annotations

from contextlib import aclosing
from typing import TYPE_CHECKING, NamedTuple

import click

from _kit_core.errors import InvalidInputError
from agents_kit.cli import _options
from agents_kit.cli._output import line, notice, table, write, write_json
from agents_kit.cli._place import Place

if TYPE_CHECKING:
    from agents_kit import Conversation
    from providers_kit import Message
    from storage_kit import StateStore


class _Listed(NamedTuple):
    id: str
    name: str
    workspace: str
    workspace_id: str
    agent: str
    created_at: float
    delegated_by: str | None


@click.command()
@click.argument("conversation", required=False)
@_options.store
@_options.folder
@_options.agent
@_options.workspace
@click.option("--list", "listing", is_flag=True, help="List the conversations instead.")
@click.option("--markdown", is_flag=True, help="Print a whole transcript, with decisions and sources.")
@_options.as_json
@_options.at_place
async def history(
    place: Place, conversation: str | None, listing: bool, markdown: bool, as_json: bool
) -> None:
    """Show a conversation, or list them.

    CONVERSATION is a name or an id, and may be left out if there is only one.
    """
    if markdown and (as_json or listing):
        raise InvalidInputError("--markdown goes with neither --json nor --list. Give one of them.")
    from agents_kit.cli._choosing import choose, matching
    from agents_kit.cli._opening import connect, each_agent

    async with await connect(place) as store:
        found = await _conversations(store, place)
        if listing:
            _show_list(matching(found, conversation), as_json=as_json)
            return
        if conversation is None:
            found = [item for item in found if not item.delegated_by]
        chosen = choose("conversation", found, conversation, how="as the argument, or see them with --list")
        async for _, agent in each_agent(store, place._replace(agent=chosen.agent)):
            chat = await (await agent.get_workspace(chosen.workspace_id)).get_conversation(chosen.id)
            await _show(chat, markdown=markdown, as_json=as_json)


async def _conversations(store: StateStore, place: Place) -> list[_Listed]:
    from agents_kit.cli._choosing import choose, matching
    from agents_kit.cli._opening import each_agent

    found, workspaces = [], []
    async with aclosing(each_agent(store, place)) as agents:
        async for owner, agent in agents:
            workspaces += (own := await agent.list_workspaces())
            for home in matching(own, place.workspace):
                found += [
                    _Listed(
                        info.id, info.name, home.name, home.id, owner.name, info.created_at, info.delegated_by
                    )
                    for info in await (await agent.get_workspace(home.id)).list_conversations()
                ]
    if place.workspace is not None and not matching(workspaces, place.workspace):
        choose("workspace", workspaces, place.workspace)  # Raises, with the choices.
    return found


def _show_list(found: list[_Listed], *, as_json: bool) -> None:
    if as_json:
        write_json([item._asdict() for item in found])
    else:
        rows = [(item.name, item.workspace, item.agent, item.id) for item in found]
        table(("conversation", "workspace", "agent", "id"), rows)


async def _show(chat: Conversation, *, markdown: bool, as_json: bool) -> None:
    if markdown:
        write(await chat.export("markdown"))
    elif as_json:
        write_json([message.model_dump(mode="json") for message in await chat.history()])
    elif runs := await chat.list_runs():
        show_messages(await chat.history())
        if (last := runs[-1]).status != "completed":
            notice(f"Last run: {last.status.replace('_', ' ')}.", style="yellow")
    else:
        notice("The conversation is empty.")


def show_messages(messages: list[Message]) -> None:
    from agents_kit.cli._calls import call_summary, result_summary

    for number, message in enumerate(messages):
        if message.role == "user":
            if number:
                line()
            for text in message.text.splitlines() or ["(an image)"]:
                line(f"> {text}", style="bold")
        elif message.role == "tool":
            line(result_summary(message), style="dim")
        else:
            if text := message.text.strip():
                write(f"{text}{' [cut off]' if message.incomplete else ''}\n")
            for call in message.tool_calls:
                line(call_summary(call), style="cyan")
