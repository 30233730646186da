"""What one holder has dealt to this member, and what this member has yet to tell it."""

from __future__ import annotations

from collections import deque
from typing import Final

from qcluster.queues.settlement import Run
from qcluster.queues.tap import Tappable
from qcluster.wire.message import Message

# However much room consumers have, one holder may have only this much on its way to them.
MAX_GRANT_MESSAGES: Final = 2048
MAX_GRANT_BYTES: Final = 4 << 20


class Inbox:
    """Counts are totals since the inbox was made, and mirror those of the holder's outlet."""

    def __init__(self, queue: Tappable) -> None:
        self.queue = queue
        self.messages: deque[Message] = deque()
        self.received_count = 0
        self.taken_count = 0
        self.taken_bytes = 0
        # `received_count` at the last check for a stuck inbox.
        self.watermark = 0
        self.is_stuck = False
        self.is_closed = False
        self._count_limit = 0
        self._byte_limit = 0
        self._consumers = 0
        self._rank = 0
        self._runs: list[Run] = []
        self._run_outcome = 0
        self._run_first = 0
        self._run_count = 0

    def waiting(self) -> int:
        return self.received_count - self.taken_count

    def has_open_grant(self) -> bool:
        return self._count_limit > self.received_count

    def take(self) -> Message:
        message: Message = self.messages.popleft()
        self.taken_count += 1
        self.taken_bytes += message.size()
        return message

    def hold(self, seq: int) -> None:
        """A basic.get has this message, which did not come through the inbox."""

    def settle(self, seq: int, outcome: int) -> None:
        if self._run_count and (outcome != self._run_outcome or seq != self._run_first + self._run_count):
            self._end_run()
        if not self._run_count:
            self._run_outcome = outcome
            self._run_first = seq
            self.queue.schedule()
        self._run_count += 1

    def flush_settlements(self) -> None:
        if self._run_count:
            self._end_run()
            runs = self._runs
            self._runs = []
            if not self.is_closed:
                self.send_settlements(runs)

    def offer(self, room: int, consumers: int, rank: int) -> None:
        """Tell the holder about `room`, unless it knows of as much. So a holder that is idle hears nothing."""
        count_limit = self.taken_count + room
        byte_limit = self.taken_bytes + MAX_GRANT_BYTES
        if (
            count_limit > self._count_limit
            or byte_limit > self._byte_limit + MAX_GRANT_BYTES // 2
            or consumers != self._consumers
            or rank != self._rank
        ):
            self.grant(count_limit, consumers, rank, False)

    def offer_nothing(self, consumers: int) -> None:
        """There is no room just now. Room usually returns at once, so this is not worth a frame."""

    def retract(self, consumers: int, stuck: bool) -> None:
        self.grant(0, consumers, self._rank, stuck)

    def grant(self, count_limit: int, consumers: int, rank: int, stuck: bool) -> None:
        self._count_limit = count_limit
        self._byte_limit = self.taken_bytes + MAX_GRANT_BYTES
        self._consumers = consumers
        self._rank = rank
        self.is_stuck = stuck
        self.send_grant(count_limit, self._byte_limit, consumers, rank, stuck)

    def forget_grant(self) -> None:
        self._count_limit = 0
        self.is_stuck = False

    def reset(self) -> None:
        """Start the counts again, for another holder."""
        self.received_count = self.taken_count = self.taken_bytes = self.watermark = 0
        self._byte_limit = self._consumers = self._rank = 0
        self.forget_grant()

    def is_reported_orphaned(self) -> bool:
        return self.is_stuck and self._consumers == 0

    def _end_run(self) -> None:
        self._runs.append((self._run_outcome, self._run_first, self._run_count))
        self._run_count = 0

    def send_settlements(self, runs: list[Run]) -> None:
        raise NotImplementedError

    def send_grant(self, count_limit: int, byte_limit: int, consumers: int, rank: int, stuck: bool) -> None:
        raise NotImplementedError
