"""Message records to Arrow, a column at a time. wire/message.py has the record's layout."""

from __future__ import annotations

from typing import Final

import numpy as np
import pyarrow as pa
from pyspark.sql.pandas.types import to_arrow_schema

from qcluster.spark.buffer import Buffer, Positions, spread
from qcluster.spark.headers import decode_headers
from qcluster.spark.schema import FIRST_PROPERTY_FLAG, PROPERTY_COLUMNS, SCHEMA
from qcluster.wire.message import NOTES_FLAG, RECORD_HEAD_BYTES, record_starts

ARROW_SCHEMA: Final = to_arrow_schema(SCHEMA, timezone="UTC")
# With the octet that follows the head.
_HEAD: Final = np.dtype(
    [
        *(("seq", ">i8"), ("arrived_ms", ">i8"), ("ttl_ms", ">i8"), ("flags", "u1"), ("priority", "u1")),
        *(("address_bytes", ">u2"), ("properties_bytes", ">u4"), ("body_bytes", ">u4"), ("exchange_bytes", "u1")),
    ]
)


def decode_records(stream: str, records: bytes, start: int, end: int) -> pa.RecordBatch:
    """The rows with offsets from `start` up to `end`. The broker checked their properties when it took them."""
    buffer = Buffer(records)
    at = np.frombuffer(record_starts(records), ">i8").astype(np.int64)
    heads = buffer.items(at, _HEAD)
    offsets = heads["seq"].astype(np.int64)
    wanted = slice(*np.searchsorted(offsets, [start, end]))
    at, heads = at[wanted], heads[wanted]

    exchange_at = at + RECORD_HEAD_BYTES
    key_at = exchange_at + 1 + heads["exchange_bytes"]
    properties_at = exchange_at + heads["address_bytes"]
    body_at = properties_at + heads["properties_bytes"]
    columns = {
        "stream": pa.repeat(pa.scalar(stream, pa.string()), len(at)),
        "offset": pa.array(offsets[wanted]),
        "timestamp": pa.array(heads["arrived_ms"] * 1000, pa.timestamp("us", "UTC")),
        "exchange": buffer.texts(exchange_at + 1, key_at),
        "routing_key": buffer.texts(key_at + 1, properties_at),
        "value": buffer.slices(body_at, body_at + heads["body_bytes"]),
    }
    has_notes = heads["flags"] & NOTES_FLAG != 0
    properties_at[has_notes] += 4 + buffer.integers(properties_at[has_notes], ">u4")
    columns |= _decode_properties(buffer, properties_at)
    arrays = [columns[each.name] if each.name in columns else pa.nulls(len(at), each.type) for each in ARROW_SCHEMA]
    return pa.RecordBatch.from_arrays(arrays, schema=ARROW_SCHEMA)


def _decode_properties(buffer: Buffer, flags_at: Positions) -> dict[str, pa.Array]:
    """Only the columns that some row has."""
    flags = buffer.integers(flags_at, ">u2")
    used = int(np.bitwise_or.reduce(flags))
    cursors = flags_at + 2
    columns = {}
    for index, (name, kind) in enumerate(PROPERTY_COLUMNS.items()):
        flag = FIRST_PROPERTY_FLAG >> index
        if not used & flag:
            continue
        present = flags & flag != 0
        at = cursors[present]
        if kind == "shortstr":
            ends = at + 1 + buffer.integers(at)
            values = buffer.texts(at + 1, ends)
        elif kind == "table":
            ends = at + 4 + buffer.integers(at, ">u4")
            values = buffer.slices(at, ends)
            columns["headers"] = decode_headers(buffer, at, ends, present)
        elif kind == "octet":
            ends, values = at + 1, pa.array(buffer.integers(at), pa.int32())
        else:
            ends, values = at + 8, pa.array(buffer.integers(at, ">i8"))
        cursors[present] = ends
        columns[name] = spread(values, present)
    return columns
