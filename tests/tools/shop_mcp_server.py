"""A server on the official SDK that asks questions and changes its tools.

`shop_mcp_server.py ERA LOG` serves on stdio, where ERA is `modern` (2026-07-28) or `legacy`.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Annotated

from mcp import MCPError, types
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, MCPServer, Resolve
from mcp.shared.exceptions import UrlElicitationRequiredError
from pydantic import BaseModel, Field

from tests.support.waiting import until

READ_ONLY = types.ToolAnnotations(read_only_hint=True)
LINK = "https://pay.example/session/1"


class Name(BaseModel):
    name: str = Field(pattern=r"^[\p{L} ]+$")


def ask_name(item: str) -> Elicit[Name]:
    return Elicit(f"Who gets the {item}?", Name)


def told(answer):
    return f"for {answer.data.name}" if answer.action == "accept" else answer.action


def is_modern(ctx):
    return ctx.protocol_version >= "2026-07-28"


def shop(log, **options):
    """Each effect adds a line to the file `log`."""
    options = {"instructions": "Prices are in cents.", **options}
    server = MCPServer("shop", log_level="CRITICAL", **options)

    def effect(line):
        with Path(log).open("a") as file:
            file.write(f"{line}\n")

    add_plain_tools(server, effect)
    add_asking_tools(server, effect)
    add_round_tools(server, effect)
    return server


def add_plain_tools(server, effect):
    @server.tool()
    def order() -> str:
        effect("ordered")
        return "Ordered."

    @server.tool()
    def reject() -> str:
        raise MCPError(types.INVALID_PARAMS, "No such order.")

    @server.tool(structured_output=False)
    def catalogue() -> str:
        return "item " * 300_000

    @server.tool()
    async def grow(name: str, ctx: Context) -> str:
        server.add_tool(lambda: "New.", name=name)
        await (ctx.notify_tools_changed() if is_modern(ctx) else ctx.session.send_tool_list_changed())
        return "Grown."

    @server.tool()
    async def hold(gate: str) -> str:
        effect("holding")
        await until(Path(gate).exists)
        return "Released."


def add_asking_tools(server, effect):
    @server.tool()
    def gift(item: str, answer: Annotated[ElicitationResult[Name], Resolve(ask_name)]) -> str:
        effect(f"{item} {told(answer)}")
        return told(answer)

    @server.tool(annotations=READ_ONLY)
    def quote(item: str, answer: Annotated[ElicitationResult[Name], Resolve(ask_name)]) -> str:
        return told(answer)

    @server.tool()
    async def pay(ctx: Context, link: str = LINK) -> str | types.InputRequiredResult:
        if not is_modern(ctx):
            return (await ctx.elicit_url("Pay here.", link, "1")).action
        if ctx.input_responses:
            return ctx.input_responses["pay"].action
        question = types.ElicitRequestURLParams(message="Pay here.", url=link)
        return types.InputRequiredResult(input_requests={"pay": types.ElicitRequest(params=question)})

    def need_link() -> str:
        effect("tried")
        if (tries := tried.append(1) or len(tried)) > 1:
            return f"Linked at try {tries}."
        link = types.ElicitRequestURLParams(message="Link your bank.", url=LINK, elicitation_id="1")
        raise UrlElicitationRequiredError([link])

    tried = []
    server.add_tool(need_link, name="transfer")
    server.add_tool(need_link, name="balance", annotations=READ_ONLY)


def add_round_tools(server, effect):
    def form(message):
        schema = {"type": "object", "properties": {"name": {"type": "string"}}}
        return types.ElicitRequest(
            params=types.ElicitRequestFormParams(message=message, requested_schema=schema)
        )

    @server.tool()
    async def book(ctx: Context, hang: bool = False) -> str | types.InputRequiredResult:
        """Has an effect in every round."""
        effect(step := ctx.request_state or "reserved")
        if step == "reserved":
            questions = {"a": form("First guest?"), "b": form("Second guest?")}
            return types.InputRequiredResult(input_requests=questions, request_state="named")
        if hang:
            await asyncio.Event().wait()
        if step == "named":
            guests = " and ".join(ctx.input_responses[key].content["name"] for key in "ab")
            return types.InputRequiredResult(input_requests={"a": form("Host?")}, request_state=guests)
        return f"{step}, with {ctx.input_responses['a'].content['name']}"

    @server.tool()
    def nag() -> types.InputRequiredResult:
        return types.InputRequiredResult(input_requests={"a": form("Again?")})

    @server.tool()
    def queue(ctx: Context) -> str | types.InputRequiredResult:
        return "Served." if ctx.request_state else types.InputRequiredResult(request_state="queued")


def refuse_discovery():
    """Answer the client's first request as a server from before 2026-07-28 does."""
    line = b""
    while not line.endswith(b"\n"):
        line += os.read(0, 1) or sys.exit()
    error = {"code": types.METHOD_NOT_FOUND, "message": "Unknown"}
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "error": error}), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "legacy":
        refuse_discovery()
    shop(sys.argv[2]).run()
