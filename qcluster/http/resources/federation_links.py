"""The status of federation links, and restarting one."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import partial

from qcluster.broker.broker import Broker
from qcluster.broker.link_board import RUNNING, LinkState
from qcluster.broker.upstreams import plan_of
from qcluster.http.access import Access
from qcluster.http.listing import Row, listing
from qcluster.http.messages import NO_CONTENT, Request, Response, not_found
from qcluster.http.router import Route
from qcluster.topology.entities import LinkHome


async def list_links(broker: Broker, request: Request, only_down: bool = False) -> Response:
    vhost = request.parameters.get("vhost")
    states = await broker.link_board.states([home for home in broker.link_board.homes() if vhost in (None, home.vhost)])
    rows = (_show(home, state) for home, state in states if not (only_down and state.status == RUNNING))
    return await listing(broker.loop, request, rows)


async def restart(broker: Broker, request: Request) -> Response:
    """The member in the path is not checked, since the link may have moved since the caller looked."""
    vhost, link_id = request.parameters["vhost"], request.parameters["id"]
    for home in broker.link_board.homes():
        if home.vhost == vhost and home.id == link_id:
            await broker.link_board.restart(home)
            return NO_CONTENT
    raise not_found(f"no federation link {link_id!r} in vhost {vhost!r}")


def _show(home: LinkHome, state: LinkState) -> Row:
    return {
        "id": home.id,
        "node": home.member,
        "vhost": home.vhost,
        "type": home.type,
        home.type: home.name,
        "upstream": home.upstream,
        f"upstream_{home.type}": home.source,
        "uri": state.uri or plan_of(home).uris[0].public,
        "status": state.status,
        "timestamp": _time(state.since_ms),
        "forwarded": state.forwarded,
        "last_message_at": _time(state.last_message_ms),
        "in_flight": state.in_flight,
        "blocked": state.is_blocked,
    } | ({"error": state.error} if state.error else {})


def _time(wall_ms: int) -> str | None:
    return datetime.fromtimestamp(wall_ms / 1000, UTC).isoformat(timespec="milliseconds") if wall_ms else None


ROUTES = (
    Route("GET", "/api/federation-links", Access.MONITORING, list_links),
    Route("GET", "/api/federation-links/{vhost}", Access.MONITORING, list_links),
    Route("GET", "/api/federation-links/state/down", Access.MONITORING, partial(list_links, only_down=True)),
    Route("DELETE", "/api/federation-links/vhost/{vhost}/{id}/{node}/restart", Access.POLICYMAKER, restart),
)
