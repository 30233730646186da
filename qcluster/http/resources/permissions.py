"""Permissions and topic permissions."""

from __future__ import annotations

from collections.abc import Awaitable

from qcluster.admin import accounts
from qcluster.broker.broker import Broker
from qcluster.http import entities
from qcluster.http.access import Access
from qcluster.http.messages import Request, Response, json_response, not_found
from qcluster.http.router import Route
from qcluster.topology.entities import Permission, TopicPermission, User


def list_all(broker: Broker, request: Request) -> Awaitable[Response]:
    _check_user(broker, request)
    return entities.list_matching(broker, request, broker.topology.all(Permission), accounts.show_permission)


def show(broker: Broker, request: Request) -> Response:
    return json_response(accounts.show_permission(_permission(broker, request)))


def put(broker: Broker, request: Request) -> Awaitable[Response]:
    return entities.put(broker, accounts.read_permission(request.fields().with_values(**request.parameters)))


def delete(broker: Broker, request: Request) -> Awaitable[Response]:
    return entities.remove(broker, _permission(broker, request))


def list_topics(broker: Broker, request: Request) -> Awaitable[Response]:
    _check_user(broker, request)
    return entities.list_matching(broker, request, broker.topology.all(TopicPermission), accounts.show_topic_permission)


def show_topics(broker: Broker, request: Request) -> Response:
    return json_response([accounts.show_topic_permission(each) for each in _topic_permissions(broker, request)])


def put_topic(broker: Broker, request: Request) -> Awaitable[Response]:
    return entities.put(broker, accounts.read_topic_permission(request.fields().with_values(**request.parameters)))


def delete_topics(broker: Broker, request: Request) -> Awaitable[Response]:
    return entities.remove(broker, *_topic_permissions(broker, request))


def _check_user(broker: Broker, request: Request) -> None:
    if "user" in request.parameters:
        entities.require(broker, User, request.parameters["user"])


def _permission(broker: Broker, request: Request) -> Permission:
    return entities.require(broker, Permission, request.parameters["vhost"], request.parameters["user"])


def _topic_permissions(broker: Broker, request: Request) -> list[TopicPermission]:
    if found := entities.matching(request, broker.topology.all(TopicPermission)):
        return found
    raise not_found(f"user '{request.parameters['user']}' has no such topic permission")


ROUTES = tuple(
    Route(method, f"/api/{path}", Access.ADMINISTRATOR, endpoint)
    for method, path, endpoint in (
        ("GET", "permissions", list_all),
        ("GET", "users/{user}/permissions", list_all),
        ("GET", "vhosts/{vhost}/permissions", list_all),
        ("GET", "permissions/{vhost}/{user}", show),
        ("PUT", "permissions/{vhost}/{user}", put),
        ("DELETE", "permissions/{vhost}/{user}", delete),
        ("GET", "topic-permissions", list_topics),
        ("GET", "users/{user}/topic-permissions", list_topics),
        ("GET", "vhosts/{vhost}/topic-permissions", list_topics),
        ("GET", "topic-permissions/{vhost}/{user}", show_topics),
        ("PUT", "topic-permissions/{vhost}/{user}", put_topic),
        ("DELETE", "topic-permissions/{vhost}/{user}", delete_topics),
        ("DELETE", "topic-permissions/{vhost}/{user}/{exchange}", delete_topics),
    )
)
