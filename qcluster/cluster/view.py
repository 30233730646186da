"""A member list under its epoch."""

from __future__ import annotations

import attrs

from qcluster.config import Address
from qcluster.wire.shapes import field
from qcluster.wire.tables import Table


@attrs.frozen
class Member:
    name: str
    # Lasts as long as the data directory.
    identity: str
    # New at every start of the process.
    incarnation: str
    address: Address

    def to_table(self) -> Table:
        return {
            "name": self.name,
            "identity": self.identity,
            "incarnation": self.incarnation,
            "host": self.address.host,
            "port": self.address.port,
        }

    @classmethod
    def from_table(cls, table: Table) -> Member:
        name, identity, incarnation = (field(table, name, str) for name in ("name", "identity", "incarnation"))
        return cls(name, identity, incarnation, Address(field(table, "host", str), field(table, "port", int)))


@attrs.frozen
class View:
    """A member that is looking for a list has a view with no members."""

    epoch: int = 0
    leadership: str = ""
    # Empty until the cluster first has two members.
    cluster_id: str = ""
    members: tuple[Member, ...] = ()

    @property
    def leader(self) -> Member | None:
        return self.members[0] if self.members else None

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    def absorbs(self, other: View) -> bool:
        """Whether `other` should join this list when they meet."""
        if not self.members or not other.members:
            return bool(self.members)
        mine, theirs = (bool(self.cluster_id), len(self.members)), (bool(other.cluster_id), len(other.members))
        return mine > theirs or (mine == theirs and self.members[0].name < other.members[0].name)

    def to_table(self) -> Table:
        return {
            "epoch": self.epoch,
            "leadership": self.leadership,
            "cluster_id": self.cluster_id,
            "members": [member.to_table() for member in self.members],
        }

    @classmethod
    def from_table(cls, table: Table) -> View:
        members = tuple(Member.from_table(item) for item in field(table, "members", list))
        return cls(
            field(table, "epoch", int), field(table, "leadership", str), field(table, "cluster_id", str), members
        )
