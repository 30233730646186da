"""Virtual hosts."""

from __future__ import annotations

from collections.abc import Awaitable
from functools import partial

from qcluster.admin import accounts
from qcluster.admin.totals import message_totals, queue_totals
from qcluster.broker.broker import Broker
from qcluster.http import entities
from qcluster.http.access import Access
from qcluster.http.listing import Row, select_columns
from qcluster.http.messages import Request, Response, json_response
from qcluster.http.router import Route
from qcluster.topology.entities import Permission, VirtualHost


async def list_all(broker: Broker, request: Request) -> Response:
    reports = await _reports(broker)
    seen = [vhost for vhost in broker.topology.all(VirtualHost) if request.caller.sees(vhost.name)]
    return await entities.list_matching(broker, request, seen, partial(_row, broker, reports))


async def show(broker: Broker, request: Request) -> Response:
    vhost = entities.require(broker, VirtualHost, request.parameters["vhost"])
    return json_response(select_columns(request, _row(broker, await _reports(broker), vhost)))


def put(broker: Broker, request: Request) -> Awaitable[Response]:
    """Whoever makes one gets every permission in it, as in RabbitMQ."""
    name = request.parameters["name"]
    current = broker.topology.get(VirtualHost, name)
    vhost = accounts.read_vhost(request.fields().with_values(name=name), current)
    granted = [] if current else [Permission(name, request.caller.name, ".*", ".*", ".*")]
    return entities.put(broker, vhost, *granted)


def delete(broker: Broker, request: Request) -> Awaitable[Response]:
    return entities.remove(broker, entities.require(broker, VirtualHost, request.parameters["vhost"]))


async def _reports(broker: Broker) -> dict[str, list[Row]]:
    reports: dict[str, list[Row]] = {}
    for row in (await broker.survey.ask_all("vhosts")).rows:
        reports.setdefault(row["name"], []).append(row)
    return reports


def _row(broker: Broker, reports: dict[str, list[Row]], vhost: VirtualHost) -> Row:
    states = dict.fromkeys(broker.cluster.view.names, "running") | dict.fromkeys(broker.cluster.absent(), "nodedown")
    own = reports.get(vhost.name, [])
    figures = queue_totals(own) | {"message_stats": message_totals(own)}
    return accounts.show_vhost(vhost) | figures | {"tracing": False, "cluster_state": states}


ROUTES = (
    Route("GET", "/api/vhosts", Access.MANAGEMENT, list_all),
    Route("GET", "/api/vhosts/{vhost}", Access.MANAGEMENT, show),
    Route("PUT", "/api/vhosts/{name}", Access.ADMINISTRATOR, put),
    Route("DELETE", "/api/vhosts/{vhost}", Access.ADMINISTRATOR, delete),
)
