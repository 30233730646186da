"""What a new cluster holds, and the exchanges that every virtual host has."""

from __future__ import annotations

from qcluster.topology.entities import Birth, Exchange, Permission, User, VirtualHost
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
    guest = User(GUEST, hash_password(GUEST, SHA256, random=bytes(16)), SHA256, ("administrator",))
    everything = Permission("/", GUEST, ".*", ".*", ".*")
    entities = (VirtualHost("/"), guest, Birth(guest.key, ""), everything, Birth(everything.key, ""))
    return State({entity.key: {DEFAULT_STAMP: entity} for entity in entities})


def standard_exchanges(vhost: str) -> list[Exchange]:
    return [Exchange(vhost, name, kind) for name, kind in STANDARD_EXCHANGES.items()]
