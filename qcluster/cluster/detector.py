"""Decides which members of the list this member has lost, and sends the pings that tell."""

from __future__ import annotations

from collections.abc import Callable

from qcluster.cluster.mesh import Mesh
from qcluster.cluster.view import Member, View
from qcluster.wire.cluster_methods import Ping


class Detector:
    def __init__(self, mesh: Mesh, measure_load: Callable[[], int]) -> None:
        self._mesh = mesh
        self._measure_load = measure_load
        self._ticks = 0
        self._diverged_at: dict[str, float] = {}
        mesh.on(Ping, self._on_ping)

    def tick(self, view: View) -> None:
        """Ping the previous member in the ring, and on every other tick keep all the links alive."""
        self._ticks += 1
        me = self._mesh.me
        previous = view.members[view.members.index(me) - 1].name if view.members else None
        for peer in self._mesh.peers.values():
            if peer.outbound is not None and (peer.name == previous or self._ticks % 2):
                peer.send(Ping(self._measure_load(), reply=peer.name == previous))

    def probe(self, name: str) -> None:
        self._mesh.send(name, Ping(self._measure_load(), reply=True))

    def restart_timers(self) -> None:
        self._diverged_at.clear()

    def unreachable(self, member: Member) -> str:
        """Why this incarnation cannot be reached, or nothing."""
        peer = self._mesh.peers.get(member.name)
        if peer is None:
            return "it is not linked"
        return "it has restarted" if peer.member not in (None, member) else peer.failure

    def departed(self, member: Member, view: View) -> str:
        """Why a member that can be reached is no longer in this list, or nothing."""
        theirs = self._mesh.peers[member.name].view
        if theirs is None:
            return ""
        if theirs.epoch >= view.epoch and self._mesh.me not in theirs.members:
            return "it is in another list"
        if theirs.leadership == view.leadership:
            self._diverged_at.pop(member.name, None)
            return ""
        now = self._mesh.loop.now
        is_overdue = now - self._diverged_at.setdefault(member.name, now) > self._mesh.config.detection_s
        return "it follows another leader" if is_overdue else ""

    def lost(self, view: View) -> dict[Member, str]:
        reasons = {
            member: self.unreachable(member) or self.departed(member, view)
            for member in view.members
            if member != self._mesh.me
        }
        return {member: reason for member, reason in reasons.items() if reason}

    def _on_ping(self, sender: str, ping: Ping) -> None:
        peer = self._mesh.peers[sender]
        peer.load = ping.load
        if ping.reply:
            peer.send(Ping(self._measure_load()))
