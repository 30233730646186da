"""Where a publish goes. Routing happens once, here, on the member that took it."""

from __future__ import annotations

from typing import Final, final

from qcluster.broker import refusals
from qcluster.broker.catalog import Catalog
from qcluster.broker.meters import Meters
from qcluster.cluster.relay import Proxy, Relays
from qcluster.queues.counts import Counts
from qcluster.queues.credit import Credit
from qcluster.queues.queue import Queue
from qcluster.queues.tap import Ids, RouteTap, Tap
from qcluster.queues.targets import Targets
from qcluster.storage.receipt import Receipt
from qcluster.topology.entities import Binding, Key, QueueSpec
from qcluster.topology.router import Router
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.fields import encode_shortstr
from qcluster.wire.message import Message
from qcluster.wire.tables import Table
from qcluster.wire.text import MAX_SHORTSTR_BYTES, encode_text

# Beyond one for each binding and queue, so that a large topology has room for all its keys.
SPARE_CACHED_ROUTES: Final = 1 << 16
INDEXED_WORDS: Final = 4
# Indexing more at once would hold up the loop.
MAX_UNINDEXED_ROUTES: Final = 1000


@final
class Route:
    def __init__(self, exchange: str, routing_key: str, targets: Targets, proxies: list[Proxy], counts: Counts) -> None:
        self.exchange = exchange
        self.routing_key = routing_key
        self.address = encode_shortstr(exchange) + encode_shortstr(routing_key)
        self.targets = targets
        # One for each member that has any of the other queues.
        self.proxies = proxies
        self.queue_count = len(targets.queues) + sum(len(proxy.queues.split()) for proxy in proxies)
        self._exchange_counts = counts
        # Then the route holds for one message only.
        self.used_headers = False
        # Whether a queue was left out because a dead letter had been there before.
        self.is_cycle = False
        # Set if any of its queues is traced.
        self.tap: RouteTap | None = None

    def is_empty(self) -> bool:
        return not self.targets.queues and not self.proxies

    def needs_receipt(self, message: Message) -> bool:
        """Whether the message is not yet safe when `send` returns."""
        return len(self.proxies) > 0 or self.targets.needs_receipt(message)

    def has_lost_member(self) -> bool:
        return any(not proxy.sender.is_open for proxy in self.proxies)

    def send(self, message: Message, receipt: Receipt | None, channel: int = 0) -> Credit | None:
        """Returns what the publisher must wait for before it sends more, if anything. See `number_channel`."""
        if self.tap is None:
            return self._send(message, receipt)
        traced = self.tap.publish(message, receipt, channel)
        exhausted = self._send(message, traced)
        traced.release(True)
        return exhausted

    def _send(self, message: Message, receipt: Receipt | None) -> Credit | None:
        self._exchange_counts.published(self.queue_count, False)
        exhausted: Credit | None = None
        for proxy in self.proxies:
            if not proxy.sender.send(proxy, message, receipt):
                exhausted = proxy.sender
        lacking = self.targets.enqueue(message, receipt)
        return exhausted if lacking is None else lacking


_Cached = tuple[dict[bytes, Route], bytes]


@final
class Routes:
    def __init__(self, me: str, router: Router, catalog: Catalog, relays: Relays, meters: Meters, ids: Ids) -> None:
        self._meters = meters
        self._ids = ids
        self._channels = 0
        self._me = me
        self._router = router
        self._catalog = catalog
        self._relays = relays
        self._caches: dict[tuple[str, str], dict[bytes, Route]] = {}
        self._filled: list[dict[bytes, Route]] = []
        self._cached = 0
        # Cached routes by their routing keys and the starts of those. The newest wait to be indexed.
        self._unindexed: list[_Cached] = []
        self._by_start: dict[str, list[_Cached]] = {}

    def number_channel(self) -> int:
        """For a sender whose messages keep their order, which a trace can then check."""
        self._channels += 1
        return self._channels

    def cache(self, vhost: str, user: str) -> dict[bytes, Route]:
        """Routes that this user may take, by the raw bytes of a publish method. See `remember`."""
        return self._caches.setdefault((vhost, user), {})

    def remember(self, cache: dict[bytes, Route], publish: bytes, route: Route) -> None:
        """The cache, which may be the caller's own, loses a route whenever that or a permission may have changed."""
        if self._cached >= SPARE_CACHED_ROUTES + self._router.binding_count + len(self._catalog.engines):
            self.invalidate()
        if not cache:
            self._filled.append(cache)
        cache[publish] = route
        self._cached += 1
        self._unindexed.append((cache, publish))
        if len(self._unindexed) >= MAX_UNINDEXED_ROUTES:
            self._index()

    def invalidate(self) -> None:
        for cache in self._filled:
            cache.clear()
        self._filled.clear()
        self._unindexed.clear()
        self._by_start.clear()
        self._cached = 0

    def binding_changed(self, binding: Binding) -> None:
        """A routing key is the same at every exchange on the way, so routes with other keys stay."""
        source = self._router.exchange(binding.vhost, binding.source)
        words = binding.routing_key.split(".")
        literal = 0
        while literal < len(words) and words[literal] not in ("*", "#"):
            literal += 1
        if source is None or source.type not in ("direct", "topic") or literal == 0:
            self.invalidate()
        else:
            self._forget(words[:literal])

    def queue_changed(self, spec: QueueSpec, key: Key) -> None:
        """`key` is what its bindings lead to."""
        self._forget(spec.name.split("."))
        for binding in self._router.bindings_to(key):
            self.binding_changed(binding)

    def _forget(self, words: list[str]) -> None:
        """Drop the routes whose keys start with these words."""
        self._index()
        for cache, publish in self._by_start.pop(".".join(words[:INDEXED_WORDS]), []):
            cache.pop(publish, None)

    def _index(self) -> None:
        for cached in self._unindexed:
            route = cached[0].get(cached[1])
            if route is not None:
                own = route.routing_key.split(".")
                for count in range(1, min(len(own), INDEXED_WORDS) + 1):
                    self._by_start.setdefault(".".join(own[:count]), []).append(cached)
        self._unindexed.clear()

    def check_publishable(self, vhost: str, name: str) -> None:
        exchange = self._router.exchange(vhost, name)
        if exchange is None:
            raise refusals.not_found("exchange", vhost, name)
        if exchange.internal:
            raise AmqpError(Reply.ACCESS_REFUSED, f"cannot publish to internal {exchange}")

    def find(
        self, vhost: str, exchange: str, routing_keys: list[str], headers: Table, avoid: frozenset[str] = frozenset()
    ) -> Route:
        """`avoid` names queues to leave out."""
        destinations = self._router.route(vhost, exchange, routing_keys, headers)
        is_cycle = False
        here: list[Queue] = []
        taps: list[Tap] = []
        elsewhere: dict[str, list[str]] = {}
        for record in dict.fromkeys([self._catalog.with_key(key) for key in destinations.queues]):
            if record is None or record.spec.name in avoid:
                is_cycle = is_cycle or record is not None
                continue
            if record.engine.tap is not None:
                taps.append(record.engine.tap)
            member = record.owner or record.home
            if member in ("", self._me):
                here.append(record.engine)
            else:
                elsewhere.setdefault(member, []).append(record.id)
        proxies = [self._relays.proxy(member, queue_ids) for member, queue_ids in elsewhere.items()]
        counts = self._meters.of_exchange(vhost, exchange)
        route = Route(exchange, _fitted(routing_keys[0]), Targets(here), proxies, counts)
        route.used_headers = destinations.used_headers
        route.is_cycle = is_cycle
        if taps:
            route.tap = RouteTap(self._ids, taps)
        return route


def _fitted(routing_key: str) -> str:
    """An MQTT topic can be longer than a routing key. It is routed whole, and carried cut short."""
    encoded = encode_text(routing_key)
    return routing_key if len(encoded) <= MAX_SHORTSTR_BYTES else encoded[:MAX_SHORTSTR_BYTES].decode("utf-8", "ignore")
