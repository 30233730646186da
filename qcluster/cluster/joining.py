"""How a member finds a list to join or founds its own, and how a leader lets members in."""

from __future__ import annotations

import math

import attrs

from qcluster.cluster.mesh import Mesh
from qcluster.cluster.view import Member, View
from qcluster.wire.cluster_methods import Join

# A member that is put out again within this many detection periods waits longer to come back.
FLAP_WINDOW_PERIODS = 10
MAX_BACKOFF_PERIODS = 1.5


class Seeker:
    """The side that wants to get in."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        # The leaders that may put this member's list at the end of theirs.
        self.asked: set[str] = set()
        self.since = mesh.loop.now
        self._last_join: Join | None = None
        self._backoff_s = 0.0
        self._put_out_at = -math.inf

    def view_changed(self) -> None:
        self.asked.clear()
        self.since = self._mesh.loop.now

    def put_out(self) -> None:
        now, detection_s = self._mesh.loop.now, self._mesh.config.detection_s
        if now - self._put_out_at > FLAP_WINDOW_PERIODS * detection_s:
            self._backoff_s = 0.0
        else:
            self._backoff_s = min(max(2 * self._backoff_s, self._mesh.config.tick_s), MAX_BACKOFF_PERIODS * detection_s)
        self._put_out_at = now

    def repeat(self) -> None:
        self._last_join = None

    def seek(self, view: View) -> None:
        """Ask to join the best list in reach that beats `view`."""
        mesh = self._mesh
        if mesh.loop.now < self._put_out_at + self._backoff_s:
            return
        best = view
        for peer in mesh.linked_peers():
            theirs = peer.view
            if theirs and theirs.leader == peer.member and theirs.absorbs(best) and self._can_join(view, theirs):
                best = theirs
        if best is view:
            return
        join = Join(mesh.me.name, view.to_table(), best.leadership, best.epoch)
        if join != self._last_join:
            self._last_join = join
            self.asked.add(best.names[0])
            seeds = [seed.name for seed in mesh.seeds.values() if seed.name in best.names]
            mesh.send(seeds[0] if seeds and seeds[0] else best.names[0], join)

    def should_found(self, absent: list[str], needs_company: bool) -> bool:
        """For a member without a list. `absent` is the rest of its roster."""
        mesh = self._mesh
        met = [peer for peer in mesh.linked_peers() if peer.view is not None]
        sees_list = any(peer.view and peer.view.members for peer in met)
        is_first = all(mesh.me.name < peer.name for peer in met)
        periods = (mesh.loop.now - self.since) / mesh.config.detection_s
        if needs_company:
            return bool(met) and not sees_list and is_first and periods >= 1
        if is_first and not sees_list:
            return periods >= 1 or set(absent) <= {peer.name for peer in met}
        return periods >= 2

    def _can_join(self, mine: View, theirs: View) -> bool:
        mesh = self._mesh
        if mine.cluster_id and theirs.cluster_id not in ("", mine.cluster_id):
            return False
        if not {mesh.me.name, *mine.names}.isdisjoint(theirs.names):
            return False
        return all(is_linked_to(mesh, member) for member in theirs.members)


@attrs.frozen
class _Application:
    view: View
    at: float


class Doorkeeper:
    """The leader's side. A list is admitted whole, once each of its members has asked."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._applications: dict[str, _Application] = {}

    def view_changed(self) -> None:
        self._applications.clear()

    def receive(self, join: Join, view: View) -> None:
        if (join.leadership, join.epoch) == (view.leadership, view.epoch) and join.name not in view.names:
            self._applications[join.name] = _Application(View.from_table(join.view), self._mesh.loop.now)

    def next_admitted(self) -> View | None:
        """The view of those who may come in, with a lone newcomer as its only member."""
        mesh = self._mesh
        fresh = {
            name: application.view
            for name, application in self._applications.items()
            if mesh.loop.now - application.at < mesh.config.detection_s / 2
        }
        for name, view in fresh.items():
            peer = mesh.peers.get(name)
            if peer is None or peer.member is None or peer.view != view:
                continue
            members = view.members or (peer.member,)
            if all(fresh.get(member.name) == view and is_linked_to(mesh, member) for member in members):
                return attrs.evolve(view, members=members)
        return None


def is_linked_to(mesh: Mesh, member: Member) -> bool:
    peer = mesh.peers.get(member.name)
    return peer is not None and peer.is_linked and peer.member == member
