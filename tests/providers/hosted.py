"""Stand-ins for the hosted vendors, with the rules of single models and the words of their refusals."""

import hashlib
import re
from base64 import b64decode
from dataclasses import replace
from io import BytesIO
from typing import ClassVar

import PIL.Image

from providers_kit import DeepSeekConfig, GeminiConfig, GrokConfig, Thinking, ToolCall
from tests.providers.vendors import RESPONSES, Anthropic, Chat, Responses, compact

BINDING_BETA = "thinking-binding-controls-2026-08-01"


def first(*rules):
    return next((words for broken, words in rules if broken), None)


def root_union(schemas):
    return any(key in schema for schema in schemas for key in ("anyOf", "oneOf", "allOf"))


def blocks_of(body):
    for message in body["messages"]:
        for block in message["content"]:
            yield block
            yield from (inner for inner in block.get("content", ()) if isinstance(inner, dict))


def nodes_of(schema):
    yield schema
    for child in (*schema.get("properties", {}).values(), *schema.get("anyOf", ())):
        yield from nodes_of(child)


def model_entry(id, window, *types):
    kinds = {
        kind: {"supported": kind in types} for kind in ("adaptive", "enabled", "disabled", "between_tools")
    }
    capabilities = {"thinking": {"supported": True, "types": kinds}, "image_input": {"supported": True}}
    return {"id": id, "max_input_tokens": window, "max_tokens": 64_000, "capabilities": capabilities}


class Claude(Anthropic):
    """Its newest models think by default, and bind each thinking block to all that came before it."""

    def __init__(self, *, lists_models=True, knows_beta=True):
        models = [
            model_entry("claude-opus-5-5", 1_000_000, "adaptive"),
            model_entry("claude-sonnet-5-5", 1_000_000, "adaptive", "between_tools"),
            model_entry("claude-haiku-4-5-20251001", 199_000, "enabled", "disabled"),
        ]
        self.routes = {"/v1/models?limit=1000": {"data": models if lists_models else []}}
        self.knows_beta = knows_beta
        self.dropped = 0

    def refusal(self, seen):
        body = seen.body
        newest = re.search(r"-5-[15]$", body["model"])
        kind, sonnet = body.get("thinking", {}).get("type"), "sonnet" in body["model"]
        nodes = list(nodes_of(body.get("output_config", {}).get("format", {}).get("schema", {})))
        optional = sum(len(node.get("properties", ())) - len(node.get("required", ())) for node in nodes)
        return (
            first(
                (
                    newest
                    and (kind == "disabled" or kind == "enabled" or (kind == "between_tools" and not sonnet)),
                    f'"thinking.type.{kind}" is not supported for this model.'
                    + (' Use "between_tools".' if sonnet else " Use output_config.effort."),
                ),
                (
                    newest and body.get("tool_choice", {}).get("type") in ("any", "tool"),
                    'tool_choice: type "tool" and "any" are not supported for this model.',
                ),
                (
                    "temperature" in body
                    and re.search(r"-(4-[78]|5(-\d)?)$", body["model"].replace("-4-5", "")),
                    "`temperature` is deprecated for this model.",
                ),
                (
                    root_union(tool["input_schema"] for tool in body.get("tools", ())),
                    "input_schema does not support oneOf, allOf, or anyOf at the top level",
                ),
                (
                    sum("anyOf" in node for node in nodes) > 16,
                    "Schemas contains too many parameters with union types (limit: 16).",
                ),
                (optional > 24, "Schemas contains too many optional parameters (limit: 24)."),
            )
            or self._image_refusal(body)
            or (newest and self._binding_refusal(seen))
        )

    def _image_refusal(self, body):
        sources = [block["source"] for block in blocks_of(body) if block["type"] == "image"]
        if len(sources) > 100:
            return "Too many images in the request: the maximum is 100."
        for source in sources:
            try:
                picture = PIL.Image.open(BytesIO(b64decode(source["data"])))
                picture.load()
            except (OSError, ValueError):
                return "Could not process image"
            if picture.format not in ("PNG", "JPEG", "GIF", "WEBP"):
                return "image.source.base64.media_type: Input should be 'image/jpeg' or 'image/png'"
            if source["media_type"] != picture.get_format_mimetype():
                return "Image does not match the provided media type"
            if max(picture.size) > (2000 if len(sources) > 20 else 8000):
                return "At least one of the image dimensions exceed max allowed size"
            if len(source["data"]) > 5 * 2**20:
                return "image exceeds 5 MB maximum"
        return None

    def _binding_refusal(self, seen):
        body, thinking = seen.body, seen.body.get("thinking", {})
        drops = "block_binding" in thinking
        has_beta = self.knows_beta and BINDING_BETA in seen.headers.get("anthropic-beta", "").split(",")
        if drops and not (has_beta and thinking["type"] == "adaptive"):
            return f"thinking.{thinking['type']}.block_binding: Extra inputs are not permitted"
        for at, message in enumerate(body["messages"]):
            for block in message["content"]:
                if block["type"] == "thinking" and block["signature"] != self._signature(body, at):
                    if not drops:
                        return (
                            f"messages.{at}.content.0: Invalid `signature` in `thinking` block. "
                            "The block is bound to a different conversation."
                        )
                    self.dropped += 1
        return None

    def signed(self, reply, seen):
        thought = Thinking(signature=self._signature(seen.body, len(seen.body["messages"])))
        return reply.model_copy(update={"content": (thought, *reply.content)})

    def _signature(self, body, upto):
        prefix = compact([body.get("system"), body.get("tools"), body["messages"][:upto]])
        return hashlib.sha256(without_cache_marks(prefix).encode()).hexdigest()


def without_cache_marks(text):
    return text.replace(',"cache_control":{"type":"ephemeral"}', "")


class OpenAI(Chat):
    """One address for chat completions and Responses."""

    def wire_for(self, seen):
        return RESPONSES if seen.path.endswith(RESPONSES.path) else self

    def refusal(self, seen):
        body, model, is_chat = seen.body, seen.body["model"], self.wire_for(seen) is self
        effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
        reasons = effort != "none" if re.match(r"gpt-(5\.6|6)", model) else effort not in (None, "none")
        tools = [tool.get("function", tool) for tool in body.get("tools", ())]
        return first(
            (
                effort and model.startswith("gpt-4"),
                "Unrecognized request argument supplied: reasoning_effort",
            ),
            (
                is_chat and "-pro" in model,
                "This model is only supported in v1/responses and not in v1/chat/completions.",
            ),
            (
                is_chat and tools and reasons,
                f"Function tools with reasoning_effort are not supported for {model} in "
                "/v1/chat/completions. To use them, use /v1/responses or set reasoning_effort to 'none'.",
            ),
            (
                effort in ("none", "minimal") and "astra" in model,
                f"Unsupported value: '{effort}' is not supported with the '{model}' model. "
                "Supported values are: 'low', 'medium', 'high', and 'xhigh'.",
            ),
            (
                is_chat and "metadata" in body,
                "The 'metadata' parameter is only allowed when 'store' is enabled.",
            ),
            (
                reasons and "temperature" in body,
                "Unsupported value: 'temperature' does not support 0.2 with this model.",
            ),
            (
                "summary" in body.get("reasoning", ()),
                "Your organization must be verified to generate reasoning summaries.",
            ),
            (
                root_union(tool["parameters"] for tool in tools),
                "Invalid schema for function: no 'anyOf' at the top.",
            ),
        )

    def signed(self, reply, seen):
        thought = (Thinking(signature="encrypted"),) if self.wire_for(seen) is RESPONSES else ()
        return reply.model_copy(update={"content": (*thought, *reply.content)})


class DeepSeek(Chat):
    config = DeepSeekConfig

    def refusal(self, seen):
        body = seen.body
        thinks = body.get("thinking", {}).get("type") != "disabled"
        return first(
            (
                thinks and body.get("tool_choice") == "required",
                "Thinking mode does not support this tool_choice",
            ),
            (
                any(
                    "reasoning_content" not in message
                    for message in body["messages"]
                    if "tool_calls" in message
                ),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            ),
            (
                "image_url" in compact(body),
                "Failed to deserialize the JSON body: unknown variant `image_url`",
            ),
        )


class Gemini(Chat):
    config = GeminiConfig

    def refusal(self, seen):
        body, model, effort = seen.body, seen.body["model"], seen.body.get("reasoning_effort")
        calls = [message["tool_calls"][0] for message in body["messages"] if "tool_calls" in message]
        return first(
            (
                effort == "minimal" and re.search(r"3\.7-flash|3\.1-pro", model),
                "Thinking level MINIMAL is not supported for this model.",
            ),
            (
                effort == "none" and "-pro" in model,
                "Budget 0 is invalid. This model only works in thinking mode.",
            ),
            (
                "2.5" in model and "tools" in body and "response_format" in body,
                "Function calling with a response mime type: 'application/json' is unsupported",
            ),
            (
                any("extra_content" not in call for call in calls),
                "Function call is missing a thought_signature.",
            ),
        )

    def signed(self, reply, seen):
        content = tuple(
            part.model_copy(update={"signature": "signed"}) if isinstance(part, ToolCall) else part
            for part in reply.content
        )
        return reply.model_copy(update={"content": content})


class Grok(Responses):
    config = GrokConfig

    def refusal(self, seen):
        off = seen.body.get("reasoning", {}).get("effort") == "none"
        return first((off, "This model does not support 'reasoning_effort' value 'none'."))


class ChatGPT(Responses):
    """The Responses API as a subscription may call it."""

    routes: ClassVar = {
        "/v1/models": {
            "models": [
                {"slug": "gpt-5.6-sol", "visibility": "list", "context_window": 272_000},
                {"slug": "internal", "visibility": "hide"},
            ]
        }
    }

    def check(self, seen):
        body, groups = seen.body, seen.body.get("tools", ())
        refused = "max_output_tokens max_tool_calls temperature top_p metadata truncation user"
        assert body["stream"] is True
        assert not body.keys() & {*refused.split(), "previous_response_id"}
        assert all(item.get("role") != "system" for item in body["input"])
        assert all(group["type"] == "namespace" and group["description"] for group in groups)
        for item in body["input"]:
            assert item["type"] != "function_call" or item["namespace"] in [it["name"] for it in groups]
        functions = [tool for group in groups for tool in group["tools"]]
        super().check(replace(seen, body=body | {"tools": functions}))
