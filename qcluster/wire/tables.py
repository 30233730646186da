"""Field tables, with RabbitMQ's type letters rather than the specification's.

An encoded table starts with its 4-byte length, and an encoded value with its type letter.
Where a name repeats, the first entry counts, as in RabbitMQ.
"""

import math
from decimal import Decimal
from typing import Any, Final

from librt.strings import (
    BytesWriter,
    read_f32_be,
    read_f64_be,
    read_i8,
    read_i16_be,
    read_i32_be,
    read_i64_be,
    read_u16_be,
    read_u32_be,
    read_u64_be,
    write_f64_be,
    write_i32_be,
    write_i64_be,
    write_u32_be,
    write_u64_be,
)

from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.text import decode_text, encode_text, write_shortstr
from qcluster.wire.timestamp import Timestamp as Timestamp

Table = dict[str, Any]

# Tables and arrays inside one another, the outermost included. Compiled recursion has no other guard.
MAX_TABLE_DEPTH: Final = 64

_BOOL: Final = 0x74  # t
_I8: Final = 0x62  # b
_U8: Final = 0x42  # B
_I16: Final = 0x73  # s
_U16: Final = 0x75  # u
_I32: Final = 0x49  # I
_U32: Final = 0x69  # i
_I64: Final = 0x6C  # l
_I64_ALIAS: Final = 0x4C  # L
_F32: Final = 0x66  # f
_F64: Final = 0x64  # d
_DECIMAL: Final = 0x44  # D
_STRING: Final = 0x53  # S
_BYTES: Final = 0x78  # x
_ARRAY: Final = 0x41  # A
_TIMESTAMP: Final = 0x54  # T
_TABLE: Final = 0x46  # F
_VOID: Final = 0x56  # V

_MAX_DECIMAL_SCALE: Final = 255
_MAX_DECIMAL_DIGITS: Final = 10


def skip_table(data: bytes, at: int, end: int) -> int:
    """Validate the table at `at`, which must stop by `end`, and return the offset after it."""
    return _skip_table(data, at, min(end, len(data)), 1, MAX_TABLE_DEPTH)


def skip_value(data: bytes, at: int, end: int, depth: int, max_depth: int = MAX_TABLE_DEPTH) -> int:
    """As skip_table, for a value that lies inside `depth` tables and arrays."""
    after = _value_end(data, at, end)
    letter = data[at]
    if letter == _TABLE:
        _skip_table(data, at + 1, after, depth + 1, max_depth)
    elif letter == _ARRAY:
        _check_depth(depth + 1, max_depth)
        at += 5
        while at < after:
            at = skip_value(data, at, after, depth + 1, max_depth)
    return after


def check_nesting(value: object, max_depth: int, depth: int = 1) -> None:
    """For a table that is decoded already."""
    if isinstance(value, dict | list):
        _check_depth(depth, max_depth)
        for item in value.values() if isinstance(value, dict) else value:
            check_nesting(item, max_depth, depth + 1)


def sized_end(data: bytes, at: int, end: int) -> int:
    """The offset after the 4-byte length at `at` and the bytes that it counts."""
    if at + 4 <= end:
        after = at + 4 + int(read_u32_be(data, at))
        if after <= end:
            return after
    raise _cut_short()


def _skip_table(data: bytes, at: int, end: int, depth: int, max_depth: int) -> int:
    _check_depth(depth, max_depth)
    end = sized_end(data, at, end)
    at += 4
    while at < end:
        at = skip_value(data, at + 1 + data[at], end, depth, max_depth)
    return end


def _value_end(data: bytes, at: int, end: int) -> int:
    """The offset after the value at `at`, without looking inside a table or an array."""
    if at >= end:
        raise _cut_short()
    letter = data[at]
    if letter in (_STRING, _TABLE, _ARRAY, _BYTES):
        return sized_end(data, at + 1, end)
    if letter in (_I64, _F64, _TIMESTAMP, _I64_ALIAS):
        size = 8
    elif letter in (_I32, _U32, _F32):
        size = 4
    elif letter in (_BOOL, _I8, _U8):
        size = 1
    elif letter in (_I16, _U16):
        size = 2
    elif letter == _DECIMAL:
        size = 5
    elif letter == _VOID:
        size = 0
    else:
        raise AmqpError(Reply.FRAME_ERROR, f"a field table holds a value of unknown type {chr(letter)!r}")
    if at + 1 + size > end:
        raise _cut_short()
    return at + 1 + size


def _cut_short() -> AmqpError:
    return AmqpError(Reply.FRAME_ERROR, "a field table is cut short")


def _check_depth(depth: int, max_depth: int = MAX_TABLE_DEPTH) -> None:
    if depth > max_depth:
        raise AmqpError(Reply.FRAME_ERROR, f"a field table is nested more than {max_depth} deep (max-table-depth)")


def _check_whole(data: bytes, end: int) -> None:
    if end != len(data):
        raise AmqpError(Reply.FRAME_ERROR, f"{len(data) - end} bytes follow a field table or value")


def decode_table(data: bytes) -> Table:
    _check_whole(data, sized_end(data, 0, len(data)))
    return _read_entries(data, 4, len(data), 1)


def decode_value(raw: bytes) -> Any:
    _check_whole(raw, _value_end(raw, 0, len(raw)))
    return _read_value(raw, 0, len(raw), 1)


def _read_entries(data: bytes, at: int, end: int, depth: int) -> Table:
    _check_depth(depth)
    table: Table = {}
    while at < end:
        value_at = at + 1 + data[at]
        after = _value_end(data, value_at, end)
        table.setdefault(decode_text(data, at + 1, value_at), _read_value(data, value_at, after, depth))
        at = after
    return table


def _read_items(data: bytes, at: int, end: int, depth: int) -> list[object]:
    _check_depth(depth)
    items: list[object] = []
    while at < end:
        after = _value_end(data, at, end)
        items.append(_read_value(data, at, after, depth))
        at = after
    return items


def _read_value(data: bytes, at: int, end: int, depth: int) -> object:
    """Decode a value whose letter and bounds _value_end has checked."""
    letter = data[at]
    at += 1
    if letter == _STRING:
        return decode_text(data, at + 4, end)
    if letter == _BYTES:
        return data[at + 4 : end]
    if letter == _TABLE:
        return _read_entries(data, at + 4, end, depth + 1)
    if letter == _ARRAY:
        return _read_items(data, at + 4, end, depth + 1)
    if letter == _BOOL:
        return data[at] != 0
    if letter == _VOID:
        return None
    if letter == _F64:
        return read_f64_be(data, at)
    if letter == _F32:
        return read_f32_be(data, at)
    if letter == _TIMESTAMP:
        return Timestamp(int(read_u64_be(data, at)))
    if letter == _DECIMAL:
        # Built from text, which the thread's decimal context cannot round.
        return Decimal(f"{int(read_i32_be(data, at + 1))}E-{data[at]}")
    return _read_integer(data, at, letter)


def _read_integer(data: bytes, at: int, letter: int) -> int:
    if letter == _I8:
        return int(read_i8(data, at))
    if letter == _U8:
        return data[at]
    if letter == _I16:
        return int(read_i16_be(data, at))
    if letter == _U16:
        return int(read_u16_be(data, at))
    if letter == _I32:
        return int(read_i32_be(data, at))
    if letter == _U32:
        return int(read_u32_be(data, at))
    return int(read_i64_be(data, at))


def split_table(data: bytes) -> dict[str, bytes]:
    """Each name with its encoded value, so that a rewrite leaves the other entries' types alone."""
    end = sized_end(data, 0, len(data))
    _check_whole(data, end)
    entries: dict[str, bytes] = {}
    at = 4
    while at < end:
        value_at = at + 1 + data[at]
        after = skip_value(data, value_at, end, 1)
        entries.setdefault(decode_text(data, at + 1, value_at), data[value_at:after])
        at = after
    return entries


def join_table(entries: dict[str, bytes]) -> bytes:
    out = BytesWriter()
    start = _begin_sized(out)
    for name, raw in entries.items():
        write_shortstr(out, name)
        out.write(raw)
    _end_sized(out, start)
    return out.getvalue()


def write_table(out: BytesWriter, table: Table) -> None:
    _write_table(out, table, 1, False)


def encode_table(table: Table) -> bytes:
    out = BytesWriter()
    write_table(out, table)
    return out.getvalue()


def canonical_table(table: Table) -> bytes:
    """An encoding that ignores the order of names and the width of numbers, but not types: 1, 1.0 and True differ."""
    out = BytesWriter()
    _write_table(out, table, 1, True)
    return out.getvalue()


def encode_value(value: object) -> bytes:
    out = BytesWriter()
    _write_value(out, value, 1, False)
    return out.getvalue()


def _begin_sized(out: BytesWriter) -> int:
    write_u32_be(out, 0)
    return len(out)


def _end_sized(out: BytesWriter, start: int) -> None:
    size = len(out) - start
    for index in range(4):
        out[start - 1 - index] = (size >> (8 * index)) & 0xFF


def _write_table(out: BytesWriter, table: dict[Any, Any], depth: int, canonical: bool) -> None:
    _check_depth(depth)
    names = list(table)
    for name in names:
        if not isinstance(name, str):
            raise AmqpError(Reply.SYNTAX_ERROR, f"a field table's names must be strings, not {type(name).__name__}")
    if canonical:
        names.sort()
    start = _begin_sized(out)
    for name in names:
        write_shortstr(out, name)
        _write_value(out, table[name], depth, canonical)
    _end_sized(out, start)


def _write_value(out: BytesWriter, value: object, depth: int, canonical: bool) -> None:
    if isinstance(value, str):
        _write_bytes(out, _STRING, encode_text(value))
    elif isinstance(value, bool):
        out.append(_BOOL)
        out.append(1 if value else 0)
    elif isinstance(value, Timestamp):
        _write_timestamp(out, int(value))
    elif isinstance(value, int):
        _write_integer(out, value)
    elif isinstance(value, bytes):
        _write_bytes(out, _BYTES, value)
    elif isinstance(value, dict):
        out.append(_TABLE)
        _write_table(out, value, depth + 1, canonical)
    elif isinstance(value, (list, tuple)):
        _check_depth(depth + 1)
        out.append(_ARRAY)
        start = _begin_sized(out)
        for item in value:
            _write_value(out, item, depth + 1, canonical)
        _end_sized(out, start)
    elif isinstance(value, float):
        out.append(_F64)
        write_f64_be(out, _canonical_float(value) if canonical else value)
    elif isinstance(value, Decimal):
        _write_decimal(out, value, canonical)
    elif value is None:
        out.append(_VOID)
    else:
        raise AmqpError(Reply.SYNTAX_ERROR, f"a field table cannot hold a value of type {type(value).__name__}")


def _write_bytes(out: BytesWriter, letter: int, value: bytes) -> None:
    out.append(letter)
    write_u32_be(out, len(value))
    out.write(value)


def _write_integer(out: BytesWriter, value: int) -> None:
    if (~value if value < 0 else value).bit_length() > 63:
        raise AmqpError(Reply.SYNTAX_ERROR, "a field table's integers must fit 64 signed bits")
    out.append(_I64)
    write_i64_be(out, value)


def _write_timestamp(out: BytesWriter, seconds: int) -> None:
    if seconds < 0 or seconds.bit_length() > 64:
        raise AmqpError(Reply.SYNTAX_ERROR, "a field table's timestamps must fit 64 unsigned bits")
    out.append(_TIMESTAMP)
    write_u64_be(out, seconds)


def _canonical_float(value: float) -> float:
    """Zero and NaN each have more than one bit pattern."""
    if math.isnan(value):
        return math.nan
    return 0.0 if value == 0 else value


def _write_decimal(out: BytesWriter, value: Decimal, canonical: bool) -> None:
    exponent = value.as_tuple().exponent
    if isinstance(exponent, int) and exponent >= -_MAX_DECIMAL_SCALE and value.adjusted() < _MAX_DECIMAL_DIGITS:
        scale = max(0, -exponent)
        numerator, denominator = value.as_integer_ratio()
        unscaled: int = numerator * 10**scale // denominator
        while canonical and scale > 0 and unscaled % 10 == 0:
            unscaled //= 10
            scale -= 1
        if -0x80000000 <= unscaled <= 0x7FFFFFFF:
            out.append(_DECIMAL)
            out.append(scale)
            write_i32_be(out, unscaled)
            return
    raise AmqpError(Reply.SYNTAX_ERROR, f"the decimal {value} does not fit 32 signed bits and a one-octet scale")
