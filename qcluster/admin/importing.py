"""Imports a definitions file: checks all of it, and only then changes anything."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from qcluster.admin import accounts, resources, tuning
from qcluster.admin.export import OPERATOR_POLICY, SECTIONS, VHOST_SECTIONS
from qcluster.admin.fields import Fields, InvalidInput
from qcluster.broker import refusals
from qcluster.broker.access import SYSTEM
from qcluster.broker.administration import user_of
from qcluster.broker.arguments import (
    check_exchange,
    check_flags,
    check_queue,
    check_same_exchange,
    check_same_queue,
)
from qcluster.broker.broker import Broker
from qcluster.broker.parameters import GLOBAL, USER_LIMITS, VHOST_LIMITS, limits_place
from qcluster.broker.policy_keys import IDLE_KEYS
from qcluster.broker.queue_options import CLASSIC, fill_in_type, queue_type
from qcluster.broker.rules import RESERVED_PREFIX, binding_of, exchange_of, spec_of
from qcluster.loop.pending import sleep, start
from qcluster.topology.defaults import standard_exchanges
from qcluster.topology.entities import Entity, Exchange, Key, Parameter, Policy, QueueSpec, User, VirtualHost, vhost_of
from qcluster.topology.matchers import check_headers_binding
from qcluster.wire.errors import AmqpError
from qcluster.wire.method import Method

ITEMS_PER_TURN = 100
MAX_PROBLEMS_SHOWN = 20
# RabbitMQ's own exchanges for its log and its tracing.
_RABBITMQS = "amq.rabbitmq."


async def import_definitions(broker: Broker, document: dict[str, Any], vhost: str | None = None) -> list[str]:
    """Adds to what is there. Returns a warning for each thing that will have no effect. Raises InvalidInput."""
    plan = _Plan(broker, vhost)
    await plan.read(Fields(document))
    await plan.carry_out()
    return list(plan.warnings)


class _Plan:
    def __init__(self, broker: Broker, vhost: str | None) -> None:
        self.warnings: dict[str, None] = {}
        self._broker = broker
        self._vhost = vhost
        self._problems: list[str] = []
        self._settings: dict[Key, Entity] = {}
        self._resources: dict[Key, Exchange | QueueSpec] = {}
        self._declares: list[tuple[str, Method]] = []
        self._binds: list[tuple[str, Method]] = []
        self._new_queues: Counter[str] = Counter()

    async def read(self, document: Fields) -> None:
        readers: dict[str, Callable[[Fields], Awaitable[None] | None]] = {
            "vhosts": self._read_vhost,
            "users": self._read_user,
            "permissions": lambda fields: self._add(accounts.read_permission(fields)),
            "topic_permissions": lambda fields: self._add(accounts.read_topic_permission(fields)),
            "global_parameters": self._read_global,
            "parameters": self._read_parameter,
            "policies": lambda fields: self._add(tuning.read_policy(fields, is_operator=False)),
            "exchanges": self._read_exchange,
            "queues": self._read_queue,
            "bindings": self._read_binding,
        }
        if not any(map(document.has, SECTIONS)):
            raise InvalidInput(f"these are not definitions, which have some of {', '.join(SECTIONS)}")
        for section, read in readers.items():
            items = document.each(section)
            if items and self._vhost is not None and section not in VHOST_SECTIONS:
                self.warnings[f"{section} are not imported into one virtual host"] = None
                continue
            for count, fields in enumerate(items, 1):
                await self._attempt(read, fields if self._vhost is None else fields.with_values(vhost=self._vhost))
                if count % ITEMS_PER_TURN == 0:
                    await sleep(self._broker.loop, 0)
        if self._problems:
            raise InvalidInput(f"nothing was imported: {_summary(self._problems)}")

    async def carry_out(self) -> None:
        self._broker.check_in_service()
        await self._broker.administration.put(*self._settings.values())
        for changes in (self._declares, self._binds):
            for at in range(0, len(changes), ITEMS_PER_TURN):
                batch = [self._change(*change) for change in changes[at : at + ITEMS_PER_TURN]]
                for change in [start(self._broker.loop, each) for each in batch]:
                    await change
                await sleep(self._broker.loop, 0)
        if self._problems:
            # The cluster changed between the check and now.
            raise InvalidInput(f"all was imported but this: {_summary(self._problems)}")

    async def _attempt(self, read: Callable[[Fields], Awaitable[None] | None], fields: Fields) -> None:
        try:
            if (reading := read(fields)) is not None:
                await reading
        except InvalidInput as error:
            self._problems.append(str(error))
        except AmqpError as error:
            self._problems.append(str(fields.blame(error.detail)))

    async def _change(self, vhost: str, method: Method) -> None:
        try:
            session = self._broker.open_session(SYSTEM, vhost, lambda error: None, is_client=False)
            try:
                await session.change(method)
            finally:
                await session.close()
        except AmqpError as error:
            self._problems.append(error.detail)

    def _find(self, key: Key) -> Entity | None:
        """As it will be."""
        return self._settings.get(key) or self._resources.get(key) or self._broker.topology.state.get(key)

    def _vhost_of(self, name: str) -> VirtualHost:
        vhost = self._find(VirtualHost(name).key)
        if not isinstance(vhost, VirtualHost):
            raise refusals.no_vhost(name)
        return vhost

    def _exchange(self, vhost: str, name: str) -> Exchange:
        standard = next((each for each in standard_exchanges(vhost) if each.name == name), None)
        exchange = standard or self._find((Exchange.KIND, vhost, name))
        if not isinstance(exchange, Exchange):
            raise refusals.not_found("exchange", vhost, name)
        if not name:
            raise refusals.default_exchange()
        return exchange

    def _add(self, entity: Entity) -> None:
        if vhost := vhost_of(entity):
            self._vhost_of(vhost)
        if (user := user_of(entity)) and self._find((User.KIND, user)) is None:
            raise refusals.no_user(user)
        if isinstance(entity, Policy):
            for key in sorted(IDLE_KEYS & json.loads(entity.definition).keys()):
                self.warnings[f"the key {key!r} of policy {entity.name!r} has no effect"] = None
        self._settings[entity.key] = entity

    def _read_vhost(self, fields: Fields) -> None:
        self._add(accounts.read_vhost(fields, self._broker.topology.get(VirtualHost, fields.name("name"))))

    async def _read_user(self, fields: Fields) -> None:
        user = await accounts.read_user(self._broker, fields)
        self._add(user)
        if fields.mapping("limits", {}):
            self._add(tuning.parameter_of(fields, USER_LIMITS, "", user.name, field="limits"))

    def _read_global(self, fields: Fields) -> None:
        if (name := fields.name("name")) != "internal_cluster_id":
            self._add(tuning.parameter_of(fields, GLOBAL, "", name))

    def _read_parameter(self, fields: Fields) -> None:
        if fields.text("component") == OPERATOR_POLICY:
            self._add(
                tuning.read_policy(fields.with_values(**fields.mapping("value") | fields.values), is_operator=True)
            )
        else:
            self._add(tuning.read_parameter(fields))

    def _read_exchange(self, fields: Fields) -> None:
        if self._is_rabbitmqs(fields.short_text("name")) or not fields.text("name"):
            return
        vhost, declare = self._vhost_of(fields.name("vhost")).name, resources.read_exchange(fields)
        exchange = exchange_of(vhost, declare)
        check_exchange(exchange)
        if exchange.name.startswith(RESERVED_PREFIX) or self._find(exchange.key):
            check_same_exchange(exchange, self._exchange(vhost, exchange.name))
        else:
            self._resources[exchange.key] = exchange
            self._declares.append((vhost, declare))

    def _read_queue(self, fields: Fields) -> None:
        vhost, declare = self._vhost_of(fields.name("vhost")), resources.read_queue(fields)
        current = self._find((QueueSpec.KIND, vhost.name, declare.queue))
        if not isinstance(current, QueueSpec) or queue_type(current.table) != CLASSIC:
            fill_in_type(declare, vhost.default_queue_type)
        spec = spec_of(vhost.name, declare, "")
        check_flags(declare, vhost.name)
        check_queue(spec)
        if isinstance(current, QueueSpec):
            check_same_queue(spec, current)
            return
        if self._broker.catalog.named(vhost.name, spec.name):
            raise refusals.locked(vhost.name, spec.name)
        if queue_type(declare.arguments) != CLASSIC:
            self._broker.replicated.check_majority(spec, "declare")
        limits = self._find((Parameter.KIND, *limits_place(VHOST_LIMITS, vhost.name)))
        limit = limits.parsed.get("max-queues", -1) if isinstance(limits, Parameter) else -1
        if 0 <= limit <= self._broker.catalog.counts[vhost.name] + self._new_queues[vhost.name]:
            raise refusals.too_many_queues(spec, limit)
        self._new_queues[vhost.name] += 1
        self._resources[spec.key] = spec
        self._declares.append((vhost.name, declare))

    def _read_binding(self, fields: Fields) -> None:
        vhost, bind = self._vhost_of(fields.name("vhost")).name, resources.read_binding(fields)
        binding = binding_of(vhost, bind)
        if self._is_rabbitmqs(binding.source):
            return
        if self._exchange(vhost, binding.source).type == "headers":
            check_headers_binding(bind.arguments)
        if binding.to_exchange:
            self._exchange(vhost, binding.destination)
        elif self._find(binding.destination_key) is None:
            raise refusals.not_found("queue", vhost, binding.destination)
        if not self._broker.topology.router.has(binding):
            self._binds.append((vhost, bind))

    def _is_rabbitmqs(self, exchange: str) -> bool:
        if is_theirs := exchange.startswith(_RABBITMQS):
            self.warnings[f"RabbitMQ's exchange {exchange!r} and its bindings are left out"] = None
        return is_theirs


def _summary(problems: list[str]) -> str:
    more = len(problems) - MAX_PROBLEMS_SHOWN
    return "; ".join(problems[:MAX_PROBLEMS_SHOWN]) + (f"; and {more} more" if more > 0 else "")
