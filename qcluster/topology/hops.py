"""The rule that keeps federated messages from going round for ever. The names on the wire are RabbitMQ's."""

from __future__ import annotations

import attrs

from qcluster.wire.tables import Table

# The type of the exchange that a link makes upstream: a fanout that applies the rule.
UPSTREAM_TYPE = "x-federation-upstream"
MAX_HOPS = "x-max-hops"
_DOWNSTREAM_NAME = "x-downstream-name"
_DOWNSTREAM_VHOST = "x-downstream-vhost"
# An argument of what a link makes upstream.
PURPOSE = "x-internal-purpose"
# A message's header and a binding's argument. Each is a *trail*: a table for each link crossed, newest first.
RECEIVED_FROM = "x-received-from"
BOUND_FROM = "x-bound-from"


def has_visited(trail: list[object], cluster_name: object, vhost: object) -> bool:
    return cluster_name is not None and any(
        isinstance(hop, dict) and hop.get("cluster-name") == cluster_name and hop.get("vhost") == vhost for hop in trail
    )


@attrs.frozen
class HopRule:
    max_hops: int
    # Where the message would go next.
    cluster_name: object
    vhost: object

    @classmethod
    def from_arguments(cls, arguments: Table) -> HopRule:
        return cls(arguments[MAX_HOPS], arguments.get(_DOWNSTREAM_NAME), arguments.get(_DOWNSTREAM_VHOST))

    def to_arguments(self) -> Table:
        return {MAX_HOPS: self.max_hops, _DOWNSTREAM_NAME: self.cluster_name, _DOWNSTREAM_VHOST: self.vhost}

    def allows(self, trail: object) -> bool:
        if not isinstance(trail, list):
            return True
        return len(trail) < self.max_hops and not has_visited(trail, self.cluster_name, self.vhost)
