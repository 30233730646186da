"""Makes publishers wait while the disk cannot keep up or is full, or memory is short."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Final, final

from qcluster.storage.store import MessageStore

log = logging.getLogger(__name__)

LOW_ON_MEMORY: Final = "low on memory"
# The memory alarm ends below this share of its limit, so that it does not flap.
CLEARS_AT: Final = 0.95


@final
class Gate:
    def __init__(self, store: MessageStore) -> None:
        self.is_closed = False
        # Empty for a wait that is only a moment, of which clients are not told.
        self.alarm = ""
        self.is_short_of_memory = False
        self.on_change: list[Callable[[Gate], object]] = []
        self._store = store
        self._waiting: list[Callable[[], object]] = []
        store.on_pressure.append(self._update)
        self._update()

    def when_changed(self, callback: Callable[[], object]) -> None:
        """Once."""
        self._waiting.append(callback)

    def note_memory(self, used_bytes: int, limit_bytes: int) -> None:
        is_short = used_bytes > limit_bytes * (CLEARS_AT if self.is_short_of_memory else 1.0)
        if is_short != self.is_short_of_memory:
            self.is_short_of_memory = is_short
            what = "publishers wait (memory-limit-bytes)" if is_short else "publishers go on"
            log.warning("using %d MB of memory, with a limit of %d MB; %s", used_bytes >> 20, limit_bytes >> 20, what)
            self._update()

    def _update(self) -> None:
        self.alarm = self._store.blocked or (LOW_ON_MEMORY if self.is_short_of_memory else "")
        self.is_closed = bool(self.alarm) or self._store.is_behind
        waiting = self._waiting
        self._waiting = []
        for callback in waiting:
            callback()
        for watcher in self.on_change:
            watcher(self)
