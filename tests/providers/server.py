"""A loopback HTTP server that controls every byte, and plays scripted answers in a vendor's format."""

import asyncio
import json
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from providers_kit import Completed, ModelRequest, Text, ToolSpec, UserMessage

TOOL = ToolSpec(name="look_up", parameters={"type": "object", "properties": {"word": {"type": "string"}}})


@dataclass
class Raw:
    """An answer as it goes on the wire. `end` is `finish`, `drop` (the socket) or `hang`."""

    body: bytes | dict | list = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    end: str = "finish"
    bytewise: bool = False


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict | None


class Server:
    def __init__(self, vendor, steps):
        self.vendor = vendor
        self.steps = deque(steps)
        self.routes = dict(vendor.routes)
        self.seen = []
        self.answered = []
        self.refused = []
        self.violations = []
        self.connections = 0
        self.hung_up = asyncio.Event()
        self._tasks = set()

    @property
    def bodies(self):
        return [seen.body for seen in self.seen if seen.path.endswith(self.vendor.path)]

    async def start(self, tls=None):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls, backlog=1024)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def close(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    async def _serve(self, reader, writer):
        self.connections += 1
        self._tasks.add(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            while True:
                answer = await self._answer(await self._read(reader))
                await self._write(writer, answer)
                if answer.end == "hang":
                    await reader.read()
                if answer.end != "finish":
                    break
        self.hung_up.set()
        writer.close()

    async def _read(self, reader):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        content = await reader.readexactly(int(headers.get("content-length", 0)))
        self.seen.append(Seen(first.split()[1], headers, json.loads(content.decode()) if content else None))
        return self.seen[-1]

    async def _answer(self, seen):
        if seen.path in self.routes:
            route = self.routes[seen.path]
            return route(seen) if callable(route) else Raw(route)
        try:
            wire = self.vendor.wire_for(seen)
            assert seen.path.partition("?")[0].endswith(wire.path), f"no route {seen.path}"
            wire.check(seen)
            if refusal := self.vendor.refusal(seen):
                self.refused.append(refusal)
                return Raw({"error": {"type": "invalid_request_error", "message": refusal}}, 400)
            step = self.steps.popleft()
        except (AssertionError, LookupError, TypeError) as violation:
            self.violations.append(violation)
            return Raw({"error": {"message": repr(violation)}}, 400)
        if callable(step):
            step = await step(seen)
        if isinstance(step, Exception):
            return Raw(wire.overflow, 400)
        self.answered.append(seen)
        return step if isinstance(step, Raw) else Raw(wire.render(self.vendor.signed(step, seen)))

    async def _write(self, writer, answer):
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        headers = "".join(f"{name}: {value}\r\n" for name, value in answer.headers.items())
        writer.write(f"HTTP/1.1 {answer.status} X\r\ntransfer-encoding: chunked\r\n{headers}\r\n".encode())
        for piece in [bytes([byte]) for byte in body] if answer.bytewise else filter(None, [body]):
            writer.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            for _ in range(3):  # The client, on the same loop, reads each piece before the next is sent.
                await asyncio.sleep(0)
        if answer.end == "finish":
            writer.write(b"0\r\n\r\n")


def user(text="Hi"):
    return UserMessage(content=(Text(text=text),))


def request(*messages, **fields):
    return ModelRequest(
        **{"model": "test-model", "messages": messages or [user()], "tools": [TOOL], **fields}
    )


async def events_of(provider, *messages, **fields):
    return [event async for event in provider.stream(request(*messages, **fields))]


async def ask(provider, *messages, **fields):
    last = (await events_of(provider, *messages, **fields))[-1]
    assert isinstance(last, Completed)
    return last.message
