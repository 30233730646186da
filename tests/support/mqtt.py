"""An MQTT client that is driven packet by packet. It has its own codec, so that the broker's is checked against it."""

import socket
import struct

import attrs

from tests.support.ports import HOST
from tests.support.waiting import PATIENCE_S

CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP, SUBACK, UNSUBACK, PINGRESP, DISCONNECT = (
    2,
    3,
    4,
    5,
    6,
    7,
    9,
    11,
    13,
    14,
)
NO_LOCAL, RETAIN_AS_PUBLISHED = 0x04, 0x08
# By name: the identifier, and a struct format, or s for a string, p for a pair and v for a variable byte integer.
PROPERTIES = {
    "is_text": (0x01, "B"),
    "expiry": (0x02, "I"),
    "content_type": (0x03, "s"),
    "response_topic": (0x08, "s"),
    "correlation": (0x09, "s"),
    "ids": (0x0B, "v"),
    "session_expiry": (0x11, "I"),
    "assigned_id": (0x12, "s"),
    "auth_method": (0x15, "s"),
    "delay": (0x18, "I"),
    "why": (0x1F, "s"),
    "receive_maximum": (0x21, "H"),
    "alias_maximum": (0x22, "H"),
    "alias": (0x23, "H"),
    "user": (0x26, "p"),
    "maximum_size": (0x27, "I"),
}
_BY_ID = {number: (name, form) for name, (number, form) in PROPERTIES.items()}


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def string(value):
    value = value.encode() if isinstance(value, str) else value
    return struct.pack(">H", len(value)) + value


def frame(first, content=b""):
    return bytes([first]) + varint(len(content)) + content


def encode_properties(properties):
    data = b""
    for name, values in properties.items():
        number, form = PROPERTIES[name]
        encoders = {"s": string, "v": varint, "p": lambda pair: string(pair[0]) + string(pair[1])}
        for value in values if isinstance(values, list) else [values]:
            data += bytes([number]) + (encoders[form](value) if form in encoders else struct.pack(">" + form, value))
    return varint(len(data)) + data


class _Cursor:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, size):
        if self.at + size > len(self.data):
            raise EOFError
        self.at += size
        return bytes(self.data[self.at - size : self.at])

    def read(self, form):
        if form == "s":
            return self.take(self.read("H"))
        if form == "p":
            return self.read("s"), self.read("s")
        if form == "v":
            digit = self.read("B")
            return digit if digit < 128 else digit - 128 + 128 * self.read("v")
        return int.from_bytes(self.take(struct.calcsize(">" + form)))

    def properties(self):
        inner, found = _Cursor(self.take(self.read("v"))), {}
        while inner.at < len(inner.data):
            name, form = _BY_ID[inner.read("B")]
            found[name] = [*found.get(name, []), inner.read(form)] if form in "pv" else inner.read(form)
        return found


@attrs.define
class Packet:
    kind: int
    flags: int
    id: int = 0
    reason: int = 0
    is_present: bool = False
    topic: str = ""
    payload: bytes = b""
    properties: dict = attrs.Factory(dict)

    qos = property(lambda self: self.flags >> 1 & 3)
    is_dup = property(lambda self: bool(self.flags & 8))
    is_retained = property(lambda self: bool(self.flags & 1))


def _decode(first, content, version):
    packet, fields = Packet(first >> 4, first & 15), _Cursor(content)
    if packet.kind == PUBLISH:
        packet.topic = fields.read("s").decode()
    if packet.kind == CONNACK:
        packet.is_present = bool(fields.read("B"))
    elif packet.kind not in (PINGRESP, DISCONNECT) and (packet.kind != PUBLISH or packet.qos):
        packet.id = fields.read("H")
    if packet.kind not in (PUBLISH, SUBACK, UNSUBACK) and fields.at < len(content):
        packet.reason = fields.read("B")
    if version == 5 and fields.at < len(content):
        packet.properties = fields.properties()
    packet.payload = content[fields.at :]
    return packet


class Talker:
    """A subclass gives it `send`, and `wait`, which returns once a condition holds."""

    def __init__(self, version=5):
        self.version = version
        self.packets = []
        self.is_closed = False
        self.connack = None
        self._unread = bytearray()
        self._last_id = 0

    def feed(self, data):
        self._unread += data
        cursor, used = _Cursor(self._unread), 0
        try:
            while True:
                self.packets.append(_decode(cursor.read("B"), cursor.take(cursor.read("v")), self.version))
                used = cursor.at
        except EOFError:
            del self._unread[:used]

    def next(self, kind):
        """The first packet of that kind. Others stay for later."""
        __tracebackhide__ = True
        self.wait(lambda: self.is_closed or any(packet.kind == kind for packet in self.packets))
        found = next((at for at, packet in enumerate(self.packets) if packet.kind == kind), None)
        assert found is not None, f"closed, leaving {self.packets}"
        return self.packets.pop(found)

    def send_connect(self, client_id="", resume=False, will=None, login=(), keep_alive=0, **properties):
        """`will` has the arguments of `send_publish`."""
        flags, tail = (0 if resume else 2) | (0, 0x80, 0xC0)[len(login)], string(client_id)
        if will is not None:
            will = dict(will)
            flags |= 4 | will.pop("qos", 1) << 3 | will.pop("retain", False) << 5
            message = string(will.pop("topic")) + string(will.pop("payload"))
            tail += self._properties(will) + message
        properties = ({"session_expiry": 600} if resume else {}) | properties
        head = string("MQTT") + struct.pack(">BBH", self.version, flags, keep_alive) + self._properties(properties)
        self.send(frame(0x10, head + tail + b"".join(map(string, login))))

    def connect(self, *arguments, **options):
        self.send_connect(*arguments, **options)
        self.connack = self.next(CONNACK)
        return self

    def try_subscribe(self, text, options=1, **properties):
        self.send(frame(0x82, b"\0\1" + self._properties(properties) + string(text) + bytes([options])))
        return self.next(SUBACK).payload[0]

    def subscribe(self, text, options=1, **properties):
        assert self.try_subscribe(text, options, **properties) == options & 3
        return self

    def unsubscribe(self, text):
        self.send(frame(0xA2, b"\0\1" + self._properties({}) + string(text)))
        return list(self.next(UNSUBACK).payload)

    def send_publish(self, topic, payload=b"", qos=1, retain=False, repeat_of=0, **properties):
        self._last_id += 1
        packet_id = repeat_of or self._last_id
        head = string(topic) + (struct.pack(">H", packet_id) if qos else b"") + self._properties(properties)
        self.send(frame(0x30 | bool(repeat_of) << 3 | qos << 1 | retain, head + payload))
        return packet_id

    def publish(self, topic, payload=b"", qos=1, **options):
        """Goes through the whole exchange, and returns the reason code."""
        packet_id = self.send_publish(topic, payload, qos, **options)
        answer = self.next(PUBACK if qos == 1 else PUBREC) if qos else Packet(0, 0, packet_id)
        assert answer.id == packet_id
        if qos == 2 and answer.reason < 0x80:
            self.answer(PUBREL, packet_id)
            assert self.next(PUBCOMP).reason == 0
        return answer.reason

    def answer(self, kind, packet_id):
        self.send(frame(kind << 4 | (2 if kind == PUBREL else 0), struct.pack(">H", packet_id)))

    def receive(self):
        """The next message, with its exchange finished."""
        message = self.next(PUBLISH)
        if message.qos == 2:
            self.answer(PUBREC, message.id)
            assert self.next(PUBREL).id == message.id
        if message.qos:
            self.answer(PUBACK if message.qos == 1 else PUBCOMP, message.id)
        return message

    def receive_until(self, payload):
        """The messages before the one with this payload."""
        messages = []
        while (message := self.receive()).payload != payload:
            messages.append(message)
        return messages

    def ping(self):
        self.send(frame(0xC0))
        self.next(PINGRESP)

    def leave(self, reason=0, **properties):
        self.send(frame(0xE0, bytes([reason]) + encode_properties(properties) if self.version == 5 else b""))
        self.await_close()

    def await_close(self):
        self.wait(lambda: self.is_closed)

    def _properties(self, properties):
        return encode_properties(properties) if self.version == 5 else b""


class MqttClient(Talker):
    def __init__(self, port, version=5, tls=None):
        super().__init__(version)
        self.socket = socket.create_connection((HOST, port), PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_hostname=HOST)

    def send(self, data):
        self.socket.sendall(data)

    def wait(self, condition):
        while not condition():
            data = self.socket.recv(1 << 16)
            self.is_closed = not data
            self.feed(data)

    def vanish(self):
        self.socket.close()
