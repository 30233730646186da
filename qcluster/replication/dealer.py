"""Lends a quorum queue's messages to the ordinary holder on its leader, and logs what becomes of them."""

from __future__ import annotations

from collections.abc import Callable

from qcluster.queues.custody import Custody
from qcluster.queues.outlet import Outlet
from qcluster.queues.queue import Queue
from qcluster.replication.entries import SETTLE, Settlement
from qcluster.replication.leading import Leading
from qcluster.replication.raft import Raft
from qcluster.storage.extent import Extent
from qcluster.storage.proposals import Proposals
from qcluster.storage.ranges import Ranges, unpack_ranges
from qcluster.wire.headers import with_number
from qcluster.wire.message import Message

DELIVERY_COUNT_HEADER = b"x-delivery-count"
# How far ahead of its consumers a leader has dealing allowed: so many times their room, within these bounds.
AHEAD_FACTOR = 8
MIN_AHEAD = 64


class Dealer(Custody):
    def __init__(self, raft: Raft, leading: Leading, queue: Queue, delivery_limit: Callable[[], int]) -> None:
        super().__init__(raft.loop)
        self._machine = machine = raft.machine
        self._leading = leading
        self._queue = queue
        self._holder = holder = queue.holder
        self._delivery_limit = delivery_limit
        self._proposals = Proposals(self)
        self._returned = Ranges()
        # Ahead of the machine's by the returns that are not committed yet.
        self._returns = dict(machine.returns)
        self._returns_to_sweep = 2 * len(self._returns) + 1024
        self._is_ended = False
        shelf = machine.shelf
        self.deal_end = self._proposed_deal_end = shelf.seen_end = machine.deal_end
        self._next = self.inherited_end = shelf.next
        self.position = next((first for first, _ in shelf.settled().missing(0, shelf.next)), shelf.next)
        # Nothing is dealt until every member has said which messages its consumers have from earlier leaders.
        self._unheard = set(raft.host.linked())
        self._claims: list[tuple[Outlet, list[tuple[int, int]], Callable[[], object]]] = []
        self._taken: dict[int, Message] = {}
        self.on_claims_met: Callable[[], object] = lambda: None
        self._line = holder.backlog.mount(shelf, machine.body_bytes, self._proposals)
        holder.limits.may_expire |= any(extent.has_ttl for extent in shelf.stored + shelf.fresh)
        holder.custody = self
        queue.schedule()

    def claim(self, member: str, outlet: Outlet, ranges: bytes, done: Callable[[], object]) -> None:
        self._holder.reclaim(outlet)
        outlet.reset()
        self._claims.append((outlet, unpack_ranges(ranges), done))
        self.stop_waiting_for(member)

    def stop_waiting_for(self, member: str) -> None:
        self._unheard.discard(member)
        self._queue.schedule()

    def awaits_claims(self) -> bool:
        return bool(self._unheard or self._claims)

    def allow_dealing(self, proposed_next: int) -> int:
        """The `deal_end` for the entry that is about to be proposed."""
        self._next = proposed_next
        self._proposed_deal_end = max(self._proposed_deal_end, min(self._next, self.position + self._ahead()))
        return self._proposed_deal_end

    def enqueued(self, extent: Extent) -> None:
        self._line.extend(extent.first, extent.count, extent.body_bytes)
        self._holder.limits.may_expire |= extent.has_ttl

    def applied(self) -> None:
        self.deal_end = self._machine.deal_end
        self._queue.schedule()

    def end(self) -> None:
        self._is_ended = True
        self._holder.step_down()

    def flush(self) -> None:
        if self._is_ended:
            return
        proposals = self._proposals
        is_short = self._proposed_deal_end < min(self._next, self.position + (self._ahead() + 1) // 2)
        if proposals.ranges.edges or self._returned.edges or is_short:
            deal_end = self.allow_dealing(self._next)
            command = Settlement(deal_end, proposals.body_bytes, proposals.ranges.pack(), self._returned.pack())
            self._leading.propose(SETTLE, command.pack())
            proposals.clear()
            self._returned = Ranges()
        self.is_held_up = False

    def is_open(self) -> bool:
        if self._unheard:
            return False
        return not self._claims or self._hand_out_claims()

    def may_return(self, message: Message) -> bool:
        seq = message.seq
        if self._returned.covers(seq, seq + 1):
            self.flush()
        self._returned.add(seq, seq + 1)
        self.schedule()
        if len(self._returns) > self._returns_to_sweep:
            settled = self._machine.shelf.settled()
            self._returns = {each: n for each, n in self._returns.items() if not settled.covers(each, each + 1)}
            self._returns_to_sweep = 2 * len(self._returns) + 1024
        count = self._returns[seq] = self._returns.get(seq, 0) + 1
        return not 0 <= self._delivery_limit() < count

    def label(self, message: Message) -> None:
        if count := self._returns.get(message.seq):
            message.properties = with_number(message.properties, DELIVERY_COUNT_HEADER, count)

    def _ahead(self) -> int:
        outlets = [outlet for outlet in self._holder.outlets if outlet.consumers]
        if not outlets:
            return int(self.is_held_up)
        room = sum(max(outlet.count_limit - outlet.taken_count, 0) + len(outlet.unsettled) for outlet in outlets)
        return max(MIN_AHEAD, AHEAD_FACTOR * room)

    def _hand_out_claims(self) -> bool:
        """Move claimed messages from the backlog to their outlets. False while they are being read."""
        backlog = self._holder.backlog
        end = min(max((runs[-1][1] for _, runs, _ in self._claims if runs), default=0), self.deal_end)
        while end and backlog.count and not self._is_ended:
            head = backlog.peek()
            if head is None:
                return False
            if head.seq >= end:
                break
            self._taken[head.seq] = head
            backlog.take()
        claims, self._claims = self._claims, []
        for outlet, runs, _ in claims:
            # A member that has gone since has no outlet any more.
            for first, stop in runs if outlet in self._holder.outlets else ():
                for seq in range(first, stop):
                    if message := self._taken.pop(seq, None):
                        outlet.unsettled[seq] = message
        backlog.restore(list(self._taken.values()))
        self._taken = {}
        for _, _, done in claims:
            done()
        self.loop.soon(self.on_claims_met)
        return True
