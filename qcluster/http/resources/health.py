"""Checks, which answer 200 or 503. Those that only ask about this member's state need no login."""

from __future__ import annotations

from http import HTTPStatus

from qcluster.admin.fields import Fields
from qcluster.broker.access import SYSTEM
from qcluster.broker.broker import Broker
from qcluster.broker.posting import post
from qcluster.config import MAX_PORT
from qcluster.http.access import Access
from qcluster.http.messages import Request, Response, json_response
from qcluster.http.resources.nodes import require_node
from qcluster.http.resources.queues import queues_in_scope
from qcluster.http.router import Route
from qcluster.http.sessions import Acting
from qcluster.queues.settlement import ACKED
from qcluster.wire.methods import QueueDeclare
from qcluster.wire.properties import join_properties

PROTOCOLS = ("amqp", "amqp/ssl", "http", "https", "mqtt", "mqtt/ssl")
_ALIASES = {"amqp091": "amqp", "amqps": "amqp/ssl", "mqtts": "mqtt/ssl"}


def ready_to_serve_clients(broker: Broker, request: Request) -> Response:
    return _verdict("" if broker.is_ready else "this member is not synchronised with its cluster", error="not_ready")


def local_alarms(broker: Broker, request: Request) -> Response:
    return _verdict(broker.gate.alarm)


async def alarms(broker: Broker, request: Request) -> Response:
    nodes = (await broker.survey.ask_all("node")).by_member
    raised = [{"node": name, "resource": alarm} for name, (node,) in nodes.items() for alarm in node["alarms"]]
    return _verdict("; ".join(f"{each['node']}: {each['resource']}" for each in raised), alarms=raised)


def quorum_critical(broker: Broker, request: Request) -> Response:
    """Whether a queue that has a majority would lose it without this member."""
    others = set(broker.cluster.traffic.lanes)
    critical = [
        {"name": record.spec.name, "virtual_host": record.spec.vhost}
        for record in queues_in_scope(broker, request)
        if record.group is not None
        and broker.config.name in record.group.access.lineup.voters
        and not record.group.access.lineup.is_quorum(others)
    ]
    return _verdict("without this member, some queues have no majority" if critical else "", queues=critical)


async def listener(broker: Broker, request: Request) -> Response:
    path = Fields(dict(request.parameters))
    wanted: tuple[str, object]
    if path.has("port"):
        wanted = "port", path.integer("port", lowest=1, highest=MAX_PORT)
    else:
        protocol = path.choice("protocol", (*PROTOCOLS, *_ALIASES))
        wanted = "protocol", _ALIASES.get(protocol, protocol)
    (node,) = await broker.survey.ask_here("node")
    is_there = any(wanted in each.items() for each in node["listeners"])
    return _verdict("" if is_there else f"this member has no listener with the {wanted[0]} {wanted[1]}")


async def node_health(broker: Broker, request: Request) -> Response:
    node = await require_node(broker, request.parameters.get("name", broker.config.name))
    return _verdict("; ".join(node["alarms"]) if node.get("ready") else f"{node['name']} does not serve clients")


async def aliveness(broker: Broker, request: Request) -> Response:
    """Passes a message through a private queue. The broker does it as itself, as nothing is left or revealed."""
    async with Acting(broker, request, SYSTEM) as session:
        queue = (await session.declare_queue(QueueDeclare("", exclusive=True))).name
        await post(broker.loop, session, "", queue, join_properties({}), b"alive")
        if fetched := await session.get(queue):
            fetched.inbox.settle(fetched.message.seq, ACKED)
    return _verdict("" if fetched else "the test message did not come back")


def _verdict(failure: str, **details: object) -> Response:
    if not failure:
        return json_response({"status": "ok"})
    body = {"status": "failed", "error": "check_failed", "reason": failure} | details
    return json_response(body, HTTPStatus.SERVICE_UNAVAILABLE)


ROUTES = (
    Route("GET", "/api/health/checks/ready-to-serve-clients", Access.ANYONE, ready_to_serve_clients),
    Route("GET", "/api/health/checks/is-in-service", Access.ANYONE, ready_to_serve_clients),
    Route("GET", "/api/health/checks/virtual-hosts", Access.ANYONE, ready_to_serve_clients),
    Route("GET", "/api/health/checks/local-alarms", Access.ANYONE, local_alarms),
    Route("GET", "/api/health/checks/alarms", Access.MANAGEMENT, alarms),
    Route("GET", "/api/health/checks/node-is-quorum-critical", Access.MONITORING, quorum_critical),
    Route("GET", "/api/health/checks/port-listener/{port}", Access.MANAGEMENT, listener),
    Route("GET", "/api/health/checks/protocol-listener/{protocol}", Access.MANAGEMENT, listener),
    Route("GET", "/api/healthchecks/node", Access.MONITORING, node_health),
    Route("GET", "/api/healthchecks/node/{name}", Access.MONITORING, node_health),
    Route("GET", "/api/aliveness-test/{vhost}", Access.MANAGEMENT, aliveness),
)
