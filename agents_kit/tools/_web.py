"""Web search and fetch, which the model's vendor runs on its own side."""

from collections.abc import Sequence
from typing import Any, Literal

from _kit_core.errors import InvalidConfigError
from agents_kit._calling.context import ToolContext
from agents_kit._calling.tool import Tool, VendorTool
from agents_kit._values.tool_results import ToolError, ToolResult
from providers_kit import HostedTool, ToolSpec

# A vendor describes its own tool. These are what a model sees of a stand-in, as in an evaluation.
_DESCRIPTIONS = {"web_search": "Search the web.", "web_fetch": "Read a web page."}
_PARAMETERS = {"web_search": "query", "web_fetch": "url"}


def web_search_tool(
    *,
    max_uses: int | None = None,
    allowed_domains: Sequence[str] | None = None,
    blocked_domains: Sequence[str] = (),
) -> Tool:
    """The vendor's own web search. It is offered in a workspace with `network=True`, if policy allows it.

    A limit that the vendor cannot keep is an `UnsupportedError`.

    Args:
        max_uses: The most searches in one model call.
        allowed_domains: Search only these, such as `"python.org"`, and their subdomains. It may not be empty.
        blocked_domains: Search all but these.
    """
    return _vendor_tool("web_search", max_uses, allowed_domains, blocked_domains)


def web_fetch_tool(
    *,
    max_uses: int | None = None,
    allowed_domains: Sequence[str] | None = None,
    blocked_domains: Sequence[str] = (),
) -> Tool:
    """The vendor's own reader of web pages. It is offered, and limited, as `web_search_tool` is."""
    return _vendor_tool("web_fetch", max_uses, allowed_domains, blocked_domains)


def _vendor_tool(
    name: Literal["web_search", "web_fetch"],
    max_uses: int | None,
    allowed: Sequence[str] | None,
    blocked: Sequence[str],
) -> Tool:
    async def refuse(arguments: dict[str, Any], context: ToolContext[Any]) -> ToolResult:
        raise ToolError(f"{name} did not run: only the model's vendor runs it, and only where it is offered.")

    for option, domains in (("allowed_domains", allowed), ("blocked_domains", blocked)):
        if isinstance(domains, str):
            raise InvalidConfigError(
                f"{option} takes a list of domains, not one string.", f"Write {option}=[{domains!r:.80}]."
            )
    hosted = HostedTool(name=name, max_uses=max_uses, allowed_domains=allowed or (), blocked_domains=blocked)
    if allowed is not None and not hosted.allowed_domains:
        raise InvalidConfigError(
            f"allowed_domains is empty, so {name} could reach no page.",
            "Name a domain, or leave the tool out. To allow every domain, leave allowed_domains out.",
        )
    parameter = _PARAMETERS[name]
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    spec = ToolSpec(name=name, description=_DESCRIPTIONS[name], parameters=schema, hosted=hosted)
    return VendorTool(spec=spec, run=refuse, idempotent=True, tags=frozenset({"web"}))
