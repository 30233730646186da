"""Users. Only an export of the definitions shows their hashes."""

from __future__ import annotations

from collections.abc import Awaitable
from functools import partial

from qcluster.admin import accounts
from qcluster.broker.broker import Broker
from qcluster.http import entities
from qcluster.http.access import Access
from qcluster.http.messages import Request, Response, bad_request, json_response
from qcluster.http.router import Route
from qcluster.topology.entities import Permission, User


def whoami(broker: Broker, request: Request) -> Response:
    return json_response({"name": request.caller.name, "tags": list(request.caller.tags), "is_internal_user": True})


def list_all(broker: Broker, request: Request) -> Awaitable[Response]:
    return _list(broker, request, broker.topology.all(User))


def list_without_permissions(broker: Broker, request: Request) -> Awaitable[Response]:
    permitted = {permission.user for permission in broker.topology.all(Permission)}
    return _list(broker, request, [user for user in broker.topology.all(User) if user.name not in permitted])


def show(broker: Broker, request: Request) -> Response:
    return json_response(
        accounts.show_user(broker.topology, entities.require(broker, User, request.parameters["name"]))
    )


async def put(broker: Broker, request: Request) -> Response:
    user = await accounts.read_user(broker, request.fields().with_values(name=request.parameters["name"]))
    return await entities.put(broker, user)


def delete(broker: Broker, request: Request) -> Awaitable[Response]:
    return entities.remove(broker, entities.require(broker, User, request.parameters["name"]))


def delete_many(broker: Broker, request: Request) -> Awaitable[Response]:
    names = request.fields().any("users")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise bad_request('"users" must be a list of names')
    return entities.remove(broker, *filter(None, (broker.topology.get(User, name) for name in names)))


def _list(broker: Broker, request: Request, users: list[User]) -> Awaitable[Response]:
    return entities.list_matching(broker, request, users, partial(accounts.show_user, broker.topology))


ROUTES = (
    Route("GET", "/api/whoami", Access.MANAGEMENT, whoami),
    Route("GET", "/api/users", Access.ADMINISTRATOR, list_all),
    Route("GET", "/api/users/without-permissions", Access.ADMINISTRATOR, list_without_permissions),
    Route("POST", "/api/users/bulk-delete", Access.ADMINISTRATOR, delete_many),
    Route("GET", "/api/users/{name}", Access.ADMINISTRATOR, show),
    Route("PUT", "/api/users/{name}", Access.ADMINISTRATOR, put),
    Route("DELETE", "/api/users/{name}", Access.ADMINISTRATOR, delete),
)
