"""Hosted web search and fetch in each wire format: how they are declared, and how their work is read."""

from collections.abc import Iterable, Sequence
from typing import Any

from _kit_core.errors import UnsupportedError
from providers_kit._json import dumps
from providers_kit._messages import HostedCall, HostedResult, WebSource
from providers_kit._protocol import HostedTool

_ANTHROPIC_TYPES = {"web_search": "web_search_20250305", "web_fetch": "web_fetch_20250910"}
_LIMITS = ("max_uses", "allowed_domains", "blocked_domains")
_GROK_DOMAINS = 5


def limits_of(tool: HostedTool) -> dict[str, Any]:
    return {name: value for name in _LIMITS if (value := getattr(tool, name))}


def refuse_limits(vendor: str, tool: HostedTool, names: Iterable[str] = _LIMITS) -> None:
    """A limit that the vendor would ignore must not look as if it held."""
    for name in names:
        if getattr(tool, name):
            raise UnsupportedError(
                f"{vendor} cannot hold {tool.name} to {name}.",
                "Leave that option out, or use a model of anthropic, which takes them all.",
            )


def anthropic_tool(tool: HostedTool) -> dict[str, Any]:
    return {"type": _ANTHROPIC_TYPES[tool.name], "name": tool.name, **limits_of(tool)}


def anthropic_call(block: dict[str, Any]) -> HostedCall:
    return HostedCall(
        id=block["id"], name=block["name"], arguments=_texts_in(block["input"]), opaque=dumps(block).decode()
    )


def anthropic_result(block: dict[str, Any]) -> HostedResult:
    """Its content is a list of search results, one fetched page, or an error."""
    content = block.get("content") or []
    if isinstance(content, dict):
        title = (content.get("content") or {}).get("title")
        content = [{"title": title, **content}]
    return HostedResult(
        call_id=block["tool_use_id"],
        name=block["type"].removesuffix("_tool_result"),
        sources=sources_in(content),
        error=next((entry["error_code"] for entry in content if entry.get("error_code")), None),
        opaque=dumps(block).decode(),
    )


def responses_tool(vendor: str, tools: Sequence[HostedTool], *, is_grok: bool) -> dict[str, Any]:
    """The one tool of this format both searches and opens pages, so it stands for either or both."""
    tool, together = tools[0], f"{vendor} searches and opens pages with one tool"
    if any(other.alone for other in tools):
        raise UnsupportedError(
            f"{together}, but policy allows only {tool.name}.",
            "Allow both web_search and web_fetch, or use a model of anthropic.",
        )
    if any(limits_of(other) != limits_of(tool) for other in tools):
        raise UnsupportedError(
            f"{together}, so web_search and web_fetch cannot have different limits.", "Give both the same."
        )
    refuse_limits(vendor, tool, ["max_uses" if is_grok else "blocked_domains"])
    if is_grok and len(tool.allowed_domains or tool.blocked_domains) > _GROK_DOMAINS:
        raise UnsupportedError(f"{vendor} takes at most {_GROK_DOMAINS} domains.", "Name fewer.")
    lists = {"allowed_domains": tool.allowed_domains, "excluded_domains": tool.blocked_domains}
    filters = {name: domains for name, domains in lists.items() if domains}
    return {"type": "web_search", "filters": filters} if filters else {"type": "web_search"}


def responses_work(item: dict[str, Any]) -> tuple[HostedCall, HostedResult]:
    """A `web_search_call` item is both the call and its result. The call keeps it."""
    action = item.get("action") or {}
    name = "web_fetch" if action.get("type") in ("open_page", "find_in_page", "find") else "web_search"
    queries = {"query": "; ".join(action["queries"])} if action.get("queries") else {}
    arguments = _texts_in({key: action.get(key) for key in ("query", "url", "pattern")} | queries)
    call = HostedCall(id=item["id"], name=name, arguments=arguments, opaque=dumps(item).decode())
    error = None if item.get("status") in ("completed", None) else item["status"]
    sources = () if error else sources_in([action, *(action.get("sources") or ())])
    return call, HostedResult(call_id=call.id, name=name, sources=sources, error=error)


def sources_in(entries: Iterable[dict[str, Any]]) -> tuple[WebSource, ...]:
    """Of search results, citations or annotations. Some name a data feed, and have no URL."""
    return tuple(
        WebSource(url=entry["url"], title=entry.get("title"), quote=entry.get("cited_text") or "")
        for entry in entries
        if entry.get("url")
    )


def _texts_in(arguments: dict[str, Any]) -> dict[str, str]:
    return {name: value for name, value in arguments.items() if isinstance(value, str)}
