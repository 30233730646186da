"""The half of a queue that feeds this member's consumers from its inboxes, and tells holders about room."""

from __future__ import annotations

from typing import Final, final

from qcluster.loop.loop import Batcher, Timer
from qcluster.queues.consumers import Consumer, Rotation
from qcluster.queues.inbox import Inbox
from qcluster.queues.settlement import ACKED, RETURNED
from qcluster.wire.message import Message

# A message that is in an inbox at two checks in a row is stuck, so it is found within twice this.
# That leaves late timers a margin inside the 10 ms that a message may wait.
CHECK_INTERVAL_S: Final = 0.004


@final
class Feeder:
    def __init__(self, queue: Batcher) -> None:
        self.inboxes: list[Inbox] = []
        self.rotation = Rotation()
        # The stale-consumer policy: how long an inbox without consumers is kept, and whether it is then dropped.
        self.hold_s = 0.0
        self.discards = False
        self._queue = queue
        self._waiting = 0
        self._cursor = 0
        self._has_room = False
        self._was_full_throughout = False
        self._check: Timer | None = None
        self._orphaned_at = 0.0

    def add_consumer(self, consumer: Consumer) -> None:
        self.rotation.add(consumer)
        self._queue.schedule()

    def start_consumer(self, consumer: Consumer) -> None:
        self.rotation.start(consumer)
        self._queue.schedule()

    def remove_consumer(self, consumer: Consumer) -> None:
        self.rotation.remove(consumer)
        self._orphaned_at = self._queue.loop.now
        self._queue.schedule()

    def wake(self, consumer: Consumer) -> None:
        """The consumer has more room than before."""
        if not consumer.is_in_line:
            self.rotation.wake(consumer)
        self._queue.schedule()

    def remove_inbox(self, inbox: Inbox) -> None:
        """Its holder is gone, and will deal these messages again."""
        self.drop_waiting(inbox)
        inbox.is_closed = True
        self.inboxes.remove(inbox)

    def drop_waiting(self, inbox: Inbox) -> None:
        self._waiting -= inbox.waiting()
        inbox.messages.clear()
        inbox.reset()

    def receive(self, inbox: Inbox, messages: list[Message]) -> None:
        inbox.messages.extend(messages)
        inbox.received_count += len(messages)
        self._waiting += len(messages)

    def give_back(self, inbox: Inbox) -> None:
        """Answer a recall."""
        self._empty(inbox, RETURNED)
        inbox.flush_settlements()
        inbox.forget_grant()
        self._queue.schedule()

    def feed(self) -> None:
        while self._waiting:
            consumer = self.rotation.next_with_room()
            if consumer is None:
                break
            inbox = self._next_inbox()
            self._waiting -= 1
            self._was_full_throughout = False
            consumer.deliver(inbox, inbox.take())

    def flush_settlements(self) -> None:
        for inbox in self.inboxes:
            inbox.flush_settlements()

    def report(self) -> None:
        """Send every holder its settlements, and a grant if there is more room than it knows."""
        self.flush_settlements()
        self._has_room = False
        for tier in self.rotation.tiers:
            room = tier.room()
            if room:
                self._has_room = True
                self._was_full_throughout = False
                for inbox in self.inboxes:
                    inbox.offer(room, tier.size, tier.rank)
                return
        if self.rotation.size == 0:
            self._report_orphans()
        else:
            for inbox in self.inboxes:
                inbox.offer_nothing(self.rotation.size)

    def watch(self) -> None:
        """Arrange a check if messages wait, or if holders believe in room that is not there."""
        if self._check is None and self.rotation.size:
            for inbox in self.inboxes:
                if (inbox.waiting() and not inbox.is_stuck) or (inbox.has_open_grant() and not self._has_room):
                    self._was_full_throughout = not self._has_room
                    for marked in self.inboxes:
                        marked.watermark = marked.received_count
                    self._check = self._queue.loop.call_later(CHECK_INTERVAL_S, self._check_inboxes)
                    return

    def close(self) -> None:
        for inbox in self.inboxes.copy():
            self.remove_inbox(inbox)

    def _check_inboxes(self) -> None:
        self._check = None
        self._queue.schedule()
        if self.rotation.size == 0:
            return
        for inbox in self.inboxes:
            if inbox.taken_count < inbox.watermark:
                if not inbox.is_stuck:
                    inbox.retract(self.rotation.size, True)
            elif self._was_full_throughout and inbox.has_open_grant():
                inbox.retract(self.rotation.size, False)

    def _report_orphans(self) -> None:
        held_s = self._orphaned_at + self.hold_s - self._queue.loop.now
        for inbox in self.inboxes:
            if inbox.waiting() and self.discards:
                if inbox.queue.tap is not None:
                    for message in inbox.messages:
                        inbox.queue.tap.dropped(message, "discarded", False)
                self._empty(inbox, ACKED)
                inbox.flush_settlements()
            if held_s <= 0 and not self.discards and (inbox.waiting() or inbox.has_open_grant() or inbox.is_stuck):
                # The holder recalls it: returning it unasked would let deals on their way overtake it.
                if not inbox.is_reported_orphaned():
                    inbox.retract(0, True)
            elif inbox.has_open_grant() or inbox.is_stuck:
                inbox.retract(0, False)
        if self._waiting and held_s > 0 and self._check is None:
            self._check = self._queue.loop.call_later(min(held_s, CHECK_INTERVAL_S), self._check_inboxes)

    def _empty(self, inbox: Inbox, outcome: int) -> None:
        while inbox.waiting():
            self._waiting -= 1
            inbox.settle(inbox.take().seq, outcome)

    def _next_inbox(self) -> Inbox:
        while True:
            self._cursor += 1
            if self._cursor >= len(self.inboxes):
                self._cursor = 0
            inbox = self.inboxes[self._cursor]
            if inbox.waiting():
                return inbox
