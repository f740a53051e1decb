"""Stand-ins for the vendors that search the web. Each takes back only what it gave, whole and in order."""

import json

from providers_kit import (
    AssistantMessage,
    DeepSeekConfig,
    GrokConfig,
    HostedCall,
    HostedResult,
    Text,
    ToolCall,
    Usage,
    WebSource,
)
from tests.providers.hosted import first
from tests.providers.vendors import CHAT, Anthropic, Responses, compact, halves, sse

PAGE = WebSource(url="https://example.com/tea", title="Tea", quote="Tea is brewed at 80 degrees.")
OTHER = WebSource(url="https://example.org/other", title="Other")


def search(id="s1", query="tea"):
    return HostedCall(id=f"srvtoolu_{id}", name="web_search", arguments={"query": query})


def found(id="s1", *sources):
    return HostedResult(call_id=f"srvtoolu_{id}", name="web_search", sources=sources or (PAGE, OTHER))


def cites(text="At 80 degrees.", source=PAGE):
    return Text(text=text, sources=(source,))


def reply(*parts, **fields):
    content = tuple(Text(text=part) if isinstance(part, str) else part for part in parts)
    return AssistantMessage(content=content, **fields)


def paused(*parts, **fields):
    return reply(*parts, stop_reason="paused", **fields)


ANSWER = reply("Let me look. ", search(), found(), cites())


async def online_chat(agent, name="chat"):
    return await (await agent.workspace("online", network=True)).conversation(name)


class SearchingClaude(Anthropic):
    def __init__(self):
        self.given = []
        """The blocks and citations that it would take back."""
        self.has_expired = False

    def check(self, seen):
        super().check(seen)
        declared = {tool["name"] for tool in seen.body.get("tools", ()) if "type" in tool}
        pending, urls = set(), set()
        for message in seen.body["messages"]:
            for block in message["content"]:
                kind = block["type"]
                if kind == "server_tool_use":
                    assert block in self.given
                    assert block["name"] in declared
                    pending.add(block["id"])
                elif kind.endswith("_tool_result"):
                    assert block in self.given
                    pending.remove(block["tool_use_id"])
                    urls.update(page["url"] for page in block["content"] if isinstance(page, dict))
                elif message["role"] == "user":
                    assert kind == "tool_result" or not pending, "a server call has no result"
                assert all(it in self.given and it["url"] in urls for it in block.get("citations", ()))

    def refusal(self, seen):
        is_stale = self.has_expired and "encrypted_content" in compact(seen.body)
        return first((is_stale, "messages.1.content.2: Invalid `encrypted_content` in `search_result` block"))

    def render(self, reply):
        events = [{"type": "message_start", "message": {"usage": {"input_tokens": 100}}}]
        for index, part in enumerate(reply.content):
            block, deltas = self._streamed(part)
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        reasons = {"paused": "pause_turn", "stop": "tool_use" if reply.tool_calls else "end_turn"}
        end = {
            "stop_reason": reasons[reply.stop_reason],
            "container": reply.container and {"id": reply.container},
        }
        done = [part.name for part in reply.hosted if isinstance(part, HostedResult) and not part.error]
        uses = {f"{name}_requests": done.count(name) for name in ("web_search", "web_fetch")}
        tokens = (reply.usage or Usage(input_tokens=1000)).input_tokens
        usage = {"input_tokens": tokens, "output_tokens": 100, "server_tool_use": uses}
        return sse(*events, {"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"})

    def _streamed(self, part):
        if isinstance(part, HostedCall | ToolCall):
            kind = "tool_use" if isinstance(part, ToolCall) else "server_tool_use"
            block = {"type": kind, "id": part.id, "name": part.name, "input": {}}
            self.given.append(block | {"input": part.arguments})
            pieces = halves(json.dumps(part.arguments))
            return block, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        if isinstance(part, HostedResult):
            block = {"type": f"{part.name}_tool_result", "tool_use_id": part.call_id}
            self.given.append(block | {"content": self._content(part)})
            return self.given[-1], []
        kind, index = "web_search_result_location", f"sealed by {id(self)}"
        citations = [
            {"type": kind, "url": it.url, "title": it.title, "cited_text": it.quote, "encrypted_index": index}
            for it in part.sources
        ]
        self.given += citations
        deltas = [{"type": "citations_delta", "citation": citation} for citation in citations]
        return {"type": "text", "text": ""}, [*deltas, {"type": "text_delta", "text": part.text}]

    def _content(self, result):
        if result.error:
            return {"type": f"{result.name}_tool_result_error", "error_code": result.error}
        if result.name == "web_fetch":
            [page] = result.sources
            source = {"type": "text", "media_type": "text/plain", "data": page.quote}
            document = {"type": "document", "title": page.title, "source": source}
            return {"type": "web_fetch_result", "url": page.url, "content": document}
        sealed = {"encrypted_content": f"sealed by {id(self)}", "page_age": None}
        return [
            {"type": "web_search_result", "url": it.url, "title": it.title, **sealed} for it in result.sources
        ]


class SearchingDeepSeek(SearchingClaude):
    """It searches only at its Anthropic address."""

    config, base = DeepSeekConfig, "/v1"

    def wire_for(self, seen):
        return self if seen.path == "/anthropic/v1/messages" else CHAT


class SearchingOpenAI(Responses):
    fields = frozenset({"allowed_domains"})

    def __init__(self):
        self.given = []

    def check(self, seen):
        super().check(seen)
        declared = [tool for tool in seen.body.get("tools", ()) if tool["type"] == "web_search"]
        assert len(declared) <= 1
        assert all(tool.get("filters", {}).keys() <= self.fields for tool in declared)
        items = seen.body["input"]
        for at, item in enumerate(items):
            if item["type"] == "web_search_call":
                assert declared
                assert items[at - 1 : at + 1] in self.given, "a search lacks its reasoning"

    def render(self, reply):
        items = []
        for part in reply.content:
            if isinstance(part, HostedCall):
                items += self._search(part, reply)
            elif isinstance(part, Text):
                notes = [{"type": "url_citation", "url": it.url, "title": it.title} for it in part.sources]
                text = {"type": "output_text", "text": part.text, "annotations": notes}
                items.append({"type": "message", "id": f"msg_{len(items)}", "content": [text]})
        events = [
            {"type": "response.output_item.done", "output_index": index, "item": item}
            for index, item in enumerate(items)
        ]
        response = {"output": items, "usage": {"input_tokens": 1000, "output_tokens": 100}}
        return sse(*events, {"type": "response.completed", "response": response})

    def _search(self, call, reply):
        [result] = [it for it in reply.hosted if isinstance(it, HostedResult) and it.call_id == call.id]
        action = {"type": "open_page", **call.arguments}
        if call.name == "web_search":
            action |= {"type": "search", "sources": [{"type": "url", "url": it.url} for it in result.sources]}
        thought = {"type": "reasoning", "id": f"rs_{call.id}", "encrypted_content": "sealed", "summary": []}
        item = {"type": "web_search_call", "id": f"ws_{call.id}", "status": "completed", "action": action}
        self.given.append([thought, item])
        return self.given[-1]


class SearchingGrok(SearchingOpenAI):
    config, fields = GrokConfig, frozenset({"allowed_domains", "excluded_domains"})
