"""MQTT's framing and data types, and the packets that go with every message."""

from __future__ import annotations

from typing import Final, final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, write_u16_be

from qcluster.wire.mqtt_errors import MqttError, Reason, malformed

# The first byte of each packet. Only PUBLISH has flags that vary.
CONNECT: Final = 0x10
CONNACK: Final = 0x20
PUBLISH: Final = 0x30
PUBACK: Final = 0x40
PUBREC: Final = 0x50
PUBREL: Final = 0x62
PUBCOMP: Final = 0x70
SUBSCRIBE: Final = 0x82
SUBACK: Final = 0x90
UNSUBSCRIBE: Final = 0xA2
UNSUBACK: Final = 0xB0
PINGREQ: Final = 0xC0
PINGRESP: Final = 0xD0
DISCONNECT: Final = 0xE0
AUTH: Final = 0xF0

DUP: Final = 0x08
RETAIN: Final = 0x01

MAX_VARINT: Final = (1 << 28) - 1
MAX_PACKET_ID: Final = 0xFFFF
MAX_STRING_BYTES: Final = 0xFFFF


@final
class Fields:
    """Reads the values between `at` and `end`, and refuses to pass `end`."""

    def __init__(self, data: bytes, at: int, end: int) -> None:
        self.data = data
        self.at = at
        self.end = end

    def byte(self) -> int:
        return self.data[self._skip(1)]

    def u16(self) -> int:
        return int(read_u16_be(self.data, self._skip(2)))

    def u32(self) -> int:
        return int(read_u32_be(self.data, self._skip(4)))

    def varint(self) -> int:
        value = 0
        for shift in range(0, 28, 7):
            digit = self.byte()
            value |= (digit & 0x7F) << shift
            if digit < 0x80:
                return value
        raise malformed("a variable byte integer has more than four bytes")

    def packet_id(self) -> int:
        packet_id = self.u16()
        if packet_id == 0:
            raise MqttError(Reason.PROTOCOL_ERROR, "a packet identifier is 0")
        return packet_id

    def take(self, size: int) -> bytes:
        start = self._skip(size)
        return self.data[start : self.at]

    def binary(self) -> bytes:
        return self.take(self.u16())

    def text(self) -> bytes:
        return checked_text(self.binary())

    def rest(self) -> bytes:
        return self.take(self.end - self.at)

    def has_more(self) -> bool:
        return self.at < self.end

    def finish(self) -> None:
        if self.at != self.end:
            raise malformed("a packet is longer than its fields")

    def _skip(self, size: int) -> int:
        start = self.at
        if start + size > self.end:
            raise malformed("a field runs past the end of its packet")
        self.at = start + size
        return start


@final
class PacketReader:
    """After `advance` returns True, `first` is a packet's first byte and `fields` is at its variable header."""

    def __init__(self, max_packet_bytes: int) -> None:
        self.max_packet_bytes = max_packet_bytes
        self.first = 0
        self.fields = Fields(b"", 0, 0)
        self._data = b""
        self._at = 0
        # The parts of a packet are joined once, when all have come.
        self._parts: list[bytes] = []
        self._missing = 0

    def feed(self, data: bytes) -> None:
        self._parts.append(data)
        self._missing -= len(data)
        if self._missing <= 0:
            if self._at < len(self._data):
                self._parts.insert(0, self._data[self._at :])
            self._data = b"".join(self._parts)
            self._parts.clear()
            self._at = self._missing = 0

    def advance(self) -> bool:
        data = self._data
        start = self._at + 1
        length = 0
        for shift in range(0, 28, 7):
            if start >= len(data):
                return self._wait()
            digit = data[start]
            start += 1
            length |= (digit & 0x7F) << shift
            if digit < 0x80:
                return self._frame(start, start + length)
        raise malformed("a remaining length has more than four bytes")

    def _frame(self, start: int, end: int) -> bool:
        if end - self._at > self.max_packet_bytes:
            raise MqttError(
                Reason.PACKET_TOO_LARGE, f"a packet has {end - self._at} bytes; the limit is {self.max_packet_bytes}"
            )
        if end > len(self._data):
            if not self._parts:
                self._missing = end - len(self._data)
            return self._wait()
        self.first = self._data[self._at]
        self.fields.data = self._data
        self.fields.at = start
        self.fields.end = self._at = end
        return True

    def _wait(self) -> bool:
        # An idle connection must not keep its last read alive.
        self._data = self._data[self._at :]
        self.fields.data = b""
        self._at = 0
        return False


def is_utf8(data: bytes) -> bool:
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return False
    return True


def is_text(data: bytes) -> bool:
    return len(data) <= MAX_STRING_BYTES and is_utf8(data) and data.find(b"\0") < 0


def checked_text(data: bytes) -> bytes:
    if not is_text(data):
        raise malformed(f"the string {data[:40]!r} is not UTF-8, or has a null character")
    return data


def varint_size(value: int) -> int:
    return 1 if value < 1 << 7 else 2 if value < 1 << 14 else 3 if value < 1 << 21 else 4


def write_varint(out: BytesWriter, value: int) -> None:
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)


def write_binary(out: BytesWriter, value: bytes) -> None:
    write_u16_be(out, len(value))
    out.write(value)


def publish_length(topic: bytes, packet_id: int, properties: bytes | None, body: bytes) -> int:
    """Its remaining length. `properties` is None before MQTT 5, and `packet_id` is 0 at QoS 0."""
    length = 2 + len(topic) + len(body) + (2 if packet_id else 0)
    return length if properties is None else length + varint_size(len(properties)) + len(properties)


def write_publish(
    out: BytesWriter, flags: int, topic: bytes, packet_id: int, properties: bytes | None, body: bytes
) -> None:
    out.append(PUBLISH | flags)
    write_varint(out, publish_length(topic, packet_id, properties, body))
    write_binary(out, topic)
    if packet_id:
        write_u16_be(out, packet_id)
    if properties is not None:
        write_varint(out, len(properties))
        out.write(properties)
    out.write(body)


def write_ack(out: BytesWriter, first: int, packet_id: int, reason: int) -> None:
    """PUBACK, PUBREC, PUBREL or PUBCOMP. `reason` must be 0 before MQTT 5."""
    out.append(first)
    out.append(3 if reason else 2)
    write_u16_be(out, packet_id)
    if reason:
        out.append(reason)


def packet(first: int, content: bytes) -> bytes:
    out = BytesWriter()
    out.append(first)
    write_varint(out, len(content))
    out.write(content)
    return out.getvalue()
