"""A small AMQP 0-9-1 client without I/O: one connection to an upstream, driven by one coroutine."""

from __future__ import annotations

from typing import TypeVar

from qcluster import __version__
from qcluster.broker.broker import Broker
from qcluster.broker.uris import Uri
from qcluster.federation.forwarder import MESSAGE_CHANNEL, Forwarder
from qcluster.loop.pending import Pending, after_batches, sleep
from qcluster.loop.socket import Handler
from qcluster.wire import methods
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.frames import HEARTBEAT, HEARTBEAT_FRAME, METHOD, PROTOCOL_HEADER, FrameReader, method_frame
from qcluster.wire.method import Method

# For what may be refused, since a refusal closes the channel.
COMMAND_CHANNEL = 2
FRAME_MAX = 131072
# RabbitMQ passes on a content header of any size that it took from a client with a larger frame_max.
MAX_FRAME_BYTES = 1 << 24
# A beat is half the heartbeat interval.
MAX_SILENT_BEATS = 4
CLOSE_TIMEOUT_S = 1.0
SETTLE_POLL_S = 0.005
_CAPABILITIES = ("authentication_failure_close", "basic.nack", "consumer_cancel_notify", "exchange_exchange_bindings")

M = TypeVar("M", bound=Method)


class LinkError(Exception):
    def __init__(self, reason: str, code: int = 0) -> None:
        super().__init__(reason)
        # The upstream's reply code, if it refused something.
        self.code = code

    @property
    def is_forbidden(self) -> bool:
        return self.code in (Reply.ACCESS_REFUSED, Reply.NOT_ALLOWED)


class Connection(Handler):
    """After `interrupt`, every wait raises, so that its coroutine unwinds to `close`."""

    def __init__(self, broker: Broker, uri: Uri) -> None:
        self.uri = uri
        self.loop = broker.loop
        self.cluster_name: str | None = None
        self.forwarder: Forwarder | None = None
        self.socket = broker.loop.dial(uri.host, uri.port, self, uri.tls)
        self._readiness = broker.cluster.readiness
        self._reader = FrameReader(MAX_FRAME_BYTES)
        self._error: LinkError | None = None
        self._is_open = False
        self._channels: set[int] = set()
        self._reply: Pending[Method] = Pending(self.loop)
        self._nudged: Pending[None] = Pending(self.loop)
        self._closed: Pending[None] = Pending(self.loop)
        self._silent_beats = 0
        self._timer = self.loop.call_later(uri.timeout_s, lambda: self._drop(f"no answer in {uri.timeout_s:g} s"))

    async def open(self, name: str) -> None:
        uri = self.uri
        start = await self._expect(methods.ConnectionStart)
        if isinstance(cluster_name := start.server_properties.get("cluster_name"), str):
            self.cluster_name = cluster_name
        properties = {
            "product": "qcluster federation",
            "version": __version__,
            "connection_name": name,
            "capabilities": dict.fromkeys(_CAPABILITIES, True),
        }
        mechanism, response = ("EXTERNAL", "") if uri.is_external else ("PLAIN", f"\0{uri.user}\0{uri.password}")
        if mechanism.encode() not in start.mechanisms.split():
            raise LinkError(f"the upstream does not offer the login mechanism {mechanism}")
        self._write(0, methods.ConnectionStartOk(properties, mechanism, response.encode(), "en_US"))
        tune = await self._expect(methods.ConnectionTune)
        self._write(0, methods.ConnectionTuneOk(COMMAND_CHANNEL, tune.frame_max or FRAME_MAX, uri.heartbeat_s))
        self._write(0, methods.ConnectionOpen(uri.vhost))
        await self._expect(methods.ConnectionOpenOk)
        self._is_open = True
        self._timer.cancel()
        if uri.heartbeat_s:
            self._beat()

    async def call(self, method: Method, reply: type[M], channel: int = COMMAND_CHANNEL) -> M:
        return await self.call_after([], method, reply, channel)

    async def call_after(self, unanswered: list[Method], method: Method, reply: type[M], channel: int) -> M:
        """The reply also vouches for the methods before it, which are sent with `nowait`."""
        if channel not in self._channels:
            self._write(channel, methods.ChannelOpen())
            await self._expect(methods.ChannelOpenOk)
            self._channels.add(channel)
        for each in (*unanswered, method):
            self._write(channel, each)
        return await self._expect(reply)

    async def find(self, passive: Method, reply: type[M]) -> M | None:
        try:
            return await self.call(passive, reply)
        except LinkError as error:
            if error.code != Reply.NOT_FOUND:
                raise
            return None

    async def consume(self, consume: methods.BasicConsume, prefetch: int) -> None:
        await self.call(methods.BasicQos(prefetch_count=prefetch), methods.BasicQosOk, MESSAGE_CHANNEL)
        await self.call(consume, methods.BasicConsumeOk, MESSAGE_CHANNEL)

    async def cancel(self, tag: str) -> None:
        """Returns once every message that was sent has been answered."""
        await self.call(methods.BasicCancel(tag), methods.BasicCancelOk, MESSAGE_CHANNEL)
        while self.forwarder is not None and self.forwarder.unanswered():
            await self.wait(SETTLE_POLL_S)
        if self.forwarder is not None:
            self.forwarder.release_acks()

    async def wait(self, delay_s: float) -> bool:
        """Returns whether a `nudge` ended it early. One that came since the last wait counts."""
        self._check()
        nudged = self._nudged
        timer = self.loop.call_later(delay_s, self.nudge)
        await nudged
        is_early = timer.callback is not None
        timer.cancel()
        self._nudged = Pending(self.loop)
        self._check()
        return is_early

    def nudge(self) -> None:
        self._nudged.resolve(None)

    def interrupt(self, error: LinkError) -> None:
        if self._error is None:
            self._error = error
            self._reply.fail(error)
            self.nudge()

    async def close(self) -> None:
        """Acknowledge what has been taken, if that can soon be done, so that it does not come twice."""
        self.interrupt(LinkError("closed"))
        self._timer.cancel()
        self._timer = self.loop.call_later(CLOSE_TIMEOUT_S, lambda: self._drop("closed"))
        if (forwarder := self.forwarder) is not None:
            forwarder.is_stopped |= forwarder.sends_acks
            while forwarder.unanswered() and not self._closed.is_done:
                await sleep(self.loop, SETTLE_POLL_S)
            await after_batches(self.loop)
            forwarder.release_acks()
        if self._is_open and not self._closed.is_done:
            self.socket.write(method_frame(0, methods.ConnectionClose(Reply.SUCCESS, "the link is stopping")))
            await self._closed
        self._drop("closed")

    def connected(self) -> None:
        self.socket.write(PROTOCOL_HEADER)

    def received(self, data: bytes) -> None:
        self._silent_beats = 0
        self._reader.feed(data)
        ready = self._readiness.ready()
        if not ready.is_done and self.forwarder is not None:
            # After a stall, the link may have moved, and this member's bindings may be out of date.
            self.forwarder.hold()
            ready.when_done(self.forwarder.release)
        self.process()

    def lost(self, reason: str, refused: bool) -> None:
        self._drop(f"the connection was lost: {reason}" if self._is_open else f"cannot connect: {reason}")

    def process(self) -> None:
        reader = self._reader
        try:
            while not self._closed.is_done and (self.forwarder.advance(reader) if self.forwarder else reader.advance()):
                if reader.kind == METHOD:
                    self._on_method(reader.channel, methods.decode_method(reader.payload()))
                elif reader.kind != HEARTBEAT:
                    raise AmqpError(Reply.UNEXPECTED_FRAME, "the upstream sent content that nothing asked for")
        except AmqpError as error:
            if self.forwarder is None or error.closes_connection:
                self._drop(f"the upstream does not speak AMQP 0-9-1 here: {error.detail}")
            else:
                # This cluster cannot take a message. What it took before is still acknowledged.
                self.forwarder.is_stopped = True
                self.interrupt(LinkError(str(error)))

    def _on_method(self, channel: int, method: Method) -> None:
        match method:
            case methods.ConnectionClose():
                self.socket.write(method_frame(0, methods.ConnectionCloseOk()))
                self.interrupt(_refusal(method))
                self._drop("closed")
            case methods.ConnectionCloseOk():
                self._drop("closed")
            case methods.ChannelClose():
                self.socket.write(method_frame(channel, methods.ChannelCloseOk()))
                self._channels.discard(channel)
                if channel == MESSAGE_CHANNEL:
                    # An acknowledgement on the closed channel would be an error.
                    self.interrupt(_refusal(method))
                    self._drop("closed")
                self._reply.fail(_refusal(method))
            case methods.BasicCancel():
                self.interrupt(LinkError("the upstream cancelled the link's consumer; its queue may have been deleted"))
            case methods.ConnectionBlocked() | methods.ConnectionUnblocked():
                pass  # A link publishes nothing there.
            case _:
                self._reply.resolve(method)

    async def _expect(self, kind: type[M]) -> M:
        try:
            reply = await self._reply
        finally:
            self._reply = Pending(self.loop)
            if self._error is not None:
                self._reply.fail(self._error)
        self._check()
        if not isinstance(reply, kind):
            raise LinkError(f"the upstream sent {reply.NAME} in place of {kind.NAME}")
        return reply

    def _write(self, channel: int, method: Method) -> None:
        self._check()
        self.socket.write(method_frame(channel, method))

    def _check(self) -> None:
        if self._error is not None:
            raise LinkError(str(self._error), self._error.code)

    def _drop(self, reason: str) -> None:
        self.interrupt(LinkError(reason))
        self._timer.cancel()
        self._closed.resolve(None)
        self.socket.close()

    def _beat(self) -> None:
        if not self.socket.paused:
            self._silent_beats += 1
        if self._silent_beats > MAX_SILENT_BEATS:
            self._drop(f"the upstream missed heartbeats, with an interval of {self.uri.heartbeat_s} s")
            return
        self.socket.write(HEARTBEAT_FRAME)
        self._timer = self.loop.call_later(self.uri.heartbeat_s / 2, self._beat)


def _refusal(close: methods.ConnectionClose | methods.ChannelClose) -> LinkError:
    return LinkError(f"the upstream says: {close.reply_text}", close.reply_code)
