"""Exchanges."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from qcluster.admin.fields import Fields
from qcluster.admin.figures import OF_EXCHANGE, Stats, message_stats
from qcluster.admin.resources import read_exchange, show_exchange, show_policy_of
from qcluster.broker import refusals
from qcluster.broker.broker import Broker
from qcluster.http.access import Access
from qcluster.http.listing import Row, lazy_listing, select_columns
from qcluster.http.messages import NO_CONTENT, Request, Response, json_response, put_response
from qcluster.http.router import Route
from qcluster.http.sessions import Acting, exchange_in_path, vhosts_in_scope
from qcluster.topology.defaults import standard_exchanges
from qcluster.topology.entities import Exchange
from qcluster.wire.methods import ExchangeDelete


async def list_all(broker: Broker, request: Request) -> Response:
    to_row = await _survey(broker, vhost=request.parameters.get("vhost"))
    return await lazy_listing(broker.loop, request, exchanges_in_scope(broker, request), lambda each: each.name, to_row)


async def show(broker: Broker, request: Request) -> Response:
    exchange = require_exchange(broker, request)
    to_row = await _survey(broker, vhost=exchange.vhost, name=exchange.name)
    return json_response(select_columns(request, to_row(exchange)))


async def put(broker: Broker, request: Request) -> Response:
    async with Acting(broker, request) as session:
        declare = read_exchange(request.fields().with_values(**request.parameters))
        is_new = broker.topology.router.exchange(session.vhost, declare.exchange) is None
        await session.change(declare)
    return put_response(is_new)


async def delete(broker: Broker, request: Request) -> Response:
    if_unused = Fields(dict(request.query)).boolean("if-unused", False)
    async with Acting(broker, request) as session:
        await session.change(ExchangeDelete(require_exchange(broker, request).name, if_unused=if_unused))
    return NO_CONTENT


def require_exchange(broker: Broker, request: Request, parameter: str = "name") -> Exchange:
    vhost, name = request.parameters["vhost"], exchange_in_path(request, parameter)
    exchange = broker.topology.router.exchange(vhost, name)
    if exchange is None:
        raise refusals.not_found("exchange", vhost, name)
    return exchange


def exchanges_in_scope(broker: Broker, request: Request) -> list[Exchange]:
    vhosts = set(vhosts_in_scope(broker, request))
    found = [exchange for exchange in broker.topology.all(Exchange) if exchange.vhost in vhosts]
    found += [exchange for vhost in vhosts for exchange in standard_exchanges(vhost)]
    return sorted(found, key=lambda exchange: (exchange.vhost, exchange.name))


async def _survey(broker: Broker, **query: object) -> Callable[[Exchange], Row]:
    stats: defaultdict[tuple[str, str], list[Stats]] = defaultdict(list)
    for vhost, name, part in (await broker.survey.ask_all("exchanges", **query)).rows:
        stats[vhost, name].append(part)

    def to_row(exchange: Exchange) -> Row:
        policy = broker.topology.policies.for_exchange(exchange.vhost, exchange.name)
        counted = message_stats(stats.get((exchange.vhost, exchange.name), ()), OF_EXCHANGE, OF_EXCHANGE.values())
        return show_exchange(exchange) | show_policy_of(policy) | {"message_stats": counted}

    return to_row


ROUTES = (
    Route("GET", "/api/exchanges", Access.MANAGEMENT, list_all),
    Route("GET", "/api/exchanges/{vhost}", Access.MANAGEMENT, list_all),
    Route("GET", "/api/exchanges/{vhost}/{name}", Access.MANAGEMENT, show),
    Route("PUT", "/api/exchanges/{vhost}/{name}", Access.MANAGEMENT, put),
    Route("DELETE", "/api/exchanges/{vhost}/{name}", Access.MANAGEMENT, delete),
)
