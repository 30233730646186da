"""Channels on every member."""

from __future__ import annotations

from qcluster.broker.broker import Broker
from qcluster.http.access import Access
from qcluster.http.listing import listing, select_columns
from qcluster.http.messages import Request, Response, json_response
from qcluster.http.resources.connections import by_name, require_connection, require_one, survey
from qcluster.http.router import Route


async def list_all(broker: Broker, request: Request) -> Response:
    if "connection" in request.parameters:
        await require_connection(broker, request)
    return await listing(broker.loop, request, by_name(await survey(broker, request, "channels")))


async def show(broker: Broker, request: Request) -> Response:
    name = request.parameters["name"]
    connection = name.rpartition(" (")[0]
    row = require_one(await survey(broker, request, "channels", connection=connection), "channel", name)
    consumers = (await survey(broker, request, "consumers", connection=connection)).rows
    row["consumer_details"] = [each for each in consumers if each["channel_details"]["name"] == name]
    return json_response(select_columns(request, row))


ROUTES = (
    Route("GET", "/api/channels", Access.MANAGEMENT, list_all),
    Route("GET", "/api/vhosts/{vhost}/channels", Access.MANAGEMENT, list_all),
    Route("GET", "/api/connections/{connection}/channels", Access.MANAGEMENT, list_all),
    Route("GET", "/api/channels/{name}", Access.MANAGEMENT, show),
)
