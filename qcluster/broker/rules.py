"""What each declare, bind and delete does to the topology. The leader's answer is the one that counts."""

from __future__ import annotations

import attrs

from qcluster.broker import refusals
from qcluster.broker.arguments import check_exchange, check_queue, check_same_exchange, check_same_queue
from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.broker.homes import wants_home
from qcluster.broker.parameters import VHOST_LIMITS, limit_of
from qcluster.broker.queue_options import CLASSIC, queue_type
from qcluster.broker.replicated import ReplicatedQueues
from qcluster.config import MemberConfig
from qcluster.loop.loop import Loop
from qcluster.topology.entities import Binding, Entity, Exchange, Home, Key, QueueSpec, VirtualHost, describe
from qcluster.topology.matchers import check_headers_binding
from qcluster.topology.state import Edit
from qcluster.topology.topology import Topology
from qcluster.wire import methods
from qcluster.wire.cluster_methods import Refound, Restamp
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method
from qcluster.wire.tables import canonical_table, decode_table

RESERVED_PREFIX = "amq."
# A granted name is kept this long for its owner to announce the queue.
CLAIM_S = 5.0

BindMethod = methods.QueueBind | methods.QueueUnbind | methods.ExchangeBind | methods.ExchangeUnbind


@attrs.frozen
class _Claim:
    queue_id: str
    until: float


def spec_of(vhost: str, declare: methods.QueueDeclare, creation: str) -> QueueSpec:
    arguments = canonical_table(declare.arguments)
    durable = declare.durable and not declare.exclusive
    return QueueSpec(vhost, declare.queue, (creation,), durable, declare.auto_delete, arguments)


def exchange_of(vhost: str, declare: methods.ExchangeDeclare) -> Exchange:
    flags = declare.durable, declare.auto_delete, declare.internal
    return Exchange(vhost, declare.exchange, declare.type, *flags, canonical_table(declare.arguments))


def binding_of(vhost: str, method: BindMethod, private_id: str = "") -> Binding:
    arguments = canonical_table(method.arguments)
    if isinstance(method, methods.QueueBind | methods.QueueUnbind):
        return Binding(vhost, method.exchange, method.queue, method.routing_key, arguments, False, private_id)
    return Binding(vhost, method.source, method.destination, method.routing_key, arguments, True)


class Rules:
    def __init__(
        self, loop: Loop, config: MemberConfig, topology: Topology, catalog: Catalog, replicated: ReplicatedQueues
    ) -> None:
        self._loop = loop
        self._config = config
        self._topology = topology
        self._router = topology.router
        self._catalog = catalog
        self._replicated = replicated
        self._claims: dict[Key, _Claim] = {}
        catalog.on_add.append(self._release_claim)

    def decide(self, origin: str, vhost: str, method: Method, creation: str) -> Edit:
        if vhost and self._topology.get(VirtualHost, vhost) is None:
            raise refusals.no_vhost(vhost)
        match method:
            case methods.ExchangeDeclare():
                return self._declare_exchange(vhost, method)
            case methods.ExchangeDelete():
                return self._delete_exchange(vhost, method)
            case methods.QueueDeclare():
                return self._declare_queue(origin, spec_of(vhost, method, creation), method.exclusive)
            case methods.QueueDelete():
                return self._delete_queue(method, creation)
            case methods.QueueBind() | methods.ExchangeBind():
                return self._bind(binding_of(vhost, method))
            case methods.QueueUnbind() | methods.ExchangeUnbind():
                return self._unbind(binding_of(vhost, method))
            case Refound():
                return self._replicated.refound(method, creation)
            case Restamp():
                return self._restamp(method.queues.decode().split())
        raise AmqpError(Reply.COMMAND_INVALID, f"{method.NAME} does not change the topology")

    def check_source(self, binding: Binding) -> None:
        _refuse_default_exchange(binding)
        source = self._router.exchange(binding.vhost, binding.source)
        if source is None:
            raise refusals.not_found("exchange", binding.vhost, binding.source)
        if source.type == "headers":
            check_headers_binding(decode_table(binding.arguments))

    def check_queue_limit(self, spec: QueueSpec) -> None:
        limit = limit_of(self._topology, VHOST_LIMITS, spec.vhost, "max-queues")
        if limit is not None and self._catalog.counts[spec.vhost] >= limit:
            raise refusals.too_many_queues(spec, limit)
        refusals.check_room(self._catalog.counts.total(), self._config.max_queues, "queues", "the cluster")

    def check_binding_limit(self) -> None:
        refusals.check_room(self._router.binding_count, self._config.max_bindings, "bindings", "the cluster")

    def _declare_exchange(self, vhost: str, method: methods.ExchangeDeclare) -> Edit:
        exchange = exchange_of(vhost, method)
        if not exchange.name:
            raise refusals.default_exchange()
        check_exchange(exchange)
        if current := self._router.exchange(vhost, exchange.name):
            check_same_exchange(exchange, current)
            return Edit()
        if exchange.name.startswith(RESERVED_PREFIX):
            raise refusals.reserved_name("exchange", exchange.name)
        refusals.check_room(self._topology.count(Exchange), self._config.max_exchanges, "exchanges", "the cluster")
        return Edit([exchange])

    def _delete_exchange(self, vhost: str, method: methods.ExchangeDelete) -> Edit:
        if not method.exchange:
            raise refusals.default_exchange()
        if method.exchange.startswith(RESERVED_PREFIX):
            subject = describe("exchange", vhost, method.exchange)
            raise AmqpError(Reply.ACCESS_REFUSED, f"deletion of system {subject} not allowed")
        exchange = self._router.exchange(vhost, method.exchange)
        if exchange is None:
            return Edit()
        if method.if_unused and self._router.count_from(exchange.key):
            raise refusals.in_use(exchange)
        return self._removing(exchange.key)

    def _declare_queue(self, origin: str, spec: QueueSpec, is_private: bool) -> Edit:
        current = self._catalog.with_key(spec.key)
        claim = self._claims.get(spec.key)
        is_claimed = claim is not None and claim.until > self._loop.now and claim.queue_id != spec.creations[0]
        if is_claimed or (current is not None and (current.owner or is_private)):
            raise refusals.locked(spec.vhost, spec.name)
        if current is not None:
            check_same_queue(spec, current.spec)
            return Edit()
        check_queue(spec)
        self.check_queue_limit(spec)
        if queue_type(spec.table) != CLASSIC:
            return Edit([self._replicated.found(spec, spec.creations[0])])
        if not is_private:
            is_homed = wants_home(spec, self._topology.policies)
            return Edit([spec, Home(spec.vhost, spec.name, origin)] if is_homed else [spec])
        self._claims = {key: claim for key, claim in self._claims.items() if claim.until > self._loop.now}
        self._claims[spec.key] = _Claim(spec.creations[0], self._loop.now + CLAIM_S)
        return Edit()

    def _release_claim(self, record: QueueRecord) -> None:
        self._claims.pop(record.spec.key, None)

    def _delete_queue(self, method: methods.QueueDelete, creation: str) -> Edit:
        record = self._catalog.with_id(creation) if creation else None
        if record is None:
            return Edit()
        if method.if_unused and record.consumers:
            raise refusals.in_use(record.spec)
        if record.spec.group:
            self._replicated.check_majority(record.spec, "delete")
        edit = self._removing(record.key)
        if home := self._topology.get(Home, record.spec.vhost, record.spec.name):
            edit.removes.append(home.key)
        return edit

    def _restamp(self, queue_ids: list[str]) -> Edit:
        entities: dict[Entity, None] = {}
        for record in filter(None, map(self._catalog.with_id, queue_ids)):
            bindings = self._router.bindings_to(record.key)
            if not record.owner:
                entities |= dict.fromkeys([record.spec, *bindings])
            for binding in bindings:
                source = self._router.exchange(binding.vhost, binding.source)
                # Deleting the queue, or losing its owner, may have taken this with it.
                if source is not None and source.auto_delete:
                    entities[source] = None
        return Edit(list(entities))

    def _bind(self, binding: Binding) -> Edit:
        self.check_source(binding)
        if binding.to_exchange:
            if self._router.exchange(binding.vhost, binding.destination) is None:
                raise refusals.not_found("exchange", binding.vhost, binding.destination)
        elif (record := self._catalog.with_key(binding.destination_key)) is None:
            raise refusals.not_found("queue", binding.vhost, binding.destination)
        elif record.owner:
            raise refusals.locked(binding.vhost, binding.destination)
        if self._router.has(binding):
            return Edit()
        self.check_binding_limit()
        return Edit([binding])

    def _unbind(self, binding: Binding) -> Edit:
        _refuse_default_exchange(binding)
        return self._removing(None, binding) if self._router.has(binding) else Edit()

    def _removing(self, entity: Key | None, binding: Binding | None = None) -> Edit:
        """Removes an entity with its bindings, or one binding, and the auto-delete exchanges left without any."""
        entities = [entity] if entity else []
        removed: dict[Key, None] = dict.fromkeys(entities)
        bindings = [binding] if binding else []
        lost_by_source: dict[Key, int] = {}
        while entities or bindings:
            if not bindings:
                key = entities.pop()
                bindings = [*self._router.bindings_to(key), *self._router.bindings_from(key)]
                continue
            each = bindings.pop()
            # The owner of a private queue removes its bindings itself.
            if each.private_id or each.key in removed:
                continue
            removed[each.key] = None
            lost = lost_by_source[each.source_key] = lost_by_source.get(each.source_key, 0) + 1
            source = self._router.exchange(each.vhost, each.source)
            is_last = lost == self._router.count_from(each.source_key)
            if is_last and source is not None and source.auto_delete and source.key not in removed:
                removed[source.key] = None
                entities.append(source.key)
        return Edit(removes=list(removed))


def _refuse_default_exchange(binding: Binding) -> None:
    if not binding.source or (binding.to_exchange and not binding.destination):
        raise refusals.default_exchange()
