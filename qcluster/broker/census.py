"""Count, purge and get, over every member that holds messages of a queue."""

from __future__ import annotations

import attrs

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.broker.replicated import ReplicatedQueues
from qcluster.cluster.dealing import Dealing
from qcluster.cluster.lane import Lane
from qcluster.cluster.traffic import Respond, Traffic
from qcluster.loop.pending import Pending, after_batches
from qcluster.queues.counts import Counts
from qcluster.queues.inbox import Inbox
from qcluster.queues.queue import Queue
from qcluster.wire.cluster_methods import Count, Deal, Take, Tally
from qcluster.wire.message import Message, unpack_messages
from qcluster.wire.method import Method


@attrs.frozen
class Fetched:
    message: Message
    # Where to settle it.
    inbox: Inbox
    remaining: int
    queue_counts: Counts


class Census:
    def __init__(self, traffic: Traffic, catalog: Catalog, dealing: Dealing, replicated: ReplicatedQueues) -> None:
        self._replicated = replicated
        self._traffic = traffic
        self._catalog = catalog
        self._dealing = dealing
        traffic.on_ask(Count, self._on_count)

    async def count(self, record: QueueRecord, purge: bool = False) -> int:
        if record.group is not None and record.is_stream:
            span = await record.group.reader.locate()
            return span.next - span.first if span else 0
        # Clients declare as they connect, so a count does not fail for want of a leader.
        tallies = await self._leaders_tallies(record, purge, is_needed=purge)
        return sum(tally.messages for tally in tallies.values())

    async def get(self, record: QueueRecord) -> Fetched | None:
        queue = record.engine
        while tallies := await self._leaders_tallies(record, purge=False, is_needed=True):
            remaining = sum(tally.messages for tally in tallies.values()) - 1
            lane = min(tallies, key=lambda lane: tallies[lane].oldest_ms)
            if lane is None:
                if (message := await _take_own(queue)) is not None:
                    return _fetched(message, queue, queue.local_inbox, remaining)
                continue
            answer = await lane.ask(Take(queue.id))
            if isinstance(answer, Deal) and lane.is_open and not record.is_deleted:
                return _fetched(unpack_messages(answer.messages)[0], queue, self._dealing.inbox(queue, lane), remaining)
        queue.counts.found_empty()
        return None

    async def _leaders_tallies(self, record: QueueRecord, purge: bool, is_needed: bool) -> dict[Lane | None, Tally]:
        """For a quorum queue, they count only if it had one leader throughout."""
        while record.group is not None:
            if is_needed:
                await self._replicated.await_leader(record)
            elif not await self._replicated.has_leader(record):
                return {}
            tenure = record.group.access.tenure if record.group else None
            tallies = await self._tallies(record, purge)
            if record.group is None or record.group.access.tenure == tenure:
                return tallies
        return await self._tallies(record, purge)

    async def _tallies(self, record: QueueRecord, purge: bool) -> dict[Lane | None, Tally]:
        """Those that are not empty. This member's own is under None."""
        loop = record.engine.loop
        await after_batches(loop)
        own: Pending[Method | None] = Pending(loop)
        answers: dict[Lane | None, Pending[Method | None]] = {None: own}
        if not record.owner:
            answers |= {lane: lane.ask(Count(record.id, purge)) for lane in self._traffic.lanes.values()}
        _tally(record, purge, own.resolve)
        tallies = {lane: await answer for lane, answer in answers.items()}
        if record.is_deleted:
            return {}
        return {lane: tally for lane, tally in tallies.items() if isinstance(tally, Tally) and tally.messages}

    def _on_count(self, lane: Lane, count: Count, respond: Respond) -> None:
        if record := self._catalog.with_id(count.queue):
            _tally(record, count.purge, respond)
        else:
            respond(None)


def _fetched(message: Message, queue: Queue, inbox: Inbox, remaining: int) -> Fetched:
    inbox.hold(message.seq)
    return Fetched(message, inbox, remaining, queue.counts)


def _take_own(queue: Queue) -> Pending[Message | None]:
    taken: Pending[Message | None] = Pending(queue.loop)
    # In the callback itself: by the time a coroutine resumes, what was gathered has been dealt again.
    queue.holder.gather(lambda: taken.resolve(queue.holder.take_for(queue.local_outlet)), will_take=True)
    return taken


def _tally(record: QueueRecord, purge: bool, respond: Respond) -> None:
    queue = record.engine
    if not purge:
        record.used_at = queue.loop.now
        if "x-expires" in record.arguments:
            # The other side of a partition cannot see this use, and will delete the queue.
            queue.holder.note_use()

    def with_every_message() -> None:
        backlog = queue.holder.backlog
        oldest = backlog.peek()
        tally = Tally(backlog.count, oldest.arrived_ms if oldest else 0)
        if purge:
            backlog.purge()
            if queue.tap is not None:
                queue.tap.emptied("purge")
        if purge and record.group is not None and record.group.service is not None:
            record.group.service.when_committed(lambda is_committed: respond(tally))
        else:
            respond(tally)

    queue.holder.gather(with_every_message)
