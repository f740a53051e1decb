"""A scripted chat-completions server that also checks the work of its clients.

While a clock runs it only counts substrings. It parses each conversation's last request afterwards.
"""

import asyncio
import json
import re
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass

from benchmarks.peers.job import MODEL, WORD, result_of

SCRIPT = re.compile(rb"script:([\w-]+):(\d+):(\d+):([01])")
LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
STREAMED = re.compile(rb'"stream": ?true')
PACE_SECONDS = 0.0002
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


class BenchmarkError(Exception):
    """A measurement failed, or its work was not done."""


@dataclass
class Conversation:
    steps: int
    requests: int = 0
    last_body: bytes = b""


class Script:
    """What the server has seen of one process."""

    def __init__(self):
        self.url = ""
        self.conversations = {}
        self.faults = []

    def answer(self, body):
        """The pieces of the HTTP response, and whether to pause between them."""
        if not (order := SCRIPT.search(body)):
            return self._refuse("A request has lost its prompt.")
        name, (steps, words, paced) = order[1].decode(), map(int, order.groups()[1:])
        conversation = self.conversations.setdefault(name, Conversation(steps))
        step = conversation.requests
        if step > steps or body.count(b'"found-') != step or body.count(b'"call_') != 2 * step:
            return self._refuse(f"Request {step + 1} of {name} is a repeat or lacks part of the history.")
        conversation.requests, conversation.last_body = step + 1, body
        call = tool_call(name, step) if step < steps else None
        reply = streamed if STREAMED.search(body) else whole
        return reply(f"chatcmpl-{name}-{step}", call, words), paced

    def verify(self, conversations):
        """Raise unless this many conversations did all their steps and sent every result in order."""
        if self.faults:
            raise BenchmarkError(self.faults[0])
        if len(self.conversations) != conversations:
            raise BenchmarkError(
                f"The server saw {len(self.conversations)} of {conversations} conversations."
            )
        for name, seen in self.conversations.items():
            messages = json.loads(seen.last_body)["messages"]
            results = [(m["tool_call_id"], m["content"]) for m in messages if m["role"] == "tool"]
            expected = [(tool_call(name, step)["id"], result_of(step)) for step in range(seen.steps)]
            if seen.requests != seen.steps + 1 or results != expected:
                raise BenchmarkError(f"{name} did not send the results of its {seen.steps} steps.")

    def _refuse(self, fault):
        self.faults.append(fault)
        return [json_response({"error": {"message": fault}}, "400 Bad Request")], False


def tool_call(name, step):
    function = {"name": "look_up", "arguments": f'{{"number": {step}}}'}
    return {"id": f"call_{name}_{step}", "type": "function", "function": function}


def json_response(value, status="200 OK"):
    body = json.dumps(value)
    head = f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def whole(id, call, words):
    message = {"content": None, "tool_calls": [call]} if call else {"content": WORD * words}
    reason = "tool_calls" if call else "stop"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    completion = {"id": id, "object": "chat.completion", "created": 1, "model": MODEL}
    return [json_response({**completion, "choices": [choice], "usage": USAGE})]


def streamed(id, call, words):
    def event(data):
        return f"{len(data) + 8:x}\r\ndata: {data}\n\n\r\n".encode()

    def chunk(delta, reason=None, **fields):
        choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
        head = {"id": id, "object": "chat.completion.chunk", "created": 1, "model": MODEL}
        return event(json.dumps({**head, "choices": choices, **fields}))

    deltas = [chunk({"tool_calls": [{"index": 0, **call}]})] if call else [chunk({"content": WORD})] * words
    end = chunk({}, "tool_calls" if call else "stop", usage=USAGE) + event("[DONE]") + b"0\r\n\r\n"
    return [STREAM_HEAD + chunk({"role": "assistant"}), *deltas, end]


class Connection(asyncio.Protocol):
    def __init__(self, script):
        self.script = script
        self.received = bytearray()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        head_end = self.received.find(b"\r\n\r\n")
        if head_end < 0:
            return
        length = LENGTH.search(self.received, 0, head_end)
        end = head_end + 4 + (int(length[1]) if length else 0)
        if len(self.received) >= end:
            request, self.received = bytes(self.received), bytearray()
            self.respond(request, request[head_end + 4 :])

    def respond(self, request, body):
        if not request.startswith(b"POST /v1/chat/completions "):
            self.transport.write(
                json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}]})
            )
            return
        pieces, paced = self.script.answer(body)
        for piece in pieces if paced else [b"".join(pieces)]:
            self.transport.write(piece)
            if paced:
                time.sleep(PACE_SECONDS)  # The loop's timers are too coarse, and there is one client.


@asynccontextmanager
async def serve():
    script = Script()
    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: Connection(script), "127.0.0.1", 0, backlog=4096) as server:
        script.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        yield script
