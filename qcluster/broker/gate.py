"""Makes publishers wait while the disk cannot keep up, or is full."""

from __future__ import annotations

from collections.abc import Callable
from typing import final

from qcluster.storage.store import MessageStore


@final
class Gate:
    def __init__(self, store: MessageStore) -> None:
        self.is_closed = False
        # Empty for a wait that is only a moment, of which clients are not told.
        self.alarm = ""
        self._store = store
        self._waiting: list[Callable[[], object]] = []
        store.on_pressure.append(self._update)
        self._update()

    def when_changed(self, callback: Callable[[], object]) -> None:
        self._waiting.append(callback)

    def _update(self) -> None:
        self.alarm = self._store.blocked
        self.is_closed = bool(self.alarm) or self._store.is_behind
        waiting = self._waiting
        self._waiting = []
        for callback in waiting:
            callback()
