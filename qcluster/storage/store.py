"""The messages of all queues on one member.

    append -> Line (decoded) -> Shelf (records) -> Journal, synced before a confirm
                                              \\-> Segments, if still waiting when the journal ends or memory is full

So a message that is consumed soon is written once and never read.
"""

from __future__ import annotations

from collections.abc import Callable

from qcluster.loop.loop import Batcher, Loop
from qcluster.storage.backlog import Backlog
from qcluster.storage.blocks import CLOSED, Block
from qcluster.storage.disk import Disk, StorageError
from qcluster.storage.journal import Journal
from qcluster.storage.recovery import Recovery
from qcluster.storage.replica_log import ReplicaLog, replica_owner
from qcluster.storage.segments import Segments
from qcluster.storage.shelf import Shelf, Stock
from qcluster.storage.upkeep import RESERVE, Upkeep


class MessageStore:
    def __init__(self, loop: Loop, disk: Disk, memory_bytes: int, segment_bytes: int, reserved_bytes: int = 0) -> None:
        """Blocks while it reads what is stored."""
        try:
            recovery = Recovery(disk)
            self._journal = Journal(loop, disk.twin(), recovery.next_number)
            self._stock = Stock(self._journal, memory_bytes // 2)
            recovery.run(self._stock)
            free_bytes = disk.free_bytes()
            disk.close()
        except OSError as error:
            raise StorageError(f"cannot read the stored messages: {error}") from error
        self._segments = Segments(loop, disk, recovery.segments, recovery.next_number)
        self._stock.read = self._segments.read
        self._unclaimed: dict[str, list[Shelf]] = {}
        for shelf in recovery.shelves.values():
            if shelf.stored or shelf.fresh:
                self._unclaimed.setdefault(shelf.owner.decode(), []).append(shelf)
        # With less free space than this, publishers are blocked.
        self.reserved_bytes = max(reserved_bytes, RESERVE * segment_bytes)
        self.on_pressure: list[Callable[[], object]] = []
        self._upkeep = Upkeep(loop, self._stock, self._segments, recovery.journals, segment_bytes, memory_bytes // 4)
        self._upkeep.on_pressure = self._tell_of_pressure
        self._upkeep.reserved_bytes = self.reserved_bytes
        self._upkeep.note_free_bytes(free_bytes)
        self._upkeep.logs = dict.fromkeys(recovery.logs)

    @property
    def blocked(self) -> str:
        """Why publishers must stop for longer than a moment, or nothing."""
        return self._upkeep.blocked

    @property
    def is_behind(self) -> bool:
        return self._upkeep.is_behind

    @property
    def busy_since(self) -> float | None:
        """When the oldest disk operation that is still running began."""
        return min((at for at in (self._journal.busy_since, self._segments.busy_since) if at is not None), default=None)

    @property
    def syncs(self) -> tuple[int, float]:
        """How many writes of the journal were synced, and in how many seconds together."""
        return self._journal.syncs, self._journal.sync_s

    def open(self, ids: tuple[str, ...], is_durable: bool, levels: int, owner: Batcher) -> Backlog:
        """The backlog of the queue with these creation ids, with whatever was stored under any of them."""
        shelves = [shelf for queue_id in ids for shelf in self._unclaimed.pop(queue_id, ())]
        for level in sorted(set(range(levels)) - {shelf.level for shelf in shelves}):
            shelves.append(Shelf(self._stock, ids[0].encode(), level, self._stock.floor))
        return Backlog(sorted(shelves, key=lambda shelf: shelf.level), levels, is_durable, owner)

    def unclaimed(self) -> list[str]:
        """The ids under which messages are stored that no queue has opened."""
        return list(self._unclaimed)

    def discard(self, queue_id: str) -> None:
        for shelf in self._unclaimed.pop(queue_id):
            shelf.delete()

    def logs(self) -> list[ReplicaLog]:
        return list(self._upkeep.logs)

    def create_log(self, lineage: str, replica: str) -> ReplicaLog:
        log = ReplicaLog(Shelf(self._stock, replica_owner(lineage, replica), 0, 0))
        self._upkeep.logs[log] = None
        return log

    def remove_log(self, log: ReplicaLog) -> None:
        del self._upkeep.logs[log]
        log.shelf.delete()

    def close(self, done: Callable[[], object]) -> None:
        """Record which messages were never dealt, so that the next start need not flag them."""
        self._upkeep.stop()
        if self._journal.is_full:
            self._journal.loop.soon(done)
            return
        self._upkeep.restate()
        self._journal.add(Block(CLOSED), True)
        self._journal.when_synced(done)

    def _tell_of_pressure(self) -> None:
        for watcher in self.on_pressure:
            watcher()
