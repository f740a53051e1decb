"""An MXP frame and its bytes: a little-endian header, the payload, and an XXH3 checksum of both."""

import struct
from dataclasses import dataclass, field
from enum import IntEnum

from xxhash import xxh3_64_intdigest

from _kit_core.errors import InvalidInputError, LimitError, ProtocolError

_MAGIC = 0x4D585031
_HEADER = struct.Struct("<IBBHQQQ")
_CHECKSUM = struct.Struct("<Q")
_MAX_PAYLOAD = 16 * 2**20

OVERHEAD = _HEADER.size + _CHECKSUM.size
"""The bytes of a frame that are not its payload."""
MAX_DATAGRAM = 65_507
"""The most that UDP carries."""

COMPRESSED, ENCRYPTED, WANTS_ACK, FINAL = 1, 2, 4, 8
_ALL_FLAGS = COMPRESSED | ENCRYPTED | WANTS_ACK | FINAL


class FrameType(IntEnum):
    REGISTER = 0x01
    DISCOVER = 0x02
    HEARTBEAT = 0x03
    CALL = 0x10
    RESPONSE = 0x11
    EVENT = 0x12
    STREAM_OPEN = 0x20
    STREAM_CHUNK = 0x21
    STREAM_CLOSE = 0x22
    ACK = 0xF0
    ERROR = 0xF1


_TYPES = frozenset(FrameType)


@dataclass(frozen=True, kw_only=True, slots=True)
class Frame:
    """One MXP message. Making one that the wire cannot carry raises `InvalidInputError` or `LimitError`."""

    type: int
    """What kind of message it is, by MXP's number, such as `0x10` for a call and `0x11` for a response."""
    flags: int = 0
    """A sum of 1 (compressed), 2 (encrypted), 4 (wants an ack) and 8 (final). The codec only carries them."""
    message_id: int
    """An unsigned 64-bit number for the message. A reply has that of its request."""
    trace_id: int = 0
    """An unsigned 64-bit number for tracing, which a reply also repeats."""
    payload: bytes = field(default=b"", repr=False)
    """The body, of up to 16 MiB."""

    def __post_init__(self) -> None:
        if not isinstance(self.type, int) or self.type not in _TYPES:
            raise InvalidInputError(f"MXP has no frame type {self.type!r:.80}.", "See docs/mxp-reference.md.")
        for name, most in (("flags", _ALL_FLAGS), ("message_id", 2**64 - 1), ("trace_id", 2**64 - 1)):
            if not isinstance(value := getattr(self, name), int) or not 0 <= value <= most:
                raise InvalidInputError(f"A frame's {name} must be a whole number from 0 to {most}.")
        if not isinstance(self.payload, bytes):
            raise InvalidInputError(f"The payload is a {type(self.payload).__name__}.", "Give bytes.")
        if len(self.payload) > _MAX_PAYLOAD:
            raise LimitError(f"The payload has {len(self.payload):,} bytes.", "A frame holds 16 MiB.")


def encode(frame: Frame) -> bytes:
    """Turn a frame into the bytes of a datagram, with its header and checksum."""
    if not isinstance(frame, Frame):
        raise InvalidInputError(f"A {type(frame).__name__} cannot be encoded.", "Give a Frame.")
    ids = frame.message_id, frame.trace_id
    body = _HEADER.pack(_MAGIC, frame.type, frame.flags, 0, *ids, len(frame.payload)) + frame.payload
    return body + _CHECKSUM.pack(xxh3_64_intdigest(body))


def decode(data: bytes | bytearray | memoryview) -> Frame:
    """Read the frame that `data` starts with. Bytes after its checksum are ignored.

    Raises:
        ProtocolError: The bytes are cut short, damaged, or not an MXP frame.
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidInputError(f"A {type(data).__name__} cannot be decoded.", "Give bytes.")
    data = bytes(data)
    if len(data) < OVERHEAD:
        raise _malformed(f"it has {len(data)} bytes, and the shortest has {OVERHEAD}")
    magic, kind, flags, reserved, message_id, trace_id, length = _HEADER.unpack_from(data)
    end = _HEADER.size + length
    if magic != _MAGIC:
        raise _malformed(f"its magic number is {magic:#010x}")
    if kind not in _TYPES:
        raise _malformed(f"its type {kind:#04x} is unknown")
    if flags & ~_ALL_FLAGS:
        raise _malformed(f"its flags {flags:#04x} are unknown")
    if reserved:
        raise _malformed("its reserved field is not zero")
    if length > _MAX_PAYLOAD:
        raise _malformed(f"its payload of {length:,} bytes is over 16 MiB")
    if len(data) < end + _CHECKSUM.size:
        raise _malformed(f"it is too short for its payload of {length:,} bytes")
    if _CHECKSUM.unpack_from(data, end)[0] != xxh3_64_intdigest(data[:end]):
        raise _malformed("its checksum is wrong")
    payload = data[_HEADER.size : end]
    return Frame(type=kind, flags=flags, message_id=message_id, trace_id=trace_id, payload=payload)


def _malformed(fault: str) -> ProtocolError:
    return ProtocolError(f"This is not an MXP frame: {fault}.")
