"""Consumers. Each member announces its own, so that all can count them and keep an exclusive one alone."""

from __future__ import annotations

import attrs

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.broker.private import PrivateQueues, owned
from qcluster.cluster.cluster import Cluster
from qcluster.cluster.dealing import Dealing
from qcluster.cluster.lane import Lane
from qcluster.loop.pending import Pending
from qcluster.queues.consumers import Consumer
from qcluster.wire.cluster_methods import Conflict, Owned
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method
from qcluster.wire.methods import BasicCancel, BasicConsume, QueueDelete


@attrs.define(eq=False)
class Subscription:
    record: QueueRecord
    consumer: Consumer
    id: str
    is_exclusive: bool
    # An exclusive consumer is only a bid until every member has agreed.
    is_bid: bool = False
    is_outbid: bool = False
    is_ended: bool = False

    def start(self) -> None:
        """Let deliveries begin."""
        if not self.is_ended:
            self.record.engine.feeder.start_consumer(self.consumer)

    def announcement(self) -> Owned:
        return owned(self.record, BasicConsume(self.record.spec.name, self.id, exclusive=self.is_exclusive))


class Subscriptions:
    def __init__(self, cluster: Cluster, catalog: Catalog, dealing: Dealing, private: PrivateQueues) -> None:
        self._cluster = cluster
        self._traffic = cluster.traffic
        self._me = cluster.config.name
        self._catalog = catalog
        self._dealing = dealing
        self._private = private
        self._made = 0
        self._local: dict[QueueRecord, dict[Subscription, None]] = {}
        self._traffic.on_open.append(self._replay)
        self._traffic.on_close.append(self._drop_member)
        catalog.on_remove.append(self._queue_removed)

    def add(self, record: QueueRecord, consumer: Consumer, is_exclusive: bool) -> Subscription:
        # An exclusive consumer is alone, so only the first needs a look.
        if record.consumers and (is_exclusive or next(iter(record.consumers.values()))):
            raise _exclusive_use(record)
        self._made += 1
        is_bid = is_exclusive and not record.owner
        subscription = Subscription(record, consumer, str(self._made), is_exclusive, is_bid)
        record.consumers[self._me, subscription.id] = is_exclusive
        self._local.setdefault(record, {})[subscription] = None
        if not is_bid:
            self._admit(subscription)
            if not record.owner:
                self._traffic.broadcast(subscription.announcement())
        return subscription

    async def establish(self, subscription: Subscription) -> None:
        """Wait until the other members deal to it."""
        if subscription.is_bid:
            answers = {lane: lane.ask(subscription.announcement()) for lane in self._traffic.lanes.values()}
            for answer in answers.values():
                subscription.is_outbid |= await answer is not None
            if subscription.is_ended:
                return
            if subscription.is_outbid:
                self.remove(subscription)
                raise _exclusive_use(subscription.record)
            subscription.is_bid = False
            self._admit(subscription)
        if not subscription.record.owner:
            await self._traffic.propagate()

    def remove(self, subscription: Subscription) -> list[Pending[None]]:
        """Returns the automatic deletes that this sets off."""
        if subscription.is_ended:
            return []
        record = subscription.record
        subscription.is_ended = True
        del record.consumers[self._me, subscription.id], self._local[record][subscription]
        if not self._local[record]:
            del self._local[record]
        if not record.owner:
            self._traffic.broadcast(owned(record, BasicCancel(subscription.id)))
        if subscription.is_bid:
            return []
        record.engine.feeder.remove_consumer(subscription.consumer)
        return self._delete_if_unused(record)

    def apply(self, lane: Lane, envelope: Owned, method: BasicConsume | BasicCancel) -> Method | None:
        """Follow another member's change. Returns the answer to a bid."""
        record = self._catalog.with_id(envelope.queue)
        if record is None:
            return None
        if isinstance(method, BasicCancel):
            if record.consumers.pop((lane.name, method.consumer_tag), None) is not None:
                # The last two may have cancelled at once, each still counting the other.
                self._delete_if_unused(record)
            return None
        record.consumers[lane.name, method.consumer_tag] = method.exclusive
        if method.exclusive:
            for rival in self._local.get(record, ()):
                if not rival.is_bid or self._me < lane.name:
                    return Conflict()
                rival.is_outbid = True
        return None

    def _admit(self, subscription: Subscription) -> None:
        record = subscription.record
        record.engine.feeder.add_consumer(subscription.consumer)
        if not record.owner:
            self._dealing.invite_holders(record.engine)

    def _delete_if_unused(self, record: QueueRecord) -> list[Pending[None]]:
        if record.consumers or not record.spec.auto_delete:
            return []
        if record.owner:
            return self._private.delete(record)
        delete = QueueDelete(record.spec.name, if_unused=True)
        return [self._cluster.requests.submit(record.spec.vhost, delete, record.id)]

    def _replay(self, lane: Lane) -> None:
        for record, subscriptions in self._local.items():
            if not record.owner:
                self._dealing.inbox(record.engine, lane)
                for subscription in subscriptions:
                    lane.send(subscription.announcement())

    def _drop_member(self, lane: Lane) -> None:
        view = self._cluster.view
        # If only the session ended, or this member is the one that is out, those consumers still exist.
        has_left = bool(view.members) and all(member.name != lane.name for member in view.members)
        for record in self._catalog.all():
            if gone := [key for key in record.consumers if key[0] == lane.name]:
                for key in gone:
                    del record.consumers[key]
                if has_left:
                    self._delete_if_unused(record)

    def _queue_removed(self, record: QueueRecord) -> None:
        self._dealing.forget(record.engine)
        for subscription in self._local.pop(record, ()):
            subscription.is_ended = True
            subscription.consumer.cancelled()


def _exclusive_use(record: QueueRecord) -> AmqpError:
    return AmqpError(Reply.ACCESS_REFUSED, f"{record.spec} in exclusive use")
