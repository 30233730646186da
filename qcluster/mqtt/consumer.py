"""Takes messages from one queue for one client, and applies its subscriptions' options to each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from qcluster.mqtt.mapping import PLAIN_QOS_0, PLAIN_QOS_1, Remarks, from_amqp, topic_of
from qcluster.mqtt.outbound import Flight, Outbound
from qcluster.mqtt.topics import Filter, Filters
from qcluster.queues.consumers import Consumer
from qcluster.queues.inbox import MAX_GRANT_MESSAGES, Inbox
from qcluster.queues.settlement import ACKED
from qcluster.wire.message import Message
from qcluster.wire.mqtt import RETAIN

MAX_PLANS: Final = 256
_PLAIN: Final = (from_amqp(PLAIN_QOS_0), from_amqp(PLAIN_QOS_1))


@final
class _Plan:
    """How a topic is sent: once, with the highest QoS and all the identifiers of the subscriptions that match."""

    def __init__(self, topic: bytes, matching: list[Filter]) -> None:
        self.topic = topic
        self.is_wanted = len(matching) > 0
        self.qos = 0
        self.keeps_retain = False
        self.identifiers = b""
        for each in matching:
            self.qos = max(self.qos, each.qos)
            self.keeps_retain = self.keeps_retain or each.keeps_retain
            self.identifiers += each.identifier_property


@final
class QueueConsumer(Consumer):
    def __init__(
        self, outbound: Outbound, filters: Filters, client_id: str, is_shared: bool, on_cancel: Callable[[], object]
    ) -> None:
        super().__init__()
        self.filters = filters
        self.queue_counts = outbound.counts  # Until it is subscribed, before which nothing is delivered.
        self._outbound = outbound
        self._client_id = client_id
        self._is_shared = is_shared
        self._on_cancel = on_cancel
        self._plans: dict[bytes, _Plan] = {}
        self._remarks: Remarks = _PLAIN[0]

    def filters_changed(self) -> None:
        self._plans.clear()

    def room(self) -> int:
        if self._outbound.is_blocked():
            return 0
        return self._outbound.room() if self.filters.acked_count else MAX_GRANT_MESSAGES

    def deliver(self, inbox: Inbox, message: Message) -> None:
        remarks = self._remarks
        if message.properties != remarks.source:
            remarks = self._remarks = _remarks_of(message.properties)
        plan = None if remarks.topic or remarks.publisher else self._plans.get(message.address)
        if plan is None:
            plan = self._plan(message.address, remarks)
        qos = min(plan.qos, remarks.qos)
        flags = qos << 1 | (RETAIN if remarks.retain and plan.keeps_retain else 0)
        properties = remarks.properties + plan.identifiers if plan.identifiers else remarks.properties
        outbound = self._outbound
        flight: Flight | None = None
        if plan.is_wanted and qos:
            flight = Flight(message, plan.topic, flags, properties)
            flight.inbox = inbox
            flight.is_shared = self._is_shared
            flight.queue_counts = self.queue_counts
            is_sent = outbound.launch(flight)
        else:
            is_sent = plan.is_wanted and outbound.write(message, plan.topic, flags, 0, properties)
        if flight is None or not is_sent:
            inbox.settle(message.seq, ACKED)
        if is_sent:
            outbound.counts.delivered(False, qos == 0, message.redelivered)
            self.queue_counts.delivered(False, qos == 0, message.redelivered)
        tap = inbox.queue.tap
        if tap is not None and not is_sent:
            tap.dropped(message, "discarded", False)
        elif tap is not None:
            trace_id = tap.delivered(message, f"mqtt/{self._client_id}", qos == 0)
            if flight is not None:
                flight.trace_id = trace_id

    def cancelled(self) -> None:
        self._on_cancel()

    def _plan(self, address: bytes, remarks: Remarks) -> _Plan:
        topic = topic_of(address, remarks)
        if not topic:
            self._outbound.drops.unfit += 1
            return _Plan(topic, [])
        matching = self.filters.matching(topic)
        if remarks.publisher == self._client_id:
            return _Plan(topic, [each for each in matching if not each.is_no_local])
        plan = _Plan(topic, matching)
        if not remarks.topic:
            if len(self._plans) >= MAX_PLANS:
                self._plans.clear()
            self._plans[address] = plan
        return plan


def _remarks_of(properties: bytes) -> Remarks:
    if properties == PLAIN_QOS_0:
        return _PLAIN[0]
    return _PLAIN[1] if properties == PLAIN_QOS_1 else from_amqp(properties)
