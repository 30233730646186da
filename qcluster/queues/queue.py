"""One member's part of one queue: its holder, its feeder, and the short cut between them."""

from __future__ import annotations

from typing import final

from qcluster.loop.loop import Loop
from qcluster.queues.checkout import Checkout
from qcluster.queues.counts import Counts
from qcluster.queues.feeder import Feeder
from qcluster.queues.holder import Holder
from qcluster.queues.inbox import Inbox
from qcluster.queues.intake import Intake
from qcluster.queues.outlet import Outlet
from qcluster.queues.settlement import Run
from qcluster.queues.tap import Tappable
from qcluster.storage.backlog import Backlog
from qcluster.storage.store import MessageStore
from qcluster.wire.message import Message


@final
class Queue(Tappable):
    def __init__(
        self, loop: Loop, store: MessageStore, ids: tuple[str, ...], is_durable: bool, levels: int, is_replicated: bool
    ) -> None:
        super().__init__(loop)
        # What other members know it by.
        self.id = ids[0]
        self.is_durable = is_durable
        self.is_closed = False
        self.counts = Counts(loop)
        backlog = store.open(ids, is_durable, levels, self)
        # A replicated queue takes publishes through its intake. Its holder has messages only on the group's leader.
        self.intake = Intake(loop) if is_replicated else None
        self.checkout: Checkout | None = None
        # The messages of a classic queue that had the same name. They are to move to the replicated one.
        self.leftovers = [backlog] if is_replicated else []
        self.holder = Holder(self, Backlog([], 0, True, self) if is_replicated else backlog)
        self.feeder = Feeder(self)
        self.local_outlet: Outlet = _LocalOutlet(self)
        self.local_inbox: Inbox = _LocalInbox(self)
        self.holder.outlets.append(self.local_outlet)
        self.feeder.inboxes.append(self.local_inbox)

    def renew_checkout(self) -> Checkout:
        """What consumers hold from the old one can no longer be settled."""
        self.feeder.remove_inbox(self.local_inbox)
        checkout = Checkout(self)
        self.checkout = self.local_inbox = checkout
        self.feeder.inboxes.append(checkout)
        return checkout

    def flush(self) -> None:
        if self.is_closed:
            return
        # Room is reported before the local holder can use it up, or other holders would starve.
        while True:
            self.feeder.feed()
            self.feeder.report()
            if not self.holder.deal():
                break
        self.holder.tidy()
        self.feeder.watch()

    def close(self) -> None:
        self.is_closed = True
        self.feeder.close()
        self.holder.close()
        if self.intake is not None:
            self.intake.close()
        for backlog in self.leftovers:
            backlog.delete()


@final
class _LocalOutlet(Outlet):
    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self._queue = queue

    def send(self, messages: list[Message]) -> None:
        self._queue.feeder.receive(self._queue.local_inbox, messages)

    def send_recall(self) -> None:
        self._queue.feeder.give_back(self._queue.local_inbox)
        self._queue.holder.recalled(self)


@final
class _LocalInbox(Inbox):
    def __init__(self, queue: Queue) -> None:
        super().__init__(queue)
        self._queue = queue

    def offer(self, room: int, consumers: int, rank: int) -> None:
        # Telling the holder costs nothing here, so it always knows exactly.
        self.grant(self.taken_count + room, consumers, rank, False)

    def offer_nothing(self, consumers: int) -> None:
        if self.has_open_grant():
            self.retract(consumers, False)

    def send_settlements(self, runs: list[Run]) -> None:
        self._queue.holder.settle(self._queue.local_outlet, runs)

    def send_grant(self, count_limit: int, byte_limit: int, consumers: int, rank: int, stuck: bool) -> None:
        self._queue.local_outlet.granted(self.taken_count, count_limit, byte_limit, consumers, rank, stuck)
