"""Whether this member may serve clients: it has every member's replay, and no stall has put that in doubt."""

from __future__ import annotations

import logging

from qcluster.cluster.membership import Membership
from qcluster.cluster.replica import Replica
from qcluster.cluster.traffic import Traffic
from qcluster.config import MemberConfig
from qcluster.loop.pending import Pending
from qcluster.wire.method import Method

log = logging.getLogger(__name__)

# The last ping before a stall may be this many ticks old, with one to spare.
PING_AGE_TICKS = 3


class Readiness:
    def __init__(self, config: MemberConfig, membership: Membership, replica: Replica, traffic: Traffic) -> None:
        self._loop = membership.loop
        self._name = config.name
        self._membership = membership
        self._replica = replica
        self._traffic = traffic
        self._ready: Pending[None] = Pending(self._loop)
        self._longest_safe_stall_s = config.detection_s - PING_AGE_TICKS * config.tick_s
        self._seen_running_at = self._loop.now
        self._unready_at = self._loop.now
        # How long it last took to become ready.
        self.waited_s = 0.0
        self._doubts: list[Pending[Method | None]] = []

    def ready(self) -> Pending[None]:
        """Ask before acting on any input, which after a stall may come sooner than any timer."""
        now = self._loop.now
        if now - self._seen_running_at > self._longest_safe_stall_s and self._traffic.lanes:
            log.warning("did not run for %.1f s; checking that it is still in the list", now - self._seen_running_at)
            self.suspend()
            # An answer within the same session shows that its sender has not removed this member.
            self._doubts = [lane.ask(None) for lane in self._traffic.lanes.values()]
            for doubt in self._doubts:
                doubt.when_done(self.check)
        self._seen_running_at = now
        return self._ready

    def is_in_doubt(self) -> bool:
        return not self.ready().is_done and bool(self._doubts)

    def suspend(self) -> None:
        if self._ready.is_done:
            self._ready = Pending(self._loop)
            self._unready_at = self._loop.now

    def check(self) -> None:
        if self._ready.is_done or not self._replica.is_based or not all(doubt.is_done for doubt in self._doubts):
            return
        lanes = self._traffic.lanes
        if all(name in lanes and lanes[name].is_synched for name in self._membership.view.names if name != self._name):
            self._doubts = []
            self.waited_s = self._loop.now - self._unready_at
            self._ready.resolve(None)
