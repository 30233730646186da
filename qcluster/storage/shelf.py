"""The stored records of one priority level of one queue, and which of them are settled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from librt.strings import BytesWriter

from qcluster.storage.blocks import SETTLED, Block
from qcluster.storage.extent import BLOCK_BYTES, Extent, first_ending_after, join_extents
from qcluster.storage.journal import Journal, Source
from qcluster.storage.ranges import Ranges
from qcluster.wire.message import NO_TTL, Message, write_record

# What an extent in memory costs beyond its records.
EXTENT_OVERHEAD_BYTES: Final = 200

# Gets the records of each extent, or None for one that is damaged.
Loaded = Callable[[list[bytes | None]], object]


@final
class Stock:
    """What the shelves of one store share."""

    def __init__(self, journal: Journal, decoded_limit: int) -> None:
        self.journal = journal
        self.read: Callable[[Shelf, list[Extent], Loaded], object] | None = None
        # Waiting messages that are ready to be dealt.
        self.decoded_bytes = 0
        self.decoded_limit = decoded_limit
        # Records that are in no segment yet, and who has them.
        self.fresh_bytes = 0
        self.with_fresh: dict[Shelf, None] = {}
        # Those that the current journal has messages of, and those with settlements that the segments must hear of.
        self.journalled: dict[Shelf, None] = {}
        self.thinned: dict[Shelf, None] = {}
        # Above every number that a deleted shelf used, so a queue that comes back is not mistaken for its past.
        self.floor = 1


@final
class Shelf(Source):
    def __init__(self, stock: Stock, owner: bytes, level: int, first: int) -> None:
        super().__init__(stock.journal)
        self.stock = stock
        self.owner = owner
        self.level = level
        self.next = first
        # Messages below these were stored before this start, and may have been delivered.
        self.recovered_end = 0
        self.seen_end = 0
        # In order: those in segments, then those that are not.
        self.stored: list[Extent] = []
        self.fresh: list[Extent] = []
        # Whether a start may find messages of it, and so must find its settlements.
        self.is_journalled = False
        # A replica is told of damage, since it must not go on without those messages.
        self.on_damage: Callable[[Extent], object] | None = None
        self._settled = Ranges()
        self._settled.add(0, first)
        self._unsaved = Ranges()
        self._run_first = 0
        self._run_end = 0
        self._open: Extent | None = None
        self._out = BytesWriter()

    def write(self, message: Message, is_durable: bool) -> None:
        extent = self._open
        size = message.size()
        if extent is not None and (is_durable != (extent.count > 0) or extent.length + size > BLOCK_BYTES):
            self.seal()
            extent = None
        if extent is None:
            extent = self._open = Extent(message.seq, message.seq)
            self.touch()
        write_record(self._out, message)
        extent.end = message.seq + 1
        extent.length += size
        self.journal.open_bytes += size
        self.journal.schedule()
        extent.newest_ms = message.arrived_ms
        if message.ttl_ms != NO_TTL:
            extent.has_ttl = True
        if is_durable:
            extent.count += 1
            extent.body_bytes += len(message.body)

    def seal(self) -> None:
        extent = self._open
        if extent is None:
            return
        data = self._out.getvalue()
        self.journal.open_bytes -= extent.length
        self._open = None
        self._out = BytesWriter()
        self.add_fresh(extent, data)
        if extent.count:
            self.is_journalled = True
            self.stock.journalled[self] = None
            self.journal.add(extent.block(self.owner, self.level, data), True)

    def add_fresh(self, extent: Extent, data: bytes) -> None:
        extent.data = data
        extent.length = len(data)
        self.fresh.append(extent)
        self.stock.fresh_bytes += extent.length + EXTENT_OVERHEAD_BYTES
        self.stock.with_fresh[self] = None

    def held_end(self) -> int:
        """A replica has every unsettled message below this, even if its log has not got that far."""
        extents = self.fresh or self.stored
        return max(self.next, extents[-1].end) if extents else self.next

    def holes(self) -> list[tuple[int, int]]:
        """Unsettled numbers that no extent has."""
        held = Ranges()
        for extent in self.stored + self.fresh:
            held.add(extent.first, extent.end)
        return [hole for first, end in self.settled().missing(0, self.next) for hole in held.missing(first, end)]

    def settle(self, seq: int) -> None:
        if seq != self._run_end:
            self._end_run()
            self._run_first = seq
        self._run_end = seq + 1
        if not self.is_touched and self._has_records():
            self.touch()

    def settle_range(self, first: int, end: int) -> None:
        self._settled.add(first, end)
        if first < end and self._has_records():
            self._unsaved.add(first, end)
            self.touch()

    def settled(self) -> Ranges:
        self._end_run()
        return self._settled

    def drain(self) -> None:
        self.seal()
        self._end_run()
        if not self._unsaved.edges:
            return
        if self.is_journalled:
            self.journal.add(self._settlements(self._unsaved), False)
        self._unsaved = Ranges()
        dead = 0
        while dead < len(self.fresh) and self._settled.covers(self.fresh[dead].first, self.fresh[dead].end):
            dead += 1
        self._drop_fresh(dead)
        if self.stored:
            self.stock.thinned[self] = None

    def restate(self) -> None:
        """Journal every settlement again, so that older journals can go."""
        if self.is_journalled:
            self.journal.add(self._settlements(self.settled()), False)

    def extents_from(self, seq: int, limit: int) -> list[Extent]:
        """The first few that may have records from `seq` on."""
        at = first_ending_after(self.stored, seq)
        if at < len(self.stored):
            return self.stored[at : at + limit]
        at = first_ending_after(self.fresh, seq)
        if at == len(self.fresh):
            self.seal()
        return self.fresh[at : at + limit]

    def take_fresh(self, limit_bytes: int) -> list[Extent]:
        """Join the live part of its oldest fresh records into blocks for a segment. They count as stored at once."""
        settled = self.settled()
        joined: list[Extent] = []
        parts: list[Extent] = []
        pieces: list[bytes] = []
        block_bytes = 0
        taken = 0
        while taken < len(self.fresh) and limit_bytes > 0:
            extent = self.fresh[taken]
            taken += 1
            limit_bytes -= extent.length + EXTENT_OVERHEAD_BYTES
            piece = extent.live_part(extent.data or b"", settled)
            if parts and block_bytes + len(piece) > BLOCK_BYTES:
                joined.append(join_extents(parts, b"".join(pieces)))
                parts, pieces, block_bytes = [], [], 0
            if piece:
                parts.append(extent)
                pieces.append(piece)
                block_bytes += len(piece)
        if parts:
            joined.append(join_extents(parts, b"".join(pieces)))
        self._drop_fresh(taken)
        self.stored += joined
        return joined

    def delete(self) -> None:
        self.settle_range(0, self.held_end())
        self.stock.floor = max(self.stock.floor, self.next)

    def _has_records(self) -> bool:
        return len(self.fresh) > 0 or len(self.stored) > 0 or self._open is not None

    def _end_run(self) -> None:
        first = self._run_first
        self._run_first = self._run_end
        self.settle_range(first, self._run_end)

    def _drop_fresh(self, count: int) -> None:
        if count:
            for extent in self.fresh[:count]:
                self.stock.fresh_bytes -= extent.length + EXTENT_OVERHEAD_BYTES
            del self.fresh[:count]
            if not self.fresh:
                del self.stock.with_fresh[self]

    def _settlements(self, ranges: Ranges) -> Block:
        block = Block(SETTLED, self.owner, self.level, ranges.pack())
        block.end = self.seen_end
        return block
