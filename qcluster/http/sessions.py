"""Lets an endpoint act as its caller would over AMQP, with the same checks."""

from __future__ import annotations

from qcluster.broker.access import DEFAULT_EXCHANGE_NAME
from qcluster.broker.broker import Broker
from qcluster.broker.session import Session
from qcluster.http.messages import Request
from qcluster.topology.entities import VirtualHost


class Acting:
    """`async with` gives a session in the path's virtual host."""

    def __init__(self, broker: Broker, request: Request, user: str | None = None) -> None:
        user = request.caller.name if user is None else user
        self._session = broker.open_session(user, request.parameters["vhost"], lambda error: None, is_client=False)

    async def __aenter__(self) -> Session:
        return self._session

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()


def exchange_in_path(request: Request, parameter: str = "name") -> str:
    """A path cannot well hold the default exchange's empty name."""
    name = request.parameters[parameter]
    return "" if name == DEFAULT_EXCHANGE_NAME else name


def vhosts_in_scope(broker: Broker, request: Request) -> list[str]:
    """Those that a listing covers, in order."""
    if "vhost" in request.parameters:
        return [request.parameters["vhost"]]
    return sorted(vhost.name for vhost in broker.topology.all(VirtualHost) if request.caller.sees(vhost.name))
