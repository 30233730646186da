"""A handler that records what the edge tells it, and loopback connections to try it on."""

import socket
from contextlib import asynccontextmanager

import trio

from qcluster.loop.socket import Handler
from qcluster.runtime import tcp
from qcluster.runtime.edge import open_edge
from tests.support.ports import HOST
from tests.support.waiting import PATIENCE_S

# More than the kernel buffers on both ends of a loopback connection.
FLOOD_BYTES = 32 << 20


class Recorder(Handler):
    def __init__(self):
        super().__init__()
        self.socket = None
        self.events = []
        self.data = bytearray()
        self.reason = self.refused = None

    def connected(self):
        self.events.append("connected")

    def received(self, data):
        self.events.append("received")
        self.data += data

    def drained(self):
        self.events.append("drained")

    def lost(self, reason, refused):
        self.events.append("lost")
        self.reason, self.refused = reason, refused


async def until(check):
    with trio.fail_after(PATIENCE_S):
        while not check():
            await trio.lowlevel.checkpoint()


async def read_all(stream):
    return b"".join([data async for data in stream])


async def read_exactly(stream, size):
    data = bytearray()
    while len(data) < size:
        part = await stream.receive_some(size - len(data))
        assert part, f"closed after {len(data)} of {size} bytes"
        data += part
    return bytes(data)


class Server:
    """An edge that listens on a free port. The other end of each connection is a trio stream."""

    def __init__(self, edge):
        self.edge = edge
        self.streams = []
        self._expected = []
        (listener,) = tcp.listen(HOST, 0)
        self.port = listener.getsockname()[1]
        edge.serve(listener, self._accept)

    def expect(self, handler):
        self._expected.append(handler)
        return handler

    async def connect(self, handler=None):
        handler = self.expect(handler or Recorder())
        self.streams.append(await trio.open_tcp_stream(HOST, self.port))
        await until(lambda: handler.socket)
        return handler, self.streams[-1]

    def dial(self, port, host=HOST):
        handler = Recorder()
        handler.socket = self.edge.call(self.edge.loop.dial, host, port, handler)
        return handler

    async def settle(self):
        """Return after the edge has had every chance to act on what is waiting on its other sockets."""
        handler, stream = await self.connect()
        await stream.send_all(b"x")
        await until(lambda: handler.data)

    def _accept(self, end):
        end.handler = self._expected.pop(0)
        end.handler.socket = end


@asynccontextmanager
async def open_server():
    async with open_edge() as edge:
        server = Server(edge)
        try:
            yield server
        finally:
            for stream in server.streams:
                stream.socket.close()


def reset(stream):
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
    stream.socket.close()
