"""JSON-RPC with Codex's app server, over the pipes of one that we start or a WebSocket to one that runs."""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from _kit_core.errors import IntegrationError
from _kit_core.tasks import cancel_and_wait
from agents_kit.config import CodexConfig
from agents_kit.runtimes.native._link import Link

Message = dict[str, Any]

_MAX_MESSAGE_BYTES = 64 * 1024 * 1024
_HELLO = {"clientInfo": {"name": "agents_kit", "version": "1"}, "capabilities": {"experimentalApi": True}}


class RefusedError(IntegrationError):
    """Codex answered a request with an error."""


class CodexLink(Link):
    program = "Codex"
    package = "@openai/codex"

    def __init__(self, config: CodexConfig, env: Mapping[str, str]) -> None:
        super().__init__(config)
        self.listeners: dict[str, Callable[[Message], None]] = {}
        """By thread id."""
        self._config = config
        self._env = env
        self._ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Message]] = {}
        self._outbox: asyncio.Queue[str] = asyncio.Queue()

    def send(self, **message: Any) -> None:
        self._outbox.put_nowait(json.dumps(message))

    def send_request(self, method: str, **params: Any) -> None:
        """Make a request whose answer does not matter."""
        self.send(id=next(self._ids), method=method, params=params)

    def decline(self, request: Message) -> None:
        self.send(id=request["id"], error={"code": -32601, "message": "This client cannot answer that."})

    async def request(self, method: str, **params: Any) -> Any:
        id = next(self._ids)
        reply = self._replies[id] = asyncio.get_running_loop().create_future()
        self.send(id=id, method=method, params=params)
        try:
            await self.answer(reply, f"answer {method}")
        finally:
            del self._replies[id]
        if "error" in (message := reply.result()):
            raise RefusedError(f"Codex refused {method}: {message['error']}.", "Mend that, then try again.")
        return message.get("result")

    async def _serve(self) -> None:
        self.send(id=0, method="initialize", params=_HELLO)
        await (self._attach(self._config.url) if self._config.url else self._start())

    async def _start(self) -> None:
        async with self._launched([*self._config.command, "app-server"], self._env) as process:
            stdin, stdout = process.stdin, process.stdout
            assert stdin and stdout

            async def write(line: str) -> None:
                stdin.write(f"{line}\n".encode())
                await stdin.drain()

            await self._exchange(_lines(stdout), write)

    async def _attach(self, url: str) -> None:
        import aiohttp

        path = url.removeprefix("unix://")
        connector, url = (None, url) if path == url else (aiohttp.UnixConnector(path), "ws://localhost/")
        headers = {"authorization": f"Bearer {token}"} if (token := self._config.token) else {}
        async with (
            aiohttp.ClientSession(connector=connector, headers=headers) as http,
            http.ws_connect(url, max_msg_size=_MAX_MESSAGE_BYTES) as socket,
        ):
            texts = (frame.data async for frame in socket if frame.type is aiohttp.WSMsgType.TEXT)
            await self._exchange(texts, socket.send_str)

    async def _exchange(
        self, incoming: AsyncIterator[str | bytes], write: Callable[[str], Awaitable[None]]
    ) -> None:
        async def keep_writing() -> None:
            with suppress(OSError):  # The reading side learns why.
                while True:
                    await write(await self._outbox.get())

        writer = asyncio.create_task(keep_writing())
        try:
            async for line in incoming:
                self._dispatch(json.loads(line))
        finally:
            await cancel_and_wait(writer)

    def _dispatch(self, message: Message) -> None:
        if "method" in message:
            if listener := self.listeners.get((message.get("params") or {}).get("threadId", "")):
                listener(message)
            elif "id" in message:
                self.decline(message)
        elif message["id"] == 0:
            if "error" in message:
                raise RefusedError(f"Codex refused to initialize: {message['error']}.", "Check its version.")
            self.send(method="initialized")
            self._ready.set_result(None)
        elif reply := self._replies.get(message["id"]):
            reply.set_result(message)


async def _lines(stream: asyncio.StreamReader) -> AsyncIterator[bytes]:
    """Whole lines, which may be far longer than `readline` allows."""
    line = bytearray()
    while chunk := await stream.read(2**16):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            if (whole := bytes(line + end)).strip():
                yield whole
            line.clear()
        line += rest
        if len(line) > _MAX_MESSAGE_BYTES:
            raise ValueError("a line is longer than 64 MiB")
