"""The MQTT packets that begin and end connections and subscriptions."""

from __future__ import annotations

import attrs

from qcluster.wire import mqtt_properties as props
from qcluster.wire.mqtt import CONNACK, DISCONNECT, SUBACK, UNSUBACK, Fields, packet
from qcluster.wire.mqtt_errors import MqttError, Reason, malformed, violation
from qcluster.wire.mqtt_properties import Properties, read_properties, with_length

V5 = 5
VERSION_NAMES = {3: "3.1", 4: "3.1.1", V5: "5.0"}
_PROTOCOL_NAMES = {3: b"MQIsdp", 4: b"MQTT", V5: b"MQTT"}
MAX_REASON_CHARACTERS = 250
MAX_FILTERS = 10_000

# CONNACK's return codes before MQTT 5. For any other reason the connection just closes.
_OLD_RETURN_CODES = {
    Reason.UNSUPPORTED_PROTOCOL_VERSION: 1,
    Reason.CLIENT_IDENTIFIER_NOT_VALID: 2,
    Reason.SERVER_UNAVAILABLE: 3,
    Reason.SERVER_BUSY: 3,
    Reason.QUOTA_EXCEEDED: 3,
    Reason.IMPLEMENTATION_SPECIFIC_ERROR: 3,
    Reason.BAD_USER_NAME_OR_PASSWORD: 4,
    Reason.NOT_AUTHORIZED: 5,
}
# CONNACK has no code for these.
_AS_REFUSAL = {
    Reason.SESSION_TAKEN_OVER: Reason.SERVER_BUSY,
    Reason.SERVER_SHUTTING_DOWN: Reason.SERVER_UNAVAILABLE,
    Reason.ADMINISTRATIVE_ACTION: Reason.SERVER_UNAVAILABLE,
}


@attrs.frozen
class LastWill:
    topic: bytes
    payload: bytes
    qos: int
    retain: bool
    properties: Properties


@attrs.frozen
class Connect:
    version: int
    clean_start: bool
    keep_alive_s: int
    properties: Properties
    client_id: str
    will: LastWill | None
    user: str | None
    password: bytes = attrs.field(repr=False)


def read_version(fields: Fields) -> int:
    """The start of a CONNECT, which says in what form to refuse the rest."""
    name, version = fields.binary(), fields.byte()
    if name not in _PROTOCOL_NAMES.values():
        raise malformed(f"the protocol name is {name[:40]!r}")
    if _PROTOCOL_NAMES.get(version) != name:
        raise MqttError(Reason.UNSUPPORTED_PROTOCOL_VERSION, f"protocol level {version}; use MQTT 3.1.1 or 5")
    return version


def read_connect(fields: Fields, version: int) -> Connect:
    flags, keep_alive_s = fields.byte(), fields.u16()
    has_will, will_qos, will_retain = flags & 0x04, flags >> 3 & 3, bool(flags & 0x20)
    has_user, has_password = flags & 0x80, flags & 0x40
    is_bad_will = will_qos == 3 or (not has_will and (will_qos or will_retain))
    if flags & 0x01 or is_bad_will or (has_password and not has_user and version < V5):
        raise malformed(f"the connect flags {flags:#04x} contradict each other")
    properties = _properties(fields, version, props.IN_CONNECT)
    client_id = fields.text().decode()
    will = None
    if has_will:
        will_properties = _properties(fields, version, props.IN_WILL)
        will = LastWill(fields.text(), fields.binary(), will_qos, will_retain, will_properties)
    user = fields.text().decode() if has_user else None
    password = fields.binary() if has_password else b""
    fields.finish()
    return Connect(version, bool(flags & 0x02), keep_alive_s, properties, client_id, will, user, password)


def read_subscribe(fields: Fields, version: int) -> tuple[int, int, list[tuple[bytes, int]]]:
    """The packet identifier, the subscription identifier or 0, and each filter with its options."""
    packet_id = fields.packet_id()
    identifier = _properties(fields, version, props.IN_SUBSCRIBE).numbers.get(props.SUBSCRIPTION_ID, 0)
    wanted = []
    while fields.has_more():
        text, options = fields.text(), fields.byte()
        if options & (0xC0 if version == V5 else 0xFC):
            raise malformed("a subscription's options set reserved bits")
        if 3 in (options & 3, options >> 4):
            raise violation("a subscription's QoS or Retain Handling is 3")
        wanted.append((text, options))
        _check_count(len(wanted))
    if not wanted:
        raise violation("a SUBSCRIBE has no filter")
    return packet_id, identifier, wanted


def read_unsubscribe(fields: Fields, version: int) -> tuple[int, list[bytes]]:
    packet_id = fields.packet_id()
    _properties(fields, version, props.IN_UNSUBSCRIBE)
    filters = []
    while fields.has_more():
        filters.append(fields.text())
        _check_count(len(filters))
    if not filters:
        raise violation("an UNSUBSCRIBE has no filter")
    return packet_id, filters


def read_disconnect(fields: Fields, version: int) -> tuple[int, int | None]:
    """The reason code, and the session's new expiry interval if there is one."""
    reason = fields.byte() if version == V5 and fields.has_more() else 0
    properties = _properties(fields, version, props.IN_DISCONNECT) if fields.has_more() else Properties()
    fields.finish()
    return reason, properties.numbers.get(props.SESSION_EXPIRY)


def connack(version: int, is_present: bool, properties: Properties) -> bytes:
    head = bytes([is_present and version > 3, Reason.SUCCESS])
    return packet(CONNACK, head + with_length(properties.encode()) if version == V5 else head)


def refusal(version: int, error: MqttError, max_bytes: int) -> bytes:
    """The CONNACK for an error, or nothing if this version has none."""
    reason = _AS_REFUSAL.get(error.reason, error.reason)
    if version == V5:
        return _explained(CONNACK, bytes([0, reason]), error.detail, max_bytes)
    return packet(CONNACK, bytes([0, _OLD_RETURN_CODES[reason]])) if reason in _OLD_RETURN_CODES else b""


def disconnect(version: int, error: MqttError, max_bytes: int) -> bytes:
    return _explained(DISCONNECT, bytes([error.reason]), error.detail, max_bytes) if version == V5 else b""


def suback(version: int, packet_id: int, codes: list[int]) -> bytes:
    tail = bytes([0, *codes] if version == V5 else [min(code, Reason.UNSPECIFIED_ERROR) for code in codes])
    return packet(SUBACK, packet_id.to_bytes(2, "big") + tail)


def unsuback(version: int, packet_id: int, codes: list[int]) -> bytes:
    return packet(UNSUBACK, packet_id.to_bytes(2, "big") + bytes([0, *codes] if version == V5 else []))


def _check_count(filters: int) -> None:
    if filters > MAX_FILTERS:
        raise MqttError(Reason.PACKET_TOO_LARGE, f"a packet has over {MAX_FILTERS} filters")


def _properties(fields: Fields, version: int, allowed: frozenset[int]) -> Properties:
    return read_properties(fields, allowed) if version == V5 else Properties()


def _explained(first: int, head: bytes, detail: str, max_bytes: int) -> bytes:
    properties = Properties()
    properties.strings[props.REASON_STRING] = detail[:MAX_REASON_CHARACTERS].replace("\0", "").encode(errors="replace")
    whole = packet(first, head + with_length(properties.encode()))
    return whole if len(whole) <= max_bytes else packet(first, head + b"\0")
