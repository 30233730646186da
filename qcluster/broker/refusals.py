"""Errors that several operations share, in the words that RabbitMQ's clients know."""

from __future__ import annotations

from qcluster.topology.entities import QueueSpec, describe
from qcluster.wire.errors import AmqpError, Reply


def not_found(kind: str, vhost: str, name: str) -> AmqpError:
    return AmqpError(Reply.NOT_FOUND, f"no {describe(kind, vhost, name)}")


def no_vhost(vhost: str) -> AmqpError:
    return AmqpError(Reply.NOT_FOUND, f"vhost {vhost} not found")


def no_user(user: str) -> AmqpError:
    return AmqpError(Reply.NOT_FOUND, f"user {user} not found")


def too_many_queues(spec: QueueSpec, limit: int) -> AmqpError:
    why = f"queue limit in vhost '{spec.vhost}' ({limit}) is reached"
    return AmqpError(Reply.PRECONDITION_FAILED, f"cannot declare queue '{spec.name}': {why}")


def check_room(count: int, limit: int, things: str, place: str, code: Reply = Reply.PRECONDITION_FAILED) -> None:
    if count >= limit:
        raise AmqpError(code, f"{place} has reached its limit of {limit} {things} (max-{things})")


def locked(vhost: str, name: str) -> AmqpError:
    return AmqpError(
        Reply.RESOURCE_LOCKED,
        f"cannot obtain exclusive access to locked {describe('queue', vhost, name)}: "
        "another connection owns it, or it was declared with a different exclusive flag",
    )


def in_use(subject: object) -> AmqpError:
    return AmqpError(Reply.PRECONDITION_FAILED, f"{subject} in use")


def reserved_name(kind: str, name: str) -> AmqpError:
    return AmqpError(Reply.ACCESS_REFUSED, f"{kind} name '{name}' contains reserved prefix 'amq.*'")


def default_exchange() -> AmqpError:
    return AmqpError(Reply.ACCESS_REFUSED, "operation not permitted on the default exchange")


def not_for_streams(operation: str, subject: object) -> AmqpError:
    return AmqpError(Reply.NOT_IMPLEMENTED, f"{operation} is not supported by streams, and {subject} is one")
