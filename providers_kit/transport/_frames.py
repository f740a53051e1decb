"""Splits a response into JSON objects, however the network cut it."""

from collections.abc import Iterator
from typing import Any

from providers_kit._json import loads

Frame = dict[str, Any]

DONE: Frame = {}
"""Stands, by identity, for the `[DONE]` event."""

_MAX_FRAME_BYTES = 64 * 1024 * 1024
_BOM = b"\xef\xbb\xbf"
_HEARTBEATS = (b"", b"ping", b"keep-alive", b"keepalive")


class FrameDecoder:
    """Reads server-sent events, JSON lines or one plain JSON body, and raises `ValueError` on damage.

    The body decides which it is, since servers and proxies mislabel their streams.
    """

    def __init__(self) -> None:
        self._line = bytearray()
        self._after_return = False
        self._frame = bytearray()
        self._events: bool | None = None

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        """The objects that this chunk completes. An empty chunk ends the body."""
        for line in self._lines(chunk):
            if self._events is None:
                line = line.removeprefix(_BOM)
                self._events = _is_event_stream(line)
            frame = self._event_line(line) if self._events else self._json_line(line)
            if frame is not None:
                yield frame
        if len(self._line) + len(self._frame) > _MAX_FRAME_BYTES:
            raise ValueError("an event is larger than 64 MiB")

    def _lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return [bytes(self._line)] if self._line else []
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        return lines

    def _event_line(self, line: bytes) -> Frame | None:
        if line.startswith(b"data:"):
            data = line[5:].strip()
            if self._frame or data.startswith(b"{"):
                return self._add(data)
            if data == b"[DONE]":
                return DONE
            if data not in _HEARTBEATS:
                raise ValueError("an event is not a JSON object")
        elif not line and self._frame:
            raise ValueError("an event is not valid JSON")
        elif line.startswith(b"{"):  # Some servers report a late error with no framing.
            return self._add(line)
        return None

    def _json_line(self, line: bytes) -> Frame | None:
        return self._add(line.strip()) if line.strip() else None

    def _add(self, data: bytes) -> Frame | None:
        """Add a line to the current object, and return that if it is now whole."""
        if self._frame:
            if data.startswith(b'{"') and not self._frame.endswith((b"[", b",", b":")):
                raise ValueError("a line is not valid JSON")
            self._frame += data
        if data.endswith(b"}"):
            try:
                frame: Frame = loads(bytes(self._frame) if self._frame else data)
            except ValueError:
                pass  # It may go on in the next line.
            else:
                self._frame.clear()
                return frame
        if not self._frame:
            self._frame += data
        return None


def _is_event_stream(first_line: bytes) -> bool | None:
    start = first_line.lstrip()
    if start.startswith((b"data:", b"event:", b"id:", b"retry:", b":")):
        return True
    if start and not start.startswith(b"{"):
        raise ValueError("the body is neither JSON nor an event stream")
    return False if start else None
