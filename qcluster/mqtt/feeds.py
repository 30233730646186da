"""The queues that feed one client: its session's own, and one for each shared subscription."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from qcluster.broker.broker import Broker
from qcluster.broker.clients import ConsumerState
from qcluster.broker.queue_options import CLASSIC, QUORUM
from qcluster.broker.session import Session
from qcluster.broker.subscriptions import Subscription
from qcluster.mqtt.consumer import QueueConsumer
from qcluster.mqtt.outbound import Outbound
from qcluster.mqtt.records import session_queue, share_queue
from qcluster.mqtt.topics import EXCHANGE, Filter, Filters
from qcluster.topology.entities import QueueSpec, VirtualHost
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.methods import BasicConsume, QueueBind, QueueDeclare, QueueUnbind
from qcluster.wire.mqtt_errors import MqttError
from qcluster.wire.tables import Table, decode_table

if TYPE_CHECKING:
    from qcluster.mqtt.service import Service

_OWN = b""
# The last member of a group may delete its queue just as another comes.
JOIN_ATTEMPTS = 3


class Feeds:
    """Its coroutines run one at a time, and raise AmqpError."""

    def __init__(
        self, service: Service, session: Session, outbound: Outbound, client_id: str, on_lost: Callable[[bytes], None]
    ) -> None:
        self.filters = Filters()
        self.shares: dict[bytes, Filter] = {}
        self.is_durable = False
        self._service = service
        self._broker = service.broker
        self._session = session
        self._outbound = outbound
        self._client_id = client_id
        # Takes the text of the shared subscription whose queue is gone, or nothing for the session's own.
        self._on_lost = on_lost
        self.queue = ""
        self._consuming: dict[bytes, tuple[QueueConsumer, Subscription]] = {}

    async def open_durable(self) -> None:
        """Find or make the session's queue, and take up its subscriptions. Deliveries wait for `start`."""
        self.is_durable, self.queue = True, session_queue(self._client_id)
        await self._declare_durable(self.queue)
        await self._consume(_OWN, self.queue, self.filters)
        for found in stored_filters(self._broker, self._session.vhost, self.queue):
            try:
                await self._replace(found)
            except AmqpError:
                await self._unbind(found)
        for text, shared in list(self.shares.items()):
            try:
                await self._join(shared)
            except AmqpError as error:
                if error.code != Reply.ACCESS_REFUSED:
                    raise
                del self.shares[text]

    def start(self) -> None:
        for consumer, subscription in list(self._consuming.values()):
            if subscription.is_ended:
                consumer.cancelled()
            elif not subscription.is_started:
                subscription.start()

    def has(self, wanted: Filter) -> bool:
        return wanted.text in (self.shares if wanted.is_shared else self.filters.by_text)

    async def add(self, wanted: Filter) -> None:
        if wanted.is_shared:
            await self._join(wanted)
            return
        if _OWN not in self._consuming:
            await self._open_private()
        await self._replace(wanted)

    async def remove(self, text: bytes) -> bool:
        if self.shares.pop(text, None) is not None:
            await self._stop([text])
        elif found := self.filters.by_text.get(text):
            self._set_filter(text, None)
            await self._unbind(found)
        else:
            return False
        return True

    async def close(self) -> None:
        """Returns once the holders have what was given back."""
        await self._stop(list(self._consuming))

    def describe(self) -> list[ConsumerState]:
        flights = self._outbound.flights.values()
        return [
            ConsumerState(
                text.decode() or "mqtt",
                subscription,
                self._outbound.window,
                not consumer.filters.acked_count,
                sum(flight.queue_counts is consumer.queue_counts for flight in flights),
            )
            for text, (consumer, subscription) in self._consuming.items()
            if not subscription.is_ended
        ]

    async def _replace(self, wanted: Filter) -> None:
        self._session.rights.check_change(self._bind(wanted))
        old = self.filters.by_text.get(wanted.text)
        # First, because messages can come before every member has answered.
        self._set_filter(wanted.text, wanted)
        try:
            await self._session.bind_queue(self._bind(wanted))
        except AmqpError:
            self._set_filter(wanted.text, old)
            raise
        if old is not None and _arguments(old) != _arguments(wanted):
            await self._unbind(old)

    def _set_filter(self, text: bytes, new: Filter | None) -> None:
        if new is None:
            self.filters.remove(text)
        else:
            self.filters.put(new)
        self._consuming[_OWN][0].filters_changed()

    def _bind(self, wanted: Filter) -> QueueBind:
        return QueueBind(self.queue, EXCHANGE, wanted.binding_key(), arguments=_arguments(wanted))

    async def _unbind(self, old: Filter) -> None:
        """A client may always give up a subscription, whatever its permissions have become."""
        unbind = QueueUnbind(self.queue, EXCHANGE, old.binding_key(), _arguments(old))
        if self.is_durable:
            await self._broker.cluster.requests.submit(self._session.vhost, unbind)
        else:
            # If it stays, deliveries no longer pass its filter, and it goes with the connection.
            with suppress(AmqpError):
                await self._session.unbind_queue(unbind)

    async def _open_private(self) -> None:
        if not self.queue:
            name = f"{session_queue(self._client_id)}-{self._broker.loop.random.getrandbits(40):010x}"
            await self._session.declare_unique_queue(QueueDeclare(name, exclusive=True, arguments=self._limits()))
            self.queue = name
        await self._consume(_OWN, self.queue, self.filters)

    async def _declare_durable(self, name: str) -> None:
        vhost, topology = self._session.vhost, self._broker.topology
        if self._broker.catalog.named(vhost, name) is None:
            host = topology.get(VirtualHost, vhost)
            kind = QUORUM if host is not None and host.default_queue_type == QUORUM else CLASSIC
            for matched_as in (CLASSIC, QUORUM):
                kind = topology.policies.for_queue(vhost, name, matched_as).definition.get("mqtt-queue-type", kind)
            arguments = self._limits() | {"x-queue-type": kind}
            await self._session.declare_queue(QueueDeclare(name, durable=True, nowait=True, arguments=arguments))

    def _limits(self) -> Table:
        config = self._broker.config
        return {"x-max-length": config.mqtt_max_queued, "x-max-length-bytes": config.mqtt_max_queued_bytes}

    async def _join(self, wanted: Filter) -> None:
        name = share_queue(wanted.text)
        bind = QueueBind(name, EXCHANGE, wanted.binding_key())
        self._session.rights.check_change(bind)
        for attempts_left in reversed(range(JOIN_ATTEMPTS)):
            try:
                if wanted.text not in self._consuming or self._consuming[wanted.text][1].is_ended:
                    await self._stop([wanted.text])
                    await self._declare_durable(name)
                    await self._consume(wanted.text, name, Filters())
                await self._session.bind_queue(bind)
                break
            except AmqpError as error:
                await self._stop([wanted.text])
                if error.code != Reply.NOT_FOUND or not attempts_left:
                    await self._service.drop_unused_shares(self._session.vhost, [wanted.text])
                    raise
        consumer = self._consuming[wanted.text][0]
        consumer.filters.put(wanted)
        consumer.filters_changed()
        self.shares[wanted.text] = wanted

    async def _consume(self, text: bytes, queue: str, filters: Filters) -> None:
        consumer = QueueConsumer(self._outbound, filters, self._client_id, text != _OWN, partial(self._on_lost, text))
        subscription = self._session.subscribe(BasicConsume(queue), consumer)
        consumer.queue_counts = subscription.record.engine.counts
        self._consuming[text] = consumer, subscription
        self._outbound.feeders[consumer] = subscription.feeder
        await self._session.establish(subscription)

    async def _stop(self, texts: list[bytes]) -> None:
        stopped = [self._consuming.pop(text) for text in texts if text in self._consuming]
        for consumer, _ in stopped:
            del self._outbound.feeders[consumer]
        await self._session.unsubscribe([subscription for _, subscription in stopped])


def stored_filters(broker: Broker, vhost: str, queue: str) -> list[Filter]:
    bindings = broker.topology.router.bindings_to((QueueSpec.KIND, vhost, queue))
    found = [_filter_of(decode_table(binding.arguments)) for binding in bindings if binding.source == EXCHANGE]
    return [each for each in found if each is not None]


def _arguments(wanted: Filter) -> Table:
    # Retain Handling matters only at the moment of subscribing.
    return {
        "x-mqtt-filter": wanted.text.decode(),
        "x-mqtt-options": wanted.options & 0x0F,
        "x-mqtt-id": wanted.identifier,
    }


def _filter_of(arguments: dict[str, Any]) -> Filter | None:
    """An AMQP client can bind the queue too, with any arguments."""
    match arguments:
        case {"x-mqtt-filter": str(text), "x-mqtt-options": int(options), "x-mqtt-id": int(identifier)}:
            with suppress(MqttError, UnicodeError):
                if options & 3 < 3 and 0 <= identifier < 1 << 28:
                    found = Filter(text.encode(), int(options), int(identifier))
                    return None if found.is_shared else found
    return None
