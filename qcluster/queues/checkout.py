"""This member's one inbox for a quorum queue. It outlives the queue's leaders, so consumers need not notice them."""

from __future__ import annotations

from collections.abc import Callable
from typing import final

from qcluster.queues.inbox import Inbox
from qcluster.queues.settlement import ACKED, REJECTED, Run
from qcluster.queues.tap import Tappable
from qcluster.storage.ranges import Ranges
from qcluster.wire.message import Message


@final
class Checkout(Inbox):
    def __init__(self, queue: Tappable) -> None:
        super().__init__(queue)
        # The leader, once it knows what this member holds: its name, and how to tell it things.
        self.source = ""
        self._tell_runs: Callable[[list[Run]], object] | None = None
        self._tell_grant: Callable[[int, int, int, int, int, bool], object] | None = None
        self._is_local = False
        self.on_unconfirmed: Callable[[], object] | None = None
        self._held: set[int] = set()
        # Settlements that are not known to be committed.
        self._unconfirmed: list[Run] = []
        self._unsent_returns: list[Run] = []

    def take(self) -> Message:
        message = super().take()
        self._held.add(message.seq)
        return message

    def hold(self, seq: int) -> None:
        self._held.add(seq)

    def claims(self) -> Ranges:
        self.flush_settlements()
        claimed = Ranges()
        for seq in sorted(self._held):
            claimed.add(seq, seq + 1)
        for _, first, count in self._unconfirmed + self._unsent_returns:
            claimed.add(first, first + count)
        return claimed

    def attach(
        self,
        source: str,
        is_local: bool,
        tell_runs: Callable[[list[Run]], object],
        tell_grant: Callable[[int, int, int, int, int, bool], object],
    ) -> None:
        self.source = source
        self._is_local = is_local
        self._tell_runs = tell_runs
        self._tell_grant = tell_grant
        self.reset()
        runs = self._unconfirmed + self._unsent_returns
        self._unsent_returns = []
        if runs:
            tell_runs(runs)
        self.queue.schedule()

    def detach(self) -> None:
        """The feeder must have dropped what waits here."""
        self.source = ""
        self._tell_runs = None
        self._tell_grant = None

    def unconfirmed(self) -> int:
        return len(self._unconfirmed)

    def confirm(self, count: int) -> None:
        del self._unconfirmed[:count]

    def offer(self, room: int, consumers: int, rank: int) -> None:
        if self._is_local:
            self.grant(self.taken_count + room, consumers, rank, False)
        else:
            super().offer(room, consumers, rank)

    def offer_nothing(self, consumers: int) -> None:
        if self._is_local and self.has_open_grant():
            self.retract(consumers, False)

    def send_settlements(self, runs: list[Run]) -> None:
        for outcome, first, count in runs:
            for seq in range(first, first + count):
                self._held.discard(seq)
            # A return that was sent is not sent again, since the message may have come back here.
            if outcome in (ACKED, REJECTED):
                self._unconfirmed.append((outcome, first, count))
            elif self._tell_runs is None:
                self._unsent_returns.append((outcome, first, count))
        if self._tell_runs is not None:
            self._tell_runs(runs)
        if self._unconfirmed and self.on_unconfirmed is not None:
            self.on_unconfirmed()

    def send_grant(self, count_limit: int, byte_limit: int, consumers: int, rank: int, stuck: bool) -> None:
        if self._tell_grant is not None:
            self._tell_grant(self.taken_count, count_limit, byte_limit, consumers, rank, stuck)
