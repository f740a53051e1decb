"""`agents-kit worker` and `agents-kit serve`: an agent that runs until it is told to stop."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from agents_kit import Agent

_target = click.argument("target", metavar="MODULE:FACTORY")
_capabilities = click.option(
    "--capability",
    "capabilities",
    metavar="NAME",
    multiple=True,
    help="What other agents can discover this one by. Repeat it for several.",
)
_log_level = click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
)


@click.command()
@_target
@_capabilities
@_log_level
def worker(target: str, capabilities: tuple[str, ...], log_level: str) -> None:
    """Run an agent's routines, jobs, queued prompts and repairs.

    FACTORY is a function in MODULE, sync or async, that returns an agent or open_agent(...).
    SIGTERM or Ctrl-C lets running work finish; a second one leaves it for the next worker.
    """
    _run(target, log_level, lambda agent: agent.work(capabilities=capabilities))


@click.command()
@_target
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one."
)
@click.option("--token", help="What callers must send.  [default: $AGENTS_KIT_TOKEN, which ps does not show]")
@click.option("--workspace", metavar="NAME", default="default", show_default=True, help="The one to serve.")
@click.option(
    "--protocol",
    "protocols",
    type=click.Choice(["vercel", "ag-ui", "openai", "mcp", "a2a"]),
    multiple=True,
    help="One to speak beside the service's own routes. Repeat it for several.",
)
@click.option(
    "--auth", metavar="MODULE:FUNCTION", help="Finds each request's Caller. The token is then optional."
)
@click.option(
    "--origin",
    "origins",
    metavar="URL",
    multiple=True,
    help="One whose pages may call. Repeat it for several.",
)
@click.option(
    "--max-body-bytes", type=click.IntRange(1), metavar="N", help="With attachments.  [default: 1 MiB]"
)
@click.option("--address", metavar="URL", help="Where other agents reach this server, if not at its port.")
@click.option(
    "--mxp", metavar="HOST:PORT", help="Answer MXP on this UDP address too. It has no authentication."
)
@click.option("--mxp-registry", metavar="HOST:PORT", help="An MXP registry to stay registered with.")
@click.option(
    "--mxp-address", metavar="HOST:PORT", help="Where other MXP agents reach this one, if not at --mxp."
)
@_capabilities
@_log_level
def serve(target: str, log_level: str, auth: str | None, max_body_bytes: int | None, **options: Any) -> None:
    """Serve an agent over HTTP, and be its worker too.

    MODULE:FACTORY and signals are as for `worker`.
    """
    import os

    from agents_kit import service
    from agents_kit.cli._hosting import load_factory

    bind, registry, address = (options.pop(name) for name in ("mxp", "mxp_registry", "mxp_address"))
    if bind is None and (registry or address):
        raise click.UsageError("--mxp-registry and --mxp-address need --mxp.")
    if max_body_bytes:
        options["limits"] = service.ServiceLimits(max_body_bytes=max_body_bytes)
    if auth:
        options["auth"] = load_factory(auth)
        options["token"] = options["token"] or os.environ.get("AGENTS_KIT_TOKEN") or None

    async def serve_all(agent: Agent) -> None:
        if bind is None:
            return await service.serve(agent, **options)
        from agents_kit.mxp import listen

        shared = {name: options[name] for name in ("workspace", "capabilities")}
        async with listen(agent, bind, registry=registry, address=address, **shared):
            return await service.serve(agent, **options)

    _run(target, log_level, serve_all)


def _run(target: str, log_level: str, job: Callable[[Agent], Awaitable[None]]) -> None:
    import asyncio
    import logging

    from agents_kit.cli._hosting import agent_from, load_factory, run_until_signalled

    factory = load_factory(target)  # First, so that the module's own logging set-up stands.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("agents_kit").setLevel(log_level.upper())
    if log_level == "debug":
        logging.getLogger("uvicorn.access").setLevel(logging.INFO)
    asyncio.run(run_until_signalled(agent_from(factory, target), job))
