"""The traffic with one other member of the list, for the length of one session."""

from __future__ import annotations

from qcluster.cluster.handshake import decode_method
from qcluster.cluster.peer import TRAFFIC, Peer
from qcluster.cluster.replica import Replica
from qcluster.loop.pending import Pending
from qcluster.topology.state import DEFAULT_STAMP
from qcluster.wire.cluster_methods import Answer, Ask, Needs
from qcluster.wire.method import Method


class Lane:
    def __init__(self, peer: Peer, replica: Replica) -> None:
        self.name = peer.name
        self.loop = peer.loop
        self.is_open = True
        # Whether its replay has taken effect here.
        self.is_synched = False
        self._peer = peer
        self._replica = replica
        self._told = DEFAULT_STAMP
        self._asked = 0
        self._unanswered: dict[int, Pending[Method | None]] = {}
        if replica.position is DEFAULT_STAMP:
            # Before its first base, a member acts on the topology that it stored, which the other may lack.
            for leadership, sequence in replica.topology.state.vector.items():
                peer.send(Needs(leadership, sequence), TRAFFIC)

    def send(self, method: Method) -> None:
        if self.is_open:
            if self._told is not self._replica.position:
                self._catch_up()
            self._peer.send(method, TRAFFIC)

    def ask(self, method: Method | None) -> Pending[Method | None]:
        """The answer is None if it had nothing to say, or has gone."""
        answer: Pending[Method | None] = Pending(self.loop)
        if self.is_open:
            self._asked += 1
            self._unanswered[self._asked] = answer
            self.send(Ask(self._asked, method.encode() if method else b""))
        else:
            answer.resolve(None)
        return answer

    def answer(self, number: int, method: Method | None) -> None:
        self.send(Answer(number, method.encode() if method else b""))

    def answered(self, answer: Answer) -> None:
        if pending := self._unanswered.pop(answer.number, None):
            pending.resolve(decode_method(answer.method) if answer.method else None)

    def surely_lost_at(self, tick_s: float) -> float:
        """A time by which its member, had it been in reach, would have been heard again."""
        return max(self._peer.heard_inbound_at, self._peer.heard_outbound_at) + 2 * tick_s

    def close(self) -> None:
        self.is_open = False
        for pending in self._unanswered.values():
            pending.resolve(None)
        self._unanswered.clear()

    def _catch_up(self) -> None:
        """Say which change this traffic builds on, and pass on the latest in case the leader could not."""
        leadership, sequence = position = self._replica.position
        for change in self._replica.changes_to_pass_on(self.name):
            if self._told[0] != leadership or change.sequence > self._told[1]:
                self._peer.send(change)
        self._peer.send(Needs(leadership, sequence), TRAFFIC)
        self._told = position
