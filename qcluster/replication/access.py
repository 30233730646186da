"""How any member uses a group: it follows who leads, and repeats to a new leader what the last may not have kept."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from qcluster.loop.loop import Timer
from qcluster.loop.pending import Pending
from qcluster.queues.queue import Queue
from qcluster.queues.settlement import Run, pack_runs
from qcluster.replication.lineup import Lineup
from qcluster.wire.cluster_methods import Claim, Grant, Lead, Offer, Offered, Settle, Sync, Synced
from qcluster.wire.method import Method

# Settlements are remembered until the leader vouches for them, which it is asked to do this often.
SYNC_S = 0.05


class Access:
    def __init__(self, me: str, group: str, queue: Queue, send: Callable[[str, Method], None]) -> None:
        assert queue.intake is not None
        self.leader = ""
        self.term = 0
        # As the last leader announced it.
        self.lineup = Lineup()
        self.leaderless_since = queue.loop.now
        self._me = me
        self._group = group
        self._queue = queue
        self._send = send
        self._intake = queue.intake
        self._checkout = queue.renew_checkout()
        self._checkout.on_unconfirmed = self._plan_sync
        self._led: Pending[None] = Pending(queue.loop)
        self._sync_timer: Timer | None = None
        self._syncing = 0

    @property
    def tenure(self) -> tuple[str, int, str]:
        return self._group, self.term, self.leader

    def led(self) -> Pending[None]:
        """Resolves once there is a leader that has taken this member's claim."""
        return self._led

    def on_lead(self, member: str, lead: Lead) -> None:
        if lead.term < self.term:
            return
        self.lineup = Lineup(lead.voters, lead.learners)
        if (member, lead.term) != (self.leader, self.term):
            self.lose(self.leader)
            self.leader, self.term = member, lead.term
            self._send(member, Claim(self._group, self.term, self._checkout.claims().pack()))
            self._intake.attach(self._offer)

    def lose(self, member: str) -> None:
        if not member or member != self.leader:
            return
        self.leader = ""
        self.leaderless_since = self._queue.loop.now
        self._intake.attach(None)
        self._queue.feeder.drop_waiting(self._checkout)
        self._checkout.detach()
        self._syncing = 0
        if self._sync_timer is not None:
            self._sync_timer.cancel()
            self._sync_timer = None
        if self._led.is_done:
            self._led = Pending(self._queue.loop)

    def close(self) -> None:
        self.lose(self.leader)
        self._led.resolve(None)

    def on_offered(self, offered: Offered) -> None:
        if offered.feed == self._intake.id:
            self._intake.answered(offered.number, offered.refused)

    def on_synced(self, member: str, synced: Synced) -> None:
        if (member, synced.term) != (self.leader, self.term):
            return
        if not synced.claim:
            self._checkout.confirm(self._syncing)
            self._syncing = 0
        elif member == self._me:
            outlet = self._queue.local_outlet
            self._checkout.attach(member, True, partial(self._queue.holder.settle, outlet), outlet.granted)
        else:
            self._checkout.attach(member, False, self._tell_runs, self._tell_grant)
        self._led.resolve(None)
        self._plan_sync()

    def _offer(self, number: int, oldest_open: int, records: bytes) -> None:
        self._send(self.leader, Offer(self._group, self.term, self._intake.id, number, oldest_open, records))

    def _tell_runs(self, runs: list[Run]) -> None:
        self._send(self.leader, Settle(self._queue.id, pack_runs(runs)))

    def _tell_grant(self, taken: int, count: int, byte_limit: int, consumers: int, rank: int, stuck: bool) -> None:
        self._send(self.leader, Grant(self._queue.id, taken, count, byte_limit, consumers, rank, stuck))

    def _plan_sync(self) -> None:
        if self._sync_timer is None and not self._syncing and self._checkout.source and self._checkout.unconfirmed():
            self._sync_timer = self._queue.loop.call_later(SYNC_S, self._sync)

    def _sync(self) -> None:
        self._sync_timer = None
        self._syncing = self._checkout.unconfirmed()
        self._send(self.leader, Sync(self._group, self.term))
