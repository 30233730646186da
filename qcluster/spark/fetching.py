"""Ranges of offsets: how the driver cuts them, and how an executor reads one."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

from pyspark.sql.datasource import InputPartition

from qcluster.spark.api import Api
from qcluster.spark.endpoints import Endpoint, Unavailable
from qcluster.spark.errors import NoStream
from qcluster.spark.subscription import Subscription

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass
class Range(InputPartition):
    stream: str
    stream_id: str
    start: int
    end: int
    # It was asked for from the earliest offset, which retention may move before the task runs.
    is_open: bool = False
    # Which member to ask first.
    turn: int = 0


def split(ranges: list[Range], subscription: Subscription) -> list[Range]:
    ranges = [each for each in ranges if each.end > each.start]
    total = sum(each.end - each.start for each in ranges)
    parts: list[Range] = []
    for whole in ranges:
        size = whole.end - whole.start
        wanted = max(-(-size // subscription.max_per_partition), -(-size * subscription.min_partitions // total))
        count = min(size, wanted)
        for start, end in pairwise(whole.start + size * index // count for index in range(count + 1)):
            is_open = whole.is_open and start == whole.start
            parts.append(replace(whole, start=start, end=end, is_open=is_open, turn=len(parts)))
    return parts


def fetch(part: InputPartition | None, subscription: Subscription) -> Iterator[pa.RecordBatch]:
    # Spark makes up a partition when there is none.
    if not isinstance(part, Range):
        return
    with closing(Api(subscription.target, part.turn)) as api, ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(_fetch_from, api, subscription, part, part.start)
        at = part.start
        while at < part.end:
            rows, at = ahead.result()
            # The next block is on its way while Spark takes this one.
            if at < part.end:
                ahead = pool.submit(_fetch_from, api, subscription, part, at)
            if rows:
                yield rows


def _fetch_from(api: Api, subscription: Subscription, part: Range, at: int) -> tuple[pa.RecordBatch | None, int]:
    """Rows from `at` on, and the offset after them."""
    try:
        return api.failover.run(partial(_fetch_block, api, subscription, part, at, set()))
    except NoStream:
        subscription.report_loss(f"stream '{part.stream}' was deleted before offset {at} was read")
        return None, part.end


def _fetch_block(
    api: Api, subscription: Subscription, part: Range, at: int, lacking: set[Endpoint], endpoint: Endpoint
) -> tuple[pa.RecordBatch | None, int]:
    # Here, so that the driver's planners start without Arrow and numpy.
    from qcluster.spark.decoding import decode_records

    block = api.block(endpoint, part.stream, at)
    if block.stream_id != part.stream_id:
        subscription.report_loss(f"stream '{part.stream}' was deleted and made again before offset {at} was read")
        return None, part.end
    if block.end <= at:
        raise Unavailable(f"its replica of stream '{part.stream}' has not reached offset {at}")
    end = min(block.end, part.end)
    rows = decode_records(part.stream, block.records, at, end)
    if len(rows) < end - at:
        if block.first > at:
            if not (part.is_open and at == part.start):
                last = min(block.first, part.end) - 1
                subscription.report_loss(f"offsets {at} to {last} of stream '{part.stream}' were removed by retention")
            return None, block.first
        what = f"{end - at - len(rows)} of the offsets {at} to {end - 1} of stream '{part.stream}' cannot be read"
        # One replica's disk may be damaged, so the others get their turn first.
        if endpoint not in lacking:
            lacking.add(endpoint)
            raise Unavailable(what)
        subscription.report_loss(what)
    return rows, end
