"""Reads JSON that a person wrote. Every refusal names the field at fault, and quotes nothing that could be a secret."""

from __future__ import annotations

import json
import math
from collections.abc import Collection
from typing import Any, NoReturn

from qcluster.topology.patterns import pattern_of
from qcluster.wire.errors import AmqpError
from qcluster.wire.tables import Table, encode_table
from qcluster.wire.text import MAX_SHORTSTR_BYTES

MAX_DEPTH = 32
# What AMQP's default frame holds.
MAX_TABLE_BYTES = 128 << 10
REQUIRED: Any = object()


class InvalidInput(Exception):
    pass


def parse_object(data: bytes, what: str, max_structure: int | None = None) -> dict[str, Any]:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

    `max_structure` bounds the characters outside strings, since parsing takes its time over values, not over text.
    """
    try:
        if max_structure is not None and len(data) > max_structure:
            _check_structure(data.decode(json.detect_encoding(data)), what, max_structure)
        value = json.loads(data, parse_constant=_refuse_constant)
        _check_values(value, 0)
    except UnicodeEncodeError:
        raise InvalidInput(f"{what} has a \\u escape that is half of a surrogate pair") from None
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{what} is not valid JSON: byte {error.start} is not UTF-8; save it as UTF-8") from None
    except ValueError as error:
        raise InvalidInput(f"{what} is not valid JSON: {error}") from None
    except RecursionError:
        raise InvalidInput(f"{what} is nested too deeply") from None
    if not isinstance(value, dict):
        raise InvalidInput(f"{what} must be a JSON object")
    return value


class Fields:
    """A field that is null counts as missing. Unknown fields are ignored, so that a listing can be sent back."""

    def __init__(self, values: dict[str, Any], place: str = "") -> None:
        self.values = values
        self._place = place

    def has(self, name: str) -> bool:
        return self.values.get(name) is not None

    def refuse(self, name: str, why: str) -> InvalidInput:
        return InvalidInput(f'{self._place}"{name}" {why}')

    def any(self, name: str, default: Any = REQUIRED) -> Any:
        if self.has(name):
            return self.values[name]
        if default is REQUIRED:
            raise self.refuse(name, "is missing")
        return default

    def text(self, name: str, default: str = REQUIRED) -> str:
        value = self.any(name, default)
        if not isinstance(value, str):
            raise self.refuse(name, "must be a string")
        return value

    def short_text(self, name: str, default: str = REQUIRED) -> str:
        value = self.text(name, default)
        if len(value.encode()) > MAX_SHORTSTR_BYTES:
            raise self.refuse(name, f"must be at most {MAX_SHORTSTR_BYTES} bytes")
        return value

    def name(self, name: str) -> str:
        if not (value := self.short_text(name)):
            raise self.refuse(name, "must not be empty")
        return value

    def choice(self, name: str, choices: Collection[str], default: str = REQUIRED) -> str:
        value = self.text(name, default)
        if value not in choices:
            raise self.refuse(name, f"must be one of {', '.join(filter(None, choices))}, not {value!r:.60}")
        return value

    def pattern(self, name: str) -> str:
        try:
            pattern_of(text := self.text(name))
        except ValueError as error:
            raise self.refuse(name, f"is not a usable pattern: {error}") from None
        return text

    def boolean(self, name: str, default: bool = REQUIRED) -> bool:
        """Command-line tools send the words as strings."""
        value = self.any(name, default)
        if not isinstance(value, bool) and value not in ("true", "false"):
            raise self.refuse(name, "must be true or false")
        return value in (True, "true")

    def integer(self, name: str, default: int = REQUIRED, lowest: int = -(2**63), highest: int = 2**63 - 1) -> int:
        value = self.any(name, default)
        if isinstance(value, str) and len(value) < 20 and value.isascii() and value.removeprefix("-").isdecimal():
            value = int(value)
        if type(value) is not int or not lowest <= value <= highest:
            raise self.refuse(name, f"must be an integer from {lowest} to {highest}")
        return value

    def mapping(self, name: str, default: dict[str, Any] = REQUIRED) -> dict[str, Any]:
        value = self.any(name, default)
        # Erlang writes an empty object as an empty list.
        if not isinstance(value, dict) and value != []:
            raise self.refuse(name, "must be an object")
        return dict(value)

    def table(self, name: str) -> Table:
        value = self.mapping(name, {})
        try:
            size = len(encode_table(value))
        except (AmqpError, ValueError, OverflowError):
            raise self.refuse(name, "does not fit an AMQP table: a key is too long or a number too large") from None
        if size > MAX_TABLE_BYTES:
            raise self.refuse(name, f"must be at most {MAX_TABLE_BYTES} bytes")
        return value

    def tags(self, name: str, default: tuple[str, ...] = ()) -> tuple[str, ...]:
        """A list, or one string with commas."""
        value = self.any(name, list(default))
        tags = value.split(",") if isinstance(value, str) else value
        if not isinstance(tags, list) or not all(isinstance(tag, str) for tag in tags):
            raise self.refuse(name, "must be a list of strings, or one string with commas")
        return tuple(dict.fromkeys(tag.strip() for tag in tags if tag.strip()))

    def each(self, name: str) -> list[Fields]:
        items = self.any(name, [])
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise self.refuse(name, "must be a list of objects")
        return [Fields(item, f"{self._place}{name}[{index}]: ") for index, item in enumerate(items)]

    def with_values(self, /, **values: Any) -> Fields:
        """For those that a path gives."""
        return Fields(self.values | values, self._place)

    def blame(self, why: str) -> InvalidInput:
        return InvalidInput(self._place + why)


def _check_structure(text: str, what: str, limit: int) -> None:
    at, room, decoder = 0, limit, json.JSONDecoder()
    while (quote := text.find('"', at)) >= 0 and (room := room - (quote - at) - 2) >= 0:
        _, at = decoder.raw_decode(text, quote)
    if len(text) - at > room:
        raise InvalidInput(f"{what} has too many values: over {limit} characters are outside strings")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _check_values(value: object, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        value.encode()
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number is too large")
    elif isinstance(value, dict):
        for key, item in value.items():
            key.encode()
            _check_values(item, depth + 1)
    elif isinstance(value, list):
        for item in value:
            _check_values(item, depth + 1)
