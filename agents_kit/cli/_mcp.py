"""`agents-kit mcp`: an agent as an MCP server, for a program that starts it and talks over its pipes."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TextIO

import click

from _kit_core.extras import needs_extra
from agents_kit.cli._console import text_output
from agents_kit.cli._options import MODEL_HELP, STORE_OPTIONS, Place, first_given, place_options

if TYPE_CHECKING:
    from agents_kit import Agent


@click.command()
@click.argument("target", metavar="[MODULE:FACTORY]", required=False)
@click.option("--model", metavar="M", help=f"{MODEL_HELP}  [default: local]")
@place_options(*STORE_OPTIONS)
@click.option(
    "--workspace", metavar="NAME", help="The one to serve.  [default: default, or a store's obvious one]"
)
@click.option("--user", metavar="NAME", help="Reach only this user's conversations and notes.")
@click.option(
    "--directory", type=click.Path(exists=True, file_okay=False), default=".", help="The folder to work in."
)
def mcp(target: str | None, model: str | None, user: str | None, directory: str, **options: Any) -> None:
    """Serve an agent to an MCP client over stdin and stdout.

    MODULE:FACTORY is as for `worker`. Without it, the agent of a store answers from its knowledge.
    """
    if target and (name := first_given("model", *STORE_OPTIONS)):
        raise click.UsageError(f"--{name} does not go with MODULE:FACTORY, which opens the agent itself.")
    with needs_extra("mcp,service", "agents-kit mcp"):  # Both at once, so that one install is enough.
        import fastapi  # noqa: F401
        import mcp  # noqa: F401
    import asyncio
    import logging

    from agents_kit.cli._hosting import agent_from, load_factory, run_until_signalled
    from agents_kit.service import Caller
    from agents_kit.service._mcp import serve_stdio

    incoming, outgoing = _take_pipes()  # First, since importing the module may print.
    os.chdir(directory)  # Hosts start their servers in a folder of their own choice.
    place = Place(**options)
    opening = agent_from(load_factory(target), target) if target else _stored_agent(place, model or "local")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")

    async def serve(agent: Agent) -> None:
        workspace = place.workspace if target else await _workspace_of(agent, place)
        await serve_stdio(agent, Caller(workspace=workspace or "default", user=user), incoming, outgoing)

    asyncio.run(run_until_signalled(opening, serve))


def _take_pipes() -> tuple[TextIO, TextIO]:
    """From here on, whatever else prints goes to stderr, and whatever else reads gets nothing."""
    incoming = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    outgoing = text_output(os.dup(1), "utf-8", newline="\n")
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return incoming, outgoing


def _stored_agent(place: Place, model: str) -> AbstractAsyncContextManager[Agent]:
    from agents_kit.cli._opening import one_agent
    from agents_kit.config import AgentConfig, CustomAgentConfig
    from providers_kit import Provider

    place.require_folder()
    config = AgentConfig(runtime=CustomAgentConfig(model=model))
    return one_agent(place, config, create=place.store is not None, provider=Provider.from_env(model=model))


async def _workspace_of(agent: Agent, place: Place) -> str | None:
    from agents_kit import Workspace
    from agents_kit.cli._opening import search_scope

    if not await agent.list_workspaces():
        return place.workspace
    scope = await search_scope(agent, place, None)
    assert isinstance(scope, Workspace)
    return (await scope.info()).name
