"""One replica's part in Raft: terms, following a leader, and applying what is committed.

It runs over lanes, which lose and reorder nothing and say when they end. So there are no heartbeats and no
retransmissions, and an idle group is silent. `election` and `leading` have the other two roles.
"""

from __future__ import annotations

from typing import Protocol

from qcluster.loop.loop import Batcher, Loop
from qcluster.replication.election import Election
from qcluster.replication.entries import LINEUP, unpack_entries, unpack_extents
from qcluster.replication.leading import Leading
from qcluster.replication.lineup import Lineup
from qcluster.replication.machine import Machine
from qcluster.storage.replica_log import Entry, ReplicaLog, Snapshot
from qcluster.wire.cluster_methods import Append, Appended, Ballot, Copy, Poll, Resign
from qcluster.wire.method import Method
from qcluster.wire.tables import decode_table


class Host(Protocol):
    name: str

    def send(self, member: str, method: Method) -> None: ...

    def linked(self) -> list[str]:
        """The members that can be sent to, and this one."""

    def may_stand(self) -> bool: ...

    def is_low_on_disk(self) -> bool: ...

    def is_short_of_memory(self) -> bool: ...

    def must_wait_for_disk(self) -> bool:
        """Whether the store is behind. If so, the replica is scheduled when that changes."""

    def place_in_line(self, lineup: Lineup) -> int:
        """How many voters should stand for election before this one."""

    def elected(self) -> None: ...

    def applied(self) -> None: ...

    def deposed(self) -> None: ...

    def found_holes(self) -> None: ...


class Raft(Batcher):
    def __init__(self, loop: Loop, host: Host, log: ReplicaLog, machine: Machine) -> None:
        super().__init__(loop)
        self.host = host
        self.log = log
        self.machine = machine
        self.id = log.replica
        self.commit = self.applied = log.base_index
        # The latest in the log, committed or not, and its index.
        self.lineup, self.lineup_index = self._latest_lineup()
        self.leading: Leading | None = None
        # The member and the replica that it follows.
        self.leader: tuple[str, str] | None = None
        self.election = Election(self)
        self.is_stopped = False
        self._matched = self._acknowledged = 0
        self._is_verified = self._told_low_on_disk = False
        log.capture = lambda: Snapshot(self.applied, log.term_at(self.applied), machine.snapshot())
        log.on_synced = self.schedule

    @property
    def is_voter(self) -> bool:
        return self.lineup.voters.get(self.host.name) == self.id

    def receive(self, member: str, method: Poll | Ballot | Append | Appended | Copy) -> None:
        if isinstance(method, Poll):
            self.election.on_poll(member, method)
        elif isinstance(method, Ballot):
            self.election.on_ballot(member, method)
        elif isinstance(method, Appended):
            self.note_term(method.term)
            if self.leading is not None and method.term == self.log.term:
                self.leading.on_appended(member, method)
        elif method.term < self.log.term:
            self._answer((member, method.sender), 0, False)
        else:
            self._follow((member, method.sender), method.term)
            if isinstance(method, Append):
                self._on_append((member, method.sender), method)
            else:
                self._on_copy((member, method.sender), method)

    def on_resign(self, member: str, resign: Resign) -> None:
        if self.leader is not None and self.leader[0] == member and resign.term == self.log.term:
            self._lose_leader()
            if resign.successor:
                self.election.stand()

    def lane_opened(self, member: str) -> None:
        if self.leading is not None:
            self.leading.probe(member)
        self.election.restart()

    def lane_closed(self, member: str) -> None:
        if self.leading is not None:
            self.leading.lose(member)
        elif self.leader is not None and self.leader[0] == member:
            self._lose_leader()

    def note_term(self, term: int) -> None:
        if term > self.log.term:
            self.step_down()
            self.log.set_vote(term, "")
            self._lose_leader()
            self.election.defer()

    def lead(self) -> None:
        self.leading = Leading(self)
        self.host.elected()
        self.leading.begin()

    def step_down(self, successor: str = "") -> None:
        if self.leading is not None:
            self.leading = None
            for member in self.host.linked():
                self.host.send(member, Resign(self.machine.group, self.log.term, member == successor))
            self.host.deposed()
            self.election.restart(is_yielding=bool(successor))

    def stop(self) -> None:
        self.step_down()
        self.is_stopped = True
        self.election.cancel()

    def append(self, index: int, entries: list[Entry]) -> None:
        is_replacing = index <= self.lineup_index
        self.log.append(index, entries)
        if is_replacing or any(entry.kind == LINEUP for entry in entries):
            self.lineup, self.lineup_index = self._latest_lineup()

    def commit_to(self, index: int) -> None:
        if index > self.commit:
            self.commit = index
            while self.applied < index:
                self.applied += 1
                self.machine.apply(self.log.entry(self.applied))
            self.host.applied()

    def verify(self) -> bool:
        """Once a replica is up to date, every unsettled message must be on its shelf."""
        self._is_verified = True
        if self.machine.shelf.holes():
            self.host.found_holes()
        return not self.is_stopped

    def flush(self) -> None:
        if self.is_stopped:
            return
        if self.leading is not None:
            self.leading.flush()
        elif self.leader is not None and self._has_news():
            self._acknowledge(self.leader)

    def _has_news(self) -> bool:
        is_low = self.host.is_low_on_disk()
        if self._acknowledged and is_low != self._told_low_on_disk:
            return True
        # Waiting paces the leader to this store. A full one must not wait, since it takes settlements to make room.
        is_further = min(self._matched, self.log.synced_index) > self._acknowledged
        return is_further and (is_low or not self.host.must_wait_for_disk())

    def _follow(self, leader: tuple[str, str], term: int) -> None:
        self.note_term(term)
        if self.leader is None:
            self.leader = leader
            self.election.cancel()

    def _lose_leader(self) -> None:
        self.leader = None
        self._matched = self._acknowledged = 0
        self.election.restart()

    def _on_append(self, leader: tuple[str, str], append: Append) -> None:
        log, index = self.log, append.previous_index
        if log.is_installing:
            # It is a probe, and is answered when that is done.
            return
        if index > log.last_index:
            self._answer(leader, log.last_index, False)
            return
        if index >= log.base_index and log.term_at(index) != append.previous_term:
            self._answer(leader, self.commit, False)
            return
        entries = unpack_entries(append.entries)
        self._matched = index + len(entries)
        for at, entry in enumerate(entries):
            index += 1
            if index > log.last_index or (index > log.base_index and log.term_at(index) != entry.term):
                self.append(index, entries[at:])
                break
        self.commit_to(min(append.commit, self._matched))
        log.trim(min(append.floor, self.applied))
        if append.probe:
            self._acknowledge(leader)
        self.schedule()
        if not self._is_verified and self.applied >= append.commit and log.term_at(self.applied) == append.term:
            self.verify()

    def _on_copy(self, leader: tuple[str, str], copy: Copy) -> None:
        for extent, records in unpack_extents(copy.extents):
            self.machine.keep(extent, records)
        is_news = bool(copy.snapshot) and copy.index > self.applied
        if is_news and copy.index <= self.log.last_index and self.log.term_at(copy.index) == copy.index_term:
            # What follows it in the log may have been acknowledged.
            self.commit_to(copy.index)
            is_news = False
        if is_news:
            self.machine.restore(copy.snapshot)
            self.install(Snapshot(copy.index, copy.index_term, copy.snapshot))
        else:
            # Which paces the leader to this disk.
            term = self.log.term
            self.log.when_synced(lambda: self._ask_for_more(term))

    def install(self, snapshot: Snapshot) -> None:
        """Replace the log. The machine must be in the snapshot's state."""
        self.commit = self.applied = snapshot.last_index
        self.log.install(snapshot, self._installed)
        self.lineup, self.lineup_index = self._latest_lineup()
        self.host.applied()

    def _installed(self) -> None:
        self._ask_for_more(self.log.term)
        self.election.restart()

    def _ask_for_more(self, term: int) -> None:
        if self.leader is not None and term == self.log.term and not self.is_stopped:
            self._answer(self.leader, self.commit, False)

    def _acknowledge(self, leader: tuple[str, str]) -> None:
        self._acknowledged = min(self._matched, self.log.synced_index)
        self._answer(leader, self._acknowledged, True)

    def _answer(self, to: tuple[str, str], index: int, accepted: bool) -> None:
        held_end = 0 if accepted else self.machine.shelf.held_end()
        is_low = self._told_low_on_disk = self.host.is_low_on_disk()
        head = self.machine.group, to[1], self.id, self.log.term
        self.host.send(to[0], Appended(*head, index, held_end, accepted, is_low))

    def _latest_lineup(self) -> tuple[Lineup, int]:
        for index in range(self.log.last_index, self.applied, -1):
            entry = self.log.entry(index)
            if entry.kind == LINEUP:
                return Lineup.from_table(decode_table(entry.data)), index
        return self.machine.lineup, self.applied
