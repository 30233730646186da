"""Homed queues: the leader names each one's home, and every other member hands its messages over to there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import attrs

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.cluster.cluster import Cluster
from qcluster.cluster.handover import Handover
from qcluster.cluster.lane import Lane
from qcluster.cluster.relay import Relays
from qcluster.cluster.view import View
from qcluster.topology.entities import Home
from qcluster.topology.state import Edit
from qcluster.topology.topology import Update


def rehome(homes: Iterable[Home], names: list[str]) -> list[Home]:
    """New homes for those whose member is not in the list, spread over the members with the fewest."""
    homes = list(homes)
    load = Counter(home.member for home in homes)
    moved = []
    for home in homes:
        if home.member not in names:
            member = min(names, key=lambda name: load[name])
            load[member] += 1
            moved.append(attrs.evolve(home, member=member))
    return moved


class Homes:
    def __init__(self, cluster: Cluster, catalog: Catalog, relays: Relays) -> None:
        self._cluster = cluster
        self._topology = cluster.topology
        self._catalog = catalog
        self._relays = relays
        cluster.on_view.append(self._view_changed)
        cluster.topology.watchers.append(self._follow_topology)
        cluster.traffic.on_open.append(self._lane_changed)
        cluster.traffic.on_close.append(self._lane_changed)

    def _view_changed(self, previous: View, view: View) -> None:
        # A new leadership does this as it lays its base.
        sequencer = self._cluster.sequencer
        if sequencer.is_ordering and (moved := rehome(self._topology.all(Home), view.names)):
            sequencer.order(Edit(list(moved)))

    def _follow_topology(self, updates: list[Update]) -> None:
        for old, new in updates:
            entity = new or old
            if entity is not None and entity.KIND in (Home.KIND, "queue"):
                self._place(self._catalog.shared(*entity.key[1:]))

    def _lane_changed(self, lane: Lane) -> None:
        for home in self._topology.all(Home):
            if home.member == lane.name:
                self._place(self._catalog.shared(home.vhost, home.queue))

    def _place(self, record: QueueRecord | None) -> None:
        if record is None:
            return
        home = self._topology.get(Home, record.spec.vhost, record.spec.name)
        # While its home is out of reach, a queue is served from wherever its messages are.
        record.home = home.member if home is not None and home.member in self._cluster.traffic.lanes else ""
        holder = record.engine.holder
        if record.home:
            proxy = self._relays.proxy(record.home, [record.id], is_handover=True)
            holder.hand_over = Handover(record.engine, proxy).advance
        else:
            holder.hand_over = None
        record.engine.schedule()
