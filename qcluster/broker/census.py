"""Count, purge and get, over every member that holds messages of a queue."""

from __future__ import annotations

import attrs

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.cluster.dealing import Dealing
from qcluster.cluster.lane import Lane
from qcluster.cluster.traffic import Respond, Traffic
from qcluster.loop.pending import Pending, after_batches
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


class Census:
    def __init__(self, traffic: Traffic, catalog: Catalog, dealing: Dealing) -> None:
        self._traffic = traffic
        self._catalog = catalog
        self._dealing = dealing
        traffic.on_ask(Count, self._on_count)

    async def count(self, record: QueueRecord, purge: bool = False) -> int:
        return sum(tally.messages for tally in (await self._tallies(record, purge)).values())

    async def get(self, record: QueueRecord) -> Fetched | None:
        queue = record.engine
        while tallies := await self._tallies(record, purge=False):
            remaining = sum(tally.messages for tally in tallies.values()) - 1
            lane = min(tallies, key=lambda lane: tallies[lane].oldest_ms)
            if lane is None:
                if (message := await _take_own(queue)) is not None:
                    return Fetched(message, queue.local_inbox, remaining)
                continue
            answer = await lane.ask(Take(queue.id))
            if isinstance(answer, Deal) and lane.is_open and not record.is_deleted:
                return Fetched(unpack_messages(answer.messages)[0], self._dealing.inbox(queue, lane), remaining)
        return None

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


def _take_own(queue: Queue) -> Pending[Message | None]:
    taken: Pending[Message | None] = Pending(queue.loop)
    # In the callback itself: by the time a coroutine resumes, what was gathered has been dealt again.
    queue.holder.gather(lambda: taken.resolve(None if queue.is_closed else queue.holder.take_for(queue.local_outlet)))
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
        respond(tally)

    queue.holder.gather(with_every_message)
