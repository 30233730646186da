"""Members, which RabbitMQ calls nodes: those of the list in order, then those that are absent."""

from __future__ import annotations

from qcluster.broker.broker import Broker
from qcluster.http.access import Access
from qcluster.http.listing import Row, listing, select_columns
from qcluster.http.messages import Request, Response, json_response, not_found
from qcluster.http.router import Route


async def list_all(broker: Broker, request: Request) -> Response:
    return await listing(broker.loop, request, (await survey_nodes(broker)).values())


async def show(broker: Broker, request: Request) -> Response:
    return json_response(select_columns(request, await require_node(broker, request.parameters["name"])))


async def require_node(broker: Broker, name: str) -> Row:
    row = (await survey_nodes(broker)).get(name)
    if row is None:
        raise not_found(f"no member {name!r}")
    return row


async def survey_nodes(broker: Broker) -> dict[str, Row]:
    """One that is not `running` did not answer, and has no figures."""
    reports = (await broker.survey.ask_all("node")).by_member
    listed = broker.cluster.view.names
    return {
        name: {"name": name, "type": "disc", "running": name in reports, "listed": name in listed}
        | {"leader": name in listed[:1]}
        | (reports[name][0] if name in reports else {})
        for name in (*listed, broker.config.name, *broker.cluster.absent())
    }


ROUTES = (
    Route("GET", "/api/nodes", Access.MONITORING, list_all),
    Route("GET", "/api/nodes/{name}", Access.MONITORING, show),
)
