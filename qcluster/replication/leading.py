"""A leader's part in Raft: bringing each follower's log in line with its own, and deciding what is committed."""

from __future__ import annotations

import enum
from collections import deque
from typing import TYPE_CHECKING

import attrs

from qcluster.loop.pending import spawn
from qcluster.replication.entries import START, pack_entries, pack_extents
from qcluster.storage.reading import read_extents
from qcluster.storage.replica_log import Entry
from qcluster.wire.cluster_methods import Append, Appended, Copy

if TYPE_CHECKING:
    from qcluster.replication.raft import Raft

# To one follower: unacknowledged in all, and in one frame.
MAX_IN_FLIGHT_BYTES = 8 << 20
MAX_FRAME_BYTES = 1 << 20
COPY_BYTES = 2 << 20


class State(enum.Enum):
    UNLINKED = enum.auto()
    # One probe or one piece of a copy is unanswered.
    PROBING = enum.auto()
    STREAMING = enum.auto()


@attrs.define(eq=False)
class Progress:
    member: str
    replica: str
    state: State = State.UNLINKED
    match: int = 0
    next: int = 0
    told_commit: int = 0
    # The last index and the size of each unacknowledged frame.
    in_flight: deque[tuple[int, int]] = attrs.Factory(deque)
    in_flight_bytes: int = 0
    attempts: int = 0
    is_low_on_disk: bool = False


class Leading:
    def __init__(self, raft: Raft) -> None:
        self.followers: dict[str, Progress] = {}
        self.first_index = raft.log.last_index + 1
        self._raft = raft
        self._log = raft.log
        self._host = raft.host
        self._term = raft.log.term
        self._proposed: list[Entry] = []

    @property
    def is_established(self) -> bool:
        """Whether it has applied everything that earlier leaders committed."""
        return self._raft.applied >= self.first_index

    @property
    def last_index(self) -> int:
        return self._log.last_index + len(self._proposed)

    def begin(self) -> None:
        self._follow_lineup()
        self.propose(START, b"")

    def propose(self, kind: int, data: bytes) -> None:
        self._proposed.append(Entry(self._term, kind, data))
        self._raft.schedule()

    def append_proposed(self) -> None:
        if self._proposed:
            lineup = self._raft.lineup
            self._raft.append(self._log.last_index + 1, self._proposed)
            self._proposed = []
            if self._raft.lineup is not lineup:
                self._follow_lineup()

    def probe(self, member: str) -> None:
        if follower := self.followers.get(member):
            self._probe(follower, self._log.last_index)

    def lose(self, member: str) -> None:
        if follower := self.followers.get(member):
            self._rewind(follower, State.UNLINKED)
        if not self._raft.lineup.is_quorum(self._host.linked()):
            self._raft.step_down()

    def on_appended(self, member: str, appended: Appended) -> None:
        follower = self.followers.get(member)
        if follower is None or follower.replica != appended.sender or follower.state is State.UNLINKED:
            return
        follower.is_low_on_disk = appended.low_on_disk
        if appended.accepted:
            follower.state = State.STREAMING
            follower.match = max(follower.match, appended.index)
            while follower.in_flight and follower.in_flight[0][0] <= follower.match:
                follower.in_flight_bytes -= follower.in_flight.popleft()[1]
        elif appended.index >= self._log.base_index:
            self._probe(follower, min(appended.index, self._log.last_index))
        else:
            self._rewind(follower, State.PROBING)
            spawn(self._copy(follower, appended.held_end))
        self._raft.schedule()

    def flush(self) -> None:
        raft, log = self._raft, self._log
        # Its own write runs beside the followers'.
        self.append_proposed()
        synced = [
            self.followers[name].match if name in self.followers else log.synced_index for name in raft.lineup.voters
        ]
        agreed = sorted(synced, reverse=True)[raft.lineup.quorum - 1]
        if agreed >= self.first_index:
            raft.commit_to(agreed)
        if raft.leading is not self:
            return
        floor = min([raft.applied, *(follower.match for follower in self.followers.values())])
        log.trim(floor)
        for follower in self.followers.values():
            if follower.state is State.STREAMING:
                self._stream(follower, floor)

    def _follow_lineup(self) -> None:
        known, self.followers = self.followers, {}
        linked = self._host.linked()
        for member, replica in self._raft.lineup.replicas.items():
            if member in known and known[member].replica == replica:
                self.followers[member] = known[member]
            elif member != self._host.name:
                self.followers[member] = Progress(member, replica)
                if member in linked:
                    self.probe(member)

    def _rewind(self, follower: Progress, state: State) -> None:
        follower.state = state
        follower.attempts += 1
        follower.in_flight.clear()
        follower.in_flight_bytes = follower.told_commit = 0

    def _probe(self, follower: Progress, index: int) -> None:
        self._rewind(follower, State.PROBING)
        follower.next = index + 1
        self._send(follower, [], 0, is_probe=True)

    def _stream(self, follower: Progress, floor: int) -> None:
        log = self._log
        if follower.next <= log.base_index:
            # A checkpoint has trimmed what it needs.
            if not follower.in_flight:
                self._probe(follower, log.base_index)
            return
        while follower.next <= log.last_index and follower.in_flight_bytes < MAX_IN_FLIGHT_BYTES:
            entries: list[Entry] = []
            size = 0
            while follower.next + len(entries) <= log.last_index and size < MAX_FRAME_BYTES:
                entries.append(log.entry(follower.next + len(entries)))
                size += len(entries[-1].data)
            self._send(follower, entries, floor)
            follower.in_flight.append((follower.next - 1, size))
            follower.in_flight_bytes += size
        if follower.told_commit < min(self._raft.commit, follower.next - 1):
            self._send(follower, [], floor)

    def _send(self, follower: Progress, entries: list[Entry], floor: int, is_probe: bool = False) -> None:
        raft, previous = self._raft, follower.next - 1
        is_invited = is_probe and follower.match == 0 and follower.member in raft.lineup.learners
        head = raft.machine.group, follower.replica, raft.id, self._term
        position = previous, self._log.term_at(previous), raft.commit, floor
        self._host.send(follower.member, Append(*head, *position, pack_entries(entries), is_probe, is_invited))
        follower.next += len(entries)
        follower.told_commit = min(raft.commit, follower.next - 1)

    async def _copy(self, follower: Progress, start: int) -> None:
        """Send the next piece. The snapshot is taken with the last, so the queue need not wait for any of this."""
        raft, attempt = self._raft, follower.attempts
        shelf = raft.machine.shelf
        extents, end = await read_extents(shelf, start, COPY_BYTES)
        if raft.leading is not self or follower.attempts != attempt:
            return
        copy = Copy(raft.machine.group, follower.replica, raft.id, self._term, pack_extents(extents))
        if not shelf.settled().missing(end, shelf.next):
            copy.index, copy.index_term = raft.applied, self._log.term_at(raft.applied)
            copy.snapshot = raft.machine.snapshot()
        self._host.send(follower.member, copy)
