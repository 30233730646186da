"""The route table, and the way in for the edge."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from functools import partial

from qcluster.broker.broker import Broker
from qcluster.http import resources
from qcluster.http.connection import HttpConnection, HttpLimits
from qcluster.http.router import Route, Router
from qcluster.loop.loop import Loop
from qcluster.loop.socket import Socket

ROUTES: tuple[Route, ...] = tuple(
    route
    for module in pkgutil.iter_modules(resources.__path__)
    for route in importlib.import_module(f"{resources.__name__}.{module.name}").ROUTES
)
_ROUTER = Router(ROUTES)


def acceptor(loop: Loop, broker: Broker) -> Callable[[Socket], None]:
    config = broker.config
    # A connection has no login of its own, so each counts as one that has yet to log in.
    limits = HttpLimits(config.http_max_head_bytes, config.http_max_body_bytes, config.max_handshakes)

    def accept(socket: Socket) -> None:
        socket.handler = HttpConnection(loop, socket, limits, partial(_ROUTER.answer, broker))

    return accept
