"""Turns histories and traces into one table of events, which is all that the rest of the audit knows."""

from __future__ import annotations

from typing import Final

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql

from qcluster.spark.errors import PipelineError

HISTORY_VERSION: Final = 1
TRACE_VERSION: Final = 1
# A trace's message holds fewer events than this.
_EVENTS_PER_OFFSET: Final = 1 << 12
_ROW_IN_PARTITION: Final = (1 << 33) - 1
_QUOTED_CHARACTERS: Final = 80

_COLUMNS: Final = {
    "time": "timestamp",
    # Rises with each event of one member.
    "position": "long",
    "event": "string",
    "member": "string",
    "queue": "string",
    "publisher": "string",
    "number": "long",
    "channel": "long",
    "priority": "int",
    "consumer": "string",
    "redelivered": "boolean",
    # Only of a delivery from a stream.
    "offset": "long",
    "members": "array<string>",
    "reason": "string",
    "run": "string",
    "peer": "string",
    "parent": "string",
    "count": "long",
    "since": "timestamp",
}
_HISTORY_LINE: Final = """
    time double, event string, version int, member string, queue string, publisher string, number long, channel long,
    consumer string, redelivered boolean, offset long, members array<string>, fault string, reason string,
    unreadable string
"""
_TRACE_MESSAGE: Final = """
    version int, member string, run string, vhost string, time long, events array<struct<
        event string, queue string, id string, channel long, priority int, consumer string, redelivered boolean,
        reason string, peer string, parent string, count long, since long>>
"""


def is_event(*kinds: str) -> Column:
    return sql.col("event").isin(*kinds)


def read_history(spark: SparkSession, path: str) -> DataFrame:
    """The events of one history.jsonl. A line that is no event fails the query that reads it."""
    lines = spark.read.schema(_HISTORY_LINE).option("columnNameOfCorruptRecord", "unreadable").json(path)
    if len(files := lines.inputFiles()) != 1:
        raise PipelineError(f"{path} holds {len(files)} files; name one history.jsonl")
    start = lines.select("event", "version").first()
    if start is None or tuple(start) != ("start", HISTORY_VERSION):
        raise PipelineError(f"{path} is no history: it must begin with a start event of version {HISTORY_VERSION}")
    is_damaged = sql.col("unreadable").isNotNull() | sql.col("event").isNull() | sql.col("time").isNull()
    quoted = sql.coalesce(sql.col("unreadable"), sql.lit("it lacks `time` or `event`")).substr(1, _QUOTED_CHARACTERS)
    complaint = sql.concat(sql.lit(f"{path} has a line that is no event: "), quoted)
    # Times can be equal, so order comes from the file. A split has more bytes than lines.
    row = sql.monotonically_increasing_id().bitwiseAND(_ROW_IN_PARTITION)
    return _conform(
        lines,
        time=sql.timestamp_micros(sql.round(sql.col("time") * 1e6).cast("long")),
        position=sql.col("_metadata.file_block_start") + row,
        event=sql.when(is_damaged, sql.raise_error(complaint)).otherwise(sql.col("event")),
        reason=sql.coalesce("fault", "reason"),
    )


def trace_events(rows: DataFrame) -> DataFrame:
    """The events in the rows of one trace stream, from the `qcluster` source or from an archive."""
    if missing := [name for name in ("offset", "value") if name not in rows.columns]:
        raise PipelineError(f"these are not the rows of a stream: they lack the column `{missing[0]}`")
    complaint = sql.format_string(f"the message at offset %d is not a trace of version {TRACE_VERSION}", "offset")
    parsed = rows.select("offset", sql.from_json(sql.col("value").cast("string"), _TRACE_MESSAGE).alias("body"))
    is_trace = (sql.col("body.version") == TRACE_VERSION) & sql.col("body.events").isNotNull()
    listed = sql.when(is_trace, sql.col("body.events")).otherwise(sql.raise_error(complaint))
    # The outer form keeps Spark from adding a filter that would parse every message a second time.
    events = parsed.select(
        "offset", "body.member", "body.run", "body.time", sql.posexplode_outer(listed).alias("index", "fields")
    ).select("*", "fields.*")
    return _conform(
        events,
        time=sql.timestamp_millis("time"),
        position=sql.col("offset") * _EVENTS_PER_OFFSET + sql.col("index"),
        publisher=sql.substring_index("id", ":", 1),
        number=sql.substring_index("id", ":", -1),
        since=sql.timestamp_millis("since"),
        offset=sql.lit(None),
    )


def _conform(source: DataFrame, **made: Column) -> DataFrame:
    columns = {name: sql.col(name) for name in source.columns} | made
    return source.select(*(columns.get(name, sql.lit(None)).cast(kind).alias(name) for name, kind in _COLUMNS.items()))
