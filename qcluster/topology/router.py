"""The graph of exchanges and bindings, shared and private alike, and the walk through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from qcluster.topology.entities import Binding, Exchange, Key, QueueSpec
from qcluster.topology.hops import RECEIVED_FROM, UPSTREAM_TYPE, HopRule
from qcluster.topology.matchers import MATCHERS, Matcher
from qcluster.topology.policies import Policies
from qcluster.wire.tables import Table


@attrs.define
class Destinations:
    queues: dict[Key, None] = attrs.Factory(dict)
    # Whether a message with other headers could have gone elsewhere. RECEIVED_FROM always can make it do so.
    used_headers: bool = False


@attrs.frozen
class _Node:
    exchange: Exchange
    matcher: Matcher
    alternate: str
    hop_rule: HopRule | None


class Router:
    """A binding may arrive before its ends, or outlast them for a moment. It routes only while they exist."""

    def __init__(self, policies: Policies) -> None:
        # By source. Each is told of a binding, and whether it has come or gone.
        self.watchers: dict[Key, list[Callable[[Binding, bool], None]]] = {}
        self.binding_count = 0
        self._policies = policies
        self._nodes: dict[Key, _Node] = {}
        self._from: dict[Key, dict[Binding, None]] = {}
        self._to: dict[Key, dict[Binding, None]] = {}

    def exchange(self, vhost: str, name: str) -> Exchange | None:
        node = self._nodes.get((Exchange.KIND, vhost, name))
        return node.exchange if node else None

    def put_exchange(self, exchange: Exchange) -> None:
        matcher = MATCHERS[exchange.type]()
        for binding in self.bindings_from(exchange.key):
            matcher.add(binding)
        arguments = exchange.table
        hop_rule = HopRule.from_arguments(arguments) if exchange.type == UPSTREAM_TYPE else None
        self._nodes[exchange.key] = _Node(exchange, matcher, arguments.get("alternate-exchange", ""), hop_rule)

    def remove_exchange(self, exchange: Exchange) -> None:
        del self._nodes[exchange.key]

    def bindings_from(self, source: Key) -> list[Binding]:
        return list(self._from.get(source, ()))

    def count_from(self, source: Key) -> int:
        return len(self._from.get(source, ()))

    def bindings_to(self, destination: Key) -> list[Binding]:
        return list(self._to.get(destination, ()))

    def has(self, binding: Binding) -> bool:
        return binding in self._from.get(binding.source_key, ())

    def bind(self, binding: Binding) -> None:
        if self.has(binding):
            return
        self.binding_count += 1
        self._from.setdefault(binding.source_key, {})[binding] = None
        self._to.setdefault(binding.destination_key, {})[binding] = None
        if node := self._nodes.get(binding.source_key):
            node.matcher.add(binding)
        for watcher in self.watchers.get(binding.source_key, ()):
            watcher(binding, True)

    def unbind(self, binding: Binding) -> None:
        if not self.has(binding):
            return
        self.binding_count -= 1
        for index, key in ((self._from, binding.source_key), (self._to, binding.destination_key)):
            del index[key][binding]
            if not index[key]:
                del index[key]
        if node := self._nodes.get(binding.source_key):
            node.matcher.remove(binding)
        for watcher in self.watchers.get(binding.source_key, ()):
            watcher(binding, False)

    def route(self, vhost: str, exchange: str, routing_keys: Sequence[str], headers: Table) -> Destinations:
        found = Destinations()
        names = [exchange]
        seen = {exchange}
        for name in names:
            if not name:
                found.queues |= {(QueueSpec.KIND, vhost, key): None for key in routing_keys}
                continue
            node = self._nodes.get((Exchange.KIND, vhost, name))
            if node is None or (node.hop_rule and not node.hop_rule.allows(headers.get(RECEIVED_FROM))):
                continue
            found.used_headers |= node.exchange.type == "headers"
            bindings = [binding for key in routing_keys for binding in node.matcher.match(key, headers)]
            found.queues |= {binding.destination_key: None for binding in bindings if not binding.to_exchange}
            onward = [binding.destination for binding in bindings if binding.to_exchange]
            if not bindings and (alternate := node.alternate or self._alternate_by_policy(node.exchange)):
                onward = [alternate]
            for destination in onward:
                if destination not in seen:
                    seen.add(destination)
                    names.append(destination)
        return found

    def _alternate_by_policy(self, exchange: Exchange) -> str:
        return str(self._policies.for_exchange(exchange.vhost, exchange.name).definition.get("alternate-exchange", ""))
