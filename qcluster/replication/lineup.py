"""Which replicas a group has. Raft calls this the configuration."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from qcluster.wire.tables import Table


def replica_id(incarnation: str, term: int, index: int) -> str:
    """Only the process of that incarnation can make this replica. So one that is lost can never be made again."""
    return f"{incarnation}.{term}.{index}"


def incarnation_of(replica: str) -> str:
    return replica.partition(".")[0]


def born(replica: str) -> tuple[int, int]:
    """The term and index of the entry that added it."""
    _, term, index = replica.split(".")
    return int(term), int(index)


@attrs.frozen
class Lineup:
    # From a member's name to the id of its replica.
    voters: dict[str, str] = attrs.Factory(dict)
    learners: dict[str, str] = attrs.Factory(dict)

    @property
    def replicas(self) -> dict[str, str]:
        return self.voters | self.learners

    @property
    def quorum(self) -> int:
        return len(self.voters) // 2 + 1

    def is_quorum(self, members: Iterable[str]) -> bool:
        return len(self.voters.keys() & set(members)) >= self.quorum

    def without(self, member: str) -> Lineup:
        return Lineup(
            {name: replica for name, replica in self.voters.items() if name != member},
            {name: replica for name, replica in self.learners.items() if name != member},
        )

    def with_learner(self, member: str, replica: str) -> Lineup:
        return Lineup(self.voters, self.learners | {member: replica})

    def promoting(self, member: str) -> Lineup:
        return Lineup(self.voters | {member: self.learners[member]}, self.without(member).learners)

    def to_table(self) -> Table:
        return {"voters": self.voters, "learners": self.learners}

    @classmethod
    def from_table(cls, table: Table) -> Lineup:
        return cls(table["voters"], table["learners"])
