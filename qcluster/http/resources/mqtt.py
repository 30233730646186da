"""MQTT sessions, with or without a connection. Without the monitoring tag, a user sees only its own."""

from __future__ import annotations

from qcluster.broker.broker import Broker
from qcluster.broker.survey import Findings
from qcluster.http.access import Access
from qcluster.http.listing import Row, listing, select_columns
from qcluster.http.messages import Request, Response, json_response
from qcluster.http.resources.connections import require_one, survey
from qcluster.http.router import Route


async def list_all(broker: Broker, request: Request) -> Response:
    return await listing(broker.loop, request, (await _sessions(broker, request)).rows)


async def show(broker: Broker, request: Request) -> Response:
    row = require_one(await _sessions(broker, request), "MQTT session", request.parameters["name"])
    return json_response(select_columns(request, row))


async def _sessions(broker: Broker, request: Request) -> Findings:
    name = request.parameters.get("name")
    found = await survey(broker, request, "mqtt-sessions", name=name, asker=broker.config.name)
    rows: dict[tuple[str, str], Row] = {}
    for row in found.rows:
        # The member that has the connection knows better than the stored record.
        if row["connected"] or (row["vhost"], row["name"]) not in rows:
            rows[row["vhost"], row["name"]] = row
    return Findings({"": [rows[key] for key in sorted(rows)]}, found.silent)


ROUTES = (
    Route("GET", "/api/mqtt/sessions", Access.MANAGEMENT, list_all),
    Route("GET", "/api/mqtt/sessions/{vhost}", Access.MANAGEMENT, list_all),
    Route("GET", "/api/mqtt/sessions/{vhost}/{name}", Access.MANAGEMENT, show),
)
