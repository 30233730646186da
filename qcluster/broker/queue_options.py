"""Turns a queue's arguments into the settings of its engine."""

from __future__ import annotations

import re

from qcluster.queues.limits import NO_LIMIT
from qcluster.queues.queue import Queue
from qcluster.replication.group import Charter
from qcluster.topology.entities import QueueSpec
from qcluster.wire.message import NO_TTL
from qcluster.wire.methods import QueueDeclare
from qcluster.wire.tables import Table

DEFAULT_HOLD_MS = 1000
DEFAULT_GROUP_SIZE = 3

CLASSIC, QUORUM, STREAM = "classic", "quorum", "stream"
_UNIT_S = {"Y": 365 * 86400, "M": 30 * 86400, "D": 86400, "h": 3600, "m": 60, "s": 1}


def queue_type(arguments: Table) -> str:
    return str(arguments.get("x-queue-type", CLASSIC))


def fill_in_type(declare: QueueDeclare, default: str) -> None:
    """Give it the default type of its virtual host, if its flags allow."""
    if default in (QUORUM, STREAM) and declare.durable and not declare.exclusive and not declare.auto_delete:
        declare.arguments = {"x-queue-type": default} | declare.arguments


def group_size(arguments: Table) -> int:
    name = "x-initial-cluster-size" if queue_type(arguments) == STREAM else "x-quorum-initial-group-size"
    return int(arguments.get(name, DEFAULT_GROUP_SIZE))


def parse_interval_ms(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,9})([YMDhms])", text)
    return int(match[1]) * _UNIT_S[match[2]] * 1000 if match else None


def charter_of(spec: QueueSpec, arguments: Table) -> Charter:
    max_age_ms = parse_interval_ms(arguments.get("x-max-age", ""))
    return Charter(
        str(spec),
        is_stream=queue_type(arguments) == STREAM,
        size=group_size(arguments),
        rank=spec.rank,
        delivery_limit=arguments.get("x-delivery-limit", NO_LIMIT),
        max_age_ms=NO_LIMIT if max_age_ms is None else max_age_ms,
        max_bytes=arguments.get("x-max-length-bytes", NO_LIMIT),
    )


def priority_levels(arguments: Table) -> int:
    return int(arguments.get("x-max-priority", 0)) + 1


def is_single_active(arguments: Table) -> bool:
    return arguments.get("x-single-active-consumer") is True


def needs_home(arguments: Table) -> bool:
    """Whether the queue has a rule that only one holder can keep."""
    has_limit = "x-max-length" in arguments or "x-max-length-bytes" in arguments
    return has_limit or priority_levels(arguments) > 1 or is_single_active(arguments)


def is_homed(arguments: Table) -> bool:
    return queue_type(arguments) == CLASSIC and (
        needs_home(arguments) or arguments.get("x-queue-placement") == "single"
    )


def configure(engine: Queue, arguments: Table, is_private: bool) -> None:
    policy = arguments.get("x-stale-consumer")
    engine.feeder.discards = policy == "discard"
    engine.feeder.hold_s = arguments.get("x-stale-consumer-hold-ms", DEFAULT_HOLD_MS) / 1000 if policy == "hold" else 0
    holder = engine.holder
    holder.is_homed = is_private or is_homed(arguments) or needs_home(arguments)
    holder.is_single = is_single_active(arguments)
    limits = holder.limits
    limits.ttl_ms = arguments.get("x-message-ttl", NO_TTL)
    limits.may_expire = limits.may_expire or limits.ttl_ms != NO_TTL
    limits.max_count = arguments.get("x-max-length", NO_LIMIT)
    limits.max_bytes = arguments.get("x-max-length-bytes", NO_LIMIT)
    overflow = arguments.get("x-overflow", "drop-head")
    limits.refuses = overflow != "drop-head"
    limits.dead_letters_refused = overflow == "reject-publish-dlx"
    engine.schedule()
