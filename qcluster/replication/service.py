"""What a group's leader does for the members, for one term: it takes their publishes in, once each."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Callable
from functools import partial

from qcluster.queues.queue import Queue
from qcluster.replication.dealer import Dealer
from qcluster.replication.entries import ENQUEUE, Enqueue
from qcluster.replication.leading import Leading
from qcluster.replication.raft import Raft
from qcluster.replication.retention import Retention
from qcluster.storage.extent import Extent, stamp_records
from qcluster.wire.cluster_methods import Offer, Offered
from qcluster.wire.message import pack_messages, unpack_messages


class Service:
    def __init__(self, raft: Raft, leading: Leading, queue: Queue, keeper: Dealer | Retention) -> None:
        self.keeper = keeper
        self._raft = raft
        self._machine = raft.machine
        self._leading = leading
        self._holder = queue.holder
        # As they will be once everything proposed is applied.
        self._next = self._machine.shelf.next
        self._newest_ms = self._machine.newest_ms
        self._numbers: dict[str, int] = {}
        self._uncommitted_bytes = 0
        self._waiters: deque[tuple[int, Callable[[bool], object]]] = deque()
        # As many as the members have credit for.
        self._held: deque[tuple[str, Offer]] = deque()
        self._machine.on_enqueue = self._enqueued
        if isinstance(keeper, Dealer):
            keeper.on_claims_met = self.resume

    def on_offer(self, member: str, offer: Offer) -> None:
        self._held.append((member, offer))
        self.resume()

    def resume(self) -> None:
        while self._held and not self._must_hold():
            self._take(*self._held.popleft())

    def lose(self, member: str) -> None:
        """It offers everything again when it is back."""
        self._held = deque(each for each in self._held if each[0] != member)
        if isinstance(self.keeper, Dealer):
            self.keeper.stop_waiting_for(member)

    def _must_hold(self) -> bool:
        # Its followers can commit without its disk, so nothing else would stop what is unwritten from piling up.
        host = self._raft.host
        if host.must_wait_for_disk() or host.is_low_on_disk() or host.is_short_of_memory():
            return True
        # Until then, what consumers hold counts towards the queue's length.
        return self._holder.limits.refuses and isinstance(self.keeper, Dealer) and self.keeper.awaits_claims()

    def _take(self, member: str, offer: Offer) -> None:
        feed = f"{offer.feed}@{member}"
        if offer.number > (self._numbers.get(feed) or self._machine.last_number(feed)):
            self._numbers[feed] = offer.number
            records, refused = self._admit(offer.messages) if self._holder.limits.refuses else (offer.messages, b"")
            # Never backwards, so that a stream can be searched by time.
            self._newest_ms = max(self._newest_ms, self._raft.loop.wall_ms)
            extent, records = stamp_records(records, self._next, self._newest_ms)
            self._next = extent.end
            self._uncommitted_bytes += extent.body_bytes
            deal_end = self.keeper.allow_dealing(self._next)
            command = Enqueue(feed, offer.number, offer.oldest_open, deal_end, refused, extent, records)
            self._leading.propose(ENQUEUE, command.pack())
        self._after_proposed(partial(self._answer, member, offer.feed, offer.number))

    def when_committed(self, callback: Callable[[bool], object]) -> None:
        """Call back once everything settled so far is, or with False if the term ends first."""
        self.keeper.flush()
        self._after_proposed(callback)

    def applied(self) -> None:
        self.keeper.applied()
        while self._waiters and self._waiters[0][0] <= self._raft.applied:
            self._waiters.popleft()[1](True)

    def end(self) -> None:
        self._machine.on_enqueue = lambda extent: None
        self._held.clear()
        self.keeper.end()
        while self._waiters:
            self._waiters.popleft()[1](False)

    def _after_proposed(self, callback: Callable[[bool], object]) -> None:
        if self._leading.last_index <= self._raft.applied:
            callback(True)
        else:
            self._waiters.append((self._leading.last_index, callback))

    def _answer(self, member: str, feed_id: str, number: int, is_committed: bool) -> None:
        if is_committed:
            refused = self._machine.refused(f"{feed_id}@{member}", number)
            self._raft.host.send(member, Offered(self._machine.group, feed_id, number, refused))

    def _admit(self, records: bytes) -> tuple[bytes, bytes]:
        """The records that the length limits have room for, and the positions of the others."""
        limits = self._holder.limits
        # What consumers have room for will not be waiting.
        room = sum(max(0, outlet.count_limit - outlet.dealt_count) for outlet in self._holder.outlets)
        more_count, more_bytes = self._next - self._machine.shelf.next - room, self._uncommitted_bytes
        admitted, refused = [], []
        for at, message in enumerate(unpack_messages(records)):
            if limits.would_overflow(message, more_count, more_bytes) and more_count + self._holder.backlog.count >= 0:
                refused.append(at)
                limits.refuse(message)
            else:
                admitted.append(message)
                more_count, more_bytes = more_count + 1, more_bytes + len(message.body)
        return pack_messages(admitted), struct.pack(f">{len(refused)}I", *refused)

    def _enqueued(self, extent: Extent) -> None:
        self._uncommitted_bytes -= extent.body_bytes
        self._holder.appended_at = self._raft.loop.now
        self._holder.note_use()
        self.keeper.enqueued(extent)
