"""The half of a queue that keeps messages, deals them round-robin, and waits for their settlement."""

from __future__ import annotations

from collections.abc import Callable
from typing import final

from qcluster.loop.loop import Batcher
from qcluster.queues.backlog import Backlog
from qcluster.queues.outlet import Outlet
from qcluster.queues.settlement import REQUEUED, RETURNED, Run
from qcluster.wire.message import Message


@final
class Holder:
    def __init__(self, queue: Batcher) -> None:
        self.backlog = Backlog()
        self.outlets: list[Outlet] = []
        self._queue = queue
        self._cursor = 0
        self._turns_taken = 0
        self._gatherers: list[tuple[list[Outlet], Callable[[], object]]] = []

    def enqueue(self, message: Message) -> None:
        message.arrived_ms = self._queue.loop.wall_ms
        self.backlog.append(message)
        self._queue.schedule()

    def remove_outlet(self, outlet: Outlet) -> None:
        """Its member is gone. Any of its unsettled messages may have been delivered."""
        self.outlets.remove(outlet)
        messages = list(outlet.unsettled.values())
        outlet.unsettled.clear()
        for message in messages:
            message.redelivered = True
        self.backlog.restore(messages)
        self.recalled(outlet)

    def granted(
        self, outlet: Outlet, taken: int, count_limit: int, byte_limit: int, consumers: int, rank: int, stuck: bool
    ) -> None:
        outlet.taken_count = taken
        outlet.count_limit = count_limit
        outlet.byte_limit = byte_limit
        outlet.consumers = consumers
        outlet.rank = rank
        outlet.is_stuck = stuck

    def settle(self, outlet: Outlet, runs: list[Run]) -> None:
        back: list[Message] = []
        for outcome, first, count in runs:
            for seq in range(first, first + count):
                message = outlet.unsettled.get(seq)
                if message is None:
                    continue
                del outlet.unsettled[seq]
                if outcome == REQUEUED:
                    message.redelivered = True
                    back.append(message)
                elif outcome == RETURNED:
                    back.append(message)
        if back:
            self.backlog.restore(back)
            self._queue.schedule()

    def deal(self) -> bool:
        """Deal what the outlets have credit for. Returns whether that was anything."""
        self._recall_stuck()
        dealt = False
        while self.backlog.count:
            outlet = self._next_outlet()
            if outlet is None:
                break
            message = self.backlog.take()
            if message is None:
                break
            outlet.put(message)
            self._turns_taken += 1
            dealt = True
        if dealt:
            for outlet in self.outlets:
                if outlet.batch:
                    batch = outlet.batch
                    outlet.batch = []
                    outlet.send(batch)
        return dealt

    def take_for(self, outlet: Outlet) -> Message | None:
        """The next message, for a basic.get on the outlet's member. It needs no credit."""
        message = self.backlog.take()
        if message is not None:
            outlet.unsettled[message.seq] = message
        return message

    def gather(self, callback: Callable[[], object]) -> None:
        """Fetch every inbox back, then call `callback`, so that it sees all the waiting messages."""
        awaited = [outlet for outlet in self.outlets if outlet.is_recalling or outlet.may_have_inbox()]
        if not awaited:
            callback()
            return
        self._gatherers.append((awaited, callback))
        for outlet in awaited.copy():
            self._recall(outlet)

    def recalled(self, outlet: Outlet) -> None:
        outlet.is_recalling = False
        outlet.is_stuck = False
        outlet.taken_count = outlet.dealt_count
        outlet.count_limit = 0
        self._queue.schedule()
        gatherers = self._gatherers
        self._gatherers = []
        for awaited, callback in gatherers:
            if outlet in awaited:
                awaited.remove(outlet)
            if awaited:
                self._gatherers.append((awaited, callback))
            else:
                callback()

    def close(self) -> None:
        self.backlog.purge()
        for outlet in self.outlets:
            outlet.unsettled.clear()
            self.recalled(outlet)
        self.outlets = []

    def _recall(self, outlet: Outlet) -> None:
        if not outlet.is_recalling:
            outlet.is_recalling = True
            outlet.send_recall()

    def _recall_stuck(self) -> None:
        for outlet in self.outlets:
            # While its consumers are the only ones with a chance of room, an inbox stays where it is.
            if outlet.is_stuck and (outlet.consumers == 0 or self._best_rank() >= 0):
                self._recall(outlet)

    def _best_rank(self) -> int:
        best = -1
        for outlet in self.outlets:
            if outlet.rank > best and outlet.has_credit():
                best = outlet.rank
        return best

    def _next_outlet(self) -> Outlet | None:
        """Each outlet gets as many turns in a row as it has consumers."""
        rank = self._best_rank()
        if rank < 0:
            return None
        while True:
            if self._cursor >= len(self.outlets):
                self._cursor = 0
            outlet = self.outlets[self._cursor]
            if outlet.rank == rank and outlet.has_credit() and self._turns_taken < max(outlet.consumers, 1):
                return outlet
            self._cursor += 1
            self._turns_taken = 0
