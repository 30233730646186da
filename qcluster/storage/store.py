"""The messages of all queues on one member."""

from __future__ import annotations

from collections.abc import Callable

from qcluster.loop.loop import Batcher, Loop
from qcluster.storage.backlog import Backlog
from qcluster.storage.disk import Disk


class MessageStore:
    def __init__(self, loop: Loop, disk: Disk, memory_bytes: int = 64 << 20, segment_bytes: int = 16 << 20) -> None:
        self.blocked = ""
        self.is_behind = False
        self.on_pressure: Callable[[], object] = lambda: None
        self.busy_since: float | None = None
        self._loop = loop

    def open(self, ids: tuple[str, ...], durable: bool, levels: int, owner: Batcher) -> Backlog:
        return Backlog(levels)

    def unclaimed(self) -> list[str]:
        return []

    def discard(self, queue_id: str) -> None:
        pass

    def close(self, done: Callable[[], object]) -> None:
        self._loop.soon(done)
