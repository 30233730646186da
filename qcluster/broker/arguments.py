"""Which arguments a declare may have, and when two declares of one name agree. The rules are RabbitMQ's."""

from __future__ import annotations

from collections.abc import Callable

from qcluster.broker.offsets import OFFSET_ARGUMENT, check_offset
from qcluster.broker.queue_options import CLASSIC, QUORUM, STREAM, needs_home, parse_interval_ms, queue_type
from qcluster.topology.entities import Exchange, QueueSpec, describe
from qcluster.topology.hops import MAX_HOPS, UPSTREAM_TYPE
from qcluster.topology.matchers import MATCHERS
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.methods import QueueDeclare
from qcluster.wire.tables import Table
from qcluster.wire.text import MAX_SHORTSTR_BYTES, encode_text

MAX_DURATION_MS = 315_360_000_000
MAX_INTEGER = 2**63 - 1

# Returns what was expected, if the value is not that.
Check = Callable[[object], str | None]


def integer(lowest: int, highest: int = MAX_INTEGER) -> Check:
    def check(value: object) -> str | None:
        return None if type(value) is int and lowest <= value <= highest else f"an integer from {lowest} to {highest}"

    return check


def one_of(*choices: str) -> Check:
    return lambda value: None if value in choices else f"one of {', '.join(choices)}"


def short_string(value: object) -> str | None:
    fits = isinstance(value, str) and len(encode_text(value)) <= MAX_SHORTSTR_BYTES
    return None if fits else f"a string of at most {MAX_SHORTSTR_BYTES} bytes"


def _interval(value: object) -> str | None:
    is_valid = isinstance(value, str) and parse_interval_ms(value) is not None
    return None if is_valid else "a number with one of the units Y, M, D, h, m and s, such as 7D"


def boolean(value: object) -> str | None:
    return None if isinstance(value, bool) else "a boolean"


# A redeclare must agree on each of these. Any other argument is kept and has no effect.
QUEUE_ARGUMENTS: dict[str, Check] = {
    "x-queue-type": one_of(CLASSIC, QUORUM, STREAM),
    "x-stale-consumer": one_of("pass-on", "hold", "discard"),
    "x-stale-consumer-hold-ms": integer(0, MAX_DURATION_MS),
    "x-message-ttl": integer(0, MAX_DURATION_MS),
    "x-expires": integer(1, MAX_DURATION_MS),
    "x-dead-letter-exchange": short_string,
    "x-dead-letter-routing-key": short_string,
    "x-max-length": integer(0),
    "x-max-length-bytes": integer(0),
    "x-overflow": one_of("drop-head", "reject-publish", "reject-publish-dlx"),
    "x-max-priority": integer(0, 255),
    "x-single-active-consumer": boolean,
    "x-queue-placement": one_of("spread", "single"),
    "x-queue-mode": one_of("default", "lazy"),
    "x-queue-version": integer(1, 2),
    "x-queue-leader-locator": one_of("client-local", "balanced"),
    "x-queue-master-locator": short_string,
    "x-delivery-limit": integer(-MAX_INTEGER - 1),
    "x-dead-letter-strategy": one_of("at-most-once", "at-least-once"),
    "x-quorum-initial-group-size": integer(1),
    "x-initial-cluster-size": integer(1),
    "x-max-age": _interval,
    "x-stream-max-segment-size-bytes": integer(0),
}
QUEUE_DEFAULTS: Table = {"x-queue-type": "classic"}
_ONLY_CLASSIC = {"x-max-priority", "x-queue-placement", "x-queue-mode", "x-queue-version"}
_ONLY_QUORUM = {"x-delivery-limit", "x-dead-letter-strategy", "x-quorum-initial-group-size"}
_ONLY_STREAM = {"x-max-age", "x-stream-max-segment-size-bytes", "x-initial-cluster-size"}
_ALSO_STREAM = {"x-queue-type", "x-max-length-bytes", "x-queue-leader-locator"}
CANNOT_HONOUR = {
    CLASSIC: _ONLY_QUORUM | _ONLY_STREAM,
    QUORUM: _ONLY_CLASSIC | _ONLY_STREAM,
    STREAM: QUEUE_ARGUMENTS.keys() - _ONLY_STREAM - _ALSO_STREAM,
}
EXCHANGE_ARGUMENTS: dict[str, Check] = {"alternate-exchange": short_string}
CONSUMER_ARGUMENTS: dict[str, Check] = {"x-priority": integer(-MAX_INTEGER - 1), OFFSET_ARGUMENT: check_offset}


def check_queue(spec: QueueSpec) -> None:
    arguments = spec.table
    _check_all(QUEUE_ARGUMENTS, arguments, spec)
    for name in arguments:
        if name in CANNOT_HONOUR[queue_type(arguments)]:
            raise _invalid(name, spec, f"a {queue_type(arguments)} queue cannot honour it")
    if "x-dead-letter-routing-key" in arguments and "x-dead-letter-exchange" not in arguments:
        raise _invalid("x-dead-letter-routing-key", spec, "it needs x-dead-letter-exchange")

    if arguments.get("x-queue-placement") == "spread" and needs_home(arguments):
        raise _invalid(
            "x-queue-placement", spec, "a length limit, priorities or a single active consumer need one home"
        )


def check_flags(declare: QueueDeclare, vhost: str) -> None:
    kind = declare.arguments.get("x-queue-type")
    if kind not in (QUORUM, STREAM):
        return
    unfit = {
        "server-named": not declare.queue,
        "exclusive": declare.exclusive,
        "auto-delete": declare.auto_delete,
        "non-durable": not declare.durable,
    }
    for flag, is_set in unfit.items():
        if is_set:
            subject = describe("queue", vhost, declare.queue)
            why = f"a {kind} queue is named by its client, durable, and shared"
            raise AmqpError(Reply.PRECONDITION_FAILED, f"invalid property '{flag}' for {subject}: {why}")


def check_exchange(exchange: Exchange) -> None:
    if exchange.type not in MATCHERS:
        raise AmqpError(Reply.PRECONDITION_FAILED, f"unknown exchange type '{exchange.type}'")
    _check_all(EXCHANGE_ARGUMENTS, exchange.table, exchange)
    if exchange.type == UPSTREAM_TYPE:
        _check_all({MAX_HOPS: integer(0)}, {MAX_HOPS: None} | exchange.table, exchange)


def check_consumer(arguments: Table, queue: QueueSpec) -> None:
    _check_all(CONSUMER_ARGUMENTS, arguments, queue)
    if OFFSET_ARGUMENT in arguments and queue_type(queue.table) == QUORUM:
        raise _invalid(OFFSET_ARGUMENT, queue, "only a stream has offsets")


def check_same_queue(received: QueueSpec, current: QueueSpec) -> None:
    _check_same(received, current, ("durable", "auto_delete"), QUEUE_ARGUMENTS, QUEUE_DEFAULTS)


def check_same_exchange(received: Exchange, current: Exchange) -> None:
    _check_same(received, current, ("type", "durable", "auto_delete", "internal"), EXCHANGE_ARGUMENTS, {})


def _check_all(checks: dict[str, Check], arguments: Table, subject: QueueSpec | Exchange) -> None:
    for name, value in arguments.items():
        if name in checks and (expected := checks[name](value)):
            raise _invalid(name, subject, f"expected {expected}, got {value!r}")


def _invalid(name: str, subject: QueueSpec | Exchange, why: str) -> AmqpError:
    return AmqpError(Reply.PRECONDITION_FAILED, f"invalid arg '{name}' for {subject}: {why}")


def _check_same(
    received: QueueSpec | Exchange,
    current: QueueSpec | Exchange,
    flags: tuple[str, ...],
    arguments: dict[str, Check],
    defaults: Table,
) -> None:
    pairs = [(flag, getattr(received, flag), getattr(current, flag)) for flag in flags]
    if received.arguments != current.arguments:
        theirs, ours = defaults | received.table, defaults | current.table
        pairs += [(name, theirs.get(name), ours.get(name)) for name in arguments]
    for name, got, has in pairs:
        if got != has:
            raise AmqpError(
                Reply.PRECONDITION_FAILED,
                f"inequivalent arg '{name}' for {current}: received {_show(got)} but current is {_show(has)}",
            )


def _show(value: object) -> str:
    if value is None:
        return "none"
    return f"'{str(value).lower() if isinstance(value, bool) else value}'"
