"""Federation's parameters and policy keys: what they may say, and which upstreams a policy chooses."""

from __future__ import annotations

import json
from typing import Any

import attrs

from qcluster.broker.access import SYSTEM
from qcluster.broker.arguments import MAX_DURATION_MS, Check, boolean, integer, one_of, short_string
from qcluster.broker.uris import Uri, hide_password, parse_uri
from qcluster.topology.entities import LinkHome, Parameter
from qcluster.topology.patterns import finds, pattern_of
from qcluster.topology.topology import Topology

# Components.
UPSTREAM = "federation-upstream"
UPSTREAM_SET = "federation-upstream-set"
LOCAL = "federation"

LOCAL_NAMES = ("local-username", "local-nodename")
# The set of every upstream.
ALL = "all"
ON_CONFIRM, ON_PUBLISH, NO_ACK = "on-confirm", "on-publish", "no-ack"
MAX_PREFETCH = 65535
_PATTERN = "federation-upstream-pattern"

Settings = dict[str, Any]


def _uris(value: object) -> str | None:
    try:
        for uri in value if isinstance(value, list) and value else [value]:
            parse_uri(uri)
    except ValueError as error:
        return str(error)
    return None


def _seconds(value: object) -> str | None:
    is_valid = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 86400
    return None if is_valid else "a number of seconds from 0 to 86400"


def _name(value: object) -> str | None:
    return short_string(value) if isinstance(value, str) and value.isprintable() and value else "a printable name"


def _or_none(check: Check) -> Check:
    return lambda value: None if value in (None, "none") else check(value)


def _pattern(value: object) -> str | None:
    if not isinstance(value, str):
        return "a regular expression"
    try:
        pattern_of(value)
    except ValueError as error:
        return f"a regular expression, but {error}"
    return None


POLICY_KEYS: dict[str, Check] = {UPSTREAM: _name, UPSTREAM_SET: _name, _PATTERN: _pattern}
_KEYS: dict[str, Check] = {
    "uri": _uris,
    "prefetch-count": integer(0, MAX_PREFETCH),
    "reconnect-delay": _seconds,
    "max-hops": integer(1, 32767),
    "expires": _or_none(integer(1, MAX_DURATION_MS)),
    "message-ttl": _or_none(integer(0, MAX_DURATION_MS)),
    "ack-mode": one_of(ON_CONFIRM, ON_PUBLISH, NO_ACK),
    "trust-user-id": boolean,
    "exchange": _name,
    "queue": _name,
    "queue-type": one_of("classic", "quorum"),
    "ha-policy": _or_none(_name),
    "consumer-tag": _name,
    "resource-cleanup-mode": one_of("default", "never"),
    # RabbitMQ's tuning of its own client. They are kept, and do nothing.
    "bind-nowait": boolean,
    "channel-use-mode": one_of("multiple", "single"),
}


def check_upstream(name: str, value: Any) -> None:
    _check_keys(value, _KEYS, "uri")


def check_set(name: str, value: Any) -> None:
    if name == ALL:
        raise ValueError(f"the set {ALL!r} is built in")
    if not isinstance(value, list):
        raise ValueError("it must be a list of objects")
    for entry in value:
        _check_keys(entry, _KEYS | {"upstream": _name}, "upstream")


def check_local(name: str, value: Any) -> None:
    if name not in LOCAL_NAMES:
        raise ValueError(f"the parameter must be named {' or '.join(LOCAL_NAMES)}")
    if expected := _name(value):
        raise ValueError(f"{name!r} must be {expected}")


def _check_keys(value: Any, checks: dict[str, Check], required: str) -> None:
    if not isinstance(value, dict) or required not in value:
        raise ValueError(f"it takes an object with {required!r}")
    for key, given in value.items():
        if key not in checks:
            raise ValueError(f"{key!r} is not one of {', '.join(sorted(checks))}")
        if expected := checks[key](given):
            raise ValueError(f"{key!r} must be {expected}")


def without_passwords(value: Any) -> Any:
    """For an upstream or a set."""
    if isinstance(value, list):
        return [without_passwords(entry) for entry in value]
    if isinstance(value, str):
        return hide_password(value)
    return value | {"uri": without_passwords(value["uri"])} if "uri" in value else value


def chosen_by(policy: dict[str, Any], topology: Topology, vhost: str) -> list[tuple[str, Settings]]:
    """Each upstream's name and settings, with a set's overrides. Names that stand for nothing are left out."""
    if policy.keys().isdisjoint(POLICY_KEYS):
        return []
    defined = {each.name: each for each in topology.all(Parameter) if (each.component, each.vhost) == (UPSTREAM, vhost)}
    entries: list[Settings]
    if UPSTREAM in policy:
        entries = [{"upstream": policy[UPSTREAM]}]
    elif policy.get(UPSTREAM_SET, ALL) == ALL:
        entries = [{"upstream": name} for name in defined if finds(policy.get(_PATTERN, ""), name)]
    else:
        listed = topology.get(Parameter, UPSTREAM_SET, vhost, policy[UPSTREAM_SET])
        entries = listed.parsed if listed else []
    named = [(entry.pop("upstream"), entry) for entry in entries]
    return [(name, defined[name].parsed | overrides) for name, overrides in named if name in defined]


@attrs.frozen
class Plan:
    """All that one link needs to know, with the defaults filled in."""

    home: LinkHome
    uris: tuple[Uri, ...]
    prefetch: int
    reconnect_delay_s: float
    max_hops: int
    ack_mode: str
    trusts_user_id: bool
    consumer_tag: str
    # Of the queue that an exchange's link makes upstream.
    queue_arguments: dict[str, Any]
    leaves_upstream_alone: bool
    user: str
    cluster_name: str
    # What the upstream queue is named after.
    node_name: str


def plan_of(home: LinkHome) -> Plan:
    settings: Settings = json.loads(home.settings)
    uris = settings["uri"] if isinstance(settings["uri"], list) else [settings["uri"]]
    arguments = {f"x-{key}": settings.get(key) for key in ("expires", "message-ttl", "ha-policy")}
    arguments["x-queue-type"] = settings.get("queue-type", "classic")
    return Plan(
        home,
        tuple(map(parse_uri, uris)),
        prefetch=settings.get("prefetch-count", 1000),
        reconnect_delay_s=settings.get("reconnect-delay", 1),
        max_hops=settings.get("max-hops", 1),
        ack_mode=settings.get("ack-mode", ON_CONFIRM),
        trusts_user_id=settings.get("trust-user-id", False),
        consumer_tag=settings.get("consumer-tag", f"federation-link-{home.id}"),
        queue_arguments={name: value for name, value in arguments.items() if value not in (None, "none")},
        leaves_upstream_alone=home.type == "queue" or settings.get("resource-cleanup-mode") == "never",
        user=settings.get("local-username", SYSTEM),
        cluster_name=settings["cluster-name"],
        node_name=settings.get("local-nodename") or settings["cluster-name"],
    )
