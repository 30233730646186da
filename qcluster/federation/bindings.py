"""The bindings that a link needs upstream: those of its exchange, with equal ones merged."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from qcluster.broker.upstreams import Plan
from qcluster.topology.entities import Binding
from qcluster.topology.hops import BOUND_FROM, has_visited
from qcluster.wire.tables import Table, canonical_table, decode_table


@attrs.frozen
class Interest:
    """A binding without its destination."""

    routing_key: str
    arguments: bytes
    # How many links a message may cross to satisfy it, this one included.
    hops: int


class Interests:
    def __init__(
        self, plan: Plan, upstream_name: str | None, upstream_vhost: str, on_change: Callable[[], None]
    ) -> None:
        # How many bindings stand behind each.
        self.wanted: dict[Interest, int] = {}
        # Those that have come or gone since they were last taken, in the order of the changes.
        self._changed: dict[Interest, None] = {}
        self._plan = plan
        self._upstream = (upstream_name, upstream_vhost)
        self._on_change = on_change

    def follow(self, binding: Binding, has_come: bool) -> None:
        interest = self._interest_of(binding)
        if interest is None:
            return
        count = self.wanted.pop(interest, 0) + (1 if has_come else -1)
        if count:
            self.wanted[interest] = count
        if count == (1 if has_come else 0):
            self._changed.pop(interest, None)
            self._changed[interest] = None
            self._on_change()

    def take_changes(self) -> list[tuple[Interest, bool]]:
        """Each with whether it is wanted now."""
        changed, self._changed = self._changed, {}
        return [(interest, interest in self.wanted) for interest in changed]

    def arguments(self, interest: Interest, side: str) -> Table:
        """RabbitMQ does not merge bindings that it passes on, so those of the sides A and B must differ."""
        plan, arguments = self._plan, decode_table(interest.arguments)
        hop = {
            "cluster-name": plan.cluster_name,
            "vhost": plan.home.vhost,
            "exchange": f"{plan.home.vhost}:{plan.home.name} {side}",
            "hops": interest.hops,
        }
        return arguments | {BOUND_FROM: [hop, *arguments.get(BOUND_FROM, ())]}

    def _interest_of(self, binding: Binding) -> Interest | None:
        arguments, hops = decode_table(binding.arguments), self._plan.max_hops
        trail = arguments.pop(BOUND_FROM, None)
        if isinstance(trail, list) and trail and isinstance(trail[0], dict) and type(trail[0].get("hops")) is int:
            hops = min(hops, trail[0]["hops"] - 1)
            if hops < 1 or has_visited(trail, *self._upstream):
                return None
            arguments[BOUND_FROM] = trail
        if arguments.get("x-match") == "all-with-x":
            # RabbitMQ would look for the trail among a message's headers. This lets more across, never less.
            arguments["x-match"] = "all"
        return Interest(binding.routing_key, canonical_table(arguments), hops)
