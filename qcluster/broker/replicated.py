"""Quorum queues and streams, as the rest of the broker meets them: founding their groups, and waiting for them."""

from __future__ import annotations

from functools import partial
from itertools import count

import attrs

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.broker.queue_options import charter_of, group_size
from qcluster.cluster.cluster import Cluster
from qcluster.loop.pending import sleep, spawn
from qcluster.queues.intake import Intake
from qcluster.replication.group import Group
from qcluster.replication.groups import Groups
from qcluster.replication.lineup import replica_id
from qcluster.storage.backlog import Backlog
from qcluster.storage.receipt import Receipt
from qcluster.topology.entities import QueueSpec
from qcluster.topology.state import Edit
from qcluster.wire.cluster_methods import Refound
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.message import Message

# An operation waits this many detection periods for a group to have a leader.
PATIENCE = 2.5
DRAIN_POLL_S = 0.01


class ReplicatedQueues:
    def __init__(self, cluster: Cluster, catalog: Catalog, groups: Groups) -> None:
        self.groups = groups
        self._cluster = cluster
        self._loop = cluster.loop
        self._catalog = catalog
        catalog.on_configure.append(self._configure)
        catalog.on_remove.append(self._close)

    def found(self, spec: QueueSpec, group_id: str) -> QueueSpec:
        """The spec, with a new group on the members whose turn it is."""
        self.check_majority(spec, "declare")
        taken = {group.charter.rank for group in self.groups.all.values()}
        rank = spec.rank if spec.group else next(each for each in count() if each not in taken)
        seating = self.groups.seating
        members = seating.in_turn(rank)[: group_size(spec.table)]
        if not members:
            raise AmqpError(Reply.PRECONDITION_FAILED, f"cannot declare {spec}: every member is leaving")
        founders = tuple(f"{replica_id(seating.keepers[name], 0, 0)}@{name}" for name in members)
        if spec.group:
            return attrs.evolve(spec, group=group_id, founders=founders)
        # In a cluster, an earlier rival was founded by a list that had just lost its majority, and never served.
        # Alone, a later one was founded by a wiped member that had not been found again.
        view = self._cluster.view
        seniority = view.epoch if view.cluster_id else -self._loop.wall_ms
        return attrs.evolve(spec, group=group_id, lineage=group_id, seniority=seniority, founders=founders, rank=rank)

    def refound(self, method: Refound, group_id: str) -> Edit:
        record = self._catalog.with_id(method.queue)
        if record is None or record.spec.group != method.group or self._cluster.absent():
            return Edit()
        spec = self.found(record.spec, group_id)
        return Edit([attrs.evolve(spec, founders=(f"{method.replica}@{method.heir}",)) if method.heir else spec])

    def check_majority(self, spec: QueueSpec, verb: str) -> None:
        if not self.groups.has_majority():
            absent = ", ".join(self._cluster.absent()) or "the other members"
            raise AmqpError(
                Reply.PRECONDITION_FAILED,
                f"cannot {verb} {spec}: a {spec.table['x-queue-type']} queue needs a majority of the members, "
                f"and this one cannot reach {absent}",
            )

    async def confirm_majority(self, spec: QueueSpec, verb: str) -> None:
        """The list may be about to shrink, so this hears from its members first."""
        await self.groups.reach_majority()
        self.check_majority(spec, verb)

    async def has_leader(self, record: QueueRecord) -> bool:
        """Waits out an election, but not the absence of a majority."""
        deadline = self._loop.now + PATIENCE * self._cluster.config.detection_s
        while record.group is not None and not record.is_deleted and not record.group.access.led().is_done:
            if self._loop.now >= deadline or _is_out_of_reach(record.group):
                return False
            woken = sleep(self._loop, self._cluster.config.tick_s)
            record.group.access.led().when_done(partial(woken.resolve, None))
            await woken
        return True

    async def await_leader(self, record: QueueRecord) -> None:
        if not await self.has_leader(record):
            raise AmqpError(Reply.NOT_FOUND, f"{record.spec} has no leader: a majority of its replicas is out of reach")

    def _configure(self, record: QueueRecord) -> None:
        spec = record.spec
        if record.group is not None and record.group.id != spec.group:
            self._close(record)
        if record.group is not None:
            record.group.amend(charter_of(spec, record.arguments))
        elif spec.group:
            record.group = self.groups.open(spec, record.engine, charter_of(spec, record.arguments))
            if record.engine.leftovers:
                self._loop.soon(lambda: spawn(self._drain(record)))

    def _close(self, record: QueueRecord) -> None:
        if record.group is not None:
            self.groups.close(record.group)
            record.group = None

    async def _drain(self, record: QueueRecord) -> None:
        """Move in the messages of a classic queue that lost the name in a merge."""
        intake, leftovers = record.engine.intake, record.engine.leftovers
        assert intake is not None
        while not record.is_deleted and (waiting := [backlog for backlog in leftovers if backlog.count]):
            _move_some(waiting[0], intake)
            await sleep(self._loop, DRAIN_POLL_S)
        leftovers.clear()


def _is_out_of_reach(group: Group) -> bool:
    lineup = group.raft.lineup if group.raft is not None and group.raft.is_voter else group.access.lineup
    return bool(lineup.voters) and not lineup.is_quorum(group.linked())


def _move_some(backlog: Backlog, intake: Intake) -> None:
    while intake.has_credit() and (message := backlog.take()) is not None:
        receipt = _Moved(backlog, message)
        intake.add(message, receipt)
        receipt.release(True)


class _Moved(Receipt):
    def __init__(self, backlog: Backlog, message: Message) -> None:
        super().__init__()
        self._backlog = backlog
        self._message = message

    def finished(self) -> None:
        if self.accepted:
            self._backlog.settle(self._message)
        else:
            self._backlog.restore([self._message])
