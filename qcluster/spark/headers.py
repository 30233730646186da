"""AMQP header tables as maps from text to text, and back."""

from __future__ import annotations

import base64
import json
from decimal import Decimal
from typing import Final

import numpy as np
import pyarrow as pa

from qcluster.spark.buffer import Buffer, Mask, Positions
from qcluster.wire.tables import decode_value, encode_value, join_table, split_table

MAP_TYPE: Final = pa.map_(pa.string(), pa.string())

# By type letter, as in wire/tables.py.
_NUMBERS: Final = {
    "t": "?", "b": "i1", "B": "u1", "s": ">i2", "u": ">u2", "I": ">i4", "i": ">u4",
    "l": ">i8", "L": ">i8", "T": ">u8", "f": ">f4", "d": ">f8",
}  # fmt: skip
_SIZED: Final = -1
_SIZES: Final = np.full(256, _SIZED, np.int64)
_SIZES[[ord(letter) for letter in _NUMBERS]] = [np.dtype(layout).itemsize for layout in _NUMBERS.values()]
_SIZES[[ord("D"), ord("V")]] = 5, 0


def decode_headers(buffer: Buffer, starts: Positions, ends: Positions, present: Mask) -> pa.Array:
    """`starts` and `ends` enclose the tables of the rows that are `present`."""
    names_at, letters_at, values_end = _find_entries(buffer, starts + 4, ends)
    counts = np.zeros(len(present) + 1, np.int32)
    counts[1:][present] = np.searchsorted(names_at, ends) - np.searchsorted(names_at, starts)
    names, values = buffer.texts(names_at + 1, letters_at), _texts(buffer, letters_at, values_end)
    edges = pa.array(np.cumsum(counts), pa.int32())
    return pa.MapArray.from_arrays(edges, names, values, MAP_TYPE, mask=pa.array(~present))


def _find_entries(buffer: Buffer, at: Positions, ends: Positions) -> tuple[Positions, Positions, Positions]:
    """Takes the first entry of every table in one step, then the second, and so on."""
    found = [np.empty((3, 0), np.int64)]
    while (has_more := at < ends).any():
        at, ends = at[has_more], ends[has_more]
        letters_at = at + 1 + buffer.integers(at)
        sizes = _SIZES[buffer.integers(letters_at)]
        is_sized = sizes == _SIZED
        sizes[is_sized] = 4 + buffer.integers(letters_at[is_sized] + 1, ">u4")
        found.append(np.stack([at, letters_at, letters_at + 1 + sizes]))
        at = found[-1][2]
    entries = np.concatenate(found, axis=1)
    entries = entries[:, np.argsort(entries[0], kind="stable")]
    return entries[0], entries[1], entries[2]


def _texts(buffer: Buffer, letters_at: Positions, ends: Positions) -> pa.Array:
    letters = buffer.integers(letters_at)
    parts = [pa.array([], pa.string())]
    places = np.empty(len(letters), np.int64)
    for code in np.unique(letters):
        chosen, letter = letters == code, chr(code)
        at = letters_at[chosen]
        places[chosen] = sum(map(len, parts)) + np.arange(len(at))
        if letter == "S":
            parts.append(buffer.texts(at + 5, ends[chosen]))
        elif letter in _NUMBERS:
            parts.append(pa.array(buffer.numbers(at + 1, _NUMBERS[letter])).cast(pa.string()))
        else:
            distinct = buffer.slices(at, ends[chosen]).dictionary_encode()
            texts = [_rare_text(decode_value(raw)) for raw in distinct.dictionary.to_pylist()]
            parts.append(pa.array(texts, pa.string()).take(distinct.indices))
    return pa.concat_arrays(parts).take(places)


def _rare_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if value is None:
        return None
    return str(value) if isinstance(value, Decimal) else json.dumps(value, default=_rare_text, separators=(",", ":"))


def encode_headers(headers: pa.Array, tables: pa.Array) -> pa.Array:
    """The table for each map. A header that still reads as it does in `tables` keeps the type that it has there."""
    present = tables.is_valid().to_numpy(zero_copy_only=False)
    originals = tables.drop_null().to_pylist()
    lengths = np.array([len(table) for table in originals], np.int64)
    ends = np.cumsum(lengths)
    # This also checks them, which the decoder leaves to the broker.
    entries = {table: split_table(table) for table in set(originals)}
    as_read = decode_headers(Buffer(b"".join(originals)), ends - lengths, ends, present)
    if as_read.equals(headers):
        return tables
    encoded: list[bytes | None] = []
    for wanted, read, table in zip(headers.to_pylist(), as_read.to_pylist(), tables.to_pylist(), strict=True):
        if wanted == read or wanted is None:
            encoded.append(None if wanted is None else table)
        else:
            typed = entries.get(table, {})
            kept = {(name, text): typed.get(name) for name, text in read or ()}
            encoded.append(join_table({name: kept.get((name, text)) or encode_value(text) for name, text in wanted}))
    return pa.array(encoded, pa.binary())
