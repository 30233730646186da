"""What a policy may say, and how that meets a queue's own arguments."""

from __future__ import annotations

import json
from typing import Any

from qcluster.broker.arguments import CANNOT_HONOUR, EXCHANGE_ARGUMENTS, QUEUE_ARGUMENTS, Check
from qcluster.broker.queue_options import CLASSIC, QUORUM, is_homed, queue_type
from qcluster.broker.upstreams import POLICY_KEYS as FEDERATION_KEYS
from qcluster.topology.entities import Policy
from qcluster.topology.policies import AppliedPolicy, stricter
from qcluster.wire.tables import Table

# Each stands for the queue argument with x- before its name.
_QUEUE_KEYS = (
    "message-ttl",
    "expires",
    "max-length",
    "max-length-bytes",
    "overflow",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "dead-letter-strategy",
    "delivery-limit",
    "max-age",
    "stale-consumer",
    "stale-consumer-hold-ms",
    "queue-placement",
)
# RabbitMQ's keys for machinery that qcluster does not have. They are kept, and do nothing.
IDLE_KEYS = frozenset(
    {
        "consumer-timeout",
        "ha-mode",
        "ha-params",
        "ha-promote-on-failure",
        "ha-promote-on-shutdown",
        "ha-sync-batch-size",
        "ha-sync-mode",
        "initial-cluster-size",
        "max-in-memory-bytes",
        "max-in-memory-length",
        "queue-leader-locator",
        "queue-master-locator",
        "queue-mode",
        "queue-version",
        "stream-filter-size-bytes",
        "stream-max-segment-size-bytes",
        "target-group-size",
    }
)


def _propagation(value: object) -> str | None:
    is_valid = value in ("all", "majority", "none") or (type(value) is int and 1 <= value <= 1000)
    return None if is_valid else "all, majority, none, or a number of members"


KEYS: dict[str, Check] = {
    **{key: QUEUE_ARGUMENTS[f"x-{key}"] for key in _QUEUE_KEYS},
    **EXCHANGE_ARGUMENTS,
    **FEDERATION_KEYS,
    "propagation": _propagation,
    "mqtt-queue-type": lambda value: None if value in (CLASSIC, QUORUM) else f"{CLASSIC} or {QUORUM}",
}
OPERATOR_KEYS = frozenset({"message-ttl", "expires", "max-length", "max-length-bytes", "overflow", "delivery-limit"})


def check_definition(definition: dict[str, Any], is_operator: bool) -> None:
    """Raises ValueError."""
    if not definition:
        raise ValueError("it must have at least one key")
    known = OPERATOR_KEYS if is_operator else KEYS
    for key, value in definition.items():
        if key in IDLE_KEYS:
            continue
        if key not in known:
            raise ValueError(f"{key!r} is not one of {', '.join(sorted(known))}")
        if expected := KEYS[key](value):
            raise ValueError(f"{key!r} must be {expected}")
    if len(chosen := [key for key in FEDERATION_KEYS if key in definition]) > 1:
        raise ValueError(f"{chosen[0]!r} and {chosen[1]!r} exclude each other")


def may_give_home(policy: Policy) -> bool:
    return is_homed(with_policy({}, AppliedPolicy(definition=json.loads(policy.definition))))


def with_policy(arguments: Table, policy: AppliedPolicy) -> Table:
    """Of two limits the lower holds, and otherwise the queue's own argument."""
    if not policy.definition:
        return arguments
    merged = dict(arguments)
    for key, value in policy.definition.items():
        name = f"x-{key}"
        if key in _QUEUE_KEYS and name not in CANNOT_HONOUR[queue_type(arguments)]:
            merged[name] = stricter(arguments[name], value) if name in arguments else value
    return merged
