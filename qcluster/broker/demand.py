"""How many more messages a queue's consumers could take, over all members. A federated queue pulls no more."""

from __future__ import annotations

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.broker.subscriptions import Subscriptions
from qcluster.cluster.traffic import Traffic
from qcluster.loop.pending import after_batches
from qcluster.queues.consumers import DEFAULT_RANK
from qcluster.wire.cluster_methods import Gauge, Room


class Demand:
    """Consumers of negative priority do not count. Links are such, and would pass messages back and forth."""

    def __init__(self, traffic: Traffic, catalog: Catalog, subscriptions: Subscriptions) -> None:
        self._traffic = traffic
        self._catalog = catalog
        self._subscriptions = subscriptions
        traffic.on_ask(Gauge, lambda lane, gauge, respond: respond(self._room(gauge.queue)))

    async def measure(self, record: QueueRecord) -> int:
        if not any(consumer.rank >= DEFAULT_RANK for consumer in record.consumers.values()):
            return 0
        # What this member has dealt or relayed then arrives before the question.
        await after_batches(record.engine.loop)
        own = self._room(record.id)
        answers = [lane.ask(Gauge(record.id)) for lane in self._traffic.lanes.values()]
        rooms = [room for room in (own, *[await answer for answer in answers]) if isinstance(room, Room)]
        # Between two other members. The counts start again when a queue has a new leader, so they are bounded.
        on_its_way = min(sum(room.dealt - room.received for room in rooms), sum(room.unsettled for room in rooms))
        return max(0, sum(room.free - room.waiting for room in rooms) - max(0, on_its_way))

    def _room(self, queue_id: str) -> Room | None:
        record = self._catalog.with_id(queue_id)
        if record is None:
            return None
        fed = [each.consumer for each in self._subscriptions.local(record) if each.is_fed]
        free = sum(consumer.room() for consumer in fed if consumer.rank >= DEFAULT_RANK)
        holder, inboxes = record.engine.holder, record.engine.feeder.inboxes
        return Room(
            free,
            waiting=holder.backlog.count + sum(inbox.waiting() for inbox in inboxes),
            dealt=sum(outlet.dealt_count for outlet in holder.outlets),
            received=sum(inbox.received_count for inbox in inboxes),
            unsettled=sum(len(outlet.unsettled) for outlet in holder.outlets),
        )
