"""The whole cluster in a few figures, over the virtual hosts that the caller may see."""

from __future__ import annotations

import platform

from qcluster import __version__
from qcluster.admin.figures import with_rate
from qcluster.admin.reports import CHURN, RABBITMQ_VERSION
from qcluster.admin.totals import message_totals, queue_totals, sum_of
from qcluster.broker.broker import Broker
from qcluster.http.access import Access
from qcluster.http.listing import Row, select_columns
from qcluster.http.messages import Request, Response, json_response
from qcluster.http.router import Route
from qcluster.http.sessions import vhosts_in_scope
from qcluster.topology.defaults import STANDARD_EXCHANGES
from qcluster.topology.entities import Exchange
from qcluster.topology.matchers import MATCHERS


async def show(broker: Broker, request: Request) -> Response:
    caller, me, vhosts = request.caller, broker.config.name, set(vhosts_in_scope(broker, request))
    findings = await broker.survey.ask_all("vhosts", user=None if caller.is_monitor else caller.name)
    nodes = (await broker.survey.ask_all("node")).by_member if caller.is_monitor else {}
    reports = [row for row in findings.rows if row["name"] in vhosts]
    listeners = [{"node": name} | each for name, (node,) in nodes.items() for each in node["listeners"]]
    declared = sum(exchange.vhost in vhosts for exchange in broker.topology.all(Exchange))
    overview = _describe_product() | {
        "cluster_name": broker.administration.cluster_name,
        "node": me,
        "silent_members": findings.silent,
        "object_totals": {name: sum_of(reports, name) for name in ("connections", "channels", "consumers")}
        | {"queues": sum_of([row for row in findings.by_member[me] if row["name"] in vhosts], "queues")}
        | {"exchanges": declared + len(vhosts) * len(STANDARD_EXCHANGES)},
        "queue_totals": queue_totals(reports),
        "message_stats": message_totals(reports),
        "churn_rates": _churn([node for (node,) in nodes.values()]) if nodes else {},
        "listeners": listeners,
        "contexts": [
            {"node": each["node"], "description": "Management API", "path": "/", "port": str(each["port"])}
            for each in listeners
            if each["protocol"].startswith("http")
        ],
    }
    return json_response(select_columns(request, overview))


def _describe_product() -> Row:
    """RabbitMQ's tools refuse an overview that lacks any of these."""
    return {
        "product_name": "qcluster",
        "product_version": __version__,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "erlang_version": "none",
        "erlang_full_version": f"none (Python {platform.python_version()})",
        "rates_mode": "basic",
        "statistics_db_event_queue": 0,
        "exchange_types": [{"name": name, "enabled": True} for name in MATCHERS],
    }


def _churn(nodes: list[Row]) -> Row:
    churn: Row = {}
    for name in CHURN:
        churn |= with_rate(
            name, sum(node[name] for node in nodes), sum(node[f"{name}_details"]["rate"] for node in nodes)
        )
    return churn


ROUTES = (Route("GET", "/api/overview", Access.MANAGEMENT, show),)
