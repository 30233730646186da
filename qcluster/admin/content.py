"""Messages as JSON."""

from __future__ import annotations

import base64
from typing import Any

from qcluster.admin.fields import Fields
from qcluster.admin.resources import jsonable
from qcluster.wire.fields import Reader, encode_shortstr
from qcluster.wire.message import Message
from qcluster.wire.properties import PROPERTIES, join_properties, read_shortstr, split_properties
from qcluster.wire.tables import decode_table, encode_table

_INTEGER_BYTES = {"octet": 1, "timestamp": 8}


def read_properties(fields: Fields) -> bytes:
    given = Fields(fields.mapping("properties", {}), "properties: ")
    types, values = dict(PROPERTIES), {}
    for name in filter(given.has, given.values):
        if name not in types:
            raise given.refuse(name, f"is not one of {', '.join(types)}; put your own under headers")
        if types[name] == "table":
            values[name] = encode_table(given.table(name))
        elif types[name] == "shortstr":
            values[name] = encode_shortstr(given.short_text(name))
        else:
            size = _INTEGER_BYTES[types[name]]
            values[name] = given.integer(name, lowest=0, highest=256**size - 1).to_bytes(size, "big")
    return join_properties(values)


def read_payload(fields: Fields) -> bytes:
    payload = fields.text("payload")
    if fields.choice("payload_encoding", ("string", "base64"), "string") == "string":
        return payload.encode()
    try:
        return base64.b64decode("".join(payload.split()), validate=True)
    except ValueError:
        raise fields.refuse("payload", "is not valid base64") from None


def show_message(message: Message, may_be_text: bool, limit_bytes: int) -> dict[str, Any]:
    address = Reader(message.address)
    body = message.body[:limit_bytes]
    text = _as_text(body, is_whole=len(body) == len(message.body)) if may_be_text else None
    return {
        "exchange": address.shortstr(),
        "routing_key": address.shortstr(),
        "redelivered": message.redelivered,
        "properties": _show_properties(message.properties),
        "payload": base64.b64encode(body).decode() if text is None else text,
        "payload_encoding": "base64" if text is None else "string",
        "payload_bytes": len(message.body),
    }


def _show_properties(properties: bytes) -> dict[str, Any]:
    types, shown = dict(PROPERTIES), {}
    for name, value in split_properties(properties).items():
        if types[name] == "table":
            shown[name] = jsonable(decode_table(value))
        else:
            shown[name] = read_shortstr(value, 0) if types[name] == "shortstr" else int.from_bytes(value, "big")
    return shown


def _as_text(body: bytes, is_whole: bool) -> str | None:
    try:
        return body.decode()
    except UnicodeDecodeError as error:
        # Text that was cut inside a character is still text.
        is_cut = not is_whole and error.reason == "unexpected end of data"
        return body[: error.start].decode() if is_cut else None
