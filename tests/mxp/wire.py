"""Loopback sockets that play the other side: a plain one, and a relay that loses and doubles datagrams."""

import asyncio
import json
from itertools import count

from agents_kit.mxp import Frame, decode, encode

REGISTER, DISCOVER, HEARTBEAT, CALL, RESPONSE, EVENT, ACK, ERROR = 1, 2, 3, 0x10, 0x11, 0x12, 0xF0, 0xF1
WANTS_ACK, FINAL = 4, 8
_ids = count(10_000)


def says(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def frame_of(kind, body, id, flags=0):
    payload = body if isinstance(body, bytes) else json.dumps(body).encode()
    return encode(Frame(type=kind, flags=flags, message_id=id, trace_id=7, payload=payload))


def pair_of(address):
    host, _, port = address.rpartition(":")
    return host, int(port)


class Socket(asyncio.DatagramProtocol):
    def __init__(self):
        self.received = asyncio.Queue()
        self.on_datagram = lambda data, source: self.received.put_nowait((decode(data), source))

    def connection_made(self, transport):
        self.transport = transport
        self.address = "{}:{}".format(*transport.get_extra_info("sockname"))

    def datagram_received(self, data, source):
        self.on_datagram(data, source)

    def send(self, to, kind, body, id, flags=0):
        self.transport.sendto(frame_of(kind, body, id, flags), pair_of(to) if isinstance(to, str) else to)

    async def next(self):
        return await asyncio.wait_for(self.received.get(), 30)

    async def reply(self, id):
        """The JSON of the next response or error with this id."""
        while True:
            frame, _ = await self.next()
            if frame.message_id == id and frame.type != ACK:
                body = json.loads(frame.payload)
                assert (frame.type, frame.trace_id) == (ERROR if "code" in body else RESPONSE, 7)
                return body

    async def ask(self, to, kind, body, id=None, flags=0):
        self.send(to, kind, body, id := id or next(_ids), flags)
        return await self.reply(id)

    async def discover(self, at, capability):
        return (await self.ask(at, DISCOVER, {"capability": capability}))["agents"]


class Relay:
    """Gives each client a port of its own, loses each datagram once, and then doubles it."""

    def __init__(self, front, open_socket):
        self.address, self.target, self.lost, self.doubled = front.address, None, 0, 0
        self._front, self._open_socket, self._backs, self._seen = front, open_socket, {}, set()
        self._incoming = asyncio.Queue()
        front.on_datagram = lambda *datagram: self._incoming.put_nowait(datagram)

    async def run(self):
        while True:
            data, client = await self._incoming.get()
            if client not in self._backs:
                self._backs[client] = back = await self._open_socket()
                back.on_datagram = lambda reply, _, client=client: self._pass(self._front, reply, client)
            if self.target:
                self._pass(self._backs[client], data, pair_of(self.target))

    def _pass(self, socket, data, to):
        frame = decode(data)
        if (key := (frame.type, frame.message_id)) not in self._seen:
            self._seen.add(key)
            self.lost += 1
            return
        self.doubled += 1
        for _ in range(2):
            socket.transport.sendto(data, to)
