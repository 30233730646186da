"""While part of the roster is out of reach, marks the queues that are used, so that a delete over there loses.

In a merge, an entry with a newer stamp outlives a delete. Use alone leaves no stamp, so it asks for one.
"""

from __future__ import annotations

from functools import partial

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.broker.private import PrivateQueues
from qcluster.cluster.cluster import Cluster
from qcluster.cluster.lane import Lane
from qcluster.cluster.view import View
from qcluster.loop.loop import Batcher
from qcluster.topology.entities import Binding
from qcluster.wire.cluster_methods import Restamp

QUEUES_PER_REQUEST = 200


class Restamper(Batcher):
    def __init__(self, cluster: Cluster, catalog: Catalog, private: PrivateQueues) -> None:
        super().__init__(cluster.loop)
        self._cluster = cluster
        self._catalog = catalog
        self._used: dict[QueueRecord, None] = {}
        self._lost_at: list[float] = []
        cluster.traffic.on_close.append(self._lane_closed)
        cluster.on_view.append(self._view_changed)
        catalog.on_add.append(self._watch)
        private.on_bind.append(self._keep_source)

    def flush(self) -> None:
        ids = [record.id for record in self._used if not record.is_deleted]
        self._used = {}
        for at in range(0, len(ids), QUEUES_PER_REQUEST):
            self._cluster.requests.submit("", Restamp(" ".join(ids[at : at + QUEUES_PER_REQUEST]).encode()))

    def _lane_closed(self, lane: Lane) -> None:
        if not self._cluster.is_listed(lane.name):
            self._lost_at.append(lane.surely_lost_at(self._cluster.config.tick_s))

    def _view_changed(self, previous: View, view: View) -> None:
        lost_at, self._lost_at = min(self._lost_at, default=self.loop.now), []
        if not view.members or (previous.members and set(previous.members) <= set(view.members)):
            return
        for record in self._catalog.all():
            self._watch(record)
            engine = record.engine
            # A minority cannot use a replicated queue, so its consumers do not keep one that the majority deletes.
            is_served = record.group is None or record.group.service is not None
            if (engine.feeder.rotation.size and is_served) or engine.holder.appended_at > lost_at:
                engine.holder.note_use()
            if record.owner == self._cluster.config.name:
                for binding in self._cluster.topology.router.bindings_to(record.key):
                    self._keep_source(record, binding)

    def _keep_source(self, private: QueueRecord, binding: Binding) -> None:
        """The other side cannot see this binding, so it takes an auto-delete exchange for unused."""
        source = self._cluster.topology.router.exchange(binding.vhost, binding.source)
        if source is not None and source.auto_delete:
            self._note(private)

    def _watch(self, record: QueueRecord) -> None:
        if not record.owner:
            record.engine.holder.on_first_use = partial(self._note, record)

    def _note(self, record: QueueRecord) -> None:
        if self._cluster.absent():
            self._used[record] = None
            self.schedule()
