"""Plans reads, on the driver.

A streaming query's offset is `{"version": 1, "streams": {NAME: {"id": ID, "next": N}}}`. Where a batch does not
start at the `next` of the one before, its stream also has `from`. So two offsets fix a batch's rows, and a replay
asks the cluster nothing that might have changed, such as what "latest" means.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Final

from pyspark.sql.datasource import DataSourceReader, DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import ReadAllAvailable, ReadLimit, ReadMaxRows, SupportsTriggerAvailableNow

from qcluster.spark.api import Api, Bounds
from qcluster.spark.errors import NoStream, PipelineError
from qcluster.spark.fetching import Range, fetch, split
from qcluster.spark.subscription import EARLIEST, LATEST, Subscription

if TYPE_CHECKING:
    import pyarrow as pa

Offset = dict[str, Any]

OFFSET_VERSION: Final = 1
# An idle query asks for the latest offset without a pause.
IDLE_POLL_S: Final = 0.1


class BatchReader(DataSourceReader):
    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription

    def partitions(self) -> list[Range]:
        subscription = self._subscription
        with closing(Api(subscription.target)) as api:
            names = subscription.streams(api)
            if not names:
                raise PipelineError("no stream that this user may read matches the option subscribePattern")
            return split([self._range(api, name) for name in names], subscription)

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return fetch(partition, self._subscription)

    def _range(self, api: Api, stream: str) -> Range:
        subscription, bounds = self._subscription, api.bounds(stream)
        wanted_start = subscription.start.wanted(stream, EARLIEST)
        if wanted_start == LATEST:
            raise PipelineError("the option startingOffsets cannot be latest in a batch read, which would be empty")
        if subscription.end.wanted(stream, LATEST) == EARLIEST:
            raise PipelineError("the option endingOffsets cannot be earliest, as the read would be empty")
        start = subscription.start.resolve(api, stream, bounds, EARLIEST)
        end = subscription.end.resolve(api, stream, bounds, LATEST)
        if end < start and wanted_start != EARLIEST and subscription.end.is_given:
            raise PipelineError(f"the read of stream '{stream}' would end at offset {end}, before its start at {start}")
        start, end = subscription.clamp(stream, start, bounds), subscription.clamp(stream, end, bounds)
        return Range(stream, bounds.id, start, end, is_open=wanted_start == EARLIEST)


class StreamReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, subscription: Subscription) -> None:
        if subscription.end.is_given:
            raise PipelineError("the options endingOffsets and endingTimestamp are for batch reads, not streaming ones")
        self._subscription = subscription
        self._api = Api(subscription.target)
        self._seen: dict[str, Bounds] | None = None
        self._goal: dict[str, Bounds] | None = None
        self._quiet_until = 0.0

    def initialOffset(self) -> Offset:
        # Spark does not store this one, and asks again when it replays the first batch.
        return {"version": OFFSET_VERSION}

    def getDefaultReadLimit(self) -> ReadLimit:
        most = self._subscription.max_per_trigger
        return ReadAllAvailable() if most is None else ReadMaxRows(most)

    def prepareForTriggerAvailableNow(self) -> None:
        self._goal = self._survey()

    def latestOffset(self, start: Offset, limit: ReadLimit) -> Offset:
        time.sleep(max(0.0, self._quiet_until - time.monotonic()))
        streams = self._survey() if self._goal is None else self._goal
        places = _places(start)
        if "streams" not in start and (missing := [name for name in self._subscription.names if name not in streams]):
            raise NoStream(f"no stream '{missing[0]}' in vhost '{self._subscription.target.vhost}'")
        for name in places:
            if name not in streams and self._subscription.includes(name):
                self._subscription.report_loss(f"stream '{name}' was deleted")

        starts = {name: self._resume(name, bounds, start) for name, bounds in streams.items()}
        backlogs = {name: max(0, streams[name].next - offset) for name, offset in starts.items()}
        counts = share(backlogs, limit.max_rows) if isinstance(limit, ReadMaxRows) else backlogs
        ends: dict[str, dict[str, Any]] = {}
        for name, offset in starts.items():
            ends[name] = {"id": streams[name].id, "next": offset + counts[name]}
            if places.get(name) != (streams[name].id, offset):
                ends[name]["from"] = offset
        end = {"version": OFFSET_VERSION, "streams": ends}
        if "streams" in start and _places(end) == places:
            self._quiet_until = time.monotonic() + IDLE_POLL_S
            return start
        return end

    def reportLatestOffset(self) -> Offset | None:
        if self._seen is None:
            return None
        streams = {name: {"id": bounds.id, "next": bounds.next} for name, bounds in self._seen.items()}
        return {"version": OFFSET_VERSION, "streams": streams}

    def partitions(self, start: Offset, end: Offset) -> list[Range]:
        before = _places(start)
        ranges = []
        for name, place in _places(end).items():
            if before.get(name) != place:
                origin = end["streams"][name].get("from")
                ranges.append(Range(name, place[0], before[name][1] if origin is None else origin, place[1]))
        return split(ranges, self._subscription)

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return fetch(partition, self._subscription)

    def stop(self) -> None:
        self._api.close()

    def _survey(self) -> dict[str, Bounds]:
        self._seen = {}
        for name in self._subscription.streams(self._api):
            with suppress(NoStream):
                self._seen[name] = self._api.bounds(name)
        return self._seen

    def _resume(self, stream: str, bounds: Bounds, start: Offset) -> int:
        """Where the next batch starts."""
        subscription = self._subscription
        if "streams" not in start:
            # A tap's stream begins when it is made, and "latest" would miss what came before the first batch.
            default = LATEST if subscription.exchange is None else EARLIEST
            return subscription.clamp(stream, subscription.start.resolve(self._api, stream, bounds, default), bounds)
        place = start["streams"].get(stream)
        if place is None:
            return bounds.first
        if place["id"] != bounds.id:
            subscription.report_loss(f"stream '{stream}' was deleted and made again")
            return bounds.first
        # An end before the checkpoint is old news, from a leader that has yet to learn that it was replaced.
        return int(place["next"]) if place["next"] > bounds.next else subscription.clamp(stream, place["next"], bounds)


def share(backlogs: Mapping[str, int], limit: int) -> dict[str, int]:
    """Equal shares of `limit`. What a short backlog leaves goes to the longer ones."""
    counts: dict[str, int] = {}
    for name in sorted(backlogs, key=backlogs.__getitem__):
        counts[name] = min(backlogs[name], -(-limit // (len(backlogs) - len(counts))))
        limit -= counts[name]
    return counts


def _places(offset: Offset) -> dict[str, tuple[str, int]]:
    if offset.get("version") != OFFSET_VERSION:
        raise PipelineError(f"the checkpoint has offsets of version {offset.get('version')}; this qcluster reads 1")
    return {name: (place["id"], place["next"]) for name, place in offset.get("streams", {}).items()}
