"""What a publisher waits for when too much that it sent is unconfirmed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from qcluster.loop.loop import Batcher, Loop

# For one set of queues on one other member, or for one replicated queue.
CREDIT_BYTES: Final = 4 << 20


class Credit(Batcher):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._blocked: list[Callable[[], object]] = []

    def when_credited(self, callback: Callable[[], object]) -> None:
        self._blocked.append(callback)

    def wake_publishers(self) -> None:
        blocked = self._blocked
        self._blocked = []
        for callback in blocked:
            self.loop.soon(callback)
