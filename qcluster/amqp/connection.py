"""An open connection: hands frames to their channels, keeps the heartbeat, and closes in good order."""

from __future__ import annotations

import logging
from typing import Final, final

from qcluster.amqp.channel import Channel
from qcluster.amqp.client import Client
from qcluster.amqp.deliveries import wake_in_turn
from qcluster.amqp.terms import Terms
from qcluster.broker.broker import Broker
from qcluster.broker.clients import ChannelState, Introduction
from qcluster.loop.loop import Timer
from qcluster.loop.pending import Pending, spawn, start
from qcluster.loop.socket import Handler, Socket
from qcluster.wire import methods
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.frames import FRAME_OVERHEAD, HEARTBEAT, HEARTBEAT_FRAME, METHOD, FrameReader, write_frame

log = logging.getLogger(__name__)

CLOSE_TIMEOUT_S: Final = 10.0
# After Close-Ok the client hangs up first. Go's client reports an error if it sees the end of the stream before that.
HANG_UP_S: Final = 1.0
# A beat is half the heartbeat interval, and a client may be silent for two intervals.
MAX_SILENT_BEATS: Final = 4
# From this mean size, frames cost more in copying than in handling.
LARGE_FRAME_BYTES: Final = 4096


@final
class Connection(Handler):
    def __init__(self, broker: Broker, socket: Socket, terms: Terms) -> None:
        session = broker.open_session(terms.user, terms.vhost, self._evict)
        self._broker = broker
        self._socket = socket
        self._client = Client(broker.loop, socket, session, terms, self.fail, self._process)
        self._terms = terms
        # Some clients count only the payload against frame_max, and RabbitMQ lets them.
        self._reader = FrameReader(terms.frame_max + FRAME_OVERHEAD)
        self._channels: dict[int, Channel] = {}
        self._is_ending = False
        self._is_gone = False
        self._awaits_close_ok = False
        self._silent_beats = 0
        self._timer: Timer | None = None
        session.introduce(
            Introduction(
                f"AMQP {terms.dialect.name}",
                socket,
                self._describe_channels,
                terms.properties,
                terms.mechanism,
                terms.heartbeat_s,
                terms.frame_max,
                terms.channel_max,
            )
        )
        if terms.heartbeat_s:
            self._timer = broker.loop.call_later(terms.heartbeat_s / 2, self._beat)

    def received(self, data: bytes) -> None:
        self._silent_beats = 0
        self._reader.feed(data)
        ready: Pending[None] = self._broker.cluster.readiness.ready()
        if not ready.is_done and not self._is_ending:
            self._client.hold()
            ready.when_done(self._client.release)
        self._process()

    def drained(self) -> None:
        self._client.drained()
        wake_in_turn([each for channel in self._channels.values() for each in channel.deliveries.consumers.values()])

    def lost(self, reason: str, refused: bool) -> None:
        if not self._is_ending:
            log.info("%s went away without closing: %s", self._name(), reason)
        self._abandon()

    def _abandon(self) -> None:
        self._client.is_muted = self._is_gone = True
        self._client.drained()
        self._set_timer(None)
        if not self._is_ending:
            self._is_ending = True
            spawn(self._finish())

    def fail(self, error: AmqpError, class_id: int, method_id: int) -> None:
        if self._client.is_muted:
            return
        level = logging.INFO if error.code == Reply.CONNECTION_FORCED else logging.WARNING
        log.log(level, "closing %s: %s", self._name(), error)
        self._is_ending = True
        for channel in list(self._channels.values()):
            spawn(channel.end())
        spawn(self._client.session.close())
        self._client.send(0, methods.ConnectionClose(error.code, error.text, class_id, method_id))
        self._client.is_muted = True
        self._awaits_close_ok = True
        self._set_timer(self._client.loop.call_later(CLOSE_TIMEOUT_S, self._socket.close))

    def _describe_channels(self) -> list[ChannelState]:
        return [channel.describe() for channel in self._channels.values()]

    def _evict(self, error: AmqpError) -> None:
        self.fail(error, 0, 0)

    def _process(self) -> None:
        reader = self._reader
        client = self._client
        buffered, frames = reader.buffered(), 0
        try:
            while not client.holds and not self._is_ending and reader.advance():
                frames += 1
                channel = self._channels.get(reader.channel)
                if channel is not None and reader.kind != HEARTBEAT:
                    channel.on_frame(reader.kind, reader.data, reader.start, reader.end)
                else:
                    self._on_other_frame(reader.channel, reader.kind, reader.payload())
        except AmqpError as error:
            self.fail(error, 0, 0)
            if error.code == Reply.FRAME_ERROR:
                # Where the next frame starts is unknown, so the client's answer could not be read.
                self._socket.close()
                return
        if frames:
            self._socket.has_large_frames = buffered - reader.buffered() >= frames * LARGE_FRAME_BYTES
        if self._is_ending:
            self._await_close_ok()

    def _await_close_ok(self) -> None:
        reader = self._reader
        try:
            while reader.advance():
                if self._awaits_close_ok and reader.channel == 0 and reader.kind == METHOD:
                    method = self._terms.dialect.decode(reader.payload())
                    if isinstance(method, methods.ConnectionClose):
                        write_frame(
                            self._socket.out, METHOD, 0, self._terms.dialect.encode(methods.ConnectionCloseOk())
                        )
                    if isinstance(method, methods.ConnectionClose | methods.ConnectionCloseOk):
                        self._socket.close()
        except AmqpError:
            self._socket.close()

    def _on_other_frame(self, number: int, kind: int, payload: bytes) -> None:
        if kind == HEARTBEAT and payload:
            raise AmqpError(Reply.FRAME_ERROR, "a heartbeat frame has a payload")
        if kind == HEARTBEAT and number == 0:
            return
        if kind != METHOD:
            raise AmqpError(Reply.UNEXPECTED_FRAME, f"expected a method frame on channel {number}, got type {kind}")
        method = self._terms.dialect.decode(payload)
        if number == 0 and isinstance(method, methods.ConnectionClose):
            self._is_ending = True
            spawn(self._finish())
        elif number == 0 and isinstance(method, methods.ConnectionUpdateSecret):
            # Passwords do not run out, so there is nothing to renew.
            self._client.send(0, methods.ConnectionUpdateSecretOk())
        elif number == 0:
            error = AmqpError(Reply.CHANNEL_ERROR, f"unexpected {method.NAME} on channel 0 of an open connection")
            self.fail(error, method.CLASS_ID, method.METHOD_ID)
        elif not isinstance(method, methods.ChannelOpen):
            self.fail(AmqpError(Reply.CHANNEL_ERROR, "expected 'channel.open'"), method.CLASS_ID, method.METHOD_ID)
        elif len(self._channels) >= self._terms.channel_max:
            raise AmqpError(
                Reply.NOT_ALLOWED,
                f"number of channels opened has reached the negotiated channel_max ({self._terms.channel_max})",
            )
        else:
            self._client.session.open_channel()
            self._channels[number] = Channel(self._client, number, self._channel_closed)
            self._client.send(number, methods.ChannelOpenOk())

    def _channel_closed(self, number: int, later: list[tuple[int, bytes]]) -> None:
        del self._channels[number]
        self._client.session.close_channels(1)
        try:
            for kind, payload in later:
                channel = self._channels.get(number)
                if channel is not None:
                    channel.on_frame(kind, payload, 0, len(payload))
                elif not self._client.is_muted:
                    self._on_other_frame(number, kind, payload)
        except AmqpError as error:
            self.fail(error, 0, 0)

    async def _finish(self) -> None:
        """Close-Ok comes last, so a client that reconnects elsewhere finds its queues and messages let go."""
        while self._channels:
            channels = self._channels.copy()
            for finished in [start(self._client.loop, channel.finish()) for channel in channels.values()]:
                await finished
            for number, channel in channels.items():
                if self._channels.get(number) is channel:
                    del self._channels[number]
        await self._client.session.close()
        self._client.send(0, methods.ConnectionCloseOk())
        self._client.is_muted = True
        if not self._is_gone:
            self._set_timer(self._client.loop.call_later(HANG_UP_S, self._socket.close))

    def _beat(self) -> None:
        if not self._client.holds:
            self._silent_beats += 1
        if self._silent_beats > MAX_SILENT_BEATS:
            log.warning(
                "closing %s: missed heartbeats, with an interval of %d s", self._name(), self._terms.heartbeat_s
            )
            self._socket.close()
            self._abandon()
            return
        self._socket.write(HEARTBEAT_FRAME)
        self._timer = self._client.loop.call_later(self._terms.heartbeat_s / 2, self._beat)

    def _set_timer(self, timer: Timer | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = timer

    def _name(self) -> str:
        return f"the connection from {self._socket.host}:{self._socket.port}"
