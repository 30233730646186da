"""One channel's publishes: checks, routing, returns and confirms."""

from __future__ import annotations

from typing import Final, final

from qcluster.amqp.client import MESSAGE_OVERHEAD_BYTES, Client
from qcluster.amqp.transaction import Transaction
from qcluster.broker import envelope, reply_to
from qcluster.broker.routes import Route
from qcluster.queues.counts import Counts
from qcluster.queues.receipts import Confirms
from qcluster.storage.receipt import Receipt
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.fields import encode_shortstr
from qcluster.wire.frames import write_confirm
from qcluster.wire.message import NO_TTL, Message
from qcluster.wire.methods import BasicPublish, BasicReturn, decode_method
from qcluster.wire.properties import PropertyScan, read_shortstr

_DIRECT_REPLY_TO: Final = encode_shortstr(reply_to.PSEUDO_QUEUE)


@final
class ChannelConfirms(Confirms):
    def __init__(self, client: Client, channel: int, counts: Counts) -> None:
        super().__init__(client.loop)
        self._counts = counts
        self._counted = 0
        self.is_closed = False
        self._client = client
        self._channel = channel

    def answer(self, number: int, multiple: bool, accepted: bool) -> None:
        # Refusals are answered first, and one by one.
        count = self.answered() - self._counted if accepted else 1
        self._counted += count
        if accepted:
            self._counts.confirmed(count)
        if not self.is_closed and not self._client.is_muted:
            write_confirm(self._client.socket.out, self._channel, number, multiple, accepted)
            self._client.socket.touch()


@final
class Publisher:
    def __init__(self, client: Client, channel: int, counts: Counts) -> None:
        self._counts = counts
        self.confirms: ChannelConfirms | None = None
        self.transaction: Transaction | None = None
        # Where direct replies reach this channel, while it consumes them.
        self.reply_address = ""
        self._client = client
        self._channel = channel
        self._vhost = client.session.vhost
        self._routes = client.session.routes
        self._gate = client.session.gate
        self._cache = self._routes.cache(self._vhost, client.session.user)
        self._number = self._routes.number_channel()
        self._scan = PropertyScan(client.session.config.max_table_depth)

    def select_confirms(self) -> None:
        if self.confirms is None:
            self.confirms = ChannelConfirms(self._client, self._channel, self._counts)

    def renew_transaction(self) -> None:
        if self.transaction is not None:
            self._client.uncommitted_bytes -= self.transaction.size
        self.transaction = Transaction()

    def close(self) -> None:
        if self.confirms is not None:
            self.confirms.flush()
            self.confirms.is_closed = True

    def publish(self, method: bytes, properties: bytes, body: bytes) -> None:
        """`method` is the payload of the Basic.Publish frame."""
        scan = self._scan
        scan.scan(properties)
        route = None if scan.has_routing_headers or scan.has_hops else self._cache.get(method)
        ttl_ms = NO_TTL
        if scan.expiration_at:
            ttl_ms = envelope.parse_expiration(read_shortstr(properties, scan.expiration_at))
        if scan.user_id_at:
            self._client.session.check_user_id(read_shortstr(properties, scan.user_id_at))
        at = scan.reply_to_at
        if at and properties[at : at + len(_DIRECT_REPLY_TO)] == _DIRECT_REPLY_TO:
            properties = self._with_reply_address(properties)
        message = Message(b"", properties, body, scan.persistent, scan.priority, ttl_ms)
        if route is None:
            route = self._find_route(method, message)
        message.address = route.address
        is_mandatory = method[len(method) - 1] & 1 != 0
        confirms = self.confirms
        if self.transaction is not None:
            self._charge(self.transaction, message)
            self.transaction.publishes.append((route, message, is_mandatory))
        elif confirms is not None and route.needs_receipt(message):
            receipt = confirms.issue()
            self.send(route, message, is_mandatory, receipt)
            receipt.release(True)
        else:
            self.send(route, message, is_mandatory, None)
            if confirms is not None:
                confirms.accept_next()

    def send(self, route: Route, message: Message, is_mandatory: bool, receipt: Receipt | None) -> None:
        self._counts.published(route.queue_count, is_mandatory)
        # A reply whose requester has gone counts as delivered.
        if is_mandatory and route.is_empty() and (route.exchange or not reply_to.is_address(route.routing_key)):
            returned = BasicReturn(Reply.NO_ROUTE, "NO_ROUTE", route.exchange, route.routing_key)
            self._client.send_with_content(self._channel, returned, message)
        exhausted = route.send(message, receipt, self._number)
        if exhausted is not None:
            self._client.wait_for_credit(exhausted)
        if self._gate.is_closed:
            self._client.wait_at_gate()

    def _charge(self, transaction: Transaction, message: Message) -> None:
        size = message.size() + MESSAGE_OVERHEAD_BYTES
        transaction.size += size
        self._client.uncommitted_bytes += size
        limit: int = self._client.session.config.max_transaction_bytes
        if self._client.uncommitted_bytes > limit:
            why = f"this connection has over {limit} bytes uncommitted (max-transaction-bytes)"
            raise AmqpError(Reply.PRECONDITION_FAILED, why)

    def _with_reply_address(self, properties: bytes) -> bytes:
        if not self.reply_address:
            raise AmqpError(Reply.PRECONDITION_FAILED, "fast reply consumer does not exist")
        return envelope.with_reply_to(properties, self.reply_address)

    def _find_route(self, payload: bytes, message: Message) -> Route:
        method = decode_method(payload)
        assert isinstance(method, BasicPublish)
        if method.immediate:
            raise AmqpError(Reply.NOT_IMPLEMENTED, "immediate=true")
        keys = [method.routing_key]
        if self._scan.has_routing_headers:
            message.properties, notes = envelope.take_extra_keys(message.properties)
            message.notes = notes.encode()
            keys += notes.cc + notes.bcc
        self._client.session.check_publish(method.exchange, keys)
        headers = envelope.read_headers(message.properties) if self._scan.headers_at else {}
        route = self._routes.find(self._vhost, method.exchange, keys, headers)
        if not route.used_headers and len(keys) == 1 and not self._scan.has_hops:
            self._routes.remember(self._cache, payload, route)
        return route
