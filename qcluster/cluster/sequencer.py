"""The leader's part in ordering: merge what the members have, then stamp and broadcast each change."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Protocol

import attrs

from qcluster.cluster.handshake import decode_method
from qcluster.cluster.membership import Membership
from qcluster.cluster.mesh import Mesh
from qcluster.cluster.readiness import Readiness
from qcluster.cluster.replica import Replica, read_requests
from qcluster.cluster.view import View
from qcluster.config import members_needed
from qcluster.loop.loop import Batcher
from qcluster.topology.state import Edit, State, creation_id
from qcluster.wire.cluster_methods import Applied, Base, Change, Fetch, Outcome, Report, Request, Stable
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method
from qcluster.wire.text import encode_text


class Rules(Protocol):
    def decide(self, origin: str, vhost: str, method: Method, creation: str) -> Edit:
        """What a request changes. Raises AmqpError to refuse it."""

    def reconcile(self, merged: State, view: View, served: list[State]) -> Edit:
        """What must be put right after a merge. `served` are the copies of members that have served clients."""


@attrs.frozen
class _Waiter:
    origin: str
    number: int
    sequence: int
    propagation: str


class Sequencer(Batcher):
    def __init__(
        self, mesh: Mesh, membership: Membership, replica: Replica, readiness: Readiness, rules: Rules
    ) -> None:
        super().__init__(mesh.loop)
        self._mesh = mesh
        self._membership = membership
        self._replica = replica
        self._readiness = readiness
        self._rules = rules
        self.begin("")
        mesh.on(Report, self._on_report)
        mesh.on(Request, self._on_request)
        mesh.on(Applied, self._on_applied)

    @property
    def is_ordering(self) -> bool:
        return bool(self._leadership) and self._replica.position[0] == self._leadership

    def begin(self, leadership: str) -> None:
        """Lead under this id, or without one stop leading."""
        self._leadership = leadership
        self._reports: dict[str, Report] = {}
        self._fetched: list[tuple[State, bool]] = []
        self._applied: dict[str, int] = {}
        self._waiters: list[_Waiter] = []
        self._postponed: list[tuple[str, Request]] = []
        self._stable = 0
        # The sequence number and time of each change that some member has yet to apply.
        self._unstable: deque[tuple[int, float]] = deque([(1, self.loop.now)])

    def tick(self, stalled_s: float) -> None:
        if stalled_s:
            self._unstable = deque((sequence, at + stalled_s) for sequence, at in self._unstable)
        if not self._leadership or not self._unstable:
            return
        # A member with a hung disk leaves by itself. This is for one that answers pings and does nothing else.
        sequence, at = self._unstable[0]
        if self.loop.now - at > self._mesh.config.disk_timeout_s + self._mesh.config.detection_s:
            for name in self._membership.view.names[1:]:
                if self._applied.get(name, 0) < sequence if self.is_ordering else name not in self._reports:
                    self._membership.expel(name, "it has not applied a change in time")

    def order(self, edit: Edit, origin: str = "", number: int = 0, oldest_open: int = 0) -> None:
        sequence = self._replica.position[1] + 1
        change = Change(self._leadership, sequence, origin, number, oldest_open, edit.to_table())
        for name in self._membership.view.names[1:]:
            self._mesh.send(name, change)
        self._unstable.append((sequence, self.loop.now))
        self._replica.apply(change, edit)

    def flush(self) -> None:
        names = self._membership.view.names
        if not self.is_ordering:
            if self._leadership and all(name in self._reports for name in names):
                self._lay_base(names)
            return
        applied = sorted((self._applied.get(name, 0) for name in names), reverse=True)
        if applied[-1] > self._stable:
            self._stable = applied[-1]
            while self._unstable and self._unstable[0][0] <= self._stable:
                self._unstable.popleft()
            for name in names:
                self._mesh.send(name, Stable(self._leadership, self._stable))
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if waiter.origin not in names:
                continue
            needed = members_needed(waiter.propagation, len(names))
            if min(applied[needed - 1], self._applied.get(waiter.origin, 0)) >= waiter.sequence:
                self._mesh.send(waiter.origin, Outcome(waiter.number, Reply.SUCCESS))
            else:
                self._waiters.append(waiter)

    def _lay_base(self, names: list[str]) -> None:
        view, own = self._membership.view, self._replica.topology.state
        merged = own.copy()
        for state, _ in self._fetched:
            merged.merge(state)
        served = [state for state, has_served in self._fetched if has_served]
        if any(report.has_served and report.vector == own.vector for report in self._reports.values()):
            served.append(own)
        mending = self._rules.reconcile(merged, view, served)
        behind = [name for name in names[1:] if self._reports[name].vector != merged.vector]
        is_own_behind = own.vector != merged.vector
        # The mending is part of the base, so no member acts on the state before it.
        merged.apply((self._leadership, 1), mending)
        requests = {
            member.incarnation: sorted(
                {number for report in self._reports.values() for number in report.requests.get(member.incarnation, ())}
            )
            for member in view.members
        }
        whole = Base(self._leadership, merged.vector, dict(requests), Edit().to_table(), with_entries=True)
        mended = Base(self._leadership, merged.vector, dict(requests), mending.to_table(), with_entries=False)
        transfer = self._replica.transfer
        transfer.send([name for name in names[1:] if name not in behind], None, partial(self._send_base, mended))
        transfer.send(behind, merged, partial(self._send_base, whole))
        self._fetched = []
        self._unstable = deque([(1, self.loop.now)])
        self._replica.rebase((self._leadership, 1), merged if is_own_behind else mending, requests)

    def _send_base(self, base: Base, name: str) -> None:
        self._mesh.send(name, base)
        if self._stable:
            self._mesh.send(name, Stable(self._leadership, self._stable))

    def _on_report(self, sender: str, report: Report) -> None:
        state = self._replica.transfer.take(sender, report.vector)
        report.requests = read_requests(report.requests)
        if not self._leadership or report.leadership != self._leadership:
            return
        own = self._replica.topology.state
        if self.is_ordering:
            # Its session began again, so it may have missed changes.
            if not own.covers(report.vector):
                self._membership.renew_leadership()
                return
            is_behind = report.vector != own.vector
            base = Base(self._leadership, dict(own.vector), dict(self._replica.requests), Edit().to_table(), is_behind)
            self._replica.transfer.send([sender], own if is_behind else None, partial(self._send_base, base))
        elif report.with_entries or (report.vector == own.vector if report.has_served else own.covers(report.vector)):
            self._reports[sender] = report
            if report.with_entries:
                self._fetched.append((state, report.has_served))
            self.schedule()
        else:
            self._mesh.send(sender, Fetch(self._leadership))

    def _on_request(self, sender: str, request: Request) -> None:
        if self._readiness.is_in_doubt() or self._postponed:
            # If another leader took over during a stall, it has dealt with this, and with what followed.
            self._postponed.append((sender, request))
            self._readiness.ready().when_done(self._catch_up)
        else:
            self._decide(sender, request)

    def _catch_up(self) -> None:
        postponed, self._postponed = self._postponed, []
        for sender, request in postponed:
            self._decide(sender, request)

    def _decide(self, sender: str, request: Request) -> None:
        origin = next((member for member in self._membership.view.members if member.name == sender), None)
        if origin is None or not self.is_ordering or request.leadership != self._leadership:
            return
        if request.number not in self._replica.requests.get(origin.incarnation, ()):
            creation = request.creation or creation_id((self._leadership, self._replica.position[1] + 1))
            try:
                edit = self._rules.decide(sender, request.vhost, decode_method(request.method), creation)
            except AmqpError as error:
                self._mesh.send(sender, Outcome(request.number, error.code, encode_text(error.detail)))
                return
            if edit:
                self.order(edit, origin.incarnation, request.number, request.oldest_open)
        # Even a request that changed nothing may rely on a change that is still spreading.
        self._waiters.append(_Waiter(sender, request.number, self._replica.position[1], request.propagation))
        self.schedule()

    def _on_applied(self, sender: str, applied: Applied) -> None:
        if applied.leadership == self._leadership:
            self._applied[sender] = max(applied.sequence, self._applied.get(sender, 0))
            self.schedule()
