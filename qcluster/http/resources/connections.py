"""Connections on every member, of any protocol. Without the monitoring tag, a user sees only its own."""

from __future__ import annotations

from http import HTTPStatus
from typing import Any

from qcluster.broker.broker import Broker
from qcluster.broker.survey import Findings
from qcluster.http.access import Access
from qcluster.http.listing import listing, select_columns
from qcluster.http.messages import NO_CONTENT, HttpError, Request, Response, forbidden, json_response, not_found
from qcluster.http.router import Route


async def list_all(broker: Broker, request: Request) -> Response:
    return await listing(broker.loop, request, by_name(await survey(broker, request, "connections")))


async def show(broker: Broker, request: Request) -> Response:
    return json_response(select_columns(request, await require_connection(broker, request)))


async def close(broker: Broker, request: Request) -> Response:
    connection = await require_connection(broker, request)
    await _close(broker, request, connection["user"], connection["name"])
    return NO_CONTENT


async def close_all_of_user(broker: Broker, request: Request) -> Response:
    if silent := (await _close(broker, request, request.parameters["user"], None)).silent:
        raise _unsure("some connections may still be open", silent)
    return NO_CONTENT


async def survey(broker: Broker, request: Request, topic: str, **query: object) -> Findings:
    """Narrowed to what the path names and the caller may see."""
    query = {name: request.parameters.get(name) for name in ("vhost", "user", "connection")} | query
    if not request.caller.is_monitor:
        if query["user"] not in (None, request.caller.name):
            return Findings({}, [])
        query["user"] = request.caller.name
    return await broker.survey.ask_all(topic, **query)


def by_name(findings: Findings) -> list[Any]:
    return sorted(findings.rows, key=lambda row: row["name"])


async def require_connection(broker: Broker, request: Request) -> Any:
    return require_one(await survey(broker, request, "connections"), "connection", request.parameters["connection"])


def require_one(findings: Findings, kind: str, name: str) -> Any:
    for row in findings.rows:
        if row["name"] == name:
            return row
    raise (
        _unsure(f"cannot find {kind} {name!r}", findings.silent)
        if findings.silent
        else not_found(f"no {kind} {name!r}")
    )


async def _close(broker: Broker, request: Request, user: str, name: str | None) -> Findings:
    if user != request.caller.name and not request.caller.is_administrator:
        raise forbidden("only an administrator may close another user's connection")
    reason = request.headers.get("x-reason", "").encode("latin-1").decode(errors="replace")
    reason = reason or f"closed by '{request.caller.name}' through the management API"
    return await broker.survey.ask_all("close", user=user, connection=name, reason=reason)


def _unsure(what: str, silent: list[str]) -> HttpError:
    return HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "not_ready", f"{what}: no answer from {', '.join(silent)}")


ROUTES = (
    Route("GET", "/api/connections", Access.MANAGEMENT, list_all),
    Route("GET", "/api/vhosts/{vhost}/connections", Access.MANAGEMENT, list_all),
    Route("GET", "/api/connections/username/{user}", Access.MANAGEMENT, list_all),
    Route("DELETE", "/api/connections/username/{user}", Access.ADMINISTRATOR, close_all_of_user),
    Route("GET", "/api/connections/{connection}", Access.MANAGEMENT, show),
    Route("DELETE", "/api/connections/{connection}", Access.MANAGEMENT, close),
)
