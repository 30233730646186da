"""This member's counts that belong to no one queue or channel."""

from __future__ import annotations

from collections import Counter

from qcluster.loop.loop import Loop
from qcluster.queues.counts import Counts
from qcluster.topology.entities import Exchange, VirtualHost
from qcluster.topology.topology import Topology, Update


class Meters:
    def __init__(self, loop: Loop, topology: Topology) -> None:
        self.started_at = loop.now
        self.member = Counts(loop)
        self.vhosts: dict[str, Counts] = {}
        # By virtual host and name.
        self.exchanges: dict[tuple[str, str], Counts] = {}
        # Things opened and closed, under the names of RabbitMQ's churn_rates.
        self.events: Counter[str] = Counter()
        self._loop = loop
        self._router = topology.router
        topology.watchers.append(self._follow_topology)

    def of_vhost(self, vhost: str) -> Counts:
        if vhost not in self.vhosts:
            self.vhosts[vhost] = Counts(self._loop, self.member)
        return self.vhosts[vhost]

    def of_exchange(self, vhost: str, name: str) -> Counts:
        counts = self.exchanges.get((vhost, name)) or Counts(self._loop)
        # Dead letters may name an exchange that does not exist.
        if self._router.exchange(vhost, name) is not None:
            self.exchanges[vhost, name] = counts
        return counts

    def _follow_topology(self, updates: list[Update]) -> None:
        for old, new in updates:
            if new is None and isinstance(old, Exchange):
                self.exchanges.pop((old.vhost, old.name), None)
            elif new is None and isinstance(old, VirtualHost):
                self.vhosts.pop(old.name, None)
                self.exchanges = {key: counts for key, counts in self.exchanges.items() if key[0] != old.name}
