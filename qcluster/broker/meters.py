"""This member's counts that belong to no one queue or channel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

import attrs

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.cluster.cluster import Cluster
from qcluster.queues.counts import Counts
from qcluster.topology.entities import Exchange, VirtualHost
from qcluster.topology.topology import Update


@attrs.frozen
class Metric:
    """One sample for /metrics. Those of one name have the same labels. A counter's name ends in `_total`."""

    name: str
    help: str
    value: float
    labels: dict[str, str] = attrs.Factory(dict)


class Meters:
    def __init__(self, cluster: Cluster, catalog: Catalog) -> None:
        loop, topology = cluster.loop, cluster.topology
        self.started_at = loop.now
        self.member = Counts(loop)
        self.vhosts: dict[str, Counts] = {}
        # By virtual host and name.
        self.exchanges: dict[tuple[str, str], Counts] = {}
        # Merges, conflicts, and things opened and closed, which have the names of RabbitMQ's churn_rates.
        self.events: Counter[str] = Counter()
        # A feature adds its metrics here. Each is called for every scrape.
        self.sources: list[Callable[[], Iterable[Metric]]] = []
        self._loop = loop
        self._cluster = cluster
        self._router = topology.router
        topology.watchers.append(self._follow_topology)
        catalog.on_add.append(partial(self._count_queue, "queue_created"))
        catalog.on_remove.append(partial(self._count_queue, "queue_deleted"))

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

    def _count_queue(self, event: str, record: QueueRecord) -> None:
        """Every member sees every queue come and go, and only one may count it."""
        if (record.owner == self._cluster.config.name) if record.owner else self._cluster.membership.is_leader:
            self.events[event] += 1

    def _follow_topology(self, updates: list[Update]) -> None:
        for old, new in updates:
            if new is None and isinstance(old, Exchange):
                self.exchanges.pop((old.vhost, old.name), None)
            elif new is None and isinstance(old, VirtualHost):
                self.vhosts.pop(old.name, None)
                self.exchanges = {key: counts for key, counts in self.exchanges.items() if key[0] != old.name}
