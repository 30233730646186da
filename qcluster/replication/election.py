"""Standing for election, and voting. A trial round comes first, so a replica that cannot win disturbs no one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qcluster.loop.loop import Timer
from qcluster.wire.cluster_methods import Ballot, Poll

if TYPE_CHECKING:
    from qcluster.replication.raft import Raft

# Voters stand this far apart, so that the first usually has no rival.
STAGGER_S = 0.02
FIRST_RETRY_S = 0.04
MAX_RETRY_S = 3.0
# A leader that has named a successor gives it this long.
YIELD_S = 0.3


class Election:
    def __init__(self, raft: Raft) -> None:
        self._raft = raft
        self._log = raft.log
        self._host = raft.host
        self._timer: Timer | None = None
        self._retry_s = FIRST_RETRY_S
        # The term and the kind of the round that is running, and who is in favour.
        self._round: tuple[int, bool] | None = None
        self._supporters: set[str] = set()

    def restart(self, is_yielding: bool = False) -> None:
        """Something has changed that may call for an election."""
        raft = self._raft
        if raft.leading is not None or raft.leader is not None or self._round == (self._log.term, False):
            return
        self._round = None
        self._wait(YIELD_S if is_yielding else STAGGER_S * self._host.place_in_line(raft.lineup))

    def defer(self) -> None:
        """Give another's election the time to finish."""
        self._round = None
        self._wait_longer()

    def cancel(self) -> None:
        self._round = None
        self._retry_s = FIRST_RETRY_S
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def stand(self, is_trial: bool = False) -> None:
        raft, log = self._raft, self._log
        if raft.is_stopped or not raft.is_voter or log.is_installing or not raft.lineup.is_quorum(self._host.linked()):
            self.cancel()
            return
        self._wait_longer()
        if not self._host.may_stand():
            return
        self._round, self._supporters = (log.term + 1, is_trial), set()
        if is_trial:
            self._canvass(self._round)
        else:
            log.set_vote(log.term + 1, self._ballot_for(self._host.name, raft.id))
            began = self._round
            log.when_synced(lambda: self._canvass(began))

    def on_poll(self, member: str, poll: Poll) -> None:
        raft, log = self._raft, self._log
        is_fit = (poll.last_term, poll.last_index) >= (log.last_term, log.last_index)

        def answer(granted: bool) -> None:
            term = poll.term if granted else log.term
            self._host.send(member, Ballot(poll.group, poll.sender, raft.id, term, poll.trial, granted))

        if poll.trial:
            answer(is_fit and poll.term > log.term and raft.leader is None and raft.leading is None)
            if not is_fit:
                self.restart()
            return
        raft.note_term(poll.term)
        candidate = self._ballot_for(member, poll.sender)
        if is_fit and poll.term == log.term and log.vote in ("", candidate):
            log.set_vote(poll.term, candidate)
            log.when_synced(lambda: answer(True))
            if raft.leader is None:
                self.defer()
        else:
            answer(False)

    def on_ballot(self, member: str, ballot: Ballot) -> None:
        if not ballot.granted:
            was_behind = ballot.term > self._log.term
            self._raft.note_term(ballot.term)
            if was_behind and ballot.trial:
                self.restart()
        elif (ballot.term, ballot.trial) == self._round and self._raft.lineup.voters.get(member) == ballot.sender:
            self._count(member)

    def _canvass(self, began: tuple[int, bool]) -> None:
        if began != self._round:
            return
        raft, log = self._raft, self._log
        for member, replica in raft.lineup.voters.items():
            if member != self._host.name:
                poll = Poll(raft.machine.group, replica, raft.id, began[0], log.last_index, log.last_term, began[1])
                self._host.send(member, poll)
        self._count(self._host.name)

    def _count(self, member: str) -> None:
        self._supporters.add(member)
        if self._round is None or not self._raft.lineup.is_quorum(self._supporters):
            return
        if self._round[1]:
            self.stand()
        else:
            self.cancel()
            self._raft.lead()

    def _wait_longer(self) -> None:
        self._retry_s = min(2 * self._retry_s, MAX_RETRY_S)
        self._wait(self._retry_s * self._raft.loop.random.uniform(0.5, 1))

    def _wait(self, delay_s: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._raft.loop.call_later(delay_s, lambda: self.stand(is_trial=True))

    @staticmethod
    def _ballot_for(member: str, replica: str) -> str:
        return f"{replica}@{member}"
