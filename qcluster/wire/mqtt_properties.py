"""The properties of MQTT 5 packets."""

from __future__ import annotations

from typing import Final, final

from librt.strings import BytesWriter, write_u16_be, write_u32_be

from qcluster.wire.mqtt import Fields, write_binary, write_varint
from qcluster.wire.mqtt_errors import MqttError, Reason, malformed, violation

PAYLOAD_FORMAT: Final = 0x01
MESSAGE_EXPIRY: Final = 0x02
CONTENT_TYPE: Final = 0x03
RESPONSE_TOPIC: Final = 0x08
CORRELATION_DATA: Final = 0x09
SUBSCRIPTION_ID: Final = 0x0B
SESSION_EXPIRY: Final = 0x11
ASSIGNED_CLIENT_ID: Final = 0x12
AUTH_METHOD: Final = 0x15
AUTH_DATA: Final = 0x16
REQUEST_PROBLEM_INFO: Final = 0x17
WILL_DELAY: Final = 0x18
REQUEST_RESPONSE_INFO: Final = 0x19
SERVER_REFERENCE: Final = 0x1C
REASON_STRING: Final = 0x1F
RECEIVE_MAXIMUM: Final = 0x21
TOPIC_ALIAS_MAXIMUM: Final = 0x22
TOPIC_ALIAS: Final = 0x23
USER_PROPERTY: Final = 0x26
MAXIMUM_PACKET_SIZE: Final = 0x27

# So that a message's still fit the header frame of an AMQP consumer.
MAX_PROPERTY_BYTES: Final = 120 << 10

_FLAGS: Final = frozenset({PAYLOAD_FORMAT, REQUEST_PROBLEM_INFO, REQUEST_RESPONSE_INFO})
_SHORTS: Final = frozenset({RECEIVE_MAXIMUM, TOPIC_ALIAS_MAXIMUM, TOPIC_ALIAS})
_LONGS: Final = frozenset({MESSAGE_EXPIRY, SESSION_EXPIRY, WILL_DELAY, MAXIMUM_PACKET_SIZE})
_BINARIES: Final = frozenset({CORRELATION_DATA, AUTH_DATA})
_NEVER_ZERO: Final = frozenset({SUBSCRIPTION_ID, RECEIVE_MAXIMUM, MAXIMUM_PACKET_SIZE})

# What a client may put in each packet, besides user properties.
_OF_MESSAGE: Final = frozenset({PAYLOAD_FORMAT, MESSAGE_EXPIRY, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA})
IN_PUBLISH: Final = _OF_MESSAGE | {TOPIC_ALIAS, SUBSCRIPTION_ID}
IN_WILL: Final = _OF_MESSAGE | {WILL_DELAY}
IN_CONNECT: Final = frozenset(
    {SESSION_EXPIRY, RECEIVE_MAXIMUM, MAXIMUM_PACKET_SIZE, TOPIC_ALIAS_MAXIMUM, AUTH_METHOD, AUTH_DATA}
    | {REQUEST_PROBLEM_INFO, REQUEST_RESPONSE_INFO}
)
IN_ACK: Final = frozenset({REASON_STRING})
IN_SUBSCRIBE: Final = frozenset({SUBSCRIPTION_ID})
IN_UNSUBSCRIBE: Final[frozenset[int]] = frozenset()
IN_DISCONNECT: Final = frozenset({SESSION_EXPIRY, REASON_STRING, SERVER_REFERENCE})


@final
class Properties:
    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}
        self.strings: dict[int, bytes] = {}
        # In order. A name may repeat.
        self.user: list[tuple[bytes, bytes]] = []

    def encode(self) -> bytes:
        """Without the length that goes before them."""
        out = BytesWriter()
        for kind, number in self.numbers.items():
            _write_number(out, kind, number)
        for kind, string in self.strings.items():
            out.append(kind)
            write_binary(out, string)
        for name, value in self.user:
            out.append(USER_PROPERTY)
            write_binary(out, name)
            write_binary(out, value)
        return out.getvalue()


def encode_number(kind: int, number: int) -> bytes:
    out = BytesWriter()
    _write_number(out, kind, number)
    return out.getvalue()


def with_length(properties: bytes) -> bytes:
    out = BytesWriter()
    write_varint(out, len(properties))
    out.write(properties)
    return out.getvalue()


def read_properties(fields: Fields, allowed: frozenset[int]) -> Properties:
    return decode_properties(fields.take(fields.varint()), allowed)


def check_size(properties: bytes) -> None:
    if len(properties) > MAX_PROPERTY_BYTES:
        raise MqttError(Reason.PACKET_TOO_LARGE, f"a packet's properties take over {MAX_PROPERTY_BYTES} bytes")


def decode_properties(data: bytes, allowed: frozenset[int]) -> Properties:
    check_size(data)
    fields = Fields(data, 0, len(data))
    found = Properties()
    while fields.has_more():
        kind = fields.varint()
        if kind == USER_PROPERTY:
            name = fields.text()
            found.user.append((name, fields.text()))
        elif kind not in allowed:
            raise malformed(f"the property {kind:#04x} does not belong in this packet")
        elif kind in found.numbers or kind in found.strings:
            raise violation(f"the property {kind:#04x} appears twice")
        elif kind in _FLAGS or kind in _SHORTS or kind in _LONGS or kind == SUBSCRIPTION_ID:
            found.numbers[kind] = _read_number(fields, kind)
        else:
            found.strings[kind] = fields.binary() if kind in _BINARIES else fields.text()
    return found


def _read_number(fields: Fields, kind: int) -> int:
    if kind in _FLAGS:
        number = fields.byte()
    elif kind in _SHORTS:
        number = fields.u16()
    else:
        number = fields.u32() if kind in _LONGS else fields.varint()
    if kind == TOPIC_ALIAS and number == 0:
        raise MqttError(Reason.TOPIC_ALIAS_INVALID, "a topic alias is 0")
    if (kind in _FLAGS and number > 1) or (kind in _NEVER_ZERO and number == 0):
        raise violation(f"the property {kind:#04x} cannot be {number}")
    return number


def _write_number(out: BytesWriter, kind: int, number: int) -> None:
    out.append(kind)
    if kind in _SHORTS:
        write_u16_be(out, number)
    elif kind in _LONGS:
        write_u32_be(out, number)
    else:
        write_varint(out, number)
