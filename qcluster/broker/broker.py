"""One member of the broker, without its I/O."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from qcluster.broker.access import Access
from qcluster.broker.administration import Administration
from qcluster.broker.catalog import Catalog
from qcluster.broker.census import Census
from qcluster.broker.dead_letters import DeadLetters
from qcluster.broker.demand import Demand
from qcluster.broker.expiry import QueueExpiry
from qcluster.broker.gate import Gate
from qcluster.broker.homes import Homes, rehome
from qcluster.broker.link_board import LinkBoard
from qcluster.broker.link_planner import LinkPlanner
from qcluster.broker.lobby import Lobby
from qcluster.broker.logins import Logins
from qcluster.broker.meters import Meters
from qcluster.broker.private import PrivateQueues
from qcluster.broker.reconcile import reconcile
from qcluster.broker.replicated import ReplicatedQueues
from qcluster.broker.restamp import Restamper
from qcluster.broker.routes import Routes
from qcluster.broker.rules import Rules
from qcluster.broker.session import Session
from qcluster.broker.standing import Standing
from qcluster.broker.subscriptions import Subscriptions
from qcluster.broker.survey import Survey
from qcluster.broker.tracing import Tracing
from qcluster.broker.usage import Usage
from qcluster.cluster.cluster import Cluster
from qcluster.cluster.dealing import Dealing
from qcluster.cluster.lane import Lane
from qcluster.cluster.relay import Relays
from qcluster.cluster.view import View
from qcluster.config import Address, MemberConfig
from qcluster.loop.loop import Loop
from qcluster.loop.pending import Pending, after_batches, spawn
from qcluster.queues.tap import Ids
from qcluster.replication.groups import Groups
from qcluster.storage.disk import Disk
from qcluster.storage.store import MessageStore
from qcluster.storage.topology_file import TopologyFile
from qcluster.topology.entities import Binding, Home, QueueSpec, RosterEntry
from qcluster.topology.roster import change_status
from qcluster.topology.state import Edit, State
from qcluster.topology.topology import Topology, Update
from qcluster.wire.cluster_methods import Administer, Enrol, Owned
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method
from qcluster.wire.methods import BasicCancel, BasicConsume, decode_method

# A member redirects a client when it has this many more connections than another.
REDIRECT_MARGIN = 4


class Broker:
    def __init__(self, loop: Loop, config: MemberConfig, disk: Disk, topology_file: TopologyFile) -> None:
        """Blocks while it reads what is stored."""
        self.loop = loop
        self.config = config
        self.sessions: dict[Session, None] = {}
        self.is_provisioning = False
        self.topology = Topology()
        self.store = MessageStore(loop, disk, config.message_memory_bytes, config.segment_bytes, config.disk_free_bytes)
        self.gate = Gate(self.store)
        self.catalog = Catalog(loop, self.topology, self.store)
        self.cluster = Cluster(loop, config, self.topology, topology_file, self)
        self.failure = self.cluster.failure
        traffic = self.cluster.traffic
        dealing = Dealing(traffic, self.catalog.engines)
        relays = Relays(traffic, self.catalog.engines)
        self.groups = Groups(self.cluster, self.store, dealing)
        self.replicated = ReplicatedQueues(self.cluster, self.catalog, self.groups)
        self.gate.on_change.append(lambda gate: relays.set_held(gate.is_closed))
        self.gate.on_change.append(lambda gate: self.groups.set_short_of_memory(gate.is_short_of_memory))
        relays.set_held(self.gate.is_closed)
        self.lobby = Lobby(loop, config)
        self.rules = Rules(loop, config, self.topology, self.catalog, self.replicated)
        self.meters = Meters(self.cluster, self.catalog)
        self.routes = Routes(config.name, self.topology.router, self.catalog, relays, self.meters, Ids(loop))
        self.private = PrivateQueues(self.cluster, self.catalog, self.routes)
        self.subscriptions = Subscriptions(self.cluster, self.catalog, dealing, self.private)
        self.census = Census(traffic, self.catalog, dealing, self.replicated)
        self.survey = Survey(loop, config.name, traffic)
        self.access = Access(loop, self.topology, self.sessions)
        self.logins = Logins(loop, config, self.topology)
        self.usage = Usage(self.cluster)
        self.administration = Administration(self.cluster, self.catalog, self.replicated)
        self.tracing = Tracing(self)
        self.demand = Demand(traffic, self.catalog, self.subscriptions)
        self.link_board = LinkBoard(self.cluster)
        LinkPlanner(self.cluster, self.administration)
        Homes(self.cluster, self.catalog, relays)
        DeadLetters(loop, self.catalog, self.routes)
        Restamper(self.cluster, self.catalog, self.private)
        self.standing = Standing(self)
        QueueExpiry(self.cluster, self.catalog, self.private)
        self.topology.watchers.append(self._reroute)
        # A route notes whether its queues may refuse a message, and a policy can reach a queue turns after it is set.
        for queue_changes in (self.catalog.on_add, self.catalog.on_configure, self.catalog.on_remove):
            queue_changes.append(lambda record: self.routes.queue_changed(record.spec, record.key))
        for lane_changes in (traffic.on_open, traffic.on_close):
            lane_changes.append(lambda lane: self.routes.invalidate())
        traffic.on(Owned, self._on_owned)
        traffic.on_ask(Owned, lambda lane, envelope, respond: respond(self._on_owned(lane, envelope)))
        self.cluster.load()

    @property
    def is_ready(self) -> bool:
        return self.cluster.readiness.ready().is_done and not self.standing.refusal and not self.is_provisioning

    def start(self) -> None:
        self.standing.start()
        self.cluster.start()

    def stop(self) -> Pending[None]:
        stopped: Pending[None] = Pending(self.loop)

        async def leave() -> None:
            await self.standing.stop()
            await after_batches(self.loop)
            self.cluster.keeper.when_safe(lambda: self.store.close(lambda: stopped.resolve(None)))

        spawn(leave())
        return stopped

    def check_in_service(self) -> None:
        if self.standing.refusal:
            raise AmqpError(Reply.CONNECTION_FORCED, self.standing.refusal)

    def open_session(
        self, user: str, vhost: str, evict: Callable[[AmqpError], None], is_client: bool = True
    ) -> Session:
        """The user `access.SYSTEM` is the broker itself, which may do anything."""
        self.check_in_service()
        rights = self.access.rights(user, vhost)
        rights.check_vhost()
        if is_client:
            self.usage.connect(user, vhost)
        session = Session(self, rights, evict, is_client)
        self.sessions[session] = None
        return session

    def forget_session(self, session: Session) -> None:
        del self.sessions[session]
        if session.introduction is not None:
            self.meters.events["connection_closed"] += 1
        if session.is_client:
            self.usage.disconnect(session.user, session.vhost)

    def known_hosts(self) -> list[Address]:
        return [member.address for member in self.cluster.view.members]

    def less_loaded_member(self) -> Address | None:
        """Where a new client would be better off."""
        peers = [peer for peer in self.cluster.mesh.linked_peers() if peer.member in self.cluster.view.members]
        lightest = min(peers, key=lambda peer: peer.load, default=None)
        if lightest is None or self.load() - lightest.load < REDIRECT_MARGIN:
            return None
        return lightest.address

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
            "tls_links": self.config.tls_links,
            "tls_port": self.config.tls_port,
            "links": [
                {
                    "name": name,
                    "up": peer.is_linked,
                    "send_bytes": peer.all_sent_bytes,
                    "recv_bytes": peer.all_received_bytes,
                }
                for name, peer in peers.items()
            ],
        }

    # What the cluster calls.

    def load(self) -> int:
        return self.usage.connections

    def holds_messages(self) -> bool:
        return bool(self.catalog.engines or self.store.unclaimed() or self.store.logs())

    def decide(self, origin: str, vhost: str, method: Method, creation: str) -> Edit:
        if isinstance(method, Enrol):
            names, entries = self.cluster.view.names, self.topology.all(RosterEntry)
            entry = change_status(entries, names, method.name, method.status, method.force)
            entries = [entry, *(other for other in entries if other.name != entry.name)]
            return Edit([entry, *rehome(self.topology.all(Home), entries, names)])
        if isinstance(method, Administer):
            return self.administration.decide(Edit.from_table(method.edit), creation)
        return self.rules.decide(origin, vhost, method, creation)

    def reconcile(self, merged: State, view: View, served: list[State]) -> Edit:
        self.meters.events["merge"] += 1
        return reconcile(merged, view, served, lambda: self.meters.events.update(["conflict"]))

    def _reroute(self, updates: list[Update]) -> None:
        for old, new in updates:
            match new or old:
                case Binding() as binding:
                    self.routes.binding_changed(binding)
                case QueueSpec() as spec:
                    self.routes.queue_changed(spec, spec.key)
                case Home(vhost=vhost, queue=name):
                    if record := self.catalog.shared(vhost, name):
                        self.routes.queue_changed(record.spec, record.key)
                case _:
                    self.routes.invalidate()
                    return

    def _on_owned(self, lane: Lane, envelope: Owned) -> Method | None:
        method = decode_method(envelope.method)
        if isinstance(method, BasicConsume | BasicCancel):
            return self.subscriptions.apply(lane, envelope, method)
        self.private.apply(lane, envelope, method)
        return None
