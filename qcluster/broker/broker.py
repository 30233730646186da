"""One member of the broker, without its I/O."""

from __future__ import annotations

import ipaddress
from collections.abc import Callable
from typing import Any

from qcluster.broker.catalog import Catalog
from qcluster.broker.census import Census
from qcluster.broker.private import PrivateQueues
from qcluster.broker.reconcile import reconcile
from qcluster.broker.routes import Routes
from qcluster.broker.rules import Rules
from qcluster.broker.session import Session
from qcluster.broker.subscriptions import Subscriptions
from qcluster.cluster.cluster import Cluster
from qcluster.cluster.dealing import Dealing
from qcluster.cluster.lane import Lane
from qcluster.cluster.relay import Relays
from qcluster.cluster.view import View
from qcluster.config import MemberConfig
from qcluster.loop.loop import Loop
from qcluster.loop.pending import Pending, after_batches, spawn
from qcluster.topology.defaults import GUEST, initial_state
from qcluster.topology.entities import User, VirtualHost
from qcluster.topology.passwords import has_password
from qcluster.topology.state import Edit, State
from qcluster.topology.topology import Topology
from qcluster.wire.cluster_methods import Owned
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method
from qcluster.wire.methods import BasicCancel, BasicConsume, decode_method


class Broker:
    def __init__(self, loop: Loop, config: MemberConfig) -> None:
        self.loop = loop
        self.config = config
        self.sessions: dict[Session, None] = {}
        self.is_stopping = False
        self.topology = Topology()
        self.catalog = Catalog(loop, self.topology)
        self.rules = Rules(loop, self.topology, self.catalog)
        self.cluster = Cluster(loop, config, self.topology, self)
        self.failure = self.cluster.failure
        traffic = self.cluster.traffic
        dealing = Dealing(traffic, self.catalog.engines)
        self.routes = Routes(config.name, self.topology.router, self.catalog, Relays(traffic, self.catalog.engines))
        self.private = PrivateQueues(self.cluster, self.catalog, self.routes)
        self.subscriptions = Subscriptions(self.cluster, self.catalog, dealing, self.private)
        self.census = Census(traffic, self.catalog, dealing)
        for changes in (self.topology.watchers, self.catalog.on_add, self.catalog.on_remove):
            changes.append(self._invalidate_routes)
        traffic.on(Owned, self._on_owned)
        traffic.on_ask(Owned, lambda lane, envelope, respond: respond(self._on_owned(lane, envelope)))
        self.topology.load(initial_state())

    @property
    def is_ready(self) -> bool:
        return self.cluster.ready.is_done and not self.is_stopping

    def start(self) -> None:
        self.cluster.start()

    def stop(self) -> Pending[None]:
        stopped: Pending[None] = Pending(self.loop)

        async def leave() -> None:
            self.is_stopping = True
            self.cluster.membership.is_leaving = True
            for session in list(self.sessions):
                session.evict(AmqpError(Reply.CONNECTION_FORCED, f"member '{self.config.name}' is shutting down"))
            await after_batches(self.loop)
            self.cluster.leave()
            stopped.resolve(None)

        spawn(leave())
        return stopped

    def authenticate(self, user: str, password: str, remote_host: str) -> bool:
        account = self.topology.get(User, user)
        return account is not None and has_password(account, password) and (user != GUEST or is_loopback(remote_host))

    def open_session(self, user: str, vhost: str, evict: Callable[[AmqpError], None]) -> Session:
        if self.is_stopping:
            raise AmqpError(Reply.CONNECTION_FORCED, f"member '{self.config.name}' is shutting down")
        if self.topology.get(VirtualHost, vhost) is None:
            raise AmqpError(Reply.NOT_ALLOWED, f"vhost {vhost} not found")
        session = Session(self, user, vhost, evict)
        self.sessions[session] = None
        return session

    def describe_cluster(self) -> dict[str, Any]:
        view, peers = self.cluster.view, self.cluster.mesh.peers
        loads = {name: peer.load for name, peer in peers.items()} | {self.config.name: self.load()}
        return {
            "name": self.config.name,
            "epoch": view.epoch,
            "leader": view.leader.name if view.leader else None,
            "members": [
                {"name": member.name, "address": str(member.address), "load": loads.get(member.name, 0)}
                for member in view.members
            ],
            "absent": self.cluster.absent(),
        }

    # What the cluster calls.

    def load(self) -> int:
        return len(self.sessions)

    def decide(self, vhost: str, method: Method, creation: str) -> Edit:
        return self.rules.decide(vhost, method, creation)

    def reconcile(self, merged: State, view: View, reported: list[tuple[State, bool]]) -> Edit:
        return reconcile(merged, view)

    def _invalidate_routes(self, _change: object) -> None:
        self.routes.invalidate()

    def _on_owned(self, lane: Lane, envelope: Owned) -> Method | None:
        method = decode_method(envelope.method)
        if isinstance(method, BasicConsume | BasicCancel):
            return self.subscriptions.apply(lane, envelope, method)
        self.private.apply(lane, envelope, method)
        return None


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
