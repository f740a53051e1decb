"""`agents-kit history` and `sql`: reading what an agent has done."""

from __future__ import annotations

import json
import math
import sys
from contextlib import aclosing
from dataclasses import asdict, dataclass, replace
from numbers import Number
from typing import TYPE_CHECKING, Any

import click

from _kit_core.errors import InvalidInputError
from agents_kit.cli._options import Place, at_place, json_option
from agents_kit.cli._output import notice, shortened, table, write, write_json

if TYPE_CHECKING:
    from agents_kit import Conversation
    from storage_kit import StateStore


_TERMINAL_CELL_LENGTH = 200


@dataclass(frozen=True)
class _Listed:
    id: str
    name: str
    workspace: str
    workspace_id: str
    agent: str
    created_at: float
    delegated_by: str | None
    user: str | None


@click.command()
@click.argument("conversation", required=False)
@at_place("store", "folder", "agent", "workspace")
@click.option("--list", "listing", is_flag=True, help="List the conversations instead.")
@click.option("--markdown", is_flag=True, help="Print a whole transcript, with decisions and sources.")
@json_option
async def history(
    place: Place, conversation: str | None, listing: bool, markdown: bool, as_json: bool
) -> None:
    """Show a conversation, or list them.

    CONVERSATION is a name or an id, and may be left out if there is only one.
    """
    if markdown and (as_json or listing):
        raise InvalidInputError("--markdown goes with neither --json nor --list.", "Give one of them.")
    from agents_kit.cli._opening import choose, connect, each_agent, matching

    async with await connect(place) as store:
        found = await _conversations(store, place)
        if listing:
            _show_list(matching(found, conversation), as_json=as_json)
            return
        if conversation is None:
            found = [item for item in found if not item.delegated_by]
        chosen = choose("conversation", found, conversation, how="as the argument, or see them with --list")
        async for _, agent in each_agent(store, replace(place, agent=chosen.agent)):
            chat = await (await agent.get_workspace(chosen.workspace_id)).get_conversation(chosen.id)
            await _show(chat, markdown=markdown, as_json=as_json)


async def _conversations(store: StateStore, place: Place) -> list[_Listed]:
    from agents_kit.cli._opening import choose, each_agent, matching

    found, workspaces = [], []
    async with aclosing(each_agent(store, place)) as agents:
        async for owner, agent in agents:
            workspaces += (own := await agent.list_workspaces())
            for home in matching(own, place.workspace):
                found += [
                    _Listed(
                        info.id,
                        info.name,
                        home.name,
                        home.id,
                        owner.name,
                        info.created_at,
                        info.delegated_by,
                        info.user,
                    )
                    for info in await (await agent.get_workspace(home.id)).list_conversations()
                ]
    if place.workspace is not None and not matching(workspaces, place.workspace):
        choose("workspace", workspaces, place.workspace)  # Raises, with the choices.
    return found


def _show_list(found: list[_Listed], *, as_json: bool) -> None:
    if as_json:
        write_json([asdict(item) for item in found])
    else:
        rows = [(item.name, item.workspace, item.agent, item.id) for item in found]
        table(("conversation", "workspace", "agent", "id"), rows)


async def _show(chat: Conversation, *, markdown: bool, as_json: bool) -> None:
    from agents_kit.cli._messages import show_messages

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


@click.command()
@click.argument("query")
@at_place("store", "folder", "agent")
@json_option
async def sql(place: Place, query: str, as_json: bool) -> None:
    """Run a read-only DuckDB query over an agent's history.

    The views are workspaces, conversations, runs, messages, tool_calls, decisions, sources, jobs and steps.
    """
    from agents_kit.cli._opening import one_agent

    async with one_agent(replace(place, embedder="none")) as agent:
        result = await agent.sql(query)
    try:
        rows = _plain(result.to_pylist())
    except (OverflowError, ValueError) as error:
        raise InvalidInputError(
            f"A value cannot be shown ({error}).", "Cast its column to VARCHAR."
        ) from None
    if as_json:
        write_json(rows)
    else:
        table(result.column_names, [[_cell(value) for value in row.values()] for row in rows])


def _plain(value: Any) -> Any:
    """The nearest JSON value. DuckDB's sums are decimals, and JSON has no NaN."""
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Number():
            return _plain_decimal(value)
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
        case bytes():
            return value.hex()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _plain_decimal(value: Any) -> int | float:
    return int(value) if value == int(value) else float(value)


def _cell(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return shortened(text, _TERMINAL_CELL_LENGTH) if sys.stdout.isatty() else text
