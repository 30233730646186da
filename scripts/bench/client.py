"""An AMQP client that costs next to nothing, for what is too cheap in the broker to measure through pika."""

import resource
import socket
import struct
import time
from collections.abc import Sequence

from pika import frame, spec
from pika.amqp_object import Method

from bench.brokers import BenchmarkError

PROBE_PAUSE_S = 0.002
CHANNELS_AT_ONCE = 100
_CLOSES = (spec.Connection.Close.INDEX.to_bytes(4), spec.Channel.Close.INDEX.to_bytes(4))


def encode(method: Method, channel: int = 1) -> bytes:
    return frame.Method(channel, method).marshal()


def publish(queue: str, body: bytes) -> bytes:
    header = frame.Header(1, len(body), spec.BasicProperties())
    return encode(spec.Basic.Publish(exchange="", routing_key=queue)) + header.marshal() + frame.Body(1, body).marshal()


_HANDSHAKE = [
    frame.ProtocolHeader().marshal(),
    encode(spec.Connection.StartOk({}, "PLAIN", "\0guest\0guest"), 0),
    encode(spec.Connection.TuneOk(CHANNELS_AT_ONCE + 1, 131072, 0), 0) + encode(spec.Connection.Open("/"), 0),
    encode(spec.Channel.Open()),
]
_GOODBYE = encode(spec.Connection.Close(200, "", 0, 0), 0)


class Client:
    """Logged in, with channel 1 open."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self._socket.makefile("rb")
        for step in _HANDSHAKE:
            self.call(step)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.call(_GOODBYE)
        self.close()

    def close(self) -> None:
        self.input.close()
        self._socket.close()

    def send(self, frames: bytes) -> None:
        self._socket.sendall(frames)

    def receive(self, frames: int = 1) -> int:
        """Returns their size."""
        total = 0
        for _ in range(frames):
            if len(head := self.input.read(7)) < 7:
                raise BenchmarkError("the broker closed a connection")
            kind, _, size = struct.unpack(">BHI", head)
            payload = self.input.read(size + 1)
            if kind == spec.FRAME_METHOD and payload.startswith(_CLOSES):
                raise BenchmarkError(f"the broker refused: {payload[7:-5].decode(errors='replace')}")
            total += size + 8
        return total

    def call(self, frames: bytes, replies: int = 1) -> None:
        self.send(frames)
        self.receive(replies)


def call_all(port: int, methods: Sequence[Method]) -> None:
    """On many channels at once, so that they share syncs."""
    with Client(port) as client:
        channels = range(2, 2 + CHANNELS_AT_ONCE)
        client.call(b"".join(encode(spec.Channel.Open(), channel) for channel in channels), len(channels))
        for first in range(0, len(methods), len(channels)):
            part = methods[first : first + len(channels)]
            client.call(b"".join(map(encode, part, channels)), len(part))


def longest_wait(duration_s: float, port: int) -> float:
    """For a confirm that needs nothing but a turn of that member's loop."""
    longest, until, probe = 0.0, time.monotonic() + duration_s, publish("nowhere", b"x")
    with Client(port) as client:
        client.call(encode(spec.Confirm.Select()))
        while (began := time.monotonic()) < until:
            client.call(probe)
            longest = max(longest, time.monotonic() - began)
            time.sleep(PROBE_PAUSE_S)
    return longest


def allow_many_connections() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
