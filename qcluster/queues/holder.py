"""The half of a queue that keeps messages, deals them round-robin, and waits for their settlement."""

from __future__ import annotations

from collections.abc import Callable
from typing import final

from qcluster.queues.custody import Custody
from qcluster.queues.limits import DELIVERY_LIMIT, EXPIRED, NEVER, REJECTED_REASON, Limits
from qcluster.queues.outlet import Outlet
from qcluster.queues.settlement import ACKED, REJECTED, REQUEUED, Run
from qcluster.queues.tap import Tappable
from qcluster.storage.backlog import Backlog
from qcluster.storage.receipt import Receipt
from qcluster.wire.message import NO_TTL, Message


@final
class Holder:
    def __init__(self, queue: Tappable, backlog: Backlog) -> None:
        self.backlog = backlog
        self.limits = Limits(queue, backlog)
        self.outlets: list[Outlet] = []
        # A homed queue has one order and one length, so its messages must not linger in an inbox.
        self.is_homed = False
        # With a single active consumer, only `active` is dealt to.
        self.is_single = False
        self.active: Outlet | None = None
        # Set while the messages belong on another member. It takes them from the backlog, in place of dealing.
        self.hand_over: Callable[[], object] | None = None
        self.handing_over = 0
        self.appended_at = 0.0
        self.on_first_use: Callable[[], object] | None = None
        # Set on the leader of a quorum queue.
        self.custody: Custody | None = None
        self._queue = queue
        self._is_closed = False
        self._cursor = 0
        self._turns_taken = 0
        self._gatherers: list[tuple[list[Outlet], Callable[[], object], bool]] = []

    def enqueue(self, message: Message, receipt: Receipt | None) -> None:
        limits = self.limits
        if limits.drops is not None and not message.persistent and limits.is_half_full():
            # Consumers may have room for what came earlier in this turn.
            self._queue.flush()
            if limits.is_half_full():
                limits.shed(message, limits.drops)
                return
        if limits.refuses and limits.would_overflow(message):
            # Consumers may have room for some of what came earlier in this turn.
            self._queue.flush()
            if limits.would_overflow(message):
                if receipt is not None:
                    receipt.accepted = False
                limits.refuse(message)
                return
        message.arrived_ms = self._queue.loop.wall_ms
        self._append(message, receipt)

    def adopt(self, message: Message, receipt: Receipt | None) -> None:
        """Take a message that another holder hands over. It keeps its age, and is never refused."""
        self.limits.exempt(message)
        self._append(message, receipt)

    def activate(self, outlet: Outlet | None) -> None:
        if outlet is not self.active:
            previous = self.active
            self.active = outlet
            if previous is not None and previous.may_have_inbox():
                self._recall(previous)
            self._queue.schedule()

    def remove_outlet(self, outlet: Outlet) -> None:
        """Its member is gone. Any of its unsettled messages may have been delivered."""
        self.outlets.remove(outlet)
        self.reclaim(outlet)
        self.recalled(outlet)

    def reclaim(self, outlet: Outlet) -> None:
        messages = list(outlet.unsettled.values())
        outlet.unsettled.clear()
        self.backlog.restore([message for message in messages if self._may_return(message)])

    def reclaim_all(self) -> None:
        """Stop waiting for settlements. A message that is acked after all is delivered twice."""
        for outlet in self.outlets:
            self.reclaim(outlet)
        self._queue.schedule()

    def is_empty(self) -> bool:
        is_out = self.handing_over > 0 or self.limits.dying > 0 or any(outlet.unsettled for outlet in self.outlets)
        return self.backlog.count == 0 and not is_out

    def note_use(self) -> None:
        callback = self.on_first_use
        if callback is not None:
            self.on_first_use = None
            callback()

    def settle(self, outlet: Outlet, runs: list[Run]) -> None:
        back: list[Message] = []
        for outcome, first, count in runs:
            for seq in range(first, first + count):
                message = outlet.unsettled.get(seq)
                if message is None:
                    continue
                del outlet.unsettled[seq]
                if outcome == ACKED:
                    self.backlog.settle(message)
                elif outcome == REJECTED:
                    self.limits.drop(message, REJECTED_REASON)
                elif outcome != REQUEUED or self._may_return(message):
                    back.append(message)
        if back:
            self.backlog.restore(back)
            self._queue.schedule()

    def deal(self) -> bool:
        """Deal what the outlets have credit for. Returns whether that was anything."""
        custody = self.custody
        if self.hand_over is not None or (custody is not None and not custody.is_open()):
            return False
        self._recall_stuck()
        if self._gatherers:
            # Before dealing, or what came back for them could slip into another inbox.
            self._answer_gatherers(self._queue.loop.wall_ms - 1)
        for each in self.outlets:
            # The next consumer, on whichever member, must start with what the last one left.
            if each.is_recalling and (self.is_single or (each.consumers == 0 and each.may_have_inbox())):
                return False
        dealt = False
        limits = self.limits
        while self.backlog.count:
            outlet = self._next_outlet()
            if outlet is None or (limits.may_expire and not limits.can_drop()):
                break
            message = self.backlog.take()
            if message is None:
                break
            # A time to live of 0 allows for this one attempt.
            if limits.may_expire and limits.deadline_ms(message) < self._queue.loop.wall_ms:
                limits.drop(message, EXPIRED)
                continue
            if custody is not None and not self._release(custody, message):
                break
            outlet.put(message)
            self._turns_taken += 1
            dealt = True
        if dealt:
            if custody is not None:
                custody.schedule()
            for outlet in self.outlets:
                if outlet.batch:
                    batch = outlet.batch
                    outlet.batch = []
                    outlet.send(batch)
        return dealt

    def tidy(self) -> None:
        """See to what could not be dealt."""
        if self.custody is not None and not self.custody.is_open():
            return
        if self.hand_over is not None:
            self._recall_stuck()
            self.hand_over()
        elif not self._awaits_older_messages():
            self.limits.enforce(self._queue.loop.wall_ms)
        if self._gatherers:
            self._answer_gatherers(self._queue.loop.wall_ms)

    def take_for(self, outlet: Outlet) -> Message | None:
        """The next message, for a basic.get on the outlet's member. It needs no credit."""
        message = self.backlog.take()
        if message is None or (self.custody is not None and not self._release(self.custody, message)):
            return None
        outlet.unsettled[message.seq] = message
        self._queue.schedule()
        return message

    def gather(self, callback: Callable[[], object], will_take: bool = False) -> None:
        """Call `callback` once every inbox is back, what is due is dropped, and the next message is in memory."""
        if self._is_closed:
            callback()
            return
        awaited = [outlet for outlet in self.outlets if outlet.is_recalling or outlet.may_have_inbox()]
        self._gatherers.append((awaited, callback, will_take))
        for outlet in awaited.copy():
            self._recall(outlet)
        self._queue.schedule()

    def recalled(self, outlet: Outlet) -> None:
        outlet.inbox_returned()
        for awaited, _, _ in self._gatherers:
            if outlet in awaited:
                awaited.remove(outlet)
        self._queue.schedule()

    def step_down(self) -> None:
        """This member no longer leads the queue's group."""
        self.custody = None
        self.backlog.unmount()
        self._let_go()

    def give_up_backlog(self) -> Backlog:
        """Before `close`, which would delete it."""
        self.reclaim_all()
        backlog = self.backlog
        self.backlog = Backlog([], 0, False, self._queue)
        return backlog

    def close(self) -> None:
        self._is_closed = True
        self.backlog.delete()
        self._let_go()
        self.outlets = []

    def _let_go(self) -> None:
        self.limits.close()
        for outlet in self.outlets:
            outlet.unsettled.clear()
            outlet.reset()
        gatherers = self._gatherers
        self._gatherers = []
        for _, callback, _ in gatherers:
            callback()

    def _may_return(self, message: Message) -> bool:
        message.redelivered = True
        if self.custody is None or self.custody.may_return(message):
            return True
        self.limits.drop(message, DELIVERY_LIMIT)
        return False

    def _release(self, custody: Custody, message: Message) -> bool:
        """Puts the message back if the group has yet to allow for it."""
        if not custody.allows(message):
            self.backlog.restore([message])
            return False
        if message.redelivered:
            custody.label(message)
        return True

    def _has_next(self, will_take: bool) -> bool:
        head = self.backlog.peek()
        if head is None:
            return self.backlog.count == 0
        return not will_take or self.custody is None or self.custody.allows(head)

    def _append(self, message: Message, receipt: Receipt | None) -> None:
        if message.ttl_ms != NO_TTL:
            self.limits.may_expire = True
        self.backlog.append(message, receipt)
        self.appended_at = self._queue.loop.now
        self.note_use()
        self._queue.schedule()

    def _answer_gatherers(self, now_ms: int) -> None:
        waiting = self._gatherers
        self._gatherers = []
        for awaited, callback, will_take in waiting:
            is_tidy = not awaited and (self.hand_over is not None or self.limits.enforce(now_ms))
            if is_tidy and self._has_next(will_take):
                callback()
            else:
                self._gatherers.append((awaited, callback, will_take))

    def _recall(self, outlet: Outlet) -> None:
        if not outlet.is_recalling:
            outlet.is_recalling = True
            outlet.send_recall()

    def _recall_stuck(self) -> None:
        for outlet in self.outlets:
            if not outlet.is_stuck:
                # An inbox that is held for the next consumer must not keep a message past its time.
                if outlet.consumers == 0 and outlet.may_have_inbox() and self._has_expired(outlet):
                    self._recall(outlet)
                continue
            # While its consumers are the only ones with a chance of room, an inbox stays where it is.
            if outlet.consumers == 0 or self.is_homed or self._best_rank() >= 0 or self._has_expired(outlet):
                self._recall(outlet)

    def _awaits_older_messages(self) -> bool:
        """What comes back from a stuck inbox must expire first. A homed queue has a length, which cannot wait."""
        if self.limits.may_expire and not self.is_homed:
            for outlet in self.outlets:
                if outlet.is_stuck and outlet.is_recalling:
                    return True
        return False

    def _has_expired(self, outlet: Outlet) -> bool:
        if not self.limits.may_expire:
            return False
        if outlet.stuck_deadline_ms == 0:
            outlet.stuck_deadline_ms = NEVER
            for message in outlet.untaken():
                outlet.stuck_deadline_ms = min(outlet.stuck_deadline_ms, self.limits.deadline_ms(message))
        if self._queue.loop.wall_ms < outlet.stuck_deadline_ms < NEVER:
            self.limits.wake_at(outlet.stuck_deadline_ms)
        return outlet.stuck_deadline_ms <= self._queue.loop.wall_ms

    def _can_take(self, outlet: Outlet) -> bool:
        return outlet.has_credit() and (not self.is_single or outlet is self.active)

    def _best_rank(self) -> int:
        best = -1
        for outlet in self.outlets:
            if outlet.rank > best and self._can_take(outlet):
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
            if outlet.rank == rank and self._can_take(outlet) and self._turns_taken < max(outlet.consumers, 1):
                return outlet
            self._cursor += 1
            self._turns_taken = 0
