"""What one client connection can do in one virtual host: the interface between front ends and the broker.

Requests are AMQP methods, whatever the front end speaks. Refusals are `AmqpError`s.
"""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs

from qcluster.broker import refusals, reply_to
from qcluster.broker.access import Rights
from qcluster.broker.arguments import check_consumer, check_flags, check_queue, check_same_queue
from qcluster.broker.catalog import QueueRecord
from qcluster.broker.census import Fetched
from qcluster.broker.clients import Introduction
from qcluster.broker.offsets import OFFSET_ARGUMENT, resolve_offset
from qcluster.broker.queue_options import QUORUM, STREAM, fill_in_type, queue_type
from qcluster.broker.rules import RESERVED_PREFIX, binding_of, spec_of
from qcluster.broker.subscriptions import Subscription
from qcluster.loop.pending import Pending, sleep
from qcluster.queues.consumers import Consumer, rank_of
from qcluster.topology.entities import QueueSpec, VirtualHost
from qcluster.wire import methods
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method

if TYPE_CHECKING:
    from qcluster.broker.broker import Broker

MAX_COUNT = 2**32 - 1


@attrs.frozen
class QueueStatus:
    name: str
    messages: int
    consumers: int


class Session:
    def __init__(self, broker: Broker, rights: Rights, evict: Callable[[AmqpError], None], is_client: bool) -> None:
        self.rights = rights
        self.user = rights.user
        self.vhost = rights.vhost
        # Only a client's session counts as a connection.
        self.is_client = is_client
        # Closes the client's connection.
        self.evict = evict
        self.routes = broker.routes
        self.gate = broker.gate
        self.config = broker.config
        # A front end counts its messages here, or in a `Counts` of which this is the whole.
        self.counts = broker.meters.of_vhost(self.vhost)
        self.introduction: Introduction | None = None
        self.opened_ms = broker.loop.wall_ms
        self._broker = broker
        self._traffic = broker.cluster.traffic
        self._private: dict[QueueRecord, None] = {}
        self._claiming: dict[str, Pending[None]] = {}
        self._subscriptions: dict[Subscription, None] = {}
        self._channels = 0
        self._is_closed = False

    def introduce(self, introduction: Introduction) -> None:
        """List it among the connections, where an operator can see it and close it."""
        self.introduction = introduction
        self._broker.meters.events["connection_created"] += 1

    def open_channel(self) -> None:
        self._broker.usage.open_channel(self.user)
        self._broker.meters.events["channel_created"] += 1
        self._channels += 1

    def close_channels(self, count: int) -> None:
        count = min(count, self._channels)
        self._channels -= count
        self._broker.meters.events["channel_closed"] += count
        self._broker.usage.close_channels(self.user, count)

    def check_publish(self, exchange: str, routing_keys: list[str]) -> None:
        self.rights.check_write("exchange", exchange)
        self.routes.check_publishable(self.vhost, exchange)
        for key in routing_keys:
            self.rights.check_topic("write", exchange, key)

    def check_user_id(self, claimed: str) -> None:
        if claimed != self.user and not self.rights.has_tag("impersonator"):
            raise AmqpError(
                Reply.PRECONDITION_FAILED,
                f"user_id property set to '{claimed}' but authenticated user was '{self.user}'",
            )

    def review_rights(self) -> None:
        """End whatever the user may no longer do."""
        try:
            self.rights.check_vhost()
            self.rights.check_same_user()
        except AmqpError as error:
            self.evict(AmqpError(Reply.CONNECTION_FORCED, error.detail))
            return
        for subscription in list(self._subscriptions):
            name = subscription.record.spec.name
            if not (subscription.is_ended or reply_to.is_address(name) or self.rights.may("read", name)):
                self._broker.subscriptions.remove(subscription)
                if subscription.is_started:
                    subscription.consumer.cancelled()

    def new_name(self, prefix: str) -> str:
        return prefix + base64.urlsafe_b64encode(self._broker.loop.random.randbytes(16)).decode().rstrip("=")

    async def change(self, method: Method, creation: str = "") -> None:
        """Declare, delete, bind or unbind an exchange."""
        self.rights.check_change(method)
        cluster = self._broker.cluster
        if cluster.replica.is_stable:
            try:
                if not self._broker.rules.decide(self._broker.config.name, self.vhost, method, creation):
                    return
            except AmqpError as error:
                # What is missing here may be on its way.
                if error.code not in (Reply.NOT_FOUND, Reply.RESOURCE_LOCKED, Reply.PRECONDITION_FAILED):
                    raise
        await cluster.requests.submit(self.vhost, method, creation, self._propagation(method))

    def check_exchange(self, name: str) -> None:
        if not name:
            raise refusals.default_exchange()
        if self._broker.topology.router.exchange(self.vhost, name) is None:
            raise refusals.not_found("exchange", self.vhost, name)

    async def declare_queue(self, method: methods.QueueDeclare) -> QueueStatus:
        if method.queue == reply_to.PSEUDO_QUEUE or method.queue.startswith(reply_to.ADDRESS_PREFIX):
            # A server asks this way whether the requester is still there.
            if method.queue != reply_to.PSEUDO_QUEUE and not self._broker.catalog.named(self.vhost, method.queue):
                raise refusals.not_found("queue", self.vhost, method.queue)
            return QueueStatus(method.queue, 0, 1)
        if not method.passive:
            self._broker.meters.events["queue_declared"] += 1
            is_chosen = bool(method.queue)
            check_flags(method, self.vhost)
            if method.queue.startswith(RESERVED_PREFIX):
                raise refusals.reserved_name("queue", method.queue)
            method.queue = method.queue or self.new_name("amq.gen-")
            self.rights.check_change(method)
            current = self._broker.catalog.named(self.vhost, method.queue)
            is_new = current is None
            vhost = self._broker.topology.get(VirtualHost, self.vhost)
            # A queue from before the default type was set stays as it is.
            if vhost and is_chosen and (current is None or current.spec.group):
                fill_in_type(method, vhost.default_queue_type)
            if method.exclusive:
                await self._declare_private(method, is_chosen)
            elif is_new and method.arguments.get("x-queue-type") in (QUORUM, STREAM):
                await self._declare_replicated(method)
            else:
                await self.change(method)
            if is_new or method.nowait or self._broker.catalog.named(self.vhost, method.queue) is None:
                return QueueStatus(method.queue, 0, 0)
        record = self._queue(method.queue)
        messages = await self._broker.census.count(record)
        return QueueStatus(method.queue, min(messages, MAX_COUNT), len(record.consumers))

    async def declare_unique_queue(self, method: methods.QueueDeclare) -> None:
        """A private queue whose name is random enough that the leader need not be asked."""
        self.rights.check_change(method)
        self._broker.meters.events["queue_declared"] += 1
        await self._declare_private(method, is_chosen=False)

    async def open_reply_queue(self, consume: methods.BasicConsume) -> str:
        """Returns its address."""
        # The queue goes with its consumer, so one that is refused later would leave it behind.
        check_consumer(consume.arguments, QueueSpec(self.vhost, reply_to.PSEUDO_QUEUE, ()))
        name = self.new_name(reply_to.ADDRESS_PREFIX)
        await self._declare_private(methods.QueueDeclare(name, exclusive=True, auto_delete=True), is_chosen=False)
        return name

    async def bind_queue(self, method: methods.QueueBind) -> None:
        record = self._own(method.queue)
        if record is None:
            await self.change(method)
            return
        self.rights.check_change(method)
        binding = binding_of(self.vhost, method, record.id)
        self._broker.rules.check_source(binding)
        if not self._broker.topology.router.has(binding):
            self._broker.rules.check_binding_limit()
        self._broker.private.bind(record, binding)
        await self._traffic.propagate(self._propagation(method))

    async def unbind_queue(self, method: methods.QueueUnbind) -> None:
        record = self._broker.catalog.named(self.vhost, method.queue)
        if record is None or not record.owner or not method.exchange:
            await self.change(method)
            return
        self.rights.check_change(method)
        binding = binding_of(self.vhost, method, record.id)
        if self._broker.topology.router.has(binding):
            await self._settled(self._broker.private.unbind(self._queue(method.queue), binding))

    async def purge_queue(self, name: str) -> int:
        return min(await self._broker.census.count(self._ordinary_queue(name, "queue.purge"), purge=True), MAX_COUNT)

    async def delete_queue(self, method: methods.QueueDelete) -> int:
        self.rights.check_change(method)
        if self._broker.catalog.named(self.vhost, method.queue) is None:
            await self.change(method)
            return 0
        record = self._queue(method.queue)
        if record.group is not None:
            await self._broker.replicated.confirm_majority(record.spec, "delete")
            if method.if_empty:
                await self._broker.replicated.await_leader(record)
        messages = await self._broker.census.count(record)
        if method.if_empty and messages:
            raise AmqpError(Reply.PRECONDITION_FAILED, f"{record.spec} not empty")
        if (
            method.if_empty
            and record.spec.durable
            and not record.spec.group
            and (absent := self._broker.cluster.absent())
        ):
            raise AmqpError(Reply.PRECONDITION_FAILED, f"{record.spec} may not be empty: {', '.join(absent)} is absent")
        if method.if_unused and record.consumers:
            raise refusals.in_use(record.spec)
        if record.owner:
            await self._settled(self._broker.private.delete(record))
        else:
            await self.change(method, record.id)
        return min(messages, MAX_COUNT)

    def subscribe(self, method: methods.BasicConsume, consumer: Consumer) -> Subscription:
        """Follow it with `establish`, and then the subscription's `start`."""
        if not reply_to.is_address(method.queue):
            self.rights.check_read("queue", method.queue)
        record = self._queue(method.queue)
        check_consumer(method.arguments, record.spec)
        refusals.check_room(len(self._subscriptions), self.config.max_consumers, "consumers", "this connection")
        if reply_to.is_address(method.queue) and record.consumers:
            raise AmqpError(Reply.PRECONDITION_FAILED, f"only the channel that made {record.spec} may consume from it")
        consumer.rank = rank_of(method.arguments.get("x-priority", 0))
        if record.is_stream and method.no_ack:
            raise refusals.not_for_streams("automatic acknowledgement", record.spec)
        if record.is_stream and not consumer.has_prefetch:
            raise AmqpError(Reply.PRECONDITION_FAILED, f"consumer prefetch count is not set for stream {record.spec}")
        subscription = self._broker.subscriptions.add(record, consumer, method.exclusive)
        self._subscriptions[subscription] = None
        subscription.on_end = lambda: self._subscriptions.pop(subscription, None)
        subscription.arguments = method.arguments
        subscription.offset = method.arguments.get(OFFSET_ARGUMENT)
        return subscription

    async def establish(self, subscription: Subscription) -> None:
        await self._broker.subscriptions.establish(subscription)
        record = subscription.record
        while subscription.cursor is not None and record.group is not None and not subscription.is_ended:
            # Without a leader, a replica may not know yet how much of its log is committed.
            await self._broker.replicated.has_leader(record)
            if record.group is None:
                return
            offset = await resolve_offset(record.group.reader, subscription.offset, self._broker.loop.wall_ms)
            if offset is not None:
                subscription.cursor.start(offset)
                return
            await self._broker.replicated.await_leader(record)
            await sleep(self._broker.loop, self._broker.config.tick_s)

    async def unsubscribe(self, subscriptions: list[Subscription], has_settled: bool = False) -> None:
        """Deliveries stop at once. With `has_settled`, it also waits for settlements to reach their holders."""
        deletes = [delete for each in subscriptions for delete in self._broker.subscriptions.remove(each)]
        if has_settled or deletes or any(not each.record.owner or each.record.is_deleted for each in subscriptions):
            await self._settled(deletes)

    async def propagate(self) -> None:
        """Wait for settlements to reach their holders."""
        await self._traffic.propagate()

    async def get(self, name: str) -> Fetched | None:
        return await self._broker.census.get(self._ordinary_queue(name, "basic.get"))

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.close_channels(self._channels)
            self._broker.forget_session(self)
        if records := [record for record in self._private if not record.is_deleted]:
            await self._settled([delete for record in records for delete in self._broker.private.delete(record)])

    async def _settled(self, automatic_deletes: list[Pending[None]]) -> None:
        await self._traffic.propagate()
        for delete in automatic_deletes:
            try:
                await delete
            except AmqpError:
                pass  # It has come into use again.

    def _propagation(self, method: Method) -> str:
        """What a policy says for the queue that is changed, or else for the exchange."""
        policies, definition = self._broker.topology.policies, {}
        if exchange := getattr(method, "exchange", "") or getattr(method, "source", ""):
            definition = policies.for_exchange(self.vhost, exchange).definition
        if queue := getattr(method, "queue", ""):
            record = self._broker.catalog.named(self.vhost, queue)
            kind = queue_type(record.arguments if record else getattr(method, "arguments", {}))
            definition = definition | policies.for_queue(self.vhost, queue, kind).definition
        return str(definition.get("propagation", ""))

    def _own(self, name: str) -> QueueRecord | None:
        record = self._broker.catalog.named(self.vhost, name)
        return record if record in self._private else None

    def _queue(self, name: str) -> QueueRecord:
        record = self._broker.catalog.named(self.vhost, name)
        if record is None:
            raise refusals.not_found("queue", self.vhost, name)
        if record.owner and record not in self._private:
            raise refusals.locked(self.vhost, name)
        return record

    async def _declare_replicated(self, method: methods.QueueDeclare) -> None:
        spec = spec_of(self.vhost, method, "")
        check_queue(spec)
        await self._broker.replicated.confirm_majority(spec, "declare")
        await self.change(method)
        if record := self._broker.catalog.named(self.vhost, method.queue):
            await self._broker.replicated.await_leader(record)

    def _ordinary_queue(self, name: str, operation: str) -> QueueRecord:
        self.rights.check_read("queue", name)
        record = self._queue(name)
        if record.is_stream:
            raise refusals.not_for_streams(operation, record.spec)
        return record

    async def _declare_private(self, method: methods.QueueDeclare, is_chosen: bool) -> None:
        broker = self._broker
        spec = spec_of(self.vhost, method, broker.loop.new_id())
        while earlier := self._claiming.get(spec.name):
            await earlier
        if record := self._own(spec.name):
            check_same_queue(spec, record.spec)
            return
        if is_chosen:
            # Only a name that a client chose can clash, so only that needs the leader.
            self._claiming[spec.name] = Pending(broker.loop)
            try:
                await broker.cluster.requests.submit(self.vhost, method, spec.creations[0], self._propagation(method))
            finally:
                # In one step, or a waiter could spin on a claim that is answered and still listed.
                self._claiming.pop(spec.name).resolve(None)
        else:
            check_queue(spec)
            if not reply_to.is_address(spec.name):
                broker.rules.check_queue_limit(spec)
        record = broker.private.declare(spec, self.evict)
        self._private = {each: None for each in (*self._private, record) if not each.is_deleted}
        if self._is_closed:
            broker.private.delete(record)
        await self._traffic.propagate(self._propagation(method))
