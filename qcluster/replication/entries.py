"""The kinds of log entry, and their bytes. protocol_spec/replication.md has the layouts."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from qcluster.storage.extent import Extent
from qcluster.storage.replica_log import Entry
from qcluster.wire.errors import AmqpError, Reply

# A new leader's first entry, which commits those before it.
START = 0
LINEUP = 1
ENQUEUE = 2
SETTLE = 3

_ENTRY = struct.Struct(">qBI")
_EXTENT = struct.Struct(">qqIIq?I")
_ENQUEUE = struct.Struct(">qqqHI")
_SETTLE = struct.Struct(">qqI")


class Enqueue(NamedTuple):
    # The id of an intake, `@`, and its member's name.
    feed: str
    number: int
    oldest_open: int
    deal_end: int
    refused: bytes
    extent: Extent
    records: bytes

    def pack(self) -> bytes:
        feed = self.feed.encode()
        head = _ENQUEUE.pack(self.number, self.oldest_open, self.deal_end, len(feed), len(self.refused))
        return b"".join((head, feed, self.refused, _extent_head(self.extent, self.records), self.records))

    @classmethod
    def unpack(cls, data: bytes) -> Enqueue:
        number, oldest_open, deal_end, feed_bytes, refused_bytes = _ENQUEUE.unpack_from(data)
        refused_at = _ENQUEUE.size + feed_bytes
        extent, records = next(unpack_extents(data, refused_at + refused_bytes))
        feed, refused = data[_ENQUEUE.size : refused_at].decode(), data[refused_at : refused_at + refused_bytes]
        return cls(feed, number, oldest_open, deal_end, refused, extent, records)


class Settlement(NamedTuple):
    deal_end: int
    body_bytes: int
    # Both are packed ranges.
    settled: bytes
    returned: bytes

    def pack(self) -> bytes:
        return _SETTLE.pack(self.deal_end, self.body_bytes, len(self.settled)) + self.settled + self.returned

    @classmethod
    def unpack(cls, data: bytes) -> Settlement:
        deal_end, body_bytes, settled_bytes = _SETTLE.unpack_from(data)
        returned_at = _SETTLE.size + settled_bytes
        return cls(deal_end, body_bytes, data[_SETTLE.size : returned_at], data[returned_at:])


def pack_entries(entries: list[Entry]) -> bytes:
    return b"".join(part for each in entries for part in (_ENTRY.pack(each.term, each.kind, len(each.data)), each.data))


def unpack_entries(data: bytes) -> list[Entry]:
    entries, at = [], 0
    while at < len(data):
        (term, kind, length), at = _read_sized(_ENTRY, data, at)
        entries.append(Entry(term, kind, data[at - length : at]))
    return entries


def pack_extents(extents: list[tuple[Extent, bytes]]) -> bytes:
    return b"".join(part for extent, records in extents for part in (_extent_head(extent, records), records))


def unpack_extents(data: bytes, at: int = 0) -> Iterator[tuple[Extent, bytes]]:
    while at < len(data):
        (first, end, count, body_bytes, newest_ms, has_ttl, length), at = _read_sized(_EXTENT, data, at)
        extent = Extent(first, end)
        extent.count, extent.body_bytes, extent.newest_ms, extent.has_ttl = count, body_bytes, newest_ms, has_ttl
        yield extent, data[at - length : at]


def _read_sized(head: struct.Struct, data: bytes, at: int) -> tuple[tuple[Any, ...], int]:
    """The fields of a head whose last is the length of what follows, and where that ends."""
    if at + head.size <= len(data):
        fields = head.unpack_from(data, at)
        if (end := at + head.size + fields[-1]) <= len(data):
            return fields, end
    raise AmqpError(Reply.FRAME_ERROR, "a log entry is cut short")


def _extent_head(extent: Extent, records: bytes) -> bytes:
    counts = extent.count, extent.body_bytes
    return _EXTENT.pack(extent.first, extent.end, *counts, extent.newest_ms, extent.has_ttl, len(records))
