"""`agents-kit inspect`: the inspector, over a store or over a program's own agent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from _kit_core.errors import InvalidInputError
from agents_kit.cli._console import on_stop_signal
from agents_kit.cli._options import STORE_OPTIONS, Place, first_given, place_options
from agents_kit.cli._output import line, notice, show_warnings

if TYPE_CHECKING:
    from asyncio import Event

    from agents_kit import Agent, AgentInfo
    from agents_kit.inspector._subjects import Inspector


@click.command()
@click.argument("target", metavar="[MODULE:FACTORY]", required=False)
@place_options(*STORE_OPTIONS)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: a free one]")
@click.option("--read-only", is_flag=True, help="Refuse every decision, signal and prompt.")
def inspect(target: str | None, port: int, read_only: bool, **place: Any) -> None:
    """Look at a store's runs, jobs, knowledge and spend in a browser.

    This prints an address, and serves it to this machine alone until Ctrl-C. It needs no model.
    With MODULE:FACTORY, as for `worker`, you can also chat, and fork a run to try it again.
    """
    import asyncio

    if target is None:
        show_warnings()
        asyncio.run(_inspect_store(Place(**place), port, read_only))
        return
    if ":" not in target or "://" in target:
        raise InvalidInputError(  # It is not repeated, since a store's URL may hold a password.
            "The argument is not MODULE:FACTORY.",
            "For a store, put --store before it. For app.py, write app:make_agent.",
        )
    if name := first_given(*STORE_OPTIONS):
        raise InvalidInputError(f"{target} opens its own store and agent.", f"Leave out --{name}.")
    _inspect_program(target, port, read_only)


async def _inspect_store(place: Place, port: int, read_only: bool) -> None:
    import asyncio
    from contextlib import AsyncExitStack
    from dataclasses import replace

    from agents_kit import AgentStorage
    from agents_kit._store.agent_store import DEFAULT_NAME
    from agents_kit.cli._opening import choose, connect, one_agent
    from agents_kit.inspector._subjects import Inspector

    opened: dict[str, Agent] = {}
    lock, stopped = asyncio.Lock(), asyncio.Event()

    async def list_agents() -> list[AgentInfo]:
        infos = await AgentStorage(store).list_agents()
        if place.agent is not None:
            return [choose("agent", infos, place.agent)]
        return sorted(infos, key=lambda info: info.name != DEFAULT_NAME)

    async def open_agent(id: str) -> Agent:
        async with lock:
            if id not in opened:
                opening = one_agent(replace(place, agent=id), read_only=read_only)
                opened[id] = await agents.enter_async_context(opening)
            return opened[id]

    async with await connect(place) as store, AsyncExitStack() as agents:
        for info in (await list_agents())[:1]:  # A wrong --agent or --embedder is refused at once.
            await open_agent(info.id)
        on_stop_signal(stopped.set)
        label = store.folder.name if store.folder else "PostgreSQL"
        inspector = Inspector(
            label=label, list_agents=list_agents, open_agent=open_agent, read_only=read_only
        )
        await _serve(inspector, port, stopped)


def _inspect_program(target: str, port: int, read_only: bool) -> None:
    import asyncio

    from agents_kit._api.handle import runs_of
    from agents_kit.cli._hosting import agent_from, load_factory, run_until_signalled
    from agents_kit.inspector._subjects import inspector_of

    async def serve(agent: Agent) -> None:
        inspector, lifecycle = inspector_of(agent, target, read_only=read_only), runs_of(agent).lifecycle
        # An agent of the blocking API lives on another loop, and the server has to work there.
        await lifecycle.in_turn(lambda: _serve(inspector, port, lifecycle.retiring))

    factory = load_factory(target)
    show_warnings()
    asyncio.run(run_until_signalled(agent_from(factory, target), serve))


async def _serve(inspector: Inspector, port: int, stopped: Event) -> None:
    from agents_kit.inspector._server import serving

    async with serving(inspector, port) as address:
        line(address)
        notice("Open this address in a browser. Ctrl-C stops the inspector.")
        await stopped.wait()
