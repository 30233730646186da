"""The leader's part in federation: it works out which links the policies ask for, and names a member for each."""

from __future__ import annotations

import attrs

from qcluster.broker import upstreams
from qcluster.broker.administration import Administration
from qcluster.broker.homes import rehome
from qcluster.broker.queue_options import STREAM, queue_type
from qcluster.cluster.cluster import Cluster
from qcluster.cluster.view import View
from qcluster.loop.loop import Batcher
from qcluster.loop.pending import Pending
from qcluster.topology.defaults import STANDARD_EXCHANGES
from qcluster.topology.entities import Exchange, Key, LinkHome, Parameter, Policy, QueueSpec, RosterEntry, to_json
from qcluster.topology.hops import PURPOSE
from qcluster.topology.state import Edit
from qcluster.topology.topology import Update

SUBJECTS_PER_TURN = 500


class LinkPlanner(Batcher):
    """A *subject* is the key of an exchange or queue."""

    def __init__(self, cluster: Cluster, administration: Administration) -> None:
        super().__init__(cluster.loop)
        self._cluster = cluster
        self._topology = cluster.topology
        self._administration = administration
        self._homes: dict[Key, dict[Key, LinkHome]] = {}
        # The virtual hosts that have upstreams.
        self._vhosts: dict[str, None] = {}
        self._stale: dict[Key, None] = {}
        self._is_all_stale = False
        self._awaited: Pending[None] | None = None
        cluster.topology.watchers.append(self._follow_topology)
        cluster.on_view.append(self._view_changed)
        cluster.on_tick.append(self._wake)

    def flush(self) -> None:
        if not self._cluster.membership.is_leader:
            # Taking over changes the view, which makes everything stale again.
            self._stale.clear()
            self._is_all_stale = False
            return
        ready = self._cluster.readiness.ready()
        if not ready.is_done and ready is not self._awaited:
            self._awaited = ready
            ready.when_done(self._wake)
        if not ready.is_done or not self._cluster.sequencer.is_ordering:
            return
        may_need_homes = self._is_all_stale
        if self._is_all_stale:
            self._is_all_stale = False
            self._stale = self._all_subjects()
        edit = Edit()
        changed: dict[Key, LinkHome] = {}
        for _ in range(min(len(self._stale), SUBJECTS_PER_TURN)):
            self._review(self._stale.popitem()[0], changed, edit.removes)
        if changed or may_need_homes:
            homes = {home.key: home for home in self._topology.all(LinkHome)} | changed
            moved = rehome(homes.values(), self._topology.all(RosterEntry), self._cluster.view.names)
            changed |= {home.key: home for home in moved if home.key not in edit.removes}
        edit.puts += changed.values()
        if self._stale:
            self.loop.call_later(0, self._wake)
        if edit:
            self._cluster.sequencer.order(edit)

    def _wake(self) -> None:
        if self._stale or self._is_all_stale:
            self.schedule()

    def _view_changed(self, previous: View, view: View) -> None:
        self._is_all_stale = bool(self._vhosts or self._homes)
        self._wake()

    def _follow_topology(self, updates: list[Update]) -> None:
        has_new_rules = False
        for old, new in updates:
            entity = new or old
            if old == new:
                continue
            if isinstance(entity, LinkHome):
                subject = (entity.type, entity.vhost, entity.name)
                homes = self._homes.setdefault(subject, {})
                homes[entity.key] = entity
                if new is None:
                    # A link that has just cleaned up may be wanted again.
                    self._stale[subject] = None
                    del homes[entity.key]
                if not homes:
                    del self._homes[subject]
            elif isinstance(entity, Exchange | QueueSpec) and entity.vhost in self._vhosts:
                self._stale[entity.key] = None
            elif isinstance(entity, Policy | Parameter | RosterEntry):
                has_new_rules = True
        if has_new_rules:
            parameters = self._topology.all(Parameter)
            self._vhosts = {each.vhost: None for each in parameters if each.component == upstreams.UPSTREAM}
            self._is_all_stale = bool(self._vhosts or self._homes)
        self._wake()

    def _all_subjects(self) -> dict[Key, None]:
        declared: list[Exchange | QueueSpec] = [*self._topology.all(Exchange), *self._topology.all(QueueSpec)]
        standard = [(Exchange.KIND, vhost, name) for vhost in self._vhosts for name in STANDARD_EXCHANGES]
        return dict.fromkeys([*(each.key for each in declared if each.vhost in self._vhosts), *standard, *self._homes])

    def _review(self, subject: Key, changed: dict[Key, LinkHome], removes: list[Key]) -> None:
        current = self._homes.get(subject, {})
        wanted = {home.key: home for home in self._wanted(*subject)}
        for key, home in wanted.items():
            placed = attrs.evolve(home, member=current[key].member) if key in current else home
            if placed != current.get(key):
                changed[key] = placed
        for key, home in current.items():
            if key in wanted or home.is_retired:
                continue
            if upstreams.plan_of(home).leaves_upstream_alone:
                removes.append(key)
            else:
                changed[key] = attrs.evolve(home, is_retired=True)

    def _wanted(self, kind: str, vhost: str, name: str) -> list[LinkHome]:
        chosen = upstreams.chosen_by(self._policy(kind, vhost, name), self._topology, vhost)
        if not chosen:
            return []
        local = {"cluster-name": self._administration.cluster_name}
        for key in upstreams.LOCAL_NAMES:
            if parameter := self._topology.get(Parameter, upstreams.LOCAL, vhost, key):
                local[key] = parameter.parsed
        return [
            LinkHome(vhost, kind, name, upstream, settings.get(kind, name), to_json(settings | local))
            for upstream, settings in chosen
        ]

    def _policy(self, kind: str, vhost: str, name: str) -> dict[str, object]:
        """Nothing for what cannot be federated, such as the exchanges and queues that links make."""
        policies = self._topology.policies
        if kind == Exchange.KIND:
            exchange = self._topology.router.exchange(vhost, name)
            return {} if exchange is None or exchange.internal else policies.for_exchange(vhost, name).definition
        spec = self._topology.get(QueueSpec, vhost, name)
        if spec is None or PURPOSE in (arguments := spec.table) or queue_type(arguments) == STREAM:
            return {}
        return policies.for_queue(vhost, name, queue_type(arguments)).definition
