"""Codex's notifications, requests and items, as the steps of one turn."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from _kit_core.errors import ProtocolError
from agents_kit._values.tool_results import ToolResult, result_of
from agents_kit.runtimes.codex._link import CodexLink, Message, RefusedError
from agents_kit.runtimes.native._turn import Call, Ended, Turn
from providers_kit import Content, Text, ThinkingDelta, ToolCall, ToolMessage, Usage
from providers_kit._messages import data_url

_POLITE_REFUSALS: dict[str, Message] = {
    "item/permissions/requestApproval": {"permissions": {}},
    "item/tool/requestUserInput": {"answers": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
}
_WIDENINGS = ("additionalPermissions", "networkApprovalContext", "grantRoot")


class CodexTurn(Turn):
    longest_command_wait = 30
    withholds_results = True
    _link: CodexLink

    def __init__(self, link: CodexLink, thread: str, options: Message) -> None:
        super().__init__(link, thread)
        self._options = options
        self._id: str | None = None
        self._announced: dict[str, ToolCall] = {}
        self._total: object = None

    async def begin(self, content: Sequence[Content]) -> None:
        self._link.listeners[self.thread] = self.receive
        parts = [
            {"type": "text", "text": part.text}
            if isinstance(part, Text)
            else {"type": "image", "url": data_url(part)}
            for part in content
        ]
        try:
            await self._link.request("turn/start", threadId=self.thread, input=parts, **self._options)
        except RefusedError:
            self.ended = True
            raise

    async def allow(self, call: Call) -> None:
        self._respond(call, decision="accept")

    async def reply(self, call: Call, result: ToolMessage) -> None:
        if not call.is_ours:
            self._respond(call, decision="decline")
            return
        items = [
            {"type": "inputText", "text": part.text}
            if isinstance(part, Text)
            else {"type": "inputImage", "imageUrl": data_url(part)}
            for part in result.content
        ]
        self._respond(call, success=not result.is_error, contentItems=items)

    def _respond(self, call: Call, **result: Any) -> None:
        self._link.send(id=call.request, result=result)
        call.request = None

    async def _interrupt(self) -> None:
        await self._until(lambda: self._id or self.ended)
        with suppress(RefusedError):  # It has just ended.
            await self._link.request("turn/interrupt", threadId=self.thread, turnId=self._id)
        with suppress(RefusedError):  # An interrupt alone leaves commands running.
            await self._link.request("thread/backgroundTerminals/clean", threadId=self.thread)

    async def _release(self) -> None:
        if self._link.listeners.get(self.thread) == self.receive:
            del self._link.listeners[self.thread]
            self._link.send_request("thread/unsubscribe", threadId=self.thread)

    def _read(self, message: Message) -> None:
        method, params = message["method"], message["params"]
        if "id" in message:
            self._read_request(message)
        elif method == "turn/started":
            self._id = params["turn"]["id"]
        elif method == "turn/completed":
            self._end(self._ending(params["turn"]))
        elif self._id and params.get("turnId") == self._id:  # A background command has an earlier turn's.
            self._read_progress(method, params)

    def _read_progress(self, method: str, params: Message) -> None:
        match method:
            case "item/agentMessage/delta":
                self._write(params["itemId"], params["delta"])
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta":
                self._steps.append(ThinkingDelta(text=params["delta"]))
            case "item/started":
                self._item_started(params["item"])
            case "item/completed":
                self._item_completed(params["item"])
            case "thread/tokenUsage/updated" if params["tokenUsage"]["total"] != self._total:
                self._total = params["tokenUsage"]["total"]
                self._finish_step(_usage_in(params["tokenUsage"]["last"]))
            case "error" if params["willRetry"]:
                self._retry(params["error"].get("additionalDetails") or params["error"]["message"])

    def _item_started(self, item: Message) -> None:
        if (call := _call_of(item)) is None:
            return
        self._announced[call.id] = call
        known = self._calls.get(call.id)
        # Any other item may yet ask for approval, so it is queued when it does, or when it is over.
        if (item.get("processId") or item["type"] == "mcpToolCall") and (known is None or known.result):
            self._open(Call(call))

    def _item_completed(self, item: Message) -> None:
        if item["type"] == "userMessage":
            self.accepted = True
        elif item["type"] == "agentMessage":
            self._complete_text(item["id"], item["text"])
        elif call := _call_of(item):
            self._close(call, _result_in(item))

    def _read_request(self, message: Message) -> None:
        method, params = message["method"], message["params"]
        if method == "item/tool/call":
            given = params["arguments"]
            malformed = None if isinstance(given, dict) else repr(given)
            call = ToolCall(
                id=params["callId"], name=params["tool"], arguments=_as_arguments(given), malformed=malformed
            )
            self._open(Call(call, message["id"], is_ours=True))
        elif method in ("item/commandExecution/requestApproval", "item/fileChange/requestApproval"):
            self._open(Call(self._asked_for(method, params), message["id"]))
        elif method in _POLITE_REFUSALS:
            self._link.send(id=message["id"], result=_POLITE_REFUSALS[method])
        else:
            self._link.decline(message)
            raise ProtocolError(
                f"Codex made the unknown request {method!r:.80}.",
                "Install the version that docs/runtimes.md names, then call resume().",
            )

    def _asked_for(self, method: str, params: Message) -> ToolCall:
        """The call with all that approving it would grant."""
        if method == "item/fileChange/requestApproval":
            call, fields = self._announced[params["itemId"]], [*_WIDENINGS]
        else:
            call, fields = ToolCall(id=params["itemId"], name="bash"), ["command", "cwd", *_WIDENINGS]
        given = {name: params[name] for name in fields if params.get(name) is not None}
        return call.model_copy(update={"arguments": call.arguments | given})

    def _ending(self, turn: Message) -> Ended:
        if turn["status"] == "completed":
            return Ended()
        error = turn.get("error") or {"message": f"the turn was {turn['status']}."}
        if error.get("codexErrorInfo") == "contextWindowExceeded":
            return Ended(self._overflowed())
        return Ended(self._model_failed(error["message"]))


def _call_of(item: Message) -> ToolCall | None:
    """The call of an item that is one of Codex's own tools."""
    match item["type"]:
        case "commandExecution":
            name, arguments = "bash", {"command": item["command"], "cwd": item["cwd"]}
        case "fileChange":
            name, arguments = "apply_patch", {"changes": item["changes"]}
        case "mcpToolCall":
            name, arguments = f"mcp__{item['server']}__{item['tool']}", _as_arguments(item["arguments"])
        case "webSearch":
            name, arguments = "web_search", {"query": item["query"]}
        case "imageView":
            name, arguments = "view_image", {"path": item["path"]}
        case _:
            return None
    return ToolCall(id=item["id"], name=name, arguments=arguments)


def _as_arguments(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _result_in(item: Message) -> ToolResult:
    status = item.get("status", "completed")
    output = item.get("aggregatedOutput") or item.get("error") or item.get("result") or ""
    if code := item.get("exitCode"):
        output = f"{output}\n[Exit code {code}]".lstrip()
    return ToolResult(content=result_of(output or f"[{status}]").content, is_error=status != "completed")


def _usage_in(counts: dict[str, int]) -> Usage:
    return Usage(
        input_tokens=counts["inputTokens"],
        output_tokens=counts["outputTokens"],
        cached_tokens=counts.get("cachedInputTokens", 0),
        cache_write_tokens=counts.get("cacheWriteInputTokens", 0),
        reasoning_tokens=counts.get("reasoningOutputTokens", 0),
    )
