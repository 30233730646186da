"""One channel's publishes: routing, returns and confirms."""

from __future__ import annotations

from typing import final

from qcluster.amqp.client import Client
from qcluster.broker.routes import Route
from qcluster.queues.receipts import Confirms
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.frames import write_confirm
from qcluster.wire.message import NO_TTL, Message
from qcluster.wire.methods import BasicPublish, BasicReturn, decode_method
from qcluster.wire.properties import PropertyScan, split_properties
from qcluster.wire.tables import Table, decode_table


@final
class ChannelConfirms(Confirms):
    def __init__(self, client: Client, channel: int) -> None:
        super().__init__(client.loop)
        self.is_closed = False
        self._client = client
        self._channel = channel

    def answer(self, number: int, multiple: bool, accepted: bool) -> None:
        if not self.is_closed and not self._client.is_muted:
            write_confirm(self._client.socket.out, self._channel, number, multiple, accepted)
            self._client.socket.touch()


@final
class Publisher:
    def __init__(self, client: Client, channel: int) -> None:
        self.confirms: ChannelConfirms | None = None
        self._client = client
        self._channel = channel
        self._vhost = client.session.vhost
        self._routes = client.session.routes
        self._cache = self._routes.cache(self._vhost)
        self._scan = PropertyScan()

    def select_confirms(self) -> None:
        if self.confirms is None:
            self.confirms = ChannelConfirms(self._client, self._channel)

    def close(self) -> None:
        if self.confirms is not None:
            self.confirms.flush()
            self.confirms.is_closed = True

    def publish(self, method: bytes, properties: bytes, body: bytes) -> None:
        """`method` is the payload of the Basic.Publish frame."""
        scan = self._scan
        scan.scan(properties)
        route = self._cache.get(method)
        if route is None:
            route = self._find_route(method, properties)
        message = Message(route.address, properties, body, scan.persistent, scan.priority, NO_TTL)
        if route.is_empty() and method[len(method) - 1] & 1:
            returned = BasicReturn(Reply.NO_ROUTE, "NO_ROUTE", route.exchange, route.routing_key)
            self._client.send_with_content(self._channel, returned, message)
        confirms = self.confirms
        if confirms is not None and route.needs_receipt(message):
            receipt = confirms.issue()
            exhausted = route.send(message, receipt)
            receipt.release(True)
        else:
            exhausted = route.send(message, None)
            if confirms is not None:
                confirms.accept_next()
        if exhausted is not None:
            self._client.hold()
            exhausted.when_credited(self._client.release)

    def _find_route(self, payload: bytes, properties: bytes) -> Route:
        method = decode_method(payload)
        assert isinstance(method, BasicPublish)
        if method.immediate:
            raise AmqpError(Reply.NOT_IMPLEMENTED, "immediate=true")
        self._routes.check_publishable(self._vhost, method.exchange)
        headers: Table = decode_table(split_properties(properties)["headers"]) if self._scan.headers_at else {}
        route = self._routes.find(self._vhost, method.exchange, [method.routing_key], headers)
        if not route.used_headers:
            self._routes.remember(self._vhost, payload, route)
        return route
