"""Consumers on every member."""

from __future__ import annotations

from qcluster.broker.broker import Broker
from qcluster.http.access import Access
from qcluster.http.listing import listing
from qcluster.http.messages import Request, Response
from qcluster.http.resources.connections import survey
from qcluster.http.router import Route


async def list_all(broker: Broker, request: Request) -> Response:
    rows = (await survey(broker, request, "consumers")).rows
    rows.sort(key=lambda row: (row["queue"]["vhost"], row["queue"]["name"], row["channel_details"]["name"]))
    return await listing(broker.loop, request, rows)


ROUTES = (
    Route("GET", "/api/consumers", Access.MANAGEMENT, list_all),
    Route("GET", "/api/consumers/{vhost}", Access.MANAGEMENT, list_all),
)
