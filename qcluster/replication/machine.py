"""The state that a group's log builds. It decides nothing: expiry, limits and retention reach it as settlements."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from qcluster.replication.entries import ENQUEUE, LINEUP, SETTLE, Enqueue, Settlement
from qcluster.replication.lineup import Lineup
from qcluster.storage.extent import Extent
from qcluster.storage.ranges import unpack_ranges
from qcluster.storage.replica_log import Entry, ReplicaLog
from qcluster.storage.shelf import Shelf
from qcluster.wire.tables import decode_table, encode_table


@attrs.define
class _Feed:
    id: str
    number: int = 0
    # For batches whose sender may not have heard yet.
    refusals: dict[int, bytes] = attrs.Factory(dict)


class Machine:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self.group = ""
        self.lineup = Lineup()
        # Of the unsettled messages.
        self.body_bytes = 0
        # Messages below this may have been delivered.
        self.deal_end = 0
        # How often each has come back from a consumer.
        self.returns: dict[int, int] = {}
        # Where the latest batch starts, and when it came.
        self.last_first = 0
        self.newest_ms = 0
        self.on_enqueue: Callable[[Extent], object] = lambda extent: None
        # By member, since each has one intake at a time.
        self._feeds: dict[str, _Feed] = {}

    def last_number(self, feed: str) -> int:
        known = self._known(feed)
        return known.number if known else 0

    def refused(self, feed: str, number: int) -> bytes:
        known = self._known(feed)
        return known.refusals.get(number, b"") if known else b""

    def apply(self, entry: Entry) -> None:
        if entry.kind == ENQUEUE:
            self._enqueue(Enqueue.unpack(entry.data))
        elif entry.kind == SETTLE:
            self._settle(Settlement.unpack(entry.data))
        elif entry.kind == LINEUP:
            self.lineup = Lineup.from_table(decode_table(entry.data))

    def absorb(self, log: ReplicaLog, applied: int) -> None:
        """The group is over. Take every entry as committed, and do without the messages that are missing."""
        for index in range(applied + 1, log.last_index + 1):
            self.apply(log.entry(index))
        shelf = self.shelf
        shelf.next = self.deal_end = shelf.held_end()
        for first, end in shelf.holes():
            shelf.settle_range(first, end)
        settled = shelf.settled()
        live = [extent for extent in shelf.stored + shelf.fresh if not settled.covers(extent.first, extent.end)]
        self.body_bytes = min(self.body_bytes, sum(extent.body_bytes for extent in live))

    def keep(self, extent: Extent, records: bytes) -> None:
        """Shelve committed messages, unless a copy or an interrupted checkpoint brought them already."""
        held_end = self.shelf.held_end()
        if extent.first < held_end < extent.end:
            extent.first = held_end
            records = extent.keep(records, [(held_end, extent.end)], True)
        if extent.first >= held_end and records:
            self.shelf.add_fresh(extent, records)

    def snapshot(self) -> bytes:
        feeds = [
            [member, feed.id, feed.number, [list(each) for each in feed.refusals.items()]]
            for member, feed in self._feeds.items()
        ]
        return encode_table(
            {
                "group": self.group,
                "lineup": self.lineup.to_table(),
                "next": self.shelf.next,
                "settled": self.shelf.settled().pack(),
                "body_bytes": self.body_bytes,
                "deal_end": self.deal_end,
                "returns": [list(each) for each in self.returns.items()],
                "last_first": self.last_first,
                "newest_ms": self.newest_ms,
                "feeds": feeds,
            }
        )

    def restore(self, snapshot: bytes) -> None:
        table = decode_table(snapshot)
        self.group, self.lineup = table["group"], Lineup.from_table(table["lineup"])
        self.shelf.next = table["next"]
        for first, end in unpack_ranges(table["settled"]):
            self.shelf.settle_range(first, end)
        self.body_bytes, self.deal_end, self.returns = table["body_bytes"], table["deal_end"], dict(table["returns"])
        self.last_first, self.newest_ms = table["last_first"], table["newest_ms"]
        self._feeds = {member: _Feed(id_, number, dict(refusals)) for member, id_, number, refusals in table["feeds"]}

    def _known(self, feed: str) -> _Feed | None:
        feed_id, _, member = feed.partition("@")
        known = self._feeds.get(member)
        return known if known is not None and known.id == feed_id else None

    def _enqueue(self, command: Enqueue) -> None:
        feed = self._known(command.feed)
        if feed is None:
            feed_id, _, member = command.feed.partition("@")
            feed = self._feeds[member] = _Feed(feed_id)
        feed.number = command.number
        if feed.refusals:
            feed.refusals = {number: each for number, each in feed.refusals.items() if number >= command.oldest_open}
        if command.refused:
            feed.refusals[command.number] = command.refused
        self.deal_end = max(self.deal_end, command.deal_end)
        extent = command.extent
        if extent.count:
            self.body_bytes += extent.body_bytes
            self.last_first, self.newest_ms = extent.first, extent.newest_ms
            self.keep(extent, command.records)
            self.shelf.next = extent.end
            self.on_enqueue(extent)

    def _settle(self, command: Settlement) -> None:
        self.deal_end = max(self.deal_end, command.deal_end)
        self.body_bytes = max(0, self.body_bytes - command.body_bytes)
        for first, end in unpack_ranges(command.returned):
            for seq in range(first, end):
                self.returns[seq] = self.returns.get(seq, 0) + 1
        for first, end in unpack_ranges(command.settled):
            self.shelf.settle_range(first, end)
            for seq in range(first, end) if end - first < len(self.returns) else list(self.returns):
                if first <= seq < end:
                    self.returns.pop(seq, None)
