"""A simulated cluster, and the means to drive it step by step."""

from __future__ import annotations

import string
from collections.abc import Callable
from random import Random

from qcluster.loop.pending import Pending
from qcluster.wire.method import Method
from tests.simulation.client import CLIENT_HOST, Client
from tests.simulation.clock import Clock, Violation
from tests.simulation.journal import Journal
from tests.simulation.member import Member
from tests.simulation.network import Conditions, Network
from tests.simulation.process import Process
from tests.simulation.tap import Tap

PATIENCE_S = 10.0
# After z come the Greek letters.
NAMES = string.ascii_lowercase + "".join(map(chr, range(0x3B1, 0x3CA)))


class Cluster:
    """Members are named a, b, c and so on, so a string is a list of them. `settings` go to `MemberConfig`."""

    def __init__(self, seed: int, conditions: Conditions | None = None, is_tapped: bool = False, **settings) -> None:
        self.clock = Clock()
        self.journal = Journal(self.clock)
        self.network = Network(self.clock, Random(f"network {seed}"), conditions or Conditions())
        self.tap = Tap(self.network, self.journal) if is_tapped else None
        self.members: dict[str, Member] = {}
        # All clients share one process.
        self.clients = Process(CLIENT_HOST, self.network, self.journal)
        self._settings = settings

    def __getitem__(self, name: str) -> Member:
        return self.members[name]

    def add(self, join: str = "") -> Member:
        """Start a new member."""
        name = NAMES[len(self.members)]
        member = self.members[name] = Member(name, self.network, self.journal, self._settings)
        member.start(join)
        return member

    def grow(self, size: int) -> None:
        """Add members one after another, so that the list is in the order of their names."""
        while len(self.members) < size:
            self.add("a" if self.members else "")
            self.await_list("".join(self.members))

    def run(self, duration_s: float, until: Callable[[], object] | None = None) -> bool:
        # A turn, to send what clients were told to since the last.
        self.clients.turn(lambda: None)
        return self.clock.run(duration_s, until)

    def run_until(self, condition: Callable[[], object], within_s: float = PATIENCE_S, what: str = "that") -> None:
        __tracebackhide__ = True
        if not self.run(within_s, condition):
            raise Violation(f"waited {within_s:g} s for {what}; the lists are {self.lists()}")

    def lists(self) -> dict[str, str]:
        return {name: member.names for name, member in self.members.items() if member.is_running}

    def has_list(self, names: str) -> bool:
        """Whether these members serve clients, in one list of this order."""
        members = [self.members[name] for name in names]
        return all(
            member.is_ready and member.broker.cluster.view == members[0].broker.cluster.view for member in members
        ) and (members[0].names == names)

    def await_list(self, names: str, within_s: float = PATIENCE_S) -> None:
        __tracebackhide__ = True
        self.run_until(lambda: self.has_list(names), within_s, f"the list {names}")

    def wait(self, pending: Pending, within_s: float = PATIENCE_S):
        __tracebackhide__ = True
        self.run_until(lambda: pending.is_done, within_s, "a reply")
        return pending.result()

    def connect(self, name: str) -> Client:
        client = Client(self.clients.loop, name)
        self.wait(client.opened)
        return client

    def call(self, client: Client, *requests: Method):
        """Make each request in turn, and return the last reply."""
        __tracebackhide__ = True
        return [self.wait(client.request(request)) for request in requests][-1]
