"""A blocking AMQP connection with one confirming channel, which is all that the sink needs."""

from __future__ import annotations

import socket
from contextlib import suppress
from typing import Final, TypeVar

from qcluster.spark.endpoints import SILENCE_S, Endpoint, Target, Unavailable
from qcluster.spark.errors import PipelineError
from qcluster.wire import methods
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.frames import METHOD, PROTOCOL_HEADER, FrameReader, method_frame
from qcluster.wire.method import Method

M = TypeVar("M", bound=Method)

CHANNEL: Final = 1
FRAME_MAX: Final = 128 << 10
_CLIENT: Final = {
    "product": "qcluster Spark sink",
    "capabilities": {"authentication_failure_close": True, "basic.nack": True, "connection.blocked": True},
}


class Channel:
    def __init__(self, endpoint: Endpoint, target: Target) -> None:
        self.frame_max = FRAME_MAX
        self.published = 0
        self._endpoint = endpoint
        self._patience_s = max(target.retry_s, SILENCE_S)
        self._frames = FrameReader(FRAME_MAX)
        self._blocked_by: str | None = None
        self._socket = socket.create_connection((endpoint.host, endpoint.port), SILENCE_S)
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if endpoint.is_secure:
                self._socket = target.tls().wrap_socket(self._socket, server_hostname=endpoint.host)
            self._open(target.vhost)
        except BaseException:
            self.drop()
            raise

    def send(self, frames: bytes) -> None:
        # In pieces, since the time limit is for a whole call and a large message may be slow without being stuck.
        view = memoryview(frames)
        for at in range(0, len(view), FRAME_MAX):
            self._socket.sendall(view[at : at + FRAME_MAX])

    def receive(self) -> Method:
        while True:
            method = self._next_method()
            if isinstance(method, methods.ConnectionClose | methods.ChannelClose):
                if method.reply_code in (Reply.CONNECTION_FORCED, Reply.INTERNAL_ERROR):
                    raise Unavailable(method.reply_text)
                raise PipelineError(f"{self._endpoint} refused user '{self._endpoint.user}': {method.reply_text}")
            if isinstance(method, methods.ConnectionBlocked):
                self._blocked_by = method.reason
                self._socket.settimeout(self._patience_s)
            elif isinstance(method, methods.ConnectionUnblocked):
                self._blocked_by = None
                self._socket.settimeout(SILENCE_S)
            else:
                return method

    def close(self) -> None:
        # Everything is confirmed by now, so a failure here loses nothing.
        with suppress(OSError, Unavailable, PipelineError):
            self._call(0, methods.ConnectionClose(Reply.SUCCESS), methods.ConnectionCloseOk)
        self.drop()

    def drop(self) -> None:
        self._socket.close()

    def _open(self, vhost: str) -> None:
        self.send(PROTOCOL_HEADER)
        self.receive()
        login = f"\0{self._endpoint.user}\0{self._endpoint.password}".encode(errors="replace")
        tune = self._call(0, methods.ConnectionStartOk(_CLIENT, "PLAIN", login, "en_US"), methods.ConnectionTune)
        self.frame_max = min(tune.frame_max or FRAME_MAX, FRAME_MAX)
        # No heartbeats: while Spark computes the next rows, nothing here runs to send them.
        self.send(method_frame(0, methods.ConnectionTuneOk(CHANNEL, self.frame_max, 0)))
        self._call(0, methods.ConnectionOpen(vhost), methods.ConnectionOpenOk)
        self._call(CHANNEL, methods.ChannelOpen(), methods.ChannelOpenOk)
        self._call(CHANNEL, methods.ConfirmSelect(), methods.ConfirmSelectOk)

    def _call(self, channel: int, request: Method, reply_type: type[M]) -> M:
        self.send(method_frame(channel, request))
        reply = self.receive()
        if not isinstance(reply, reply_type):
            raise Unavailable(f"it answered {request.NAME} with {reply.NAME}")
        return reply

    def _next_method(self) -> Method:
        try:
            while True:
                while self._frames.advance():
                    if self._frames.kind == METHOD:
                        return methods.decode_method(self._frames.payload())
                if not (data := self._socket.recv(FRAME_MAX)):
                    raise Unavailable("it closed the connection")
                self._frames.feed(data)
        except AmqpError:
            raise Unavailable("this is not a member's AMQP port") from None
        except TimeoutError:
            raise Unavailable(
                f"it blocks publishers: {self._blocked_by}" if self._blocked_by else "timed out"
            ) from None
