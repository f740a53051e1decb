import json
import random
from pathlib import Path

import pytest
from xxhash import xxh3_64_intdigest

from agents_kit import InvalidInputError, LimitError, ProtocolError
from agents_kit.mxp import Frame, decode, encode

# The Rust encoder of mxp-protocol 0.2.0 made these.
LINES = Path(__file__).with_name("vectors.txt").read_text().splitlines()
VECTORS = {name: bytes.fromhex(data) for name, data in map(str.split, LINES)}
TIME = "2026-01-02T03:04:05.123456789Z"
AGENT = {"id": "a", "name": "n", "version": "1", "capabilities": ["c"], "address": "127.0.0.1:9000"}
RECORD = {**AGENT, "status": "Online", "last_heartbeat": TIME, "registered_at": TIME}
FRAMES = {
    "ack": (0xF0, 0, b""),
    "call_hi": (0x10, 0, b"hi"),
    "register": (0x01, 0, {**{key: it for key, it in AGENT.items() if key != "version"}, "metadata": {}}),
    "deregister": (0x03, 8, {"agent_id": "a"}),
    "beat_reply": (0x11, 0, {"success": True, "needs_register": False, "agent_id": "a", "timestamp": TIME}),
    "discover_reply": (0x11, 0, {"capability": "c", "agents": [RECORD], "count": 1}),
}


def sealed(body):
    return bytes(body) + xxh3_64_intdigest(bytes(body)).to_bytes(8, "little")


@pytest.mark.parametrize("name", FRAMES)
def test_a_vector_decodes_and_encodes_byte_for_byte(name):
    kind, flags, body = FRAMES[name]
    payload = body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
    frame = Frame(type=kind, flags=flags, message_id=1, trace_id=2, payload=payload)
    assert encode(frame) == VECTORS[name]
    assert decode(VECTORS[name]) == decode(memoryview(VECTORS[name] + b"trailing")) == frame


@pytest.mark.parametrize(
    ("offset", "data", "fault"),
    [
        (0, b"MXP1", "magic"),
        (4, b"\x7f", "type"),
        (5, b"\x10", "flags"),
        (7, b"\x01", "reserved"),
        (24, b"\x03", "too short"),
        (24, b"\xff" * 8, "16 MiB"),
    ],
)
def test_a_fault_is_named_even_if_the_checksum_is_right(offset, data, fault):
    body = bytearray(VECTORS["call_hi"][:-8])
    body[offset : offset + len(data)] = data
    with pytest.raises(ProtocolError, match=fault):
        decode(sealed(body))


@pytest.mark.parametrize(
    "wrong", [{"type": 4}, {"flags": 16}, {"message_id": -1}, {"trace_id": 2**64}, {"payload": "text"}]
)
def test_a_frame_that_the_wire_cannot_carry_is_refused(wrong):
    with pytest.raises(InvalidInputError):
        Frame(**{"type": 0x10, "message_id": 1, **wrong})


def test_a_payload_has_up_to_16_mib():
    largest = Frame(type=0x10, message_id=2**64 - 1, payload=bytes(16 * 2**20))
    assert decode(encode(largest)) == largest
    with pytest.raises(LimitError):
        Frame(type=0x10, message_id=1, payload=largest.payload + b"x")


def test_damaged_frames_raise_only_protocol_errors():
    dice, accepted = random.Random(1), 0
    for _ in range(20_000):
        data = bytearray(dice.choice(list(VECTORS.values())))
        for _ in range(dice.randrange(4)):
            at = dice.randrange(len(data) + 1)
            data[at : at + dice.choice([0, 1, 1, 1, 500])] = dice.randbytes(dice.choice([0, 1, 1, 1, 8]))
        data = sealed(data[:-8]) if dice.random() < 0.5 else bytes(data)
        try:
            frame = decode(data)
        except ProtocolError:
            continue
        accepted += 1
        assert data.startswith(encode(frame))
    assert 1000 < accepted < 19_000
