"""Bindings. As in RabbitMQ, each queue is also shown as bound to the default exchange."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Awaitable, Iterable, Iterator
from functools import partial
from http import HTTPStatus
from urllib.parse import quote

from qcluster.admin.resources import read_binding, show_binding
from qcluster.broker.broker import Broker
from qcluster.broker.catalog import QueueRecord
from qcluster.broker.rules import binding_of
from qcluster.http.access import Access
from qcluster.http.listing import Row, lazy_listing, select_columns
from qcluster.http.messages import NO_CONTENT, Request, Response, json_response, not_found
from qcluster.http.resources.exchanges import exchanges_in_scope, require_exchange
from qcluster.http.resources.queues import queues_in_scope, require_queue
from qcluster.http.router import Route
from qcluster.http.sessions import Acting, exchange_in_path
from qcluster.topology.entities import NO_ARGUMENTS, Binding
from qcluster.wire.methods import ExchangeUnbind, QueueBind, QueueUnbind
from qcluster.wire.tables import decode_table
from qcluster.wire.text import encode_text


def list_all(broker: Broker, request: Request) -> Awaitable[Response]:
    def find() -> Iterator[Binding]:
        for record in queues_in_scope(broker, request):
            yield from _to_queue(broker, record)
        for exchange in exchanges_in_scope(broker, request):
            yield from broker.topology.router.bindings_to(exchange.key)

    return _listing(broker, request, find())


def list_of_queue(broker: Broker, request: Request) -> Awaitable[Response]:
    return _listing(broker, request, _to_queue(broker, require_queue(broker, request)))


def list_from_exchange(broker: Broker, request: Request) -> Awaitable[Response]:
    exchange = require_exchange(broker, request)
    if not exchange.name:
        return _listing(broker, request, map(_implicit, queues_in_scope(broker, request)))
    return _listing(broker, request, broker.topology.router.bindings_from(exchange.key))


def list_to_exchange(broker: Broker, request: Request) -> Awaitable[Response]:
    return _listing(broker, request, broker.topology.router.bindings_to(require_exchange(broker, request).key))


def list_between(kind: str, broker: Broker, request: Request) -> Awaitable[Response]:
    return _listing(broker, request, _between(kind, broker, request))


def show(kind: str, broker: Broker, request: Request) -> Response:
    return json_response(select_columns(request, _row(_require(kind, broker, request))))


async def create(kind: str, broker: Broker, request: Request) -> Response:
    source = exchange_in_path(request, "source")
    destination = request.parameters["destination"] if kind == "queue" else exchange_in_path(request, "destination")
    async with Acting(broker, request) as session:
        bind = read_binding(request.fields().with_values(source=source, destination=destination, destination_type=kind))
        await (session.bind_queue(bind) if isinstance(bind, QueueBind) else session.change(bind))
    key = properties_key(binding_of(session.vhost, bind))
    path = "/".join(quote(part, safe="") for part in (session.vhost, "e", source, kind[0], destination, key))
    return Response(HTTPStatus.CREATED, headers=(("Location", f"/api/bindings/{path}"),))


async def delete(kind: str, broker: Broker, request: Request) -> Response:
    async with Acting(broker, request) as session:
        binding = _require(kind, broker, request)
        ends, arguments = (binding.destination, binding.source, binding.routing_key), decode_table(binding.arguments)
        if binding.to_exchange:
            await session.change(ExchangeUnbind(*ends, arguments=arguments))
        else:
            await session.unbind_queue(QueueUnbind(*ends, arguments=arguments))
    return NO_CONTENT


def properties_key(binding: Binding) -> str:
    """Tells the bindings between two ends apart: the routing key, then `~` and a hash if there are arguments."""
    key = quote(encode_text(binding.routing_key), safe="").replace("~", "%7E")
    if binding.arguments == NO_ARGUMENTS:
        return key or "~"
    return f"{key}~{base64.urlsafe_b64encode(hashlib.sha256(binding.arguments).digest()[:9]).decode()}"


def _require(kind: str, broker: Broker, request: Request) -> Binding:
    key, bindings = request.parameters["key"], _between(kind, broker, request)
    found = [binding for binding in bindings if properties_key(binding) == key]
    # Some tools send the routing key itself.
    found += [binding for binding in bindings if (binding.routing_key, binding.arguments) == (key, NO_ARGUMENTS)]
    if not found:
        raise not_found(f"no binding with the properties_key {key!r} between these two")
    return found[0]


def _between(kind: str, broker: Broker, request: Request) -> list[Binding]:
    source = require_exchange(broker, request, "source").name
    if kind == "queue":
        bindings = _to_queue(broker, require_queue(broker, request, "destination"))
    else:
        bindings = broker.topology.router.bindings_to(require_exchange(broker, request, "destination").key)
    return [binding for binding in bindings if binding.source == source]


def _to_queue(broker: Broker, record: QueueRecord) -> list[Binding]:
    return [_implicit(record), *broker.topology.router.bindings_to(record.key)]


def _implicit(record: QueueRecord) -> Binding:
    return Binding(record.spec.vhost, "", record.spec.name, record.spec.name)


def _row(binding: Binding) -> Row:
    return show_binding(binding) | {"properties_key": properties_key(binding)}


def _listing(broker: Broker, request: Request, bindings: Iterable[Binding]) -> Awaitable[Response]:
    return lazy_listing(broker.loop, request, bindings, lambda binding: binding.destination, _row)


def _routes_to(kind: str) -> tuple[Route, ...]:
    path = f"/api/bindings/{{vhost}}/e/{{source}}/{kind[0]}/{{destination}}"
    return (
        Route("GET", path, Access.MANAGEMENT, partial(list_between, kind)),
        Route("POST", path, Access.MANAGEMENT, partial(create, kind)),
        Route("GET", path + "/{key}", Access.MANAGEMENT, partial(show, kind)),
        Route("DELETE", path + "/{key}", Access.MANAGEMENT, partial(delete, kind)),
    )


ROUTES = (
    Route("GET", "/api/bindings", Access.MANAGEMENT, list_all),
    Route("GET", "/api/bindings/{vhost}", Access.MANAGEMENT, list_all),
    Route("GET", "/api/queues/{vhost}/{name}/bindings", Access.MANAGEMENT, list_of_queue),
    Route("GET", "/api/exchanges/{vhost}/{name}/bindings/source", Access.MANAGEMENT, list_from_exchange),
    Route("GET", "/api/exchanges/{vhost}/{name}/bindings/destination", Access.MANAGEMENT, list_to_exchange),
    *_routes_to("queue"),
    *_routes_to("exchange"),
)
