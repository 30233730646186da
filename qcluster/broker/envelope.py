"""Reads and rewrites the few properties that the broker acts on. Everything else keeps its bytes."""

from __future__ import annotations

import re

import attrs

from qcluster.broker.arguments import MAX_DURATION_MS
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.fields import encode_shortstr
from qcluster.wire.properties import join_properties, split_properties
from qcluster.wire.tables import Table, decode_table, decode_value, encode_table, join_table, split_table
from qcluster.wire.text import MAX_SHORTSTR_BYTES, encode_text

_INTEGER = re.compile(r"[+-]?[0-9]+")


@attrs.frozen
class Notes:
    """What the broker knows of a message and consumers do not see."""

    cc: list[str] = attrs.Factory(list)
    bcc: list[str] = attrs.Factory(list)
    # Only then is its x-death header the broker's own, and not something that a client sent.
    has_died: bool = False
    # Its id, if it was published to a traced queue.
    trace: str = ""

    def encode(self) -> bytes:
        return encode_table(attrs.asdict(self))

    @classmethod
    def decode(cls, data: bytes) -> Notes:
        return cls(**decode_table(data)) if data else cls()


def parse_expiration(text: str) -> int:
    if not _INTEGER.fullmatch(text) or not 0 <= int(text) <= MAX_DURATION_MS:
        raise AmqpError(
            Reply.PRECONDITION_FAILED,
            f"invalid expiration '{text}': expected a whole number of milliseconds from 0 to {MAX_DURATION_MS}",
        )
    return int(text)


def read_headers(properties: bytes) -> Table:
    headers = split_properties(properties).get("headers")
    return decode_table(headers) if headers else {}


def take_extra_keys(properties: bytes) -> tuple[bytes, Notes]:
    """The properties without BCC, and the routing keys that CC and BCC add."""
    values = split_properties(properties)
    headers = split_table(values["headers"])
    notes = Notes(_keys_in(headers, "CC"), _keys_in(headers, "BCC"))
    if headers.pop("BCC", None) is not None:
        properties = join_properties(values | {"headers": join_table(headers)})
    return properties, notes


def with_reply_to(properties: bytes, address: str) -> bytes:
    return join_properties(split_properties(properties) | {"reply_to": encode_shortstr(address)})


def _keys_in(headers: dict[str, bytes], name: str) -> list[str]:
    keys = decode_value(headers[name]) if name in headers else []
    if not isinstance(keys, list):
        raise AmqpError(Reply.PRECONDITION_FAILED, f"invalid message: the header {name} must be an array of strings")
    return [key for key in keys if isinstance(key, str) and len(encode_text(key)) <= MAX_SHORTSTR_BYTES]
