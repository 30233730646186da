"""The components that have runtime parameters, and the values that each accepts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import attrs

from qcluster.broker import upstreams
from qcluster.topology.entities import Parameter
from qcluster.topology.patterns import pattern_of
from qcluster.topology.topology import Topology

GLOBAL = "global"
TRACE = "trace"
USER_LIMITS = "user-limits"
VHOST_LIMITS = "vhost-limits"
# The name of a virtual host's one parameter of limits.
LIMITS = "limits"
LIMIT_NAMES = {VHOST_LIMITS: ("max-connections", "max-queues"), USER_LIMITS: ("max-connections", "max-channels")}


@attrs.frozen
class Component:
    # Takes the parameter's name and value. Raises ValueError, naming the key at fault and no secret.
    check: Callable[[str, Any], None]
    # The value as listings show it.
    without_secrets: Callable[[Any], Any] = lambda value: value


def _check_limits(component: str, name: str, value: Any) -> None:
    if component == VHOST_LIMITS and name != LIMITS:
        raise ValueError(f"the parameter must be named {LIMITS!r}")
    if not isinstance(value, dict):
        raise ValueError("it must be an object")
    for key, limit in value.items():
        if key not in LIMIT_NAMES[component]:
            raise ValueError(f"{key!r} is not one of {', '.join(LIMIT_NAMES[component])}")
        if type(limit) is not int:
            raise ValueError(f"{key!r} must be an integer, negative for no limit")


def _check_global(name: str, value: Any) -> None:
    if name == "cluster_name" and not (isinstance(value, str) and 0 < len(value.encode()) <= 100):
        raise ValueError("a cluster's name must be a string of 1 to 100 bytes")


def _check_trace(name: str, value: Any) -> None:
    if not isinstance(value, dict) or value.keys() != {"pattern", "stream"}:
        raise ValueError("it must be an object with just 'pattern' and 'stream'")
    if not isinstance(value["stream"], str) or not 0 < len(value["stream"].encode()) <= 255:
        raise ValueError("'stream' must be a string of 1 to 255 bytes")
    if not isinstance(value["pattern"], str):
        raise ValueError("'pattern' must be a string")
    try:
        pattern_of(value["pattern"])
    except ValueError as error:
        raise ValueError(f"'pattern' is refused: {error}") from None


# Those of a virtual host. Each reaches beyond a policymaker's rights, so only an administrator sets them.
COMPONENTS: dict[str, Component] = {
    # A trace shows queues and clients whatever the permissions of whoever sets it.
    TRACE: Component(_check_trace),
    # A URI, which a set can override, connects from the member's own address and shows its files as certificates.
    upstreams.UPSTREAM: Component(upstreams.check_upstream, upstreams.without_passwords),
    upstreams.UPSTREAM_SET: Component(upstreams.check_set, upstreams.without_passwords),
    # It names the user that links publish as.
    upstreams.LOCAL: Component(upstreams.check_local),
    VHOST_LIMITS: Component(partial(_check_limits, VHOST_LIMITS)),
}
# Those of the whole cluster. A user's limits bear the user's name.
CLUSTER_COMPONENTS: dict[str, Component] = {
    GLOBAL: Component(_check_global),
    USER_LIMITS: Component(partial(_check_limits, USER_LIMITS)),
}


def limits_place(component: str, subject: str) -> tuple[str, str, str]:
    """The component, virtual host and name of the parameter with the limits of a virtual host or user."""
    return (component, subject, LIMITS) if component == VHOST_LIMITS else (component, "", subject)


def limit_of(topology: Topology, component: str, subject: str, name: str) -> int | None:
    parameter = topology.get(Parameter, *limits_place(component, subject))
    limit = parameter.parsed.get(name, -1) if parameter else -1
    return int(limit) if limit >= 0 else None
