"""The tool that hands a task to an agent that speaks A2A."""

from collections.abc import Mapping

from _kit_core.errors import InvalidConfigError
from _kit_core.extras import needs_extra
from agents_kit._calling.context import ToolContext
from agents_kit._calling.declare import tool
from agents_kit._calling.tool import Tool
from agents_kit._values.tool_results import ToolResult
from agents_kit.tools._builtin import check_seconds
from agents_kit.tools._remote import host_for


def a2a_tool(
    name: str,
    url: str,
    *,
    description: str = "Hand a task to an agent that sees nothing of this conversation, and get its answer.",
    token: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = 600,
    max_reply_bytes: int = 4 * 2**20,
    max_depth: int = 3,
) -> Tool:
    """A tool that runs a task on any A2A agent.

    What that agent asks is put to the user, never to the model.

    Args:
        url: The agent's base URL, or that of its card. No request goes to another origin.
        token: A bearer token.
        headers: Other credentials, such as an API key.
        timeout: Seconds after which the call is given up, with its outcome unknown.
        max_reply_bytes: The most that is read of one response.
        max_depth: How many calls between agents-kit agents may be nested, this one included.
    """
    with needs_extra("a2a", "a2a_tool"):
        from agents_kit.tools.a2a._call import Call
        from agents_kit.tools.a2a._peer import Peer

    check_seconds("timeout", timeout)
    if not isinstance(max_reply_bytes, int) or max_reply_bytes < 1:
        raise InvalidConfigError(f"max_reply_bytes is {max_reply_bytes!r}.", "Give a number above 0.")
    peer = Peer(url, token, headers or {}, max_reply_bytes)

    async def hand_over(task: str, context: ToolContext) -> ToolResult:
        return await Call(host_for(task, context, max_depth), peer).result(task)

    # It may run again, since it stores how far it got and sends no message twice.
    return tool(
        hand_over, name=name, description=description, idempotent=True, timeout=timeout, tags=["remote"]
    )
