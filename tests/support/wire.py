"""An AMQP client driven frame by frame, for what client libraries hide or refuse to send.

It encodes with pika, so the broker's codec is never checked against itself.
"""

import select
import socket
import struct
from typing import NamedTuple

import pika.frame
from pika.amqp_object import Method
from pika.spec import Basic, BasicProperties, Channel, Connection

from tests.support.ports import HOST
from tests.support.waiting import PATIENCE_S

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_OVERHEAD = 8
FRAME_MAX = 131072
CAPABILITIES = {"authentication_failure_close": True, "consumer_cancel_notify": True}


def frame(kind: int, payload: bytes, channel: int = 1) -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method_frame(method: Method, channel: int = 1) -> bytes:
    return pika.frame.Method(channel, method).marshal()


def header_frame(body_size: int, properties: bytes = b"\0\0", channel: int = 1, class_id: int = 60) -> bytes:
    """`properties` is the encoded flag word and property list."""
    return frame(HEADER, struct.pack(">HHQ", class_id, 0, body_size) + properties, channel)


def encoded(**properties) -> bytes:
    """Properties as `Wire.publish` and `header_frame` take them."""
    return b"".join(BasicProperties(**properties).encode())


def ids(method: Method | type[Method]) -> tuple[int, int]:
    """The class id and the method id."""
    return divmod(method.INDEX, 1 << 16)


class Frame(NamedTuple):
    kind: int
    channel: int
    payload: bytes

    def decode(self):
        return pika.frame.decode_frame(frame(self.kind, self.payload, self.channel))[1]


class Refusal(NamedTuple):
    """A Close from the broker, without its text."""

    closes: str
    code: int
    class_id: int
    method_id: int


def channel_error(code: int, cause: Method | type[Method]) -> Refusal:
    return Refusal("channel", code, *ids(cause))


def connection_error(code: int, cause: Method | type[Method] | None = None) -> Refusal:
    return Refusal("connection", code, *(ids(cause) if cause else (0, 0)))


class Delivery(NamedTuple):
    method: Method
    properties: BasicProperties
    body: bytes


class HungUp(Exception):
    """The broker closed the socket."""


class Wire:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port), PATIENCE_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.frame_max = FRAME_MAX
        # The reply text of the latest refusal.
        self.reason = ""

    def greet(self) -> Connection.Start:
        self.write(PROTOCOL_HEADER)
        return self.expect(Connection.Start, channel=0)

    def log_in(self, capabilities: dict = CAPABILITIES) -> Connection.Tune:
        self.greet()
        self.send(Connection.StartOk({"capabilities": capabilities}, "PLAIN", "\0guest\0guest"), channel=0)
        return self.expect(Connection.Tune, channel=0)

    def tune(self, channel_max=2047, frame_max=FRAME_MAX, heartbeat=0, capabilities: dict = CAPABILITIES) -> None:
        self.log_in(capabilities)
        self.send(Connection.TuneOk(channel_max, frame_max, heartbeat), channel=0)
        self.frame_max = frame_max

    def handshake(self, **options) -> None:
        self.tune(**options)
        self.call(Connection.Open("/"), channel=0)
        self.call(Channel.Open())

    def drop(self) -> None:
        """Close the socket without a word."""
        self._socket.close()

    def write(self, *chunks: bytes) -> None:
        self._socket.sendall(b"".join(chunks))

    def send(self, *methods: Method, channel: int = 1) -> None:
        self.write(*(method_frame(method, channel) for method in methods))

    def publish(self, exchange: str, key: str, body: bytes, properties=b"\0\0", channel=1, **flags) -> None:
        step = self.frame_max - FRAME_OVERHEAD
        self.write(
            method_frame(Basic.Publish(exchange=exchange, routing_key=key, **flags), channel),
            header_frame(len(body), properties, channel),
            *(frame(BODY, body[start : start + step], channel) for start in range(0, len(body), step)),
        )

    def call(self, method: Method, channel: int = 1) -> Method:
        """Send a method and return its -Ok, which must be the next thing to arrive."""
        __tracebackhide__ = True
        self.send(method, channel=channel)
        arrived_on, reply = self.next_method()
        assert (arrived_on, reply.NAME) == (channel, method.NAME + "Ok"), f"{method.NAME} was answered by {reply}"
        return reply

    def round_trip(self, channel: int = 1) -> None:
        """Prove that the channel is open and that the broker had nothing to say before this."""
        __tracebackhide__ = True
        self.call(Channel.Flow(active=True), channel)

    def has_input(self) -> bool:
        return bool(select.select([self._socket], [], [], 0)[0])

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            try:
                more = self._socket.recv(size - len(data))
            except ConnectionResetError:
                more = b""
            if not more:
                raise HungUp
            data += more
        return bytes(data)

    def next_frame(self, heartbeats: bool = False) -> Frame:
        while True:
            kind, channel, size = struct.unpack(">BHI", self.read(7))
            assert size + FRAME_OVERHEAD <= self.frame_max, "the broker exceeded the agreed frame_max"
            rest = self.read(size + 1)
            assert rest[-1] == 0xCE, "the broker sent a frame without its end marker"
            if heartbeats or kind != HEARTBEAT:
                return Frame(kind, channel, rest[:-1])

    def next_method(self) -> tuple[int, Method]:
        arrived = self.next_frame()
        assert arrived.kind == METHOD, f"wanted a method, got {arrived}"
        return arrived.channel, arrived.decode().method

    def expect(self, kind: type[Method], channel: int = 1) -> Method:
        __tracebackhide__ = True
        arrived_on, method = self.next_method()
        assert isinstance(method, kind), f"wanted {kind.NAME}, got {method}"
        assert arrived_on == channel
        return method

    def delivery(self, kind: type[Method] = Basic.Deliver, channel: int = 1) -> Delivery:
        """Read a method that carries content, and the content."""
        method = self.expect(kind, channel)
        header = self.next_frame()
        assert (header.kind, header.channel) == (HEADER, channel)
        decoded, body = header.decode(), bytearray()
        while len(body) < decoded.body_size:
            part = self.next_frame()
            assert (part.kind, part.channel) == (BODY, channel)
            body += part.payload
        return Delivery(method, decoded.properties, bytes(body))

    def refusal(self) -> Refusal:
        """Read the Close that must come next, and leave it unanswered."""
        __tracebackhide__ = True
        channel, close = self.next_method()
        assert isinstance(close, Channel.Close if channel else Connection.Close), f"wanted a Close, got {close}"
        self.reason = close.reply_text
        assert self.reason, "the broker gave no reason"
        return Refusal("channel" if channel else "connection", close.reply_code, close.class_id, close.method_id)

    def refusal_of(self, method: Method, channel: int = 1) -> Refusal:
        __tracebackhide__ = True
        self.send(method, channel=channel)
        return self.refusal()

    def hangs_up(self) -> bool:
        """Whether the socket closes before anything but heartbeats arrives."""
        try:
            self.next_frame()
        except HungUp:
            return True
        return False

    def is_turned_away(self) -> bool:
        """Whether the connection ends next, with an error or, as RabbitMQ often has it, without a word."""
        try:
            refusal = self.refusal()
        except HungUp:
            return True
        return refusal.closes == "connection" and refusal.code >= 400
