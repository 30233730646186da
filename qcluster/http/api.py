"""The route table, and the way in for the edge."""

from __future__ import annotations

from functools import partial

from qcluster.broker.broker import Broker
from qcluster.http.connection import HttpConnection
from qcluster.http.resources import cluster, federation, health, streams
from qcluster.http.router import Router
from qcluster.loop.loop import Loop
from qcluster.loop.socket import Socket

ROUTES = (*cluster.ROUTES, *federation.ROUTES, *health.ROUTES, *streams.ROUTES)
_ROUTER = Router(ROUTES)


def accept(loop: Loop, broker: Broker, socket: Socket) -> None:
    socket.handler = HttpConnection(loop, socket, partial(_ROUTER.answer, broker))
