"""Consumers. Each member announces its own, so that all can count them and keep an exclusive one alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import attrs

from qcluster.broker.catalog import Catalog, QueueRecord, Registration
from qcluster.broker.private import PrivateQueues, owned
from qcluster.cluster.cluster import Cluster
from qcluster.cluster.dealing import Dealing
from qcluster.cluster.lane import Lane
from qcluster.loop.pending import Pending
from qcluster.queues.consumers import DEFAULT_RANK, Consumer, rank_of
from qcluster.queues.cursor import Cursor
from qcluster.queues.feeder import Feeder
from qcluster.wire.cluster_methods import Conflict, Owned
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method
from qcluster.wire.methods import BasicCancel, BasicConsume, QueueDelete
from qcluster.wire.shapes import field
from qcluster.wire.tables import Table


@attrs.define(eq=False)
class Subscription:
    record: QueueRecord
    consumer: Consumer
    registration: Registration
    # An exclusive consumer is only a bid until every member has agreed.
    is_bid: bool = False
    is_outbid: bool = False
    # Whether the feeder has it. Of a single-active queue's consumers here, it has one.
    is_fed: bool = False
    is_started: bool = False
    is_ended: bool = False
    # A stream's consumer has its own, which starts at `offset`.
    cursor: Cursor | None = None
    offset: object = None
    arguments: Table = attrs.Factory(dict)
    on_end: Callable[[], object] | None = None

    @property
    def feeder(self) -> Feeder:
        return self.record.engine.feeder if self.cursor is None else self.cursor.feeder

    def end(self) -> None:
        self.is_ended = True
        if self.on_end is not None:
            self.on_end()
        if self.cursor is not None:
            self.cursor.close()
            if self.record.group is not None:
                self.record.group.reader.forget(self.cursor)

    def start(self) -> None:
        """Let deliveries begin."""
        self.is_started = True
        if self.is_fed:
            self.feeder.start_consumer(self.consumer)

    def set_fed(self, is_fed: bool) -> None:
        feeder = self.feeder
        if is_fed and not self.is_fed:
            feeder.add_consumer(self.consumer)
            if self.is_started:
                feeder.start_consumer(self.consumer)
        elif self.is_fed and not is_fed:
            feeder.remove_consumer(self.consumer)
        self.is_fed = is_fed

    def announcement(self) -> Owned:
        mine = self.registration
        arguments = {"x-priority": mine.rank - DEFAULT_RANK}
        consume = BasicConsume(self.record.spec.name, str(mine.id), exclusive=mine.is_exclusive, arguments=arguments)
        return owned(self.record, consume)


class Subscriptions:
    def __init__(self, cluster: Cluster, catalog: Catalog, dealing: Dealing, private: PrivateQueues) -> None:
        # After a queue has gained or lost a consumer, on any member.
        self.watchers: dict[QueueRecord, list[Callable[[], None]]] = {}
        self._cluster = cluster
        self._traffic = cluster.traffic
        self._me = cluster.config.name
        self._catalog = catalog
        self._dealing = dealing
        self._private = private
        self._last_id = 0
        self._local: dict[QueueRecord, dict[Subscription, None]] = {}
        self._active: dict[QueueRecord, Registration] = {}
        self._traffic.on_open.append(self._replay)
        self._traffic.on_close.append(self._drop_member)
        catalog.on_configure.append(self._reconfigure)
        catalog.on_remove.append(self._queue_removed)

    def add(self, record: QueueRecord, consumer: Consumer, is_exclusive: bool) -> Subscription:
        # An exclusive consumer is alone, so only the first needs a look.
        first = next(iter(record.consumers.values()), None)
        if (first and first.is_exclusive) or (is_exclusive and (first or record.engine.holder.is_single)):
            raise _exclusive_use(record)
        self._last_id = max(self._last_id + 1, self._cluster.loop.wall_ms * 1000)
        registration = Registration(self._me, self._last_id, is_exclusive, consumer.rank)
        subscription = Subscription(record, consumer, registration, is_bid=is_exclusive and not record.owner)
        if record.is_stream:
            subscription.cursor = Cursor(self._cluster.loop, partial(_fill, record))
        record.consumers[self._me, registration.id] = registration
        self._local.setdefault(record, {})[subscription] = None
        if not subscription.is_bid:
            self._admit(subscription)
            if not record.owner:
                self._traffic.broadcast(subscription.announcement())
        return subscription

    async def establish(self, subscription: Subscription) -> None:
        """Wait until the other members deal to it."""
        if subscription.is_bid:
            for answer in [lane.ask(subscription.announcement()) for lane in self._traffic.lanes.values()]:
                if await answer is not None:
                    subscription.is_outbid = True
            if subscription.is_ended:
                return
            if subscription.is_outbid:
                self.remove(subscription)
                raise _exclusive_use(subscription.record)
            subscription.is_bid = False
            self._admit(subscription)
        if not subscription.record.owner:
            await self._traffic.propagate(str(subscription.record.policy.definition.get("propagation", "")))

    def remove(self, subscription: Subscription) -> list[Pending[None]]:
        """Returns the automatic deletes that this sets off."""
        if subscription.is_ended:
            return []
        record = subscription.record
        subscription.end()
        subscription.set_fed(False)
        del record.consumers[self._me, subscription.registration.id], self._local[record][subscription]
        if not self._local[record]:
            del self._local[record]
        if not record.owner:
            # What it gave back must reach the holders first, or the next consumer would get later messages before.
            record.engine.feeder.flush_settlements()
            self._traffic.broadcast(owned(record, BasicCancel(str(subscription.registration.id))))
        return [] if subscription.is_bid else self._consumer_left(record)

    def local(self, record: QueueRecord) -> list[Subscription]:
        return list(self._local.get(record, ()))

    def apply(self, lane: Lane, envelope: Owned, method: BasicConsume | BasicCancel) -> Method | None:
        """Follow another member's change. Returns the answer to a bid."""
        record = self._catalog.with_id(envelope.queue)
        if record is None:
            return None
        if not method.consumer_tag.isdecimal():
            raise AmqpError(Reply.SYNTAX_ERROR, "members name their consumers by number")
        key = (lane.name, int(method.consumer_tag))
        if isinstance(method, BasicCancel):
            if record.consumers.pop(key, None) is not None:
                # The last two may have cancelled at once, each still counting the other.
                self._consumer_left(record)
            return None
        record.consumers[key] = Registration(
            *key, method.exclusive, rank_of(field(method.arguments, "x-priority", int))
        )
        self._elect(record)
        self._tell_watchers(record)
        if method.exclusive:
            for rival in self._local.get(record, ()):
                if not rival.is_bid or self._me < lane.name:
                    return Conflict()
                rival.is_outbid = True
        return None

    def is_active(self, subscription: Subscription) -> bool:
        """False while it waits to become the single active consumer."""
        record = subscription.record
        return not record.engine.holder.is_single or self._active.get(record) == subscription.registration

    def _admit(self, subscription: Subscription) -> None:
        record = subscription.record
        if record.engine.holder.is_single:
            self._elect(record)
        else:
            subscription.set_fed(True)
        if not record.owner and record.group is None:
            record.engine.holder.note_use()
            self._dealing.invite_holders(record.engine)
        self._tell_watchers(record)

    def _tell_watchers(self, record: QueueRecord) -> None:
        for watcher in self.watchers.get(record, ()):
            watcher()

    def _elect(self, record: QueueRecord) -> None:
        """Every member picks the single active consumer by one rule. The home's pick of a member is what counts."""
        queue = record.engine
        if not queue.holder.is_single:
            return
        active = self._active.pop(record, None)
        if active is None or (active.member, active.id) not in record.consumers:
            active = min(record.consumers.values(), key=_precedence, default=None)
        local = self._local.get(record, {})
        chosen = min(
            local, key=lambda each: (each.registration != active, _precedence(each.registration)), default=None
        )
        for subscription in local:
            subscription.set_fed(subscription is chosen)
        if active is None:
            queue.holder.activate(None)
            return
        self._active[record] = active
        lane = self._traffic.lanes.get(active.member)
        queue.holder.activate(queue.local_outlet if lane is None else self._dealing.outlet(queue, lane))

    def _reconfigure(self, record: QueueRecord) -> None:
        if not record.engine.holder.is_single:
            for subscription in self._local.get(record, ()):
                subscription.set_fed(not subscription.is_bid)
        self._elect(record)

    def _consumer_left(self, record: QueueRecord, may_delete: bool = True) -> list[Pending[None]]:
        record.used_at = self._cluster.loop.now
        self._elect(record)
        self._tell_watchers(record)
        if record.consumers or not record.spec.auto_delete or not may_delete:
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
        names = self._cluster.view.names
        # If only the session ended, or this member is the one that is out, those consumers still exist.
        has_left = bool(names) and not self._cluster.is_listed(lane.name)
        for record in self._catalog.all():
            if gone := [key for key in record.consumers if key[0] == lane.name]:
                for key in gone:
                    del record.consumers[key]
                self._consumer_left(record, may_delete=has_left)

    def _queue_removed(self, record: QueueRecord) -> None:
        self._dealing.forget(record.engine)
        self._active.pop(record, None)
        for subscription in self._local.pop(record, ()):
            subscription.end()
            if not record.owner:
                # After a merge its id can live on in a queue of another type, where the others have this consumer.
                self._traffic.broadcast(owned(record, BasicCancel(str(subscription.registration.id))))
            # One that has not started is told by its front end, after the reply that it is waiting for.
            if subscription.is_started:
                subscription.consumer.cancelled()


def _fill(record: QueueRecord, cursor: Cursor) -> None:
    if record.group is not None:
        record.group.reader.fill(cursor)


def _precedence(registration: Registration) -> tuple[int, int, str]:
    return -registration.rank, registration.id, registration.member


def _exclusive_use(record: QueueRecord) -> AmqpError:
    return AmqpError(Reply.ACCESS_REFUSED, f"{record.spec} in exclusive use")
