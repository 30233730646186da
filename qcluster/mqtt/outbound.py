"""Messages on their way to one client: its window, packet identifiers, and the QoS 1 and 2 exchanges."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Final, final

from qcluster.mqtt.stream import Stream
from qcluster.queues.consumers import Consumer
from qcluster.queues.counts import Counts
from qcluster.queues.feeder import Feeder
from qcluster.queues.inbox import Inbox
from qcluster.queues.limits import Drops
from qcluster.queues.settlement import ACKED
from qcluster.wire import mqtt_properties as props
from qcluster.wire.message import NO_TTL, Message
from qcluster.wire.mqtt import (
    DUP,
    MAX_PACKET_ID,
    PUBCOMP,
    PUBREC,
    PUBREL,
    publish_length,
    varint_size,
    write_ack,
    write_publish,
)
from qcluster.wire.mqtt_errors import Reason, violation

MAX_WINDOW: Final = 1024
MAX_WINDOW_BYTES: Final = 16 << 20
MAX_ALIASES: Final = 64
_ALIAS_PROPERTY_BYTES: Final = 3
_FAILED: Final = int(Reason.UNSPECIFIED_ERROR)


@final
class Flight:
    """One PUBLISH. Those that are not from a queue have no inbox."""

    def __init__(self, message: Message, topic: bytes, flags: int, properties: bytes) -> None:
        self.message = message
        self.topic = topic
        self.flags = flags
        # But for the expiry interval and the alias.
        self.properties = properties
        self.packet_id = 0
        self.is_released = False
        self.is_shared = False
        self.inbox: Inbox | None = None
        self.queue_counts: Counts | None = None
        self.trace_id = ""

    def qos(self) -> int:
        return self.flags >> 1 & 3

    def fingerprint(self) -> bytes:
        """The same wherever the queue delivers it again. Two messages that share one can stand for each other."""
        digest = hashlib.blake2b(self.topic + bytes([0, self.qos()]), digest_size=16)
        digest.update(self.message.body)
        return digest.digest()

    def settle(self, outcome: int) -> None:
        inbox = self.inbox
        if inbox is not None:
            inbox.settle(self.message.seq, outcome)
            if outcome == ACKED and self.queue_counts is not None:
                self.queue_counts.acked(1)
            if inbox.queue.tap is not None:
                inbox.queue.tap.settled(self.trace_id, outcome)


@final
class Outbound:
    def __init__(
        self, stream: Stream, counts: Counts, drops: Drops, window: int, max_packet_bytes: int, aliases: int
    ) -> None:
        self.stream = stream
        self.counts = counts
        self.drops = drops
        self.window = min(window, MAX_WINDOW)
        self.flights: dict[int, Flight] = {}
        self.feeders: dict[Consumer, Feeder] = {}
        # What an earlier connection left unfinished: whole, or as fingerprints of messages in the queue.
        self.resends: list[Flight] = []
        self.awaited: dict[bytes, list[int]] = {}
        # Their packet identifiers, with the QoS of each.
        self.reserved: dict[int, int] = {}
        # Retained messages, by the filter that found them. None in place of one asks for a pause.
        self.extras: dict[bytes, Iterator[Flight | None]] = {}
        self._max_packet_bytes = max_packet_bytes
        self._max_aliases = min(aliases, MAX_ALIASES)
        self._aliases: dict[bytes, bytes] = {}
        self._flight_bytes = 0
        # After a member's death, the client may still hold identifiers that nobody else remembers.
        self._last_id = stream.loop.random.randrange(MAX_PACKET_ID)
        self._is_pausing = False

    def is_blocked(self) -> bool:
        return self.stream.is_closed or self.stream.is_congested()

    def room(self) -> int:
        return 0 if self._flight_bytes >= MAX_WINDOW_BYTES else max(self.window - len(self.flights), 0)

    def wake(self) -> None:
        if self.resends or self.extras:
            self._send_extras()
        for consumer, feeder in self.feeders.items():
            feeder.wake(consumer)
        if len(self.feeders) > 1:
            # The first to be woken may take all the room, so they take turns at being first.
            first = next(iter(self.feeders))
            self.feeders[first] = self.feeders.pop(first)

    def launch(self, flight: Flight) -> bool:
        """Send at QoS 1 or 2. Returns False if the packet is too large for the client."""
        if not flight.packet_id and self.awaited and flight.message.redelivered and not flight.is_shared:
            self._recognise(flight)
        if flight.packet_id:
            flight.flags |= DUP
            self.reserved.pop(flight.packet_id, None)
        else:
            flight.packet_id = self._next_id()
        if not self.write(flight.message, flight.topic, flight.flags, flight.packet_id, flight.properties):
            return False
        self.flights[flight.packet_id] = flight
        self._flight_bytes += len(flight.message.body)
        return True

    def write(self, message: Message, topic: bytes, flags: int, packet_id: int, properties: bytes) -> bool:
        stream = self.stream
        if not stream.is_v5:
            if self._is_too_large(publish_length(topic, packet_id, None, message.body)):
                return False
            write_publish(stream.out(), flags, topic, packet_id, None, message.body)
            return True
        if message.ttl_ms != NO_TTL:
            waited_ms = max(stream.loop.wall_ms - message.arrived_ms, 0)
            properties += props.encode_number(props.MESSAGE_EXPIRY, max(message.ttl_ms - waited_ms + 999, 0) // 1000)
        length = publish_length(topic, packet_id, properties, message.body)
        if self._is_too_large(length):
            return False
        # The alias can lengthen two length fields too.
        if self._max_aliases and length + _ALIAS_PROPERTY_BYTES + 6 <= self._max_packet_bytes:
            alias = self._aliases.get(topic)
            if alias is not None:
                topic = b""
            elif len(self._aliases) < self._max_aliases:
                alias = self._aliases[topic] = props.encode_number(props.TOPIC_ALIAS, len(self._aliases) + 1)
            if alias is not None:
                properties += alias
        write_publish(stream.out(), flags, topic, packet_id, properties, message.body)
        return True

    def keep_released(self, packet_id: int) -> None:
        """For a QoS 2 exchange whose message the client has."""
        flight = self.flights[packet_id] = Flight(Message(b"", b"", b"", False, 0, NO_TTL), b"", 2 << 1, b"")
        flight.packet_id = packet_id
        flight.is_released = True

    def send_release(self, packet_id: int) -> None:
        if not self.stream.is_closed:
            write_ack(self.stream.out(), PUBREL, packet_id, 0)

    def acknowledged(self, first: int, packet_id: int, reason: int) -> None:
        """PUBACK, PUBREC or PUBCOMP. A message leaves its queue only at the end, so a death cannot lose it."""
        flight = self.flights.get(packet_id)
        if flight is None:
            # A reserved one is answered again when its message has been sent again.
            if first == PUBREC and reason < _FAILED and packet_id not in self.reserved:
                unknown = int(Reason.PACKET_IDENTIFIER_NOT_FOUND) if self.stream.is_v5 else 0
                write_ack(self.stream.out(), PUBREL, packet_id, unknown)
            return
        if (flight.qos() == 2) != (first in (PUBREC, PUBCOMP)) or (first == PUBCOMP and not flight.is_released):
            raise violation(f"the wrong kind of acknowledgement for packet {packet_id}")
        if first == PUBREC and reason < _FAILED:
            flight.is_released = True
            write_ack(self.stream.out(), PUBREL, packet_id, 0)
            return
        del self.flights[packet_id]
        self._flight_bytes -= len(flight.message.body)
        self.counts.acked(1)
        flight.settle(ACKED)

    def _is_too_large(self, length: int) -> bool:
        if 1 + varint_size(length) + length <= self._max_packet_bytes:
            return False
        self.drops.unfit += 1
        return True

    def _recognise(self, flight: Flight) -> None:
        fingerprint = flight.fingerprint()
        packet_ids = self.awaited.get(fingerprint)
        if packet_ids is not None:
            flight.packet_id = packet_ids.pop(0)
            if not packet_ids:
                del self.awaited[fingerprint]

    def _next_id(self) -> int:
        while True:
            self._last_id = self._last_id % MAX_PACKET_ID + 1
            if self._last_id not in self.flights and (not self.reserved or self._last_id not in self.reserved):
                return self._last_id

    def _send_extras(self) -> None:
        while (self.resends or self.extras) and self.room() and not self.is_blocked() and not self._is_pausing:
            try:
                flight = self.resends.pop(0) if self.resends else next(next(iter(self.extras.values())))
            except StopIteration:
                del self.extras[next(iter(self.extras))]
                continue
            if flight is None:
                self._is_pausing = True
                self.stream.loop.call_later(0, self._end_pause)
                return
            qos = flight.qos()
            if (
                self.launch(flight)
                if qos
                else self.write(flight.message, flight.topic, flight.flags, 0, flight.properties)
            ):
                self.counts.delivered(False, qos == 0, flight.flags & DUP != 0)

    def _end_pause(self) -> None:
        self._is_pausing = False
        self.wake()
