"""Turns a queue's arguments into the settings of its engine."""

from __future__ import annotations

from qcluster.queues.limits import NO_LIMIT
from qcluster.queues.queue import Queue
from qcluster.wire.message import NO_TTL
from qcluster.wire.tables import Table

DEFAULT_HOLD_MS = 1000


def priority_levels(arguments: Table) -> int:
    return int(arguments.get("x-max-priority", 0)) + 1


def is_single_active(arguments: Table) -> bool:
    return arguments.get("x-single-active-consumer") is True


def needs_home(arguments: Table) -> bool:
    """Whether the queue has a rule that only one holder can keep."""
    has_limit = "x-max-length" in arguments or "x-max-length-bytes" in arguments
    return has_limit or priority_levels(arguments) > 1 or is_single_active(arguments)


def is_homed(arguments: Table) -> bool:
    return needs_home(arguments) or arguments.get("x-queue-placement") == "single"


def configure(engine: Queue, arguments: Table, is_private: bool) -> None:
    policy = arguments.get("x-stale-consumer")
    engine.feeder.discards = policy == "discard"
    engine.feeder.hold_s = arguments.get("x-stale-consumer-hold-ms", DEFAULT_HOLD_MS) / 1000 if policy == "hold" else 0
    holder = engine.holder
    holder.is_homed = is_private or is_homed(arguments)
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
