"""One replicated queue on one member: its access to the group, and its replica if it has one."""

from __future__ import annotations

import logging
from functools import partial
from typing import TYPE_CHECKING

import attrs

from qcluster.loop.pending import Pending, spawn
from qcluster.queues.limits import NO_LIMIT
from qcluster.queues.queue import Queue
from qcluster.replication.access import Access
from qcluster.replication.dealer import Dealer
from qcluster.replication.lineup import Lineup, born, incarnation_of
from qcluster.replication.machine import Machine
from qcluster.replication.raft import Raft
from qcluster.replication.retention import Retention
from qcluster.replication.service import Service
from qcluster.replication.steward import Steward
from qcluster.replication.streams import StreamReader
from qcluster.storage.extent import Extent
from qcluster.storage.replica_log import ReplicaLog, Snapshot
from qcluster.wire import cluster_methods as wire
from qcluster.wire.method import Method

if TYPE_CHECKING:
    from qcluster.replication.groups import Groups

log = logging.getLogger(__name__)

# No election takes this long.
STUCK_S = 5.0


@attrs.frozen
class Charter:
    """What a queue's definition says about its group."""

    subject: str
    is_stream: bool
    size: int
    # Groups take turns at the members by this.
    rank: int
    delivery_limit: int = NO_LIMIT
    max_age_ms: int = NO_LIMIT
    max_bytes: int = NO_LIMIT


class Group:
    def __init__(self, groups: Groups, group_id: str, lineage: str, queue: Queue, charter: Charter) -> None:
        self.id = group_id
        self.lineage = lineage
        self.name = groups.name
        self.queue = queue
        self.charter = charter
        self.send = groups.send
        self.linked = groups.linked
        self.access = Access(self.name, group_id, queue, groups.send)
        self.reader = StreamReader(self)
        # A damaged replica has a log and no Raft.
        self.log: ReplicaLog | None = None
        self.machine: Machine | None = None
        self.raft: Raft | None = None
        self.service: Service | None = None
        self.steward: Steward | None = None
        self._groups = groups
        self._announced: Lineup | None = None
        self._newest_born = (0, 0)
        self._applied = 0
        self._is_vouched_for = False
        self._is_vouching = False

    def ask(self, member: str, method: Method) -> Pending[Method | None]:
        return self._groups.ask(member, method)

    def amend(self, charter: Charter) -> None:
        self.charter = charter
        if self.service is not None and isinstance(self.service.keeper, Retention):
            self.service.keeper.check_within(0)

    def is_clear(self) -> bool:
        """Whether nothing of the queue depends on this member."""
        intake = self.queue.intake
        has_leftovers = any(backlog.count for backlog in self.queue.leftovers)
        return self.log is None and not has_leftovers and (intake is None or intake.is_empty())

    def is_stuck(self) -> bool:
        return not self.access.leader and self.queue.loop.now - self.access.leaderless_since > STUCK_S

    # The life of its replica.

    def create_replica(self, replica: str, lineup: Lineup) -> None:
        self.remove_replica()
        replica_log = self._groups.store.create_log(self.lineage, replica)
        machine = Machine(replica_log.shelf)
        machine.group, machine.lineup = self.id, lineup
        replica_log.begin(Snapshot(0, 0, machine.snapshot()))
        self.adopt_replica(replica_log, machine, 0)

    def adopt_replica(self, replica_log: ReplicaLog, machine: Machine, applied: int) -> None:
        self.log, self.machine, self._applied = replica_log, machine, applied
        self._newest_born = born(replica_log.replica)
        machine.shelf.on_damage = self._found_damage
        if not replica_log.is_damaged:
            self.raft = Raft(self.queue.loop, self, replica_log, machine)
            self.raft.election.restart()

    def inherit(self, replica_log: ReplicaLog, machine: Machine, applied: int) -> None:
        """Become the only replica, with whatever can be read of one from the group that this one replaces."""
        machine.absorb(replica_log, applied)
        machine.group, machine.lineup = self.id, Lineup({self.name: replica_log.replica})
        # The new group's entries must sort after the birth of this replica.
        term = max(replica_log.term, replica_log.last_term, born(replica_log.replica)[0])
        replica_log.is_damaged = False
        replica_log.set_vote(term + 1, "")
        self.adopt_replica(replica_log, machine, replica_log.last_index)
        assert self.raft is not None
        self.raft.install(Snapshot(replica_log.last_index, term, machine.snapshot()))

    def release_replica(self) -> tuple[ReplicaLog, Machine, int] | None:
        """Stop it, and return it with the last index that it applied."""
        replica_log, machine = self.log, self.machine
        if replica_log is None or machine is None:
            return None
        self._stop_raft()
        self.log = self.machine = None
        machine.shelf.on_damage = None
        return replica_log, machine, self._applied

    def remove_replica(self) -> None:
        if released := self.release_replica():
            self._groups.store.remove_log(released[0])

    def close(self) -> None:
        self.access.close()
        self.reader.is_closed = True
        self.reader.wake()

    def _stop_raft(self) -> None:
        raft = self.raft
        if raft is not None:
            raft.stop()
            self.raft, self._applied = None, raft.applied
            if raft.leader is not None:
                self.send(raft.leader[0], wire.Gone(self.id, raft.id))
            self.reader.wake()

    def _found_damage(self, extent: Extent) -> None:
        assert self.machine is not None
        if extent in self.machine.shelf.stored:
            self.machine.shelf.stored.remove(extent)
        self.found_holes()

    # What its Raft calls.

    def found_holes(self) -> None:
        if self.log is not None and not self.log.is_damaged:
            log.error("this member's replica of %s is damaged, and will be rebuilt", self.charter.subject)
            self.log.set_damaged(True)
            self._stop_raft()

    def may_stand(self) -> bool:
        """A new group waits until a majority of the roster knows of it, so that its name cannot be taken twice."""
        assert self.log is not None
        if self.log.last_index == 0 and not self._is_vouched_for and not self._is_vouching:
            self._is_vouching = True
            spawn(self._seek_vouchers())
        return self.log.last_index > 0 or self._is_vouched_for

    async def _seek_vouchers(self) -> None:
        self._is_vouched_for = await self._groups.reach_majority()
        self._is_vouching = False
        if self._is_vouched_for and self.raft is not None:
            self.raft.election.restart()

    def is_low_on_disk(self) -> bool:
        return bool(self._groups.store.blocked)

    def is_short_of_memory(self) -> bool:
        return self._groups.is_short_of_memory

    def must_wait_for_disk(self) -> bool:
        if self._groups.store.is_behind:
            self._groups.disk_waiters[self] = None
        return self._groups.store.is_behind

    def place_in_line(self, lineup: Lineup) -> int:
        voters = [name for name in self._groups.seating.in_turn(self.charter.rank) if name in lineup.voters]
        return voters.index(self.name) if self.name in voters and not self.is_low_on_disk() else len(voters)

    def elected(self) -> None:
        raft, charter = self.raft, self.charter
        assert raft is not None and raft.leading is not None
        self.steward = Steward(raft, raft.leading, charter.subject, charter.size, charter.rank, self._groups.seating)

    def applied(self) -> None:
        raft = self.raft
        if raft is None:
            return
        if self.charter.is_stream:
            self.reader.note_next(raft.machine.shelf.next)
        if self.service is not None:
            self.service.applied()
        elif raft.leading is None or not raft.leading.is_established or not raft.verify():
            return
        else:
            self._begin_service(raft)
        if raft.machine.lineup is not self._announced and self.steward is not None:
            self._announced = raft.machine.lineup
            for member in self.linked():
                self._announce(member)
            self.queue.loop.soon(self.steward.check)

    def deposed(self) -> None:
        service, steward = self.service, self.steward
        self.service = self.steward = self._announced = None
        self._lose_leader(self.name)
        if steward is not None:
            steward.end()
        if service is not None:
            service.end()

    def _begin_service(self, raft: Raft) -> None:
        assert raft.leading is not None
        keeper: Dealer | Retention
        if self.charter.is_stream:
            keeper = Retention(raft, raft.leading, lambda: (self.charter.max_age_ms, self.charter.max_bytes))
        else:
            keeper = Dealer(raft, raft.leading, self.queue, lambda: self.charter.delivery_limit)
        self.service = Service(raft, raft.leading, self.queue, keeper)
        log.debug("leading %s in term %d", self.charter.subject, raft.log.term)

    def _announce(self, member: str) -> None:
        raft = self.raft
        if raft is not None and self.service is not None:
            lineup = raft.machine.lineup
            self.send(member, wire.Lead(self.id, raft.log.term, raft.applied, lineup.voters, lineup.learners))

    # What arrives.

    def lane_opened(self, member: str) -> None:
        if self.raft is not None:
            self.raft.lane_opened(member)
        self._announce(member)
        self.reader.wake()

    def lane_closed(self, member: str) -> None:
        self._lose_leader(member)
        if self.service is not None:
            self.service.lose(member)
        if self.raft is not None:
            self.raft.lane_closed(member)
        self.reader.wake()

    def pressure_changed(self) -> None:
        if self.raft is not None:
            self.raft.schedule()
        if self.service is not None:
            self.service.resume()
        if self.steward is not None:
            self.steward.check()

    def on_raft(self, member: str, method: wire.Poll | wire.Ballot | wire.Append | wire.Appended | wire.Copy) -> None:
        is_invitation = isinstance(method, wire.Append) and method.invite
        if (
            is_invitation
            and incarnation_of(method.to) == self._groups.incarnation
            and born(method.to) > self._newest_born
        ):
            self.create_replica(method.to, Lineup())
        if self.raft is not None and self.raft.id == method.to:
            self.raft.receive(member, method)
        elif isinstance(method, wire.Append | wire.Copy):
            self.send(member, wire.Gone(self.id, method.to))

    def on_gone(self, member: str, gone: wire.Gone) -> None:
        if self.steward is not None:
            self.steward.note_gone(member, gone.replica)

    def on_resign(self, member: str, resign: wire.Resign) -> None:
        if resign.term >= self.access.term:
            self._lose_leader(member)
        if self.raft is not None:
            self.raft.on_resign(member, resign)

    def on_lead(self, member: str, lead: wire.Lead) -> None:
        if member == self.name and not self._serves(lead.term):
            return
        if self.raft is not None and self.raft.leading is not None:
            self.raft.note_term(lead.term)
        replica = self.log.replica if self.log is not None else ""
        is_listed = replica in (lead.voters.get(self.name), lead.learners.get(self.name))
        if replica and not is_listed and born(replica) <= (lead.term, lead.index):
            self.remove_replica()
        self.access.on_lead(member, lead)
        self._groups.note_leader(self)
        self.reader.wake()

    def on_offer(self, member: str, offer: wire.Offer) -> None:
        if service := self._serves(offer.term):
            service.on_offer(member, offer)

    def on_offered(self, member: str, offered: wire.Offered) -> None:
        self.access.on_offered(offered)

    def on_claim(self, member: str, claim: wire.Claim) -> None:
        if service := self._serves(claim.term):
            done = partial(self._groups.reply_later(member), wire.Synced(self.id, claim.term, True))
            if isinstance(service.keeper, Dealer):
                service.keeper.claim(member, self._groups.outlet(self.queue, member), claim.ranges, done)
            else:
                done()

    def on_sync(self, member: str, sync: wire.Sync) -> None:
        if service := self._serves(sync.term):
            reply = self._groups.reply_later(member)
            service.when_committed(lambda is_done: reply(wire.Synced(self.id, sync.term)) if is_done else None)

    def on_synced(self, member: str, synced: wire.Synced) -> None:
        self.access.on_synced(member, synced)

    def on_greet(self, member: str, greet: wire.Greet) -> None:
        self.lane_opened(member)

    def on_grown(self, member: str, grown: wire.Grown) -> None:
        self.reader.wake()

    def _serves(self, term: int) -> Service | None:
        return self.service if self.log is not None and self.log.term == term else None

    def _lose_leader(self, member: str) -> None:
        self.access.lose(member)
        self._groups.note_leader(self)
