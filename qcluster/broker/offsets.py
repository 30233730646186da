"""Where in a stream a consumer starts: the values of x-stream-offset."""

from __future__ import annotations

from qcluster.broker.queue_options import parse_interval_ms
from qcluster.replication.streams import StreamReader
from qcluster.wire.tables import Timestamp

OFFSET_ARGUMENT = "x-stream-offset"
NAMED_OFFSETS = ("first", "last", "next")
MAX_TIME_MS = 2**62


def check_offset(value: object) -> str | None:
    """Returns what was expected, if the value is not that."""
    if isinstance(value, Timestamp) or type(value) is int or value in NAMED_OFFSETS:
        return None
    if isinstance(value, str) and parse_interval_ms(value) is not None:
        return None
    return "first, last, next, an offset, a timestamp, or an interval such as 30m"


async def resolve_offset(reader: StreamReader, value: object, now_ms: int) -> int | None:
    """None if no replica is in reach."""
    time_ms = None
    if isinstance(value, Timestamp):
        time_ms = min(int(value) * 1000, MAX_TIME_MS)
    elif isinstance(value, str) and (interval_ms := parse_interval_ms(value)) is not None:
        time_ms = now_ms - interval_ms
    span = await reader.locate(time_ms or 0, by_time=time_ms is not None)
    if span is None:
        return None
    if time_ms is not None:
        return span.start
    if isinstance(value, int):
        return max(span.first, value)
    return {"first": span.first, "last": span.last}.get(str(value), span.next)
