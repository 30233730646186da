"""Reads one field of many records at once, from the bytes that hold them all."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Positions = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Buffer:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._arrow = pa.py_buffer(data)

    def items(self, at: Positions, kind: np.dtype[Any]) -> NDArray[Any]:
        """The item that starts at each position."""
        # A view with one item starting at every byte. numpy copies opaque items fastest.
        count = max(0, len(self.data) - kind.itemsize + 1)
        view: NDArray[Any] = np.ndarray((count,), f"V{kind.itemsize}", self.data, strides=(1,))
        return view[at].view(kind)

    def numbers(self, at: Positions, layout: str) -> NDArray[Any]:
        """`layout` is a numpy type, such as >u4."""
        kind = np.dtype(layout)
        return self.items(at, kind).astype(kind.newbyteorder("="), copy=False)

    def integers(self, at: Positions, layout: str = "u1") -> Positions:
        return self.items(at, np.dtype(layout)).astype(np.int64)

    def slices(self, starts: Positions, ends: Positions) -> pa.Array:
        """The slices must be in order, and must not overlap."""
        # Seen as an array of slices and of the gaps between them, of which every other one is wanted.
        edges = np.zeros(2 * len(starts) + 1, np.int32)
        edges[1::2], edges[2::2] = starts, ends
        pieces = pa.Array.from_buffers(pa.binary(), len(edges) - 1, [None, pa.py_buffer(edges), self._arrow])
        return pieces.take(np.arange(1, len(pieces), 2))

    def texts(self, starts: Positions, ends: Positions) -> pa.Array:
        if len(starts) and self._are_alike(starts, ends):
            text = self.data[starts[0] : ends[0]].decode(errors="replace")
            return pa.repeat(pa.scalar(text, pa.string()), len(starts))
        raw = self.slices(starts, ends)
        try:
            return raw.cast(pa.string())
        except pa.ArrowInvalid:
            return pa.array([each.decode(errors="replace") for each in raw.to_pylist()], pa.string())

    def _are_alike(self, starts: Positions, ends: Positions) -> bool:
        """Exchanges and content types usually are."""
        first = self.data[starts[0] : ends[0]]
        if first != self.data[starts[-1] : ends[-1]] or not (ends - starts == len(first)).all():
            return False
        return not first or self.items(starts, np.dtype(f"V{len(first)}")).tobytes() == first * len(starts)


def spread(values: pa.Array, present: Mask) -> pa.Array:
    """One value for each row that is `present`, and null for the others."""
    if len(values) == len(present):
        return values
    return values.take(pa.array(np.cumsum(present) - 1, mask=~present))
