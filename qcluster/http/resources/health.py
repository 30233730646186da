"""Checks for load balancers and orchestrators, which have no credentials."""

from __future__ import annotations

from http import HTTPStatus

from qcluster.broker.broker import Broker
from qcluster.http.access import Access
from qcluster.http.messages import Request, Response, json_response
from qcluster.http.router import Route


def ready_to_serve_clients(broker: Broker, request: Request) -> Response:
    if broker.is_ready:
        return json_response({"status": "ok"})
    failure = {"status": "failed", "error": "not_ready", "reason": "this member is not synchronised with its cluster"}
    return json_response(failure, HTTPStatus.SERVICE_UNAVAILABLE)


ROUTES = (Route("GET", "/api/health/checks/ready-to-serve-clients", Access.ANYONE, ready_to_serve_clients),)
