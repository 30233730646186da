"""Every member's part in ordering: report to each new leader, take its base, and apply its changes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from qcluster.cluster.keeper import Keeper
from qcluster.cluster.mesh import Mesh
from qcluster.cluster.transfer import Transfer
from qcluster.cluster.view import View
from qcluster.loop.loop import Batcher
from qcluster.topology.state import DEFAULT_STAMP, Edit, Stamp, State
from qcluster.topology.topology import Topology
from qcluster.wire.cluster_methods import Applied, Base, Change, Fetch, Report, Stable
from qcluster.wire.shapes import expect, expect_values, field
from qcluster.wire.tables import Table

# So many of the latest changes can be passed to a member that the leader may not have reached.
RECENT_CHANGES = 16

# For each member's incarnation, the numbers of its requests that were applied and that it may yet repeat.
AppliedRequests = dict[str, list[int]]


def read_requests(table: Table) -> AppliedRequests:
    lists = expect_values(table, list, "a list of requests")
    return {origin: [expect(number, int, "a request") for number in numbers] for origin, numbers in lists.items()}


class Replica(Batcher):
    def __init__(self, mesh: Mesh, topology: Topology, keeper: Keeper, on_advance: Callable[[], None]) -> None:
        super().__init__(mesh.loop)
        self.topology = topology
        self.transfer = Transfer(mesh)
        self.requests: AppliedRequests = {}
        # The last base or change that was applied. It implies everything before it.
        self.position = DEFAULT_STAMP
        self._recent: deque[Change] = deque(maxlen=RECENT_CHANGES)
        # Whether the current leader's base has arrived. Until then the state is as it was reported.
        self.is_based = False
        self.holds_messages: Callable[[], bool] = lambda: True
        self._mesh = mesh
        self._keeper = keeper
        self._on_advance = on_advance
        self._view = View()
        self._stable = 0
        # Changes that have overtaken the base, by sequence number.
        self._early: dict[int, tuple[Change, Edit]] = {}
        # What is to be done once a base that takes several turns is in.
        self._postponed: deque[Callable[[], None]] = deque()
        mesh.on(Fetch, self._on_fetch)
        mesh.on(Base, self._on_base)
        mesh.on(Change, self._on_change)
        mesh.on(Stable, self._on_stable)

    @property
    def is_stable(self) -> bool:
        """Whether every member is known to have all that this one has."""
        return self.is_based and self._stable >= self.position[1]

    def follow(self, view: View) -> None:
        """Start again with this view's leader."""
        self._view = view
        self.is_based = False
        self._early.clear()
        self._postponed.clear()
        self.transfer.stop_sending()
        if view.members:
            self._when_whole(partial(self._report, with_entries=False))

    def changes_to_pass_on(self, receiver: str) -> list[Change]:
        if not self.is_based or self._view.names[0] in (receiver, self._mesh.me.name):
            return []
        return [change for change in self._recent if change.sequence > self._stable]

    def apply(self, change: Change, edit: Edit) -> None:
        self.position = (change.leadership, change.sequence)
        self._recent.append(change)
        if change.origin:
            still_open = [number for number in self.requests.get(change.origin, ()) if number >= change.oldest_open]
            self.requests[change.origin] = [*still_open, change.number]
        self.topology.apply(self.position, edit)
        self._advanced()

    def rebase(self, position: Stamp, news: State | Edit, requests: AppliedRequests) -> None:
        self.position = position
        self.requests = requests
        self._recent.clear()
        self.is_based = True
        self._stable = 0
        if isinstance(news, Edit):
            self.topology.apply(position, news)
        else:
            self.topology.merge(news)
        self._advanced()
        early, self._early = self._early, {}
        while self.position[1] + 1 in early:
            self.apply(*early[self.position[1] + 1])

    def flush(self) -> None:
        if self.is_based:
            leader, applied = self._view.names[0], Applied(*self.position)
            self._keeper.when_safe(lambda: self._mesh.send(leader, applied))

    def _advanced(self) -> None:
        self.schedule()
        self._on_advance()

    def _report(self, with_entries: bool) -> None:
        leader, state = self._view.names[0], self.topology.state
        has_served = self.position != DEFAULT_STAMP
        report = Report(self._view.leadership, dict(state.vector), dict(self.requests), with_entries, has_served)
        self.transfer.send([leader], state if with_entries else None, lambda name: self._mesh.send(name, report))

    def _when_whole(self, action: Callable[[], None]) -> None:
        if self.topology.is_whole:
            action()
        else:
            self._postponed.append(action)

    def _on_fetch(self, sender: str, fetch: Fetch) -> None:
        if fetch.leadership == self._view.leadership:
            self._when_whole(partial(self._report, with_entries=True))

    def _on_base(self, sender: str, base: Base) -> None:
        state = self.transfer.take(sender, base.vector)
        if base.leadership == self._view.leadership:
            position = (base.leadership, field(base.vector, base.leadership, int))
            news = state if base.with_entries else Edit.from_table(base.edit)
            self._when_whole(partial(self._take_base, position, news, read_requests(base.requests)))

    def _take_base(self, position: Stamp, news: State | Edit, requests: AppliedRequests) -> None:
        if self.is_based and position[1] <= self.position[1]:
            return
        if isinstance(news, Edit) or self.topology.state.vector or self.holds_messages():
            self.rebase(position, news, requests)
        else:
            # One turn for all of it could look like a death. Without clients or messages, nothing acts on a part.
            self._postponed.appendleft(partial(self.rebase, position, Edit(), requests))
            self._step(self.topology.merge_in_steps(news, self._mesh.config.entries_per_turn))

    def _step(self, steps: Iterator[None]) -> None:
        next(steps, None)
        if not self.topology.is_whole:
            self.loop.call_later(0, partial(self._step, steps))
        while self._postponed and self.topology.is_whole:
            self._postponed.popleft()()

    def _on_change(self, sender: str, change: Change) -> None:
        # A change can come from several members. The leader's own copies leave no gaps.
        if self.is_based and self.position == (change.leadership, change.sequence - 1):
            self.apply(change, Edit.from_table(change.edit))
        elif not self.is_based and change.leadership == self._view.leadership:
            self._early[change.sequence] = (change, Edit.from_table(change.edit))

    def _on_stable(self, sender: str, stable: Stable) -> None:
        if not self.topology.is_whole:
            self._postponed.append(partial(self._on_stable, sender, stable))
        elif stable.leadership == self.position[0]:
            self._stable = stable.sequence
