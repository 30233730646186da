"""Policies and operator policies."""

from __future__ import annotations

from collections.abc import Awaitable
from functools import partial

from qcluster.admin import tuning
from qcluster.broker.broker import Broker
from qcluster.http import entities
from qcluster.http.access import Access
from qcluster.http.messages import Request, Response, json_response
from qcluster.http.router import Route
from qcluster.topology.entities import Policy


def list_all(is_operator: bool, broker: Broker, request: Request) -> Awaitable[Response]:
    policies = broker.topology.all(Policy)
    seen = [each for each in policies if each.is_operator == is_operator and request.caller.sees(each.vhost)]
    return entities.list_matching(broker, request, seen, tuning.show_policy)


def show(is_operator: bool, broker: Broker, request: Request) -> Response:
    return json_response(tuning.show_policy(_policy(is_operator, broker, request)))


def put(is_operator: bool, broker: Broker, request: Request) -> Awaitable[Response]:
    return entities.put(broker, tuning.read_policy(request.fields().with_values(**request.parameters), is_operator))


def delete(is_operator: bool, broker: Broker, request: Request) -> Awaitable[Response]:
    return entities.remove(broker, _policy(is_operator, broker, request))


def _policy(is_operator: bool, broker: Broker, request: Request) -> Policy:
    return entities.require(broker, Policy, request.parameters["vhost"], request.parameters["name"], is_operator)


def _routes(path: str, is_operator: bool, writer: Access) -> tuple[Route, ...]:
    return (
        Route("GET", path, Access.MANAGEMENT, partial(list_all, is_operator)),
        Route("GET", path + "/{vhost}", Access.MANAGEMENT, partial(list_all, is_operator)),
        Route("GET", path + "/{vhost}/{name}", Access.MANAGEMENT, partial(show, is_operator)),
        Route("PUT", path + "/{vhost}/{name}", writer, partial(put, is_operator)),
        Route("DELETE", path + "/{vhost}/{name}", writer, partial(delete, is_operator)),
    )


ROUTES = (
    *_routes("/api/policies", False, Access.POLICYMAKER),
    *_routes("/api/operator-policies", True, Access.ADMINISTRATOR),
)
