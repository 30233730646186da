"""The columns of a message."""

from __future__ import annotations

from typing import Final

from pyspark.sql import types

from qcluster.wire.properties import PROPERTIES

_TYPES: Final = {"shortstr": types.StringType(), "octet": types.IntegerType(), "timestamp": types.LongType()}
# The column `timestamp` is the stream's own, and `headers` is decoded.
_RENAMED: Final = {"timestamp": "message_timestamp", "headers": "header_table"}

# Each AMQP property's column and wire type, in the order of the wire.
PROPERTY_COLUMNS: Final = {_RENAMED.get(name, name): kind for name, kind in PROPERTIES}
FIRST_PROPERTY_FLAG: Final = 0x8000

SCHEMA: Final = types.StructType(
    [
        types.StructField("stream", types.StringType()),
        types.StructField("offset", types.LongType()),
        types.StructField("timestamp", types.TimestampType()),
        types.StructField("exchange", types.StringType()),
        types.StructField("routing_key", types.StringType()),
        types.StructField("value", types.BinaryType()),
        types.StructField("headers", types.MapType(types.StringType(), types.StringType())),
        *(types.StructField(name, _TYPES[kind]) for name, kind in PROPERTY_COLUMNS.items() if kind != "table"),
        types.StructField("header_table", types.BinaryType()),
    ]
)
