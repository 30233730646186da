"""Keeps the journal short, memory within its limit and the disk free of garbage. One task does all that in turn."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial

from qcluster.loop.loop import Loop, Timer
from qcluster.loop.pending import Pending, spawn
from qcluster.storage.blocks import Block
from qcluster.storage.extent import Extent
from qcluster.storage.replica_log import ReplicaLog
from qcluster.storage.segments import Segment, Segments
from qcluster.storage.shelf import EXTENT_OVERHEAD_BYTES, Shelf, Stock

log = logging.getLogger(__name__)

TICK_S = 1.0
# Garbage that has not changed for this long is not about to go by itself.
QUIET_S = 2.0
# Publishers wait while the journal has more than this to write. Each write holds a second copy of it.
MAX_UNWRITTEN_BYTES = 4 << 20
# Sizes, as multiples of a segment's.
RESERVE = 3
MAX_JOURNAL = 4
SMALL = 1 / 16
MAX_SMALL_SEGMENTS = 8


class Upkeep:
    def __init__(
        self, loop: Loop, stock: Stock, segments: Segments, journals: list[str], segment_bytes: int, fresh_limit: int
    ) -> None:
        self.blocked = ""
        self.is_behind = False
        self.reserved_bytes = 0
        self.logs: dict[ReplicaLog, None] = {}
        self.on_pressure: Callable[[], object] = lambda: None
        self._loop = loop
        self._stock = stock
        self._journal = stock.journal
        self._segments = segments
        self._old_journals = journals
        self._segment_bytes = segment_bytes
        self._fresh_limit = fresh_limit
        self._is_short_of_room = False
        self._is_running = False
        self._is_stopped = False
        self._is_due = False
        self._active_at = loop.now
        # How much of the journal only restates settlements, and so would be no shorter for another checkpoint.
        self._restated_bytes = 0
        # During a checkpoint: the shelves in the old journal, and where their messages in it end.
        self._moving: dict[Shelf, int] = {}
        self._timer: Timer | None = None
        self._journal.on_activity = self._notice_activity
        segments.on_pressure = self._update_pressure
        self._set_timer()

    def note_free_bytes(self, free_bytes: int) -> None:
        # Publishers stop early, since it takes room to make room.
        self._is_short_of_room = free_bytes < self.reserved_bytes
        self._update_pressure()

    def restate(self) -> None:
        self._journal.drain_sources()
        shelves = self._stock.journalled | dict.fromkeys(self._moving)
        for segment in self._segments.all.values():
            shelves |= segment.shelves
        for shelf in shelves:
            shelf.restate()

    def stop(self) -> None:
        self._is_stopped = True

    def _notice_activity(self) -> None:
        self._active_at = self._loop.now
        if self._timer is None:
            self._set_timer()
        if self._is_urgent():
            self._start()
        self._update_pressure()

    def _set_timer(self) -> None:
        self._timer = self._loop.call_later(TICK_S, self._tick)

    def _tick(self) -> None:
        self._timer = None
        self._is_due = True
        self._start()

    def _update_pressure(self) -> None:
        journal = self._journal
        is_full = self._is_short_of_room or journal.is_full or self._segments.is_full
        blocked = "low on disk space" if is_full else ""
        is_behind = (
            journal.unwritten_bytes + journal.open_bytes > min(self._segment_bytes, MAX_UNWRITTEN_BYTES)
            or self._is_journal_over(MAX_JOURNAL * self._segment_bytes)
            or self._stock.fresh_bytes > 2 * self._fresh_limit
        )
        if blocked != self.blocked:
            log.warning("the disk is nearly full; publishers wait" if blocked else "the disk has room again")
        if (blocked, is_behind) != (self.blocked, self.is_behind):
            self.blocked, self.is_behind = blocked, is_behind
            self.on_pressure()

    def _is_urgent(self) -> bool:
        return self._stock.fresh_bytes > self._fresh_limit or self._needs_checkpoint()

    def _needs_checkpoint(self) -> bool:
        return self._journal.wants_checkpoint or self._is_journal_over(self._segment_bytes)

    def _is_journal_over(self, size: float) -> bool:
        return not self._journal.is_full and self._journal.size > size + 2 * self._restated_bytes

    def _start(self) -> None:
        if not self._is_running and not self._is_stopped:
            self._is_running = True
            spawn(self._run())

    async def _run(self) -> None:
        while not self._is_stopped and (self._is_due or self._is_urgent()):
            if self._is_due:
                self._is_due = False
                await self._tidy()
            elif self._needs_checkpoint():
                await self._checkpoint()
            else:
                await self._spill(sorted(self._stock.with_fresh, key=lambda shelf: -len(shelf.fresh)))
            self.note_free_bytes(await self._segments.free_bytes())
        self._is_running = False
        is_finished = self._loop.now - self._active_at > 2 * QUIET_S and not self.blocked and not self._sparse()
        if self._timer is None and not is_finished:
            self._set_timer()

    async def _tidy(self) -> None:
        await self._remove_garbage()
        if sparse := self._sparse():
            await self._segments.compact(sparse)
        is_quiet = self._loop.now - self._active_at >= QUIET_S
        if self._old_journals or ((is_quiet or self.blocked) and self._is_journal_over(SMALL * self._segment_bytes)):
            await self._checkpoint()

    async def _remove_garbage(self) -> None:
        # Settlements are noted as they are journalled, which a full disk holds up.
        self._journal.drain_sources()
        thinned, self._stock.thinned = list(self._stock.thinned), {}
        self._segments.forget_settled(thinned)
        await self._segments.remove_dead()
        self._segments.weigh()

    def _sparse(self) -> list[Segment]:
        """Segments that are worth copying into one."""
        segments = self._segments.all.values()
        small = [each for each in segments if each.size < SMALL * self._segment_bytes]
        sparse = [each for each in segments if each.live_bytes * 2 + 256 < each.size and not each.is_thinned]
        # A consumer that is working through one will have emptied it soon.
        if sum(each.size for each in sparse) <= 2 * self._segment_bytes:
            sparse = [each for each in sparse if self._loop.now - each.changed_at >= QUIET_S]
        damaged = [each for each in segments if each.is_damaged]
        chosen: list[Segment] = []
        for segment in dict.fromkeys([*damaged, *sparse, *(small if len(small) > MAX_SMALL_SEGMENTS else ())]):
            if chosen and sum(each.live_bytes for each in chosen) + segment.live_bytes > self._segment_bytes:
                break
            chosen.append(segment)
        return chosen

    async def _checkpoint(self) -> None:
        """Move what is live in the journal to segments, so that it can go."""
        journal = self._journal
        journal.wants_checkpoint = False
        journal.drain_sources()
        self._old_journals += journal.roll()
        ends = self._moving = {shelf: shelf.next for shelf in self._stock.journalled}
        carried = journal.waiting_owners()
        self._stock.journalled = {shelf: None for shelf in ends if shelf.owner in carried}
        unwritten_bytes = journal.unwritten_bytes
        self.restate()
        snapshots = {each: each.restate() for each in self.logs}
        self._restated_bytes = journal.unwritten_bytes - unwritten_bytes + sum(map(Block.size, snapshots.values()))
        ends |= {each.shelf: each.shelf.next for each in snapshots}
        while shelves := [shelf for shelf, end in ends.items() if shelf.fresh and shelf.fresh[0].first < end]:
            await self._spill(shelves)
        for replica, snapshot in snapshots.items():
            if replica in self.logs:
                journal.add(snapshot, True)
        synced: Pending[None] = Pending(self._loop)
        journal.when_synced(lambda: synced.resolve(None))
        await self._with_room(synced)
        for replica in snapshots:
            replica.checkpointed()
        removed: Pending[None] = Pending(self._loop)
        journal.remove(self._old_journals, removed.resolve)
        self._old_journals = []
        await removed
        self._moving = {}

    async def _with_room(self, synced: Pending[None]) -> None:
        """A full disk holds the journal up until garbage goes."""
        while not synced.is_done:
            woken: Pending[None] = Pending(self._loop)
            synced.when_done(partial(woken.resolve, None))
            timer = self._loop.call_later(TICK_S, partial(woken.resolve, None))
            await woken
            timer.cancel()
            await self._remove_garbage()

    async def _spill(self, shelves: list[Shelf]) -> None:
        """Write one segment, from the fresh records of these shelves."""
        room = self._segment_bytes
        extents: list[tuple[Shelf, Extent]] = []
        for shelf in shelves:
            if room <= 0:
                break
            for extent in shelf.take_fresh(room):
                extents.append((shelf, extent))
                room -= len(extent.data or b"") + EXTENT_OVERHEAD_BYTES
        await self._segments.store(extents)
