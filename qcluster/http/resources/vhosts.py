"""Virtual hosts."""

from __future__ import annotations

from collections.abc import Awaitable
from functools import partial
from typing import Any

from qcluster.admin import accounts
from qcluster.broker.broker import Broker
from qcluster.http import entities
from qcluster.http.access import Access
from qcluster.http.listing import select_columns
from qcluster.http.messages import Request, Response, json_response
from qcluster.http.router import Route
from qcluster.topology.entities import Permission, VirtualHost


def list_all(broker: Broker, request: Request) -> Awaitable[Response]:
    seen = [vhost for vhost in broker.topology.all(VirtualHost) if request.caller.sees(vhost.name)]
    return entities.list_matching(broker, request, seen, partial(_row, broker))


def show(broker: Broker, request: Request) -> Response:
    vhost = entities.require(broker, VirtualHost, request.parameters["vhost"])
    return json_response(select_columns(request, _row(broker, vhost)))


def put(broker: Broker, request: Request) -> Awaitable[Response]:
    """Whoever makes one gets every permission in it, as in RabbitMQ."""
    name = request.parameters["name"]
    current = broker.topology.get(VirtualHost, name)
    vhost = accounts.read_vhost(request.fields().with_values(name=name), current)
    granted = [] if current else [Permission(name, request.caller.name, ".*", ".*", ".*")]
    return entities.put(broker, vhost, *granted)


def delete(broker: Broker, request: Request) -> Awaitable[Response]:
    return entities.remove(broker, entities.require(broker, VirtualHost, request.parameters["vhost"]))


def _row(broker: Broker, vhost: VirtualHost) -> dict[str, Any]:
    states = dict.fromkeys(broker.cluster.view.names, "running") | dict.fromkeys(broker.cluster.absent(), "nodedown")
    return accounts.show_vhost(vhost) | {"tracing": False, "cluster_state": states}


ROUTES = (
    Route("GET", "/api/vhosts", Access.MANAGEMENT, list_all),
    Route("GET", "/api/vhosts/{vhost}", Access.MANAGEMENT, show),
    Route("PUT", "/api/vhosts/{name}", Access.ADMINISTRATOR, put),
    Route("DELETE", "/api/vhosts/{vhost}", Access.ADMINISTRATOR, delete),
)
