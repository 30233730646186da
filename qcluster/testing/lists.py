"""Waiting for members to agree on their list."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from qcluster.testing.errors import ClusterError
from qcluster.testing.member import Member

POLL_S: Final = 0.02


class Report(NamedTuple):
    """What one member says. It has no names while the member is not ready."""

    epoch: int = 0
    names: tuple[str, ...] = ()
    why_none: str = "not ready"

    def __str__(self) -> str:
        return f"epoch {self.epoch}, members {' '.join(self.names)}" if self.names else self.why_none


def wait_for_one_list(members: Sequence[Member], timeout_s: float) -> tuple[str, ...]:
    wanted = sorted({member.name for member in members})
    polls = _poll(members, f"one list of {' '.join(wanted)}", timeout_s)
    while True:
        first, *others = set(next(polls).values())
        if not others and sorted(first.names) == wanted:
            return first.names


def wait_for_leader(members: Sequence[Member], timeout_s: float) -> str:
    polls = _poll(members, "a leader", timeout_s)
    while True:
        reports = next(polls)
        listed = [report for report in reports.values() if report.names]
        if listed and all(reports.get(report.names[0]) == report for report in listed):
            return min((-len(report.names), report.names[0]) for report in listed)[1]


def _poll(members: Sequence[Member], what: str, timeout_s: float) -> Iterator[dict[str, Report]]:
    deadline = time.monotonic() + timeout_s
    while True:
        reports = {member.name: _ask(member) for member in members}
        yield reports
        if time.monotonic() > deadline:
            lines = "".join(f"\n  {name}: {report}" for name, report in reports.items())
            raise ClusterError(f"waited {timeout_s:g} s for {what}, and the members report:{lines}")
        time.sleep(POLL_S)


def _ask(member: Member) -> Report:
    if not member.running or member.frozen:
        state = "frozen" if member.frozen else "not running"
        raise ClusterError("; ".join([f"cannot wait for member {member.name}, which is {state}", *member.problems()]))
    try:
        status = member.status()
        names = tuple(entry["name"] for entry in status["members"])
        return Report(status["epoch"], names) if member.is_ready() else Report()
    except ClusterError as error:
        return Report(why_none=str(error))
