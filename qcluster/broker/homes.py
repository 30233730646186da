"""Where messages belong: on a homed queue's home, which the leader names, and never on a member that is leaving."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

import attrs

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.broker.policy_keys import with_policy
from qcluster.broker.queue_options import is_homed, queue_type
from qcluster.cluster.cluster import Cluster
from qcluster.cluster.handover import Handover
from qcluster.cluster.lane import Lane
from qcluster.cluster.relay import Relays
from qcluster.cluster.view import View
from qcluster.topology import roster
from qcluster.topology.entities import Home, LinkHome, QueueSpec, RosterEntry
from qcluster.topology.policies import Policies
from qcluster.topology.state import Edit
from qcluster.topology.topology import Update

H = TypeVar("H", Home, LinkHome)


def wants_home(spec: QueueSpec, policies: Policies) -> bool:
    own = spec.table
    return is_homed(with_policy(own, policies.for_queue(spec.vhost, spec.name, queue_type(own))))


def rehome(homes: Iterable[H], entries: Iterable[RosterEntry], listed: list[str]) -> list[H]:
    """New homes for those whose member has gone or is going, spread over the members with the fewest."""
    names = roster.keepers(entries, listed) or listed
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
        self._is_draining = False
        cluster.on_view.append(self._view_changed)
        cluster.topology.watchers.append(self._follow_topology)
        cluster.traffic.on_open.append(self._lane_changed)
        cluster.traffic.on_close.append(self._lane_changed)

    def _view_changed(self, previous: View, view: View) -> None:
        # A new leadership does this as it lays its base.
        sequencer = self._cluster.sequencer
        if sequencer.is_ordering and (moved := rehome(self._topology.all(Home), self._entries(), view.names)):
            sequencer.order(Edit(list(moved)))

    def _entries(self) -> list[RosterEntry]:
        return self._topology.all(RosterEntry)

    def _is_leaving(self) -> bool:
        entry = self._topology.get(RosterEntry, self._cluster.config.name)
        return entry is not None and entry.status == roster.LEAVING

    def _follow_topology(self, updates: list[Update]) -> None:
        changed = [new or old for old, new in updates if old != new]
        if any(isinstance(entity, RosterEntry) for entity in changed) and (self._is_draining or self._is_leaving()):
            self._place_all()
        for entity in changed:
            if isinstance(entity, Home | QueueSpec):
                self._place(self._catalog.shared(*entity.key[1:]))

    def _lane_changed(self, lane: Lane) -> None:
        if self._is_draining:
            self._place_all()
        for home in self._topology.all(Home):
            if home.member == lane.name:
                self._place(self._catalog.shared(home.vhost, home.queue))

    def _place_all(self) -> None:
        self._is_draining = self._is_leaving()
        for record in self._catalog.all():
            self._place(record)

    def _place(self, record: QueueRecord | None) -> None:
        if record is None or record.owner or record.spec.group:
            return
        lanes = self._cluster.traffic.lanes
        home = self._topology.get(Home, record.spec.vhost, record.spec.name)
        # While its home is out of reach, a queue is served from wherever its messages are.
        record.home = home.member if home is not None and home.member in lanes else ""
        if self._is_draining and home is None and (heirs := roster.keepers(self._entries(), list(lanes))):
            # One heir for each queue keeps its order.
            record.home = heirs[zlib.crc32(record.id.encode()) % len(heirs)]
        holder = record.engine.holder
        if record.home:
            proxy = self._relays.proxy(record.home, [record.id], is_handover=True)
            holder.hand_over = Handover(record.engine, proxy).advance
        else:
            holder.hand_over = None
        record.engine.schedule()
