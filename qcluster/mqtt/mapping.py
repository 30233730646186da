"""Between what MQTT says about a message and its AMQP properties. Nothing is lost on the way there and back."""

from __future__ import annotations

from typing import Final, final

from qcluster.broker.arguments import MAX_DURATION_MS
from qcluster.mqtt.topics import is_topic, swap
from qcluster.wire import mqtt_properties as props
from qcluster.wire.message import NO_TTL
from qcluster.wire.mqtt import MAX_STRING_BYTES, is_text
from qcluster.wire.mqtt_errors import violation
from qcluster.wire.mqtt_properties import Properties
from qcluster.wire.properties import join_properties, split_properties
from qcluster.wire.tables import Table, decode_table, encode_table
from qcluster.wire.text import MAX_SHORTSTR_BYTES, encode_text

# The properties of a message that has nothing to say but its QoS.
PLAIN_QOS_0: Final = b"\x10\x00\x01"
PLAIN_QOS_1: Final = b"\x10\x00\x02"

_QOS: Final = "x-mqtt-publish-qos"
_RETAIN: Final = "x-mqtt-retain"
_PUBLISHER: Final = "x-mqtt-client-id"
_TOPIC: Final = "x-mqtt-topic"
_IS_TEXT: Final = "x-mqtt-payload-is-text"
_CONTENT_TYPE: Final = "x-mqtt-content-type"
_USER_PROPERTIES: Final = "x-mqtt-user-properties"
_CORRELATION: Final = "x-correlation-id"
_RESPONSE_KEY: Final = "x-reply-to-topic"


@final
class Remarks:
    """What a message's AMQP properties mean to an MQTT subscriber."""

    def __init__(self, source: bytes) -> None:
        self.source = source
        self.qos = 0
        self.retain = False
        # Only if the publisher has a No Local subscription.
        self.publisher = ""
        # Only if it is too long for a routing key.
        self.topic = b""
        # Encoded MQTT properties, but for the expiry interval.
        self.properties = b""


def ttl_of(properties: Properties) -> int:
    expiry_s = properties.numbers.get(props.MESSAGE_EXPIRY)
    return NO_TTL if expiry_s is None else min(expiry_s * 1000, MAX_DURATION_MS)


def to_amqp(properties: Properties, qos: int, retain: bool, publisher: str, long_topic: bytes) -> bytes:
    values = {"delivery_mode": b"\x02" if qos else b"\x01"}
    headers = _user_headers(properties.user)
    if qos == 2:
        headers[_QOS] = qos
    if retain:
        headers[_RETAIN] = True
    if publisher:
        headers[_PUBLISHER] = publisher
    if long_topic:
        headers[_TOPIC] = long_topic.decode()
    if properties.numbers.get(props.PAYLOAD_FORMAT):
        headers[_IS_TEXT] = True
    for kind, value in properties.strings.items():
        if kind == props.RESPONSE_TOPIC:
            if not is_topic(value):
                raise violation("a response topic is empty or has + or #")
            headers[_RESPONSE_KEY] = swap(value).decode()
        elif len(value) <= MAX_SHORTSTR_BYTES and is_text(value):
            values["content_type" if kind == props.CONTENT_TYPE else "correlation_id"] = _shortstr(value)
        else:
            headers[_CONTENT_TYPE if kind == props.CONTENT_TYPE else _CORRELATION] = value
    if props.MESSAGE_EXPIRY in properties.numbers:
        values["expiration"] = _shortstr(str(ttl_of(properties)).encode())
    if headers:
        values["headers"] = encode_table(headers)
    mapped = join_properties(values)
    props.check_size(mapped)
    return mapped


def from_amqp(source: bytes) -> Remarks:
    """Any AMQP client may have written these, so whatever MQTT cannot carry is left out."""
    values = split_properties(source)
    headers = decode_table(values["headers"]) if "headers" in values else {}
    remarks = Remarks(source)
    if values.get("delivery_mode") == b"\x02":
        remarks.qos = 2 if headers.get(_QOS) == 2 else 1
    remarks.retain = headers.get(_RETAIN) is True
    remarks.publisher = str(headers.get(_PUBLISHER, ""))
    remarks.topic = _bytes_of(headers.get(_TOPIC)) or b""
    properties = Properties()
    if headers.get(_IS_TEXT) is True:
        properties.numbers[props.PAYLOAD_FORMAT] = 1
    content_type = values["content_type"][1:] if "content_type" in values else _bytes_of(headers.get(_CONTENT_TYPE))
    if content_type is not None and is_text(content_type):
        properties.strings[props.CONTENT_TYPE] = content_type
    correlation = values["correlation_id"][1:] if "correlation_id" in values else _bytes_of(headers.get(_CORRELATION))
    if correlation is not None and len(correlation) <= MAX_STRING_BYTES:
        properties.strings[props.CORRELATION_DATA] = correlation
    response_key = _bytes_of(headers.get(_RESPONSE_KEY))
    if response_key is not None and is_topic(response_key):
        properties.strings[props.RESPONSE_TOPIC] = swap(response_key)
    properties.user = _user_properties(headers)
    remarks.properties = properties.encode()
    return remarks


def topic_of(address: bytes, remarks: Remarks) -> bytes:
    """Empty if the routing key cannot be a topic."""
    topic = swap(address[address[0] + 2 :])
    # Permissions were checked on the key, so the header may only go on from where that was cut.
    if remarks.topic and len(topic) > MAX_SHORTSTR_BYTES - 4 and remarks.topic.startswith(topic):
        topic = remarks.topic
    return topic if is_topic(topic) else b""


def _is_reserved(name: str) -> bool:
    return name.startswith("x-") or name in ("CC", "BCC")


def _user_headers(user: list[tuple[bytes, bytes]]) -> Table:
    headers: Table = {}
    for name, value in user:
        if len(name) <= MAX_SHORTSTR_BYTES and not _is_reserved(name.decode()):
            headers.setdefault(name.decode(), value.decode())
    if len(headers) < len(user):
        headers[_USER_PROPERTIES] = [[name.decode(), value.decode()] for name, value in user]
    return headers


def _user_properties(headers: Table) -> list[tuple[bytes, bytes]]:
    listed = headers.get(_USER_PROPERTIES)
    if not isinstance(listed, list):
        listed = [[name, value] for name, value in headers.items() if not _is_reserved(name)]
    user: list[tuple[bytes, bytes]] = []
    for pair in listed:
        if isinstance(pair, list) and len(pair) == 2:
            key, text = _bytes_of(pair[0]), _bytes_of(pair[1])
            if key is not None and text is not None and is_text(key) and is_text(text):
                user.append((key, text))
    return user


def _bytes_of(value: object) -> bytes | None:
    if isinstance(value, bytes):
        return value
    if isinstance(value, bool):
        return b"true" if value else b"false"
    return encode_text(str(value)) if isinstance(value, (str, int, float)) else None


def _shortstr(value: bytes) -> bytes:
    return bytes([len(value)]) + value
