"""The ordered member list.

Every member announces its view to all that it is linked with, and `flush` compares what it hears
with what it has. It follows the first member of its list that it has not lost. If that is itself,
it leads: it removes the lost and admits those who ask. A takeover is nothing more than that.
"""

from __future__ import annotations

import logging
from collections.abc import Callable

import attrs

from qcluster.cluster.detector import Detector
from qcluster.cluster.joining import Doorkeeper, Seeker
from qcluster.cluster.mesh import Mesh
from qcluster.cluster.peer import Peer
from qcluster.cluster.view import Member, View
from qcluster.loop.loop import Batcher
from qcluster.wire import cluster_methods
from qcluster.wire.cluster_methods import Join, Leave, Suspect

log = logging.getLogger(__name__)


class Membership(Batcher):
    def __init__(self, mesh: Mesh, detector: Detector, cluster_id: str, on_view: Callable[[View, View], None]) -> None:
        super().__init__(mesh.loop)
        self.view = View(cluster_id=cluster_id)
        # The identities of members that have said that they hold data and belong to no cluster yet.
        self.lone_holders: set[str] = set()
        self.seeker = Seeker(mesh)
        self.is_leaving = False
        self._mesh = mesh
        self._detector = detector
        self._on_view = on_view
        self._doorkeeper = Doorkeeper(mesh)
        self._expelled: dict[str, str] = {}
        # How many times it has found that another member failed, or may have.
        self.suspicions = 0
        self._suspected: set[str] = set()
        # For each accuser and suspect, when the accusation was first and last made.
        self._accusations: dict[tuple[str, str], tuple[float, float]] = {}
        mesh.on(cluster_methods.Membership, self._on_membership)
        mesh.on(Join, self._on_join)
        mesh.on(Leave, self._on_leave)
        mesh.on(Suspect, self._on_suspect)

    @property
    def is_leader(self) -> bool:
        return self.view.leader == self._mesh.me

    def tick(self) -> None:
        self.seeker.repeat()
        self._suspected.clear()
        for view in (self.view, *(peer.view for peer in self._mesh.linked_peers() if peer.view)):
            self._want_all(view)
        self.schedule()

    def announce_to(self, peer: Peer) -> None:
        peer.send(cluster_methods.Membership(self.view.to_table()))
        self.schedule()

    def found(self) -> None:
        self._lead((self._mesh.me,), "founded a list")

    def renew_leadership(self) -> None:
        self._lead(self.view.members, "started a new leadership")

    def expel(self, name: str, reason: str) -> None:
        self._expelled[name] = reason
        self.schedule()

    def leave(self) -> None:
        self.is_leaving = True
        for peer in self._mesh.peers.values():
            peer.send(Leave())

    def step_out(self) -> None:
        if self.view.members:
            self._install(View(self.view.epoch + 1, "", self.view.cluster_id), "has left the list")

    def flush(self) -> None:
        if self.is_leaving:
            return
        while (offered := self._offered_view()) is not None:
            self._install(offered, f"{offered.names[0]} announced the list")
        if self.view.members:
            lost = self._detector.lost(self.view)
            first = next(member for member in self.view.members if member not in lost)
            if first == self._mesh.me:
                self._keep_list(lost)
            else:
                self._report(lost, first)
        self.seeker.seek(self.view)

    def _offered_view(self) -> View | None:
        mesh, view = self._mesh, self.view
        for member in view.members:
            if member == mesh.me:
                break
            if not self._detector.unreachable(member):
                theirs = mesh.peers[member.name].view
                if theirs and self._is_step_forward(theirs):
                    return theirs
                if not self._detector.departed(member, view):
                    return None
        for peer in mesh.linked_peers():
            theirs = peer.view
            was_asked = peer.name in self.seeker.asked and (self.is_leader or not view.members)
            if was_asked and theirs and theirs.leader == peer.member and self._is_step_forward(theirs):
                return theirs
        return None

    def _is_step_forward(self, theirs: View) -> bool:
        return theirs.epoch > self.view.epoch and self._mesh.me in theirs.members

    def _keep_list(self, lost: dict[Member, str]) -> None:
        view = self.view
        peers = self._mesh.peers
        self.suspicions += sum(not (member.name in peers and peers[member.name].is_leaving) for member in lost)
        lost |= {member: self._expelled[member.name] for member in view.members if member.name in self._expelled}
        remaining = tuple(member for member in view.members if member not in lost)
        why = "; ".join(f"removed {member.name}: {reason}" for member, reason in lost.items())
        if len(remaining) == 1 and any(self._has_list_without_me(member) for member in lost):
            # Leading alone would only make a second history to merge.
            self.seeker.put_out()
            self._install(View(self._next_epoch(view.members), "", view.cluster_id), "was removed, and asks to rejoin")
        elif not self.is_leader:
            self._lead(remaining, f"took over as leader; {why}")
        elif lost or self._is_outbid():
            self._install(attrs.evolve(view, epoch=self._next_epoch(remaining), members=remaining), why or "renumbered")
        elif (theirs := self._doorkeeper.next_admitted()) is not None:
            cluster_id = view.cluster_id or theirs.cluster_id or self._new_cluster_id(theirs)
            self._lead(view.members + theirs.members, f"admitted {', '.join(theirs.names)}", cluster_id)

    def _new_cluster_id(self, theirs: View) -> str:
        """It starts as the identity of the member that has been in use, since a cluster is named after that."""
        founder = next((each for each in theirs.members if each.identity in self.lone_holders), self._mesh.me)
        return founder.identity[:8] + self.loop.new_id()

    def _has_list_without_me(self, member: Member) -> bool:
        if self._detector.unreachable(member):
            return False
        theirs = self._mesh.peers[member.name].view
        return theirs is not None and bool(theirs.members) and self._mesh.me not in theirs.members

    def _is_outbid(self) -> bool:
        """Whether a follower holds a view from the previous leader that makes this one's look stale."""
        return any(
            theirs.epoch >= self.view.epoch and theirs.leadership != self.view.leadership
            for theirs in self._views_of(self.view.members)
        )

    def _views_of(self, members: tuple[Member, ...]) -> list[View]:
        peers = (self._mesh.peers.get(member.name) for member in members)
        return [peer.view for peer in peers if peer is not None and peer.view is not None]

    def _next_epoch(self, members: tuple[Member, ...]) -> int:
        return max(view.epoch for view in (self.view, *self._views_of(members))) + 1

    def _lead(self, members: tuple[Member, ...], why: str, cluster_id: str = "") -> None:
        view = View(self._next_epoch(members), self.loop.new_id(), cluster_id or self.view.cluster_id, members)
        self._install(view, why)

    def _install(self, view: View, why: str) -> None:
        previous, self.view = self.view, view
        if view.members:
            log.info("%s; epoch %d, leader %s, members %s", why, view.epoch, view.names[0], " ".join(view.names))
        else:
            log.log(logging.INFO if self.is_leaving else logging.WARNING, "this member %s", why)
        if view.leadership != previous.leadership:
            self._detector.restart_timers()
        self._expelled.clear()
        self._accusations.clear()
        self._doorkeeper.view_changed()
        self.seeker.view_changed()
        self._want_all(view)
        # What follows on a link may depend on this view, so it goes to the list even over a link that is down.
        for peer in self._mesh.peers.values():
            if peer.outbound is not None or peer.name in view.names:
                self.announce_to(peer)
        self._on_view(previous, view)
        self.schedule()

    def _want_all(self, view: View) -> None:
        for member in view.members:
            self._mesh.want(member.name, member.address)

    def _report(self, lost: dict[Member, str], first: Member) -> None:
        for member in lost:
            peer = self._mesh.peers.get(member.name)
            # One that is stopping has told everyone itself.
            if member.name not in self._suspected and not (peer and peer.is_leaving and peer.outbound):
                self._suspected.add(member.name)
                if self._note_accusation(self._mesh.me.name, member.name) == 0:
                    self.suspicions += 1
                    log.warning("suspects %s (%s), and tells %s", member.name, lost[member], first.name)
                self._mesh.send(first.name, Suspect(member.name, self._mesh.me.name))

    def _note_accusation(self, accuser: str, suspect: str) -> float:
        """Returns for how long it has been kept up."""
        now = self.loop.now
        first_at, last_at = self._accusations.get((accuser, suspect), (now, now))
        if now - last_at > self._mesh.config.detection_s / 2:
            first_at = now
        self._accusations[accuser, suspect] = (first_at, now)
        return now - first_at

    def _on_membership(self, sender: str, method: cluster_methods.Membership) -> None:
        view = self._mesh.peers[sender].view = View.from_table(method.view)
        self._want_all(view)
        # At once, since the next frame may depend on it.
        self.flush()

    def _on_join(self, sender: str, join: Join) -> None:
        if self.is_leader:
            self._doorkeeper.receive(join, self.view)
            self.schedule()
        elif sender == join.name and self.view.members:
            self._mesh.send(self.view.names[0], join)

    def _on_leave(self, sender: str, leave: Leave) -> None:
        self._mesh.peers[sender].is_leaving = True
        self.schedule()

    def _on_suspect(self, sender: str, method: Suspect) -> None:
        names = self.view.names
        suspect, accuser = method.suspect, method.accuser
        if suspect not in names or accuser not in names:
            return
        if suspect != self._mesh.me.name:
            self._detector.probe(suspect)
        if not self.is_leader:
            if sender == accuser:
                self._mesh.send(names[0], method)
            return
        kept_up_s = self._note_accusation(accuser, suspect)
        if kept_up_s == 0:
            log.info("%s suspects %s; checking", accuser, suspect)
        # By now this member would have lost the suspect too, if the fault were not between those two.
        if kept_up_s >= self._mesh.config.detection_s / 2:
            earlier, later = sorted((accuser, suspect), key=names.index)
            self.expel(later, f"it cannot link with {earlier}")
