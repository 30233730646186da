"""Private queues and their bindings. They are their owner's state: it announces them, and the others hold proxies."""

from __future__ import annotations

import logging
from collections.abc import Callable

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.broker.routes import Routes
from qcluster.broker.rules import binding_of, spec_of
from qcluster.cluster.cluster import Cluster
from qcluster.cluster.lane import Lane
from qcluster.loop.pending import Pending
from qcluster.topology.entities import Binding, Exchange, QueueSpec
from qcluster.topology.topology import Update
from qcluster.wire.cluster_methods import Owned
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method
from qcluster.wire.methods import ExchangeDelete, QueueBind, QueueDeclare, QueueDelete, QueueUnbind
from qcluster.wire.tables import decode_table

log = logging.getLogger(__name__)


def owned(record: QueueRecord, method: Method) -> Owned:
    return Owned(record.spec.vhost, record.id, method.encode())


class PrivateQueues:
    def __init__(self, cluster: Cluster, catalog: Catalog, routes: Routes) -> None:
        self.on_bind: list[Callable[[QueueRecord, Binding], None]] = []
        self._cluster = cluster
        self._me = cluster.config.name
        self._router = cluster.topology.router
        self._catalog = catalog
        self._routes = routes
        # This member's own, each with the way to close its connection.
        self._own: dict[QueueRecord, Callable[[AmqpError], None]] = {}
        self._proxies: dict[str, dict[QueueRecord, None]] = {}
        cluster.traffic.on_open.append(self._replay)
        cluster.traffic.on_close.append(self._drop_proxies)
        cluster.topology.watchers.append(self._follow_topology)
        catalog.on_add.append(lambda record: cluster.loop.soon(lambda: self._settle_clash(record.spec)))

    def declare(self, spec: QueueSpec, evict: Callable[[AmqpError], None]) -> QueueRecord:
        record = self._catalog.add(spec, self._me)
        self._own[record] = evict
        self._cluster.traffic.broadcast(owned(record, _declare_method(spec)))
        return record

    def bind(self, record: QueueRecord, binding: Binding) -> None:
        if not self._router.has(binding):
            self._router.bind(binding)
            self._routes.binding_changed(binding)
            self._cluster.traffic.broadcast(owned(record, _bind_method(binding)))
            for watcher in self.on_bind:
                watcher(record, binding)

    def unbind(self, record: QueueRecord, binding: Binding) -> list[Pending[None]]:
        """Returns the deletes of auto-delete exchanges that this sets off."""
        if not self._router.has(binding):
            return []
        self._unbind(binding)
        method = QueueUnbind(binding.destination, binding.source, binding.routing_key, decode_table(binding.arguments))
        self._cluster.traffic.broadcast(owned(record, method))
        return self._delete_unused_sources([binding])

    def delete(self, record: QueueRecord) -> list[Pending[None]]:
        """Returns the same as `unbind`."""
        if self._own.pop(record, None) is None:
            return []
        self._cluster.traffic.broadcast(owned(record, QueueDelete(record.spec.name)))
        return self._delete_unused_sources(self._remove(record))

    def apply(self, lane: Lane, envelope: Owned, method: Method) -> None:
        """Follow another member's change."""
        if isinstance(method, QueueDeclare):
            proxy = self._catalog.add(spec_of(envelope.vhost, method, envelope.queue), lane.name)
            self._proxies[lane.name][proxy] = None
            return
        record = self._catalog.with_id(envelope.queue)
        if record is None or record.owner != lane.name:
            return
        if isinstance(method, QueueBind):
            binding = binding_of(envelope.vhost, method, record.id)
            self._router.bind(binding)
            self._routes.binding_changed(binding)
        elif isinstance(method, QueueUnbind):
            self._unbind(binding_of(envelope.vhost, method, record.id))
        elif isinstance(method, QueueDelete):
            del self._proxies[lane.name][record]
            self._remove(record)

    def _unbind(self, binding: Binding) -> None:
        self._router.unbind(binding)
        self._routes.binding_changed(binding)

    def _remove(self, record: QueueRecord) -> list[Binding]:
        bindings = self._router.bindings_to(record.key)
        for binding in bindings:
            self._unbind(binding)
        self._catalog.remove(record)
        return bindings

    def _delete_unused_sources(self, bindings: list[Binding]) -> list[Pending[None]]:
        sources = dict.fromkeys(self._router.exchange(binding.vhost, binding.source) for binding in bindings)
        return [
            self._cluster.requests.submit(source.vhost, ExchangeDelete(source.name, if_unused=True))
            for source in sources
            if source is not None and source.auto_delete and not self._router.count_from(source.key)
        ]

    def _replay(self, lane: Lane) -> None:
        self._proxies[lane.name] = {}
        for record in self._own:
            lane.send(owned(record, _declare_method(record.spec)))
            for binding in self._router.bindings_to(record.key):
                lane.send(owned(record, _bind_method(binding)))

    def _drop_proxies(self, lane: Lane) -> None:
        bindings = [binding for record in self._proxies.pop(lane.name) for binding in self._remove(record)]
        if self._cluster.membership.is_leader and not self._cluster.is_listed(lane.name):
            self._delete_unused_sources(bindings)

    def _follow_topology(self, updates: list[Update]) -> None:
        for old, new in updates:
            if isinstance(old, Exchange) and new is None:
                for binding in self._router.bindings_from(old.key):
                    record = self._catalog.with_id(binding.private_id)
                    if record is not None and record in self._own:
                        self.unbind(record, binding)

    def _settle_clash(self, spec: QueueSpec) -> None:
        """After a merge two queues can have one name. A shared one keeps it, or else the earlier member's."""
        namesakes = self._catalog.namesakes(spec)
        order = ["", *self._cluster.view.names]
        if len(namesakes) < 2 or any(record.owner not in order for record in namesakes):
            return
        for record in sorted(namesakes, key=lambda record: order.index(record.owner))[1:]:
            if evict := self._own.get(record):
                log.warning("the private %s was also declared elsewhere; closing its connection", spec)
                self.delete(record)
                evict(AmqpError(Reply.CONNECTION_FORCED, f"{spec} was also declared on the other side of a partition"))


def _declare_method(spec: QueueSpec) -> QueueDeclare:
    return QueueDeclare(spec.name, exclusive=True, auto_delete=spec.auto_delete, arguments=spec.table)


def _bind_method(binding: Binding) -> QueueBind:
    return QueueBind(
        binding.destination, binding.source, binding.routing_key, arguments=decode_table(binding.arguments)
    )
