"""One connection's hold on a session: taking it over, subscribing, and leaving it for the next."""

from __future__ import annotations

import logging
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from qcluster.broker.clients import ChannelState, Introduction
from qcluster.loop.pending import Pending, after_batches, sleep, spawn
from qcluster.mqtt import exchanges
from qcluster.mqtt.connection import Connection
from qcluster.mqtt.feeds import Feeds
from qcluster.mqtt.inbound import Inbound
from qcluster.mqtt.outbound import Outbound
from qcluster.mqtt.owners import Claim
from qcluster.mqtt.records import SessionRecord, session_queue
from qcluster.mqtt.stream import Stream
from qcluster.mqtt.terms import Terms, error_of
from qcluster.mqtt.topics import Filter
from qcluster.queues.counts import Counts
from qcluster.wire import mqtt, mqtt_packets
from qcluster.wire.errors import AmqpError
from qcluster.wire.mqtt_errors import MqttError, Reason, malformed, violation

if TYPE_CHECKING:
    from qcluster.mqtt.service import Service

log = logging.getLogger(__name__)

# How long a resumed session keeps packet identifiers for messages that its queue has yet to deliver again.
AWAIT_RESENDS_S = 30.0
# How long a connection that has ended waits to learn whether its last QoS 2 messages were taken.
AWAIT_ANSWERS_S = 5.0
FILTERS_PER_TURN = 100
_QUIET_ENDS = (Reason.SESSION_TAKEN_OVER, Reason.SERVER_SHUTTING_DOWN, Reason.KEEP_ALIVE_TIMEOUT)
_SEND_RETAINED, _SEND_RETAINED_IF_NEW = 0, 1


class ClientSession:
    def __init__(self, service: Service, stream: Stream, reader: mqtt.PacketReader, terms: Terms) -> None:
        """Raises AmqpError if the user may not connect."""
        broker = service.broker
        self._session = session = broker.open_session(terms.user, terms.vhost, self._evict)
        session.rights.variables["client_id"] = terms.client_id
        self._service = service
        self._stream = stream
        self.terms = terms
        self._key = terms.vhost, terms.client_id
        self._will = terms.will
        self._expiry_s = terms.expiry_s
        self._claim: Claim | None = None
        self._is_accepted = self._is_ending = self._is_stale = self._holds_record = self._is_saving = False
        self._busy: Pending[None] | None = None
        counts = Counts(broker.loop, session.counts)
        self._outbound = Outbound(stream, counts, service.drops, terms.window, terms.max_packet_bytes, terms.aliases)
        self.feeds = Feeds(service, session, self._outbound, terms.client_id, self._queue_lost)
        filters = self.feeds.filters
        self._inbound = Inbound(stream, session, counts, service.retained, terms.client_id, filters, self.end)
        self._connection = Connection(self, reader, self._inbound, self._outbound, broker.cluster.readiness)

    def begin(self) -> None:
        self._run(self._take_over())

    def on_packet(self, first: int, fields: mqtt.Fields) -> None:
        """Any that is not part of a message's exchange. Raises MqttError."""
        version = self.terms.version
        if first == mqtt.PINGREQ:
            fields.finish()
            self._stream.write(bytes([mqtt.PINGRESP, 0]))
        elif first == mqtt.SUBSCRIBE:
            packet_id, identifier, wanted = mqtt_packets.read_subscribe(fields, version)
            self._run(self._subscribe(packet_id, [Filter(text, options, identifier) for text, options in wanted]))
        elif first == mqtt.UNSUBSCRIBE:
            packet_id, texts = mqtt_packets.read_unsubscribe(fields, version)
            self._run(self._unsubscribe(packet_id, [Filter(text, 0, 0) for text in texts]))
        elif first == mqtt.DISCONNECT:
            self._disconnect(*mqtt_packets.read_disconnect(fields, version))
        elif first in (mqtt.CONNECT, mqtt.CONNACK, mqtt.SUBACK, mqtt.UNSUBACK, mqtt.PINGRESP, mqtt.AUTH):
            raise violation(f"a client cannot send a packet of type {first >> 4} now")
        else:
            raise malformed(f"no packet starts with {first:#04x}")

    def end(self, error: MqttError | None) -> None:
        if self._is_ending:
            return
        self._is_ending = True
        if error is not None:
            log.log(logging.INFO if error.reason in _QUIET_ENDS else logging.WARNING, "closing %s: %s", self, error)
            farewell = mqtt_packets.disconnect if self._is_accepted else mqtt_packets.refusal
            self._stream.write(farewell(self.terms.version, error, self.terms.max_packet_bytes))
        if self._is_accepted:
            del self._service.clients[self._key]
        self._stream.close()
        spawn(self._finish())

    def lost(self, reason: str) -> None:
        if not self._is_ending:
            log.info("%s went away without closing: %s", self, reason)
        self._stream.is_closed = True
        self.end(None)

    def give_way(self, is_stale: bool) -> None:
        self._is_stale |= is_stale
        self.end(MqttError(Reason.SESSION_TAKEN_OVER, "another connection has this client id"))

    def record_changed(self, record: SessionRecord | None) -> None:
        """After a merge, what the other side wrote about this session may be the later word."""
        if self._is_saving or self._is_ending or not self._holds_record:
            return
        if record is None or (record.left_ms and record.incarnation == self._service.incarnation):
            # Its will has been published, or its queue deleted. A client that connects again says that it is back.
            self._will = None
            error = MqttError(Reason.ADMINISTRATIVE_ACTION, "other members took this client for gone; connect again")
            self._stream.loop.soon(lambda: self.end(error))
        else:
            self._stream.loop.soon(lambda: None if self._is_ending else self._save())

    def __str__(self) -> str:
        socket = self._stream.socket
        return f"the MQTT client {self.terms.client_id[:100]!r} from {socket.host}:{socket.port}"

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        """Later packets, later work and the end of the connection all wait for it."""
        earlier = self._busy
        done = self._busy = Pending[None](self._stream.loop)

        async def run() -> None:
            if earlier is not None:
                await earlier
            try:
                await work
            except AmqpError as error:
                self.end(error_of(error))
            if self._busy is done:
                self._busy = None
            done.resolve(None)
            self._stream.release()

        self._stream.hold()
        spawn(run())

    async def _take_over(self) -> None:
        service, terms, rights = self._service, self.terms, self._session.rights
        queue = session_queue(terms.client_id)
        if terms.expiry_s or service.has_queue(self._key):
            rights.check_configure("queue", queue)
            rights.check_read("queue", queue)
        if terms.will is not None:
            service.check_will(rights, terms.will)
        self._claim = await service.owners.acquire(self._key, self)
        if self._claim is None:
            self.give_way(is_stale=False)
        if self._is_ending:
            return
        record = await service.settle_last_connection(self._key, terms.clean_start)
        is_present = service.has_queue(self._key)
        if record is not None:
            self.feeds.shares = {share[0]: Filter(*share) for share in record.shares}
            exchanges.adopt(self._outbound, record.unfinished)
        if terms.expiry_s and not is_present:
            # First, so that a queue is never left without the record that makes it expire.
            self._holds_record = True
            self._save()
        if is_present or terms.expiry_s:
            await self.feeds.open_durable()
        if self._is_ending:
            return
        if record is not None:
            self._inbound.unreleased = dict.fromkeys(record.unreleased, True)
        self._holds_record = self.feeds.is_durable or self._will is not None
        if self._holds_record:
            self._save()
        if self.feeds.is_durable:
            await service.registers.safe()
        elif self._holds_record:
            await service.broker.cluster.traffic.propagate()
        if not self._is_ending:
            self._accept(is_present)

    def _accept(self, is_present: bool) -> None:
        stream, terms = self._stream, self.terms
        self._is_accepted = True
        self._service.clients[self._key] = self
        stream.write(terms.connack(is_present))
        self._session.introduce(
            Introduction(
                terms.protocol, stream.socket, self._describe, terms.described(), terms.mechanism, terms.keep_alive_s
            )
        )
        self._connection.keep_alive(terms.keep_alive_s)
        exchanges.resume(self._outbound)
        if self._outbound.awaited:
            stream.loop.call_later(AWAIT_RESENDS_S, self._stop_waiting)
        self.feeds.start()

    def _stop_waiting(self) -> None:
        if not self._is_ending:
            exchanges.stop_waiting(self._outbound)

    async def _subscribe(self, packet_id: int, filters: list[Filter]) -> None:
        codes, with_retained = [], []
        for at, wanted in enumerate(filters, 1):
            if at % FILTERS_PER_TURN == 0:
                await sleep(self._stream.loop, 0)
            if self._is_ending:
                return
            handling = wanted.options >> 4
            is_due = handling == _SEND_RETAINED or (handling == _SEND_RETAINED_IF_NEW and not self.feeds.has(wanted))
            try:
                await self.feeds.add(wanted)
            except AmqpError as error:
                log.warning("refused a subscription of %s: %r", self, error.detail)
                codes.append(int(error_of(error).reason))
                continue
            codes.append(wanted.qos)
            if is_due and not wanted.is_shared:
                with_retained.append(wanted)
        await self._save_shares(filters)
        self._stream.write(mqtt_packets.suback(self.terms.version, packet_id, codes))
        for wanted in with_retained:
            self._outbound.extras[wanted.text] = self._service.retained.find(self._key[0], wanted)
        self._outbound.wake()
        self.feeds.start()

    async def _unsubscribe(self, packet_id: int, filters: list[Filter]) -> None:
        codes = []
        for at, unwanted in enumerate(filters, 1):
            if at % FILTERS_PER_TURN == 0:
                await sleep(self._stream.loop, 0)
            self._outbound.extras.pop(unwanted.text, None)
            codes.append(0 if await self.feeds.remove(unwanted.text) else int(Reason.NO_SUBSCRIPTION_EXISTED))
        await self._save_shares(filters)
        await self._service.drop_unused_shares(self._key[0], [each.text for each in filters if each.is_shared])
        self._stream.write(mqtt_packets.unsuback(self.terms.version, packet_id, codes))

    async def _save_shares(self, changed: list[Filter]) -> None:
        if self.feeds.is_durable and any(each.is_shared for each in changed):
            self._save()
            await self._service.registers.safe()

    def _disconnect(self, reason: int, expiry_s: int | None) -> None:
        if expiry_s and not self._expiry_s:
            raise violation("a session that ends with its connection cannot be given an expiry interval")
        if expiry_s is not None:
            self._expiry_s = expiry_s
        if reason == Reason.SUCCESS:
            self._will = None
        self.end(None)

    def _evict(self, error: AmqpError) -> None:
        is_stopping = bool(self._service.broker.standing.refusal)
        self.end(MqttError(Reason.SERVER_SHUTTING_DOWN if is_stopping else Reason.ADMINISTRATIVE_ACTION, error.detail))

    def _queue_lost(self, share: bytes) -> None:
        error = MqttError(Reason.ADMINISTRATIVE_ACTION, "the session's queue was deleted, or may no longer be read")
        self._stream.loop.soon(lambda: self._run(self._rejoin(share)) if share else self.end(error))

    async def _rejoin(self, share: bytes) -> None:
        if not self._is_ending and share in self.feeds.shares:
            await self.feeds.add(self.feeds.shares[share])
            self.feeds.start()

    def _save(self, left_ms: int = 0, notes: list[list[Any]] | None = None) -> None:
        """While it is connected, the record says nothing that would lose a message once it is out of date."""
        if self._is_stale:
            return
        service, is_durable = self._service, self.feeds.is_durable
        if notes is None:
            notes = [] if self._is_accepted else exchanges.take_notes(self._outbound)
        record = SessionRecord(
            self.terms.user,
            service.broker.config.name,
            service.incarnation,
            self._expiry_s,
            left_ms,
            self._will,
            [[each.text, each.options, each.identifier] for each in self.feeds.shares.values() if is_durable],
            [packet_id for packet_id, is_safe in self._inbound.unreleased.items() if is_safe and left_ms],
            notes,
        )
        self._is_saving = True
        service.records.put(self._key, record)
        self._is_saving = False

    async def _finish(self) -> None:
        """It waits for nothing before the record is written, as a member that is stopping gives it only this turn."""
        while self._busy is not None:
            await self._busy
        service, will = self._service, self._will
        if not self._is_accepted or self._is_stale:
            self._will = None
        elif will is not None and not min(will.delay_s, self._expiry_s):
            self._will = None
            service.publish_will(self._key, self.terms.user, will)
        notes = exchanges.take_notes(self._outbound)
        is_kept = self._holds_record and self._expiry_s > 0
        left_ms = self._stream.loop.wall_ms
        if is_kept or (self._holds_record and self.feeds.is_durable):
            self._save(left_ms, notes)
        elif self._holds_record and not self._is_stale:
            service.records.put(self._key, None)
        exchanges.let_go(self._outbound)
        answered = self._inbound_answered() if is_kept and not all(self._inbound.unreleased.values()) else None
        await self.feeds.close()
        if answered is not None:
            await answered
            self._save(left_ms, notes)
        await self._session.close()
        if not is_kept and not self._is_stale:
            if self._holds_record:
                await service.end_session(self._key)
            await service.drop_unused_shares(self._key[0], list(self.feeds.shares))
        if self._claim is not None:
            await after_batches(self._stream.loop)
            service.owners.release(self._claim)

    def _inbound_answered(self) -> Pending[None]:
        answered: Pending[None] = Pending(self._stream.loop)
        self._inbound.on_answered = lambda: answered.resolve(None)
        self._stream.loop.call_later(AWAIT_ANSWERS_S, lambda: answered.resolve(None))
        return answered

    def _describe(self) -> list[ChannelState]:
        outbound = self._outbound
        unacked, unconfirmed = len(outbound.flights), self._inbound.unanswered()
        consumers = self.feeds.describe()
        return [ChannelState(1, outbound.counts, consumers, unacked, unconfirmed, channel_prefetch=outbound.window)]
