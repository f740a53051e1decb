"""`mcp_tools`: the tools of an MCP server, as a toolset."""

from __future__ import annotations

import asyncio
import hashlib
import importlib
import re
import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from _kit_core.errors import ClosedError, IntegrationError, InvalidConfigError
from _kit_core.extras import needs_extra
from _kit_core.loops import PerLoop
from _kit_core.values import StrPath, well_formed
from agents_kit._calling.context import ToolContext
from agents_kit._calling.tool import Tool
from agents_kit._values.tool_results import ToolResult
from agents_kit.tools._builtin import check_seconds
from agents_kit.tools.mcp._server import Server, locate
from providers_kit import ToolSpec

if TYPE_CHECKING:
    from httpx2 import Auth
    from mcp import Client, types

    from agents_kit.tools.mcp._connection import Connection
else:
    Auth = object  # So that `typing.get_type_hints` works without the extra that brings httpx2.

_LIST_SECONDS = 60
"""How long a tool list is trusted, since not every server announces changes."""
_MAX_INSTRUCTION_CHARACTERS = 8000


def mcp_tools(
    server: str | Sequence[StrPath],
    *,
    prefix: str = "",
    include: Collection[str] | None = None,
    approval: bool | None = None,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    headers: Mapping[str, str] | None = None,
    auth: Literal["oauth"] | Auth | None = None,
    timeout: float = 300,
    connect_timeout: float = 60,
) -> McpToolset:
    """The tools of an MCP server, which is started or contacted when they are first needed.

    Args:
        server: A command that serves on stdio, or the URL of a streamable HTTP server.
        prefix: With "docs", the server's `search` is offered as `docs_search`.
        include: Offer only these tools, by the server's names for them.
        approval: Whether calls need approval. By default all do but those the server marks read-only.
        env: Variables for a command, which inherits little more than HOME and PATH.
        cwd: The folder in which a command starts.
        headers: HTTP headers for a URL.
        auth: For a URL. "oauth" logs in through the browser when the server asks, and keeps the login for
            later processes. It may also be an object from `mcp.client.oauth`.
        timeout: Seconds after which a call is given up, with its outcome unknown.
        connect_timeout: Seconds for the server to start, and to list its tools.
    """
    check_seconds("timeout", timeout)
    check_seconds("connect_timeout", connect_timeout)
    if not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", prefix):
        raise InvalidConfigError(
            f"Models do not accept {prefix!r}.", "Use up to 32 letters, digits, _ and -."
        )
    return McpToolset(
        locate(server, env or {}, cwd, headers or {}, auth),
        prefix=prefix if prefix[-1:] in ("", "_", "-") else f"{prefix}_",
        include=[include] if isinstance(include, str) else include,
        approval=approval,
        timeout=timeout,
        connect_timeout=connect_timeout,
    )


class McpToolset:
    """What `mcp_tools` returns. A server that has died is started again when it is next needed."""

    def __init__(
        self,
        server: Server,
        *,
        prefix: str,
        include: Collection[str] | None,
        approval: bool | None,
        timeout: float,
        connect_timeout: float,
    ) -> None:
        self._server = server
        self._prefix = prefix
        self._include = include
        self._approval = approval
        self._timeout = timeout
        self._connect_timeout = connect_timeout
        self._connection: Connection | None = None
        self._closed = False
        self._listing = PerLoop(asyncio.Lock)
        self._listed: list[types.Tool] | None = None
        self._tools: Sequence[Tool] = ()
        self._trusted_until = 0.0

    async def list_tools(self) -> Sequence[Tool]:
        """The server's tools.

        This connects if need be, and asks again after a minute or an announced change.
        """
        async with self._listing.get():
            connection, _ = await self._connect()
            if connection.tools_changed or time.monotonic() >= self._trusted_until:
                connection.tools_changed = False
                if (listed := await self._list()) != self._listed:
                    # Instructions change only with the tools, which end the vendor's cached prefix anyway.
                    instructions = self._instructions((await self._connect())[1])
                    self._tools, self._listed = self._declare_all(listed, instructions), listed
                self._trusted_until = time.monotonic() + _LIST_SECONDS
            return self._tools

    async def restart(self) -> None:
        """End the connection, and a server that we started, and connect anew. Calls under way are lost."""
        if self._connection:
            await self._connection.close()
        self._listed = None
        await self.list_tools()

    async def close(self) -> None:
        """End the connection, and a server that was started for it. The toolset cannot be used afterwards."""
        self._closed = True
        if self._connection:
            await self._connection.close()

    async def _connect(self) -> tuple[Connection, Client]:
        if self._connection is None and not self._closed:
            await asyncio.to_thread(_load_sdk)
        while (stale := self._connection) and not stale.is_usable:
            await stale.close()
            if self._connection is stale:  # Unless another task has replaced it meanwhile.
                self._connection = None
        if self._closed:
            raise ClosedError(f"{self._server.label} was closed.", "Call mcp_tools again for a new agent.")
        if self._connection is None:
            from agents_kit.tools.mcp._connection import Connection

            self._connection, self._trusted_until = Connection(self._server), 0.0
        connection = self._connection
        return connection, await connection.client(self._connect_timeout)

    async def _list(self) -> list[types.Tool]:
        connection, _ = await self._connect()
        try:
            return await connection.list_tools(self._connect_timeout)
        except IntegrationError:
            if not connection.session_lost:
                raise
        connection, _ = await self._connect()
        return await connection.list_tools(self._connect_timeout)

    async def _call(
        self, listed: types.Tool, name: str, arguments: dict[str, Any], ctx: ToolContext
    ) -> ToolResult:
        from agents_kit.tools.mcp._calls import Call
        from agents_kit.tools.mcp._questions import Asker

        asker = Asker(self._server, name, arguments, ctx)
        call = Call(self._server, listed.name, arguments, ctx, asker, read_only=_is_read_only(listed))
        return await call.run(self._connect)

    def _instructions(self, client: Client) -> str:
        if not (text := self._server.redact_if_secret(client.instructions or "").strip()):
            return ""
        if len(text) > _MAX_INSTRUCTION_CHARACTERS:
            text = f"{text[:_MAX_INSTRUCTION_CHARACTERS]}\n[The rest is cut.]"
        name = f" {client.server_info.name!r:.80}" if client.server_info else ""
        prefixed = f", whose names here start with {self._prefix}" if self._prefix else ""
        return well_formed(f"The MCP server{name} says this about its tools{prefixed}:\n{text}")

    def _declare_all(self, listed: list[types.Tool], instructions: str) -> Sequence[Tool]:
        names = [each.name for each in listed]
        if missing := set(self._include or ()).difference(names):
            raise InvalidConfigError(
                f"{self._server.label} has no tool {min(missing)!r}.", f"Include some of: {', '.join(names)}."
            )
        return tuple(
            self._declare(each, _portable_name(self._prefix, each.name, names), instructions)
            for each in listed
            if self._include is None or each.name in self._include
        )

    def _declare(self, listed: types.Tool, name: str, instructions: str) -> Tool:
        read_only = _is_read_only(listed)
        return Tool(
            spec=ToolSpec(
                name=name,
                description=self._server.redact_if_secret(listed.description or listed.title or ""),
                parameters={"type": "object", "properties": {}, **listed.input_schema},
            ),
            run=partial(self._call, listed, name),
            approval=not read_only if self._approval is None else self._approval,
            idempotent=read_only,
            timeout=self._timeout,
            tags=frozenset(["mcp", "read"] if read_only else ["mcp"]),
            instructions=instructions,
        )


def _is_read_only(listed: types.Tool) -> bool:
    return bool(listed.annotations and listed.annotations.read_only_hint)


def _load_sdk() -> None:
    with needs_extra("mcp", "mcp_tools"):
        importlib.import_module(f"{__package__}._calls")


def _portable_name(prefix: str, name: str, names: list[str]) -> str:
    """A name that every vendor accepts, and that no other of the server's names maps to."""
    clean = partial(re.sub, r"[^A-Za-z0-9_-]", "_")
    portable = prefix + clean(name)
    collides = clean(name) != name and sum(clean(other) == clean(name) for other in names) > 1
    if collides or not 0 < len(portable) <= 64:
        return f"{portable[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return portable
