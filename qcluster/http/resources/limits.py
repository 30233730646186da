"""Limits of virtual hosts and of users."""

from __future__ import annotations

from collections.abc import Awaitable
from functools import partial

from qcluster.broker.broker import Broker
from qcluster.broker.parameters import LIMIT_NAMES, USER_LIMITS, VHOST_LIMITS, limits_place
from qcluster.http import entities
from qcluster.http.access import Access
from qcluster.http.listing import listing
from qcluster.http.messages import NO_CONTENT, Request, Response, bad_request
from qcluster.http.router import Route
from qcluster.topology.entities import Parameter, to_json

_SUBJECT = {VHOST_LIMITS: "vhost", USER_LIMITS: "user"}


def list_all(component: str, broker: Broker, request: Request) -> Awaitable[Response]:
    field = _SUBJECT[component]
    found = {each.vhost or each.name: each for each in broker.topology.all(Parameter) if each.component == component}
    rows = [
        {field: subject, "value": found[subject].parsed}
        for subject in sorted(found)
        if request.parameters.get(field, subject) == subject and (field == "user" or request.caller.sees(subject))
    ]
    return listing(broker.loop, request, rows)


async def put(component: str, broker: Broker, request: Request) -> Response:
    await _change(component, broker, request, request.fields().integer("value"))
    return NO_CONTENT


async def delete(component: str, broker: Broker, request: Request) -> Response:
    await _change(component, broker, request, None)
    return NO_CONTENT


async def _change(component: str, broker: Broker, request: Request, value: int | None) -> None:
    name = request.parameters["name"]
    if name not in LIMIT_NAMES[component]:
        raise bad_request(f"the limit's name must be one of {', '.join(LIMIT_NAMES[component])}")
    place = limits_place(component, request.parameters[_SUBJECT[component]])
    current = broker.topology.get(Parameter, *place)
    limits = (current.parsed if current else {}) | {name: value}
    if kept := {key: limit for key, limit in limits.items() if limit is not None}:
        await entities.put(broker, Parameter(*place, to_json(kept)))
    elif current:
        await entities.remove(broker, current)


def _routes(component: str, reader: Access) -> tuple[Route, ...]:
    one = f"/api/{component}/{{{_SUBJECT[component]}}}"
    return (
        Route("GET", f"/api/{component}", reader, partial(list_all, component)),
        Route("GET", one, reader, partial(list_all, component)),
        Route("PUT", one + "/{name}", Access.ADMINISTRATOR, partial(put, component)),
        Route("DELETE", one + "/{name}", Access.ADMINISTRATOR, partial(delete, component)),
    )


ROUTES = (*_routes(VHOST_LIMITS, Access.MANAGEMENT), *_routes(USER_LIMITS, Access.ADMINISTRATOR))
