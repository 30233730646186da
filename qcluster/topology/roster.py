"""The roster: every member that has joined and has not left or been forgotten.

It changes one member at a time, and only in a list that holds a majority of it. So two sides of a
partition cannot both believe that they are the majority.
"""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from qcluster.topology.entities import RosterEntry
from qcluster.wire.errors import AmqpError, Reply

# Joined a minority. It serves, but is not counted yet.
UNCOUNTED = "uncounted"
COUNTED = "counted"
# Is handing its messages over.
LEAVING = "leaving"
LEFT = "left"
FORGOTTEN = "forgotten"


def is_enrolled(entry: RosterEntry) -> bool:
    return entry.status not in (LEFT, FORGOTTEN)


def has_majority(roster: Iterable[RosterEntry], names: list[str]) -> bool:
    counted = [entry.name for entry in roster if entry.status in (COUNTED, LEAVING)]
    return not counted or 2 * sum(name in names for name in counted) > len(counted)


def enrol(roster: Iterable[RosterEntry], listed: list[RosterEntry]) -> list[RosterEntry]:
    """The entries that the members of a list should have. Those in `listed` are as the members are now."""
    known = {entry.name: entry for entry in roster}
    # Each newcomer is present, so counting one keeps the majority for the next.
    may_count = has_majority(known.values(), [entry.name for entry in listed])
    entries = []
    for entry in listed:
        old = known.get(entry.name)
        if old is not None and old.status in (LEAVING, LEFT) and old.incarnation == entry.incarnation:
            status = old.status
        elif may_count or (old is not None and old.status in (COUNTED, LEAVING)):
            status = COUNTED
        else:
            status = UNCOUNTED
        entries.append(attrs.evolve(entry, status=status))
    return entries


def change_status(roster: list[RosterEntry], names: list[str], name: str, status: str, force: bool) -> RosterEntry:
    """`names` is the current list."""
    entry = next((entry for entry in roster if entry.name == name), None)
    if status == FORGOTTEN and name in names:
        raise AmqpError(Reply.PRECONDITION_FAILED, f"'{name}' is running; have it leave, or stop it first")
    if status == LEAVING and not keepers(roster, names, but=name):
        raise AmqpError(Reply.PRECONDITION_FAILED, f"'{name}' cannot leave: no other member could take its messages")
    if entry is None:
        raise AmqpError(Reply.NOT_FOUND, f"the cluster has no member '{name}'")
    if status in (LEAVING, FORGOTTEN) and entry.status == COUNTED and not force and not has_majority(roster, names):
        absent = ", ".join(other.name for other in roster if is_enrolled(other) and other.name not in names)
        raise AmqpError(
            Reply.PRECONDITION_FAILED,
            f"the roster changes only with a majority of it present, and this lacks {absent}; "
            "use force only if those members are really gone",
        )
    return attrs.evolve(entry, status=status)


def keepers(roster: Iterable[RosterEntry], names: list[str], but: str = "") -> list[str]:
    """The members of a list that may be given messages to keep."""
    going = {but, *(entry.name for entry in roster if entry.status in (LEAVING, LEFT))}
    return [name for name in names if name not in going]
