"""All replicated queues on this member: it joins them to the lanes, the roster and the stored replicas."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qcluster.cluster.cluster import Cluster
from qcluster.cluster.dealing import Dealing
from qcluster.cluster.lane import Lane
from qcluster.cluster.traffic import Respond
from qcluster.loop.pending import Pending, spawn
from qcluster.queues.outlet import Outlet
from qcluster.queues.queue import Queue
from qcluster.replication.group import Charter, Group
from qcluster.replication.lineup import Lineup, born, incarnation_of
from qcluster.replication.machine import Machine
from qcluster.replication.rescue import Rescue
from qcluster.replication.salvage import salvage
from qcluster.replication.steward import Seating
from qcluster.storage.replica_log import ReplicaLog
from qcluster.storage.store import MessageStore
from qcluster.topology import roster
from qcluster.topology.entities import QueueSpec, RosterEntry
from qcluster.topology.state import creation_stamp
from qcluster.topology.topology import Update
from qcluster.wire import cluster_methods as wire
from qcluster.wire.method import Method

_HANDLERS: dict[type[Method], Callable[[Group, str, Any], None]] = {
    **dict.fromkeys((wire.Poll, wire.Ballot, wire.Append, wire.Appended, wire.Copy), Group.on_raft),
    wire.Gone: Group.on_gone,
    wire.Resign: Group.on_resign,
    wire.Lead: Group.on_lead,
    wire.Offer: Group.on_offer,
    wire.Offered: Group.on_offered,
    wire.Claim: Group.on_claim,
    wire.Sync: Group.on_sync,
    wire.Synced: Group.on_synced,
    wire.Grown: Group.on_grown,
    wire.Greet: Group.on_greet,
}

# A replica that no group has, with the last index that its machine has applied.
Spare = tuple[ReplicaLog, Machine, int]


class Groups:
    def __init__(self, cluster: Cluster, store: MessageStore, dealing: Dealing) -> None:
        self.name = cluster.config.name
        self.store = store
        self.all: dict[str, Group] = {}
        self.seating = Seating()
        self.disk_waiters: dict[Group, None] = {}
        self.is_short_of_memory = False
        self._was_low_on_disk = bool(store.blocked)
        self._cluster = cluster
        self._lanes = cluster.traffic.lanes
        self._dealing = dealing
        self._rescue = Rescue(cluster, self.all)
        self._spares: dict[str, list[Spare]] = {}
        for log in store.logs():
            machine = Machine(log.shelf)
            if log.snapshot.data:
                machine.restore(log.snapshot.data)
            self._spares.setdefault(log.lineage, []).append((log, machine, log.base_index))
        store.on_pressure.append(self._pressure_changed)
        traffic = cluster.traffic
        for kind in _HANDLERS:
            traffic.on(kind, lambda lane, method: self._dispatch(lane.name, method))
        traffic.on_ask(wire.Read, self._on_read)
        traffic.on_open.append(self._lane_opened)
        traffic.on_close.append(self._lane_closed)
        cluster.on_view.append(lambda previous, view: self._reseat())
        cluster.topology.watchers.append(self._follow_topology)

    @property
    def incarnation(self) -> str:
        return self._cluster.mesh.me.incarnation

    def open(self, spec: QueueSpec, queue: Queue, charter: Charter) -> Group:
        group = self.all[spec.group] = Group(self, spec.group, spec.lineage, queue, charter)
        founders = {name: replica for replica, _, name in (founder.partition("@") for founder in spec.founders)}
        mine = founders.get(self.name, "")
        spares = self._spares.get(spec.lineage, [])
        # Of a replica whose snapshot is damaged, only the queue is known.
        own = [spare for spare in spares if spare[1].group == spec.group or spare[0].replica == mine]
        own = own or [spare for spare in spares if not spare[1].group]
        if own:
            log, machine, applied = spare = max(own, key=lambda spare: born(spare[0].replica))
            self._spares[log.lineage].remove(spare)
            if log.replica == mine and self._is_new(spec.group):
                group.inherit(log, machine, applied)
            else:
                # An heir that missed the moment cannot know that the group has not moved on.
                log.is_damaged |= machine.group != spec.group
                group.adopt_replica(log, machine, applied)
        elif incarnation_of(mine) == self.incarnation and self._is_new(spec.group):
            group.create_replica(mine, Lineup(founders))
        for lineage in spec.creations:
            for spare in self._spares.pop(lineage, []) if lineage != spec.lineage else ():
                spawn(self._salvage(spare, queue))
        if not self._is_new(spec.group):
            self._cluster.traffic.broadcast(wire.Greet(spec.group))
        self.note_leader(group)
        return group

    def close(self, group: Group) -> None:
        """Its replica is kept until the topology shows that no group wants it."""
        if spare := group.release_replica():
            self._spares.setdefault(spare[0].lineage, []).append(spare)
        del self.all[group.id]
        group.close()
        self._rescue.forget(group)

    def set_short_of_memory(self, is_short: bool) -> None:
        if is_short != self.is_short_of_memory:
            self.is_short_of_memory = is_short
            for group in self.all.values():
                self._cluster.loop.soon(group.pressure_changed)

    def _pressure_changed(self) -> None:
        waiters, self.disk_waiters = list(self.disk_waiters), {}
        is_low = bool(self.store.blocked)
        for group in waiters if is_low == self._was_low_on_disk else self.all.values():
            self._cluster.loop.soon(group.pressure_changed)
        self._was_low_on_disk = is_low

    def has_majority(self) -> bool:
        cluster = self._cluster
        return bool(cluster.view.members) and roster.has_majority(cluster.topology.all(RosterEntry), self.linked())

    async def reach_majority(self) -> bool:
        """Whether a majority of the roster answers, and so has applied every change that this member has."""
        answers = {lane: lane.ask(None) for lane in self._lanes.values()}
        for answer in answers.values():
            await answer
        heard = [self.name, *(lane.name for lane in answers if lane.is_open)]
        return self.has_majority() and roster.has_majority(self._cluster.topology.all(RosterEntry), heard)

    # What groups call.

    def linked(self) -> list[str]:
        return [self.name, *self._lanes]

    def send(self, member: str, method: Method) -> None:
        if member == self.name:
            self._cluster.loop.soon(partial(self._dispatch, member, method))
        elif lane := self._lanes.get(member):
            lane.send(method)

    def reply_later(self, member: str) -> Callable[[Method], None]:
        """Sends in the present session only."""
        return partial(self.send, member) if member == self.name else self._lanes[member].send

    def ask(self, member: str, method: Method) -> Pending[Method | None]:
        if lane := self._lanes.get(member):
            return lane.ask(method)
        unanswered: Pending[Method | None] = Pending(self._cluster.loop)
        unanswered.resolve(None)
        return unanswered

    def outlet(self, queue: Queue, member: str) -> Outlet:
        return queue.local_outlet if member == self.name else self._dealing.outlet(queue, self._lanes[member])

    def note_leader(self, group: Group) -> None:
        self._rescue.watch(group)

    async def _salvage(self, spare: Spare, queue: Queue) -> None:
        log, machine, applied = spare
        assert queue.intake is not None
        # Its machine is about to go beyond what it knows to be committed.
        log.freeze()
        machine.absorb(log, applied)
        await salvage(machine, queue.intake)
        self.store.remove_log(log)

    def _dispatch(self, member: str, method: Any) -> None:
        if group := self.all.get(method.group):
            _HANDLERS[type(method)](group, member, method)

    def _on_read(self, lane: Lane, read: wire.Read, respond: Respond) -> None:
        async def answer() -> None:
            group = self.all.get(read.group)
            respond(await group.reader.answer(lane.name, read) if group else None)

        spawn(answer())

    def _is_new(self, group_id: str) -> bool:
        """Whether this is the change that makes the group. By a merge, it may come back after a delete."""
        return self._cluster.replica.position == creation_stamp(group_id)

    def _lane_opened(self, lane: Lane) -> None:
        for group in self.all.values():
            group.lane_opened(lane.name)
        self._reseat()

    def _lane_closed(self, lane: Lane) -> None:
        for group in self.all.values():
            group.lane_closed(lane.name)
        self._reseat()

    def _follow_topology(self, updates: list[Update]) -> None:
        if any(isinstance(new or old, RosterEntry) for old, new in updates):
            self._reseat()
        state = self._cluster.topology.state
        for lineage, spares in list(self._spares.items()):
            for spare in spares.copy():
                # As with messages, only on evidence that its group was deleted or replaced.
                if state.has_seen(creation_stamp(spare[1].group or lineage)):
                    spares.remove(spare)
                    self.store.remove_log(spare[0])
            if not spares:
                del self._spares[lineage]

    def _reseat(self) -> None:
        entries = self._cluster.topology.all(RosterEntry)
        listed = {member.name: member.incarnation for member in self._cluster.view.members}
        seating = Seating(
            {name: listed[name] for name in roster.keepers(entries, self.linked()) if name in listed},
            frozenset(entry.name for entry in entries if entry.status == roster.LEAVING),
            frozenset(entry.name for entry in entries if not roster.is_enrolled(entry)),
        )
        if seating != self.seating:
            self.seating = seating
            for group in self.all.values():
                if group.steward is not None:
                    group.steward.reseat(seating)
