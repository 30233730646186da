"""A leader's care for its group's lineup: one change at a time towards the wanted size, then the wanted leader."""

from __future__ import annotations

import logging

import attrs

from qcluster.loop.loop import Timer
from qcluster.replication.entries import LINEUP
from qcluster.replication.leading import Leading, Progress, State
from qcluster.replication.lineup import Lineup, replica_id
from qcluster.replication.raft import Raft
from qcluster.wire.tables import encode_table

log = logging.getLogger(__name__)

POLL_S = 0.05
# A member must have been in the list this long to be handed a leadership, so that one that flaps gets none.
REBALANCE_AFTER_S = 3.0


@attrs.frozen
class Seating:
    """Where replicas can be."""

    # From the name of each member that can take one, to its incarnation.
    keepers: dict[str, str] = attrs.Factory(dict)
    leaving: frozenset[str] = frozenset()
    # Those that have left or been forgotten.
    departed: frozenset[str] = frozenset()

    def in_turn(self, rank: int) -> list[str]:
        """The keepers, starting from the one that should lead the group of this rank."""
        names = sorted(self.keepers)
        at = rank % len(names) if names else 0
        return names[at:] + names[:at]


class Steward:
    def __init__(self, raft: Raft, leading: Leading, subject: str, size: int, rank: int, seating: Seating) -> None:
        self._raft = raft
        self._leading = leading
        self._me = raft.host.name
        self._subject = subject
        self._size = size
        self._rank = rank
        self._gone: set[str] = set()
        self._timer: Timer | None = None
        self._seating = seating
        self._calm_since = raft.loop.now

    def reseat(self, seating: Seating) -> None:
        self._seating = seating
        self._calm_since = self._raft.loop.now
        self.check()

    def note_gone(self, member: str, replica: str) -> None:
        if self._raft.lineup.replicas.get(member) == replica:
            self._gone.add(member)
            self.check()

    def end(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def check(self) -> None:
        self.end()
        raft = self._raft
        if raft.leading is not self._leading:
            return
        if not raft.lineup.is_quorum(set(raft.host.linked()) - self._gone):
            raft.step_down()
        elif not self._leading.is_established or raft.lineup_index > raft.applied:
            self._look_again(POLL_S)
        elif lineup := self._next_lineup():
            self._gone &= lineup.replicas.keys()
            self._leading.propose(LINEUP, encode_table(lineup.to_table()))
            self._leading.append_proposed()
            self._look_again(POLL_S)
        elif raft.lineup.learners:
            self._look_again(POLL_S)
        else:
            self._rebalance()

    def _look_again(self, delay_s: float) -> None:
        self._timer = self._raft.loop.call_later(delay_s, self.check)

    def _next_lineup(self) -> Lineup | None:
        lineup, seating = self._raft.lineup, self._seating
        for member in lineup.replicas:
            is_lost = member in self._gone or member in seating.departed
            if member != self._me and (is_lost or (member in lineup.learners and member not in seating.keepers)):
                log.info("%s no longer has a replica on %s", self._subject, member)
                return lineup.without(member)
        for member in lineup.learners:
            if self._is_current(self._leading.followers[member]):
                log.info("%s has a new replica on %s", self._subject, member)
                return lineup.promoting(member)
        if lineup.learners:
            return None
        staying = [member for member in lineup.voters if member not in seating.leaving]
        for member in seating.in_turn(self._rank) if len(staying) < self._size else ():
            if member not in lineup.voters:
                born = self._raft.log.term, self._leading.last_index + 1
                return lineup.with_learner(member, replica_id(seating.keepers[member], *born))
        for member in lineup.voters:
            smaller = lineup.without(member)
            if member in seating.leaving and member != self._me and smaller.is_quorum(self._raft.host.linked()):
                return smaller
        return None

    def _is_current(self, follower: Progress) -> bool:
        is_sent_all = follower.next > self._raft.commit
        return follower.state is State.STREAMING and follower.match >= self._raft.lineup_index and is_sent_all

    def _can_win(self, member: str) -> bool:
        """One that has synced nothing in this term may be unable to store its own vote."""
        follower = self._leading.followers[member]
        return self._is_current(follower) and follower.match >= self._leading.first_index

    def _can_lead(self, member: str) -> bool:
        if member == self._me:
            return not self._raft.host.is_low_on_disk()
        return self._can_win(member) and not self._leading.followers[member].is_low_on_disk

    def _rebalance(self) -> None:
        raft = self._raft
        in_turn = [name for name in self._seating.in_turn(self._rank) if name in raft.lineup.voters]
        is_leaving = self._me in self._seating.leaving
        is_urgent = is_leaving or raft.host.is_low_on_disk()
        if not in_turn or (in_turn[0] == self._me and not is_urgent):
            return
        wait_s = 0.0 if is_urgent else self._calm_since + REBALANCE_AFTER_S - raft.loop.now
        wanted = next((name for name in in_turn if self._can_lead(name)), self._me)
        if wanted == self._me and is_leaving:
            wanted = next((name for name in in_turn if self._can_win(name)), self._me)
        if wait_s > 0 or wanted == self._me:
            self._look_again(max(wait_s, POLL_S if is_leaving else 10 * POLL_S))
            return
        follower = self._leading.followers[wanted]
        # It has been sent everything, in order, so it can win if nothing is added before the word reaches it.
        self._leading.flush()
        if raft.leading is self._leading and follower.next > raft.log.last_index:
            raft.step_down(successor=wanted)
        else:
            self._look_again(POLL_S)
