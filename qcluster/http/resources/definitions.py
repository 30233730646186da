"""Export and import of definitions."""

from __future__ import annotations

import json
from http import HTTPStatus

from qcluster.admin.export import HEAD, SECTIONS, VHOST_SECTIONS, export
from qcluster.admin.importing import import_definitions
from qcluster.broker.broker import Broker
from qcluster.http.access import Access
from qcluster.http.listing import ROWS_PER_TURN
from qcluster.http.messages import JSON_TYPE, NO_CONTENT, Request, Response, json_response
from qcluster.http.router import Route
from qcluster.loop.pending import sleep


async def show(broker: Broker, request: Request) -> Response:
    """One row to a line, so that two exports can be compared with diff."""
    vhost = request.parameters.get("vhost")
    sections: dict[str, list[str]] = {name: [] for name in (SECTIONS if vhost is None else VHOST_SECTIONS)}
    for count, (section, row) in enumerate(export(broker.topology, vhost), 1):
        sections[section].append("\n  " + json.dumps(row))
        if count % ROWS_PER_TURN == 0:
            await sleep(broker.loop, 0)
    parts = [json.dumps(HEAD)[1:-1], *(f'"{name}": [{",".join(sorted(rows))}]' for name, rows in sections.items())]
    return Response(HTTPStatus.OK, ("{" + ",\n ".join(parts) + "}\n").encode(), (JSON_TYPE,))


async def load(broker: Broker, request: Request) -> Response:
    warnings = await import_definitions(broker, request.large_json(None), request.parameters.get("vhost"))
    return json_response({"warnings": warnings}) if warnings else NO_CONTENT


ROUTES = tuple(
    Route(method, path, Access.ADMINISTRATOR, endpoint)
    for path in ("/api/definitions", "/api/definitions/{vhost}")
    for method, endpoint in (("GET", show), ("POST", load))
)
