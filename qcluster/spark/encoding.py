"""Rows to the parts of AMQP messages, a column at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qcluster.spark.errors import PipelineError
from qcluster.spark.headers import MAP_TYPE, encode_headers
from qcluster.spark.publisher import Outgoing
from qcluster.spark.schema import FIRST_PROPERTY_FLAG, PROPERTY_COLUMNS
from qcluster.wire.errors import AmqpError
from qcluster.wire.methods import BasicPublish
from qcluster.wire.tables import encode_table, join_table, split_table

PERSISTENT: Final = 2
_PUBLISH: Final = BasicPublish(mandatory=True).encode()
# What comes before and after the exchange and the routing key, which are one octet each when empty.
_PUBLISH_HEAD, _PUBLISH_TAIL = _PUBLISH[:-3], _PUBLISH[-1:]


def encode_rows(
    batch: pa.RecordBatch, constants: Mapping[str, str | int], headers: Mapping[str, object]
) -> list[Outgoing]:
    count = len(batch)
    given = zip(batch.schema.names, batch.columns, strict=True)
    columns = {name: column for name, column in given if name == "headers" or column.null_count < count}
    columns |= {name: pa.repeat(value, count) for name, value in {**constants, "delivery_mode": PERSISTENT}.items()}
    if batch["value"].null_count:
        raise PipelineError("the column value is null in a row; filter such rows out, or give them an empty value")
    try:
        columns["header_table"] = _header_tables(columns, headers, count)
    except AmqpError as error:
        raise PipelineError(f"the headers of a row cannot be sent: {error.detail}") from None

    empty = pa.repeat("", count)
    address = [_short_strings(name, columns.get(name, empty).fill_null("")) for name in ("exchange", "routing_key")]
    methods = _join(_PUBLISH_HEAD, *address, _PUBLISH_TAIL)
    bodies = batch["value"].cast(pa.large_binary())
    return list(zip(methods.to_pylist(), _properties(columns, count).to_pylist(), bodies.to_pylist(), strict=True))


def _header_tables(columns: Mapping[str, pa.Array], constant: Mapping[str, object], count: int) -> pa.Array:
    tables = columns.get("header_table", pa.nulls(count)).cast(pa.binary())
    if "headers" in columns:
        tables = encode_headers(columns["headers"].cast(MAP_TYPE), tables)
    else:
        for table in tables.drop_null().unique().to_pylist():
            split_table(table)
    if constant:
        added = split_table(encode_table(dict(constant)))
        distinct = tables.fill_null(encode_table({})).dictionary_encode()
        merged = [join_table(split_table(table) | added) for table in distinct.dictionary.to_pylist()]
        tables = pa.array(merged, pa.binary()).take(distinct.indices)
    return tables


def _properties(columns: Mapping[str, pa.Array], count: int) -> pa.Array:
    flags = np.zeros(count, np.int64)
    parts = []
    for index, (name, kind) in enumerate(PROPERTY_COLUMNS.items()):
        if (column := columns.get(name)) is None:
            continue
        flags[column.is_valid().to_numpy(zero_copy_only=False)] |= FIRST_PROPERTY_FLAG >> index
        if kind == "shortstr":
            column = _short_strings(name, column)
        elif kind != "table":
            column = _numbers(name, column, "u1" if kind == "octet" else ">i8")
        parts.append(column.fill_null(b""))
    return _join(_packed(flags, ">u2"), *parts)


def _short_strings(name: str, column: pa.Array) -> pa.Array:
    raw = column.cast(pa.binary())
    lengths = pc.binary_length(raw).fill_null(0).to_numpy()
    if (lengths > 255).any():
        raise PipelineError(f"{name} is {lengths.max()} bytes long in a row; AMQP allows 255")
    return _join(_packed(lengths, "u1"), raw)


def _numbers(name: str, column: pa.Array, layout: str) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        column = pc.floor_temporal(column, unit="second").cast(pa.timestamp("s", column.type.tz))
    values = column.cast(pa.int64()).fill_null(0).to_numpy()
    if (wrong := values[values.astype(layout) != values]).size:
        raise PipelineError(f"{name} is {wrong[0]} in a row; AMQP allows 0 to 255")
    return pc.if_else(column.is_valid(), _packed(values, layout), None)


def _packed(values: NDArray[Any], layout: str) -> pa.Array:
    kind = pa.binary(np.dtype(layout).itemsize)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values.astype(layout).tobytes())]).cast(
        pa.binary()
    )


def _join(*parts: pa.Array | bytes) -> pa.Array:
    """Null where any part is."""
    return pc.binary_join_element_wise(*parts, b"")
