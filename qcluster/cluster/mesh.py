"""Keeps this member linked to every other that it knows of, and notices when one cannot be reached."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from qcluster.cluster.handshake import NEWEST_VERSION, OLDEST_VERSION
from qcluster.cluster.link import Dialler
from qcluster.cluster.peer import TRAFFIC, Peer
from qcluster.cluster.view import Member
from qcluster.config import Address, MemberConfig
from qcluster.loop.loop import Loop
from qcluster.wire.cluster_methods import Hello
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Method)

FIRST_REDIAL_S = 0.01
MAX_WARNINGS_REMEMBERED = 256


class MeshOwner:
    """What the mesh needs from the layers above it."""

    def introduce(self, hello: Hello) -> None:
        """Say which cluster this member belongs to."""

    def check_cluster(self, hello: Hello) -> None:
        """Raise AmqpError if the sender belongs to another."""

    def invited(self) -> None:
        """An operator wants this member back."""

    def peer_linked(self, peer: Peer) -> None:
        """Both connections are up, perhaps again."""

    def peer_failed(self, peer: Peer) -> None:
        """`peer.failure` has a value."""

    def session_restarted(self, peer: Peer) -> None:
        """What was sent to it may not have arrived, and it has forgotten what did."""

    def traffic_received(self, peer: Peer, method: Method) -> None:
        """A method on the traffic channel."""


@attrs.define
class Seed:
    """An address to ask, whose member's name is not known."""

    address: Address
    is_dialling: bool = False
    is_self: bool = False
    name: str | None = None
    problem: str = "no answer"
    is_refused: bool = False


class Mesh:
    def __init__(self, loop: Loop, config: MemberConfig, owner: MeshOwner) -> None:
        self.loop = loop
        self.config = config
        self.me = Member(config.name, config.identity, loop.new_id(), config.address)
        self.peers: dict[str, Peer] = {}
        self.seeds: dict[Address, Seed] = {}
        self.is_closed = False
        self._owner = owner
        self._handlers: dict[type[Method], Callable[[str, Any], None]] = {}
        self._diallers: dict[str, Dialler] = {}
        self._redial_s: dict[str, float] = {}
        self._highest_session = 0
        self._warned: set[str] = set()

    def on(self, kind: type[M], handler: Callable[[str, M], None]) -> None:
        """Have control methods of this kind passed to `handler`, with their sender's name."""
        self._handlers[kind] = handler

    def send(self, name: str, method: Method) -> None:
        if name == self.me.name:
            self.loop.soon(lambda: self._handlers[type(method)](name, method))
        elif peer := self.peers.get(name):
            peer.send(method)

    def linked_peers(self) -> list[Peer]:
        return [peer for peer in self.peers.values() if peer.is_linked]

    def want(self, name: str, address: Address) -> None:
        """Link to this member. A wish that is not repeated lapses."""
        if name != self.me.name:
            self._peer(name, address).wanted_at = self.loop.now

    def ask(self, address: Address, invite: bool = False) -> Seed:
        """Find out who is at `address`, and link to it. An invitation also brings back a member that has left."""
        seed = self.seeds.setdefault(address, Seed(address))
        if not seed.is_dialling and (invite or not (seed.is_self or seed.name in self.peers)):
            seed.is_dialling = True
            Dialler(self, address, None, invite)
        return seed

    def restart_session(self, peer: Peer, at_least: int = 0) -> None:
        peer.begin_session(at_least or peer.session + 1)
        self._highest_session = max(self._highest_session, peer.session)
        self._owner.session_restarted(peer)

    def tick(self, stalled_s: float) -> None:
        now, detection_s = self.loop.now, self.config.detection_s
        for peer in list(self.peers.values()):
            # Time in which this member did not run says nothing about the others.
            peer.heard_inbound_at = min(now, peer.heard_inbound_at + stalled_s)
            peer.heard_outbound_at = min(now, peer.heard_outbound_at + stalled_s)
            peer.wanted_at += stalled_s
            if now - min(peer.heard_inbound_at, peer.heard_outbound_at) > detection_s:
                peer.is_silent = True
                # A new connection recovers sooner than TCP's retransmissions would.
                if peer.inbound is not None and now - peer.heard_inbound_at > detection_s:
                    peer.inbound.close()
                    peer.inbound = None
                if peer.outbound is not None and now - peer.heard_outbound_at > detection_s:
                    peer.outbound.close()
                    peer.outbound = None
            if not peer.is_linked and now - peer.wanted_at > 2 * detection_s:
                self._forget(peer)

    def close(self) -> None:
        self.is_closed = True
        for peer in self.peers.values():
            peer.flush()
            peer.disconnect()

    def forget_all(self) -> None:
        for peer in list(self.peers.values()):
            self._forget(peer)

    def reopen(self) -> None:
        """As far as the others can tell, the process has restarted."""
        self.me = attrs.evolve(self.me, incarnation=self.loop.new_id())
        self.is_closed = False

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            if len(self._warned) >= MAX_WARNINGS_REMEMBERED:
                self._warned.clear()
            self._warned.add(text)
            log.warning("%s", text)

    # The rest is for the ends of links.

    def hello(self, session: int) -> Hello:
        hello = Hello(OLDEST_VERSION, NEWEST_VERSION, self.me.to_table(), session=session)
        self._owner.introduce(hello)
        return hello

    def check_welcome(self, hello: Hello) -> Member:
        member = Member.from_table(hello.member)
        if self.is_closed and hello.invite:
            self._owner.check_cluster(hello)
            self._owner.invited()
        if self.is_closed:
            raise AmqpError(Reply.CONNECTION_FORCED, f"{self.me.name} is out of service")
        if member == self.me:
            return member
        peer = self.peers.get(member.name)
        if member.name == self.me.name or (peer is not None and peer.is_linked and peer.member != member):
            raise AmqpError(
                Reply.RESOURCE_LOCKED, f"the name '{member.name}' is taken by a running member; choose another --name"
            )
        self._owner.check_cluster(hello)
        return member

    def discover(self, hello: Hello) -> None:
        member = self.check_welcome(hello)
        self.want(member.name, member.address)

    def meet(self, hello: Hello) -> Peer:
        """Agree on who the other end is, and on the session."""
        member = self.check_welcome(hello)
        peer = self._peer(member.name, member.address)
        peer.is_refusing = False
        if peer.member != member:
            is_first = peer.member is None
            peer.member, peer.address, peer.is_leaving = member, member.address, False
            if not is_first:
                self.restart_session(peer, max(peer.session + 1, hello.session))
        if hello.session > peer.session:
            self.restart_session(peer, hello.session)
        return peer

    def attached(self, peer: Peer) -> None:
        if peer.is_linked:
            peer.is_silent = False
            self._redial_s.pop(peer.name, None)
            self._owner.peer_linked(peer)
        else:
            self._dial(peer)

    def dispatch(self, peer: Peer, channel: int, method: Method) -> None:
        if channel == TRAFFIC:
            self._owner.traffic_received(peer, method)
        elif handler := self._handlers.get(type(method)):
            handler(peer.name, method)
        else:
            raise AmqpError(Reply.COMMAND_INVALID, f"{method.NAME} is not a control method")

    def dial_ended(self, dialler: Dialler, reason: str, refused: bool) -> None:
        peer = dialler.wanted
        if peer is None:
            seed = self.seeds[dialler.address]
            seed.is_dialling = False
            # A member that is out of service may soon be back, like one whose port is closed.
            seed.is_refused = bool(dialler.refusal) and not dialler.refusal.startswith(Reply.CONNECTION_FORCED.name)
            seed.problem = dialler.refusal or reason
            seed.name = None if dialler.refusal else dialler.found
            seed.is_self = seed.name == self.me.name
            return
        if self._diallers.get(peer.name) is not dialler:
            return
        del self._diallers[peer.name]
        if dialler.refusal and not peer.is_leaving:
            self.warn_once(f"cannot link to {peer.name} at {dialler.address}: {dialler.refusal}")
        delay_s = self._redial_s.get(peer.name, 0.0)
        self._redial_s[peer.name] = min(max(2 * delay_s, FIRST_REDIAL_S), self.config.tick_s)
        self.loop.call_later(delay_s, lambda: self._dial(peer))
        is_elsewhere = dialler.found not in (None, peer.name)
        if (refused or is_elsewhere) and dialler.address == peer.address and not peer.is_refusing:
            peer.is_refusing = True
            peer.disconnect()
            self._owner.peer_failed(peer)

    def _peer(self, name: str, address: Address) -> Peer:
        if name not in self.peers:
            # Above every number in use, since the other end may remember a session that this one forgot.
            self._highest_session += 1
            self.peers[name] = Peer(self.loop, name, address, self._highest_session, self.restart_session)
            self._dial(self.peers[name])
        return self.peers[name]

    def _dial(self, peer: Peer) -> None:
        if not self.is_closed and self.peers.get(peer.name) is peer and peer.name not in self._diallers:
            self._diallers[peer.name] = Dialler(self, peer.address, peer)

    def _forget(self, peer: Peer) -> None:
        del self.peers[peer.name]
        self.restart_session(peer)
        self._redial_s.pop(peer.name, None)
        if dialler := self._diallers.pop(peer.name, None):
            dialler.socket.close()
