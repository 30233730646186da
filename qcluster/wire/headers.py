"""Adds the broker's own headers to a message's properties, leaving the rest of their bytes alone."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, write_i64_be, write_u16_be, write_u32_be

from qcluster.wire.properties import join_properties, split_properties
from qcluster.wire.tables import join_table, split_table

_CONTENT_TYPE: Final = 0x8000
_CONTENT_ENCODING: Final = 0x4000
_HEADERS: Final = 0x2000


def with_number(properties: bytes, name: bytes, value: int) -> bytes:
    """`properties` must be valid."""
    if properties.find(name) >= 0:
        properties = without_header(properties, name.decode())
    entry = BytesWriter()
    entry.append(len(name))
    entry.write(name)
    entry.append(ord("l"))
    write_i64_be(entry, value)
    return with_entries(properties, entry.getvalue())


def with_entries(properties: bytes, entries: bytes) -> bytes:
    """`entries` is an encoded table without its length. `properties` must be valid, and have none of those names."""
    flags = int(read_u16_be(properties, 0))
    at = 2
    if flags & _CONTENT_TYPE:
        at += 1 + properties[at]
    if flags & _CONTENT_ENCODING:
        at += 1 + properties[at]
    out = BytesWriter()
    write_u16_be(out, flags | _HEADERS)
    out.write(properties[2:at])
    table_bytes = 0
    if flags & _HEADERS:
        table_bytes = int(read_u32_be(properties, at))
        at += 4
    write_u32_be(out, table_bytes + len(entries))
    out.write(properties[at : at + table_bytes])
    out.write(entries)
    out.write(properties[at + table_bytes :])
    return out.getvalue()


def without_header(properties: bytes, name: str) -> bytes:
    values = split_properties(properties)
    headers = split_table(values["headers"]) if "headers" in values else {}
    if headers.pop(name, None) is None:
        return properties
    values["headers"] = join_table(headers)
    return join_properties(values)
