"""Reading a stream: from this member's replica if it has one, and otherwise from another's."""

from __future__ import annotations

from bisect import bisect_left
from typing import TYPE_CHECKING

from qcluster.loop.pending import spawn
from qcluster.queues.cursor import Cursor
from qcluster.replication.machine import Machine
from qcluster.storage.extent import BLOCK_BYTES
from qcluster.storage.reading import read_extents
from qcluster.wire.cluster_methods import Grown, Read, Span
from qcluster.wire.message import unpack_messages

if TYPE_CHECKING:
    from qcluster.replication.group import Group


class StreamReader:
    def __init__(self, group: Group) -> None:
        self._group = group
        # Those that have found the end: cursors here, and members that read from here.
        self._cursors: dict[Cursor, None] = {}
        self._members: set[str] = set()
        # Then its cursors turn to the group that replaces this one, if any.
        self.is_closed = False
        self._wakes = 0
        self._seen_next = 0

    async def read(self, offset: int, limit_bytes: int) -> Span | None:
        """Committed messages from `offset` on. None if no replica is in reach."""
        return await self._ask(Read(self._group.id, offset, limit_bytes), prefers_leader=False)

    async def locate(self, time_ms: int = 0, by_time: bool = False) -> Span | None:
        """The stream's bounds, from its leader if it has one. By time, `start` is the first offset not before it."""
        return await self._ask(Read(self._group.id, time_ms=max(time_ms, 0), by_time=by_time), prefers_leader=True)

    def fill(self, cursor: Cursor) -> None:
        spawn(self._fill(cursor))

    def forget(self, cursor: Cursor) -> None:
        self._cursors.pop(cursor, None)

    def wake(self) -> None:
        """There may be more to read, or another replica to read from."""
        self._wakes += 1
        cursors, self._cursors = self._cursors, {}
        for cursor in cursors:
            self.fill(cursor)
        members, self._members = self._members, set()
        for member in sorted(members):
            self._group.send(member, Grown(self._group.id))

    def note_next(self, next_offset: int) -> None:
        if next_offset != self._seen_next:
            self._seen_next = next_offset
            self.wake()

    async def answer(self, member: str, read: Read) -> Span | None:
        raft = self._group.raft
        if raft is None:
            return None
        span = await _answer(raft.machine, read)
        if raft.is_stopped:
            return None
        if member != self._group.name and read.limit_bytes and span.end >= span.next:
            self._members.add(member)
        return span

    async def _ask(self, read: Read, prefers_leader: bool) -> Span | None:
        group = self._group
        me, leader = group.name, group.access.leader
        # A learner may have a long way to go.
        own = [me] if group.raft is not None and group.raft.is_voter else []
        nearest = [leader, *own] if prefers_leader else [*own, leader]
        for member in dict.fromkeys([*nearest, *group.access.lineup.voters, *group.linked()]):
            span = await (self.answer(me, read) if member == me else group.ask(member, read))
            if isinstance(span, Span):
                return span
        return None

    async def _fill(self, cursor: Cursor) -> None:
        while not cursor.is_closed:
            wakes = self._wakes
            span = await self.read(cursor.offset, BLOCK_BYTES)
            if cursor.is_closed:
                return
            if self.is_closed:
                cursor.start(cursor.offset)
                return
            if span is not None and span.end > cursor.offset:
                cursor.receive(span.messages, span.start, span.end)
                return
            if wakes == self._wakes:
                self._cursors[cursor] = None
                return


async def _answer(machine: Machine, read: Read) -> Span:
    shelf = machine.shelf
    first = first_offset(machine)
    start = end = max(read.offset, first)
    records = b""
    if read.by_time:
        start = end = max(first, await _offset_at(machine, read.time_ms))
    elif read.limit_bytes:
        extents, end = await read_extents(shelf, start, read.limit_bytes)
        records = b"".join(data for _, data in extents)
    # Retention may have moved on during the read.
    return Span(first_offset(machine), max(machine.last_first, first), shelf.next, start, end, records)


def first_offset(machine: Machine) -> int:
    edges = machine.shelf.settled().edges
    return edges[1] if edges and edges[0] == 0 else 0


async def _offset_at(machine: Machine, time_ms: int) -> int:
    shelf = machine.shelf
    for extents in (shelf.stored, shelf.fresh):
        at = bisect_left(extents, time_ms, key=lambda extent: extent.newest_ms)
        if at < len(extents):
            found, end = await read_extents(shelf, extents[at].first, 1)
            messages = unpack_messages(found[0][1]) if found else []
            return min(next((message.seq for message in messages if message.arrived_ms >= time_ms), end), shelf.next)
    return shelf.next
