"""What each vendor documents: the requests that it refuses, and how it streams a reply."""

import json
import re
from itertools import pairwise
from typing import ClassVar

from providers_kit import (
    AnthropicConfig,
    AssistantMessage,
    OllamaConfig,
    OpenAIConfig,
    OpenAIResponsesConfig,
    Text,
    Thinking,
    ToolCall,
    Usage,
)

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
MODELS = {"data": [{"id": "test-model"}, {"id": "another"}]}


def says(text="Fine.", **fields):
    return AssistantMessage(content=(Text(text=text),), **fields)


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def sse(*events):
    def lines(event):
        name = f"event: {event['type']}\r\n" if isinstance(event, dict) and "type" in event else ""
        return f"{name}data: {event if isinstance(event, str) else compact(event)}\r\n\r\n"

    return "".join(map(lines, events)).encode("utf-8", "backslashreplace")


def ndjson(*objects):
    return "".join(compact(item) + "\n" for item in objects).encode()


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def check_pairs(steps):
    """`steps` holds ("calls", ids), ("result", id) or ("other", None)."""
    unanswered = set()
    for kind, value in steps:
        if kind == "result":
            unanswered.remove(value)
        else:
            assert not unanswered, "a call has no result right after it"
            unanswered = set(value or ())
    assert not unanswered


class Wire:
    """`check` holds what no client may ever do, and `refusal` the rules of single models."""

    def wire_for(self, seen):
        return self

    def refusal(self, seen):
        return None

    def signed(self, reply, seen):
        return reply


class Ollama(Wire):
    config, base, path = OllamaConfig, "", "/api/chat"
    overflow: ClassVar = {"error": "the input length exceeds the context length"}
    routes: ClassVar = {
        "/api/tags": {"models": [{"name": "test-model"}, {"name": "another"}]},
        "/api/show": {
            "capabilities": ["completion", "tools"],
            "model_info": {"general.architecture": "llama", "llama.context_length": 131072},
        },
    }

    def check(self, seen):
        body = seen.body
        assert body["options"]["num_ctx"] > 0
        assert (body["truncate"], body["shift"]) == (False, False)
        assert "$ref" not in compact(body.get("tools"))
        for message in body["messages"]:
            assert isinstance(message["content"], str)
            assert all(
                isinstance(call["function"]["arguments"], dict) for call in message.get("tool_calls", ())
            )
            assert message["role"] != "tool" or message["tool_name"]

    def render(self, reply):
        messages = []
        for part in reply.content:
            if isinstance(part, ToolCall):
                call = {"function": {"name": part.name, "arguments": part.arguments}}
                messages.append({"tool_calls": [call | {"id": part.id} if part.id else call]})
            else:
                messages += [
                    {"content" if isinstance(part, Text) else "thinking": p} for p in halves(part.text)
                ]
        usage = reply.usage or Usage(input_tokens=9, output_tokens=2)
        last = {"done": True, "done_reason": "length" if reply.stop_reason == "length" else "stop"}
        last |= {"prompt_eval_count": usage.input_tokens, "eval_count": usage.output_tokens}
        return ndjson(*({"message": message, "done": False} for message in messages), last)


class Chat(Wire):
    config, base, path = OpenAIConfig, "/v1", "/chat/completions"
    overflow: ClassVar = {"error": {"message": "This model's maximum context length is 8192 tokens."}}
    routes: ClassVar = {"/v1/models": MODELS}

    def check(self, seen):
        body, steps = seen.body, []
        assert seen.headers["authorization"].startswith(("Bearer ", "Basic "))
        assert body.get("tools") != []
        assert "tools" in body or "tool_choice" not in body
        for message in body["messages"]:
            calls = message.get("tool_calls", ())
            for call in calls:
                assert len(call["id"]) <= 40
                assert NAME.fullmatch(call["function"]["name"])
                json.loads(call["function"]["arguments"])
            if message["role"] == "tool":
                assert isinstance(message["content"], str)
                steps.append(("result", message["tool_call_id"]))
            else:
                assert message["content"] is not None or calls
                steps.append(("calls", [call["id"] for call in calls]))
        check_pairs(steps)

    def render(self, reply):
        chunks = []
        for index, part in enumerate(reply.content):
            if isinstance(part, ToolCall):
                head = {"index": index, "id": part.id, "function": {"name": part.name, "arguments": ""}}
                if part.signature:
                    head["extra_content"] = {"google": {"thought_signature": part.signature}}
                rest = [
                    {"index": index, "function": {"arguments": p}} for p in halves(compact(part.arguments))
                ]
                chunks += [chunk(tool_calls=[fragment]) for fragment in [head, *rest]]
            else:
                key = "content" if isinstance(part, Text) else "reasoning_content"
                chunks += [chunk(**{key: piece}) for piece in halves(part.text)]
        chunks.append(chunk({"tool_use": "tool_calls"}.get(reply.stop_reason, reply.stop_reason)))
        if usage := reply.usage:
            counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
            counts["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens}
            chunks.append({"choices": [], "usage": counts})
        return sse(*chunks, "[DONE]")


class Responses(Wire):
    config, base, path = OpenAIResponsesConfig, "/v1", "/responses"
    overflow: ClassVar = {"error": {"code": "context_length_exceeded", "message": "Your input is too large."}}
    routes: ClassVar = {"/v1/models": MODELS}

    def check(self, seen):
        body, items = seen.body, seen.body["input"]
        assert seen.headers["authorization"].startswith("Bearer ")
        assert body["store"] is False
        functions = [tool for tool in body.get("tools", ()) if tool["type"] != "web_search"]
        assert all(tool["strict"] is False and tool["name"] for tool in functions)
        calls = [item for item in items if item["type"] == "function_call"]
        assert all(len(call["call_id"]) <= 64 and NAME.fullmatch(call["name"]) for call in calls)
        answered = [item["call_id"] for item in items if item["type"] == "function_call_output"]
        assert sorted(answered) == sorted(call["call_id"] for call in calls)
        for item, following in pairwise([*items, {}]):
            if item["type"] == "reasoning":
                assert item["encrypted_content"]
                assert isinstance(item["summary"], list)
                is_call = following.get("type") in ("function_call", "web_search_call")
                assert is_call or following.get("role") == "assistant"

    def render(self, reply):
        events = []
        for index, part in enumerate(reply.content):
            head = {"id": f"i{index}"}
            if isinstance(part, ToolCall):
                head |= {"type": "function_call", "call_id": part.id, "name": part.name}
                kind, text = "function_call_arguments", compact(part.arguments)
                rest = {"arguments": text}
            elif isinstance(part, Thinking):
                head, kind, text = head | {"type": "reasoning"}, "reasoning_summary_text", part.text
                rest = {
                    "summary": [{"type": "summary_text", "text": text}],
                    "encrypted_content": part.signature,
                }
            else:
                head, kind, text = head | {"type": "message"}, "output_text", part.text
                rest = {"content": [{"type": "output_text", "text": text}], "phase": part.phase}
            at = {"output_index": index}
            events.append({"type": "response.output_item.added", **at, "item": head})
            events += [{"type": f"response.{kind}.delta", **at, "delta": piece} for piece in halves(text)]
            events.append({"type": "response.output_item.done", **at, "item": head | rest})
        response = {"output": [event["item"] for event in events if event["type"].endswith("item.done")]}
        if usage := reply.usage:
            response["usage"] = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
            response["usage"]["input_tokens_details"] = {"cached_tokens": usage.cached_tokens}
        status = "incomplete" if reply.stop_reason == "length" else "completed"
        return sse(*events, {"type": f"response.{status}", "response": response})


class Anthropic(Wire):
    config, base, path = AnthropicConfig, "", "/v1/messages"
    overflow: ClassVar = {"error": {"message": "prompt is too long: 210,000 tokens > 200,000 maximum"}}
    routes: ClassVar = {"/v1/models?limit=1000": MODELS}

    def check(self, seen):
        body, steps = seen.body, []
        assert seen.headers["anthropic-version"]
        assert seen.headers.get("x-api-key") or seen.headers["authorization"]
        assert compact(body).count('"cache_control"') <= 4
        roles = [message["role"] for message in body["messages"]]
        last = body["messages"][-1]["content"][-1]["type"]
        is_paused = last == "server_tool_use" or last.endswith("_tool_result")
        assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"] * (not is_paused)
        if (thinking := body.get("thinking", {})).get("type") == "enabled":
            assert 1024 <= thinking["budget_tokens"] < body["max_tokens"]
            assert "temperature" not in body
        for message in body["messages"]:
            assert message["content"]
            for block in message["content"]:
                self._check_block(block, body)
                if message["role"] == "user":
                    steps.append(
                        ("result", block["tool_use_id"]) if "tool_use_id" in block else ("other", None)
                    )
            steps.append(
                ("calls", [block["id"] for block in message["content"] if block["type"] == "tool_use"])
            )
        check_pairs(steps)

    def _check_block(self, block, body):
        assert block["type"] != "text" or block["text"].strip()
        assert block["type"] != "thinking" or block["signature"]
        assert not block.get("is_error") or block["content"]
        if block["type"] == "tool_use":
            assert body["tools"]
            assert NAME.fullmatch(block["id"])
            assert NAME.fullmatch(block["name"])

    def render(self, reply):
        usage = reply.usage or Usage()
        counts = {"input_tokens": usage.input_tokens - usage.cached_tokens}
        counts["cache_read_input_tokens"] = usage.cached_tokens
        events = [{"type": "message_start", "message": {"usage": counts}}, {"type": "ping"}]
        for index, part in enumerate(reply.content):
            if isinstance(part, ToolCall):
                block = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
                deltas = [
                    {"type": "input_json_delta", "partial_json": p} for p in halves(compact(part.arguments))
                ]
            else:
                block = {"type": part.type, part.type: ""}
                deltas = [{"type": f"{part.type}_delta", part.type: piece} for piece in halves(part.text)]
                if isinstance(part, Thinking):
                    deltas.append({"type": "signature_delta", "signature": part.signature})
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        reason = {"stop": "end_turn", "length": "max_tokens"}.get(reply.stop_reason, reply.stop_reason)
        last = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": usage.output_tokens}}
        return sse(*events, {"type": "message_delta", **last}, {"type": "message_stop"})


OLLAMA, CHAT, RESPONSES, ANTHROPIC = VENDORS = Ollama(), Chat(), Responses(), Anthropic()
