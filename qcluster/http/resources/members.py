"""Members, join, leave and forget, under the paths and names of gmqtt's membership API."""

from __future__ import annotations

from collections.abc import Awaitable
from http import HTTPStatus

from qcluster.broker.broker import Broker
from qcluster.config import AMQP_PORT, Address, split_host_port
from qcluster.http.access import Access
from qcluster.http.messages import HttpError, Request, Response, bad_request, json_response
from qcluster.http.router import Route
from qcluster.topology import roster
from qcluster.topology.entities import RosterEntry
from qcluster.wire.errors import AmqpError, Reply

MAX_HOSTS = 64


def members(broker: Broker, request: Request) -> Response:
    view = broker.cluster.view
    entries = {entry.name: entry for entry in broker.topology.all(RosterEntry)}
    addresses = {member.name: member.address for member in view.members}
    for name in sorted(entries):
        addresses.setdefault(name, Address(entries[name].host, entries[name].port))
    listed = [
        {
            "name": name,
            "addr": str(address),
            "tags": {"fed_addr": str(address)} | ({"role": "leader"} if [name] == view.names[:1] else {}),
            "status": _status(entries.get(name), name in view.names),
        }
        for name, address in addresses.items()
    ]
    return json_response({"members": listed})


async def join(broker: Broker, request: Request) -> Response:
    hosts = request.json().get("hosts")
    if not isinstance(hosts, list) or not 0 < len(hosts) <= MAX_HOSTS:
        raise bad_request(f'"hosts" must be a list of 1 to {MAX_HOSTS} addresses, each "HOST[:PORT]"')
    return await _answer(broker.standing.join([_address(host) for host in hosts]))


async def leave(broker: Broker, request: Request) -> Response:
    return await _answer(broker.standing.leave(_force(request)))


async def force_leave(broker: Broker, request: Request) -> Response:
    name = request.json().get("node_name")
    if not isinstance(name, str) or not name:
        raise bad_request('"node_name" must be the name of a member')
    if broker.topology.get(RosterEntry, name) is None and name not in broker.cluster.view.names:
        raise HttpError(HTTPStatus.NOT_FOUND, "not_found", f"the cluster has no member {name!r}")
    return await _answer(broker.standing.forget(name, _force(request)))


def _status(entry: RosterEntry | None, is_listed: bool) -> str:
    if entry is not None and not roster.is_enrolled(entry):
        return "STATUS_LEFT"
    if not is_listed:
        return "STATUS_FAILED"
    return "STATUS_LEAVING" if entry is not None and entry.status == roster.LEAVING else "STATUS_ALIVE"


def _address(text: object) -> Address:
    try:
        host, port = split_host_port(text.strip() if isinstance(text, str) else "")
    except ValueError as error:
        raise bad_request(f'bad address {text!r} in "hosts": {error}') from None
    return Address(host, port or AMQP_PORT)


def _force(request: Request) -> bool:
    force = request.json().get("force", False)
    if not isinstance(force, bool):
        raise bad_request('"force" must be true or false')
    return force


async def _answer(operation: Awaitable[None]) -> Response:
    try:
        await operation
    except AmqpError as error:
        if error.code == Reply.NOT_FOUND:
            raise HttpError(HTTPStatus.NOT_FOUND, "not_found", error.detail) from None
        raise HttpError(HTTPStatus.CONFLICT, "conflict", error.detail) from None
    return json_response({})


ROUTES = (
    Route("GET", "/v1/federation/members", Access.ADMINISTRATOR, members),
    Route("POST", "/v1/federation/join", Access.ADMINISTRATOR, join),
    Route("POST", "/v1/federation/leave", Access.ADMINISTRATOR, leave),
    Route("POST", "/v1/federation/force_leave", Access.ADMINISTRATOR, force_leave),
)
