"""Drops a stream's oldest blocks, by age and by size."""

from __future__ import annotations

from collections.abc import Callable

from qcluster.loop.loop import Timer
from qcluster.replication.entries import SETTLE, Settlement
from qcluster.replication.leading import Leading
from qcluster.replication.raft import Raft
from qcluster.storage.extent import Extent
from qcluster.storage.ranges import Ranges

CHECK_S = 1.0


class Retention:
    def __init__(self, raft: Raft, leading: Leading, limits: Callable[[], tuple[int, int]]) -> None:
        """`limits` gives the greatest age in milliseconds and size in bytes, each negative for none."""
        self._loop = raft.loop
        self._shelf = raft.machine.shelf
        self._leading = leading
        self._limits = limits
        self._dropped_end = 0
        self._timer: Timer | None = None
        self.check_within(0)

    def check_within(self, delay_s: float) -> None:
        if self._timer is None or self._timer.when > self._loop.now + delay_s:
            self.end()
            self._timer = self._loop.call_later(delay_s, self._check)

    def enqueued(self, extent: Extent) -> None:
        self.check_within(CHECK_S)

    def allow_dealing(self, proposed_next: int) -> int:
        return 0

    def applied(self) -> None:
        pass

    def flush(self) -> None:
        pass

    def end(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _check(self) -> None:
        self._timer = None
        max_age_ms, max_bytes = self._limits()
        if max_age_ms < 0 and max_bytes < 0:
            return
        shelf, now_ms = self._shelf, self._loop.wall_ms
        start = max(self._dropped_end, shelf.settled().end())
        extents = [extent for extent in shelf.stored + shelf.fresh if extent.end > start]
        size = sum(extent.body_bytes for extent in extents)
        end, dropped_bytes = start, 0
        for extent in extents:
            # What is left always fills the limit, so the newest messages stay however small that is.
            is_excess = 0 <= max_bytes <= size - dropped_bytes - extent.body_bytes and extent is not extents[-1]
            if not is_excess and not 0 <= max_age_ms <= now_ms - extent.newest_ms:
                if max_age_ms >= 0:
                    self.check_within(max((extent.newest_ms + max_age_ms - now_ms) / 1000, CHECK_S))
                break
            end, dropped_bytes = extent.end, dropped_bytes + extent.body_bytes
        if end > start:
            self._dropped_end = end
            dropped = Ranges()
            dropped.add(0, end)
            self._leading.propose(SETTLE, Settlement(0, dropped_bytes, dropped.pack(), b"").pack())
