"""The route table, and the way in for the edge."""

from __future__ import annotations

import importlib
import pkgutil
from functools import partial

from qcluster.broker.broker import Broker
from qcluster.http import resources
from qcluster.http.connection import HttpConnection
from qcluster.http.router import Route, Router
from qcluster.loop.loop import Loop
from qcluster.loop.socket import Socket

ROUTES: tuple[Route, ...] = tuple(
    route
    for module in pkgutil.iter_modules(resources.__path__)
    for route in importlib.import_module(f"{resources.__name__}.{module.name}").ROUTES
)
_ROUTER = Router(ROUTES)


def accept(loop: Loop, broker: Broker, socket: Socket) -> None:
    socket.handler = HttpConnection(loop, socket, partial(_ROUTER.answer, broker))
