"""The narrower Responses API that a ChatGPT subscription may call."""

from typing import Any

from providers_kit._json import dumps, loads
from providers_kit._messages import AssistantMessage, Message
from providers_kit._protocol import ModelInfo, ModelRequest
from providers_kit.models._hosted import hosted_tools
from providers_kit.models._profile import Profile, Report
from providers_kit.wire._adapter import Prepared
from providers_kit.wire._reply import count
from providers_kit.wire._responses import ResponsesAdapter
from providers_kit.wire._web import refuse_limits

_NAMESPACE = "agent"


class ChatGPTAdapter(ResponsesAdapter):
    """Function tools are taken only inside a namespace, which their past calls must name too."""

    lacks = (*ResponsesAdapter.lacks, "metadata", "output_limit", "temperature")

    @property
    def listing_tells(self) -> bool:
        return True  # A subscription's window may be smaller than the catalogue's.

    async def list_models(self) -> list[Report]:
        listing = await self.endpoint.json("/models")
        return [
            Report(
                ModelInfo(
                    selector=entry.get("slug") or entry["id"],
                    display_name=entry.get("display_name"),
                    context_window=count(entry, "context_window") or None,
                )
            )
            for entry in listing["models" if "models" in listing else "data"]
            if entry.get("visibility", "list") == "list"
        ]

    def encode_message(self, selector: str, message: Message) -> bytes:
        encoded = super().encode_message(selector, message)
        if not (isinstance(message, AssistantMessage) and message.tool_calls):
            return encoded
        return b",".join(
            dumps(item | {"namespace": _NAMESPACE} if item["type"] == "function_call" else item)
            for item in loads(b"[%b]" % encoded)
        )

    async def prepare(self, request: ModelRequest, profile: Profile) -> Prepared:
        for tool in hosted_tools(request):
            refuse_limits(self.name, tool, ["max_uses"])
        prepared = await super().prepare(request, profile)
        if tools := prepared.payload["tools"]:
            prepared.payload["tools"] = dumps(_grouped(loads(tools)))
        return prepared


def _grouped(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    functions = [tool for tool in tools if tool["type"] == "function"]
    group = {"type": "namespace", "name": _NAMESPACE, "description": "The agent's tools.", "tools": functions}
    return [tool for tool in tools if tool["type"] != "function"] + ([group] if functions else [])
