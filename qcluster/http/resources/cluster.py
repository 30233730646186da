"""The member list, as this member sees it."""

from __future__ import annotations

from qcluster.broker.broker import Broker
from qcluster.http.access import Access
from qcluster.http.messages import Request, Response, json_response
from qcluster.http.router import Route


def show(broker: Broker, request: Request) -> Response:
    return json_response(broker.describe_cluster())


ROUTES = (Route("GET", "/api/cluster", Access.LOOPBACK_OR_USER, show),)
