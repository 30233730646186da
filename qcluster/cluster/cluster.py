"""Puts links, membership, ordering and traffic together for one member."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Protocol

from qcluster.cluster.detector import Detector
from qcluster.cluster.keeper import Keeper
from qcluster.cluster.lane import Lane
from qcluster.cluster.link import Acceptor
from qcluster.cluster.membership import Membership
from qcluster.cluster.mesh import Mesh, MeshOwner
from qcluster.cluster.peer import Peer
from qcluster.cluster.readiness import Readiness
from qcluster.cluster.replica import Replica
from qcluster.cluster.requests import Requests
from qcluster.cluster.sequencer import Rules, Sequencer
from qcluster.cluster.traffic import Traffic
from qcluster.cluster.view import View
from qcluster.config import Address, MemberConfig
from qcluster.loop.loop import Loop
from qcluster.loop.pending import Pending
from qcluster.loop.socket import Socket
from qcluster.storage.topology_file import TopologyFile
from qcluster.topology.defaults import initial_state
from qcluster.topology.entities import RosterEntry
from qcluster.topology.roster import is_enrolled
from qcluster.topology.topology import Topology
from qcluster.wire.cluster_methods import Hello
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method

log = logging.getLogger(__name__)


class Tenant(Rules, Protocol):
    """The broker, as the cluster sees it."""

    def load(self) -> int: ...

    def holds_messages(self) -> bool: ...


class Cluster(MeshOwner):
    def __init__(
        self, loop: Loop, config: MemberConfig, topology: Topology, file: TopologyFile, tenant: Tenant
    ) -> None:
        self.loop = loop
        self.config = config
        self.topology = topology
        self.failure: Pending[str] = Pending(loop)
        self.on_view: list[Callable[[View, View], None]] = []
        self.on_tick: list[Callable[[], None]] = []
        self.on_invitation: Callable[[], None] = lambda: None
        self.keeper = Keeper(loop, topology, file)
        self.mesh = Mesh(loop, config, self)
        self.detector = Detector(self.mesh, tenant.load)
        self.membership = Membership(self.mesh, self.detector, "", self._view_changed)
        self.replica = Replica(self.mesh, topology, self.keeper, self._topology_advanced)
        self.replica.holds_messages = tenant.holds_messages
        self.requests = Requests(self.mesh)
        self.traffic = Traffic(self.replica, str(config.propagation), self._synched, self._refuse_traffic)
        self.readiness = Readiness(config, self.membership, self.replica, self.traffic)
        self.sequencer = Sequencer(self.mesh, self.membership, self.replica, self.readiness, tenant)
        self._tick_s = config.tick_s
        self._ticked_at = self._started_at = loop.now
        self._has_had_list = False

    @property
    def view(self) -> View:
        return self.membership.view

    def load(self) -> None:
        """Read the stored topology. It blocks."""
        self.keeper.load()
        self.membership.view = View(self.keeper.epoch, cluster_id=self.keeper.cluster_id)

    def start(self) -> None:
        self._ticked_at = self._started_at = self.membership.seeker.since = self.loop.now
        self._ask_seeds()
        self._tick()

    def withdraw(self) -> None:
        """Tell the others, leave the list, and link to no one until `rejoin`."""
        self.membership.leave()
        self.mesh.close()
        self.membership.step_out()
        self.mesh.forget_all()

    def rejoin(self) -> None:
        self.mesh.reopen()
        self.membership.is_leaving = False
        self.membership.seeker.since = self.loop.now
        self._want_roster()

    def accept_link(self, socket: Socket, nonce: bytes, unread: bytes) -> None:
        """Take over a connection whose Start-Ok chose the members' mechanism."""
        socket.handler = Acceptor(self.mesh, socket, nonce)
        socket.handler.received(unread)

    def is_listed(self, name: str) -> bool:
        """Whether the process that last answered to this name is in the list."""
        peer = self.mesh.peers.get(name)
        return peer is not None and peer.member in self.view.members

    def absent(self) -> list[str]:
        """The members of the roster that are not in the list."""
        present = {self.config.name, *self.view.names}
        return [entry.name for entry in self._roster() if entry.name not in present]

    # What the mesh calls.

    def introduce(self, hello: Hello) -> None:
        hello.cluster_id = self.view.cluster_id
        hello.holds_data = not hello.cluster_id and self._holds_data()

    def check_cluster(self, hello: Hello) -> None:
        name, mine = hello.member["name"], self.view.cluster_id
        if hello.cluster_id:
            is_foreign = mine not in ("", hello.cluster_id)
        else:
            # A wiped member may have served clients before the cluster found it again.
            is_known = name in self.view.names or self.topology.get(RosterEntry, name) is not None
            is_foreign = hello.holds_data and not is_known and (bool(mine) or self._holds_data())
        if is_foreign:
            raise AmqpError(
                Reply.NOT_ALLOWED,
                f"the data directories of '{name}' and '{self.config.name}' belong to different clusters; "
                "a member joins with an empty one",
            )
        if hello.holds_data and not mine:
            self.membership.lone_holders.add(hello.member["identity"])

    def invited(self) -> None:
        self.on_invitation()

    def peer_linked(self, peer: Peer) -> None:
        self.membership.announce_to(peer)
        self._open_lane(peer)

    def peer_failed(self, peer: Peer) -> None:
        self.membership.schedule()

    def session_restarted(self, peer: Peer) -> None:
        self.traffic.close(peer.name)
        self.replica.transfer.discard(peer.name)
        self.membership.schedule()
        if peer.member in self.view.members:
            self.membership.announce_to(peer)
            if peer.member == self.view.leader:
                self._follow()
            self.traffic.open(peer)

    def traffic_received(self, peer: Peer, method: Method) -> None:
        self.traffic.receive(peer.name, method)

    def _roster(self) -> list[RosterEntry]:
        return [entry for entry in self.topology.all(RosterEntry) if is_enrolled(entry)]

    def _want_roster(self) -> None:
        for entry in self._roster():
            self.mesh.want(entry.name, Address(entry.host, entry.port))

    def _open_lane(self, peer: Peer) -> None:
        if peer.member in self.view.members and peer.name not in self.traffic.lanes:
            self.traffic.open(peer)

    def _holds_data(self) -> bool:
        return self.topology.state.entries != initial_state().entries

    def _follow(self) -> None:
        self.requests.suspend()
        self.replica.follow(self.view)

    def _view_changed(self, previous: View, view: View) -> None:
        self._has_had_list |= bool(view.members)
        self.keeper.cluster_id, self.keeper.epoch = view.cluster_id, view.epoch
        if not view.members:
            self.readiness.suspend()
        if view.leadership != previous.leadership:
            self.sequencer.begin(view.leadership if self.membership.is_leader else "")
            self._follow()
        self.sequencer.schedule()
        for member in previous.members:
            peer = self.mesh.peers.get(member.name)
            # If the name has a new incarnation, the session with the old one has ended already.
            if member not in view.members and peer is not None and peer.member in (member, None):
                self.mesh.restart_session(peer)
        for peer in self.mesh.peers.values():
            self._open_lane(peer)
        for watcher in self.on_view:
            watcher(previous, view)
        self.readiness.check()

    def _topology_advanced(self) -> None:
        self.requests.resume(self.view)
        self.traffic.topology_advanced()
        self.readiness.check()

    def _synched(self) -> None:
        self.readiness.check()

    def _refuse_traffic(self, lane: Lane, error: AmqpError) -> None:
        if lane.is_open:
            log.error("starting the link with %s afresh: %s", lane.name, error.detail)
            self.mesh.restart_session(self.mesh.peers[lane.name])

    def _tick(self) -> None:
        now = self.loop.now
        late_s = now - self._ticked_at - self._tick_s
        stalled_s = late_s if late_s > self._tick_s else 0.0
        self._ticked_at = now
        self.loop.call_later(self._tick_s, self._tick)
        self.readiness.ready()
        for watcher in self.on_tick:
            watcher()
        if self.membership.is_leaving:
            return
        if stalled_s:
            self.detector.restart_timers()
            self.membership.seeker.since += stalled_s
        self._want_roster()
        self.membership.tick()
        self.mesh.tick(stalled_s)
        self.detector.tick(self.view)
        self.sequencer.tick(stalled_s)
        if not self.view.members and self.membership.seeker.should_found(self.absent(), self._needs_company()):
            self.membership.found()

    def _needs_company(self) -> bool:
        """A new member that was told to join must not start a cluster of its own."""
        seeds = [self.mesh.seeds[address] for address in self.config.join]
        return not self._has_had_list and not self.absent() and not all(seed.is_self for seed in seeds)

    def _ask_seeds(self) -> None:
        if self.membership.is_leaving or len(self.view.members) > 1:
            return
        seeds = [self.mesh.ask(address) for address in self.config.join]
        if not seeds:
            return
        self.loop.call_later(self.config.join_interval_s, self._ask_seeds)
        waited_s = self.loop.now - self._started_at
        problems = "; ".join(f"{seed.address}: {seed.problem}" for seed in seeds if not seed.name)
        # A name stays taken until its last holder is found dead, so that refusal needs time to be believed.
        is_final = all(
            seed.is_refused and ("RESOURCE_LOCKED" not in seed.problem or waited_s > 2 * self.config.detection_s)
            for seed in seeds
        )
        if not self._needs_company():
            if is_final:
                self.mesh.warn_once(f"cannot join {problems}")
        elif is_final:
            self.failure.resolve(f"cannot join {problems}")
        elif waited_s > self.config.join_timeout_s:
            unlinked = ", ".join(f"{p.name} at {p.address}" for p in self.mesh.peers.values() if not p.is_linked)
            why = problems or f"no link in both directions with {unlinked or 'its leader'}; check --advertise"
            self.failure.resolve(f"cannot join after trying for {self.config.join_timeout_s:g} s: {why}")
