"""OpenCode's events, as the steps of one turn."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from _kit_core.errors import KitError, NotFoundError
from _kit_core.tasks import cancel_and_wait
from agents_kit._values.tool_results import error_result, result_of
from agents_kit.runtimes.native._turn import Call, Ended, Turn
from agents_kit.runtimes.opencode._link import OpenCodeLink
from providers_kit import Content, Text, ThinkingDelta, ToolCall, ToolMessage, Usage
from providers_kit._messages import data_url

Fields = dict[str, Any]

_PERMISSIONS = {"write": "edit", "apply_patch": "edit"}
"""The permission that a tool asks for, where it is not the tool's name."""


class OpenCodeTurn(Turn):
    _link: OpenCodeLink

    def __init__(
        self,
        link: OpenCodeLink,
        thread: str,
        directory: str,
        options: Fields,
        will_ask: Callable[[str], bool],
    ) -> None:
        super().__init__(link, thread)
        self._directory = directory
        self._options = options
        self._will_ask = will_ask
        self._reader: asyncio.Task[None] | None = None
        self._connected: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._sent = False
        self._replies: set[str] = set()
        self._part_types: dict[str, str] = {}
        self._running: dict[str, ToolCall] = {}
        self._early_requests: dict[str, Fields] = {}
        self._finished: set[str] = set()
        self._ending = Ended()

    async def begin(self, content: Sequence[Content]) -> None:
        self._reader = asyncio.create_task(self._listen(), name="agents-kit OpenCode events")
        await self._link.answer(self._connected, "open its event stream")
        if self._failure:
            raise self._failure
        parts = [
            {"type": "text", "text": part.text}
            if isinstance(part, Text)
            else {"type": "file", "mime": part.media_type, "url": data_url(part)}
            for part in content
        ]
        self._sent = True
        try:
            await self._post(f"/session/{self.thread}/prompt_async", {**self._options, "parts": parts})
        except KitError:
            self.ended = True
            raise

    async def allow(self, call: Call) -> None:
        await self._respond(call, {"reply": "once"})

    async def reply(self, call: Call, result: ToolMessage) -> None:
        await self._respond(call, {"reply": "reject", "message": result.text})
        # OpenCode rejects the other open requests with it, and nobody should be asked about those.
        await self._until(lambda: call.result)

    async def _respond(self, call: Call, answer: Fields) -> None:
        request, call.request = call.request, None
        with suppress(NotFoundError):  # It was withdrawn, as the call's result will say.
            await self._post(f"/permission/{request}/reply", answer)

    async def _post(self, path: str, body: Fields) -> None:
        await self._link.request("POST", path, self._directory, body)

    async def _interrupt(self) -> None:
        if not self._sent:
            self.ended = True
            return
        if self._reader and not self._reader.done():
            # An earlier abort would find nothing to stop.
            await self._until(lambda: self.accepted or self.ended)
        await self._post(f"/session/{self.thread}/abort", {})
        self.ended = True

    async def _release(self) -> None:
        if self._reader:
            await cancel_and_wait(self._reader)

    async def _listen(self) -> None:
        try:
            async for event in self._link.events(self._directory):
                self._note_connected()
                fields = event.get("properties")
                if isinstance(fields, dict) and fields.get("sessionID") == self.thread:
                    self.receive(event)
        except KitError as error:
            self.fail(error)
            self._note_connected()

    def _note_connected(self) -> None:
        if not self._connected.done():
            self._connected.set_result(None)

    def _read(self, message: Fields) -> None:
        fields = message["properties"]
        match message["type"]:
            case "session.status":
                self._read_status(fields["status"])
            case "session.error":
                self._read_error(fields["error"])
            case "message.updated":
                self._read_message(fields["info"])
            case "message.part.updated" if fields["part"]["messageID"] in self._replies:
                self._read_part(fields["part"])
            case "message.part.delta" if self._part_types.get(fields["partID"]) == "text":
                self._write(fields["partID"], fields["delta"])
            case "message.part.delta" if self._part_types.get(fields["partID"]) == "reasoning":
                self._steps.append(ThinkingDelta(text=fields["delta"]))
            case "permission.asked":
                self._read_request(fields)
            case "permission.replied":
                self._withdraw(fields["requestID"])

    def _withdraw(self, request: str) -> None:
        for call in self._calls.values():
            if call.request == request:
                call.request = None

    def _read_status(self, status: Fields) -> None:
        if status["type"] == "busy":
            self.accepted = self._sent
        elif status["type"] == "retry":
            self._retry(status["message"], max(0, status["next"] / 1000 - time.time()))
        elif status["type"] == "idle" and self.accepted:
            self._end(self._ending)

    def _read_error(self, error: Fields) -> None:
        """OpenCode may yet recover, as it does from an overflow by compacting."""
        reason = error.get("data", {}).get("message") or error["name"]
        is_overflow = error["name"] == "ContextOverflowError"
        self._ending = Ended(self._overflowed() if is_overflow else self._model_failed(reason))
        if not self.accepted and error["name"] != "MessageAbortedError":
            self._end(self._ending)

    def _read_message(self, info: Fields) -> None:
        if self.accepted and info["role"] == "assistant" and not info.get("summary"):
            self._replies.add(info["id"])
            self.model = self.model or f"{info['providerID']}/{info['modelID']}"

    def _read_part(self, part: Fields) -> None:
        self._part_types[part["id"]] = part["type"]
        if part["id"] in self._finished:
            return
        if part["type"] == "text":
            self._complete_text(part["id"], part["text"])
        elif part["type"] == "tool":
            self._read_tool(part)
        elif part["type"] == "step-finish":
            self._finished.update(self._part_types)
            self._ending = Ended(cut_off=part["reason"] == "length")
            self._finish_step(_usage_in(part["tokens"]))

    def _read_tool(self, part: Fields) -> None:
        state = part["state"]
        call = ToolCall(id=part["callID"], name=part["tool"], arguments=state["input"])
        if state["status"] in ("completed", "error"):
            self._finished.add(part["id"])
            self._running.pop(call.id, None)
            self._close(
                call, error_result(state["error"]) if "error" in state else result_of(state["output"])
            )
        elif state["status"] == "running" and call.id not in self._running:
            self._running[call.id] = call
            if request := self._early_requests.pop(call.id, None):
                self._read_request(request)
            elif not self._will_ask(_PERMISSIONS.get(call.name, call.name)):
                self._open(Call(call))

    def _read_request(self, request: Fields) -> None:
        permission, call_id = request["permission"], request.get("tool", {}).get("callID")
        call = self._running.get(call_id)
        if call_id and call is None:
            self._early_requests[call_id] = request
            return
        if call is None or _PERMISSIONS.get(call.name, call.name) != permission:
            arguments = {"patterns": request["patterns"], **request["metadata"]}
            call = ToolCall(id=call_id or request["id"], name=permission, arguments=arguments)
        self._open(Call(call, request["id"]))
        if not call_id:
            self._calls[call.id].result = result_of("OpenCode may go on.")


def _usage_in(tokens: Fields) -> Usage:
    """OpenCode counts cached tokens apart from the input, and reasoning apart from the output."""
    read, written = tokens["cache"]["read"], tokens["cache"]["write"]
    return Usage(
        input_tokens=tokens["input"] + read + written,
        output_tokens=tokens["output"] + tokens["reasoning"],
        cached_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=tokens["reasoning"],
    )
