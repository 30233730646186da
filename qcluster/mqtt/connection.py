"""An open connection: hands each packet to whoever deals with it, and keeps watch on silence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from qcluster.cluster.readiness import Readiness
from qcluster.loop.loop import Timer
from qcluster.loop.socket import Handler
from qcluster.mqtt.inbound import Inbound
from qcluster.mqtt.outbound import Outbound
from qcluster.wire.mqtt import PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, Fields, PacketReader
from qcluster.wire.mqtt_errors import MqttError, Reason
from qcluster.wire.mqtt_properties import IN_ACK, read_properties

if TYPE_CHECKING:
    from qcluster.mqtt.session import ClientSession

# Beyond one message. Deliveries stop far sooner, so only replies that are never read get this far.
MAX_UNSENT_BYTES: Final = 8 << 20


@final
class Connection(Handler):
    def __init__(
        self, session: ClientSession, reader: PacketReader, inbound: Inbound, outbound: Outbound, readiness: Readiness
    ) -> None:
        self._session = session
        self._reader = reader
        self._inbound = inbound
        self._outbound = outbound
        self._stream = outbound.stream
        self._readiness = readiness
        self._heard_at = 0.0
        self._patience_s = 0.0
        self._timer: Timer | None = None
        self._stream.attach(self)
        self._stream.on_release = self._process

    def keep_alive(self, interval_s: int) -> None:
        self._heard_at = self._stream.loop.now
        self._patience_s = 1.5 * interval_s
        if interval_s:
            self._check_silence()

    def received(self, data: bytes) -> None:
        stream = self._stream
        self._reader.feed(data)
        ready = self._readiness.ready()
        if not ready.is_done:
            stream.hold()
            ready.when_done(stream.release)
        if stream.socket.unsent > MAX_UNSENT_BYTES + self._reader.max_packet_bytes:
            self._session.end(MqttError(Reason.QUOTA_EXCEEDED, "the client does not read its replies"))
        self._process()

    def drained(self) -> None:
        self._stream.drained()
        self._outbound.wake()

    def lost(self, reason: str, refused: bool) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._stream.on_release = None
        self._session.lost(reason)

    def _process(self) -> None:
        reader = self._reader
        stream = self._stream
        self._heard_at = stream.loop.now
        has_acks = False
        try:
            while not stream.holds and not stream.is_closed and reader.advance():
                first = reader.first
                if first & 0xF0 == PUBLISH:
                    self._inbound.publish(first, reader.fields)
                elif first in (PUBACK, PUBREC, PUBCOMP, PUBREL):
                    self._on_ack(first, reader.fields)
                    has_acks = True
                else:
                    self._session.on_packet(first, reader.fields)
        except MqttError as error:
            self._session.end(error)
        if has_acks:
            self._outbound.wake()

    def _on_ack(self, first: int, fields: Fields) -> None:
        packet_id = fields.packet_id()
        reason = 0
        if fields.has_more() and self._stream.is_v5:
            reason = fields.byte()
            if fields.has_more():
                read_properties(fields, IN_ACK)
        fields.finish()
        if first == PUBREL:
            self._inbound.release(packet_id)
        else:
            self._outbound.acknowledged(first, packet_id, reason)

    def _check_silence(self) -> None:
        loop = self._stream.loop
        # Silence is not the client's doing while this member does not read, or has just been stalled.
        is_late = self._timer is not None and loop.now - self._timer.when > 0.5
        if self._stream.holds or is_late:
            self._heard_at = loop.now
        left_s = self._heard_at + self._patience_s - loop.now
        if left_s > 0.001:
            self._timer = loop.call_later(left_s, self._check_silence)
        else:
            self._session.end(MqttError(Reason.KEEP_ALIVE_TIMEOUT, f"the client was silent for {self._patience_s:g} s"))
