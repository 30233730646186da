"""What a new cluster holds, and the exchanges that every virtual host has."""

from __future__ import annotations

from qcluster.topology.entities import Exchange, User, VirtualHost
from qcluster.topology.passwords import SHA256, hash_password
from qcluster.topology.state import DEFAULT_STAMP, State

GUEST = "guest"
STANDARD_EXCHANGES = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}


def initial_state() -> State:
    # The salt is fixed, because one stamp must mean one value on every member.
    guest = User(GUEST, hash_password(GUEST, salt=bytes(4)), SHA256, ("administrator",))
    return State({entity.key: {DEFAULT_STAMP: entity} for entity in (VirtualHost("/"), guest)})


def standard_exchanges(vhost: str) -> list[Exchange]:
    return [Exchange(vhost, name, kind) for name, kind in STANDARD_EXCHANGES.items()]
