"""Settlements of a replicated queue, which take effect on its shelf only once its group has committed them."""

from __future__ import annotations

from typing import final

from qcluster.loop.loop import Batcher
from qcluster.storage.ranges import Ranges


@final
class Proposals:
    def __init__(self, proposer: Batcher) -> None:
        self.ranges = Ranges()
        self.body_bytes = 0
        self._proposer = proposer

    def add(self, first: int, end: int, body_bytes: int) -> None:
        self.ranges.add(first, end)
        self.body_bytes += body_bytes
        self._proposer.schedule()

    def clear(self) -> None:
        self.ranges = Ranges()
        self.body_bytes = 0
