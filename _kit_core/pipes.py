"""A child's pipes, served by threads. On Windows a selector loop, such as Jupyter's, cannot watch a pipe."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

_CHUNK_BYTES = 2**16


class _PipeThread:
    """Only the thread touches the pipe: on Windows, closing it would wait for a read or write to end."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._loop = asyncio.get_running_loop()
        self._closing = False
        self.thread = threading.Thread(target=self._run, name="agents-kit-pipe", daemon=True)
        """It ends once the transport is closed and the pipe's other end is."""
        self.thread.start()

    def is_closing(self) -> bool:
        return self._closing

    def _run(self) -> None:
        raise NotImplementedError

    def _tell(self, callback: Callable[..., object], *arguments: object) -> None:
        try:
            self._loop.call_soon_threadsafe(callback, *arguments)
        except RuntimeError:  # The loop has closed.
            self._closing = True


class PipeReader(_PipeThread, asyncio.ReadTransport):
    """Gives a protocol what comes through an unbuffered pipe. Closing it calls `on_close`."""

    def __init__(self, pipe: IO[bytes], protocol: asyncio.Protocol, on_close: Callable[[], None]) -> None:
        asyncio.ReadTransport.__init__(self)
        self._protocol = protocol
        self._on_close = on_close
        self._paused = False
        self._wanted = threading.Event()
        protocol.connection_made(self)
        super().__init__(pipe)

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        self._paused = False
        self._wanted.set()

    def close(self) -> None:
        self._closing = True
        self._wanted.set()
        self._on_close()

    def _run(self) -> None:
        with suppress(OSError), self._pipe:
            while data := self._pipe.read(_CHUNK_BYTES):
                self._wanted.clear()
                self._tell(self._deliver, data)
                if self._closing:
                    break
                self._wanted.wait()
        self._tell(self._protocol.connection_lost, None)

    def _deliver(self, data: bytes) -> None:
        self._protocol.data_received(data)
        if not self._paused:
            self._wanted.set()


class PipeWriter(_PipeThread, asyncio.WriteTransport):
    """Writes to an unbuffered pipe. Closing it still sends what was written."""

    def __init__(self, pipe: IO[bytes], protocol: asyncio.BaseProtocol) -> None:
        asyncio.WriteTransport.__init__(self)
        self._protocol = protocol
        self._queue: SimpleQueue[bytes | None] = SimpleQueue()
        self._unsent = 0
        super().__init__(pipe)

    def write(self, data: "bytes | bytearray | memoryview[Any]") -> None:
        if not self._closing:
            self._unsent += 1
            self._queue.put(bytes(data))
            if self._unsent == 1:
                self._protocol.pause_writing()

    def close(self) -> None:
        self._closing = True
        self._queue.put(None)

    def _run(self) -> None:
        error = None
        try:
            with self._pipe:
                while (data := self._queue.get()) is not None:
                    rest = memoryview(data)
                    while rest:
                        rest = rest[self._pipe.write(rest[:_CHUNK_BYTES]) :]
                    self._tell(self._sent)
        except OSError:  # Windows reports a pipe without a reader as an invalid argument.
            self._closing, error = True, BrokenPipeError()
        self._tell(self._protocol.connection_lost, error)

    def _sent(self) -> None:
        self._unsent -= 1
        if not self._unsent:
            self._protocol.resume_writing()
