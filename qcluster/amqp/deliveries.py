"""One channel's consumers, its prefetch limits, and the deliveries that it has yet to settle."""

from __future__ import annotations

import logging
from typing import Final, final

from qcluster.amqp.client import MESSAGE_OVERHEAD_BYTES, Client
from qcluster.broker.clients import ConsumerState
from qcluster.broker.subscriptions import Subscription
from qcluster.queues.consumers import Consumer
from qcluster.queues.counts import Counts
from qcluster.queues.feeder import Feeder
from qcluster.queues.inbox import MAX_GRANT_MESSAGES, Inbox
from qcluster.queues.settlement import ACKED, REQUEUED
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.fields import encode_shortstr
from qcluster.wire.frames import write_deliver
from qcluster.wire.message import Message
from qcluster.wire.methods import BasicCancel

log = logging.getLogger(__name__)

# What a channel may have unacknowledged during a memory alarm.
SCARCE_BYTES: Final = 1 << 20


@final
class Delivery:
    def __init__(
        self,
        tag: int,
        inbox: Inbox,
        message: Message,
        consumer: ChannelConsumer | None,
        queue_counts: Counts,
        trace_id: str,
    ) -> None:
        self.tag = tag
        self.inbox = inbox
        self.seq = message.seq
        # Its holder keeps it in memory until it is settled.
        self.size = message.size() + MESSAGE_OVERHEAD_BYTES
        self.consumer = consumer
        self.queue_counts = queue_counts
        self.trace_id = trace_id


@final
class Deliveries:
    def __init__(self, client: Client, channel: int) -> None:
        self.client = client
        self.channel = channel
        self.counts = Counts(client.loop, client.session.counts)
        self.consumers: dict[str, ChannelConsumer] = {}
        # 0 is no limit. The first applies to consumers that start later.
        self.consumer_prefetch = 0
        self.channel_prefetch = 0
        self.counted = 0
        self.last_tag = 0
        self.unacked: dict[int, Delivery] = {}
        # Cancel notices that wait for the reply to the method in progress, which may be the delete itself.
        self.postponed_cancels: list[str] | None = None
        self.unacked_bytes = 0
        self._lowest_tag = 1
        self._max_bytes: int = client.session.config.max_unacked_bytes
        self._gate = client.session.gate
        self._was_full = False
        self._has_warned = False
        self._awaits_memory = False

    def is_full(self) -> bool:
        return self.unacked_bytes >= self._max_bytes

    def must_wait(self) -> bool:
        """Whether deliveries pause until something is settled, or a memory alarm ends."""
        if self.is_full():
            if not self._has_warned:
                self._has_warned = True
                socket = self.client.socket
                why = "has too much unacknowledged (max-unacked-bytes), and gets no more until it acknowledges"
                log.warning("channel %d of the connection from %s:%d %s", self.channel, socket.host, socket.port, why)
        elif self._gate.is_short_of_memory and self.unacked_bytes >= SCARCE_BYTES:
            if not self._awaits_memory:
                self._awaits_memory = True
                self._gate.when_changed(self._gate_changed)
        else:
            return False
        self._was_full = True
        return True

    def _gate_changed(self) -> None:
        self._awaits_memory = False
        self.wake_all()

    def set_prefetch(self, count: int, is_global: bool) -> None:
        if is_global:
            self.channel_prefetch = count
        else:
            self.consumer_prefetch = count
            if self.client.qos_reaches_running_consumers:
                for consumer in self.consumers.values():
                    consumer.prefetch = count
        self.wake_all()

    def notify_cancelled(self, tag: str) -> None:
        if self.postponed_cancels is not None:
            self.postponed_cancels.append(tag)
        elif self.client.wants_cancel_notify:
            self.client.send(self.channel, BasicCancel(tag, nowait=True))

    def wake_all(self) -> None:
        wake_in_turn(list(self.consumers.values()))

    def record(
        self, inbox: Inbox, message: Message, consumer: ChannelConsumer | None, no_ack: bool, queue_counts: Counts
    ) -> int:
        """Returns the delivery tag."""
        self.counts.delivered(consumer is None, no_ack, message.redelivered)
        queue_counts.delivered(consumer is None, no_ack, message.redelivered)
        self.last_tag += 1
        tap = inbox.queue.tap
        trace_id = "" if tap is None else tap.delivered(message, self._name_of(consumer), no_ack)
        if no_ack:
            inbox.settle(message.seq, ACKED)
        else:
            delivery = Delivery(self.last_tag, inbox, message, consumer, queue_counts, trace_id)
            self.unacked[self.last_tag] = delivery
            self.unacked_bytes += delivery.size
        return self.last_tag

    def take(self, tag: int, multiple: bool) -> list[Delivery]:
        """Remove the deliveries that an ack, nack or reject names."""
        unacked = self.unacked
        if multiple and tag == 0:
            tag = self.last_tag
        elif tag not in unacked:
            raise AmqpError(Reply.PRECONDITION_FAILED, f"unknown delivery tag {tag}")
        if not multiple:
            if tag == self._lowest_tag:
                self._lowest_tag += 1
            return [unacked.pop(tag)]
        taken: list[Delivery] = []
        if tag - self._lowest_tag > 4 * len(unacked):
            # Single acks have left wide gaps.
            for each in sorted([each for each in unacked if each <= tag]):
                taken.append(unacked.pop(each))
        else:
            for each in range(self._lowest_tag, tag + 1):
                delivery = unacked.get(each)
                if delivery is not None:
                    del unacked[each]
                    taken.append(delivery)
        self._lowest_tag = tag + 1
        return taken

    def put_back(self, deliveries: list[Delivery]) -> None:
        """Undo `take`."""
        for delivery in deliveries:
            self.unacked[delivery.tag] = delivery
            self._lowest_tag = min(self._lowest_tag, delivery.tag)

    def settle(self, deliveries: list[Delivery], outcome: int) -> None:
        if self.channel_prefetch or self._was_full:
            self._was_full = False
            # Before settling, which would schedule the queues that were just served ahead of the others.
            self.wake_all()
        if outcome == ACKED:
            self.counts.acked(len(deliveries))
        woken: ChannelConsumer | None = None
        for delivery in deliveries:
            delivery.inbox.settle(delivery.seq, outcome)
            self.unacked_bytes -= delivery.size
            if outcome == ACKED:
                delivery.queue_counts.acked(1)
            tap = delivery.inbox.queue.tap
            if tap is not None:
                tap.settled(delivery.trace_id, outcome)
            consumer = delivery.consumer
            if consumer is not None:
                consumer.unacked -= 1
                self.counted -= 1
                if consumer is not woken:
                    consumer.wake()
                    woken = consumer

    def requeue_all(self) -> None:
        self.settle(self.take(0, True), REQUEUED)

    def _name_of(self, consumer: ChannelConsumer | None) -> str:
        socket = self.client.socket
        return f"{socket.host}:{socket.port}/{self.channel}/{'basic.get' if consumer is None else consumer.tag}"


@final
class ChannelConsumer(Consumer):
    def __init__(self, deliveries: Deliveries, tag: str, no_ack: bool) -> None:
        super().__init__()
        self.tag = tag
        self.prefetch = deliveries.consumer_prefetch
        self.has_prefetch = self.prefetch > 0
        self.unacked = 0
        self.served_at = 0.0
        self.subscription: Subscription | None = None
        self._feeder: Feeder | None = None
        self._queue_counts = deliveries.counts  # Until `attach`, before which nothing is delivered.
        self._deliveries = deliveries
        self._client = deliveries.client
        self._encoded_tag = encode_shortstr(tag)
        self._no_ack = no_ack

    def attach(self, subscription: Subscription) -> None:
        self.subscription = subscription
        self._feeder = subscription.feeder
        self._queue_counts = subscription.record.engine.counts
        self._deliveries.consumers[self.tag] = self

    def describe(self, subscription: Subscription) -> ConsumerState:
        return ConsumerState(self.tag, subscription, self.prefetch, self._no_ack, self.unacked)

    def wake(self) -> None:
        if self._feeder is not None:
            self._feeder.wake(self)

    def room(self) -> int:
        if self._client.is_muted or self._client.is_congested():
            return 0
        room = MAX_GRANT_MESSAGES
        if not self._no_ack:
            if self._deliveries.must_wait():
                return 0
            if self.prefetch:
                room = self.prefetch - self.unacked
            if self._deliveries.channel_prefetch:
                room = min(room, self._deliveries.channel_prefetch - self._deliveries.counted)
        return max(room, 0)

    def deliver(self, inbox: Inbox, message: Message) -> None:
        deliveries = self._deliveries
        tag = deliveries.record(inbox, message, self, self._no_ack, self._queue_counts)
        if not self._no_ack:
            self.unacked += 1
            deliveries.counted += 1
        self.served_at = self._client.loop.now
        socket = self._client.socket
        write_deliver(socket.out, deliveries.channel, self._encoded_tag, tag, message.redelivered, message.address)
        self._client.write_content(deliveries.channel, message)
        socket.touch()

    def cancelled(self) -> None:
        self._deliveries.consumers.pop(self.tag, None)
        self._deliveries.notify_cancelled(self.tag)


def wake_in_turn(consumers: list[ChannelConsumer]) -> None:
    """For room that they share. The first queue to be woken may take all of it, so the longest unserved go first."""
    if len(consumers) > 1:
        consumers.sort(key=_served_at)
    for consumer in consumers:
        consumer.wake()


def _served_at(consumer: ChannelConsumer) -> float:
    return consumer.served_at
