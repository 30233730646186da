"""An AMQP client with one channel, which holds the broker to the rules that one channel can check by itself."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

import attrs

from qcluster.loop.loop import Loop
from qcluster.loop.pending import Pending
from qcluster.loop.socket import Handler
from qcluster.wire import methods
from qcluster.wire.frames import BODY, HEADER, METHOD, PROTOCOL_HEADER, FrameReader, method_frame, write_content
from qcluster.wire.method import Method
from tests.simulation.clock import Violation

# Loopback, so that guest may log in.
CLIENT_HOST = "127.0.0.1"
AMQP_PORT = 5672
CHANNEL = 1
FRAME_MAX = 131072
CAPABILITIES = {"consumer_cancel_notify": True, "authentication_failure_close": True, "connection.blocked": True}
TRANSIENT, PERSISTENT = b"\x00\x00", b"\x10\x00\x02"


class Closed(Exception):
    """The channel is over. `code` is the broker's reply code, or 0 if it gave none."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(f"{code} {text}")
        self.code = code


@attrs.define(eq=False)
class Publish:
    body: bytes
    # None until the broker answers.
    is_confirmed: bool | None = None
    is_returned: bool = False
    # It is in a transaction that the client has not asked to commit.
    is_withheld: bool = False
    answered_at: float = math.inf


@attrs.frozen(eq=False)
class Delivery:
    at: float
    queue: str
    # Empty for a get.
    consumer: str
    tag: int
    redelivered: bool
    body: bytes
    properties: bytes = b""


@attrs.frozen
class _Consumer:
    queue: str
    prefetch: int
    no_ack: bool


class Client(Handler):
    """Its methods only write. A channel error ends the connection too."""

    def __init__(self, loop: Loop, member: str, is_transactional: bool = False) -> None:
        self.member = member
        self.is_blocked = False
        self._is_transactional = is_transactional
        self.opened: Pending[None] = Pending(loop)
        self.closed: Closed | None = None
        self.deliveries: list[Delivery] = []
        self.on_delivery: Callable[[Delivery], None] = self.deliveries.append
        self.consumers: dict[str, _Consumer] = {}
        self.cancelled_queues: list[str] = []
        self.unacked: dict[int, Delivery] = {}
        self.unconfirmed: dict[int, Publish] = {}
        self.requests: deque[tuple[Method, Pending]] = deque()
        self._loop = loop
        self._reader = FrameReader(FRAME_MAX)
        self._published = self._last_tag = self._prefetch = self._channel_prefetch = 0
        self._content_of: Method | None = None
        self._body = bytearray()
        self._body_bytes = 0
        self._properties = b""
        self._socket = loop.dial(member, AMQP_PORT, self)

    def request(self, method: Method) -> Pending:
        """Resolves to the reply, or for a get to the delivery or None. Fails with `Closed`."""
        reply = Pending(self._loop)
        if self.closed:
            reply.fail(self.closed)
        else:
            self.requests.append((method, reply))
            if isinstance(method, methods.TxCommit):
                for publish in self.unconfirmed.values():
                    publish.is_withheld = False
            self._send(method, 0 if isinstance(method, methods.ConnectionClose) else CHANNEL)
        return reply

    def publish(self, exchange: str, key: str, body: bytes, properties: bytes = PERSISTENT) -> Publish:
        """Mandatory, and to be confirmed or committed."""
        self._published += 1
        publish = self.unconfirmed[self._published] = Publish(body, is_withheld=self._is_transactional)
        if not self.closed:
            self._send(methods.BasicPublish(exchange, key, mandatory=True))
            write_content(self._socket.out, CHANNEL, properties, body, FRAME_MAX)
        return publish

    def ack(self, tag: int, multiple: bool = False) -> list[Delivery]:
        self._send(methods.BasicAck(tag, multiple))
        return self._settle(tag, multiple)

    def nack(self, tag: int, multiple: bool = False, requeue: bool = True) -> list[Delivery]:
        self._send(methods.BasicNack(tag, multiple, requeue))
        return self._settle(tag, multiple)

    def set_reading(self, is_reading: bool) -> None:
        self._socket.set_paused(not is_reading)

    def drop(self) -> None:
        """Close the socket without a word."""
        self._end(0, "dropped by the client")

    def connected(self) -> None:
        self._socket.write(PROTOCOL_HEADER)

    def lost(self, reason: str, refused: bool) -> None:
        self._end(0, reason)

    def received(self, data: bytes) -> None:
        reader = self._reader
        reader.feed(data)
        while not self.closed and reader.advance():
            if reader.kind == METHOD:
                self._on_method(methods.decode_method(reader.payload()))
            elif reader.kind in (HEADER, BODY):
                self._on_content(reader.kind, reader.payload())

    def _send(self, method: Method, channel: int = CHANNEL) -> None:
        if not self.closed:
            self._socket.write(method_frame(channel, method))

    def _end(self, code: int, text: str) -> None:
        if self.closed:
            return
        self.closed = Closed(code, text)
        self._socket.close()
        self.consumers.clear()
        self.unacked.clear()
        self.opened.fail(self.closed)
        while self.requests:
            self.requests.popleft()[1].fail(self.closed)

    def _settle(self, tag: int, multiple: bool) -> list[Delivery]:
        return [self.unacked.pop(each) for each in _covered(self.unacked, tag, multiple)]

    def _on_method(self, method: Method) -> None:
        if self._content_of is not None:
            raise Violation(f"{self.member} sent {method} in the middle of a message")
        if method.HAS_CONTENT:
            self._content_of = method
            return
        match method:
            case methods.BasicAck() | methods.BasicNack():
                self._on_confirm(method)
            case methods.ConnectionStart():
                self._send(methods.ConnectionStartOk({"capabilities": CAPABILITIES}, "PLAIN", b"\0guest\0guest"), 0)
            case methods.ConnectionTune():
                self._send(methods.ConnectionTuneOk(CHANNEL, FRAME_MAX, 0), 0)
                self._send(methods.ConnectionOpen("/"), 0)
            case methods.ConnectionOpenOk():
                self.request(methods.ChannelOpen())
                self.request(methods.TxSelect() if self._is_transactional else methods.ConfirmSelect())
            case methods.ConnectionBlocked() | methods.ConnectionUnblocked():
                self.is_blocked = isinstance(method, methods.ConnectionBlocked)
            case methods.ConnectionClose():
                self._send(methods.ConnectionCloseOk(), 0)
                self._end(method.reply_code, method.reply_text)
            case methods.ChannelClose():
                self._send(methods.ChannelCloseOk())
                self._end(method.reply_code, method.reply_text)
            case methods.BasicCancel():
                self.cancelled_queues.append(self.consumers.pop(method.consumer_tag).queue)
            case _:
                self._on_reply(method)

    def _on_confirm(self, method: methods.BasicAck | methods.BasicNack) -> None:
        if method.delivery_tag not in self.unconfirmed:
            raise Violation(f"{self.member} sent {method}, for a publish that is not open")
        self._answer(
            _covered(self.unconfirmed, method.delivery_tag, method.multiple), isinstance(method, methods.BasicAck)
        )

    def _answer(self, numbers: list[int], is_confirmed: bool) -> None:
        for number in numbers:
            publish = self.unconfirmed.pop(number)
            publish.is_confirmed, publish.answered_at = is_confirmed, self._loop.now

    def _on_reply(self, method: Method) -> None:
        request, reply = self._answered_by(method)
        reply.resolve(None if isinstance(method, methods.BasicGetEmpty) else method)
        match request:
            case methods.ConfirmSelect() | methods.TxSelect():
                self.opened.resolve(None)
            case methods.TxCommit() | methods.TxRollback():
                self._answer(list(self.unconfirmed), isinstance(request, methods.TxCommit))
            case methods.BasicQos(global_=True):
                self._channel_prefetch = request.prefetch_count
            case methods.BasicQos():
                self._prefetch = request.prefetch_count
            case methods.BasicConsume():
                self.consumers[method.consumer_tag] = _Consumer(request.queue, self._prefetch, request.no_ack)
            case methods.BasicCancel():
                self.consumers.pop(request.consumer_tag, None)
            case methods.ConnectionClose() | methods.ChannelClose():
                self._end(0, "closed by the client")

    def _answered_by(self, method: Method) -> tuple[Method, Pending]:
        if not self.requests or not method.NAME.startswith(self.requests[0][0].NAME):
            raise Violation(f"{self.member} sent {method}, which answers nothing")
        return self.requests.popleft()

    def _on_content(self, kind: int, payload: bytes) -> None:
        if kind == HEADER:
            self._body_bytes = int.from_bytes(payload[4:12], "big")
            self._properties = payload[12:]
        else:
            self._body += payload
        if len(self._body) < self._body_bytes:
            return
        method, body = self._content_of, bytes(self._body)
        self._content_of = None
        self._body.clear()
        if isinstance(method, methods.BasicReturn):
            self._on_return(body)
        elif isinstance(method, methods.BasicGetOk):
            request, reply = self._answered_by(method)
            reply.resolve(self._deliver(method, request.queue, "", request.no_ack, body))
        elif consumer := self.consumers.get(method.consumer_tag):
            self._check_prefetch(method.consumer_tag, consumer)
            self._deliver(method, consumer.queue, method.consumer_tag, consumer.no_ack, body)
        else:
            raise Violation(f"{self.member} sent {method}, for a consumer that does not exist")

    def _on_return(self, body: bytes) -> None:
        for publish in self.unconfirmed.values():
            if publish.body == body and not publish.is_returned:
                publish.is_returned = True
                return
        raise Violation(f"{self.member} returned {body[:20]!r}, which is not an open publish")

    def _check_prefetch(self, tag: str, consumer: _Consumer) -> None:
        if consumer.no_ack:
            return
        held = [delivery.consumer for delivery in self.unacked.values() if delivery.consumer]
        if 0 < consumer.prefetch <= held.count(tag) or 0 < self._channel_prefetch <= len(held):
            raise Violation(f"{self.member} exceeded the prefetch of a consumer of {consumer.queue}")

    def _deliver(self, method: Method, queue: str, consumer: str, no_ack: bool, body: bytes) -> Delivery:
        self._last_tag += 1
        if method.delivery_tag != self._last_tag:
            raise Violation(f"{self.member} sent {method} where tag {self._last_tag} was next")
        tag, redelivered = method.delivery_tag, method.redelivered
        delivery = Delivery(self._loop.now, queue, consumer, tag, redelivered, body, self._properties)
        if not no_ack:
            self.unacked[delivery.tag] = delivery
        self.on_delivery(delivery)
        return delivery


def _covered(open_numbers: dict[int, object], number: int, multiple: bool) -> list[int]:
    return [each for each in open_numbers if each <= number] if multiple else [number]
