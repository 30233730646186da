"""x-expires: deletes a queue that no member has used for that long.

Every declare and get asks all members for a count, and consumers are announced, so each member sees every use.
"""

from __future__ import annotations

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.broker.private import PrivateQueues
from qcluster.cluster.cluster import Cluster
from qcluster.cluster.lane import Lane
from qcluster.loop.loop import Timer
from qcluster.loop.pending import spawn
from qcluster.wire.methods import QueueDelete

# How often a member looks again at a queue that is overdue but not its to delete.
RECHECK_S = 1.0


class QueueExpiry:
    def __init__(self, cluster: Cluster, catalog: Catalog, private: PrivateQueues) -> None:
        self._cluster = cluster
        self._loop = cluster.loop
        self._private = private
        self._timers: dict[QueueRecord, Timer] = {}
        catalog.on_configure.append(self._check)
        catalog.on_remove.append(self._stop)
        cluster.traffic.on_close.append(self._lane_closed)

    def _check(self, record: QueueRecord) -> None:
        self._stop(record)
        if "x-expires" not in record.arguments or record.owner not in ("", self._cluster.config.name):
            return
        lifetime_s = record.arguments["x-expires"] / 1000
        if record.consumers or not self._cluster.readiness.ready().is_done:
            record.used_at = self._loop.now
        left_s = record.used_at + lifetime_s - self._loop.now
        if left_s <= 0 and record.owner:
            self._private.delete(record)
            return
        if left_s <= 0 and self._cluster.membership.is_leader:
            spawn(self._delete_if_still_unused(record))
        delay_s = max(left_s, 0.001) if left_s > 0 else RECHECK_S
        self._timers[record] = self._loop.call_later(delay_s, lambda: self._check(record))

    async def _delete_if_still_unused(self, record: QueueRecord) -> None:
        """A get waits for a silent member, and its client cannot use the queue meanwhile. So this waits too."""
        used_at = record.used_at
        await self._cluster.traffic.propagate("all")
        if record.used_at == used_at and not record.is_deleted:
            self._cluster.requests.submit(record.spec.vhost, QueueDelete(record.spec.name, if_unused=True), record.id)

    def _lane_closed(self, lane: Lane) -> None:
        for record in self._timers:
            if not record.owner:
                record.used_at = self._loop.now

    def _stop(self, record: QueueRecord) -> None:
        if timer := self._timers.pop(record, None):
            timer.cancel()
