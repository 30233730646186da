"""Reading the tables that other members send, so that one of the wrong shape is refused and breaks nothing."""

from typing import TypeVar

from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.tables import Table

T = TypeVar("T")


def expect(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise AmqpError(Reply.SYNTAX_ERROR, f"{what} is missing, or is not of type {kind.__name__}")
    return value


def field(table: object, name: str, kind: type[T]) -> T:
    return expect(table.get(name) if isinstance(table, dict) else None, kind, name)


def expect_values(table: Table, kind: type[T], what: str) -> dict[str, T]:
    return {name: expect(value, kind, what) for name, value in table.items()}
